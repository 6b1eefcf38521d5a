package pending

import "github.com/mayfly-go/nats/internal/natserr"

// workerTask calls the handler until no message is ready.
type workerTask[T any] Queue[T]

// inflightMsg is a message that is in a handler.
type inflightMsg[T any] struct {
	Item[T]
	queue *keyQueue[T] // nil unless the queue is keyed
}

// Run sets up one recover for all its messages, not one for each.
func (w *workerTask[T]) Run() {
	q := (*Queue[T])(w)
	var current inflightMsg[T]
	isInCall := false
	defer func() {
		if isInCall {
			q.reportPanic(recover())
			q.mu.Lock()
			q.notifyBarriers(current.arrivedAt)
			q.release(&current)
			q.workerCount--
			q.unlock()
		}
	}()
	q.mu.Lock()
	for q.hasReadyMsg() {
		q.take(&current)
		q.inflightCount++
		q.unlock()
		isInCall = true
		q.owner.Handle(current.Msg, current.arrivedAt)
		q.mu.Lock()
		if q.optional != nil {
			q.runPassedBarriers(&current)
		}
		isInCall = false
		q.release(&current)
	}
	q.workerCount--
	q.unlock()
}

// reportPanic reports what recover returned, which is nil if the goroutine is
// merely exiting.
func (q *Queue[T]) reportPanic(recovered any) {
	if recovered != nil {
		q.owner.HandlePanic(recovered)
	}
}

// hasReadyMsg reports whether a worker can take a message.
func (q *Queue[T]) hasReadyMsg() bool {
	if q.keyed != nil {
		return q.keyed.ready.first != nil
	}
	return q.input.usage.msgs > 0
}

// needsWorker reports whether a message is ready, no worker is free for it,
// and another may start. Each new worker starts the next, if necessary.
func (q *Queue[T]) needsWorker() bool {
	return q.workerCount < q.maxWorkers && q.workerCount == q.inflightCount && q.hasReadyMsg()
}

// take delivers the next ready message into current.
func (q *Queue[T]) take(current *inflightMsg[T]) {
	if q.keyed != nil {
		current.Item, current.queue = q.keyed.take(q.group)
		q.scheduleKeyTask()
	} else {
		q.input.pop(&current.Item, q.group)
	}
	if q.counts.delivered++; q.counts.delivered == q.maxMsgs {
		q.close(natserr.ErrMaxMessages)
	}
}

// release records that the handler of current has returned.
func (q *Queue[T]) release(current *inflightMsg[T]) {
	q.inflightCount--
	if current.queue != nil {
		q.keyed.release(current.queue, q.group)
	}
}

// runPassedBarriers runs the barriers that were waiting only for current, before its
// worker takes another message. It releases the lock meanwhile.
func (q *Queue[T]) runPassedBarriers(current *inflightMsg[T]) {
	for q.notifyBarriers(current.arrivedAt); len(q.optional.passedBarriers) > 0; q.notifyBarriers(current.arrivedAt) {
		// The message stays in flight, so barriers added from here on wait for it again.
		current.arrivedAt = q.minArrival
		passed := q.optional.passedBarriers
		q.optional.passedBarriers = nil
		q.unlock()
		for _, f := range passed {
			f()
		}
		q.mu.Lock()
	}
}
