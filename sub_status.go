package nats

import (
	"sync"
	"time"

	"github.com/mayfly-go/nats/internal/callback"
	"github.com/mayfly-go/nats/internal/pending"
)

// SubStatus is the state of a subscription.
type SubStatus int

// The statuses of a subscription.
const (
	SubscriptionActive       SubStatus = iota // it is keeping up
	SubscriptionDraining                      // it is finishing its pending messages
	SubscriptionClosed                        // it has ended
	SubscriptionSlowConsumer                  // it has dropped messages and not yet caught up
)

// String is the constant's name, less "Subscription".
func (s SubStatus) String() string {
	return lookUpName(s, "Active", "Draining", "Closed", "SlowConsumer")
}

// subLifecycle is a subscription's status, and what is notified of its changes.
type subLifecycle struct {
	mu                 sync.Mutex
	isFinished         bool // it is closed, and no handler is running
	status             SubStatus
	listeners          callback.Listeners[SubStatus]
	onClosed           func(subject string)
	finishHooks        []func()      // see afterFinish
	finished           chan struct{} // created on demand
	slowConsumerReport *callback.Throttle
}

// setStatus changes the status, except that only SubscriptionClosed follows
// SubscriptionDraining, and nothing follows that.
func (l *subLifecycle) setStatus(status SubStatus) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.status == status || l.status == SubscriptionClosed:
		return
	case status == SubscriptionClosed:
		l.listeners.SendLast(status)
		l.listeners.Close()
	case l.status == SubscriptionDraining:
		return
	default:
		l.listeners.Send(status)
	}
	l.status = status
}

// afterFinish calls hook, which must not block, once the subscription has ended
// and no handler is running. That may be now.
func (l *subLifecycle) afterFinish(hook func()) {
	l.mu.Lock()
	isFinished := l.isFinished
	if !isFinished {
		l.finishHooks = append(l.finishHooks, hook)
	}
	l.mu.Unlock()
	if isFinished {
		hook()
	}
}

// getFinished returns a channel that is closed when afterFinish would call a hook.
func (l *subLifecycle) getFinished() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.finished == nil {
		l.finished = make(chan struct{})
		if l.isFinished {
			close(l.finished)
		} else {
			l.finishHooks = append(l.finishHooks, func() { close(l.finished) })
		}
	}
	return l.finished
}

// IsDraining reports whether the subscription is finishing its pending messages.
func (s *Subscription) IsDraining() bool {
	if s == nil {
		return false
	}
	s.lifecycle.mu.Lock()
	defer s.lifecycle.mu.Unlock()
	return s.lifecycle.status == SubscriptionDraining
}

// StatusChanged returns a channel that receives the current status and then each
// new one, or only those given. It buffers ten, and misses any but
// SubscriptionClosed while full. It is closed when the subscription ends.
func (s *Subscription) StatusChanged(statuses ...SubStatus) <-chan SubStatus {
	s.lifecycle.mu.Lock()
	defer s.lifecycle.mu.Unlock()
	ch := s.lifecycle.listeners.Add(statuses, s.lifecycle.status)
	if s.lifecycle.status == SubscriptionClosed {
		s.lifecycle.listeners.Close()
	}
	return ch
}

// SetClosedHandler sets a function to call, among the connection's callbacks,
// once the subscription has ended and its last handler has returned. If that
// has happened already, it is called now.
func (s *Subscription) SetClosedHandler(handler func(subject string)) {
	s.lifecycle.mu.Lock()
	defer s.lifecycle.mu.Unlock()
	s.lifecycle.onClosed = handler
	if s.lifecycle.isFinished && handler != nil {
		s.nc.events.queueFunc(func() { handler(s.Subject) })
	}
}

