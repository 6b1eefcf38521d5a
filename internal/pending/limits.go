package pending

import (
	"math"
	"time"
)

// Limits bounds what is pending. A negative value means no limit.
type Limits struct{ Msgs, Bytes int }

const (
	// The byte limit counts only header and payload bytes. The memory that
	// pending messages hold is kept within costFactor times that limit, taken
	// as at least costFloor.
	costFactor = 3
	costFloor  = 1 << 20
)

// ItemCost is the memory that a Queue takes for an Item, to be included in its Cost.
const ItemCost = 49

// usage is the count, size and memory cost of some messages.
type usage struct {
	msgs        int
	bytes, cost int64
}

func (item *Item[T]) getUsage() usage {
	return usage{1 + int(item.ExtraCount), int64(item.Size), int64(item.Cost)}
}

func (l usage) subtract(other usage) usage {
	return usage{l.msgs - other.msgs, l.bytes - other.bytes, l.cost - other.cost}
}

func (l usage) add(other usage) usage {
	return usage{l.msgs + other.msgs, l.bytes + other.bytes, l.cost + other.cost}
}

// contains reports whether used is within l.
func (l usage) contains(used usage) bool {
	return used.msgs <= l.msgs && used.bytes <= l.bytes && used.cost <= l.cost
}

// isHalfUsedBy reports whether used, being several messages, is half of l or more.
func (l usage) isHalfUsedBy(used usage) bool {
	return used.msgs > 1 && (used.msgs > (l.msgs-1)/2 || used.bytes >= l.bytes/2 || used.cost >= l.cost/2)
}

// getCapacity returns the greatest usage that l allows.
func (l Limits) getCapacity() usage {
	c := usage{math.MaxInt, math.MaxInt64, math.MaxInt64}
	if l.Msgs >= 0 {
		c.msgs = l.Msgs
	}
	if l.Bytes >= 0 {
		c.bytes = int64(l.Bytes)
		c.cost = costFactor * min(max(c.bytes, costFloor), math.MaxInt64/costFactor)
	}
	return c
}

// Stats is a snapshot of a Queue.
type Stats struct {
	Limits                                  Limits
	Msgs, Bytes                             int
	PeakMsgs, PeakBytes                     int
	Received, Delivered, Dropped, Discarded int64
	Lag                                     time.Duration
}

// Stats returns a snapshot.
func (q *Queue[T]) Stats() Stats {
	q.mu.Lock()
	defer q.mu.Unlock()
	pending := q.getPendingUsage()
	s := Stats{
		Limits: q.limits,
		Msgs:   pending.msgs, Bytes: int(pending.bytes),
		PeakMsgs: q.peak.msgs, PeakBytes: q.peak.bytes,
		Received: q.counts.received, Delivered: q.counts.delivered,
		Dropped: q.counts.dropped, Discarded: q.counts.discarded,
	}
	if pending.msgs > 0 {
		s.Lag = max(Now()-q.getOldestArrival(), 0)
	}
	return s
}

// getPendingUsage returns the usage of all pending messages.
func (q *Queue[T]) getPendingUsage() usage {
	if q.keyed == nil {
		return q.input.usage
	}
	return q.input.usage.add(q.keyed.batchUsage).add(q.keyed.usage)
}

// getOldestArrival returns when the oldest pending message arrived. There must be one.
func (q *Queue[T]) getOldestArrival() time.Duration {
	switch k := q.keyed; {
	case k != nil && k.usage.msgs > 0:
		return k.arrivals.first.value.arrivedAt
	case k != nil && k.batchUsage.msgs > 0:
		return k.batch[0].arrivedAt
	}
	return q.input.front().arrivedAt
}

// SetLimits changes the limits. Messages that are already pending stay.
func (q *Queue[T]) SetLimits(limits Limits) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.limits = limits
	q.msgLimit.Store(int32(min(limits.getCapacity().msgs, math.MaxInt32)))
}

// MsgLimit is the message limit, or a large number. It takes no lock.
func (q *Queue[T]) MsgLimit() int { return int(q.msgLimit.Load()) }

// ClearPeaks resets the high-water marks.
func (q *Queue[T]) ClearPeaks() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.peak.msgs, q.peak.bytes = 0, 0
}
