package consume

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/mayfly-go/nats"
)

// minDeadLetterDelay keeps a RetryBackoff of zero from retrying a dead letter in a tight loop.
const minDeadLetterDelay = 100 * time.Millisecond

// handleFailure reports err, and decides what becomes of the worker's delivery.
// IsCanceled means that the handler's context had ended, so the message may not be at fault.
func (w *worker) handleFailure(err error, isCanceled bool) {
	r, d := w.reader, w.delivery
	isPermanent := r.config.AutoAck && w.isPermanent(err)
	if !isPermanent {
		r.refreshMaxDeliver()
	}
	f := Failure{Err: err, Attempts: uint64(d.deliveryCount)}
	if w.key != nil {
		f.Attempts += uint64(w.key.retryCount)
	}
	switch state := d.state.Load(); {
	case state == nakked && !r.canRedeliver(d) && r.config.AutoAck:
		f.IsFinal = true
		w.terminate(f)
		return
	case state != unsettled: // The handler has settled it.
		f.IsFinal = state != nakked || !r.canRedeliver(d)
	case !r.config.AutoAck:
		f.IsFinal = !r.canRedeliver(d)
		r.noteUnhandled(d, 0)
	case isCanceled && !isPermanent && r.isReturnable(d):
		w.returnDelivery()
	case isPermanent || !r.needsAcks || !r.hasAttemptsLeft(f.Attempts):
		f.IsFinal = true
		w.terminate(f)
		return
	case w.key == nil:
		r.reportAckError(r.nak(d, r.getRetryDelay(f.Attempts)))
	case r.phase != running:
		w.returnDelivery()
	default:
		w.retryLater(r.getRetryDelay(f.Attempts))
	}
	r.config.Observer.OnFailure(d, f)
}

// isPermanent releases the lock, since the methods of err are user code.
func (w *worker) isPermanent(err error) bool {
	r := w.reader
	r.mu.Unlock()
	defer r.mu.Lock()
	defer r.recoverPanic(&err)
	return r.config.IsPermanent(err)
}

func (r *Reader) getRetryDelay(attemptCount uint64) time.Duration {
	return r.config.RetryBackoff.Delay(int(min(attemptCount, math.MaxInt32)))
}

// returnDelivery returns the worker's delivery to the server, with the rest of its key.
func (w *worker) returnDelivery() {
	r := w.reader
	r.addReturned(w.delivery)
	if w.key != nil {
		w.key.isClosed = true
		r.closeBlockedKeys()
	}
}

// retryLater makes the worker's delivery the first of its key, and blocks the key for delay.
func (w *worker) retryLater(delay time.Duration) {
	r, kq := w.reader, w.key
	w.key = nil // release must not unblock it
	r.queue.setBlocked(kq, true)
	r.holdInKey(kq, 0, w.delivery)
	kq.retryCount++
	var timer *time.Timer
	timer = time.AfterFunc(delay, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if kq.retryTimer == timer {
			kq.retryTimer = nil
			r.queue.releaseKey(kq)
			r.advance()
		}
	})
	kq.retryTimer = timer
}

// terminate stores the dead letter of a final failure, and only then terminates
// the delivery. If storing fails, the delivery waits for another attempt.
func (w *worker) terminate(f Failure) {
	r, d := w.reader, w.delivery
	if w.key == nil || w.key.finalFailure == nil {
		r.config.Observer.OnFailure(d, f)
	}
	err := w.storeAndTerminate(f)
	if err == nil {
		if r.config.StoreDeadLetter != nil {
			r.deadLetteredCount++
		}
		return
	}
	r.config.Observer.OnFailure(d, Failure{Err: fmt.Errorf("nats: storing the dead letter: %w", err), Attempts: f.Attempts})
	if r.phase != running {
		w.returnDelivery()
		return
	}
	if w.key == nil {
		w.key = r.queue.addKey(key{delivery: d})
	}
	w.key.finalFailure = &f
	w.retryLater(max(r.getRetryDelay(uint64(w.key.retryCount)+1), minDeadLetterDelay))
}

func (w *worker) storeAndTerminate(f Failure) (err error) {
	r := w.reader
	r.mu.Unlock()
	defer r.mu.Lock()
	defer r.recoverPanic(&err)
	if store := r.config.StoreDeadLetter; store != nil {
		if err := store(r.closeCtx, w.delivery, f); err != nil {
			return err
		}
	}
	r.reportAckError(w.delivery.Term(""))
	return nil
}

// reportAckError needs no lock. A handler may settle its own delivery, and the
// connection reports its own end.
func (r *Reader) reportAckError(err error) {
	if err != nil && err != ErrAlreadyAcked && !errors.Is(err, nats.ErrConnectionClosed) {
		r.config.Observer.OnWarning(err)
	}
}
