package nats

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/mayfly-go/nats/internal/core"
	"github.com/mayfly-go/nats/internal/pending"
)

// MsgHandler receives a subscription's messages, one at a time and in order.
type MsgHandler func(msg *Msg)

// SubscriptionType is how a subscription delivers.
type SubscriptionType int

// The types of subscription.
const (
	AsyncSubscription SubscriptionType = iota // to a handler
	SyncSubscription                          // to NextMsg or an iterator
	ChanSubscription                          // to a channel
	NilSubscription                           // the type of a nil *Subscription
)

// Subscription is interest in a subject. It is safe for concurrent use.
type Subscription struct {
	// Subject is what was subscribed to, wildcards included. It is read-only.
	Subject string
	// Queue is the queue group, or empty. It is read-only.
	Queue string

	// These are set before it is registered, and read-only after. At most one of
	// callback, handler and channel is set; a sync subscription has none.
	nc          *Conn
	callback    MsgHandler
	handler     *handlerState
	channel     chan *Msg
	borrowsMsgs bool

	hasReturnedRequest atomic.Bool // NextMsg has returned a message with a reply subject

	// These have their own locks.
	interest  core.Subscription
	queue     pending.Queue[queuedMsg]
	lifecycle subLifecycle
}

// Subscribe calls handler with each message on subject, in which "*" matches one
// token and a final ">" the rest. Messages wait for it within the limits of
// [Subscription.SetPendingLimits], and beyond them are dropped and reported.
func (nc *Conn) Subscribe(subject string, handler MsgHandler) (*Subscription, error) {
	return nc.QueueSubscribe(subject, "", handler)
}

// QueueSubscribe is [Conn.Subscribe] as a member of a queue group, in which each
// message goes to one member. An empty queue means no group.
func (nc *Conn) QueueSubscribe(subject, queue string, handler MsgHandler) (*Subscription, error) {
	if handler == nil {
		return nil, nc.newNilReceiverError()
	}
	s := &Subscription{Subject: subject, Queue: queue, callback: handler}
	return nc.subscribe(s, pending.Config[queuedMsg]{Limits: defaultLimits, Workers: 1})
}

// SubscribeSync queues the messages on subject for [Subscription.NextMsg] or
// [Subscription.Msgs]. Its initial message limit is [SyncQueueLen].
func (nc *Conn) SubscribeSync(subject string) (*Subscription, error) {
	return nc.QueueSubscribeSync(subject, "")
}

// QueueSubscribeSync is [Conn.SubscribeSync] as a member of a queue group.
func (nc *Conn) QueueSubscribeSync(subject, queue string) (*Subscription, error) {
	if nc == nil {
		return nil, ErrInvalidConnection
	}
	limits := pending.Limits{Msgs: nc.opts.SubChanLen, Bytes: DefaultSubPendingBytesLimit}
	return nc.subscribe(&Subscription{Subject: subject, Queue: queue}, pending.Config[queuedMsg]{Limits: limits})
}

// ChanSubscribe sends the messages on subject to ch. While ch is full they are
// dropped and reported. Closing ch ends the subscription at its next message,
// which is reported as dropped; to lose none, close ch after the subscription ends.
func (nc *Conn) ChanSubscribe(subject string, ch chan *Msg) (*Subscription, error) {
	return nc.ChanQueueSubscribe(subject, "", ch)
}

// ChanQueueSubscribe is [Conn.ChanSubscribe] as a member of a queue group.
func (nc *Conn) ChanQueueSubscribe(subject, queue string, ch chan *Msg) (*Subscription, error) {
	if ch == nil {
		return nil, nc.newNilReceiverError()
	}
	s := &Subscription{Subject: subject, Queue: queue, channel: ch}
	return nc.subscribe(s, pending.Config[queuedMsg]{Limits: pending.Limits{Msgs: cap(ch), Bytes: -1}, Sink: &channelSink{sub: s}})
}

// QueueSubscribeSyncWithChan is [Conn.ChanQueueSubscribe].
func (nc *Conn) QueueSubscribeSyncWithChan(subject, queue string, ch chan *Msg) (*Subscription, error) {
	return nc.ChanQueueSubscribe(subject, queue, ch)
}

// newNilReceiverError returns the error for a nil handler or channel. The state
// of the connection takes precedence.
func (nc *Conn) newNilReceiverError() error {
	switch {
	case nc == nil:
		return ErrInvalidConnection
	case nc.IsClosed():
		return ErrConnectionClosed
	case nc.IsDraining():
		return ErrConnectionDraining
	}
	return ErrBadSubscription
}

var defaultLimits = pending.Limits{Msgs: DefaultSubPendingMsgsLimit, Bytes: DefaultSubPendingBytesLimit}

