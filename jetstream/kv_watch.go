package jetstream

import "context"

// AllKeys is the pattern that matches every key.
const AllKeys = ">"

// KeyWatcher is a running watch. It continues through reconnects and restarts,
// and waits for a slow reader.
type KeyWatcher interface {
	// Updates returns a channel of the initial entries, then nil, then each
	// change, all in revision order. A key that is overwritten before it is read
	// appears among the initial entries with a later revision.
	//
	// The channel is closed when the watch ends. A failure, such as the deletion
	// of the bucket, is also passed to the connection's ErrorHandler.
	Updates() <-chan KeyValueEntry
	// Stop ends the watch. If the watch had already failed, it returns that error.
	Stop() error
}

func (b *bucket) Watch(ctx context.Context, pattern string, opts ...WatchOpt) (KeyWatcher, error) {
	return b.WatchFiltered(ctx, []string{pattern}, opts...)
}

func (b *bucket) WatchAll(ctx context.Context, opts ...WatchOpt) (KeyWatcher, error) {
	return b.WatchFiltered(ctx, nil, opts...)
}

func (b *bucket) WatchFiltered(ctx context.Context, patterns []string, opts ...WatchOpt) (KeyWatcher, error) {
	s, err := b.keys.openScan(ctx, patterns, watchConfig{}.withOptions(opts))
	if err != nil {
		return nil, err
	}
	return startWatcher(ctx, s, func(e *entry) (KeyValueEntry, bool, error) { return e, true, nil }), nil
}
