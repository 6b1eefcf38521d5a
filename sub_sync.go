package nats

import (
	"cmp"
	"context"
	"iter"
	"time"

	"github.com/mayfly-go/nats/internal/pending"
	"github.com/mayfly-go/nats/internal/wire"
)

// NextMsg returns a sync subscription's next message, waiting up to timeout.
//
// After messages were dropped it returns [ErrSlowConsumer] once, and then
// continues. It returns [ErrNoResponders] for the server's reply to a request
// that had no subscriber. Once the subscription has ended, the error says why.
func (s *Subscription) NextMsg(timeout time.Duration) (*Msg, error) {
	if err := s.beginNextMsg(); err != nil {
		return nil, err
	}
	queued, err := s.pollQueue()
	if err == pending.ErrEmpty {
		timer := s.nc.timers.Get(timeout)
		defer s.nc.timers.Put(timer)
		if queued, err = s.waitForQueue(nil, timer.C); err == pending.ErrEmpty {
			err = ErrTimeout
		}
	}
	return s.finishNextMsg(queued, err)
}

// NextMsgWithContext is [Subscription.NextMsg], limited by ctx instead of a timeout.
func (s *Subscription) NextMsgWithContext(ctx context.Context) (*Msg, error) {
	if ctx == nil {
		return nil, ErrInvalidContext
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if err := s.beginNextMsg(); err != nil {
		return nil, err
	}
	queued, err := s.pollQueue()
	if err == pending.ErrEmpty {
		// A drop is reported only once, so ctx must not mask it.
		if queued, err = s.waitForQueue(ctx.Done(), nil); err != nil && err != ErrSlowConsumer {
			err = cmp.Or(ctx.Err(), err)
		}
	}
	return s.finishNextMsg(queued, err)
}

// Msgs yields a sync subscription's messages, and the errors that NextMsg would
// return, until it has yielded the error that says why the subscription ended.
// Leaving the loop does not end the subscription.
func (s *Subscription) Msgs() iter.Seq2[*Msg, error] {
	return iterateMsgs(func() (*Msg, error) { return s.NextMsgWithContext(context.Background()) })
}

// MsgsTimeout is [Subscription.Msgs], and also yields [ErrTimeout] each time
// timeout passes without a message.
func (s *Subscription) MsgsTimeout(timeout time.Duration) iter.Seq2[*Msg, error] {
	return iterateMsgs(func() (*Msg, error) { return s.NextMsg(timeout) })
}

func iterateMsgs(next func() (*Msg, error)) iter.Seq2[*Msg, error] {
	return func(yield func(*Msg, error) bool) {
		for {
			m, err := next()
			isTransient := err == nil || err == ErrTimeout || err == ErrSlowConsumer || err == ErrNoResponders
			if !yield(m, err) || !isTransient {
				return
			}
		}
	}
}

// beginNextMsg returns why s has no messages to take, or nil. In that case the
// caller must call finishNextMsg.
func (s *Subscription) beginNextMsg() error {
	switch {
	case !s.isBound():
		return ErrBadSubscription
	case s.Type() == AsyncSubscription:
		return cmp.Or(s.queue.Err(), ErrSyncSubRequired)
	case s.hasReturnedRequest.Load():
		s.nc.openRequests.beginNextMsg(s)
	}
	return nil
}

// pollQueue returns a message if one is pending, and otherwise pending.ErrEmpty.
func (s *Subscription) pollQueue() (queuedMsg, error) {
	if s.channel == nil {
		return s.queue.TryTake()
	}
	select {
	case m := <-s.channel:
		return queuedMsg{msg: m}, nil
	default:
		return queuedMsg{}, cmp.Or(s.queue.Err(), pending.ErrEmpty)
	}
}

// waitForQueue is pollQueue, but returns pending.ErrEmpty only once done or timeout is ready.
func (s *Subscription) waitForQueue(done <-chan struct{}, timeout <-chan time.Time) (queuedMsg, error) {
	if s.channel == nil {
		return s.queue.Take(done, timeout)
	}
	select {
	case m := <-s.channel:
		return queuedMsg{msg: m}, nil
	case <-s.lifecycle.getFinished():
	case <-done:
	case <-timeout:
	}
	return s.pollQueue()
}

// finishNextMsg converts the result of the queue to that of NextMsg.
func (s *Subscription) finishNextMsg(queued queuedMsg, err error) (m *Msg, _ error) {
	var reply string
	switch {
	case err != nil:
	case queued == queuedMsg{}: // The application closed its channel.
		err = ErrBadSubscription
	default:
		m = s.takeMsg(queued)
		if reply = m.Reply; len(m.Data) == 0 && m.Header.Get(wire.StatusHeader) == "503" {
			m, err = nil, ErrNoResponders
		}
	}
	if s.channel == nil && (reply != "" || s.hasReturnedRequest.Load()) {
		s.hasReturnedRequest.Store(true)
		s.nc.openRequests.finishNextMsg(s, reply)
		s.releaseOpenRequestsIfEnded()
	}
	return m, err
}

// releaseOpenRequestsIfEnded releases the requests of a subscription that ended
// outside a drain of the connection, since no later NextMsg call would.
func (s *Subscription) releaseOpenRequestsIfEnded() {
	if s.hasReturnedRequest.Load() && !s.IsValid() && !s.nc.IsDraining() {
		s.nc.openRequests.removeSub(s)
	}
}
