package pending

import (
	"sort"
	"time"
)

// A barrier waits for the messages that arrived before it.
type barrier struct {
	arrivalLimit   time.Duration // their arrivedAt is less than this
	remainingCount int           // not counting those that an earlier barrier waits for
	onPassed       func()
}

// Barrier runs onPassed on the worker pool once every message now pending
// or in a handler is finished. If there is none it returns false instead.
func (q *Queue[T]) Barrier(onPassed func()) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	msgCount := q.getPendingUsage().msgs + q.inflightCount
	if q.maxWorkers == 0 || msgCount == 0 {
		return false
	}
	q.minArrival++
	r := q.getOptional()
	r.barriers = append(r.barriers, barrier{q.minArrival, msgCount - r.barrierMsgCount, onPassed})
	r.barrierMsgCount = msgCount
	return true
}

// notifyBarriers records that the message with the given arrival time has
// been handled, dropped or discarded.
func (q *Queue[T]) notifyBarriers(arrivedAt time.Duration) {
	r := q.optional
	if r == nil || len(r.barriers) == 0 {
		return
	}
	if i := sort.Search(len(r.barriers), func(i int) bool { return arrivedAt < r.barriers[i].arrivalLimit }); i < len(r.barriers) {
		r.barriers[i].remainingCount--
		r.barrierMsgCount--
	}
	for len(r.barriers) > 0 && r.barriers[0].remainingCount == 0 {
		r.passedBarriers = append(r.passedBarriers, r.barriers[0].onPassed)
		r.barriers[0], r.barriers = barrier{}, r.barriers[1:]
		q.pendingEvents |= runBarriers
	}
}
