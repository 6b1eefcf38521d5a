package consume

import (
	"cmp"
	"context"
	"slices"
)

// Stop ends r, cancels its handlers' contexts and returns its queue to the
// server. Handlers still get the deliveries that the server would not redeliver.
func (r *Reader) Stop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stop(nil)
	r.advance()
}

// Drain ends r once the application has had the deliveries already requested.
func (r *Reader) Drain() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.end(draining, nil)
	r.advance()
}

// end moves on to the given phase. Err is the cause, if r was running until now.
func (r *Reader) end(next phase, err error) {
	if r.phase >= next {
		return
	}
	wasRunning := r.phase == running
	r.phase = next
	if !wasRunning {
		return
	}
	r.err = err
	r.isEnding.Store(true)
	r.recovery.cancelCheck()
	if r.cursor != nil {
		// A Batch is likely to be followed by another, which can use the same consumer.
		r.cursor.release(r, r.config.Batch != nil && !r.source.isExpecting())
	}
	if !r.mustCloseGracefully() {
		r.closeInbox()
	}
	r.closeBlockedKeys()
	if err != nil {
		r.config.Observer.OnEnd(err)
	}
}

func (r *Reader) stop(err error) {
	r.end(rejecting, err)
	if r.config.Batch != nil { // Its deliveries stay in its channel.
		return
	}
	r.returnQueued(r.config.Handler == nil)
	for _, kq := range r.queue.keys {
		kq.isClosed = true
	}
	if r.cancelStop != nil {
		r.cancelStop()
	}
}

// fail ends r with err. Deliveries that need no ack remain for the application.
func (r *Reader) fail(err error) {
	if r.needsAcks {
		r.stop(err)
	} else {
		r.end(rejecting, err)
	}
}

// isReturnable reports whether a later reader gets d if this one does not handle it.
func (r *Reader) isReturnable(d *Delivery) bool { return r.cursor != nil || r.canRedeliver(d) }

// addReturned sets deliveries aside for flushReturned. No ack may cover them meanwhile.
func (r *Reader) addReturned(deliveries ...*Delivery) {
	r.returned = append(r.returned, deliveries...)
	if r.ackAll != nil {
		for _, d := range deliveries {
			r.ackAll.hold(d)
		}
	}
}

// returnQueued returns the queue to the server. Unless isForced, it keeps what
// would then be lost.
func (r *Reader) returnQueued(isForced bool) {
	removed := r.queue.removeFunc(func(_ *keyQueue, d *Delivery) bool { return isForced || r.isReturnable(d) })
	r.addReturned(removed...)
}

// trimDrain returns the end of an adaptive prefetch that the application has
// become too slow to finish in prefetchDuration.
func (r *Reader) trimDrain() {
	if r.phase != draining || r.config.MaxMsgs > 0 || r.config.Batch != nil {
		return
	}
	keptCount := r.config.Workers + r.window.measure()
	if r.queue.msgCount <= 2*keptCount {
		return
	}
	var streamSeqs []uint64
	for _, d := range r.queue.all() {
		streamSeqs = append(streamSeqs, d.streamSeq)
	}
	slices.Sort(streamSeqs)
	r.addReturned(r.queue.removeFunc(func(kq *keyQueue, d *Delivery) bool {
		isReturned := d.streamSeq >= streamSeqs[keptCount] && r.isReturnable(d)
		if isReturned && kq != nil {
			kq.isClosed = true
		}
		return isReturned
	})...)
	r.end(rejecting, nil) // What is in transit must not overtake them.
}

// closeBlockedKeys keeps retries and slow keys from delaying the end of r.
func (r *Reader) closeBlockedKeys() {
	for _, kq := range r.queue.keys {
		kq.isClosed = kq.isClosed || kq.isBlocked && r.needsAcks
		if kq.retryTimer != nil {
			kq.retryTimer.Reset(0) // for a dead letter that cannot be returned
		}
	}
	removed := r.queue.removeFunc(func(kq *keyQueue, d *Delivery) bool { return kq != nil && kq.isClosed && r.isReturnable(d) })
	r.addReturned(removed...)
}

// flushReturned naks r.returned once the server cannot redeliver them to r. The
// server redelivers in the order of the naks, so with OrderBy they wait until
// none with a lower sequence can follow.
func (r *Reader) flushReturned() {
	mustKeepOrder := r.config.OrderBy != nil && r.needsAcks && r.phase != running && !r.isConnClosed
	if r.inboxes.current != nil || mustKeepOrder && (r.inboxes.drainingCount > 0 || r.countUnfinished() > 0) {
		return
	}
	slices.SortFunc(r.returned, func(a, b *Delivery) int { return cmp.Compare(a.streamSeq, b.streamSeq) })
	var streamSeqs []uint64 // of those that the server will not redeliver
	redeliverable := slices.DeleteFunc(r.returned, func(d *Delivery) bool {
		if r.noteUnhandled(d, 0); r.canRedeliver(d) {
			return false
		}
		streamSeqs = append(streamSeqs, d.streamSeq)
		return true
	})
	r.returned = nil
	if mustKeepOrder && len(redeliverable) > 0 && !r.recovery.isOffline {
		r.orderedNakCount++
		go r.nakInOrder(redeliverable)
	} else {
		for _, d := range redeliverable {
			_ = r.nak(d, 0) // If it fails, the server redelivers after AckWait.
		}
	}
	if len(streamSeqs) > 0 && (r.cursor == nil || !r.cursor.rewind(r, streamSeqs)) {
		r.config.Observer.OnAbandoned(streamSeqs)
	}
}