// SubscriptionStats is a snapshot of a subscription. Received always equals
// PendingMsgs + Delivered + Dropped + Discarded.
type SubscriptionStats struct {
	// PendingMsgs and PendingBytes are what has arrived and is not yet in a
	// handler. Bytes are encoded headers and data.
	PendingMsgs, PendingBytes int
	// MaxPendingMsgs and MaxPendingBytes are their high-water marks.
	MaxPendingMsgs, MaxPendingBytes int
	// Received counts every message that arrived.
	Received int64
	// Delivered counts those passed to a handler, to NextMsg or to the channel.
	Delivered int64
	// Dropped counts those lost to a limit or replaced by [KeepLatest].
	Dropped int64
	// Discarded counts the messages that were pending at Unsubscribe or Close.
	Discarded int64
	// Lag is the age of the oldest pending message, or zero.
	Lag time.Duration
}

// Stats returns one consistent snapshot. Like each of the separate counts, it
// works after the subscription has ended. What is in a channel subscription's
// channel counts as delivered.
func (s *Subscription) Stats() SubscriptionStats {
	if s == nil {
		return SubscriptionStats{}
	}
	q := s.queue.Stats()
	return SubscriptionStats{q.Msgs, q.Bytes, q.PeakMsgs, q.PeakBytes, q.Received, q.Delivered, q.Dropped, q.Discarded, q.Lag}
}

// checkHasQueue returns why s has no pending queue of its own, or nil.
func (s *Subscription) checkHasQueue() error {
	switch {
	case !s.isBound():
		return ErrBadSubscription
	case s.channel != nil:
		return ErrTypeSubscription
	}
	return nil
}

// Pending returns the messages, and their bytes, that are not yet in a handler.
func (s *Subscription) Pending() (msgs, bytes int, err error) {
	if err := s.checkHasQueue(); err != nil {
		return -1, -1, err
	}
	stats := s.queue.Stats()
	return stats.Msgs, stats.Bytes, nil
}

// MaxPending returns the high-water marks of [Subscription.Pending].
func (s *Subscription) MaxPending() (msgs, bytes int, err error) {
	if err := s.checkHasQueue(); err != nil {
		return -1, -1, err
	}
	stats := s.queue.Stats()
	return stats.PeakMsgs, stats.PeakBytes, nil
}

// ClearMaxPending resets the high-water marks.
func (s *Subscription) ClearMaxPending() error {
	if err := s.checkHasQueue(); err != nil {
		return err
	}
	s.queue.ClearPeaks()
	return nil
}

// PendingLimits returns the limits; a negative one means unlimited.
func (s *Subscription) PendingLimits() (msgs, bytes int, err error) {
	if err := s.checkHasQueue(); err != nil {
		return -1, -1, err
	}
	limits := s.queue.Stats().Limits
	return limits.Msgs, limits.Bytes, nil
}

// SetPendingLimits sets how many messages, and bytes, may be pending before new
// ones are dropped. A negative limit means unlimited; zero is invalid.
//
// Messages are also dropped if the memory they hold, with their subjects and
// decoded headers, would exceed three times the byte limit, or 3 MiB if that is more.
func (s *Subscription) SetPendingLimits(msgs, bytes int) error {
	switch err := s.checkHasQueue(); {
	case err != nil:
		return err
	case !s.IsValid():
		return ErrBadSubscription
	case msgs == 0 || bytes == 0:
		return ErrInvalidArg
	}
	s.queue.SetLimits(pending.Limits{Msgs: msgs, Bytes: bytes})
	return nil
}

// Delivered returns how many messages have reached the application.
func (s *Subscription) Delivered() (int64, error) {
	if !s.isBound() {
		return -1, ErrBadSubscription
	}
	return s.queue.Stats().Delivered, nil
}

// Dropped returns how many messages this client has dropped for the
// subscription. It cannot know what a server drops.
func (s *Subscription) Dropped() (int, error) {
	if !s.isBound() {
		return -1, ErrBadSubscription
	}
	return int(s.queue.Stats().Dropped), nil
}
