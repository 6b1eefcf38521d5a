package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mayfly-go/nats/internal/callback"
	"github.com/mayfly-go/nats/internal/wire"
	"github.com/mayfly-go/nats/internal/writer"
)

// eventQueue passes a connection's events to the application: to its callbacks,
// its logger and its status channels. The first two are user code, so each has a
// queue, and only flushLog and the methods for panics block.
type eventQueue struct {
	opts        *Options
	calls, logs callback.Queue[*Subscription]
	isMuted     atomic.Bool // by NoCallbacksAfterClientClose

	mu              sync.Mutex
	callbacks       callbacks
	statusListeners callback.Listeners[Status]
	isClosed        bool // the closed callback is queued, and no other may follow it
}

// callbacks are the handlers that the application can replace while connected.
type callbacks struct {
	onError                             ErrHandler
	onDisconnect                        ConnErrHandler
	onReconnect, onDiscovered, onClosed ConnHandler
}

// eventKey identifies the events that a full queue may merge.
type eventKey = callback.Key[*Subscription]

// closedEventKind is the kind of the last callback, which is never merged.
const closedEventKind = ""

func (e *eventQueue) init(o *Options) {
	e.opts = o
	e.callbacks = callbacks{o.AsyncErrorCB, o.DisconnectedErrCB, o.ReconnectedCB, o.DiscoveredServersCB, o.ClosedCB}
	e.calls.OnPanic = func(value any) { e.logPanic(nil, newPanicError("callback", value)) }
	e.logs.OnPanic = func(any) {} // The logger itself panicked.
}

func (e *eventQueue) getCallbacks() callbacks {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.callbacks
}

func (e *eventQueue) updateCallbacks(update func(*callbacks)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	update(&e.callbacks)
}

func (e *eventQueue) notifyStatus(status Status) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if status == CLOSED {
		e.statusListeners.SendLast(status)
	} else {
		e.statusListeners.Send(status)
	}
}

// queueCallback queues a connection callback, and reports whether it will run.
// Run gets the sum of the counts that were merged into it.
func (e *eventQueue) queueCallback(key eventKey, count int, run func(count int)) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.isClosed || e.isMuted.Load() {
		return false
	}
	e.isClosed = key.Kind == closedEventKind
	e.calls.Post(key, count, func(count int) {
		if !e.isMuted.Load() {
			run(count)
		}
	})
	return true
}

// queueFunc queues user code that must run even if the connection closes.
func (e *eventQueue) queueFunc(f func()) { e.calls.Post(eventKey{}, 0, func(int) { f() }) }

// log queues a record about sub, or about the connection if sub is nil.
func (e *eventQueue) log(level slog.Level, sub *Subscription, message string, attrs ...any) {
	attrs = append(attrs, sub.getLogAttrs()...)
	e.logs.Post(eventKey{Kind: message, Source: sub}, 0, func(int) { e.writeLog(level, message, attrs) })
}

// writeLog runs user code, so only the log queue calls it.
func (e *eventQueue) writeLog(level slog.Level, message string, attrs []any) {
	logger := cmp.Or(e.opts.Logger, slog.Default())
	if e.opts.Name != "" {
		logger = logger.With("connection", e.opts.Name)
	}
	logger.Log(context.Background(), level, message, attrs...)
}

// flushLog waits for the queued records, because the application may exit next.
// A logger that blocks delays it by at most flushLogTimeout.
func (e *eventQueue) flushLog() {
	const flushLogTimeout = time.Second
	flushed := make(chan struct{})
	e.logs.Post(eventKey{}, 0, func(int) { close(flushed) })
	select {
	case <-flushed:
	case <-time.After(flushLogTimeout):
	}
}

// logPanic must be called on the panicking stack. Sub may be nil. The record is
// written before an ErrorHandler can exit the process.
func (e *eventQueue) logPanic(sub *Subscription, err error) {
	e.log(slog.LevelError, sub, "nats: recovered from a panic", "error", err, "stack", string(debug.Stack()))
	e.flushLog()
}

// callWithRecover runs user code. It logs a panic and returns it as an error.
func (e *eventQueue) callWithRecover(f func()) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = newPanicError("callback", value)
			e.logPanic(nil, err)
		}
	}()
	f()
	return nil
}

func newPanicError(source string, value any) error {
	if err, ok := value.(error); ok {
		return fmt.Errorf("nats: %s panicked: %w", source, err)
	}
	return fmt.Errorf("nats: %s panicked: %v", source, value)
}

func (nc *Conn) queueConnHandler(kind string, h ConnHandler) {
	if h != nil {
		nc.events.queueCallback(eventKey{Kind: kind}, 0, func(int) { h(nc) })
	}
}

func (nc *Conn) queueConnErrHandler(kind string, h ConnErrHandler, err error) {
	if h != nil {
		nc.events.queueCallback(eventKey{Kind: kind}, 0, func(int) { h(nc, err) })
	}
}

// reportError passes err to the ErrorHandler, or else to the log. A full queue
// merges errors that have the same kind and sub.
func (nc *Conn) reportError(kind string, sub *Subscription, err error) {
	nc.reportCountedError(eventKey{Kind: kind, Source: sub}, 0, func(int) error { return err })
}

// recordError reports err and makes it the connection's last error.
func (nc *Conn) recordError(sub *Subscription, err error) {
	nc.core.SetLastError(err)
	nc.reportError(classifyError(err), sub, err)
}

// classifyError returns the kind under which err is merged. There are few kinds,
// so that a full queue stays bounded whatever the errors' texts are.
func classifyError(err error) string {
	for _, sentinel := range []error{ErrSlowConsumer, ErrPermissionViolation, ErrBadHeaderMsg, ErrDrainTimeout, wire.ErrMalformed} {
		if errors.Is(err, sentinel) {
			return sentinel.Error()
		}
	}
	return fmt.Sprintf("%T", err)
}

// reportLoss reports lost publishes. Merged reports add up their counts.
func (nc *Conn) reportLoss(loss writer.Loss) {
	if loss.UnconfirmedCount > 0 {
		nc.reportCountedError(eventKey{Kind: "unconfirmed"}, loss.UnconfirmedCount, func(count int) error {
			return newLossError(writer.Loss{UnconfirmedCount: count})
		})
	}
	if loss.OverLimitCount > 0 {
		nc.reportCountedError(eventKey{Kind: "over limit"}, loss.OverLimitCount, func(count int) error {
			return newLossError(writer.Loss{OverLimitCount: count})
		})
	}
}

// findErrorHandler returns the handler for errors about sub, which may be nil.
func (nc *Conn) findErrorHandler(sub *Subscription) ErrHandler {
	if sub != nil && sub.handler != nil && sub.handler.onError != nil {
		return func(_ *Conn, _ *Subscription, err error) { sub.handler.onError(err) }
	}
	return nc.ErrorHandler()
}

func (nc *Conn) reportCountedError(key eventKey, count int, newError func(count int) error) {
	e := &nc.events
	h := nc.findErrorHandler(key.Source)
	if h != nil && e.queueCallback(key, count, func(count int) { h(nc, key.Source, newError(count)) }) {
		return
	}
	e.logs.Post(key, count, func(count int) {
		e.writeLog(slog.LevelError, "nats: error", append([]any{"error", newError(count)}, key.Source.getLogAttrs()...))
	})
}