// nakInOrder naks deliveries so that the next reader gets them in that order, and
// before any other message. It runs without the lock. What fails is redelivered after AckWait.
func (r *Reader) nakInOrder(deliveries []*Delivery) {
	ctx, api := context.Background(), r.consumer.API
	// This makes the server discard the pull of a closed inbox. Otherwise it would
	// offer that pull the first redelivery, and then move it behind the others.
	_, _, _ = api.GetAckState(ctx)
	for i, d := range deliveries {
		_ = d.changeState(nakked, func() error {
			if i < len(deliveries)-1 {
				return r.consumer.send(d.Reply, "", nakBody)
			}
			return api.Request(ctx, d.Reply, nakBody) // The reply shows that all are processed.
		})
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.orderedNakCount--
	r.advance()
}

// isSourceClosed reports whether the queue will get no more deliveries.
func (r *Reader) isSourceClosed() bool {
	return r.phase >= rejecting || r.phase == draining && r.inboxes.isEmpty()
}

// advanceEnd finishes r if nothing remains to wait for.
func (r *Reader) advanceEnd() {
	if r.inboxes.current != nil {
		// Naks join the end of the server's redelivery queue, so to keep their order it must be empty.
		if r.config.OrderBy != nil && r.err == nil && (len(r.returned) > 0 || r.stopCtx.Err() != nil) {
			r.source.collectRedeliveries()
		}
		if r.source.isExpecting() {
			r.closeInboxWhenIdle()
		} else {
			r.closeInbox()
			r.flushReturned()
		}
	}
	if r.config.Batch != nil && r.isSourceClosed() {
		r.closeBatch()
	}
	if r.inboxes.isEmpty() && len(r.returned)+r.orderedNakCount == 0 && r.isApplicationDone() {
		r.finish()
	}
}

func (r *Reader) isApplicationDone() bool {
	if r.config.Handler != nil {
		return r.queue.msgCount == 0 && len(r.workers.active) == 0
	}
	if !r.needsAcks { // Next can still return the queue.
		return true
	}
	r.tracker.finalCount.Store(uint64(r.acceptedCount))
	r.syncWithBatch()
	r.pruneTaken()
	return r.queue.msgCount == 0 && r.tracker.taken.len() == 0
}

func (r *Reader) finish() {
	r.phase = finished
	r.tracker.stop()
	r.recovery.stopWatchdog()
	r.hasBacklog.Store(false)
	if r.ackAll != nil {
		r.ackAll.flush()
	}
	if r.cancelClose != nil {
		r.cancelClose()
	}
	if !r.isConnDraining || r.isConnClosed { // Otherwise handleConnClose has an end to report.
		r.unwatch()
	}
	r.leaveDrain()
	close(r.done)
}

func (r *Reader) leaveDrain() {
	if r.releaseDrain != nil {
		r.releaseDrain()
		r.releaseDrain = nil
	}
}

func (r *Reader) onCountUnhandled() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.syncWithBatch()
	return r.queue.msgCount
}

// handleConnDrain applies Config.Drain. The Observer learns of the end only when
// the connection closes, since an application may exit on that report.
func (r *Reader) handleConnDrain() {
	if r.config.Drain == DrainFinish && r.phase != finished {
		wasRunning := r.phase == running
		r.isConnDraining = true
		r.end(draining, nil)
		if wasRunning && r.config.Batch == nil {
			r.err, r.isEndDeferred = ErrConnectionClosed, true
		}
	}
}

func (r *Reader) handleConnClose() {
	if r.isConnClosed {
		return
	}
	r.isConnClosed = true
	r.unwatch()
	if r.isEndDeferred {
		r.config.Observer.OnEnd(r.err)
	}
	if r.phase == finished {
		return
	}
	r.end(rejecting, ErrConnectionClosed)
	r.closeInbox()
	r.inboxes.drainingCount = 0
	r.tracker.taken = fifo[*Delivery]{}
	if r.ackAll != nil {
		r.ackAll.flush()
	}
	switch {
	case r.config.Batch != nil:
		r.queue = queue{}
	case r.config.Handler != nil:
		r.returnQueued(true)
		r.cancelClose()
	case r.needsAcks:
		r.returnQueued(true)
	}
}
