package nats

import (
	"slices"

	"github.com/mayfly-go/nats/internal/core"
	"github.com/mayfly-go/nats/internal/msgbuffer"
	"github.com/mayfly-go/nats/internal/pending"
	"github.com/mayfly-go/nats/internal/wire"
	"github.com/mayfly-go/nats/internal/workerpool"
)

const (
	// A batch is enqueued after at most this many messages or bytes, so that
	// handlers run while the read loop parses.
	maxBatchMsgs, maxBatchBytes = 1024, 128 << 10
	// Up to maxEagerWakeups idle subscriptions are woken after each batch. More are
	// woken once per socket read, when each has more messages to handle.
	maxEagerWakeups = 8
	// A msgbuffer block has at most maxBlockSize bytes, for at least minBlockMsgs messages.
	maxBlockSize = 128 << 10
	minBlockMsgs = 4
)

// dispatcher moves received messages into their subscriptions' pending queues in
// batches, so that one lock and one wakeup serve many. Only the read loop uses it.
type dispatcher struct {
	core    *core.Conn
	workers *workerpool.Pool

	isFlushScheduled bool
	tasks            []workerpool.Task // workers to start

	// The current batch.
	items               []pending.Item[queuedMsg]
	runs                []itemRun // the subscription of each run of items
	msgCount, byteCount int
	msgLimitReduction   int // below maxBatchMsgs

	buffer        msgbuffer.Writer
	canExtendItem bool          // the last item is a run of records that ends where buffer does
	lastSub       *Subscription // the one that the latest messages were all for
	lastSubBytes  int           // their size as records, up to maxBlockSize
	commonSubject string        // the subject that they are likely to have
}

type itemRun struct {
	sub       *Subscription
	itemCount int
}

// dispatch adds f, a message for sub, to the current batch.
func (d *dispatcher) dispatch(sub *Subscription, f *wire.Frame) {
	d.msgCount++
	d.byteCount += f.Size()
	if size := msgbuffer.RecordSize(f); d.canExtendItem && sub == d.lastSub && d.buffer.Fits(size) {
		d.buffer.Put(f)
		item := &d.items[len(d.items)-1]
		item.ExtraCount++
		item.Size += int32(f.Size())
		item.Cost += int32(2 * size)
		d.lastSubBytes += size
	} else {
		d.appendItem(sub, f, size)
	}
	if d.msgCount+d.msgLimitReduction >= maxBatchMsgs || d.byteCount >= maxBatchBytes {
		d.enqueueBatch()
		if len(d.tasks) <= maxEagerWakeups {
			d.startWorkers()
		}
	}
}

func (d *dispatcher) appendItem(sub *Subscription, f *wire.Frame, recordSize int) {
	if !d.isFlushScheduled {
		d.isFlushScheduled = true
		d.core.FlushAfterRead(d)
	}
	queued, cost := d.copyMsg(sub, f, recordSize)
	// A batch must not overflow a small limit that its handler could keep within.
	d.msgLimitReduction = max(d.msgLimitReduction, maxBatchMsgs-min(sub.queue.MsgLimit()/4, maxBatchMsgs))
	index := len(d.items)
	d.items = slices.Grow(d.items, 1)[:index+1] // It is zero, and filled in place.
	fillItem(&d.items[index], queued, f.Size(), cost)
	if last := len(d.runs) - 1; last >= 0 && d.runs[last].sub == sub {
		d.runs[last].itemCount++
	} else {
		d.runs = append(d.runs, itemRun{sub, 1})
	}
}

// copyMsg copies f out of the read buffer, and returns the copy's memory cost.
//
// Messages share a msgbuffer block only if they will leave it together: they
// arrived consecutively for one subscription, whose queue keeps them all in
// order. A block is no larger than that run so far, so at most half is unused.
func (d *dispatcher) copyMsg(sub *Subscription, f *wire.Frame, recordSize int) (queued queuedMsg, cost int) {
	if sub != d.lastSub {
		d.buffer.EndBlock()
		d.lastSub, d.lastSubBytes, d.commonSubject = sub, 0, sub.Subject
	}
	d.lastSubBytes = min(d.lastSubBytes, maxBlockSize)
	expectedBytes := min(d.lastSubBytes, recordSize+d.core.UnparsedBytes())
	d.lastSubBytes += min(recordSize, maxBlockSize)

	isLongRun := expectedBytes >= minBlockMsgs*recordSize
	if isLongRun && d.msgCount == 1 && string(f.Subject) != d.commonSubject { // at most once per batch
		d.commonSubject = string(f.Subject)
	}
	fitsRecord := !f.Owned && recordSize <= msgbuffer.MaxRecordSize
	d.canExtendItem = fitsRecord && (isLongRun || d.buffer.Fits(recordSize)) && sub.queue.AcceptsBatches()
	switch {
	case d.canExtendItem:
		if !d.buffer.Fits(recordSize) {
			d.buffer.BeginBlock(expectedBytes, d.commonSubject)
		}
		return queuedMsg{record: d.buffer.Put(f)}, 2 * recordSize
	case fitsRecord && sub.borrowsMsgs:
		return queuedMsg{record: msgbuffer.NewRecord(f)}, 2*recordSize + msgbuffer.BlockCost
	}
	queued.msg, cost = sub.decodeMsg(f, d.commonSubject)
	return queued, cost
}

// Flush completes the delivery of every message dispatched so far.
func (d *dispatcher) Flush() {
	d.isFlushScheduled = false
	d.buffer.EndBlock()
	d.enqueueBatch()
	d.startWorkers()
}

// enqueueBatch pushes the current batch into the pending queues.
func (d *dispatcher) enqueueBatch() {
	if d.msgCount == 0 {
		return
	}
	d.msgCount, d.byteCount, d.msgLimitReduction, d.canExtendItem = 0, 0, 0, false
	now, items := pending.Now(), d.items
	for _, run := range d.runs {
		d.tasks = run.sub.queue.Push(items[:run.itemCount], now, d.tasks)
		items = items[run.itemCount:]
	}
	d.items, d.runs = resetSlice(d.items), resetSlice(d.runs)
}

func (d *dispatcher) startWorkers() {
	if len(d.tasks) > 0 {
		d.workers.Submit(d.tasks...)
		d.tasks = resetSlice(d.tasks)
	}
}

// resetSlice keeps the capacity of s, and none of its pointers.
func resetSlice[T any](s []T) []T {
	clear(s)
	return s[:0]
}
