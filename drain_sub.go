package nats

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
)

// Drain unsubscribes at the server, and ends the subscription once it has
// delivered every received message. It returns at once; to wait for the end, use
// [Subscription.DrainWithContext] or [Subscription.SetClosedHandler].
func (s *Subscription) Drain() error {
	switch {
	case !s.isBound():
		return ErrBadSubscription
	case s.nc.IsClosed():
		return ErrConnectionClosed
	}
	s.nc.drainSubs(s)
	return nil
}

// DrainWithContext is [Subscription.Drain], and waits until the last handler has
// returned. If ctx ends first, or [DrainTimeout] passes and ctx has no deadline,
// it discards the rest and returns a [*DrainError].
//
// It never waits for its own caller. From the subscription's handler, or with
// that handler's context, it returns at once. For a sync subscription it returns
// once the last message has arrived.
func (s *Subscription) DrainWithContext(ctx context.Context) error {
	switch {
	case ctx == nil:
		return ErrInvalidContext
	case !s.isBound():
		return ErrBadSubscription
	}
	return s.nc.DrainSubscriptions(ctx, s)
}

// DrainSubscriptions is [Subscription.DrainWithContext] for several of the
// connection's subscriptions, with one deadline. From a handler of any of them,
// it returns at once.
func (nc *Conn) DrainSubscriptions(ctx context.Context, subs ...*Subscription) error {
	switch {
	case nc == nil:
		return ErrInvalidConnection
	case ctx == nil:
		return ErrInvalidContext
	case slices.ContainsFunc(subs, func(s *Subscription) bool { return s == nil || s.nc != nc }):
		return ErrBadSubscription
	case nc.IsClosed():
		return ErrConnectionClosed
	}
	sealed := nc.drainSubs(slices.Clone(subs)...)
	callerSub, callerTask := ctx.Value(subscriptionKey{}), nc.queues.Pool.CurrentTask()
	if slices.ContainsFunc(subs, func(s *Subscription) bool { return callerSub == s || s.queue.OwnsTask(callerTask) }) {
		return nil
	}

	deadline, timeoutErr := nc.getDrainDeadline(ctx)
	waitCtx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	for index, s := range subs {
		done := sealed
		if s.Type() != SyncSubscription {
			done = s.lifecycle.getFinished()
		}
		select {
		case <-done:
			if s.queue.Err() == ErrConnectionClosed {
				return ErrConnectionClosed
			}
		case <-nc.core.Closing():
			// The connection's own drain closes it only after this one is done.
			if s.queue.Err() != ErrBadSubscription {
				return ErrConnectionClosed
			}
		case <-waitCtx.Done():
			return nc.abortSubDrain(subs[index:], cmp.Or(ctx.Err(), timeoutErr))
		}
	}
	return nil
}

// drainSubs unsubscribes at the server, and lets each subscription end once its
// pending messages are handled. The channel is closed after their last arrival.
func (nc *Conn) drainSubs(subs ...*Subscription) (sealed <-chan struct{}) {
	for _, s := range subs {
		s.lifecycle.setStatus(SubscriptionDraining)
		s.interest.Deactivate()
	}
	done := make(chan struct{})
	nc.core.AfterLastMessage(func() {
		for _, s := range subs {
			s.queue.Seal(ErrBadSubscription)
		}
		close(done)
	})
	return done
}

// abortSubDrain closes the first of subs and those others that have not finished,
// and counts the messages that this discards.
func (nc *Conn) abortSubDrain(subs []*Subscription, cause error) error {
	total := 0
	for index, s := range subs {
		discardedCount, wasOpen := s.close(ErrBadSubscription)
		if total += discardedCount; wasOpen || index == 0 {
			nc.recordError(s, ErrDrainTimeout)
			nc.events.log(slog.LevelError, s, "nats: drain timed out", "error", newDrainError(discardedCount, 0, cause))
		}
	}
	return newDrainError(total, 0, cause)
}
