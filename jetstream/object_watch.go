package jetstream

import (
	"context"
	"slices"
	"strings"
)

// ObjectWatcher is a running watch of a bucket's metadata. It continues through
// reconnects, and waits for a slow reader.
type ObjectWatcher interface {
	// Updates returns a channel of the current metadata of each object, then nil,
	// then each change. It is closed when the watch ends.
	Updates() <-chan *ObjectInfo
	// Stop ends the watch. If the watch had already failed, it returns that error.
	Stop() error
}

func (s *objectStore) List(ctx context.Context, opts ...ListObjectsOpt) ([]*ObjectInfo, error) {
	var query objectQuery
	if err := applyOptions(&query, opts); err != nil {
		return nil, err
	}
	entries, err := s.metaKeys.collect(ctx, nil, watchConfig{}, true)
	if err != nil {
		return nil, err
	}
	var infos []*ObjectInfo
	for _, e := range entries {
		info, err := s.decodeInfo(e.key, e.value, e.created)
		if err != nil {
			return nil, err
		}
		if !info.Deleted || query.showDeleted {
			infos = append(infos, info)
		}
	}
	if len(infos) == 0 {
		return nil, ErrNoObjectsFound
	}
	slices.SortFunc(infos, func(a, b *ObjectInfo) int { return strings.Compare(a.Name, b.Name) })
	return infos, nil
}

func (s *objectStore) Watch(ctx context.Context, opts ...WatchOpt) (ObjectWatcher, error) {
	config := watchConfig{}.withOptions(opts)
	config.metaOnly = false // The metadata is in the message body.
	scan, err := s.metaKeys.openScan(ctx, nil, config)
	if err != nil {
		return nil, err
	}
	return startWatcher(ctx, scan, func(e *entry) (info *ObjectInfo, isIncluded bool, err error) {
		info, err = s.decodeInfo(e.key, e.value, e.created)
		return info, err == nil && (!info.Deleted || !config.ignoreDeletes), err
	}), nil
}
