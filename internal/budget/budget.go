// Package budget limits the bytes that a connection's JetStream readers have
// asked the server for and not yet received. A server disconnects a client whose
// unsent data exceeds max_pending, by default 64 MiB.
package budget

import (
	"slices"
	"sync"
)

const (
	// Limit bounds all reservations together.
	Limit = 48 << 20
	// idleLimit bounds the reservations of ReserveUpTo, which can stay unused for
	// a long time, so that they never block Reserve.
	idleLimit = 16 << 20
)

// Budget is safe for concurrent use. The zero value is ready.
type Budget struct {
	mu           sync.Mutex
	reservedSize int
	activeCount  int            // reservations made by Reserve
	waiting      []*Reservation // oldest first
}

// Reservation is one reader's share of a Budget, which guards its state.
type Reservation struct {
	// OnGrant runs on its own goroutine when a Reserve call that returned false
	// would succeed. The owner must then call Reserve or Release.
	OnGrant func()

	state state
	size  int
}

type state uint8

const (
	released state = iota
	idle           // made by ReserveUpTo
	waiting
	granted // OnGrant has been started
	active
)

// ReserveUpTo replaces r with at most size bytes, and returns how many. It takes
// at most half of what is free, so that some remain for other readers.
func (b *Budget) ReserveUpTo(r *Reservation, size int) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.release(r)
	r.state, r.size = idle, max(min(size, (idleLimit-b.reservedSize)/2), 0)
	b.reservedSize += r.size
	return r.size
}

// Reserve sets r to size bytes that the server is known to have ready, and
// reports whether it could. If not, a released r waits for OnGrant in first-in,
// first-out order, and one that is in use keeps its size.
func (b *Budget) Reserve(r *Reservation, size int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch r.state {
	case active:
		if len(b.waiting) > 0 || b.activeCount > 1 && b.reservedSize-r.size+size > Limit {
			return false
		}
		b.reservedSize += size - r.size
		r.size = size
	case released, idle:
		b.release(r)
		r.size = size
		if len(b.waiting) > 0 || !b.tryGrant(r) {
			r.state, b.waiting = waiting, append(b.waiting, r)
			return false
		}
	case waiting:
		return false
	case granted:
	}
	r.state = active
	return true
}

// Release frees r, or stops it from waiting.
func (b *Budget) Release(r *Reservation) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.release(r)
}

func (b *Budget) release(r *Reservation) {
	switch r.state {
	case released:
		return
	case waiting:
		b.waiting = slices.DeleteFunc(b.waiting, func(other *Reservation) bool { return other == r })
	case granted, active:
		b.activeCount--
		b.reservedSize -= r.size
	case idle:
		b.reservedSize -= r.size
	}
	r.state = released
	for len(b.waiting) > 0 && b.tryGrant(b.waiting[0]) {
		go b.waiting[0].OnGrant()
		b.waiting = slices.Delete(b.waiting, 0, 1)
	}
}

// tryGrant grants r if it fits, or if no release could make it fit.
func (b *Budget) tryGrant(r *Reservation) bool {
	if b.activeCount > 0 && b.reservedSize+r.size > Limit {
		return false
	}
	r.state = granted
	b.activeCount++
	b.reservedSize += r.size
	return true
}
