package writer

import (
	"maps"
	"slices"
	"time"

	"github.com/mayfly-go/nats/internal/natserr"
	"github.com/mayfly-go/nats/internal/wire"
)

// One goroutine moves a Writer from transport to transport: Attach, optionally
// Finish, Detach, and so on until Close.

// SubscriptionChanges is what a new transport must get before any publish.
type SubscriptionChanges struct {
	Subscribe   []wire.Sub
	Unsubscribe []uint64
}

// Attach starts writing to transport: first changes, then the buffered publishes.
// It drops and counts those for which the server would close the connection.
func (w *Writer) Attach(transport Transport, info *wire.Info, changes SubscriptionChanges) Loss {
	w.SetServerInfo(info)
	w.mu.Lock()
	buffered := w.takeChunks()
	w.transport, w.isAttached, w.blockWhenFull = transport, true, true
	for _, sid := range changes.Unsubscribe {
		w.appendUnsub(sid, 0)
	}
	for _, sub := range changes.Subscribe {
		w.appendSub(sub)
	}
	w.startReorderDelay(info.ID, transport.HandshakeDuration())
	overLimitCount, _ := w.requeuePublishes(buffered)
	loss := Loss{OverLimitCount: overLimitCount}
	failed := w.failDetachedWaiters(loss)
	for _, waiter := range w.takeDetachedWaiters() {
		w.appendPing(ping{waiter: waiter})
	}
	w.updateAdmission()
	w.wakeWriteLoop()
	w.mu.Unlock()
	completeWaiters(failed, loss)
	return loss
}

// Finish queues the attached transport's last frames: UNSUBs, and a PING whose
// PONG calls done. Later publishes wait for the next transport. None comes between
// those frames, where the connection's own subscriptions would miss it.
func (w *Writer) Finish(unsubscribe []uint64, done func(error)) {
	w.queueControlFrames(func() {
		for _, sid := range unsubscribe {
			w.appendUnsub(sid, 0)
		}
		w.appendPing(ping{waiter: &PingWaiter{done: done}})
		w.tail.isLast = true
		w.sealChunk()
	})
}

// Detach stops using the attached transport, which must be closed or have
// confirmed Finish. It keeps the publishes that were not completely written, and
// counts those that were but are unconfirmed. If isNextReady, publishers continue
// to be treated as connected.
func (w *Writer) Detach(isNextReady bool) Loss {
	w.mu.Lock()
	w.transport = nil
	for w.isWriting {
		w.tokenReleased.Wait()
	}
	w.isAttached, w.blockWhenFull = false, isNextReady
	unconfirmedCount := int(w.queuedCount - w.confirmedCount)
	_, recalledCount := w.requeuePublishes(w.takeChunks())
	loss := Loss{UnconfirmedCount: unconfirmedCount - int(w.queuedCount) - recalledCount}
	w.reorder.unconfirmedCount = loss.UnconfirmedCount

	var interrupted []*PingWaiter
	for w.pings.Len() > 0 {
		switch waiter := w.pings.Pop().waiter; {
		case waiter == nil || waiter.isCanceled:
		case waiter.kind == PingRoundTrip:
			interrupted = append(interrupted, waiter)
		default:
			w.addDetachedWaiter(waiter)
		}
	}
	failed := w.failDetachedWaiters(loss)
	w.updateAdmission()
	w.mu.Unlock()

	completeWaiters(interrupted, natserr.ErrDisconnected)
	completeWaiters(failed, loss)
	return loss
}

// Close ends a detached Writer, and returns how many publishes it never sent.
func (w *Writer) Close() (unsentCount int) {
	w.RejectPublishes(natserr.ErrConnectionClosed)
	w.mu.Lock()
	w.isClosed = true
	if w.recalled.count() > 0 {
		w.requeuePublishes(w.takeChunks())
	}
	unsentCount = int(w.queuedCount)
	w.takeChunks()
	waiters := w.takeDetachedWaiters()
	for _, timer := range []*time.Timer{w.confirmTimer, w.lingerTimer, w.reorder.timer} {
		if timer != nil {
			timer.Stop()
		}
	}
	close(w.writeToken)
	w.mu.Unlock()
	completeWaiters(waiters, natserr.ErrConnectionClosed)
	return unsentCount
}

// takeChunks empties the queue, and returns the first of its chunks.
func (w *Writer) takeChunks() *chunk {
	first := w.head
	w.head, w.tail, w.openChunk = nil, nil, nil
	w.unsentBytes, w.lingerBytes, w.bytesSincePing = 0, 0, 0
	w.queuedCount, w.pingedCount, w.confirmedCount = 0, 0, 0
	return first
}

// requeuePublishes queues the publishes that were not completely written from c
// and the chunks after it. It returns how many it dropped instead, and why.
func (w *Writer) requeuePublishes(c *chunk) (overLimitCount, recalledCount int) {
	for c != nil {
		for end := 0; end < len(c.frames); {
			info := wire.MeasureFrame(c.frames[end:])
			frame := c.frames[end : end+info.Len]
			switch end += info.Len; {
			case !info.IsPublish || end <= c.sentBytes:
			case w.recalled.contains(frame):
				recalledCount++
			case w.isAttached && (info.BodyLen > w.maxPayload || info.HasHeaders && w.rejectHeaders):
				overLimitCount++
			default:
				target := w.reserveSpace(info.Len)
				w.commitFrames(target, append(target.frames, frame...))
				w.queuedCount++
			}
		}
		next := c.next
		c.release()
		c = next
	}
	w.recalled = recallSet{}
	return overLimitCount, recalledCount
}

// failDetachedWaiters records loss, if any, and returns the waiters that it fails.
func (w *Writer) failDetachedWaiters(loss Loss) []*PingWaiter {
	if loss == (Loss{}) {
		return nil
	}
	w.recordLoss(loss)
	return w.takeDetachedWaiters()
}

func (w *Writer) takeDetachedWaiters() []*PingWaiter {
	waiters := slices.Collect(maps.Keys(w.detachedWaiters))
	w.detachedWaiters = nil
	return waiters
}

func completeWaiters(waiters []*PingWaiter, err error) {
	for _, waiter := range waiters {
		waiter.done(err)
	}
}
