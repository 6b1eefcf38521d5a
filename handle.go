package nats

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/mayfly-go/nats/internal/handleopt"
	"github.com/mayfly-go/nats/internal/pending"
)

// HandlerFunc handles a message. Its error goes to the [ErrorHandler]. Its
// context ends on Unsubscribe, on Close, or when a drain times out; the start of
// a drain does not end it.
type HandlerFunc func(ctx context.Context, m *Msg) error

// Handle is [Conn.Subscribe] with a context, an error, and options for keeping
// up with the traffic. The options combine; for an invalid combination, Handle
// returns an error that matches [ErrInvalidArg].
func (nc *Conn) Handle(subject string, h HandlerFunc, opts ...HandleOption) (*Subscription, error) {
	if h == nil {
		return nil, nc.newNilReceiverError()
	}
	c, err := parseHandleOptions(opts)
	if err != nil {
		return nil, err
	}
	handler := &handlerState{handle: h, onError: c.OnError, recordsArrival: c.RecordArrival}
	s := &Subscription{Subject: subject, Queue: c.Queue, handler: handler, borrowsMsgs: c.Borrow}
	return nc.subscribe(s, pending.Config[queuedMsg]{Limits: c.Limits, Workers: c.Workers, Policy: s.newQueuePolicy(c)})
}

// HandleOption is an option of [Conn.Handle]. Package jetstream accepts [Workers]
// and [OrderBy] too.
type HandleOption interface {
	// HandleOption only marks the type.
	HandleOption(handleopt.Seal)
}

type handleConfig = handleopt.Config[Msg]

// newHandleOption returns an option that calls apply, or fails with argErr if that is not nil.
func newHandleOption(name string, argErr error, apply func(*handleConfig)) HandleOption {
	return handleopt.Option[Msg]{Name: name, Apply: func(c *handleConfig) error {
		apply(c)
		return argErr
	}}
}

// checkArg returns the formatted error unless isValid.
func checkArg(isValid bool, format string, args ...any) error {
	if isValid {
		return nil
	}
	return fmt.Errorf(format, args...)
}

// Queue joins a queue group, in which each message goes to one member.
func Queue(name string) HandleOption {
	return newHandleOption("Queue", nil, func(c *handleConfig) { c.Queue = name })
}

// Workers runs up to n handlers at once, instead of one. They take messages in
// order, but may finish in any; see [OrderBy]. An idle worker costs nothing.
func Workers(n int) HandleOption {
	return newHandleOption("Workers", checkArg(n > 0, "n must be at least 1, got %d", n), func(c *handleConfig) { c.Workers = n })
}

// OrderBy handles messages that have the same key one at a time, in order. A
// key whose handler blocks occupies one worker and delays no other key.
//
// The key function is called for one message at a time. If it panics, that
// message is dropped.
func OrderBy(key func(*Msg) string) HandleOption {
	return newHandleOption("OrderBy", checkArg(key != nil, "key must not be nil"), func(c *handleConfig) { c.OrderBy = key })
}

// BySubject is a key function for [OrderBy] and [KeepLatest].
func BySubject(m *Msg) string { return m.Subject }

// Limits is [Subscription.SetPendingLimits], in effect from the first message.
// With key functions it applies once a message has its keys.
func Limits(msgs, bytes int) HandleOption {
	argErr := checkArg(msgs != 0 && bytes != 0, "msgs and bytes must not be zero (negative is unlimited), got %d and %d", msgs, bytes)
	return newHandleOption("Limits", argErr, func(c *handleConfig) { c.Limits = pending.Limits{Msgs: msgs, Bytes: bytes} })
}

// DropOldest drops the oldest pending messages at a limit, instead of the new one.
func DropOldest() HandleOption {
	return newHandleOption("DropOldest", nil, func(c *handleConfig) { c.DropOldest = true })
}

// KeepLatest lets a message replace the one that is pending for its key. The
// replaced one counts as dropped, but causes no [ErrSlowConsumer]. Without
// [OrderBy] it also orders by that key, so an older value never finishes last.
func KeepLatest(key func(*Msg) string) HandleOption {
	return newHandleOption("KeepLatest", checkArg(key != nil, "key must not be nil"), func(c *handleConfig) { c.KeepLatest = key })
}

// OnDrop calls f with each dropped message, one at a time and concurrently with
// the handler; to reply "busy", for example. If the messages that wait for f take
// half the byte limit in memory, it misses some. The counts stay exact.
func OnDrop(f func(*Msg)) HandleOption {
	return newHandleOption("OnDrop", checkArg(f != nil, "f must not be nil"), func(c *handleConfig) { c.OnDrop = f })
}

