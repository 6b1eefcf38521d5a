package pending

import "sync"

// segmentLen makes a segment of 48-byte items just fit a 1 KiB allocation.
const segmentLen = 21

// fifo is a queue of items in pooled segments. It holds no memory when empty,
// and never copies to grow.
type fifo[T any] struct {
	usage       usage
	first, last *segment[T]
	head, tail  int // the first item in first, and the first free index in last
}

type segment[T any] struct {
	next  *segment[T]
	items [segmentLen]Item[T]
}

// getFromPool returns a zero V, from pool if it has one.
func getFromPool[V any](pool *sync.Pool) *V {
	if v, ok := pool.Get().(*V); ok {
		return v
	}
	return new(V)
}

func (f *fifo[T]) push(item *Item[T], g *Group[T]) {
	if f.last == nil || f.tail == segmentLen {
		s := getFromPool[segment[T]](&g.segments)
		if f.last == nil {
			f.first = s
		} else {
			f.last.next = s
		}
		f.last, f.tail = s, 0
	}
	f.last.items[f.tail] = *item
	f.tail++
	f.usage = f.usage.add(item.getUsage())
}

func (f *fifo[T]) front() *Item[T] { return &f.first.items[f.head] }

// pop moves the oldest message into item. There must be one.
func (f *fifo[T]) pop(item *Item[T], g *Group[T]) {
	s := f.first
	if front := &s.items[f.head]; front.ExtraCount > 0 {
		front.splitFirst(item, g)
	} else {
		*item, *front = *front, Item[T]{}
		f.head++
	}
	f.usage = f.usage.subtract(item.getUsage())
	if f.head == segmentLen || f.usage.msgs == 0 {
		if f.first, f.head = s.next, 0; f.first == nil {
			f.last = nil
		}
		s.next = nil
		g.segments.Put(s)
	}
}
