package consume

import (
	"sync/atomic"
	"time"

	"github.com/mayfly-go/nats/internal/timers"
)

const (
	// maxTickInterval bounds the resolution of a tracker's clock.
	maxTickInterval = 250 * time.Millisecond
	// drainIdleTimeout is how long a drain of the connection waits for an application
	// that takes its own messages and makes no progress. It may be the caller of Drain.
	drainIdleTimeout = 5 * time.Second
)

// tracker keeps the ack deadlines of a reader's deliveries from passing, while the
// application makes progress. Its clock ticks at least ten times in each AckWait,
// and only while there are deliveries, so one that passes through between two
// ticks costs no clock read and no traffic.
type tracker struct {
	ackWait   time.Duration // zero if the consumer takes no acks
	interval  time.Duration
	epoch     time.Time
	now       instant // as of the last tick
	timer     *time.Timer
	isTicking bool

	progressedAt instant
	hasProgress  atomic.Bool   // an ack since the last tick; set without Reader.mu
	finalCount   atomic.Uint64 // Reader.acceptedCount, once the reader is ending
	// isStalled means that the application seems hung, so other readers get its queue.
	isStalled         bool
	isExtensionDenied bool
	// taken is the deliveries from Next or a Batch, starting with the oldest that is
	// neither settled nor expired. A drain of the connection waits for their acks.
	taken fifo[*Delivery]
}

// instant is milliseconds since tracker.epoch. It may wrap around.
type instant uint32

func (t *tracker) init(ackWait time.Duration) {
	t.ackWait, t.interval, t.epoch = ackWait, maxTickInterval, time.Now()
	if ackWait > 0 {
		t.interval = min(max(ackWait/10, time.Millisecond), maxTickInterval)
	}
}

func (t *tracker) readClock() { t.now = instant(time.Since(t.epoch).Milliseconds()) }

func (t *tracker) since(i instant) time.Duration { return time.Duration(t.now-i) * time.Millisecond }

func (t *tracker) stop() {
	if t.timer != nil {
		t.timer.Stop()
	}
	t.taken = fifo[*Delivery]{} // A delivery that the application keeps refers to its reader.
}

func (r *Reader) startTicking() {
	if t := &r.tracker; !t.isTicking && (r.needsAcks || r.config.OrderBy != nil) {
		t.isTicking = true
		t.readClock()
		t.progressedAt = t.now
		timers.Rearm(&t.timer, t.interval, r.onTick)
	}
}

func (r *Reader) noteProgress() { r.tracker.progressedAt, r.tracker.isStalled = r.tracker.now, false }

// noteTaken is called as the application gets d, with nearly all of its AckWait left.
func (r *Reader) noteTaken(d *Delivery) {
	t := &r.tracker
	r.noteProgress()
	if d.extendedAt != t.now {
		r.extend(d, t.ackWait/10)
	}
	if r.config.Handler == nil && r.needsAcks {
		r.pruneTaken()
		t.taken.push(d)
	}
}

// onSettled is called when the application has settled a delivery from Next or a Batch.
func (r *Reader) onSettled() {
	if t := &r.tracker; !t.hasProgress.Load() {
		t.hasProgress.Store(true)
	}
	settledCount := r.settledCounts[acked].Load() + r.settledCounts[nakked].Load() + r.settledCounts[terminated].Load()
	if r.isEnding.Load() && (r.ackAll != nil || settledCount >= r.tracker.finalCount.Load()) { // Otherwise the next tick is soon enough.
		r.onAdvance()
	}
}

func (r *Reader) pruneTaken() {
	for taken := &r.tracker.taken; taken.len() > 0 && !r.isAckExpected(taken.slice()[0]); {
		taken.pop()
	}
}

func (r *Reader) isAckExpected(d *Delivery) bool {
	return d.state.Load() <= settling && r.tracker.since(d.extendedAt) <= r.tracker.ackWait &&
		(r.ackAll == nil || d.streamSeq > r.ackAll.ackedSeq.Load())
}

// extend restarts the ack deadline of d if it started at least minAge ago.
func (r *Reader) extend(d *Delivery, minAge time.Duration) {
	if r.canExtend() && r.tracker.since(d.extendedAt) >= minAge && d.state.Load() == unsettled {
		d.extendedAt = r.tracker.now
		r.consumer.extendDeadline(d.Reply)
	}
}

func (r *Reader) canExtend() bool {
	return r.needsAcks && !r.recovery.isOffline && !r.tracker.isExtensionDenied
}

func (r *Reader) onTick() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.phase == finished {
		return
	}
	t := &r.tracker
	t.readClock()
	r.syncWithBatch()
	if t.hasProgress.Swap(false) {
		r.noteProgress()
	}
	t.taken.deleteFunc(func(d *Delivery) bool { return !r.isAckExpected(d) })
	r.blockSlowKeys()
	if r.needsAcks {
		r.checkProgress()
		r.trimDrain()
		r.extendDeadlines()
	}
	isWithholding := r.ackAll != nil && r.ackAll.tick(r.canExtend())
	if t.isTicking = isWithholding || r.queue.msgCount+r.workers.busyCount+t.taken.len()+len(r.returned) > 0; t.isTicking {
		t.timer.Reset(t.interval)
	}
	r.advance()
}

// blockSlowKeys marks the keys whose handler calls outlast the prefetch.
func (r *Reader) blockSlowKeys() {
	hasBlockedKey := false
	for _, w := range r.workers.active {
		if w.key != nil && r.tracker.since(w.startedAt) > prefetchDuration {
			r.queue.setBlocked(w.key, true)
			hasBlockedKey = true
		}
	}
	if hasBlockedKey && r.phase != running {
		r.closeBlockedKeys()
	}
}

// checkProgress gives up the queue of an application that seems hung. It naks
// the deliveries, because those left to expire would be handled here too.
func (r *Reader) checkProgress() {
	t := &r.tracker
	timeout := max(t.ackWait, r.config.MaxExtension)
	if r.config.Handler == nil && r.isConnDraining {
		timeout = min(timeout, drainIdleTimeout)
	}
	if t.since(t.progressedAt) <= timeout || r.config.Handler != nil && r.workers.busyCount < r.config.Workers {
		return
	}
	if r.isConnDraining {
		t.taken = fifo[*Delivery]{}
	}
	if r.queue.msgCount == 0 {
		return
	}
	t.isStalled = r.config.Batch == nil
	switch {
	case r.config.Batch != nil: // They stay in its channel, and expire.
		r.queue = queue{}
	case r.phase != running:
		r.returnQueued(r.config.Handler == nil && r.isConnDraining)
	case r.settings.DeliverSubject == "": // A push consumer would send them straight back.
		r.closeInbox()
		r.returnQueued(false)
	}
}

func (r *Reader) extendDeadlines() {
	minAge := r.tracker.ackWait / 3
	var hungKeys map[*keyQueue]bool
	for _, w := range r.workers.active {
		switch {
		case w.delivery == nil || !r.config.AutoAck:
		case !r.isOverdue(w):
			r.extend(w.delivery, minAge)
		case w.key != nil:
			if hungKeys == nil {
				hungKeys = make(map[*keyQueue]bool)
			}
			hungKeys[w.key] = true
		}
	}
	if r.tracker.isStalled {
		return
	}
	for kq, d := range r.queue.all() {
		if !hungKeys[kq] {
			r.extend(d, minAge)
		}
	}
	for _, d := range r.returned {
		r.extend(d, minAge)
	}
}

func (r *Reader) isOverdue(w *worker) bool {
	return r.tracker.since(w.startedAt) > r.config.MaxExtension
}
