package nats

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/mayfly-go/nats/internal/writer"
)

const (
	// lastMsgDelay is how long the application may still publish after NextMsg has
	// returned its last message. A drain cannot observe the end of that work,
	// unless the message is a request.
	lastMsgDelay = 250 * time.Millisecond
	// expiredDrainCloseTimeout is how long a drain that has timed out still gives
	// the server to confirm the last publishes.
	expiredDrainCloseTimeout = 100 * time.Millisecond
)

// Drain ends the connection without losing work: it unsubscribes at the server,
// lets handlers finish every received message, has the server confirm every
// publish, and closes. Handlers may publish and request meanwhile, and it
// continues through an outage.
//
// It returns when that is done, so "defer nc.Drain()" is correct. The result is
// nil, an [*UnconfirmedError] if a server connection failed meanwhile, an
// [*UnsentError] if reconnecting failed, or a [*DrainError] at [DrainTimeout].
// Like [Conn.Flush], it also fails if an earlier publish is known to be discarded.
//
// It never waits for its own caller. From a handler, it starts the drain and
// returns nil. If messages are waiting for NextMsg, or a request that NextMsg
// returned is unanswered, it returns once all else is done; the connection
// closes when those are done too.
func (nc *Conn) Drain() error { return nc.DrainWithContext(context.Background()) }

// DrainWithContext is [Conn.Drain], which is aborted if ctx ends before it
// returns. A deadline in ctx replaces [DrainTimeout]. A call with a handler's
// context counts as a call from that handler, on any goroutine.
func (nc *Conn) DrainWithContext(ctx context.Context) error {
	switch {
	case nc == nil:
		return ErrInvalidConnection
	case ctx == nil:
		return ErrInvalidContext
	case nc.IsClosed():
		return ErrConnectionClosed
	}
	d, isNew := nc.drain.getOrCreate()
	if isNew {
		nc.startDrain(ctx, d)
	}
	if nc.core.IsCalledFromHandler(ctx) {
		return nil
	}
	select {
	case <-d.resultReady:
	case <-ctx.Done():
		d.abort(ctx.Err())
		<-d.resultReady
	}
	return d.result
}

// getDrainDeadline returns when a drain with ctx times out, and the cause to report then.
func (nc *Conn) getDrainDeadline(ctx context.Context) (deadline time.Time, cause error) {
	if deadline, ok := ctx.Deadline(); ok {
		return deadline, context.DeadlineExceeded
	}
	return time.Now().Add(nc.opts.DrainTimeout), ErrDrainTimeout
}

// drainState holds a connection's one drain. The zero value is ready.
type drainState struct {
	mu      sync.Mutex
	current *connDrain
}

func (st *drainState) get() *connDrain {
	st.mu.Lock()
	defer st.mu.Unlock()
	return st.current
}

func (st *drainState) getOrCreate() (d *connDrain, isNew bool) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if isNew = st.current == nil; isNew {
		d = &connDrain{resultReady: make(chan struct{})}
		// The drain can outlive the call that starts it, and so its context.
		d.ctx, d.abort = context.WithCancelCause(context.Background())
		d.confirmCtx, d.cancelConfirmWait = context.WithCancelCause(d.ctx)
		st.current = d
	}
	return st.current, isNew
}

// connDrain is the progress of Conn.Drain.
type connDrain struct {
	// Ctx ends at the deadline. ConfirmCtx ends then too, or earlier if the
	// connection cannot reconnect.
	ctx, confirmCtx          context.Context
	abort, cancelConfirmWait context.CancelCauseFunc

	// These describe the connection as the drain began.
	subs              []*Subscription
	initialLoss       writer.Loss
	initialTakenCount int64

	resultOnce  sync.Once
	resultReady chan struct{} // closed once result is set
	result      error
}

func (d *connDrain) setResult(result error) {
	d.resultOnce.Do(func() {
		d.result = result
		close(d.resultReady)
	})
}

// startDrain starts the drain's goroutine, which exits once the connection is closed.
func (nc *Conn) startDrain(ctx context.Context, d *connDrain) {
	d.initialLoss = nc.core.LossBaseline()
	d.subs = nc.subs.rejectNew(ErrConnectionDraining)
	d.initialTakenCount = countTakenMsgs(d.subs)
	nc.core.BeginDrain()
	sealed := nc.drainSubs(d.subs...)
	deadline, timeoutErr := nc.getDrainDeadline(ctx)
	timer := time.AfterFunc(time.Until(deadline), func() { d.abort(timeoutErr) })
	go func() {
		defer timer.Stop()
		if !nc.waitInDrain(d, sealed) || !nc.finishDrainWork(d) {
			d.setResult(nc.abortDrain(d))
			return
		}
		var reconnectErr error
		if d.ctx.Err() == nil {
			reconnectErr = context.Cause(d.confirmCtx)
		}
		unsentErr := nc.closeWithCause(reconnectErr)
		d.setResult(joinErrors(nc.getDrainLoss(d), unsentErr))
	}()
}

