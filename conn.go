package nats

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/mayfly-go/nats/internal/core"
	"github.com/mayfly-go/nats/internal/pending"
	"github.com/mayfly-go/nats/internal/serverpool"
	"github.com/mayfly-go/nats/internal/timers"
	"github.com/mayfly-go/nats/internal/writer"
)

// Conn is a connection to a NATS system. It outlives any one server connection.
// It is safe for concurrent use, from handlers and callbacks too.
type Conn struct {
	// Opts is a copy of the options in effect. Changing it has no effect.
	Opts Options

	coreHandle

	// These are read-only after Connect.
	opts       Options
	core       *core.Conn
	middleware middlewareChains
	pool       *serverpool.Pool
	dispatcher *dispatcher
	replySub   *Subscription // the Sub of every reply
	closed     chan struct{} // closed when closing is complete

	// Each of these guards its own state; no lock covers the whole.
	events       eventQueue
	subs         subscriptionSet
	queues       pending.Group[queuedMsg]
	openRequests openRequests
	drain        drainState
	borrowedMsgs sync.Pool // of *borrowedMsg
	replyWaiters sync.Pool // of *replyWaiter
	timers       timers.Pool
}

// coreHandle lets package jetstream reach the core, and adds nothing to the API.
type coreHandle = core.Handle

// Connect connects to one of the servers in url, a comma-separated list of
// nats://, tls://, ws:// or wss:// URLs or bare hosts. A URL may carry
// user:password@ or token@. The empty string means [DefaultURL].
func Connect(url string, options ...Option) (*Conn, error) {
	return ConnectWithContext(context.Background(), url, options...)
}

// ConnectWithContext is [Connect], canceled when ctx ends. Once it has returned,
// ctx has no effect.
func ConnectWithContext(ctx context.Context, url string, options ...Option) (*Conn, error) {
	if ctx == nil {
		return nil, ErrInvalidContext
	}
	o := GetDefaultOptions()
	o.Url = url
	for _, option := range options {
		if option == nil {
			continue
		}
		if err := option(&o); err != nil {
			return nil, err
		}
	}
	return o.connect(ctx)
}

// Connect connects with these options.
func (o Options) Connect() (*Conn, error) { return o.connect(context.Background()) }

func (o Options) connect(ctx context.Context) (*Conn, error) {
	nc := &Conn{Opts: o.applyDefaults(), opts: o.applyDefaults(), closed: make(chan struct{})}
	if err := nc.opts.validate(); err != nil {
		return nil, err
	}
	urls, err := serverpool.Parse(append([]string{o.Url}, o.Servers...)...)
	if err == nil && len(urls) == 0 {
		urls, err = serverpool.Parse(DefaultURL)
	}
	if err != nil {
		return nil, err
	}
	nc.pool = serverpool.NewPool(urls, !o.NoRandomize, o.MaxReconnect)
	nc.events.init(&nc.opts)

	config := nc.newCoreConfig()
	conn, start, err := core.Dial(ctx, config)
	if err != nil {
		return nil, err
	}
	nc.core, nc.coreHandle = conn, core.NewHandle(conn)
	nc.queues.SplitBatch = splitBatch
	nc.dispatcher = &dispatcher{core: conn, workers: &nc.queues.Pool}
	nc.replySub = nc.newReplySub(config.InboxPrefix + "*")
	nc.middleware = nc.buildMiddlewareChains()
	start()
	return nc, nil
}

func (nc *Conn) newCoreConfig() core.Config {
	o := &nc.opts
	return core.Config{
		Pool: nc.pool, Dial: nc.dial, Workers: &nc.queues.Pool, Observer: (*observer)(nc), Reporter: (*observer)(nc),
		InboxPrefix:     nc.NewInbox() + ".",
		DiscoverServers: !o.IgnoreDiscoveredServers && o.InProcessServer == nil,
		Reconnect: core.ReconnectConfig{
			Enabled: o.AllowReconnect, RetryInitial: o.RetryOnFailedConnect, HasAttemptLimit: o.MaxReconnect >= 0,
			MaxWait: o.ReconnectWait, Jitter: o.ReconnectJitter, JitterTLS: o.ReconnectJitterTLS, UsesTLS: o.requiresTLS(),
			Delay: o.CustomReconnectDelayCB, ChooseServer: adaptServerChooser(o.ReconnectToServerCB),
		},
		NoEcho: o.NoEcho, MaxControlLine: o.MaxControlLine,
		WriteBufferSize: o.WriteBufferSize, ReconnectBufSize: o.ReconnectBufSize, FlusherTimeout: o.FlusherTimeout,
		PingInterval: o.PingInterval, MaxPingsOut: o.MaxPingsOut,
	}
}

// ForceReconnect closes the current server connection, once the server has
// confirmed all publishes or a second has passed, and reconnects. If the
// connection is already reconnecting, it skips the current delay. It does not
// wait for any of that.
func (nc *Conn) ForceReconnect() error { return nc.core.ForceReconnect() }

