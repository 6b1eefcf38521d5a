package jetstream

import (
	"context"
	"errors"
	"math"
	"strings"
)

// keyspace is the subjects of a stream that share a prefix, each of which holds
// the revisions of one key. A key-value bucket has one, and so has the metadata
// of an object store. Its methods here ask the stream's leader about it.
type keyspace struct {
	bucket string
	stream *stream
	prefix string
	// isWholeStream means that the stream is expected to have no other subjects.
	isWholeStream bool
}

// keyspaceState is a keyspace as its stream's leader saw it.
type keyspaceState struct {
	lastRevision uint64
	keyCount     int    // of the keys that match the filters, including deleted ones
	leader       string // the server's name; empty unless the stream is replicated
}

// toFilters validates patterns, and returns them as subjects. None means every key.
func (k *keyspace) toFilters(patterns []string) ([]string, error) {
	if len(patterns) == 0 {
		patterns = []string{AllKeys}
	}
	filters := make([]string, len(patterns))
	for i, pattern := range patterns {
		if err := checkKeyPattern(pattern); err != nil {
			return nil, err
		}
		filters[i] = k.prefix + pattern
	}
	return filters, nil
}

func (k *keyspace) coversStream(filters []string) bool {
	return k.isWholeStream && filters[0] == k.prefix+AllKeys
}

// getState returns the state of the keys that match filters. It counts them at or
// after lastRevision.
func (k *keyspace) getState(ctx context.Context, filters []string) (state keyspaceState, err error) {
	for i, filter := range filters {
		var request streamInfoRequest
		if !k.coversStream(filters) {
			request.SubjectsFilter, request.Offset = filter, math.MaxInt32 // only their total
		}
		page, err := k.getInfoPage(ctx, request)
		if err != nil {
			return state, err
		}
		if i == 0 {
			state.lastRevision = page.State.LastSeq
		}
		if page.Config.Replicas > 1 && page.Cluster != nil {
			state.leader = page.Cluster.Leader
		}
		if state.keyCount += page.Total; request.SubjectsFilter == "" {
			state.keyCount = int(page.State.NumSubjects)
		}
	}
	return state, nil
}

// visitKeys visits the keys that match filters, including deleted ones, and
// returns the stream's last revision. It may visit a key twice.
func (k *keyspace) visitKeys(ctx context.Context, filters []string, visit func(key string)) (lastRevision uint64, err error) {
	// Pages overlap, since keys that expire between two requests shift the later ones.
	const overlap = 1000
	for _, filter := range filters {
		for request, hasMore := (streamInfoRequest{SubjectsFilter: filter}), true; hasMore; {
			page, err := k.getInfoPage(ctx, request)
			if err != nil {
				return 0, err
			}
			for subject := range page.State.Subjects {
				visit(strings.TrimPrefix(subject, k.prefix))
			}
			count := len(page.State.Subjects)
			lastRevision, hasMore = page.State.LastSeq, count > overlap && request.Offset+count < page.Total
			request.Offset += count - overlap
		}
	}
	return lastRevision, nil
}

func (k *keyspace) getInfoPage(ctx context.Context, request streamInfoRequest) (*streamInfoPage, error) {
	return k.stream.retry(ctx, func(ctx context.Context) (*streamInfoPage, error) {
		page, err := k.stream.getInfoPage(ctx, request)
		if err == nil && page.isLeaderless() {
			return nil, ErrNoStreamResponse
		}
		return page, err
	})
}

// getFromLeader is stream.tryGetFromLeader, repeated while an election or a reconnect makes it fail.
func (k *keyspace) getFromLeader(ctx context.Context, request getRequest) (*RawStreamMsg, error) {
	return k.stream.retry(ctx, func(ctx context.Context) (*RawStreamMsg, error) { return k.stream.tryGetFromLeader(ctx, request) })
}

// getLastRevision returns the highest revision of a key that matches filters, or zero.
func (k *keyspace) getLastRevision(ctx context.Context, filters []string) (revision uint64, err error) {
	for _, filter := range filters {
		switch m, err := k.getFromLeader(ctx, getRequest{LastFor: filter}); {
		case err == nil:
			revision = max(revision, m.Sequence)
		case !errors.Is(err, ErrMsgNotFound):
			return 0, err
		}
	}
	return revision, nil
}
