package writer

import (
	"time"

	"github.com/mayfly-go/nats/internal/timers"
)

// reorderDelay keeps publishes on a new transport from overtaking the unconfirmed
// ones of a failed transport, which the same server may still be processing. The
// server does not report when it has finished, so the delay is an estimate.
type reorderDelay struct {
	unconfirmedCount int // left by the last transport, and not yet included in a delay
	until            time.Time
	timer            *time.Timer
}

const (
	minReorderDelay        = 50 * time.Millisecond
	reorderDelayPerPublish = 20 * time.Microsecond
	reorderDelayHandshakes = 4 // A server that is slow to accept is slow to read too.
	maxReorderDelay        = 500 * time.Millisecond
)

// startReorderDelay delays the frames that are queued from now on, if necessary.
// The delay starts with the new transport and not at the failure, because the
// server may have been suspended in between.
func (w *Writer) startReorderDelay(serverID string, handshake time.Duration) {
	r := &w.reorder
	if w.serverID != serverID {
		w.serverID, r.until = serverID, time.Time{}
	} else if r.unconfirmedCount > 0 {
		delay := minReorderDelay + time.Duration(r.unconfirmedCount)*reorderDelayPerPublish + reorderDelayHandshakes*handshake
		r.until = time.Now().Add(min(delay, maxReorderDelay))
	}
	r.unconfirmedCount = 0
	if remaining := time.Until(r.until); remaining > 0 {
		w.appendChunk(0).isDelayed = true
		timers.Rearm(&r.timer, remaining, w.onReorderTimer)
	}
}

func (w *Writer) onReorderTimer() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if time.Now().Before(w.reorder.until) { // It fired for an earlier transport.
		return
	}
	for c := w.head; c != nil; c = c.next {
		c.isDelayed = false
	}
	w.wakeWriteLoop()
}
