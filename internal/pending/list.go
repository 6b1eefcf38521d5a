package pending

import "maps"

// list is a doubly linked list whose elements are fields of their values, so
// that inserting into one allocates nothing.
type list[V any] struct{ first, last *element[V] }

type element[V any] struct {
	previous, next *element[V]
	value          *V
}

func (l *list[V]) pushBack(e *element[V], value *V) {
	*e = element[V]{previous: l.last, value: value}
	if l.last == nil {
		l.first = e
	} else {
		l.last.next = e
	}
	l.last = e
}

func (l *list[V]) remove(e *element[V]) {
	if e.previous == nil {
		l.first = e.next
	} else {
		e.previous.next = e.next
	}
	if e.next == nil {
		l.last = e.previous
	} else {
		e.next.previous = e.previous
	}
}

// shrinkingMap is a map that frees memory as it empties, which Go's maps do not.
type shrinkingMap[V any] struct {
	entries map[string]*V
	peak    int
}

func (x *shrinkingMap[V]) set(key string, value *V) {
	if x.entries == nil {
		x.entries = make(map[string]*V)
	}
	x.entries[key] = value
	x.peak = max(x.peak, len(x.entries))
}

func (x *shrinkingMap[V]) remove(key string) {
	const minShrinkSize = 1024
	delete(x.entries, key)
	if x.peak >= minShrinkSize && len(x.entries) <= x.peak/8 {
		smaller := make(map[string]*V, len(x.entries))
		maps.Copy(smaller, x.entries)
		x.entries, x.peak = smaller, len(smaller)
	}
}

// freeList keeps as many unused values as a keyTask can need at once.
type freeList[V any] []*V

func (f *freeList[V]) get() *V {
	last := len(*f) - 1
	if last < 0 {
		return new(V)
	}
	v := (*f)[last]
	(*f)[last], *f = nil, (*f)[:last]
	return v
}

func (f *freeList[V]) put(v *V) {
	if len(*f) < keyedTargetCount+keyBatchSize {
		var zero V
		*v = zero
		*f = append(*f, v)
	}
}
