package nats

import (
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/mayfly-go/nats/internal/callback"
	"github.com/mayfly-go/nats/internal/pending"
	"github.com/mayfly-go/nats/internal/wire"
	"github.com/mayfly-go/nats/internal/workerpool"
)

// slowConsumerReportInterval is the least time between reports of one slow consumer.
const slowConsumerReportInterval = time.Second

// receiver is a Subscription as a core.Receiver and as the pending.Owner of its
// queue. Being a type of its own, it keeps these methods out of the API.
type receiver Subscription

// Receive runs on the read loop.
func (r *receiver) Receive(f *wire.Frame) { r.nc.dispatcher.dispatch((*Subscription)(r), f) }

// HandleRejection ends a subscription that the server has rejected. The messages
// that it has received are still delivered.
func (r *receiver) HandleRejection(err error) {
	r.queue.Seal(err)
	r.nc.recordError((*Subscription)(r), err)
}

// Handle calls the application's handler. It runs on a worker.
func (r *receiver) Handle(queued queuedMsg, arrivedAt time.Duration) {
	s := (*Subscription)(r)
	var err error
	switch {
	case s.callback != nil:
		s.callback(s.takeMsg(queued))
	case s.borrowsMsgs && queued.msg == nil:
		borrowed := s.borrowMsg(queued.record)
		err = s.handler.call(&borrowed.Msg, arrivedAt)
		s.nc.borrowedMsgs.Put(borrowed)
		queued.record.Release()
	default:
		err = s.handler.call(s.takeMsg(queued), arrivedAt)
	}
	if err != nil {
		s.ReportError(err)
	}
}

func (r *receiver) HandlePanic(value any) {
	s, err := (*Subscription)(r), newPanicError("handler", value)
	s.nc.events.logPanic(s, err)
	if s.nc.findErrorHandler(s) != nil {
		s.nc.reportError("handler panic", s, err)
	}
}

// Notify acts on events of the pending queue.
func (r *receiver) Notify(event pending.Event) {
	s := (*Subscription)(r)
	if event&pending.HighWatermark != 0 {
		s.nc.events.log(slog.LevelWarn, s, "nats: subscription reached half of its pending limit")
	}
	if event&pending.Overflow != 0 {
		s.reportSlowConsumer()
	}
	if event&pending.Recovered != 0 {
		s.lifecycle.setStatus(SubscriptionActive)
	}
	if event&pending.Sealed != 0 {
		s.interest.Deactivate()
	}
	// Closed and Finished can come from two goroutines, in either order.
	if event&(pending.Closed|pending.Finished) != 0 {
		s.interest.Unsubscribe()
		s.lifecycle.setStatus(SubscriptionClosed)
	}
	if event&pending.Finished != 0 {
		s.finish()
	}
}

func (s *Subscription) reportSlowConsumer() {
	l := &s.lifecycle
	l.setStatus(SubscriptionSlowConsumer)
	l.mu.Lock()
	if l.slowConsumerReport == nil {
		l.slowConsumerReport = callback.NewThrottle(slowConsumerReportInterval, func() {
			if !s.nc.IsClosed() {
				s.nc.recordError(s, ErrSlowConsumer)
			}
		})
	}
	report := l.slowConsumerReport
	l.mu.Unlock()
	report.Trigger()
}

// finish runs once, when s has ended and none of its handlers is running.
func (s *Subscription) finish() {
	if s.handler != nil {
		s.handler.cancel()
	}
	s.nc.subs.remove(s)
	s.releaseOpenRequestsIfEnded()

	l := &s.lifecycle
	l.mu.Lock()
	l.isFinished = true
	onClosed, hooks := l.onClosed, l.finishHooks
	l.finishHooks = nil
	l.mu.Unlock()
	if onClosed != nil {
		s.nc.events.queueFunc(func() { onClosed(s.Subject) })
	}
	for _, hook := range hooks {
		hook()
	}
}

// getLogAttrs describes s, which may be nil, for a log record.
func (s *Subscription) getLogAttrs() []any {
	if s == nil {
		return nil
	}
	stats := s.queue.Stats()
	attrs := []any{"subject", s.Subject}
	if s.Queue != "" {
		attrs = append(attrs, "queue", s.Queue)
	}
	return append(attrs, "pending", stats.Msgs+len(s.channel), "pending_bytes", stats.Bytes, "dropped", stats.Dropped, "lag", stats.Lag)
}

var errChannelClosed = fmt.Errorf("%w: the application closed its channel", ErrBadSubscription)

// channelSink is the application's channel, in place of a subscription's own queue.
type channelSink struct {
	sub      *Subscription
	isClosed atomic.Bool
}

// Offer runs on the read loop, under the queue's lock.
func (c *channelSink) Offer(queued queuedMsg) (isAccepted bool) {
	defer func() {
		if recover() != nil && !c.isClosed.Swap(true) { // A send on a closed channel is the only panic.
			c.sub.nc.core.Submit(workerpool.Func(func() { (*receiver)(c.sub).HandleRejection(errChannelClosed) }))
		}
	}()
	select {
	case c.sub.channel <- queued.msg:
		return true
	default:
		return false
	}
}

func (c *channelSink) Load() (used, capacity int) { return len(c.sub.channel), cap(c.sub.channel) }
