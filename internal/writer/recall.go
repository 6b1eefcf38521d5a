package writer

import (
	"github.com/mayfly-go/nats/internal/ring"
	"github.com/mayfly-go/nats/internal/wire"
)

// Recall prevents the request whose reply subject ends in token from being sent,
// unless its write has begun. The frame is removed before its chunk is written or
// requeued, so publishing itself tracks nothing.
func (w *Writer) Recall(token uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.head != nil {
		w.recalled.add(token, w.lastSerial)
	}
}

// removeRecalled deletes the recalled requests from the unsent part of c. They
// still count as queued, so the next PONG confirms them.
func (w *Writer) removeRecalled(c *chunk) {
	kept := c.frames[:0]
	for start := 0; start < len(c.frames); {
		info := wire.MeasureFrame(c.frames[start:])
		frame := c.frames[start : start+info.Len]
		if start < c.sentBytes || !info.IsPublish || !w.recalled.contains(frame) {
			kept = append(kept, frame...)
		}
		start += info.Len
	}
	w.commitFrames(c, kept)
}

// recallSet holds the tokens of recalled requests that may still be queued. The
// zero value is empty.
type recallSet struct {
	tokens  map[uint64]struct{}
	entries ring.Ring[recallEntry] // oldest first
}

type recallEntry struct {
	token      uint64
	lastSerial uint64 // of the newest chunk that can hold the request
}

func (s *recallSet) count() int { return s.entries.Len() }

func (s *recallSet) add(token, lastSerial uint64) {
	if s.tokens == nil {
		s.tokens = make(map[uint64]struct{})
	}
	s.tokens[token] = struct{}{}
	s.entries.Push(recallEntry{token, lastSerial})
}

// contains reports whether the publish in frame is recalled.
func (s *recallSet) contains(frame []byte) bool {
	if s.count() == 0 {
		return false
	}
	_, found := s.tokens[wire.ParseToken(wire.ParseReply(frame))]
	return found
}

// expire removes the tokens that only chunks up to writtenSerial could hold.
func (s *recallSet) expire(writtenSerial uint64) {
	for s.count() > 0 && s.entries.Front().lastSerial <= writtenSerial {
		delete(s.tokens, s.entries.Pop().token)
	}
}
