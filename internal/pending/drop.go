package pending

// maxDropCost bounds the memory of messages waiting for OnDrop. So does half
// the byte limit.
const maxDropCost = 32 << 20

// drop counts item as dropped, and queues it for OnDrop within maxDropCost.
func (q *Queue[T]) drop(item *Item[T]) {
	q.counts.dropped++
	q.notifyBarriers(item.arrivedAt)
	if q.policy == nil || q.policy.OnDrop == nil {
		return
	}
	r := q.getOptional()
	if r.drops.usage.cost >= min(q.limits.getCapacity().cost/(2*costFactor), maxDropCost) {
		return
	}
	r.drops.push(item, q.group)
	if !r.hasDropTask {
		r.hasDropTask = true
		q.pendingEvents |= startDropTask
	}
}

// dropTask calls OnDrop until no dropped message is left.
type dropTask[T any] Queue[T]

func (d *dropTask[T]) Run() {
	q := (*Queue[T])(d)
	isInCall := false
	defer func() {
		if isInCall {
			q.reportPanic(recover())
			q.group.Pool.Submit(d)
		}
	}()
	q.mu.Lock()
	for q.optional.drops.usage.msgs > 0 {
		var item Item[T]
		q.optional.drops.pop(&item, q.group)
		q.unlock()
		isInCall = true
		q.policy.OnDrop(item.Msg)
		isInCall = false
		q.mu.Lock()
	}
	q.optional.hasDropTask = false
	q.unlock()
}