// subscribe completes and registers s.
func (nc *Conn) subscribe(s *Subscription, config pending.Config[queuedMsg]) (*Subscription, error) {
	if nc == nil {
		return nil, ErrInvalidConnection
	}
	s.nc = nc
	s.queue.Init(&nc.queues, (*receiver)(s), config)
	if config.Workers > 0 {
		s.applyHandleMiddleware()
	}
	if s.handler != nil {
		s.handler.initContext(s)
	}
	err := nc.subs.add(s, func() error { return nc.core.Register(&s.interest, s.Subject, s.Queue, (*receiver)(s)) })
	if err != nil {
		return nil, err
	}
	s.notifyMiddleware()
	return s, nil
}

// NumSubscriptions counts the subscriptions that have not ended. The inbox that
// the first request creates is one.
func (nc *Conn) NumSubscriptions() int { return nc.core.SubscriptionCount() }

// Type returns how the subscription delivers.
func (s *Subscription) Type() SubscriptionType {
	switch {
	case s == nil:
		return NilSubscription
	case s.channel != nil:
		return ChanSubscription
	case s.callback != nil || s.handler != nil:
		return AsyncSubscription
	}
	return SyncSubscription
}

// isBound reports whether s came from a connection.
func (s *Subscription) isBound() bool { return s != nil && s.nc != nil }

// IsValid reports whether the subscription can still deliver messages.
func (s *Subscription) IsValid() bool { return s.isBound() && s.queue.Err() == nil }

// checkOpen returns why s cannot be changed, or nil.
func (s *Subscription) checkOpen() error {
	switch {
	case s.isBound() && s.nc.IsClosed():
		return ErrConnectionClosed
	case !s.IsValid():
		return ErrBadSubscription
	}
	return nil
}

// Unsubscribe ends the subscription and discards its pending messages. A handler
// that is running continues, with its context canceled, and is not waited for.
// [Subscription.Drain] delivers the pending messages instead.
func (s *Subscription) Unsubscribe() error {
	if err := s.checkOpen(); err != nil {
		return err
	}
	if s.nc.IsDraining() {
		return ErrConnectionDraining
	}
	if _, wasOpen := s.close(ErrBadSubscription); !wasOpen {
		return ErrBadSubscription
	}
	return nil
}

// close ends s at once, with reason as the error of later calls.
func (s *Subscription) close(reason error) (discardedCount int, wasOpen bool) {
	discardedCount, wasOpen = s.queue.Close(reason)
	if s.handler != nil {
		s.handler.cancel()
	}
	return discardedCount, wasOpen
}

// AutoUnsubscribe ends the subscription after total messages, counting from its
// first and including any that were dropped. The count holds across reconnects.
// With zero or less it is [Subscription.Unsubscribe].
func (s *Subscription) AutoUnsubscribe(total int) error {
	if total <= 0 {
		return s.Unsubscribe()
	}
	if err := s.checkOpen(); err != nil {
		return err
	}
	s.queue.SetMaxMsgs(total)
	s.interest.SetMaxMsgs(total)
	return nil
}

// Barrier calls f once handlers have finished every message that their
// subscriptions have received so far. The last subscription to finish calls it,
// before its next message; if none has such a message, Barrier does.
func (nc *Conn) Barrier(f func()) error {
	switch {
	case nc.IsClosed():
		return ErrConnectionClosed
	case f == nil:
		return newInvalidArgError("Barrier: f must not be nil")
	}
	var remaining atomic.Int64
	markPassed := func() {
		if remaining.Add(-1) == 0 {
			_ = nc.events.callWithRecover(f) // A panic is logged.
		}
	}
	subs := nc.subs.list()
	remaining.Store(int64(len(subs)) + 1)
	for _, sub := range subs {
		if !sub.queue.Barrier(markPassed) {
			markPassed()
		}
	}
	markPassed()
	return nil
}

// subscriptionSet holds the application's subscriptions, each until its last
// handler has returned. The zero value is ready.
type subscriptionSet struct {
	mu        sync.Mutex
	all       map[*Subscription]struct{}
	rejectErr error // why no more may be added
}

// add calls register and adds s, unless either is refused.
func (set *subscriptionSet) add(s *Subscription, register func() error) error {
	set.mu.Lock()
	defer set.mu.Unlock()
	if set.rejectErr != nil {
		return set.rejectErr
	}
	if err := register(); err != nil {
		return err
	}
	if set.all == nil {
		set.all = make(map[*Subscription]struct{})
	}
	set.all[s] = struct{}{}
	return nil
}

func (set *subscriptionSet) remove(s *Subscription) {
	set.mu.Lock()
	defer set.mu.Unlock()
	delete(set.all, s)
}

func (set *subscriptionSet) list() []*Subscription {
	set.mu.Lock()
	defer set.mu.Unlock()
	return slices.Collect(maps.Keys(set.all))
}

// rejectNew makes add fail with err, and returns the current subscriptions.
func (set *subscriptionSet) rejectNew(err error) []*Subscription {
	set.mu.Lock()
	if set.rejectErr != ErrConnectionClosed {
		set.rejectErr = err
	}
	set.mu.Unlock()
	return set.list()
}
