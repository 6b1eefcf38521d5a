// Package pending is a subscription's pending channel: the messages that have
// arrived but are not yet in a handler, the limits on them, what is dropped at
// those limits, and the workers that take them.
//
// Every message that a Queue receives is, at any moment, exactly one of
// pending, delivered, dropped or discarded.
package pending

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/mayfly-go/nats/internal/workerpool"
)

// Group is what the queues of one connection share.
type Group[T any] struct {
	// Pool runs handlers, key functions and OnDrop.
	Pool workerpool.Pool
	// SplitBatch advances the Msg of a batch, which stands for its first message, to
	// its second, and returns the Size of the first.
	SplitBatch func(*Item[T]) int32

	segments, freeLists, keyBuffers sync.Pool
}

// Item is a message, or a batch of them that arrived together. A batch is
// queued as one item, and split only as its messages leave.
type Item[T any] struct {
	Msg        T
	Size       int32 // header blocks and payloads, which the byte limit counts
	Cost       int32 // the memory it holds
	ExtraCount int32 // how many messages follow the first; see Group.SplitBatch

	arrivedAt time.Duration // never less than for an earlier item
}

// splitFirst moves the first message of a batch into first.
func (item *Item[T]) splitFirst(first *Item[T], g *Group[T]) {
	first.Msg, first.ExtraCount, first.arrivedAt = item.Msg, 0, item.arrivedAt
	first.Size = g.SplitBatch(item)
	first.Cost = item.Cost / (item.ExtraCount + 1)
	item.Size -= first.Size
	item.Cost -= first.Cost
	item.ExtraCount--
}

// Owner is the subscription that a Queue serves. No lock is held during its methods.
type Owner[T any] interface {
	// Handle delivers msg, which arrived at that value of Now. It is user code.
	Handle(msg T, arrivedAt time.Duration)
	// HandlePanic is called, on the panicking stack, when user code panics.
	HandlePanic(value any)
	// Notify reports events. It may run on the read loop, so it must not block.
	Notify(Event)
}

// Event is a set of state changes of a Queue.
type Event uint16

// The events.
const (
	HighWatermark Event = 1 << iota // half of a limit is used
	Overflow                        // a limit made it drop a message
	Recovered                       // it is accepting messages again
	Sealed                          // it takes no more messages
	Closed                          // it delivers no more messages
	Finished                        // it is closed and none of its user code is running

	// These are work for unlock, and the Owner never sees them.
	startKeyTask
	startDropTask
	runBarriers
)

// Policy is how a Queue departs from delivering all in order and dropping the
// newest when full. The functions named as user code run on the worker pool.
type Policy[T any] struct {
	// DropOldest evicts old messages until a new one fits.
	DropOldest bool
	// OrderBy, user code, names the key within which messages keep their order.
	OrderBy func(T) string
	// KeepLatest, user code, names the key within which a message replaces the
	// one pending. It is also the order key, if there is no other.
	KeepLatest func(T) string
	// OnDrop, user code, gets dropped messages.
	OnDrop func(T)
}

// Config describes a Queue.
type Config[T any] struct {
	Limits Limits
	// Workers is how many calls of Owner.Handle may run at once. With none,
	// messages wait for Take.
	Workers int
	// Sink, if set, is offered each message in place of queueing it.
	Sink Sink[T]
	// Policy may be nil.
	Policy *Policy[T]
}

// Sink is a buffer of the application's that replaces the Queue's own.
type Sink[T any] interface {
	// Offer reports whether it accepted the message. It must not block.
	Offer(T) bool
	// Load returns its length and capacity.
	Load() (used, capacity int)
}

type state uint8

const (
	stateOpen state = iota
	stateSealed
	stateClosed
	stateFinished
)

