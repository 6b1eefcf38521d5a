package jetstream

import "context"

// maxDelayedBytes bounds the initial entries that a watch holds back.
const maxDelayedBytes = 1 << 20

// stream is run for a watch, which cannot collect the entries first. With
// isLatestOnly, it omits revisions that were superseded at the start. A consumer
// delivers those in two cases:
//
//   - It was created on a follower that lagged. Then the later revision follows at
//     the end, so stream delays the entries.
//   - It replaced another, and so continues by sequence. Then a second scan, without
//     values, finds the latest revisions.
func (l *initialLoad) stream(ctx context.Context, visit func(*entry) error) (firstUpdate *entry, err error) {
	s := l.scan
	if l.isPersistent = true; !s.config.isLatestOnly() {
		return l.run(ctx, visit)
	}
	var latest map[string]uint64
	l.onRecreated = func(ctx context.Context) (err error) {
		if latest == nil && s.position > 0 && s.position < l.start.lastRevision {
			latest, err = l.request(ctx, func() (map[string]uint64, error) { return l.scanUnreadRevisions(ctx) })
		}
		return err
	}
	var (
		delayed               []*entry
		delayedBytes, maxSize int
	)
	if l.start.leader != "" {
		maxSize = maxDelayedBytes
	}
	releaseAbove := func(size int) (err error) {
		for delayedBytes > size && err == nil {
			e := delayed[0]
			delayed[0], delayed, delayedBytes = nil, delayed[1:], delayedBytes-e.getSize()
			if e.revision >= latest[e.key] && (maxSize == 0 || e.revision >= l.revisions[e.key]) {
				err = visit(e)
			}
		}
		return err
	}
	firstUpdate, err = l.run(ctx, func(e *entry) error {
		delayed, delayedBytes = append(delayed, e), delayedBytes+e.getSize()
		return releaseAbove(maxSize)
	})
	if err != nil {
		return nil, err
	}
	return firstUpdate, releaseAbove(0)
}

// scanUnreadRevisions returns the highest revision up to start.lastRevision of each
// key that has an unread one.
func (l *initialLoad) scanUnreadRevisions(ctx context.Context) (map[string]uint64, error) {
	s := l.scan
	index, err := s.keys.openScan(ctx, s.patterns, watchConfig{metaOnly: true, startRevision: s.position + 1})
	if err != nil {
		return nil, err
	}
	defer index.close()
	index.load.start.lastRevision, index.load.isPersistent = l.start.lastRevision, true
	_, err = index.load.run(ctx, func(*entry) error { return nil })
	return index.load.revisions, err
}
