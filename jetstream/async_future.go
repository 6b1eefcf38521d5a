package jetstream

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/wire"
	"github.com/mayfly-go/nats/internal/writer"
)

// PubAckFuture is the result of an async publish. Exactly one of its channels
// receives a value, once.
type PubAckFuture interface {
	// Ok receives the ack.
	Ok() <-chan *PubAck
	// Err receives the failure. After ErrAsyncPublishTimeout, nats.ErrDisconnected
	// or nats.ErrConnectionClosed the message may still have been stored.
	Err() <-chan error
	// Msg returns the message with the headers of its options and without the
	// changes of middleware, ready to be published again.
	Msg() *nats.Msg
}

// future is one async publish, in one allocation. It receives its own reply.
type future struct {
	publisher  *asyncPublisher
	retryWait  time.Duration
	token      atomic.Uint64 // of the latest attempt
	isResolved atomic.Bool   // set under publisher.mu

	// publisher.mu guards the rest. Only a resend changes outboundMsg.
	isQueued       bool // it waits for resendQueued, and has no request in flight
	isDisconnected bool // a disconnect has shortened its deadline
	outboundMsg
	retries      int
	index        uint64 // its position in publish order
	older, newer *future
	deadline     time.Duration  // since publisher.epoch
	result       *publishResult // of the latest attempt; final once isResolved
	sequence     uint64         // replaces result.ack.Sequence
	views        *futureViews
}

// publishResult is how a publish ended. Futures whose acks differ only in their
// sequence share one, so it is read-only.
type publishResult struct {
	ack PubAck
	err error
}

// futureViews is allocated on demand, since most futures are never inspected.
type futureViews struct {
	ok  chan *PubAck
	err chan error
	msg *nats.Msg
}

// send makes the first attempt, without publisher.mu. It waits for buffer space until done is closed.
func (f *future) send(header nats.Header, done <-chan struct{}) error {
	conn := f.publisher.js.conn
	token, err := conn.SendRequest(f.subject, header, f.data, f, &writer.PublishOptions{Done: done})
	if err != nil {
		return err
	}
	f.token.CompareAndSwap(0, token) // A retry may have been sent already.
	if f.isResolved.Load() {         // A concurrent cancel may have read no token.
		conn.CancelRequest(token)
	}
	return nil
}

// sendQueued makes an attempt under publisher.mu, and so ignores the write
// buffer's limit instead of blocking. maxPending bounds the excess.
func (f *future) sendQueued() error {
	token, err := f.publisher.js.conn.SendRequest(f.subject, f.header, f.data, f, &writer.PublishOptions{IgnoreLimit: true})
	f.token.Store(token)
	return err
}

// HandleReply runs on the socket reader.
func (f *future) HandleReply(frame *wire.Frame) {
	p := f.publisher
	result, sequence := p.parseReply(frame)
	p.mu.Lock()
	defer p.mu.Unlock()
	if result.err == nil || !p.queueRetry(f, result) {
		p.resolve(f, result, sequence)
	}
}

// Fail is called when no reply can arrive.
func (f *future) Fail(err error) {
	f.publisher.mu.Lock()
	defer f.publisher.mu.Unlock()
	f.publisher.resolve(f, &publishResult{err: err}, 0)
}

// getResult returns the ack or the error of a resolved future.
func (f *future) getResult() (*PubAck, error) {
	if f.result.err != nil {
		return nil, f.result.err
	}
	ack := f.result.ack
	ack.Sequence = f.sequence
	return &ack, nil
}

// sendResult fills the channel for the result, if f is resolved and has channels.
func (f *future) sendResult() {
	if f.views == nil || f.views.ok == nil || !f.isResolved.Load() {
		return
	}
	if ack, err := f.getResult(); err != nil {
		f.views.err <- err
	} else {
		f.views.ok <- ack
	}
}

func (f *future) getChannels() *futureViews {
	f.publisher.mu.Lock()
	defer f.publisher.mu.Unlock()
	views := f.getViews()
	if views.ok == nil {
		views.ok, views.err = make(chan *PubAck, 1), make(chan error, 1)
		f.sendResult()
	}
	return views
}

func (f *future) getViews() *futureViews {
	if f.views == nil {
		f.views = new(futureViews)
	}
	return f.views
}

func (f *future) Ok() <-chan *PubAck { return f.getChannels().ok }

func (f *future) Err() <-chan error { return f.getChannels().err }

func (f *future) Msg() *nats.Msg {
	f.publisher.mu.Lock()
	defer f.publisher.mu.Unlock()
	views := f.getViews()
	if views.msg == nil {
		m := f.outboundMsg
		if f.call != nil {
			m = f.call.original
		}
		views.msg = &nats.Msg{Subject: m.subject, Header: m.header, Data: m.data}
	}
	return views.msg
}

// wait receives the result, or returns ctx.Err() if ctx ends first.
func (f *future) wait(ctx context.Context) (*PubAck, error) {
	views := f.getChannels()
	select {
	case ack := <-views.ok:
		return ack, nil
	case err := <-views.err:
		return nil, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
