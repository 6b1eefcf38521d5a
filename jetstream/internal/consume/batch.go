package consume

import (
	"context"
	"time"

	"github.com/mayfly-go/nats"
)

// BatchEndDelay is how long a Batch waits in silence, after Config.Expires, for
// the server to end its pull.
const BatchEndDelay = time.Second

// batchState is the state of a reader with a Batch. The reader's queue mirrors
// the Batch, so that the tracker extends what the application has not read.
type batchState struct {
	deadline  time.Time
	timer     *time.Timer
	stopWatch func() bool // nil without Config.BatchContext
	byteCount int
	seenCount int // Reader.acceptedCount when timer was set
	isClosed  bool
}

func (r *Reader) startBatch() {
	r.batch.deadline = time.Now().Add(r.config.Expires)
	r.batch.timer = time.AfterFunc(max(r.config.Expires+BatchEndDelay, r.config.Expires), r.onBatchOverdue)
	if ctx := r.config.BatchContext; ctx != nil {
		r.batch.stopWatch = context.AfterFunc(ctx, func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.end(rejecting, ctx.Err())
			r.advance()
		})
	}
}

func (r *Reader) addToBatch(d *Delivery) {
	r.batch.byteCount += d.size()
	// Ending comes first, since an application with its last delivery may start another reader.
	if r.acceptedCount == r.config.TotalMsgs || r.config.MaxBytes > 0 && r.batch.byteCount >= r.config.MaxBytes {
		r.end(rejecting, nil)
	}
	r.config.Batch.Add(d)
	if !r.needsAcks {
		r.queue.pop()
	}
}

// syncWithBatch removes from the queue what the application has read from the Batch.
func (r *Reader) syncWithBatch() {
	if r.config.Batch == nil {
		return
	}
	for unreadCount := r.config.Batch.Len(); r.queue.msgCount > unreadCount; {
		r.noteTaken(r.queue.pop())
	}
}

func (r *Reader) onBatchOverdue() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if b := &r.batch; !b.isClosed && r.acceptedCount > b.seenCount { // A slow network may be bringing more.
		b.seenCount = r.acceptedCount
		b.timer.Reset(BatchEndDelay)
		return
	}
	r.expireBatch()
	r.advance()
}

// expireBatch ends a Batch whose time is up, with the fault that used it up.
func (r *Reader) expireBatch() {
	var err error
	if r.recovery.failureCount > 0 || r.recovery.needsCheck {
		err = r.recovery.cause
	}
	if err == nil && r.recovery.isOffline && r.config.Expires == 0 { // An empty batch would mean that none is pending.
		err = nats.ErrDisconnected
	}
	r.end(rejecting, err)
}

func (r *Reader) closeBatch() {
	if b := &r.batch; !b.isClosed {
		b.isClosed = true
		b.timer.Stop()
		if b.stopWatch != nil {
			b.stopWatch()
		}
		r.config.Batch.Close()
	}
}
