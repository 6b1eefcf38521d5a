package callback

import (
	"sync"
	"time"
)

// Throttle calls a function at once when triggered, and then at most once an
// interval. No trigger is lost: those within an interval get one call
// at its end. It is safe for concurrent use.
type Throttle struct {
	interval time.Duration
	call     func()

	mu        sync.Mutex
	isWaiting bool // an interval is running
	isPending bool // it was triggered meanwhile
}

// NewThrottle returns a Throttle of call, which must not block.
func NewThrottle(interval time.Duration, call func()) *Throttle {
	return &Throttle{interval: interval, call: call}
}

// Trigger requests a call.
func (t *Throttle) Trigger() {
	t.mu.Lock()
	isWaiting := t.isWaiting
	t.isWaiting, t.isPending = true, isWaiting
	t.mu.Unlock()
	if !isWaiting {
		t.call()
		time.AfterFunc(t.interval, t.onIntervalEnd)
	}
}

func (t *Throttle) onIntervalEnd() {
	t.mu.Lock()
	isPending := t.isPending
	t.isWaiting, t.isPending = false, false
	t.mu.Unlock()
	if isPending {
		t.Trigger()
	}
}
