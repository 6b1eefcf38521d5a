package consume

import (
	"iter"
	"slices"
	"time"
)

// fifo is a first-in, first-out list. The zero value is ready.
type fifo[T any] struct {
	items []T // those before head are zero
	head  int
}

func (f *fifo[T]) len() int   { return len(f.items) - f.head }
func (f *fifo[T]) slice() []T { return f.items[f.head:] }

func (f *fifo[T]) push(item T) {
	if len(f.items) == cap(f.items) && f.head > len(f.items)/2 {
		f.items, f.head = slices.Delete(f.items, 0, f.head), 0
	}
	f.items = append(f.items, item)
}

func (f *fifo[T]) pop() (item T) {
	item, f.items[f.head] = f.items[f.head], item
	f.head++
	return item
}

func (f *fifo[T]) deleteFunc(shouldDelete func(T) bool) {
	f.items = f.items[:f.head+len(slices.DeleteFunc(f.slice(), shouldDelete))]
}

// queue holds the deliveries that the application does not have. Each starts in
// arrivals. One that must wait, for its key or for a retry, moves to a keyQueue.
type queue struct {
	arrivals  fifo[*Delivery]
	keys      map[key]*keyQueue
	readyKeys fifo[*keyQueue] // their first deliveries can be handled

	msgCount, byteCount int
	blockedCount        int // deliveries in blocked keys
}

// key is the result of OrderBy, or else identifies a single delivery.
type key struct {
	name     string
	delivery *Delivery
}

// keyQueue is the deliveries of one key. At any time it is in a worker, in
// readyKeys, waiting for retryTimer, or closed.
type keyQueue struct {
	key     key
	waiting []*Delivery

	// These describe the delivery that is in a worker, or else the first waiting.
	retryCount   int
	finalFailure *Failure // set if only its dead letter remains to be stored
	retryTimer   *time.Timer

	// isBlocked means that it waits for a retry or a slow handler call. Its deliveries
	// then do not count toward an adaptive window, so that other keys continue.
	isBlocked bool
	// isClosed means that a delivery went back to the server, so later ones must too.
	isClosed bool
}

func (q *queue) push(d *Delivery) {
	q.arrivals.push(d)
	q.addCounts(d, 1)
}

func (q *queue) pop() *Delivery {
	d := q.arrivals.pop()
	q.addCounts(d, -1)
	return d
}

func (q *queue) addCounts(d *Delivery, sign int) {
	q.msgCount += sign
	q.byteCount += sign * d.size()
}

func (q *queue) addKey(k key) *keyQueue {
	if q.keys == nil {
		q.keys = make(map[key]*keyQueue)
	}
	kq := &keyQueue{key: k}
	q.keys[k] = kq
	return kq
}

// insertInKey makes d wait at index among the deliveries of kq.
func (q *queue) insertInKey(kq *keyQueue, index int, d *Delivery) {
	kq.waiting = slices.Insert(kq.waiting, index, d)
	q.addCounts(d, 1)
	if kq.isBlocked {
		q.blockedCount++
	}
}

// popReadyKey removes the first delivery of the oldest ready key.
func (q *queue) popReadyKey() (*keyQueue, *Delivery) {
	kq := q.readyKeys.pop()
	d := kq.waiting[0]
	kq.waiting[0], kq.waiting = nil, kq.waiting[1:]
	q.addCounts(d, -1)
	return kq, d
}

// releaseKey lets the next delivery of kq be handled, or else forgets kq.
func (q *queue) releaseKey(kq *keyQueue) {
	q.setBlocked(kq, false)
	if len(kq.waiting) > 0 {
		q.readyKeys.push(kq)
	} else if !kq.isClosed {
		delete(q.keys, kq.key)
	}
}

func (q *queue) setBlocked(kq *keyQueue, isBlocked bool) {
	switch {
	case isBlocked && !kq.isBlocked:
		q.blockedCount += len(kq.waiting)
	case !isBlocked && kq.isBlocked:
		q.blockedCount -= len(kq.waiting)
	}
	kq.isBlocked = isBlocked
}

// all yields each delivery with its keyQueue, which is nil for arrivals.
func (q *queue) all() iter.Seq2[*keyQueue, *Delivery] {
	return func(yield func(*keyQueue, *Delivery) bool) {
		for _, kq := range q.keys {
			for _, d := range kq.waiting {
				if !yield(kq, d) {
					return
				}
			}
		}
		for _, d := range q.arrivals.slice() {
			if !yield(nil, d) {
				return
			}
		}
	}
}

// removeFunc removes and returns the deliveries that shouldRemove selects.
func (q *queue) removeFunc(shouldRemove func(*keyQueue, *Delivery) bool) (removed []*Delivery) {
	removeFrom := func(kq *keyQueue) func(*Delivery) bool {
		return func(d *Delivery) bool {
			if !shouldRemove(kq, d) {
				return false
			}
			removed = append(removed, d)
			q.addCounts(d, -1)
			if kq != nil && kq.isBlocked {
				q.blockedCount--
			}
			return true
		}
	}
	for _, kq := range q.keys {
		if len(kq.waiting) == 0 {
			continue
		}
		first := kq.waiting[0]
		kq.waiting = slices.DeleteFunc(kq.waiting, removeFrom(kq))
		isIdle := kq.retryTimer != nil || slices.Contains(q.readyKeys.slice(), kq)
		if isIdle && !slices.Contains(kq.waiting, first) {
			q.resetKey(kq)
		}
	}
	q.arrivals.deleteFunc(removeFrom(nil))
	return removed
}

// resetKey forgets the first delivery of kq, which no worker has.
func (q *queue) resetKey(kq *keyQueue) {
	if kq.retryTimer != nil {
		kq.retryTimer.Stop()
	}
	kq.retryCount, kq.finalFailure, kq.retryTimer = 0, nil, nil
	q.readyKeys.deleteFunc(func(other *keyQueue) bool { return other == kq })
	q.releaseKey(kq)
}
