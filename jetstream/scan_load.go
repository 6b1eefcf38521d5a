package jetstream

import (
	"context"
	"maps"
)

const (
	// minGaplessKeys is the key count above which listing the keys is slow enough
	// to try maxGaplessRounds of readGapless first.
	minGaplessKeys, maxGaplessRounds = 10_000, 6
	// maxWatchListings bounds the search for moved keys in a watch, whose reader may
	// be slower than the writers.
	maxWatchListings = 3
)

// initialLoad reads the initial entries of a scan, and decides when they are complete.
//
// A consumer's pending count cannot decide that: it stays above zero while writers
// keep up, and reaches zero early during an overwrite. So the load first reads up
// to the revision that the stream's leader had at the start. An overwrite can remove
// a revision before it is read, which moves its key past that point. The load detects
// this by counting the keys, and then reads on until it has found the moved ones.
type initialLoad struct {
	scan  *scan
	start keyspaceState
	// revisions has each key read so far, with its highest revision up to
	// start.lastRevision, or else the first one after that.
	revisions map[string]uint64
	// unmovedCount is how many of those revisions are up to start.lastRevision.
	unmovedCount  int
	acceptedCount uint64

	visit func(*entry) error
	// onRecreated, if set, runs after the consumer was replaced.
	onRecreated func(context.Context) error
	// isPersistent makes requests continue through any outage.
	isPersistent bool
	// lookahead was read but not yet accepted.
	lookahead *entry
}

func newInitialLoad(s *scan, start keyspaceState) *initialLoad {
	const maxPreallocation = 1 << 20
	return &initialLoad{scan: s, start: start, revisions: make(map[string]uint64, min(start.keyCount, maxPreallocation))}
}

// run visits the initial entries. It also returns the entry that follows them, if it has read that.
func (l *initialLoad) run(ctx context.Context, visit func(*entry) error) (firstUpdate *entry, err error) {
	l.visit = visit
	err = l.readToStart(ctx)
	if err == nil && l.unmovedCount < l.start.keyCount && l.scan.config.startRevision == 0 {
		err = l.findMovedKeys(ctx)
	}
	return l.lookahead, toBucketError(err)
}

// readWhile accepts the entries up to revision end, for as long as hasMore. It stops
// early if the consumer is caught up, since then no other entry exists.
func (l *initialLoad) readWhile(ctx context.Context, end uint64, hasMore func() bool) error {
	for hasMore() && (l.scan.position < end || l.lookahead != nil) {
		var err error
		if l.lookahead == nil {
			l.lookahead, err = l.scan.read(ctx)
		}
		switch e := l.lookahead; {
		case err == errReaderCaughtUp:
			return nil
		case err == errReaderRecreated:
			if err = nil; l.onRecreated != nil {
				err = l.onRecreated(ctx)
			}
		case err == nil && e.revision > end:
			return nil
		case err == nil:
			l.lookahead, err = nil, l.accept(e)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *initialLoad) accept(e *entry) error {
	l.acceptedCount++
	keyCount := len(l.revisions)
	if e.revision <= l.start.lastRevision {
		l.revisions[e.key] = e.revision
		l.unmovedCount += len(l.revisions) - keyCount
	} else if _, isKnown := l.revisions[e.key]; !isKnown {
		l.revisions[e.key] = e.revision
	}
	return l.visit(e)
}

// readToStart accepts every entry up to start.lastRevision.
func (l *initialLoad) readToStart(ctx context.Context) error {
	s, end := l.scan, l.start.lastRevision
	if l.start.keyCount == 0 {
		return nil
	}
	if err := l.readWhile(ctx, end, func() bool { return s.initialCount > 0 }); err != nil {
		return err
	}
	// A consumer on a follower may not have counted the latest writes.
	for s.position < end && l.isOnFollower() {
		last, err := l.request(ctx, func() (uint64, error) { return s.keys.getLastRevision(ctx, s.filters) })
		if err == errLeaderGetDenied {
			return nil
		}
		if end = min(end, last); err != nil || end < s.config.startRevision {
			return err
		}
		if err := l.readWhile(ctx, end, func() bool { return true }); err != nil {
			return err
		}
	}
	return nil
}

func (l *initialLoad) isOnFollower() bool {
	cluster := l.scan.reader.info().Cluster
	return l.start.leader != "" && (cluster == nil || cluster.Leader != l.start.leader)
}

// findMovedKeys reads on until it has accepted every key that exists throughout the load.
func (l *initialLoad) findMovedKeys(ctx context.Context) error {
	if l.start.keyCount >= minGaplessKeys && l.scan.keys.coversStream(l.scan.filters) {
		for range maxGaplessRounds {
			if isComplete, err := l.readGapless(ctx); isComplete || err != nil {
				return err
			}
		}
	}
	// A key that is absent from any listing has not existed throughout.
	var missing map[string]bool
	for listingCount := 0; !l.isPersistent || listingCount < maxWatchListings; listingCount++ {
		listed := map[string]bool{}
		end, err := l.request(ctx, func() (uint64, error) {
			return l.scan.keys.visitKeys(ctx, l.scan.filters, func(key string) {
				if _, isKnown := l.revisions[key]; !isKnown && (missing == nil || missing[key]) {
					listed[key] = true
				}
			})
		})
		if missing = listed; err != nil {
			return err
		}
		expectedCount := len(l.revisions) + len(missing)
		hasMissing := func() bool {
			if len(l.revisions) >= expectedCount { // New keys count too, so check which have arrived.
				maps.DeleteFunc(missing, func(key string, _ bool) bool { return l.revisions[key] > 0 })
				expectedCount = len(l.revisions) + len(missing)
			}
			return len(missing) > 0
		}
		if err := l.readWhile(ctx, end, hasMissing); err != nil || !hasMissing() {
			return err
		}
	}
	return nil
}

// readGapless reads up to the stream's current last revision, and reports whether
// no revision was removed before it was read. If so, no key has moved further.
func (l *initialLoad) readGapless(ctx context.Context) (isComplete bool, err error) {
	s := l.scan
	state, err := l.request(ctx, func() (keyspaceState, error) { return s.keys.getState(ctx, s.filters) })
	if err != nil {
		return false, err
	}
	first := max(s.position, l.start.lastRevision) + 1
	if l.lookahead != nil {
		first = l.lookahead.revision
	}
	expectedCount := l.acceptedCount + max(state.lastRevision+1, first) - first
	err = l.readWhile(ctx, state.lastRevision, func() bool { return l.acceptedCount < expectedCount })
	return l.acceptedCount == expectedCount, err
}

// request calls send, which retries for a limited time, again if l is persistent.
func (l *initialLoad) request[R any](ctx context.Context, send func() (R, error)) (R, error) {
	for {
		if result, err := send(); !l.isPersistent || !isTransientError(err) || ctx.Err() != nil {
			return result, err
		}
	}
}
