package core

import (
	"bytes"
	"fmt"
	"hash/maphash"
	"sync/atomic"

	"github.com/mayfly-go/nats/internal/natserr"
	"github.com/mayfly-go/nats/internal/wire"
)

const (
	// maxHeldBytes bounds the memory of the messages that a deduplicator holds.
	maxHeldBytes = 64 << 20
	// heldMsgOverhead is the memory of a held message beyond its bytes.
	heldMsgOverhead = 128
)

// deduplicator merges the messages of two sessions that have the same
// subscriptions. The old session's are delivered at once, and counted by
// content. The next session's are dropped if they match a count, and otherwise
// held until the old session has ended, which keeps each publisher's order.
//
// dispatcher.mu guards all fields but isExpired.
type deduplicator struct {
	seed             maphash.Seed
	unmatchedCounts  map[uint64]int // by hashMsg: delivered by the old session, and not yet seen on the next
	held             []*wire.Frame
	overlapHeldCount int // len(held) at endOverlap
	heldBytes        int
	discardedCount   int // messages that exceeded maxHeldBytes
	isReleased       bool

	isExpired atomic.Bool // no more copies can arrive
}

func newDeduplicator() *deduplicator {
	return &deduplicator{seed: maphash.MakeSeed(), unmatchedCounts: make(map[uint64]int)}
}

func (d *deduplicator) hashMsg(f *wire.Frame) uint64 {
	return maphash.Comparable(d.seed, [...]uint64{
		f.SID, maphash.Bytes(d.seed, f.Subject), maphash.Bytes(d.seed, f.Reply),
		maphash.Bytes(d.seed, f.Header), maphash.Bytes(d.seed, f.Data),
	})
}

// recordDelivered counts a message of the old session.
func (d *deduplicator) recordDelivered(f *wire.Frame) { d.unmatchedCounts[d.hashMsg(f)]++ }

// matchCopy reports whether f is the copy of a recorded message. Each recorded
// message matches once.
func (d *deduplicator) matchCopy(f *wire.Frame) bool {
	hash := d.hashMsg(f)
	isCopy := d.unmatchedCounts[hash] > 0
	if isCopy {
		d.unmatchedCounts[hash]--
	}
	return isCopy
}

// endOverlap is called just before the old session is unsubscribed.
func (d *deduplicator) endOverlap() { d.overlapHeldCount = len(d.held) }

// isRerouted reports whether held[index] is an extra copy that the cluster made.
// A server that has lost a queue member forwards that member's messages in
// transit to another server, which delivers them to plain subscriptions again.
func (d *deduplicator) isRerouted(index int) bool {
	_, wasDelivered := d.unmatchedCounts[d.hashMsg(d.held[index])]
	return wasDelivered && index < d.overlapHeldCount
}

// admit reports whether f, a message of the next session, is to be delivered now.
func (d *deduplicator) admit(f *wire.Frame) bool {
	if d.matchCopy(f) {
		return false
	}
	if !d.isReleased {
		d.hold(f)
	}
	return d.isReleased
}

func (d *deduplicator) hold(f *wire.Frame) {
	size := heldMsgOverhead + len(f.Subject) + len(f.Reply) + f.Size()
	if d.heldBytes+size > maxHeldBytes {
		d.discardedCount++
		return
	}
	d.heldBytes += size
	d.held = append(d.held, &wire.Frame{
		Op: f.Op, SID: f.SID, Subject: bytes.Clone(f.Subject), Reply: bytes.Clone(f.Reply),
		Header: bytes.Clone(f.Header), Data: bytes.Clone(f.Data),
	})
}

// release passes the held messages that are not copies to deliver, in order.
// Call it after the old session has ended. It returns an error if messages were
// discarded.
func (d *deduplicator) release(deliver func(*wire.Frame)) error {
	for index, f := range d.held {
		if !d.matchCopy(f) && !d.isRerouted(index) {
			deliver(f)
		}
	}
	d.held, d.isReleased = nil, true
	if d.discardedCount > 0 {
		return fmt.Errorf("%w: a lame duck migration exceeded its %d MiB buffer, and up to %d messages were lost",
			natserr.ErrSlowConsumer, maxHeldBytes>>20, d.discardedCount)
	}
	return nil
}
