package micro

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/mayfly-go/nats"
)

// TimeoutHeader holds how long the caller waits for the response, in the syntax
// of [time.ParseDuration]. It is a duration so that clocks need not agree.
const TimeoutHeader = "Mayfly-Timeout"

// EndpointConfig describes an endpoint.
type EndpointConfig struct {
	// Subject is where requests arrive. If it is empty the endpoint's name is used.
	Subject string
	// Handler is required.
	Handler Handler `json:"-"`
	// Metadata is shown by discovery.
	Metadata map[string]string `json:"metadata,omitempty"`
	// QueueGroup overrides the service's queue group.
	QueueGroup string `json:"queue_group"`
	// QueueGroupDisabled makes every instance receive every request.
	QueueGroupDisabled bool `json:"queue_group_disabled"`
}

// Endpoint identifies an endpoint to a [StatsHandler]. Its subject and queue
// group are the ones in force. It is read-only.
type Endpoint struct {
	EndpointConfig
	// Name is the name that the endpoint was added under.
	Name string
}

type endpoint struct {
	Endpoint
	subscription *nats.Subscription // set before the service lists the endpoint; handlers do not use it
	counters     atomic.Pointer[counters]
}

func newEndpoint(description Endpoint) *endpoint {
	e := &endpoint{Endpoint: description}
	e.counters.Store(new(counters))
	return e
}

// serveRequest is the subscription's handler. Its result, like a panic, goes
// through the connection's middleware to the error handler.
func (e *endpoint) serveRequest(ctx context.Context, m *nats.Msg) error {
	r := newRequest(ctx, m, e.counters.Load())
	r.counters.requestCount.Add(1)
	if rejection := r.applyTimeout(); rejection != nil {
		sendError(r, rejection)
	} else {
		e.callHandler(r)
	}
	return r.finish()
}

// callHandler does not recover: the connection does, and logs the panic's stack.
func (e *endpoint) callHandler(r *request) {
	start, hasReturned := time.Now(), false
	defer func() {
		r.counters.addHandlerCall(time.Since(start))
		if !hasReturned {
			r.abort()
		}
	}()
	e.Handler.Handle(r)
	hasReturned = true
}

// applyTimeout gives r's context the deadline that TimeoutHeader asks for. It
// returns the response to a request that must not reach the handler, or nil.
func (r *request) applyTimeout() *ServiceError {
	value := r.msg.Header.Get(TimeoutHeader)
	if value == "" {
		return nil
	}
	timeout, err := time.ParseDuration(value)
	if err != nil {
		return newBadRequestError(`header %s: must be a duration such as "1.5s", got %.40q`, TimeoutHeader, value)
	}
	arrival, ok := nats.ArrivalTime(r.ctx.Context)
	if !ok { // Middleware has replaced the context.
		arrival = time.Now()
	}
	r.ctx.Context, r.cancel = context.WithDeadline(r.ctx.Context, arrival.Add(timeout))
	if r.ctx.Err() == context.DeadlineExceeded {
		return errExpired
	}
	return nil
}

// rejectRequest answers a request that the subscription dropped. The
// subscription has counted it, and reports the overload.
func (e *endpoint) rejectRequest(m *nats.Msg) {
	e.counters.Load().setLastError(errOverloaded.formatLastError())
	if m.Reply == "" {
		return
	}
	if err := m.RespondMsg(errOverloaded.encodeMsg()); err != nil {
		m.Sub.ReportError(wrapRespondError(err))
	}
}
