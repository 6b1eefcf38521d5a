package writer

import (
	"time"

	"github.com/mayfly-go/nats/internal/natserr"
	"github.com/mayfly-go/nats/internal/timers"
	"github.com/mayfly-go/nats/internal/wire"
)

// confirmDelay is how soon after a write a PING confirms its publishes.
const confirmDelay = 20 * time.Millisecond

// A ping is a PING whose PONG has not arrived. PONGs carry no ID; they arrive in order.
type ping struct {
	coveredCount uint64      // the publishes queued before it
	sid          uint64      // the SUB just before it, if any
	waiter       *PingWaiter // nil if nobody waits
}

// PingKind selects what a PING's result means when the transport fails.
type PingKind uint8

const (
	// PingRoundTrip concerns only the attached transport. Without one, or if it
	// fails, the result is natserr.ErrDisconnected.
	PingRoundTrip PingKind = iota
	// PingDelivery asks whether earlier publishes reached a server. It waits for the
	// next transport if necessary, and its result is a Loss if any were lost meanwhile.
	PingDelivery
	// PingFlush is PingDelivery, and also returns denials and any Loss since the
	// previous PingFlush.
	PingFlush
)

// PingWaiter waits for a PONG.
type PingWaiter struct {
	kind PingKind
	done func(error)

	// Writer.mu guards these.
	initialDeniedCount int
	isCanceled         bool
}

// Ping queues a PING and calls done, once, with the result. Done may run on any
// goroutine, including the caller's, and must not block.
func (w *Writer) Ping(kind PingKind, done func(error)) *PingWaiter {
	waiter := &PingWaiter{kind: kind, done: done}
	if err := w.addWaiter(waiter); err != nil {
		done(err)
	}
	return waiter
}

func (w *Writer) addWaiter(waiter *PingWaiter) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	waiter.initialDeniedCount = w.totalLoss.DeniedCount
	switch {
	case w.isClosed:
		return natserr.ErrConnectionClosed
	case waiter.kind == PingFlush && w.unreportedLoss != Loss{}:
		loss := w.unreportedLoss
		w.unreportedLoss = Loss{}
		return loss
	case w.isAttached:
		w.appendPing(ping{waiter: waiter})
		w.wakeWriteLoop()
	case waiter.kind == PingRoundTrip:
		return natserr.ErrDisconnected
	default:
		w.addDetachedWaiter(waiter)
	}
	return nil
}

func (w *Writer) addDetachedWaiter(waiter *PingWaiter) {
	if w.detachedWaiters == nil {
		w.detachedWaiters = make(map[*PingWaiter]struct{})
	}
	w.detachedWaiters[waiter] = struct{}{}
}

// CancelPing marks the result of waiter as no longer needed.
func (w *Writer) CancelPing(waiter *PingWaiter) {
	w.mu.Lock()
	defer w.mu.Unlock()
	waiter.isCanceled = true
	delete(w.detachedWaiters, waiter)
}

func (w *Writer) appendPing(p ping) {
	w.bytesSincePing = 0 // first, or a new chunk for this PING could add another
	w.appendFrame(wire.Ping)
	p.coveredCount, w.pingedCount = w.queuedCount, w.queuedCount
	w.pings.Push(p)
}

// HandlePong records a PONG from the attached transport.
func (w *Writer) HandlePong() {
	var p ping
	var err error
	w.mu.Lock()
	if w.pings.Len() > 0 {
		p = w.pings.Pop()
		w.confirmedCount = p.coveredCount
	}
	if p.waiter != nil {
		err = w.takeDenials(p.waiter)
	}
	w.mu.Unlock()
	if p.waiter != nil {
		p.waiter.done(err)
	}
}

// OldestUnconfirmedSub returns the sid of the only SUB that an error arriving now
// can refer to, or zero. IsOnlyCause means that no publish can have caused it instead.
func (w *Writer) OldestUnconfirmedSub() (sid uint64, isOnlyCause bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.pings.Len() == 0 {
		return 0, false
	}
	p := w.pings.Front()
	return p.sid, p.coveredCount == w.confirmedCount
}

// UnconfirmedCount is the number of accepted publishes that are neither confirmed
// nor counted in TotalLoss.
func (w *Writer) UnconfirmedCount() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.isAttached && w.recalled.count() > 0 {
		w.requeuePublishes(w.takeChunks())
	}
	return int(w.queuedCount - w.confirmedCount)
}

// scheduleConfirm ensures that a PING will cover what has been written.
func (w *Writer) scheduleConfirm() {
	if w.isConfirmScheduled || w.pingedCount == w.queuedCount {
		return
	}
	w.isConfirmScheduled = true
	timers.Rearm(&w.confirmTimer, confirmDelay, w.onConfirmTimer)
}

func (w *Writer) onConfirmTimer() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.isConfirmScheduled = false
	if w.isAttached && w.pingedCount != w.queuedCount {
		w.appendPing(ping{})
		w.wakeWriteLoop()
	}
}
