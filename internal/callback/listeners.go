package callback

import "slices"

// listenerCapacity is how many events a listener's channel buffers.
const listenerCapacity = 10

// Listeners sends events to the channels that have subscribed to them. A channel
// that the application closes is removed. Listeners needs the caller's lock, and
// its zero value is ready.
type Listeners[E comparable] struct {
	all []listener[E]
}

type listener[E comparable] struct {
	ch     chan E
	filter []E // empty for all events
}

// Add returns a channel for the events in filter, or for all if that is empty.
// It starts with those of the initial events that match.
func (l *Listeners[E]) Add(filter []E, initial ...E) chan E {
	added := listener[E]{make(chan E, listenerCapacity), slices.Clone(filter)}
	for _, event := range initial {
		added.send(event, false)
	}
	l.all = append(l.all, added)
	return added.ch
}

// Remove closes and removes ch, if it came from Add.
func (l *Listeners[E]) Remove(ch chan E) {
	if i := slices.IndexFunc(l.all, func(l listener[E]) bool { return l.ch == ch }); i >= 0 {
		l.all[i].close()
		l.all = slices.Delete(l.all, i, i+1)
	}
}

// Send sends event without blocking. A full channel misses it.
func (l *Listeners[E]) Send(event E) { l.sendToAll(event, false) }

// SendLast is Send, except that a full channel loses its oldest event instead.
func (l *Listeners[E]) SendLast(event E) { l.sendToAll(event, true) }

func (l *Listeners[E]) sendToAll(event E, evictOldest bool) {
	l.all = slices.DeleteFunc(l.all, func(l listener[E]) bool { return l.send(event, evictOldest) })
}

// Close closes and removes every channel.
func (l *Listeners[E]) Close() {
	for _, listener := range l.all {
		listener.close()
	}
	l.all = nil
}

func (l listener[E]) send(event E, evictOldest bool) (isClosed bool) {
	if len(l.filter) > 0 && !slices.Contains(l.filter, event) {
		return false
	}
	defer func() { isClosed = recover() != nil }()
	if evictOldest && len(l.ch) == cap(l.ch) {
		select {
		case <-l.ch:
		default:
		}
	}
	select {
	case l.ch <- event:
	default:
	}
	return false
}

func (l listener[E]) close() {
	defer func() { _ = recover() }() // The application has closed it already.
	close(l.ch)
}
