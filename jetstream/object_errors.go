package jetstream

// Failures of object store calls. ErrBucketExists and ErrBucketNotFound apply too.
var (
	// ErrBadObjectMeta means that an ObjectMeta has no name or has text that is
	// not UTF-8, or that stored metadata is malformed.
	ErrBadObjectMeta = newClientError("object-store meta information invalid")
	// ErrBucketMalformed rejects a link target whose Bucket is not a valid name.
	ErrBucketMalformed = newClientError("bucket malformed")
	// ErrBucketRequired rejects a nil bucket in AddBucketLink.
	ErrBucketRequired = newClientError("bucket required")
	// ErrCantGetBucket means that the name is a link to a bucket, which has no content.
	ErrCantGetBucket = newClientError("invalid Get, object is a link to a bucket")
	// ErrDigestMismatch means that the stored chunks differ from the object's
	// metadata in their count, size or digest.
	ErrDigestMismatch = newClientError("received a corrupt object, digests do not match")
	// ErrInvalidDigestFormat means that a digest is not "SHA-256=" and a base64 hash.
	ErrInvalidDigestFormat = newClientError("object digest hash has invalid format")
	// ErrInvalidStoreName rejects a bucket name that is not letters, digits, _ and -.
	ErrInvalidStoreName = newClientError("invalid object-store name")
	// ErrLinkNotAllowed rejects a Put whose options have a Link.
	ErrLinkNotAllowed = newClientError("link cannot be set when putting the object in bucket")
	// ErrNameRequired rejects an empty object name.
	ErrNameRequired = newClientError("name is required")
	// ErrNoLinkToDeleted rejects a link to a deleted object.
	ErrNoLinkToDeleted = newClientError("not allowed to link to a deleted object")
	// ErrNoLinkToLink rejects a link to a link. A read returns it for a cycle of links.
	ErrNoLinkToLink = newClientError("not allowed to link to another link")
	// ErrNoObjectsFound means that the bucket has no objects.
	ErrNoObjectsFound = newClientError("no objects found")
	// ErrObjectAlreadyExists means that a rename or a link would replace an object.
	ErrObjectAlreadyExists = newClientError("an object already exists with that name")
	// ErrObjectChanged means that an object was replaced or deleted while it was
	// being read or renamed. After a deletion, a read's error also matches ErrObjectNotFound.
	ErrObjectChanged = newClientError("object was replaced or deleted during the operation")
	// ErrObjectConfigRequired is declared by nats.go. No call returns it, since an
	// ObjectStoreConfig is passed by value.
	ErrObjectConfigRequired = newClientError("object-store config required")
	// ErrObjectNotFound means that there is no such object, or that it is deleted.
	ErrObjectNotFound = newClientError("object not found")
	// ErrObjectRequired rejects a link target that is nil or has no name.
	ErrObjectRequired = newClientError("object required")
	// ErrUpdateMetaDeleted means that UpdateMeta found no object with the name.
	ErrUpdateMetaDeleted = newClientError("cannot update meta for a deleted object")
)
