package jetstream

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/jetstream/internal/consume"
)

// Delivery describes a call of a consumer's handler to nats.Middleware.Handle.
type Delivery struct {
	Msg    Msg
	Reader ConsumeContext
}

// DeliveryFromContext returns the Delivery in a context that nats.Middleware.Handle
// got from Consume or Handle. It reports false for any other context.
func DeliveryFromContext(ctx context.Context) (Delivery, bool) {
	call, ok := ctx.Value(handlerCallKey{}).(*handlerCall)
	if !ok {
		return Delivery{}, false
	}
	return call.Delivery, true
}

type handlerCallKey struct{}

type handlerCall struct {
	Delivery
	handlerCtx atomic.Pointer[context.Context] // what the middleware passed to the handler
}

var errForeignContext = errors.New("nats: middleware must call a JetStream handler with a context derived from the one it got")

// wrapHandler returns handler inside the connection's Handle middleware.
func (c *consumer) wrapHandler(r *reader, handler handlerFunc) func(context.Context, *consume.Delivery) error {
	var chain nats.HandlerFunc
	info := c.CachedInfo()
	sub := &nats.Subscription{Subject: info.Config.getFilter(), Queue: info.Config.Durable}
	for _, middleware := range slices.Backward(c.js.nc.Opts.Middleware) {
		if middleware.Handle == nil {
			continue
		}
		if chain == nil {
			chain = toInnermostHandler(handler)
		}
		chain = middleware.Handle(sub, chain)
	}
	if chain == nil {
		return func(ctx context.Context, d *consume.Delivery) error { return handler(ctx, (*msg)(d)) }
	}
	return func(ctx context.Context, d *consume.Delivery) error {
		call := &handlerCall{Delivery: Delivery{Msg: (*msg)(d), Reader: r}}
		err := chain(context.WithValue(ctx, handlerCallKey{}, call), (*msg)(d).toNATSMsg())
		if handlerCtx := call.handlerCtx.Load(); err != nil && handlerCtx != nil {
			return &errorWithContext{err, *handlerCtx}
		}
		return err
	}
}

func toInnermostHandler(handler handlerFunc) nats.HandlerFunc {
	return func(ctx context.Context, m *nats.Msg) error {
		call, ok := ctx.Value(handlerCallKey{}).(*handlerCall)
		if !ok {
			return errForeignContext
		}
		call.handlerCtx.Store(&ctx)
		return handler(ctx, &middlewareMsg{call.Msg, m})
	}
}

// getFilter returns the consumer's filter, or "" if it has none or several.
func (c *ConsumerConfig) getFilter() string {
	if len(c.FilterSubjects) == 1 {
		return c.FilterSubjects[0]
	}
	return c.FilterSubject
}

// middlewareMsg is a Msg with the content that middleware passed on.
type middlewareMsg struct {
	Msg
	content *nats.Msg
}

func (m *middlewareMsg) Subject() string      { return m.content.Subject }
func (m *middlewareMsg) Headers() nats.Header { return m.content.Header }
func (m *middlewareMsg) Data() []byte         { return m.content.Data }

// errorWithContext is a handler's error with its context, whose values, such as
// a trace, the dead letter is published with.
type errorWithContext struct {
	error
	ctx context.Context
}

func (e *errorWithContext) Unwrap() error { return e.error }

// splitHandlerContext undoes errorWithContext. The context is nil for any other error.
func splitHandlerContext(err error) (context.Context, error) {
	if wrapped, ok := err.(*errorWithContext); ok {
		return wrapped.ctx, wrapped.error
	}
	return nil, err
}
