// Package requestmux maps each waiting request's token to the receiver of its reply.
package requestmux

import (
	"encoding/binary"
	"maps"
	"math/rand/v2"
	"sync"

	"github.com/mayfly-go/nats/internal/wire"
)

// Receiver waits for replies. Its methods run on the read loop, so they
// must not block or run user code.
type Receiver interface {
	// HandleReply gets a reply, whose bytes are only borrowed.
	HandleReply(f *wire.Frame)
	// Fail means that no more replies will arrive, because of err.
	Fail(err error)
}

// Request is an entry in a Table.
type Request struct {
	Subject  string // where it was published
	Receiver Receiver
	// AllowMany keeps the entry after a reply. Otherwise the first reply removes it,
	// and the Receiver gets exactly one call.
	AllowMany bool
}

// minShrinkSize is the peak size from which a table frees its memory when it empties.
const minShrinkSize = 8192

// Table is safe for concurrent use. The zero value is ready.
type Table struct {
	mu       sync.Mutex
	requests map[uint64]Request
	peakSize int
	closeErr error
}

// NewToken returns a random token, so that a responder cannot guess the reply
// subjects of requests that it never saw. Its bytes are safe in a subject.
func NewToken() uint64 {
	// Each byte is 'A' or 'a', plus 0 to 15, plus 0 or 8: always a letter.
	const each = 0x0101010101010101
	r := rand.Uint64()
	return 'A'*each + r&(0x2f*each) + r>>4&(0x08*each)
}

// FormatSubject returns prefix followed by token.
func FormatSubject(prefix string, token uint64) string {
	var text [wire.TokenLen]byte
	binary.LittleEndian.PutUint64(text[:], token)
	return prefix + string(text[:])
}

// Add inserts a request and returns its token.
func (t *Table) Add(r Request) (uint64, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closeErr != nil {
		return 0, t.closeErr
	}
	if t.requests == nil {
		t.requests = make(map[uint64]Request)
	}
	for {
		token := NewToken()
		if _, taken := t.requests[token]; !taken {
			t.requests[token] = r
			t.peakSize = max(t.peakSize, len(t.requests))
			return token, nil
		}
	}
}

// Remove deletes a request, and reports whether it was present.
func (t *Table) Remove(token uint64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	_, found := t.requests[token]
	t.remove(token)
	return found
}

func (t *Table) remove(token uint64) {
	delete(t.requests, token)
	if len(t.requests) == 0 && t.peakSize >= minShrinkSize {
		t.requests, t.peakSize = nil, 0
	}
}

// Claim returns the request that a reply with token belongs to.
func (t *Table) Claim(token uint64) (Request, bool) {
	t.mu.Lock()
	r, found := t.requests[token]
	if found && !r.AllowMany {
		t.remove(token)
	}
	t.mu.Unlock()
	return r, found
}

// Len is the number of requests waiting.
func (t *Table) Len() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.requests)
}

// Fail removes the requests that match, and fails them with err, and returns their count.
func (t *Table) Fail(err error, match func(token uint64, subject string) bool) int {
	var failed []Receiver
	t.mu.Lock()
	maps.DeleteFunc(t.requests, func(token uint64, r Request) bool {
		matched := match(token, r.Subject)
		if matched {
			failed = append(failed, r.Receiver)
		}
		return matched
	})
	t.mu.Unlock()
	for _, receiver := range failed {
		receiver.Fail(err)
	}
	return len(failed)
}

// FailAll fails every request with err.
func (t *Table) FailAll(err error) {
	t.Fail(err, func(uint64, string) bool { return true })
}

// Close fails every request with err, as it will any later Add.
func (t *Table) Close(err error) {
	t.mu.Lock()
	t.closeErr = err
	t.mu.Unlock()
	t.FailAll(err)
}