// Close ends the connection. It discards messages that are not yet in a handler,
// wakes every blocked call, and gives the server about a second to confirm all
// publishes. Those that remain unconfirmed are logged and reported by
// [Conn.LastError]. It does not wait for handlers; [Conn.Drain] does.
func (nc *Conn) Close() {
	if nc == nil {
		return
	}
	if nc.opts.NoCallbacksAfterClientClose {
		nc.events.isMuted.Store(true)
	}
	_ = nc.closeWithCause(nil) // It is logged.
	<-nc.closed
}

// closeWithCause closes the connection, unless closing has begun already. It
// returns an error for the publishes that were never sent.
func (nc *Conn) closeWithCause(cause error) (unsentErr error) {
	result, isFirst := nc.stop(cause, core.CloseTimeout)
	if !isFirst {
		return nil
	}
	if result.discardedCount > 0 {
		nc.events.log(slog.LevelWarn, nil, "nats: connection closed with pending messages; use Drain to handle them",
			"discarded", result.discardedCount)
	}
	if result.UnsentCount > 0 {
		unsentErr = &UnsentError{result.UnsentCount, ErrConnectionClosed}
	}
	lossErr := newLossError(result.Loss)
	// The ErrorHandler has had the earlier discards, but no Flush has returned them.
	discarded := nc.core.TotalLoss().Since(nc.core.LossBaseline())
	discarded.UnconfirmedCount = result.Loss.UnconfirmedCount
	lastErr := joinErrors(cause, joinErrors(newLossError(discarded), unsentErr))
	if lastErr != nil {
		nc.events.log(slog.LevelError, nil, "nats: connection closed", "error", lastErr)
	}
	nc.finishClose(result, lastErr, lossErr, unsentErr)
	return unsentErr
}

// closeResult is what a connection had not finished when it stopped.
type closeResult struct {
	core.CloseResult
	discardedCount int // received messages that were never delivered
}

// stop shuts every component down, giving the server up to timeout to confirm
// publishes. Only the first call has an effect, and its caller must then call
// finishClose.
func (nc *Conn) stop(cause error, timeout time.Duration) (result closeResult, isFirst bool) {
	if result.discardedCount, isFirst = nc.core.BeginClose(cause); !isFirst {
		return result, false
	}
	for _, sub := range nc.subs.rejectNew(ErrConnectionClosed) {
		count, _ := sub.close(ErrConnectionClosed)
		result.discardedCount += count
	}
	nc.replySub.close(ErrConnectionClosed)
	result.CloseResult = nc.core.Stop(timeout)
	return result, true
}

// finishClose notifies the status listeners and callbacks. The ErrorHandler gets
// each of errs that is not nil; they have been logged already.
func (nc *Conn) finishClose(result closeResult, lastErr error, errs ...error) {
	nc.events.flushLog()
	nc.core.FinishClose(lastErr)
	callbacks := nc.events.getCallbacks()
	for _, err := range errs {
		if err != nil && callbacks.onError != nil {
			nc.events.queueCallback(eventKey{Kind: err.Error()}, 0, func(int) { callbacks.onError(nc, nil, err) })
		}
	}
	if result.WasConnected {
		nc.queueConnErrHandler("closing", callbacks.onDisconnect, nil)
	}
	nc.queueConnHandler(closedEventKind, callbacks.onClosed)
	close(nc.closed)
}

// observer is a Conn as package core calls it. Being a type of its own, it keeps
// these methods out of the API. Package core documents them.
type observer Conn

func (o *observer) OnStatusChange(status core.Status) { o.events.notifyStatus(Status(status)) }

func (o *observer) OnConnect(isReconnect bool) {
	if isReconnect {
		(*Conn)(o).queueConnHandler("reconnected", o.events.getCallbacks().onReconnect)
	} else {
		(*Conn)(o).queueConnHandler("connected", o.opts.ConnectedCB)
	}
}

func (o *observer) OnDisconnect(cause error) {
	(*Conn)(o).queueConnErrHandler("disconnected", o.events.getCallbacks().onDisconnect, cause)
}

func (o *observer) OnReconnectError(err error) {
	(*Conn)(o).queueConnErrHandler("reconnect failed", o.opts.ReconnectErrCB, err)
}

func (o *observer) OnServersDiscovered() {
	(*Conn)(o).queueConnHandler("discovered", o.events.getCallbacks().onDiscovered)
}

func (o *observer) OnLameDuck() { (*Conn)(o).queueConnHandler("lame duck", o.opts.LameDuckModeHandler) }

func (o *observer) OnPublishLoss(loss writer.Loss) bool {
	isOpen := o.core.SetLastError(newLossError(loss))
	if isOpen {
		(*Conn)(o).reportLoss(loss)
	}
	return isOpen
}

func (o *observer) OnFatalError(err error) {
	if d := o.drain.get(); d != nil { // It handles the remaining messages, and then closes.
		d.cancelConfirmWait(err)
	} else {
		_ = (*Conn)(o).closeWithCause(err) // It is logged.
	}
}

func (o *observer) ReportError(err error) { (*Conn)(o).reportError(classifyError(err), nil, err) }

func (o *observer) Log(level slog.Level, message string, attrs ...any) {
	o.events.log(level, nil, message, attrs...)
}

func (o *observer) RunCallback(f func()) { o.events.queueFunc(f) }

func (o *observer) CallWithRecover(f func()) error { return o.events.callWithRecover(f) }
