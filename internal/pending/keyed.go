package pending

// keyedCost is the memory that a keyed message may add: its node, its keyQueue,
// and their entries in two maps.
const keyedCost = 320

// keyedQueues holds the messages whose keys are known. Each order key has a keyQueue,
// which exists only while it has a message pending or in a handler.
type keyedQueues[T any] struct {
	usage            usage
	arrivals         list[node[T]]     // every message, oldest first
	ready            list[keyQueue[T]] // queues with a message pending and none in a handler
	queuesByKey      shrinkingMap[keyQueue[T]]
	nodesByLatestKey shrinkingMap[node[T]] // by KeepLatest key
	freeLists        *freeLists[T]         // nil while there is no keyQueue

	// The messages that have left the input and are being keyed.
	batch      []Item[T]
	batchUsage usage
	hasKeyTask bool
}

type keyQueue[T any] struct {
	key         string
	nodes       list[node[T]]
	isInHandler bool // one of its messages is in a handler
	inReady     element[keyQueue[T]]
}

type node[T any] struct {
	Item[T]
	queue               *keyQueue[T]
	latestKey           string
	isLatest            bool // it is in nodesByLatestKey
	inArrivals, inQueue element[node[T]]
}

// freeLists holds nodes and queues for reuse.
type freeLists[T any] struct {
	nodes  freeList[node[T]]
	queues freeList[keyQueue[T]]
}

// add appends item to the queue for key.
func (k *keyedQueues[T]) add(item *Item[T], key string, g *Group[T]) *node[T] {
	if k.freeLists == nil {
		k.freeLists = getFromPool[freeLists[T]](&g.freeLists)
	}
	queue := k.queuesByKey.entries[key]
	if queue == nil {
		queue = k.freeLists.queues.get()
		queue.key = key
		k.queuesByKey.set(key, queue)
		k.ready.pushBack(&queue.inReady, queue)
	}
	n := k.freeLists.nodes.get()
	n.Item, n.queue = *item, queue
	queue.nodes.pushBack(&n.inQueue, n)
	k.arrivals.pushBack(&n.inArrivals, n)
	k.usage = k.usage.add(n.getUsage())
	return n
}

// remove takes n out, from any position in its queue.
func (k *keyedQueues[T]) remove(n *node[T], g *Group[T]) Item[T] {
	item, queue := n.Item, n.queue
	queue.nodes.remove(&n.inQueue)
	k.arrivals.remove(&n.inArrivals)
	k.usage = k.usage.subtract(n.getUsage())
	if n.isLatest {
		k.nodesByLatestKey.remove(n.latestKey)
	}
	k.freeLists.nodes.put(n)
	if queue.nodes.first == nil && !queue.isInHandler {
		k.ready.remove(&queue.inReady)
		k.removeQueue(queue, g)
	}
	return item
}

// take removes the next message of the queue that has been ready longest. That
// queue is not ready again until release.
func (k *keyedQueues[T]) take(g *Group[T]) (Item[T], *keyQueue[T]) {
	queue := k.ready.first.value
	k.ready.remove(&queue.inReady)
	queue.isInHandler = true
	return k.remove(queue.nodes.first.value, g), queue
}

func (k *keyedQueues[T]) release(queue *keyQueue[T], g *Group[T]) {
	queue.isInHandler = false
	if queue.nodes.first == nil {
		k.removeQueue(queue, g)
	} else {
		k.ready.pushBack(&queue.inReady, queue)
	}
}

func (k *keyedQueues[T]) removeQueue(queue *keyQueue[T], g *Group[T]) {
	k.queuesByKey.remove(queue.key)
	k.freeLists.queues.put(queue)
	if len(k.queuesByKey.entries) == 0 {
		g.freeLists.Put(k.freeLists)
		k.freeLists = nil
	}
}
