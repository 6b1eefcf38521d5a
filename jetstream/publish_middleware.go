package jetstream

import (
	"context"
	"errors"
	"slices"

	"github.com/mayfly-go/nats"
)

// PublishCall describes a JetStream publish to the Publish function of a
// [nats.Middleware]. Call its methods before calling next.
type PublishCall struct {
	original        outboundMsg // as it was before middleware
	isAsync         bool
	send            func(context.Context, outboundMsg) error
	optionalHeaders []string
	observers       []func(*PubAck, error)
}

type publishCallKey struct{}

// PublishCallFromContext returns the call that a Publish middleware is wrapping,
// or false if it is a core publish.
func PublishCallFromContext(ctx context.Context) (*PublishCall, bool) {
	call, ok := ctx.Value(publishCallKey{}).(*PublishCall)
	return call, ok
}

// IsAsync reports whether next returns before the stream has responded, as it
// does for an async publish and for each message of an atomic batch. Otherwise
// next returns the stream's error.
func (c *PublishCall) IsAsync() bool { return c.isAsync }

// OnResult registers f for the stream's response. If next returns nil, f is
// called once: before that return, or for an async call possibly later and on
// another goroutine. It should not block.
func (c *PublishCall) OnResult(f func(*PubAck, error)) { c.observers = append(c.observers, f) }

// MarkHeadersOptional names headers that must not make the publish fail. If the
// stream rejects the message for its size, it is sent again without them.
func (c *PublishCall) MarkHeadersOptional(names ...string) {
	c.optionalHeaders = append(c.optionalHeaders, names...)
}

func (c *PublishCall) notifyObservers(ack *PubAck, err error) {
	for _, observe := range c.observers {
		observe(ack, err)
	}
}

var (
	errUnrelatedContext = errors.New("nats: Publish middleware must pass next a context derived from its own")
	errNotPublished     = errors.New("nats: Publish middleware returned nil, but the message was not published")
)

// buildPublishChain wraps PublishCall.send in the middleware of nc. It returns
// nil if there is none.
func buildPublishChain(nc *nats.Conn) (chain nats.PublishFunc) {
	next := func(ctx context.Context, m *nats.Msg) error {
		call, ok := PublishCallFromContext(ctx)
		if !ok {
			return errUnrelatedContext
		}
		// A copy, since middleware may reuse call and m for another attempt.
		return call.send(ctx, outboundMsg{m.Subject, cloneHeader(m.Header), m.Data, new(*call)})
	}
	for _, middleware := range slices.Backward(nc.Opts.Middleware) {
		if middleware.Publish != nil {
			chain = middleware.Publish(nc, next)
			next = chain
		}
	}
	return chain
}

// callMiddleware passes m through js.middleware, which is not nil, and on to
// send. Every publish reaches middleware through this function.
func (js *client) callMiddleware[R any](ctx context.Context, m outboundMsg, isAsync bool,
	send func(context.Context, outboundMsg) (*R, error),
) (*R, error) {
	var result *R
	call := &PublishCall{original: m, isAsync: isAsync, send: func(ctx context.Context, m outboundMsg) (err error) {
		result, err = send(ctx, m)
		return err
	}}
	ctx = context.WithValue(ctx, publishCallKey{}, call)
	switch err := js.middleware(ctx, &nats.Msg{Subject: m.subject, Header: cloneHeader(m.header), Data: m.data}); {
	case err != nil:
		return nil, err
	case result == nil:
		return nil, errNotPublished
	}
	return result, nil
}

// cloneHeader returns a header, never nil, whose Set, Add and Del do not affect header.
func cloneHeader(header nats.Header) nats.Header {
	clone := make(nats.Header, len(header))
	for name, values := range header {
		clone[name] = slices.Clip(values)
	}
	return clone
}
