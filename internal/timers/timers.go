// Package timers reuses timers, so that a call with a timeout allocates nothing.
package timers

import (
	"sync"
	"time"
)

// Pool is safe for concurrent use. The zero value is ready.
type Pool struct{ idle sync.Pool }

// Get returns a timer that fires after d.
func (p *Pool) Get(d time.Duration) *time.Timer {
	if t, ok := p.idle.Get().(*time.Timer); ok {
		t.Reset(d)
		return t
	}
	return time.NewTimer(d)
}

// Put stops t and keeps it for reuse.
func (p *Pool) Put(t *time.Timer) {
	t.Stop()
	p.idle.Put(t)
}

// Rearm makes *timer call f after d. It creates the timer if that is nil; f must
// be the same each time.
func Rearm(timer **time.Timer, d time.Duration, f func()) {
	if *timer == nil {
		*timer = time.AfterFunc(d, f)
	} else {
		(*timer).Reset(d)
	}
}
