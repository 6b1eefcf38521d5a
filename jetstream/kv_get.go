package jetstream

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/timers"
)

const (
	// A stale read is repeated, since any replica can answer it. From leaderAttempt
	// on, it asks the leader. Where that is not possible, it ends after maxReadAttempts.
	leaderAttempt, maxReadAttempts = 3, 16
)

var staleReadBackoff = timers.Backoff{Initial: time.Millisecond, Max: 200 * time.Millisecond}

func (b *bucket) Get(ctx context.Context, key string) (KeyValueEntry, error) {
	return b.GetRevision(ctx, key, 0)
}

func (b *bucket) GetRevision(ctx context.Context, key string, revision uint64) (KeyValueEntry, error) {
	if err := checkKey(key); err != nil {
		return nil, err
	}
	var (
		e   *entry
		err error
	)
	if written := b.writes.getRevision(key); revision == 0 {
		e, err = b.readLatest(ctx, key, written)
	} else {
		e, err = b.readRevision(ctx, key, revision, written)
	}
	switch {
	case err != nil:
		return nil, err
	case !e.isLive():
		return nil, ErrKeyNotFound
	}
	return e, nil
}

// toEntry converts the result of reading key. It returns nil and no error if that found no entry.
func (b *bucket) toEntry(key string, m *RawStreamMsg, err error) (*entry, error) {
	switch {
	case errors.Is(err, ErrMsgNotFound), err == nil && m.Subject != b.keys.prefix+key:
		return nil, nil
	case err != nil:
		return nil, toBucketError(err)
	}
	return &entry{bucket: b.keys.bucket, key: key, value: m.Data, revision: m.Sequence, created: m.Time, op: parseOperation(m.Header.Get)}, nil
}

// readLatest returns the latest entry of key, or nil. The key is known to have reached minRevision.
func (b *bucket) readLatest(ctx context.Context, key string, minRevision uint64) (*entry, error) {
	request := getRequest{LastFor: b.keys.prefix + key}
	for attempt := 1; ; attempt++ {
		m, err := b.keys.stream.get(ctx, request)
		e, err := b.toEntry(key, m, err)
		if err != nil || e.getRevision() >= minRevision {
			return e, err
		}
		if attempt >= leaderAttempt {
			if e, err := b.resolveStaleRead(ctx, key, minRevision); err != errLeaderGetDenied {
				return e, err
			}
		}
		switch {
		case attempt < maxReadAttempts:
		case e != nil && !e.isLive() && b.keys.stream.CachedInfo().Config.AllowMsgTTL:
			b.writes.forget(key, minRevision) // The expiry of a KeyTTL exposes the marker before it.
			return e, nil
		default:
			return nil, fmt.Errorf("%w: replicas have revision %d of key %q, expected at least %d", nats.ErrTimeout, e.getRevision(), key, minRevision)
		}
		if err := timers.Sleep(ctx, staleReadBackoff.Delay(attempt-1)); err != nil {
			return nil, err
		}
	}
}

// resolveStaleRead is readLatest by way of the leader, after replicas returned less than
// minRevision. It returns errLeaderGetDenied if only repeating the direct get can help.
func (b *bucket) resolveStaleRead(ctx context.Context, key string, minRevision uint64) (*entry, error) {
	// Stream information comes first, since it needs no further permission.
	subject := b.keys.prefix + key
	page, err := b.keys.getInfoPage(ctx, streamInfoRequest{SubjectsFilter: subject})
	if err != nil {
		return nil, toBucketError(err)
	}
	hasRevision := page.State.LastSeq >= minRevision
	if hasRevision && page.State.Subjects[subject] == 0 { // The key has expired, or was purged.
		b.writes.forget(key, minRevision)
		return nil, nil
	}
	// Revisions restart in a recreated bucket, and in memory storage after a server restart.
	hasRestarted := b.writes.resetIfRecreated(page.Created) || !hasRevision && !b.isMirror
	if !b.isMirror && (!hasRestarted || page.Config.Replicas > 1) { // The leader of a mirror can lag too.
		if m, err := b.keys.getFromLeader(ctx, getRequest{LastFor: subject}); err != errLeaderGetDenied {
			e, err := b.toEntry(key, m, err)
			if err == nil && e.getRevision() < minRevision {
				b.writes.forget(key, minRevision)
			}
			return e, err
		}
	}
	if !hasRestarted {
		return nil, errLeaderGetDenied
	}
	b.writes.forget(key, minRevision)
	return b.readLatest(ctx, key, 0)
}

// readRevision returns one revision of key, or nil. The key is known to have reached minRevision.
func (b *bucket) readRevision(ctx context.Context, key string, revision, minRevision uint64) (*entry, error) {
	s, request := b.keys.stream, getRequest{Seq: revision}
	m, err := s.get(ctx, request)
	if !errors.Is(err, ErrMsgNotFound) || revision > minRevision {
		return b.toEntry(key, m, err)
	}
	// Either the revision was removed, or the replica lags.
	if latest, err := b.readLatest(ctx, key, minRevision); err != nil || latest.getRevision() == revision {
		return latest, err
	}
	if m, err = b.keys.getFromLeader(ctx, request); err == errLeaderGetDenied {
		m, err = s.get(ctx, request)
	}
	return b.toEntry(key, m, err)
}
