// Package ring is a first-in, first-out queue in a circular buffer.
package ring

// maxRetainedCapacity is the largest buffer that an empty Ring keeps.
const maxRetainedCapacity = 1024

// Ring grows as needed, and frees a large buffer once it is empty. The
// zero value is ready. It is not safe for concurrent use.
type Ring[T any] struct {
	items     []T // a power of two long
	head, len int
}

// Len is the number of items.
func (r *Ring[T]) Len() int { return r.len }

// Push adds item at the back.
func (r *Ring[T]) Push(item T) {
	if r.len == len(r.items) {
		grown := make([]T, max(4, 2*r.len))
		n := copy(grown, r.items[r.head:])
		copy(grown[n:], r.items[:r.head])
		r.items, r.head = grown, 0
	}
	r.items[(r.head+r.len)&(len(r.items)-1)] = item
	r.len++
}

// Front returns the oldest item. The Ring must not be empty.
func (r *Ring[T]) Front() T { return r.items[r.head] }

// Pop removes and returns the oldest item. The Ring must not be empty.
func (r *Ring[T]) Pop() T {
	var zero T
	item := r.items[r.head]
	r.items[r.head] = zero
	r.head = (r.head + 1) & (len(r.items) - 1)
	if r.len--; r.len == 0 && len(r.items) > maxRetainedCapacity {
		*r = Ring[T]{}
	}
	return item
}
