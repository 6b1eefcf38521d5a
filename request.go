package nats

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/nats-io/nuid"

	"github.com/mayfly-go/nats/internal/pending"
	"github.com/mayfly-go/nats/internal/wire"
	"github.com/mayfly-go/nats/internal/writer"
)

// InboxPrefix starts every inbox subject, unless [CustomInboxPrefix] replaces it.
const InboxPrefix = "_INBOX."

// NewInbox returns a unique subject on which to receive replies.
func NewInbox() string { return InboxPrefix + nuid.Next() }

// NewInbox is the function [NewInbox] with the connection's own prefix.
func (nc *Conn) NewInbox() string {
	if nc.opts.InboxPrefix == "" {
		return NewInbox()
	}
	return nc.opts.InboxPrefix + "." + nuid.Next()
}

// NewRespInbox returns a unique subject under the inbox that the connection's
// requests share.
func (nc *Conn) NewRespInbox() string { return nc.core.NewReplySubject() }

// Request publishes data to subject and returns the first reply. It fails at
// once with [ErrNoResponders] if nothing subscribes, and with [ErrTimeout] once
// timeout has passed. It continues through a reconnect. A request that times out
// while it is still buffered is never sent.
func (nc *Conn) Request(subject string, data []byte, timeout time.Duration) (*Msg, error) {
	return nc.requestWithTimeout(timeout, subject, nil, data)
}

// RequestMsg is [Conn.Request] with m's subject, headers and data.
func (nc *Conn) RequestMsg(m *Msg, timeout time.Duration) (*Msg, error) {
	if m == nil {
		return nil, ErrInvalidMsg
	}
	return nc.requestWithTimeout(timeout, m.Subject, m.Header, m.Data)
}

// RequestWithContext is [Conn.Request], limited by ctx instead of a timeout.
func (nc *Conn) RequestWithContext(ctx context.Context, subject string, data []byte) (*Msg, error) {
	return nc.request(ctx, subject, nil, data)
}

// RequestMsgWithContext is [Conn.RequestMsg], limited by ctx instead of a timeout.
func (nc *Conn) RequestMsgWithContext(ctx context.Context, m *Msg) (*Msg, error) {
	if m == nil {
		return nil, ErrInvalidMsg
	}
	return nc.request(ctx, m.Subject, m.Header, m.Data)
}

// errRequestTimeout is the cause of a context that stands for a timeout argument.
var errRequestTimeout = errors.New("nats: the request's timeout has passed")

func (nc *Conn) requestWithTimeout(timeout time.Duration, subject string, header Header, data []byte) (*Msg, error) {
	if nc == nil || nc.middleware.request != nil {
		ctx, cancel := context.WithTimeoutCause(context.Background(), timeout, errRequestTimeout)
		defer cancel()
		return nc.request(ctx, subject, header, data)
	}
	timer := nc.timers.Get(timeout)
	defer nc.timers.Put(timer)
	return nc.roundTrip(context.Background(), timer.C, subject, header, data)
}

func (nc *Conn) request(ctx context.Context, subject string, header Header, data []byte) (*Msg, error) {
	switch {
	case nc == nil:
		return nil, ErrInvalidConnection
	case ctx == nil:
		return nil, ErrInvalidContext
	case nc.middleware.request != nil:
		return nc.middleware.request(ctx, newOutboundMsg(subject, "", header, data))
	}
	return nc.roundTrip(ctx, nil, subject, header, data)
}

// roundTrip sends a request and waits for its reply, until ctx ends or timeout is ready.
func (nc *Conn) roundTrip(ctx context.Context, timeout <-chan time.Time, subject string, header Header, data []byte) (*Msg, error) {
	if ctx.Err() != nil {
		return nil, getRequestContextError(ctx)
	}
	waiter, ok := nc.replyWaiters.Get().(*replyWaiter)
	if !ok {
		waiter = &replyWaiter{sub: nc.replySub, results: make(chan requestResult, 1)}
	}
	defer nc.replyWaiters.Put(waiter)

	done := ctx.Done()
	token, err := nc.core.SendRequest(subject, header, data, waiter, &writer.PublishOptions{Done: done, Timeout: timeout})
	if err == writer.ErrCanceled {
		return nil, getRequestContextError(ctx)
	} else if err != nil {
		return nil, err
	}
	select {
	case result := <-waiter.results:
		return result.reply, result.err
	case <-timeout:
		err = ErrTimeout
	case <-done:
		err = getRequestContextError(ctx)
	}
	if nc.core.CancelRequest(token) {
		return nil, err
	}
	result := <-waiter.results // The read loop has claimed the request, and is about to send this.
	return result.reply, result.err
}

func getRequestContextError(ctx context.Context) error {
	if context.Cause(ctx) == errRequestTimeout {
		return ErrTimeout
	}
	return ctx.Err()
}

// replyWaiter receives the one result of a request. Waiters are pooled.
type replyWaiter struct {
	sub     *Subscription
	results chan requestResult // has capacity for that result
}

