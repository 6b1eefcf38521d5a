package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
)

// ErrCacheStopped is what [KeyValueCache.Get] returns after Stop.
var ErrCacheStopped = errors.New("nats: key-value cache is stopped")

// KeyValueCache holds a bucket's current entries in memory, and follows changes
// with a watch. It suits small buckets that are read often, such as
// configuration. It is safe for concurrent use.
type KeyValueCache struct {
	cancel context.CancelCauseFunc
	done   chan struct{} // closed when followWatch returns

	mu      sync.RWMutex
	entries map[string]KeyValueEntry
	err     error // why the watch ended
}

// NewKeyValueCache returns a cache of the keys that match patterns, or of every
// key if there are none. It blocks until their current entries are loaded; ctx
// limits only that wait. The cache runs until Stop, or until the connection closes.
//
// A bucket that has a TTL must have a LimitMarkerTTL, without which the server
// does not announce that a key expired.
func NewKeyValueCache(ctx context.Context, kv KeyValue, patterns ...string) (*KeyValueCache, error) {
	status, err := kv.Status(ctx)
	if err != nil {
		return nil, err
	}
	if status.TTL() > 0 && status.LimitMarkerTTL() == 0 {
		return nil, fmt.Errorf("%w: bucket %q has a TTL of %v and no LimitMarkerTTL, so a cache would keep expired keys",
			ErrInvalidOption, kv.Bucket(), status.TTL())
	}
	watchCtx, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	detach := context.AfterFunc(ctx, func() { cancel(ctx.Err()) })
	defer detach()
	watcher, err := kv.WatchFiltered(watchCtx, patterns)
	if err != nil {
		cancel(err)
		return nil, cmp.Or(ctx.Err(), err)
	}

	c := &KeyValueCache{cancel: cancel, done: make(chan struct{}), entries: map[string]KeyValueEntry{}}
	loaded := make(chan struct{})
	go c.followWatch(watchCtx, watcher, loaded)
	select {
	case <-loaded:
		if detach() {
			return c, nil
		}
		<-c.done // ctx has ended, and is ending the watch.
	case <-c.done:
	}
	return nil, c.err
}

// followWatch applies updates until the watch ends. It closes loaded after the initial entries.
func (c *KeyValueCache) followWatch(ctx context.Context, watcher KeyWatcher, loaded chan<- struct{}) {
	defer close(c.done)
	for entry := range watcher.Updates() {
		if entry == nil {
			close(loaded)
			continue
		}
		c.mu.Lock()
		if entry.Operation() == KeyValuePut {
			c.entries[entry.Key()] = entry
		} else {
			delete(c.entries, entry.Key())
		}
		c.mu.Unlock()
	}
	c.cancel(watcher.Stop()) // An earlier cause, from Stop or the caller's context, stays.
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries, c.err = nil, context.Cause(ctx)
}

// Get returns the latest entry received for key, or [ErrKeyNotFound] if the key is
// absent or matches no pattern. The entry's value is shared, and must not be changed.
//
// It makes no request, so it lags each write slightly, and keeps answering during
// an outage. Once the watch has ended it returns the reason instead. If the bucket
// is deleted, the watch ends only after it has missed heartbeats.
func (c *KeyValueCache) Get(key string) (KeyValueEntry, error) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if entry, ok := c.entries[key]; ok {
		return entry, nil
	}
	return nil, cmp.Or[error](c.err, ErrKeyNotFound)
}

// Stop ends the watch and frees the entries.
func (c *KeyValueCache) Stop() {
	c.cancel(ErrCacheStopped)
	<-c.done
}
