package pending

import (
	"errors"
	"time"

	"github.com/mayfly-go/nats/internal/natserr"
)

// ErrEmpty means that nothing is pending yet.
var ErrEmpty = errors.New("pending: empty")

// takeWaiters are the goroutines blocked in Take. One is woken, and wakes the next.
type takeWaiters struct {
	count int
	wake  chan struct{}
}

// TryTake delivers the next message of a Queue without workers. It fails with
// ErrEmpty, with the reason why the Queue ended, or, once after each run of
// drops, with the slow consumer error.
func (q *Queue[T]) TryTake() (T, error) {
	q.mu.Lock()
	m, err := q.tryTake()
	q.unlock()
	return m, err
}

func (q *Queue[T]) tryTake() (m T, err error) {
	switch {
	case q.state >= stateClosed:
		return m, q.reason
	case q.hasUnreportedDrop:
		q.hasUnreportedDrop = false
		return m, natserr.ErrSlowConsumer
	case q.input.usage.msgs == 0:
		return m, ErrEmpty
	}
	var taken inflightMsg[T]
	q.take(&taken)
	return taken.Msg, nil
}

// Take is TryTake, but fails with ErrEmpty only once done or timeout is ready.
func (q *Queue[T]) Take(done <-chan struct{}, timeout <-chan time.Time) (T, error) {
	q.mu.Lock()
	if q.waiters == nil {
		q.waiters = &takeWaiters{wake: make(chan struct{}, 1)}
	}
	for mayBlock := true; ; {
		m, err := q.tryTake()
		if err != ErrEmpty || !mayBlock {
			q.wakeWaiter()
			q.unlock()
			return m, err
		}
		q.waiters.count++
		q.mu.Unlock()
		select {
		case <-q.waiters.wake:
		case <-done:
			mayBlock = false
		case <-timeout:
			mayBlock = false
		}
		q.mu.Lock()
		q.waiters.count--
	}
}

// wakeWaiter wakes a blocked Take if it has something to return.
func (q *Queue[T]) wakeWaiter() {
	if t := q.waiters; t != nil && t.count > 0 && (q.input.usage.msgs > 0 || q.hasUnreportedDrop || q.state >= stateClosed) {
		select {
		case t.wake <- struct{}{}:
		default:
		}
	}
}