type requestResult struct {
	reply *Msg
	err   error
}

func (w *replyWaiter) HandleReply(f *wire.Frame) {
	reply, _, err := w.sub.decodeReply(f)
	w.results <- requestResult{reply, err}
}

func (w *replyWaiter) Fail(err error) { w.results <- requestResult{err: err} }

// newReplySub returns the value for the Sub field of replies, which ties them to
// the connection. Nothing is delivered through it.
func (nc *Conn) newReplySub(subject string) *Subscription {
	s := &Subscription{Subject: subject, nc: nc, callback: func(*Msg) {}}
	s.queue.Init(&nc.queues, (*receiver)(s), pending.Config[queuedMsg]{Limits: defaultLimits})
	return s
}

// decodeReply returns the message for f and its memory cost, or the error that f
// represents. It runs on the read loop.
func (s *Subscription) decodeReply(f *wire.Frame) (m *Msg, cost int, err error) {
	s.nc.dispatcher.enqueueBatch() // A reply must not overtake the messages before it.
	if len(f.Data) == 0 && wire.Status(f.Header) == wire.StatusNoResponders {
		return nil, 0, ErrNoResponders
	}
	m, cost = s.decodeMsg(f, "")
	return m, cost, nil
}

// ManyOption is an option of [Conn.RequestMany].
type ManyOption func(*replyCollector) error

// MaxReplies ends the request at its nth reply.
func MaxReplies(n int) ManyOption {
	return func(c *replyCollector) error {
		if n <= 0 {
			return newInvalidArgError("MaxReplies: n must be at least 1, got %d", n)
		}
		c.replies.SetMaxMsgs(n)
		return nil
	}
}

// ReplyGap ends the request once a reply is followed by d without another. Only
// the context limits the wait for the first reply.
func ReplyGap(d time.Duration) ManyOption {
	return func(c *replyCollector) error {
		if d <= 0 {
			return newInvalidArgError("ReplyGap: d must be positive, got %v", d)
		}
		c.maxGap = d
		return nil
	}
}

// RequestMany publishes m each time the sequence is ranged over, and yields the
// replies as they arrive.
//
// It ends without an error at [MaxReplies], at [ReplyGap], or at a deadline that
// follows at least one reply. Otherwise the last thing it yields is the error.
// Replies wait for a slow loop within the default pending limits, even past the
// deadline; if some are dropped it yields [ErrSlowConsumer] and continues.
func (nc *Conn) RequestMany(ctx context.Context, m *Msg, opts ...ManyOption) iter.Seq2[*Msg, error] {
	return func(yield func(*Msg, error) bool) {
		if err := nc.collectReplies(ctx, m, opts, yield); err != nil {
			yield(nil, err)
		}
	}
}

func (nc *Conn) collectReplies(ctx context.Context, m *Msg, opts []ManyOption, yield func(*Msg, error) bool) error {
	switch {
	case nc == nil:
		return ErrInvalidConnection
	case ctx == nil:
		return ErrInvalidContext
	case m == nil:
		return ErrInvalidMsg
	}
	c := &replyCollector{sub: nc.replySub}
	c.replies.Init(&nc.queues, nil, pending.Config[queuedMsg]{Limits: defaultLimits})
	for _, opt := range opts {
		if err := opt(c); err != nil {
			return err
		}
	}
	token, replySubject, err := nc.core.ExpectReplies(m.Subject, c)
	if err != nil {
		return err
	}
	defer nc.core.CancelRequest(token)
	defer context.AfterFunc(ctx, func() { c.replies.Seal(ctx.Err()) })()
	if err := nc.publish(ctx, m.Subject, replySubject, m.Header, m.Data); err != nil {
		return err
	}

	for hasReply := false; ; hasReply = true {
		var gapExpired <-chan time.Time
		if hasReply && c.maxGap > 0 {
			gapExpired = time.After(c.maxGap)
		}
		reply, err := c.replies.Take(nil, gapExpired)
		switch {
		case errors.Is(ctx.Err(), context.Canceled) && err != ErrMaxMessages:
			return ctx.Err()
		case err == nil || err == ErrSlowConsumer:
			if !yield(reply.msg, err) {
				return nil
			}
		case err == ErrMaxMessages || err == pending.ErrEmpty || hasReply && err == context.DeadlineExceeded:
			return nil
		default:
			return err
		}
	}
}

// replyCollector queues the replies of one RequestMany.
type replyCollector struct {
	sub     *Subscription
	maxGap  time.Duration
	replies pending.Queue[queuedMsg]
}

func (c *replyCollector) HandleReply(f *wire.Frame) {
	m, cost, err := c.sub.decodeReply(f)
	if err != nil {
		c.Fail(err)
		return
	}
	var items [1]pending.Item[queuedMsg]
	fillItem(&items[0], queuedMsg{msg: m}, f.Size(), cost)
	c.replies.Push(items[:], pending.Now(), nil)
}

func (c *replyCollector) Fail(err error) { c.replies.Seal(err) }
