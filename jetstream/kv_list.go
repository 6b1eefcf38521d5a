package jetstream

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"
)

// KeyLister is a complete listing of keys.
type KeyLister interface {
	// Keys returns a channel that is closed after the last key.
	Keys() <-chan string
	// Stop discards the keys that have not been read, and returns nil.
	Stop() error
}

// keyLister is a closed channel that holds every key.
type keyLister chan string

func (l keyLister) Keys() <-chan string { return l }

func (l keyLister) Stop() error {
	for range l { // Receiving is what discards a key.
	}
	return nil
}

// collectKeys returns the live keys that match patterns, in revision order.
func (b *bucket) collectKeys(ctx context.Context, patterns []string, opts []WatchOpt) ([]string, error) {
	entries, err := b.keys.collect(ctx, patterns, watchConfig{ignoreDeletes: true, metaOnly: true}.withOptions(opts), true)
	keys := make([]string, len(entries))
	for i, e := range entries {
		keys[i] = strings.Clone(e.key) // It shares its memory with the message.
	}
	return keys, err
}

func (b *bucket) Keys(ctx context.Context, opts ...WatchOpt) ([]string, error) {
	keys, err := b.collectKeys(ctx, nil, opts)
	if len(keys) == 0 {
		return nil, cmp.Or[error](err, ErrNoKeysFound)
	}
	slices.Sort(keys)
	return keys, nil
}

func (b *bucket) ListKeys(ctx context.Context, opts ...WatchOpt) (KeyLister, error) {
	return newKeyLister(b.collectKeys(ctx, nil, opts))
}

func (b *bucket) ListKeysFiltered(ctx context.Context, patterns ...string) (KeyLister, error) {
	return newKeyLister(b.collectKeys(ctx, patterns, nil))
}

func newKeyLister(keys []string, err error) (KeyLister, error) {
	if err != nil {
		return nil, err
	}
	lister := make(keyLister, len(keys))
	for _, key := range keys {
		lister <- key
	}
	close(lister)
	return lister, nil
}

func (b *bucket) History(ctx context.Context, key string, opts ...WatchOpt) ([]KeyValueEntry, error) {
	entries, err := b.keys.collect(ctx, []string{key}, watchConfig{includeHistory: true}.withOptions(opts), false)
	if len(entries) == 0 {
		return nil, cmp.Or[error](err, ErrKeyNotFound)
	}
	history := make([]KeyValueEntry, len(entries))
	for i, e := range entries {
		history[i] = e
	}
	return history, nil
}

// KVPurgeOpt is an option for KeyValue.PurgeDeletes.
type KVPurgeOpt interface{ getMarkerAge() time.Duration }

// DeleteMarkersOlderThan is the age from which PurgeDeletes removes a marker,
// which a watcher that lags would then miss. Zero is the default of 30 minutes,
// and a negative age removes them all.
type DeleteMarkersOlderThan time.Duration

func (age DeleteMarkersOlderThan) getMarkerAge() time.Duration { return time.Duration(age) }

func (b *bucket) PurgeDeletes(ctx context.Context, opts ...KVPurgeOpt) error {
	age := 30 * time.Minute
	for _, opt := range opts {
		if opt != nil {
			age = cmp.Or(opt.getMarkerAge(), age)
		}
	}
	entries, err := b.keys.collect(ctx, nil, watchConfig{metaOnly: true}, true)
	if err != nil {
		return err
	}
	for _, e := range entries {
		if e.op == KeyValuePut {
			continue
		}
		// Purging by sequence keeps a value that has been put since.
		firstKept := e.revision
		if age < 0 || time.Since(e.created) > age {
			firstKept++
		}
		if err := b.keys.stream.Purge(ctx, WithPurgeSubject(b.keys.prefix+e.key), WithPurgeSequence(firstKept)); err != nil {
			return toBucketError(err)
		}
	}
	return nil
}
