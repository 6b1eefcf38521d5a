package pending

import (
	"time"

	"github.com/mayfly-go/nats/internal/natserr"
	"github.com/mayfly-go/nats/internal/workerpool"
)

// warnInterval is the least time between two HighWatermark events.
const warnInterval = 10 * time.Second

// Push receives items, which arrived at now. It never blocks. The caller must
// submit any tasks that Push appends to its last argument, and can so
// wake workers once for many queues.
func (q *Queue[T]) Push(items []Item[T], now time.Duration, tasks []workerpool.Task) []workerpool.Task {
	q.mu.Lock()
	received, capacity := q.counts.received, q.limits.getCapacity()
	if q.keyed != nil {
		capacity = getInputLimits(q.limits).getCapacity()
	}
	q.minArrival = max(q.minArrival, now)
	for i := range items {
		item := &items[i]
		item.arrivedAt = q.minArrival
		if q.state == stateOpen && q.maxMsgs == 0 && q.sink == nil && capacity.contains(q.input.usage.add(item.getUsage())) {
			q.counts.received += 1 + int64(item.ExtraCount)
			q.input.push(item, q.group)
			continue
		}
		for item.ExtraCount > 0 {
			var first Item[T]
			item.splitFirst(&first, q.group)
			q.receive(&first, capacity)
		}
		q.receive(item, capacity)
	}
	if q.counts.received > received {
		q.afterPush(capacity, now)
	}
	return q.unlockAndCollectTasks(tasks)
}

// receive queues or drops one message.
func (q *Queue[T]) receive(item *Item[T], capacity usage) {
	if q.state != stateOpen {
		return
	}
	if q.counts.received++; q.counts.received == q.maxMsgs {
		q.seal(natserr.ErrMaxMessages)
	}
	switch {
	case q.sink != nil && q.sink.Offer(item.Msg):
		q.counts.delivered++
	case q.sink == nil && q.reserveSpace(item.getUsage(), capacity):
		q.input.push(item, q.group)
	default:
		q.pendingEvents |= Overflow
		q.drop(item)
	}
}

// reserveSpace reports whether the input can take added, after evicting old
// messages if the policy prefers new ones.
func (q *Queue[T]) reserveSpace(added, capacity usage) bool {
	mayEvict := q.policy != nil && (q.policy.DropOldest || q.policy.KeepLatest != nil) && capacity.contains(added)
	for !capacity.contains(q.input.usage.add(added)) {
		if !mayEvict {
			return false
		}
		var oldest Item[T]
		q.input.pop(&oldest, q.group)
		q.pendingEvents |= Overflow
		q.drop(&oldest)
	}
	return true
}

// AcceptsBatches reports whether the next messages are likely all to be queued, and
// to leave the input in their order of arrival.
func (q *Queue[T]) AcceptsBatches() bool {
	return q.keyed == nil && q.sink == nil && !q.aboveHighWatermark.Load()
}

// afterPush updates the peaks and wakes what waits, after a batch of arrivals.
func (q *Queue[T]) afterPush(capacity usage, now time.Duration) {
	if q.sink != nil {
		used, size := q.sink.Load()
		q.updateWatermarks(Limits{size, -1}.getCapacity(), usage{msgs: used}, now)
		return
	}
	pending := q.getPendingUsage()
	q.peak.msgs, q.peak.bytes = max(q.peak.msgs, pending.msgs), max(q.peak.bytes, int(pending.bytes))
	if q.keyed != nil {
		q.scheduleKeyTask()
	}
	if q.keyed == nil || q.pendingEvents&Overflow != 0 {
		q.updateWatermarks(capacity, pending, now)
	}
	q.wakeWaiter()
}

// updateWatermarks raises HighWatermark and Recovered after a batch of arrivals.
func (q *Queue[T]) updateWatermarks(capacity, used usage, now time.Duration) {
	isHalfUsed := capacity.isHalfUsedBy(used)
	if q.aboveHighWatermark.Load() != isHalfUsed {
		q.aboveHighWatermark.Store(isHalfUsed)
	}
	if isHalfUsed && now >= q.nextWarningAt {
		q.pendingEvents |= HighWatermark
		q.nextWarningAt = now + warnInterval
	}
	if q.pendingEvents&Overflow != 0 {
		q.isSlow, q.hasUnreportedDrop = true, true
	} else if q.isSlow && !isHalfUsed {
		q.isSlow = false
		q.pendingEvents |= Recovered
	}
}
