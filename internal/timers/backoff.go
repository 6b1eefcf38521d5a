package timers

import (
	"math/rand/v2"
	"time"
)

// Backoff computes exponential retry delays.
type Backoff struct {
	Initial time.Duration // the delay after the first failure
	Max     time.Duration // the upper bound on a delay, before jitter
	Jitter  time.Duration // the upper bound on the random addition to a delay
}

// Delay returns the delay after failureCount consecutive failures: zero for none,
// then Initial, doubling up to Max. Jitter at most doubles a delay below Max.
func (b Backoff) Delay(failureCount int) time.Duration {
	if failureCount <= 0 {
		return 0
	}
	delay, jitter := b.Max, b.Jitter
	if doublings := failureCount - 1; b.Initial <= (b.Max-1)>>doublings {
		delay = b.Initial << doublings
		jitter = min(jitter, delay)
	}
	if jitter > 0 {
		delay += rand.N(jitter)
	}
	return delay
}
