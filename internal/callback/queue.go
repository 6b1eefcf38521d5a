// Package callback passes events from a connection's internals to user code,
// without blocking the internals.
package callback

import (
	"container/list"
	"sync"
)

// Capacity is how many calls a Queue holds before it merges repeats.
const Capacity = 1024

// Key identifies calls that may be merged. Calls with the zero Key are
// never merged.
type Key[S comparable] struct {
	Kind   string
	Source S
}

// Queue runs calls one at a time, in order, on a goroutine that exists only
// while there are some. It is safe for concurrent use.
//
// Beyond Capacity, a call replaces the previous one with its Key and adds
// its count. Beyond twice that, calls of one Kind merge whatever their Source.
type Queue[S comparable] struct {
	// OnPanic is called, on the panicking stack, when a call panics.
	OnPanic func(value any)

	mu       sync.Mutex
	calls    list.List // of *call[S]
	overflow map[Key[S]]*list.Element
	running  bool
}

type call[S comparable] struct {
	key   Key[S]
	count int
	run   func(count int)
}

// Post queues run, which gets the sum of the counts merged into it.
func (q *Queue[S]) Post(key Key[S], count int, run func(count int)) {
	q.mu.Lock()
	defer q.mu.Unlock()
	c := &call[S]{key, count, run}
	element := q.calls.PushBack(c)
	if q.calls.Len() > Capacity && key != (Key[S]{}) {
		q.merge(c, element)
	}
	if !q.running {
		q.running = true
		go q.run()
	}
}

func (q *Queue[S]) merge(c *call[S], element *list.Element) {
	if q.overflow == nil {
		q.overflow = make(map[Key[S]]*list.Element)
	}
	if q.overflow[c.key] == nil && len(q.overflow) >= Capacity {
		c.key = Key[S]{Kind: c.key.Kind}
	}
	if earlier := q.overflow[c.key]; earlier != nil {
		c.count += q.calls.Remove(earlier).(*call[S]).count
	}
	q.overflow[c.key] = element
}

func (q *Queue[S]) run() {
	finished := false
	defer func() {
		if !finished { // A call panicked or ended the goroutine.
			if value := recover(); value != nil {
				q.OnPanic(value)
			}
			go q.run()
		}
	}()
	for c := q.next(); c != nil; c = q.next() {
		c.run(c.count)
	}
	finished = true
}

func (q *Queue[S]) next() *call[S] {
	q.mu.Lock()
	defer q.mu.Unlock()
	element := q.calls.Front()
	if element == nil {
		q.running, q.overflow = false, nil
		return nil
	}
	c := q.calls.Remove(element).(*call[S])
	if q.overflow[c.key] == element {
		delete(q.overflow, c.key)
	}
	return c
}
