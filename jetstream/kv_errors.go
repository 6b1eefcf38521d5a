package jetstream

// Failures of key-value calls.
var (
	// ErrBadBucket means that the stream behind a bucket keeps no history per key.
	ErrBadBucket = newClientError("bucket not valid key-value store")
	// ErrBucketExists means that a bucket has that name and different settings.
	ErrBucketExists = newClientError("bucket name already in use")
	// ErrBucketNotFound means that there is no such bucket. It matches ErrStreamNotFound.
	ErrBucketNotFound JetStreamError = &sentinelError{text: "nats: bucket not found", alias: ErrStreamNotFound}
	// ErrHistoryTooLarge rejects a History over KeyValueMaxHistory.
	ErrHistoryTooLarge = newClientError("history limited to a max of 64")
	// ErrInvalidBucketName rejects a name that is not letters, digits, _ and -.
	ErrInvalidBucketName = newClientError("invalid bucket name")
	// ErrInvalidKey rejects a key that is not dot-separated tokens of letters,
	// digits and _ - / =.
	ErrInvalidKey = newClientError("invalid key")
	// ErrKeyDeleted means that a key's entry is a delete or purge marker. Get
	// and GetRevision report that as ErrKeyNotFound.
	ErrKeyDeleted = newClientError("key was deleted")
	// ErrKeyExists means that Create found that the key has a value.
	ErrKeyExists JetStreamError = &sentinelError{
		text:  "nats: key exists",
		cause: &APIError{Code: 400, ErrorCode: JSErrCodeStreamWrongLastSequence},
	}
	// ErrKeyNotFound means that the key has no value.
	ErrKeyNotFound = newClientError("key not found")
	// ErrKeyRevisionMismatch means that the key is not at the expected revision.
	ErrKeyRevisionMismatch = newClientError("key revision mismatch")
	// ErrKeyValueConfigRequired is never returned, since a KeyValueConfig is passed by
	// value. An empty one fails with ErrInvalidBucketName.
	ErrKeyValueConfigRequired = newClientError("config required")
	// ErrLimitMarkerTTLNotSupported means that LimitMarkerTTL, KeyTTL or PurgeTTL was
	// used with a server older than 2.11.
	ErrLimitMarkerTTLNotSupported = newClientError("limit marker TTLs not supported by server")
	// ErrNoKeysFound means that the bucket has no keys.
	ErrNoKeysFound = newClientError("no keys found")
	// ErrTTLOnDeleteNotSupported rejects PurgeTTL on a Delete.
	ErrTTLOnDeleteNotSupported = newClientError("TTL is not supported on delete")
)