// Queue is safe for concurrent use, once Init has returned.
type Queue[T any] struct {
	mu sync.Mutex // guards all fields but the last group; release it with unlock

	input             fifo[T]
	inflightCount     int // messages in Owner.Handle
	workerCount       int // workers started or about to be
	counts            counts
	maxMsgs           int64 // messages after which it ends; zero for no limit
	state             state
	pendingEvents     Event // to report on unlock
	isSlow            bool  // Overflow has not been followed by Recovered
	hasUnreportedDrop bool  // Take has not yet returned an error for a drop
	limits            Limits
	peak              struct{ msgs, bytes int }
	reason            error         // why it is sealed or closed
	minArrival        time.Duration // the least arrivedAt for the next item
	nextWarningAt     time.Duration // the earliest time for another HighWatermark
	waiters           *takeWaiters
	optional          *optionalState[T]

	msgLimit           atomic.Int32 // see MsgLimit
	aboveHighWatermark atomic.Bool  // half of a limit was in use at the last arrival
	group              *Group[T]
	owner              Owner[T]
	maxWorkers         int
	sink               Sink[T]
	policy             *Policy[T]
	keyed              *keyedQueues[T] // nil without key functions; its content is under mu
}

type counts struct{ received, delivered, dropped, discarded int64 }

// optionalState is state that most queues never need.
type optionalState[T any] struct {
	barriers        []barrier // oldest first
	barrierMsgCount int       // the sum of their remainingCount
	passedBarriers  []func()  // their callbacks, still to be run
	drops           fifo[T]   // waiting for OnDrop
	hasDropTask     bool      // a task is running OnDrop, or about to
}

func (q *Queue[T]) getOptional() *optionalState[T] {
	if q.optional == nil {
		q.optional = new(optionalState[T])
	}
	return q.optional
}

// Init prepares a zero Queue. One without workers or a Policy needs no owner.
func (q *Queue[T]) Init(group *Group[T], owner Owner[T], config Config[T]) {
	q.group, q.owner = group, owner
	q.maxWorkers, q.sink, q.policy = config.Workers, config.Sink, config.Policy
	q.SetLimits(config.Limits)
	// One worker keeps every order by itself.
	if p := q.policy; p != nil && (p.KeepLatest != nil || p.OrderBy != nil && q.maxWorkers > 1) {
		q.keyed = new(keyedQueues[T])
	}
}

// epoch precedes the clock of a testing/synctest bubble too, so Now is never negative.
var epoch = time.Now().Add(-100 * 365 * 24 * time.Hour)

// Now is the time in the form that Push takes.
func Now() time.Duration { return time.Since(epoch) }

// unlock releases mu, and then starts the tasks and reports the events that are due.
func (q *Queue[T]) unlock() {
	if q.pendingEvents == 0 && q.state == stateOpen && !q.needsWorker() {
		q.mu.Unlock()
		return
	}
	var buffer [3]workerpool.Task
	if tasks := q.unlockAndCollectTasks(buffer[:0]); len(tasks) > 0 {
		q.group.Pool.Submit(tasks...)
	}
}

// unlockAndCollectTasks is unlock, except that it leaves the caller to start the
// tasks, which it appends to its argument.
func (q *Queue[T]) unlockAndCollectTasks(tasks []workerpool.Task) []workerpool.Task {
	q.advanceClose()
	if q.needsWorker() {
		q.workerCount++
		tasks = append(tasks, (*workerTask[T])(q))
	}
	events := q.pendingEvents
	q.pendingEvents = 0
	var passed []func()
	if events&runBarriers != 0 {
		passed, q.optional.passedBarriers = q.optional.passedBarriers, nil
	}
	q.mu.Unlock()
	if events == 0 {
		return tasks
	}

	if events&startKeyTask != 0 {
		tasks = append(tasks, (*keyTask[T])(q))
	}
	if events&startDropTask != 0 {
		tasks = append(tasks, (*dropTask[T])(q))
	}
	for _, f := range passed {
		tasks = append(tasks, workerpool.Func(f))
	}
	if events &= startKeyTask - 1; events != 0 && q.owner != nil {
		q.owner.Notify(events)
	}
	return tasks
}

// OwnsTask reports whether task is one of q's.
func (q *Queue[T]) OwnsTask(task workerpool.Task) bool {
	return task == workerpool.Task((*workerTask[T])(q)) || task == workerpool.Task((*keyTask[T])(q)) || task == workerpool.Task((*dropTask[T])(q))
}
