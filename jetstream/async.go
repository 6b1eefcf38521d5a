package jetstream

import (
	"context"
	"fmt"
	"maps"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/writer"
)

func (js *client) PublishAsync(subject string, data []byte, opts ...PublishOpt) (PubAckFuture, error) {
	return toPubAckFuture(js.async.publish(context.Background(), subject, nil, data, opts))
}

func (js *client) PublishMsgAsync(m *nats.Msg, opts ...PublishOpt) (PubAckFuture, error) {
	return js.PublishMsgAsyncWithContext(context.Background(), m, opts...)
}

func (js *client) PublishMsgAsyncWithContext(ctx context.Context, m *nats.Msg, opts ...PublishOpt) (PubAckFuture, error) {
	switch {
	case ctx == nil:
		return nil, nats.ErrInvalidContext
	case m == nil:
		return nil, nats.ErrInvalidMsg
	case m.Reply != "":
		return nil, ErrAsyncPublishReplySubjectSet
	}
	return toPubAckFuture(js.async.publish(ctx, m.Subject, m.Header, m.Data, opts))
}

// toPubAckFuture keeps a nil *future from becoming a non-nil interface.
func toPubAckFuture(f *future, err error) (PubAckFuture, error) {
	if err != nil {
		return nil, err
	}
	return f, nil
}

func (js *client) CleanupPublisher() { js.async.failAll(ErrJetStreamPublisherClosed) }

func (js *client) PublishAsyncPending() int {
	js.async.mu.Lock()
	defer js.async.mu.Unlock()
	return js.async.pendingCount
}

func (js *client) PublishAsyncComplete() <-chan struct{} {
	js.async.mu.Lock()
	defer js.async.mu.Unlock()
	defer js.async.notifyWaiters()
	return js.async.complete.getChannel()
}

// publish starts an async publish. Ctx limits only this call.
func (p *asyncPublisher) publish(ctx context.Context, subject string, header nats.Header, data []byte, opts []PublishOpt) (*future, error) {
	config, err := configurePublish(header, opts)
	if err != nil {
		return nil, err
	}
	m := outboundMsg{subject: subject, header: config.header, data: data}
	if len(opts) == 0 { // A retry must not see the caller's later changes.
		m.header = maps.Clone(header)
	}
	if p.js.middleware == nil {
		return p.submit(ctx, m, config)
	}
	return p.js.callMiddleware(ctx, m, true, func(ctx context.Context, m outboundMsg) (*future, error) {
		p.waitForSizeProbe(ctx, m)
		return p.submit(ctx, m, config)
	})
}

// noWait is a closed channel, for an attempt that must not block.
var noWait = func() chan struct{} {
	done := make(chan struct{})
	close(done)
	return done
}()

// submit sends m, waiting for a free slot and buffer space for at most the stall wait.
func (p *asyncPublisher) submit(ctx context.Context, m outboundMsg, config publishConfig) (*future, error) {
	if err := p.js.checkOutboundMsg(ctx, m); err != nil {
		return nil, err
	}
	// Most publishes do not stall, and so need no timer.
	if f, err := p.trySubmit(m, config, noWait); err != writer.ErrCanceled {
		return f, err
	}
	stallWait := config.stallWait
	if _, hasDeadline := ctx.Deadline(); stallWait == 0 && !hasDeadline {
		stallWait = p.opts.stallWait
	}
	stallCtx := ctx
	if stallWait > 0 {
		var cancel context.CancelFunc
		stallCtx, cancel = context.WithTimeout(ctx, stallWait)
		defer cancel()
	}
	switch f, err := p.trySubmit(m, config, stallCtx.Done()); {
	case err != writer.ErrCanceled:
		return f, err
	case ctx.Err() != nil:
		return nil, fmt.Errorf("%w: %w", ErrTooManyStalledMsgs, ctx.Err())
	}
	return nil, ErrTooManyStalledMsgs
}

// trySubmit returns writer.ErrCanceled if done is closed before m is accepted.
func (p *asyncPublisher) trySubmit(m outboundMsg, config publishConfig, done <-chan struct{}) (*future, error) {
	f := &future{publisher: p, outboundMsg: m, retries: config.retries, retryWait: config.retryWait}
	isQueued, err := p.add(f, done)
	if err != nil {
		return nil, err
	}
	if isQueued {
		return f, nil
	}
	// If f was resolved meanwhile, its result is the only report.
	if err := f.send(m.header, done); err != nil && p.withdraw(f) {
		return nil, err
	}
	return f, nil
}
