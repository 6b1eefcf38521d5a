package jetstream

import (
	"hash/maphash"
	"sync"
	"time"
)

// writeLogSize is how many of the most recently written keys a writeLog always has.
const writeLogSize = 1 << 16

var writeLogSeed = maphash.MakeSeed()

// writeLog records the revisions that a handle has written, so that its reads can
// detect a replica that lags. It stores hashes of the keys: a collision only makes
// a read ask the leader. It is safe for concurrent use, and the zero value is ready.
type writeLog struct {
	mu            sync.Mutex
	recent, older map[uint64]uint64
	streamCreated time.Time // identifies the stream that the revisions belong to
}

func (l *writeLog) record(key string, revision uint64) {
	hash := maphash.String(writeLogSeed, key)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.recent == nil || len(l.recent) >= writeLogSize {
		l.recent, l.older = map[uint64]uint64{}, l.recent
	}
	l.recent[hash] = max(l.recent[hash], revision)
}

// getRevision returns the highest revision recorded for key, or zero.
func (l *writeLog) getRevision(key string) uint64 {
	hash := maphash.String(writeLogSeed, key)
	l.mu.Lock()
	defer l.mu.Unlock()
	return max(l.recent[hash], l.older[hash])
}

func (l *writeLog) getRevisions(keys []string) []uint64 {
	revisions := make([]uint64, len(keys))
	for i, key := range keys {
		revisions[i] = l.getRevision(key)
	}
	return revisions
}

// resetIfRecreated empties l and returns true if streamCreated is that of a later stream,
// whose revisions have restarted.
func (l *writeLog) resetIfRecreated(streamCreated time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !streamCreated.After(l.streamCreated) {
		return false
	}
	l.recent, l.older, l.streamCreated = nil, nil, streamCreated
	return true
}

// forget removes the record of key, unless it is later than revision.
func (l *writeLog) forget(key string, revision uint64) {
	hash := maphash.String(writeLogSeed, key)
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, revisions := range []map[uint64]uint64{l.recent, l.older} {
		if revisions[hash] <= revision {
			delete(revisions, hash)
		}
	}
}
