package nats

import (
	"context"
	"slices"

	"github.com/mayfly-go/nats/internal/wire"
)

// PublishFunc publishes a message.
type PublishFunc func(ctx context.Context, m *Msg) error

// RequestFunc makes a request and returns its reply.
type RequestFunc func(ctx context.Context, m *Msg) (*Msg, error)

// Middleware wraps a connection's calls and handlers. Any field may be nil.
//
// An outbound message is the middleware's own copy, so it may set the fields
// and use Header.Set, Add and Del; the bytes of Data are still the caller's.
type Middleware struct {
	// Publish wraps every form of publishing and responding, and the sending of
	// RequestMany. It is called once during Connect, and once by each jetstream.New
	// to wrap publishes to streams. It must pass next a context derived from its own.
	Publish func(nc *Conn, next PublishFunc) PublishFunc
	// Request wraps every form of Request. It is called once, during Connect.
	Request func(nc *Conn, next RequestFunc) RequestFunc
	// Handle wraps the handler of Subscribe, QueueSubscribe or Handle, and of a
	// JetStream consumer, for which sub is not bound to the connection. It is
	// called once for each subscription.
	Handle func(sub *Subscription, next HandlerFunc) HandlerFunc
	// Subscribed is notified of each subscription, of any form. The function that it
	// returns, if not nil, is called when the subscription has ended.
	Subscribed func(sub *Subscription) (ended func())
}

// Use adds middleware to the connection. The first is the outermost.
func Use(middleware ...Middleware) Option {
	return newOption(func(o *Options) { o.Middleware = append(o.Middleware, middleware...) })
}

// middlewareChains are the outbound calls inside their middleware. Each is nil
// if it has none.
type middlewareChains struct {
	publish PublishFunc
	request RequestFunc
}

func (nc *Conn) buildMiddlewareChains() (chains middlewareChains) {
	var publish PublishFunc = func(ctx context.Context, m *Msg) error {
		return nc.writePublish(ctx, &wire.Pub{Subject: m.Subject, Reply: m.Reply, Data: m.Data}, m.Header)
	}
	var request RequestFunc = func(ctx context.Context, m *Msg) (*Msg, error) {
		return nc.roundTrip(ctx, nil, m.Subject, m.Header, m.Data)
	}
	for _, m := range slices.Backward(nc.opts.Middleware) {
		if m.Publish != nil {
			publish = m.Publish(nc, publish)
			chains.publish = publish
		}
		if m.Request != nil {
			request = m.Request(nc, request)
			chains.request = request
		}
	}
	return chains
}

// newOutboundMsg returns a message that middleware may change.
func newOutboundMsg(subject, reply string, header Header, data []byte) *Msg {
	m := &Msg{Subject: subject, Reply: reply, Header: make(Header, len(header)), Data: data}
	for name, values := range header {
		m.Header[name] = slices.Clip(values) // so that Add copies
	}
	return m
}

// applyHandleMiddleware puts the middleware around the handler or callback of s.
func (s *Subscription) applyHandleMiddleware() {
	for _, m := range slices.Backward(s.nc.opts.Middleware) {
		if m.Handle == nil {
			continue
		}
		if callback := s.callback; callback != nil {
			s.callback, s.handler = nil, &handlerState{handle: func(_ context.Context, m *Msg) error {
				callback(m)
				return nil
			}}
		}
		s.handler.handle = m.Handle(s, s.handler.handle)
	}
}

// notifyMiddleware announces s, which has been registered.
func (s *Subscription) notifyMiddleware() {
	for _, m := range s.nc.opts.Middleware {
		if m.Subscribed == nil {
			continue
		}
		if ended := m.Subscribed(s); ended != nil {
			s.lifecycle.afterFinish(func() { s.nc.events.queueFunc(ended) })
		}
	}
}
