package jetstream

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/mayfly-go/nats/jetstream/internal/consume"
)

// MessageHandler gets the messages of Consume. A panic is recovered and reported
// as a [*HandlerError], and leaves the message to be redelivered after its AckWait.
type MessageHandler func(Msg)

// ConsumeContext is a running Consume or Handle. It is safe for concurrent use.
// None of its methods waits, so a handler may call them.
type ConsumeContext interface {
	// Stop ends it, and naks the messages that no handler has started on. That
	// delivery counts toward their MaxDeliver. Those that the server would not
	// redeliver are handled instead.
	Stop()
	// Drain ends it once the prefetched messages are handled.
	Drain()
	// Closed returns a channel that is closed when it has ended, for any reason,
	// and no handler is running.
	Closed() <-chan struct{}
	// Err is why it ended. It is nil while it runs, and after Stop, Drain or StopAfter.
	Err() error
	// Stats returns its counts, also after it has ended.
	Stats() ConsumeStats
}

// ConsumeStats is a snapshot of one reader.
type ConsumeStats struct {
	// Prefetched messages wait in the client, for a worker, their key or a retry.
	// InHandlers are with the application.
	Prefetched, InHandlers int
	// The first five count messages since the reader started. Nakked includes those
	// that it returned unhandled, and Terminated includes DeadLettered. Pending is
	// how many the server had not delivered, as of its latest delivery.
	Acked, Nakked, Terminated, DeadLettered, Redelivered, Pending uint64
}

// maxQueuedWarnings limits the calls that wait for a slow ConsumeErrHandler.
const maxQueuedWarnings = 16

// reader implements ConsumeContext, and underlies every other way of reading.
type reader struct {
	engine   *consume.Reader
	consumer *consumer
	onError  ConsumeErrHandler // may be nil
	// returnsEnd means that the application learns of the end from a call.
	returnsEnd  bool
	queuedCount atomic.Int32
}

// init creates r.engine, which is not started.
func (r *reader) init(c *consumer, config *readerConfig) {
	r.consumer, r.onError, r.returnsEnd = c, config.onError, config.Handler == nil
	config.Observer = (*readerObserver)(r)
	if c.ordered != nil {
		config.MaxCheckAttempts = c.ordered.maxResetAttempts
	}
	r.engine = c.shared.NewReader(config.Config)
}

func (r *reader) start() error { return toPublicError(r.engine.Start()) }

func (r *reader) Stop()                   { r.engine.Stop() }
func (r *reader) Drain()                  { r.engine.Drain() }
func (r *reader) Closed() <-chan struct{} { return r.engine.Done() }
func (r *reader) Err() error              { return toPublicError(r.engine.Err()) }
func (r *reader) Stats() ConsumeStats     { return ConsumeStats(r.engine.Stats()) }

func (c *consumer) Consume(handler MessageHandler, opts ...PullConsumeOpt) (ConsumeContext, error) {
	var config readerConfig
	if err := applyInterfaceOptions(&config, opts, PullConsumeOpt.applyToConsume); err != nil {
		return nil, err
	}
	return c.startHandler(handler.toHandlerFunc(), &config)
}

// handlerFunc is the handler of Handle.
type handlerFunc = func(context.Context, Msg) error

func (h MessageHandler) toHandlerFunc() handlerFunc {
	if h == nil {
		return nil
	}
	return func(_ context.Context, m Msg) error {
		h(m)
		return nil
	}
}

// startHandler starts every reader that calls a handler.
func (c *consumer) startHandler(handler handlerFunc, config *readerConfig) (ConsumeContext, error) {
	if handler == nil {
		return nil, ErrHandlerRequired
	}
	if err := config.complete(&c.CachedInfo().Config); err != nil {
		return nil, err
	}
	r := new(reader)
	config.Handler = c.wrapHandler(r, handler)
	r.init(c, config)
	if err := r.start(); err != nil {
		return nil, err
	}
	return r, nil
}

// readerObserver is a reader as package consume reports to it.
type readerObserver reader

func (r *readerObserver) OnNotice(err error) {
	if r.onError != nil {
		r.OnWarning(err)
	}
}

func (r *readerObserver) OnWarning(err error) {
	if r.onError == nil || r.queuedCount.Load() < maxQueuedWarnings {
		r.report(toPublicError(err))
	}
}

func (r *readerObserver) OnEnd(err error) {
	// The connection has its own callback for its end.
	if !r.returnsEnd && (r.onError != nil || err != consume.ErrConnectionClosed) {
		r.report(toPublicError(err))
	}
}

// report passes err to the ConsumeErrHandler, or else to the connection's ErrorHandler.
func (r *readerObserver) report(err error) {
	conn, info := r.consumer.js.conn, r.consumer.CachedInfo()
	if r.onError == nil {
		conn.ReportError(fmt.Errorf("%w (consumer %q of stream %q)", err, info.Name, info.Stream))
		return
	}
	r.queuedCount.Add(1)
	conn.RunCallback(func() {
		r.queuedCount.Add(-1)
		r.onError((*reader)(r), err)
	})
}

func (r *readerObserver) OnFailure(d *consume.Delivery, f consume.Failure) {
	meta := (*msg)(d).meta()
	_, err := splitHandlerContext(f.Err)
	r.consumer.js.conn.ReportError(&HandlerError{
		Stream: meta.Stream, Consumer: meta.Consumer, Subject: d.Subject,
		Sequence: meta.Sequence.Stream, Attempts: f.Attempts, Final: f.IsFinal, Err: err,
	})
}

func (r *readerObserver) OnAbandoned(streamSeqs []uint64) {
	info := r.consumer.CachedInfo()
	r.consumer.js.conn.ReportError(&AbandonedError{Stream: info.Stream, Consumer: info.Name, Sequences: streamSeqs})
}
