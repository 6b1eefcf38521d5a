// Package core is the state machine of a NATS connection: the read loop,
// reconnecting, lame duck migration, keepalive, SUB state and request
// multiplexing. It knows messages only as frames, and reports upward through
// [Observer], [Reporter] and [Receiver].
//
// Each component guards its own state. Locks are taken in the order dispatcher,
// registry, writer, and none is held across a dial, a blocking socket call or
// user code.
package core

import (
	"context"
	"sync/atomic"

	"github.com/mayfly-go/nats/internal/budget"
	"github.com/mayfly-go/nats/internal/workerpool"
	"github.com/mayfly-go/nats/internal/writer"
)

// Conn is a connection that outlives any one socket. It is safe for concurrent use.
type Conn struct {
	// ReceiveBudget is shared by all the JetStream readers of this connection.
	ReceiveBudget budget.Budget

	// These are read-only after Dial.
	config         *Config
	writer         *writer.Writer
	state          *state
	events         *events
	subs           *registry
	dispatcher     *dispatcher
	inbox          *inbox
	supervisor     *supervisor
	workers        *workerpool.Pool
	handlerContext context.Context

	readers, inflight inflightSet
	handlersDrained   atomic.Bool
}

// Dial tries each server in config.Pool once. With config.Reconnect.RetryInitial,
// it succeeds even if none accepts the connection. Unless it fails, the caller
// must call start, before which nothing is read and config.Observer gets no call.
func Dial(ctx context.Context, config Config) (c *Conn, start func(), err error) {
	first, dialErr := dialAny(ctx, &config)
	if dialErr != nil && (!config.Reconnect.RetryInitial || ctx.Err() != nil) {
		return nil, nil, dialErr
	}
	c = &Conn{config: &config, writer: writer.New(config.newWriterConfig()), workers: config.Workers}
	c.handlerContext = context.WithValue(context.Background(), handlerKey{c}, true)
	c.state = newState(config.Observer)
	c.events = &events{Observer: config.Observer, Reporter: config.Reporter, state: c.state}
	c.subs = newRegistry(c.writer, config.MaxControlLine)
	c.dispatcher = &dispatcher{subs: c.subs}
	c.inbox = &inbox{prefix: config.InboxPrefix, subs: c.subs, events: c.events}
	c.supervisor = &supervisor{
		config: c.config, writer: c.writer, state: c.state, events: c.events, subs: c.subs, dispatcher: c.dispatcher,
		reader: &reader{config: c.config, writer: c.writer, events: c.events, subs: c.subs, dispatcher: c.dispatcher, inbox: c.inbox},
	}
	return c, func() { c.supervisor.start(first, dialErr) }, nil
}

// Submit runs tasks on the connection's worker pool.
func (c *Conn) Submit(tasks ...workerpool.Task) { c.workers.Submit(tasks...) }

// Provider gives the module's other packages the Conn inside a public connection.
type Provider interface{ getConn() *Conn }

// Handle implements [Provider] for the type that embeds it, without adding to
// that type's API.
type Handle struct{ conn *Conn }

// NewHandle returns the Handle of c.
func NewHandle(c *Conn) Handle { return Handle{c} }

func (h Handle) getConn() *Conn { return h.conn }

// From returns the Conn of p.
func From(p Provider) *Conn { return p.getConn() }
