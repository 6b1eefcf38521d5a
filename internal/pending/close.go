package pending

import "github.com/mayfly-go/nats/internal/natserr"

// Seal stops q receiving. It closes, for the given reason, once its pending messages
// have been delivered and handled.
func (q *Queue[T]) Seal(reason error) {
	q.mu.Lock()
	q.seal(reason)
	q.unlock()
}

// Close discards the pending messages and returns their count. Handlers
// that are running continue. It reports false if q was closed already.
func (q *Queue[T]) Close(reason error) (discarded int, ok bool) {
	q.mu.Lock()
	defer q.unlock()
	if q.state >= stateClosed {
		return 0, false
	}
	discarded = q.getPendingUsage().msgs
	q.close(reason)
	return discarded, true
}

// SetMaxMsgs makes q receive and deliver at most total messages, counting from
// its first.
func (q *Queue[T]) SetMaxMsgs(total int) {
	q.mu.Lock()
	defer q.unlock()
	q.maxMsgs = int64(total)
	if q.counts.delivered >= q.maxMsgs {
		q.close(natserr.ErrMaxMessages)
	} else if q.counts.received >= q.maxMsgs {
		q.seal(natserr.ErrMaxMessages)
	}
}

// Err returns why q has closed, or nil if it has not.
func (q *Queue[T]) Err() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.state < stateClosed {
		return nil
	}
	return q.reason
}

func (q *Queue[T]) seal(reason error) {
	if q.state == stateOpen {
		q.state, q.reason = stateSealed, reason
		q.pendingEvents |= Sealed
	}
}

func (q *Queue[T]) close(reason error) {
	if q.state >= stateClosed {
		return
	}
	q.state, q.reason = stateClosed, reason
	q.pendingEvents |= Closed
	if k := q.keyed; k != nil {
		for k.usage.msgs > 0 {
			q.discard(k.remove(k.arrivals.first.value, q.group))
		}
		for _, item := range k.batch {
			q.discard(item)
		}
		k.batch, k.batchUsage = nil, usage{}
	}
	for q.input.usage.msgs > 0 {
		var item Item[T]
		q.input.pop(&item, q.group)
		q.discard(item)
	}
	q.wakeWaiter()
}

func (q *Queue[T]) discard(item Item[T]) {
	q.counts.discarded++
	q.notifyBarriers(item.arrivedAt)
}

// advanceClose finishes a sealed or closed Queue once no message or call remains.
func (q *Queue[T]) advanceClose() {
	if q.state == stateOpen || q.state == stateFinished || q.inflightCount > 0 || q.optional != nil && q.optional.hasDropTask {
		return
	}
	if q.getPendingUsage().msgs == 0 {
		q.close(q.reason)
		q.state = stateFinished
		q.pendingEvents |= Finished
	}
}
