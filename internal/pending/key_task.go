package pending

// DefaultMsgs is the default message limit, which also bounds the input of a keyed Queue.
const DefaultMsgs = 500_000

const (
	// keyBatchSize is how many messages are keyed per acquisition of the lock.
	keyBatchSize = 128
	// keyedTargetCount is how many keyed messages are enough for the workers.
	keyedTargetCount = 1024
)

// getInputLimits bounds the messages that wait for their keys. The Queue's own
// limits apply after keying, so that a message may replace another first.
func getInputLimits(limits Limits) Limits {
	if limits.Msgs >= 0 {
		limits.Msgs = max(limits.Msgs, DefaultMsgs)
	}
	if limits.Bytes >= 0 {
		limits.Bytes = max(limits.Bytes, costFloor)
	}
	return limits
}

func (q *Queue[T]) scheduleKeyTask() {
	if !q.keyed.hasKeyTask && q.needsKeys(keyedTargetCount/2) {
		q.keyed.hasKeyTask = true
		q.pendingEvents |= startKeyTask
	}
}

// needsKeys reports whether messages should leave the input now. They are
// cheaper to keep there, so they stay while the workers have targetCount
// keyed ones, unless KeepLatest or a limit could apply.
func (q *Queue[T]) needsKeys(targetCount int) bool {
	k := q.keyed
	return q.input.usage.msgs > 0 && (k.usage.msgs < targetCount || k.ready.first == nil ||
		q.policy.KeepLatest != nil || q.limits.getCapacity().isHalfUsedBy(q.getPendingUsage()))
}

// keyTask runs the key functions for as long as keys are needed.
type keyTask[T any] Queue[T]

// keyedItem is a message with its keys.
type keyedItem[T any] struct {
	item                Item[T]
	orderKey, latestKey string
	hasKeys             bool // the key functions returned
}

// keyBuffer is a keyTask's storage for one batch.
type keyBuffer[T any] struct {
	batch   [keyBatchSize]Item[T]
	results [keyBatchSize]keyedItem[T]
}

func (task *keyTask[T]) Run() {
	q, k := (*Queue[T])(task), task.keyed
	buffer := getFromPool[keyBuffer[T]](&q.group.keyBuffers)
	q.mu.Lock()
	for q.needsKeys(keyedTargetCount) {
		n := 0
		for ; n < keyBatchSize && q.input.usage.msgs > 0 && k.batchUsage.cost < costFloor/4; n++ {
			q.input.pop(&buffer.batch[n], q.group)
			k.batchUsage = k.batchUsage.add(buffer.batch[n].getUsage())
		}
		batch, results := buffer.batch[:n], buffer.results[:n]
		k.batch = batch
		q.unlock()
		q.computeBatchKeys(batch, results)
		q.mu.Lock()
		q.enqueueKeyedBatch(results)
		clear(batch)
		clear(results)
	}
	k.hasKeyTask = false
	q.unlock()
	q.group.keyBuffers.Put(buffer)
}

// computeBatchKeys fills results from batch. A message whose key function panics or ends
// the goroutine has no keys.
func (q *Queue[T]) computeBatchKeys(batch []Item[T], results []keyedItem[T]) {
	for i := range batch {
		results[i].item = batch[i]
	}
	hasReturned := false
	defer func() {
		if !hasReturned {
			q.mu.Lock()
			q.enqueueKeyedBatch(results)
			q.keyed.hasKeyTask = false
			q.scheduleKeyTask()
			q.unlock()
		}
	}()
	for i := range results {
		q.computeKeys(&results[i])
	}
	hasReturned = true
}

func (q *Queue[T]) computeKeys(keyedMsg *keyedItem[T]) {
	defer func() { q.reportPanic(recover()) }()
	if q.policy.KeepLatest != nil {
		keyedMsg.latestKey = q.policy.KeepLatest(keyedMsg.item.Msg)
		keyedMsg.orderKey = keyedMsg.latestKey
	}
	if q.policy.OrderBy != nil {
		keyedMsg.orderKey = q.policy.OrderBy(keyedMsg.item.Msg)
	}
	keyedMsg.hasKeys = true
}

// enqueueKeyedBatch moves the batch into its keys' queues, unless Close has discarded it.
func (q *Queue[T]) enqueueKeyedBatch(results []keyedItem[T]) {
	k, capacity := q.keyed, q.limits.getCapacity()
	results = results[:len(k.batch)]
	k.batch, k.batchUsage = nil, usage{}
	for i := range results {
		results[i].item.Cost += keyedCost
		if !results[i].hasKeys || !q.enqueueKeyed(&results[i], capacity) {
			q.drop(&results[i].item)
		}
	}
	q.updateWatermarks(capacity, k.usage, Now())
}

// enqueueKeyed applies KeepLatest and the limits, and reports whether the message stays.
func (q *Queue[T]) enqueueKeyed(keyedMsg *keyedItem[T], capacity usage) bool {
	k, item := q.keyed, &keyedMsg.item
	others := k.usage
	replaced := k.nodesByLatestKey.entries[keyedMsg.latestKey]
	if replaced != nil {
		others = others.subtract(replaced.getUsage())
	}
	if !capacity.contains(others.add(item.getUsage())) {
		q.pendingEvents |= Overflow
		if !q.policy.DropOldest || !capacity.contains(item.getUsage()) {
			return false
		}
	}
	// Adding before removing keeps the key's position in the ready list, however often
	// its message is replaced.
	n := k.add(item, keyedMsg.orderKey, q.group)
	if replaced != nil {
		q.evict(replaced)
	}
	for !capacity.contains(k.usage) {
		q.evict(k.arrivals.first.value)
	}
	if q.policy.KeepLatest != nil {
		n.latestKey, n.isLatest = keyedMsg.latestKey, true
		k.nodesByLatestKey.set(keyedMsg.latestKey, n)
	}
	return true
}

func (q *Queue[T]) evict(n *node[T]) {
	item := q.keyed.remove(n, q.group)
	q.drop(&item)
}
