package core

import (
	"context"
	"maps"
	"slices"
	"sync"
)

// BeginDrain enters StatusDrainingSubs and notifies the watchers. Call it at most once.
func (c *Conn) BeginDrain() {
	if c.state.setDrainStage(StatusDrainingSubs) {
		c.events.notifyWatchers(Event{Kind: Draining})
	}
}

// BeginDrainPublishes enters StatusDrainingPubs, in which publishes are rejected.
func (c *Conn) BeginDrainPublishes() {
	c.events.notifyWatchers(Event{Kind: DrainingPublishes})
	c.writer.RejectPublishes(ErrConnectionDraining)
	c.state.setDrainStage(StatusDrainingPubs)
}

// AddReader makes a drain wait for release, as it waits for handlers. If the
// connection closes first, it reports countUnhandled messages as abandoned.
func (c *Conn) AddReader(countUnhandled func() int) (release func()) {
	return c.readers.add(countUnhandled)
}

// ReadersDone returns a channel that is closed when every reader is released.
func (c *Conn) ReadersDone() <-chan struct{} { return c.readers.notifyWhenEmpty() }

// AddInflight makes a drain wait for release after its handlers and readers are
// done, and before it rejects publishes.
func (c *Conn) AddInflight() (release func()) { return c.inflight.add(nil) }

// InflightDone returns a channel that is closed when all in-flight work is released.
func (c *Conn) InflightDone() <-chan struct{} { return c.inflight.notifyWhenEmpty() }

// SetHandlersDrained sets the result of HandlersDrained.
func (c *Conn) SetHandlersDrained(isDrained bool) { c.handlersDrained.Store(isDrained) }

// HandlersDrained reports whether a drain waits only for in-flight work. Adding
// more could then extend the drain indefinitely.
func (c *Conn) HandlersDrained() bool { return c.handlersDrained.Load() }

type handlerKey struct{ conn *Conn }

// HandlerContext is the parent of every context that is passed to a handler.
func (c *Conn) HandlerContext() context.Context { return c.handlerContext }

// IsCalledFromHandler reports whether the caller runs on the worker pool, or ctx
// derives from HandlerContext. A drain waits for such a caller, so the caller
// must not wait for the drain.
func (c *Conn) IsCalledFromHandler(ctx context.Context) bool {
	return ctx.Value(handlerKey{c}) != nil || c.workers.CurrentTask() != nil
}

// inflightSet is the unfinished work that a drain waits for. The zero value is ready.
type inflightSet struct {
	mu      sync.Mutex
	entries map[*func() int]struct{} // each entry's countUnhandled, which may be nil
	empty   chan struct{}            // closed when entries empties; nil if nobody waits
}

func (s *inflightSet) add(countUnhandled func() int) (release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.entries == nil {
		s.entries = make(map[*func() int]struct{})
	}
	s.entries[&countUnhandled] = struct{}{}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.entries, &countUnhandled)
		s.signalIfEmpty()
	}
}

func (s *inflightSet) notifyWhenEmpty() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.empty == nil {
		s.empty = make(chan struct{})
	}
	defer s.signalIfEmpty()
	return s.empty
}

func (s *inflightSet) signalIfEmpty() {
	if len(s.entries) == 0 && s.empty != nil {
		close(s.empty)
		s.empty = nil
	}
}

func (s *inflightSet) countUnhandled() (total int) {
	s.mu.Lock()
	entries := slices.Collect(maps.Keys(s.entries))
	s.mu.Unlock()
	for _, count := range entries {
		if *count != nil {
			total += (*count)()
		}
	}
	return total
}
