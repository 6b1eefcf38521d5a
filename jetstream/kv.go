package jetstream

import "context"

// KeyValue is a handle on one bucket. A key is dot-separated tokens of letters,
// digits and _ - / =, and a revision is a sequence number of the bucket.
//
// A read sees every earlier write through the same handle. Any replica may answer
// Get or GetMany, which can then miss a recent write through another handle.
type KeyValue interface {
	// Bucket is the bucket's name.
	Bucket() string
	// Status requests the bucket's settings and size.
	Status(ctx context.Context) (KeyValueStatus, error)

	// Get returns the key's latest value, or ErrKeyNotFound.
	Get(ctx context.Context, key string) (KeyValueEntry, error)
	// GetRevision returns the value that the key got at a revision, or
	// ErrKeyNotFound. Revision zero is the latest.
	GetRevision(ctx context.Context, key string, revision uint64) (KeyValueEntry, error)
	// GetMany returns the latest value of each of the keys that has one. The
	// values need not be from the same instant.
	GetMany(ctx context.Context, keys ...string) (map[string]KeyValueEntry, error)
	// History returns the key's entries, oldest first, or ErrKeyNotFound.
	History(ctx context.Context, key string, opts ...WatchOpt) ([]KeyValueEntry, error)

	// Put sets the key and returns its new revision.
	Put(ctx context.Context, key string, value []byte) (uint64, error)
	// PutString is Put for a string.
	PutString(ctx context.Context, key, value string) (uint64, error)
	// Create is Put for a key that has no value, or else ErrKeyExists.
	Create(ctx context.Context, key string, value []byte, opts ...KVCreateOpt) (uint64, error)
	// Update is Put for a key that is at revision, or else ErrKeyRevisionMismatch.
	Update(ctx context.Context, key string, value []byte, revision uint64) (uint64, error)
	// Delete marks the key as deleted, and keeps its history.
	Delete(ctx context.Context, key string, opts ...KVDeleteOpt) error
	// Purge marks the key as deleted, and removes its history.
	Purge(ctx context.Context, key string, opts ...KVDeleteOpt) error
	// PurgeDeletes removes the history of deleted keys, and their markers too if
	// those are older than DeleteMarkersOlderThan.
	PurgeDeletes(ctx context.Context, opts ...KVPurgeOpt) error

	// Watch follows the keys that match a pattern, which may have wildcards,
	// until ctx ends or the watcher is stopped.
	Watch(ctx context.Context, pattern string, opts ...WatchOpt) (KeyWatcher, error)
	// WatchAll is Watch for every key.
	WatchAll(ctx context.Context, opts ...WatchOpt) (KeyWatcher, error)
	// WatchFiltered is Watch for several patterns that do not overlap. None
	// means every key.
	WatchFiltered(ctx context.Context, patterns []string, opts ...WatchOpt) (KeyWatcher, error)

	// Keys returns the keys that have values, sorted, or ErrNoKeysFound. Each key
	// that has a value throughout the call appears exactly once, and none that
	// was deleted before it.
	Keys(ctx context.Context, opts ...WatchOpt) ([]string, error)
	// ListKeys is Keys in revision order, and succeeds for an empty bucket. The
	// listing is complete when it returns.
	ListKeys(ctx context.Context, opts ...WatchOpt) (KeyLister, error)
	// ListKeysFiltered is ListKeys for the keys that match any of the patterns.
	ListKeysFiltered(ctx context.Context, patterns ...string) (KeyLister, error)
}

// bucket implements KeyValue.
type bucket struct {
	keys *keyspace
	// writePrefix replaces keys.prefix in a published subject.
	writePrefix string
	// isMirror means that writes go to another stream, which keys.stream follows.
	isMirror bool

	writes writeLog
}

func (b *bucket) Bucket() string { return b.keys.bucket }