// Borrow reuses each Msg, its Data and its Header once the handler returns, so
// that receiving allocates almost nothing. Strings may be kept, and a short one
// then pins up to 512 bytes. To keep anything else, use [Msg.Clone].
func Borrow() HandleOption {
	return newHandleOption("Borrow", nil, func(c *handleConfig) { c.Borrow = true })
}

// OnError passes the subscription's errors to f instead of the [ErrorHandler]:
// those of its handler, panics, [ErrSlowConsumer], a rejection by the server and
// a drain timeout. It runs among the connection's callbacks.
func OnError(f func(error)) HandleOption {
	return newHandleOption("OnError", checkArg(f != nil, "f must not be nil"), func(c *handleConfig) { c.OnError = f })
}

// RecordArrival makes [ArrivalTime] work in the handler's context, at the cost
// of one allocation per message.
func RecordArrival() HandleOption {
	return newHandleOption("RecordArrival", nil, func(c *handleConfig) { c.RecordArrival = true })
}

// ArrivalTime returns when the message of a handler's context entered the pending
// queue. It returns false unless the subscription uses [RecordArrival].
func ArrivalTime(ctx context.Context) (time.Time, bool) {
	c, ok := ctx.Value(arrivalKey{}).(*arrivalContext)
	if !ok {
		return time.Time{}, false
	}
	return time.Now().Add(c.arrivedAt - pending.Now()), true
}

type arrivalKey struct{}

// arrivalContext is context.WithValue in one allocation instead of two.
type arrivalContext struct {
	context.Context
	arrivedAt time.Duration // on the clock of pending.Now
}

func (c *arrivalContext) Value(key any) any {
	if key == (arrivalKey{}) {
		return c
	}
	return c.Context.Value(key)
}

// ReportError reports err as if the subscription's handler had returned it. It
// is for work that outlives its handler call. A nil err is ignored.
func (s *Subscription) ReportError(err error) {
	if err != nil && s.isBound() {
		s.nc.reportError("handler error", s, err)
	}
}

// handlerState is a subscription's [HandlerFunc] and the context of its calls.
type handlerState struct {
	handle         HandlerFunc
	onError        func(error) // nil for the connection's ErrorHandler
	recordsArrival bool
	ctx            context.Context
	cancel         context.CancelFunc
}

// subscriptionKey is the context key for the subscription that a handler serves.
type subscriptionKey struct{}

func (h *handlerState) initContext(s *Subscription) {
	h.ctx, h.cancel = context.WithCancel(context.WithValue(s.nc.core.HandlerContext(), subscriptionKey{}, s))
}

func (h *handlerState) call(m *Msg, arrivedAt time.Duration) error {
	if h.recordsArrival {
		return h.handle(&arrivalContext{h.ctx, arrivedAt}, m)
	}
	return h.handle(h.ctx, m)
}

func parseHandleOptions(opts []HandleOption) (*handleConfig, error) {
	for _, opt := range opts {
		if _, ok := opt.(handleopt.Option[Msg]); !ok {
			return nil, newInvalidArgError("Handle does not take the option %T", opt)
		}
	}
	c, err := handleopt.Parse[Msg](opts)
	if err != nil {
		return nil, newInvalidArgError("%v", err)
	}
	c.Limits = cmp.Or(c.Limits, defaultLimits)
	if c.DropOldest && c.Limits.Msgs < 0 && c.Limits.Bytes < 0 {
		return nil, newInvalidArgError("DropOldest needs a limit")
	}
	return c, nil
}

// newQueuePolicy returns nil if c needs only the default policy.
func (s *Subscription) newQueuePolicy(c *handleConfig) *pending.Policy[queuedMsg] {
	if !c.DropOldest && c.OrderBy == nil && c.KeepLatest == nil && c.OnDrop == nil {
		return nil
	}
	policy := &pending.Policy[queuedMsg]{
		DropOldest: c.DropOldest, OrderBy: s.adaptKeyFunc(c.OrderBy), KeepLatest: s.adaptKeyFunc(c.KeepLatest),
	}
	if onDrop := c.OnDrop; onDrop != nil {
		policy.OnDrop = func(queued queuedMsg) { onDrop(s.takeMsg(queued)) }
	}
	return policy
}

// adaptKeyFunc adapts key, which may be nil, to the pending queue of s.
func (s *Subscription) adaptKeyFunc(key func(*Msg) string) func(queuedMsg) string {
	if key == nil {
		return nil
	}
	return func(queued queuedMsg) string {
		if queued.msg != nil {
			return key(queued.msg)
		}
		borrowed := s.borrowMsg(queued.record)
		defer s.nc.borrowedMsgs.Put(borrowed)
		return key(&borrowed.Msg)
	}
}