// finishDrainWork runs the stages of a drain that follow its last received
// message. Like the other steps, it reports false if the drain timed out or the
// connection closed.
func (nc *Conn) finishDrainWork(d *connDrain) bool {
	hasHandler := func(s *Subscription) bool { return s.Type() != SyncSubscription }
	if !nc.waitForSubs(d, hasHandler) || !nc.waitForInflight(d) {
		return false
	}
	if slices.ContainsFunc(d.subs, (*Subscription).IsValid) || nc.openRequests.notifyWhenEmpty() != nil {
		// The caller of Drain may be the one to take those messages, or to reply.
		if !nc.confirmPublishes(d) {
			return false
		}
		d.setResult(nc.getDrainLoss(d))
		if !nc.waitForSubs(d, (*Subscription).IsValid) {
			return false
		}
	}
	if countTakenMsgs(d.subs) > d.initialTakenCount {
		delay, cancel := context.WithTimeout(d.ctx, lastMsgDelay)
		defer cancel()
		nc.waitInDrain(d, delay.Done())
	}
	// A request may need no reply, so the deadline here is not a failure.
	if answered := nc.openRequests.notifyWhenEmpty(); answered != nil && !nc.waitInDrain(d, answered) {
		return !nc.IsClosed()
	}
	if d.ctx.Err() == nil && !nc.waitForInflight(d) {
		return false
	}
	nc.core.BeginDrainPublishes()
	return nc.confirmPublishes(d)
}

// countTakenMsgs counts the messages that NextMsg has returned.
func countTakenMsgs(subs []*Subscription) (total int64) {
	for _, s := range subs {
		if s.Type() == SyncSubscription {
			total += s.queue.Stats().Delivered
		}
	}
	return total
}

func (nc *Conn) waitInDrain(d *connDrain, done <-chan struct{}) bool {
	select {
	case <-done:
		return !nc.IsClosed()
	case <-d.ctx.Done():
	case <-nc.core.Closing():
	}
	return false
}

// waitForSubs waits until the selected subscriptions have finished.
func (nc *Conn) waitForSubs(d *connDrain, isSelected func(*Subscription) bool) bool {
	return !slices.ContainsFunc(d.subs, func(s *Subscription) bool {
		return isSelected(s) && !nc.waitInDrain(d, s.lifecycle.getFinished())
	})
}

// waitForInflight waits for JetStream's readers, and then for its async publishes.
func (nc *Conn) waitForInflight(d *connDrain) bool {
	if !nc.waitInDrain(d, nc.core.ReadersDone()) {
		return false
	}
	nc.core.SetHandlersDrained(true)
	defer nc.core.SetHandlersDrained(false)
	select {
	case <-nc.core.InflightDone():
	case <-d.confirmCtx.Done():
	case <-nc.core.Closing():
	}
	return d.ctx.Err() == nil && !nc.IsClosed()
}

// confirmPublishes waits until each publish so far is confirmed or lost, or the
// connection cannot reconnect.
func (nc *Conn) confirmPublishes(d *connDrain) bool {
	for nc.core.UnconfirmedCount() > 0 && nc.core.Ping(d.confirmCtx, writer.PingDelivery) != nil {
		if d.confirmCtx.Err() != nil || nc.IsClosed() {
			return d.ctx.Err() == nil && !nc.IsClosed()
		}
	}
	return true
}

// getDrainLoss describes the publishes lost since d began, and earlier
// discards that no Flush has returned.
func (nc *Conn) getDrainLoss(d *connDrain) error {
	return newLossError(nc.core.TotalLoss().Since(d.initialLoss))
}

// abortDrain closes the connection with work unfinished, and says how much.
func (nc *Conn) abortDrain(d *connDrain) error {
	result, isFirst := nc.stop(ErrDrainTimeout, expiredDrainCloseTimeout)
	if !isFirst {
		<-nc.closed
		return ErrConnectionClosed
	}
	loss := nc.core.TotalLoss().Since(d.initialLoss)
	err := newDrainError(result.discardedCount, result.UnsentCount+loss.UnconfirmedCount+loss.OverLimitCount, context.Cause(d.ctx))
	nc.events.log(slog.LevelError, nil, "nats: drain timed out", "error", err)
	nc.finishClose(result, ErrDrainTimeout, ErrDrainTimeout)
	return err
}

func newDrainError(msgCount, publishCount int, cause error) error {
	err := &DrainError{Messages: msgCount, Publishes: publishCount}
	if !errors.Is(cause, ErrDrainTimeout) {
		err.contextErr = cause
	}
	return err
}
