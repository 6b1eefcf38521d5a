package core

import (
	"sync"

	"github.com/mayfly-go/nats/internal/wire"
)

// Flusher completes the delivery of messages that a Receiver has batched.
type Flusher interface {
	// Flush runs as the methods of a Receiver do.
	Flush()
}

// FlushAfterRead calls f.Flush once, after the last message of the current
// socket read and before any control frame. Only a Receiver may call it.
func (c *Conn) FlushAfterRead(f Flusher) {
	d := c.dispatcher
	if f == d.lastFlusher {
		return
	}
	if d.flushers == nil {
		d.flushers = make(map[Flusher]struct{})
	}
	d.flushers[f], d.lastFlusher = struct{}{}, f
}

// UnparsedBytes is the number of bytes that follow the current message in the
// current socket read. Only a Receiver may call it.
func (c *Conn) UnparsedBytes() int {
	if frames := c.dispatcher.frames; frames != nil {
		return frames.Buffered()
	}
	return 0
}

// ReceiveStats returns the number of messages received, and of their header and
// payload bytes. A Receiver must not call it.
func (c *Conn) ReceiveStats() (msgCount, byteCount uint64) {
	d := c.dispatcher
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.msgCount, d.byteCount
}

// dispatcher routes messages to their Receivers. A read loop holds mu while it
// processes one socket read, which serializes the two loops of a migration.
type dispatcher struct {
	subs *registry

	mu                  sync.Mutex
	frames              *wire.Reader // of the read being processed, or nil
	run                 msgRun
	flushers            map[Flusher]struct{}
	lastFlusher         Flusher
	msgCount, byteCount uint64
}

// msgRun is the latest consecutive messages for one subscription. It saves a
// lookup for each, and keeps the read loop off memory that a worker writes to.
type msgRun struct {
	sid      uint64
	sub      *Subscription
	receiver Receiver
	msgCount int64
}

// findSub returns nil if the subscription with sid has been removed.
func (d *dispatcher) findSub(sid uint64) *Subscription {
	if d.run.sid != sid {
		d.startRun(sid)
	}
	return d.run.sub
}

func (d *dispatcher) startRun(sid uint64) {
	d.endRun()
	if s := d.subs.lookUp(sid); s != nil {
		d.run.sid, d.run.sub, d.run.receiver = sid, s, s.receiver
	}
}

func (d *dispatcher) endRun() {
	if d.run.sub != nil {
		d.run.sub.receivedCount += d.run.msgCount
		d.run = msgRun{}
	}
}

func (d *dispatcher) dispatch(f *wire.Frame) {
	d.msgCount++
	d.byteCount += uint64(f.Size())
	if d.findSub(f.SID) != nil {
		d.run.msgCount++
		d.run.receiver.Receive(f)
	}
}

// flush completes the delivery of every message dispatched so far.
func (d *dispatcher) flush() {
	d.endRun()
	if d.lastFlusher != nil {
		for f := range d.flushers {
			f.Flush()
		}
		clear(d.flushers)
		d.lastFlusher = nil
	}
}
