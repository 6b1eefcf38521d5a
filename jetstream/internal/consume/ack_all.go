package consume

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mayfly-go/nats/internal/timers"
)

const (
	// One ack stands for at most maxCoalescedAcks, and waits at most coalesceDelay.
	maxCoalescedAcks = 100
	coalesceDelay    = 5 * time.Millisecond
	// redeliveryMargin is how long after an ack deadline the server may take to notice it.
	redeliveryMargin = 250 * time.Millisecond
)

// ackAllGuard sends the acks of a consumer with AckAllPolicy, where an ack or a
// termination also covers every lower stream sequence. It coalesces consecutive
// acks, and withholds those that would cover a message which failed, still waits
// in a queue, or never arrived. It is safe for concurrent use.
type ackAllGuard struct {
	once                   sync.Once
	consumer               *Consumer
	minAckWait, maxAckWait time.Duration
	maxCoalesced           int
	ackedSeq               atomic.Uint64 // the stream sequence of the last ack released

	mu        sync.Mutex
	gaps      gapTracker
	unhandled map[uint64]unhandledMsg // by stream sequence
	withheld  []withheldAck           // in stream order

	coalescedSubject string // empty if no ack waits to be sent
	coalescedCount   int
	coalesceTimer    *time.Timer
}

// unhandledMsg is a message that arrived, and that no other ack may cover.
type unhandledMsg struct {
	// While a reader holds it, releasedBy is the consumer sequence from which an ack
	// shows that the application has had it. Otherwise the server is to redeliver it by deadline.
	releasedBy uint64
	deadline   time.Time
}

func (m unhandledMsg) isOverdue(now time.Time) bool {
	return m.releasedBy == 0 && now.After(m.deadline)
}

type withheldAck struct {
	streamSeq  uint64
	subject    string
	body       []byte
	extendedAt time.Time
}

func (g *ackAllGuard) init(c *Consumer, settings *Settings) {
	g.once.Do(func() {
		g.consumer, g.minAckWait, g.maxAckWait = c, settings.MinAckWait, settings.MaxAckWait
		g.maxCoalesced = applyLimit(4*maxCoalescedAcks, settings.MaxAckPending) / 4
		g.unhandled = make(map[uint64]unhandledMsg)
		g.gaps.init(settings, g.getDeadline(0))
	})
}

func (g *ackAllGuard) getDeadline(delay time.Duration) time.Time {
	return time.Now().Add(delay).Add(g.maxAckWait + redeliveryMargin)
}

// noteArrival reports false for a message that is handled, and whose ack is withheld.
func (g *ackAllGuard) noteArrival(meta *Metadata) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	last := g.gaps.last
	if meta.ConsumerSeq == last.ConsumerSeq+1 && meta.StreamSeq > last.StreamSeq && !g.isBlocking() {
		g.gaps.last = meta.Position
		return true
	}
	if meta.ConsumerSeq <= last.ConsumerSeq && meta.DeliveryCount == 1 {
		g.rewind(meta.Position)
		return true
	}
	if g.gaps.noteArrival(meta) {
		g.postponeDeadlines()
		g.startFloorCheck()
	} else if meta.ConsumerSeq%arrivalsPerCheck == 0 {
		g.startFloorCheck()
	}
	if _, isHandled := g.findWithheld(meta.StreamSeq); isHandled {
		return false
	}
	if meta.StreamSeq <= last.StreamSeq {
		g.unhandled[meta.StreamSeq] = unhandledMsg{releasedBy: max(meta.ConsumerSeq, g.unhandled[meta.StreamSeq].releasedBy)}
	} else if meta.DeliveryCount == 1 {
		g.expireDeadlines()
	}
	return true
}

// rewind forgets the messages from p on, which the server is delivering anew: the
// consumer was reset or recreated, or its server lost recent state.
func (g *ackAllGuard) rewind(p Position) {
	maps.DeleteFunc(g.unhandled, func(streamSeq uint64, _ unhandledMsg) bool { return streamSeq >= p.StreamSeq })
	index, _ := g.findWithheld(p.StreamSeq)
	g.withheld, g.coalescedSubject = slices.Delete(g.withheld, index, len(g.withheld)), ""
	g.gaps.remove(seqRange{p.StreamSeq, math.MaxUint64})
	g.gaps.forgetArrived(seqRange{p.StreamSeq, math.MaxUint64})
	g.gaps.last = p
	g.ackedSeq.Store(0)
}

func (g *ackAllGuard) isBlocking() bool {
	return len(g.unhandled) > 0 || g.gaps.missingCount > 0 || len(g.withheld) > 0
}

// noteIdle is called when the server has nothing to deliver.
func (g *ackAllGuard) noteIdle() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.expireDeadlines()
}

// expireDeadlines is called when the server has no redelivery ready. A message that
// is overdue has therefore left the stream, or has had its last delivery.
func (g *ackAllGuard) expireDeadlines() {
	now := time.Now()
	if g.gaps.isCheckDenied && now.After(g.gaps.deadline) {
		g.gaps.reset()
	}
	maps.DeleteFunc(g.unhandled, func(_ uint64, m unhandledMsg) bool { return m.isOverdue(now) })
	_ = g.releaseWithheld() // If it fails, the messages are redelivered.
}

// noteInterruption is called when redeliveries may have been lost.
func (g *ackAllGuard) noteInterruption() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.postponeDeadlines()
}

func (g *ackAllGuard) postponeDeadlines() {
	g.gaps.deadline = g.getDeadline(0)
	for streamSeq, m := range g.unhandled {
		if m.deadline.Before(g.gaps.deadline) {
			g.unhandled[streamSeq] = unhandledMsg{m.releasedBy, g.gaps.deadline}
		}
	}
}

// hold protects d, which later deliveries may overtake, until it is settled.
func (g *ackAllGuard) hold(d *Delivery) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.unhandled[d.streamSeq] = unhandledMsg{releasedBy: math.MaxUint64}
}

// expectRedelivery protects d, which failed, until it is redelivered after delay.
func (g *ackAllGuard) expectRedelivery(d *Delivery, delay time.Duration, canRedeliver bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if canRedeliver {
		g.unhandled[d.streamSeq] = unhandledMsg{deadline: g.getDeadline(delay)}
	} else {
		delete(g.unhandled, d.streamSeq)
		g.gaps.forgetArrived(seqRange{d.streamSeq, d.streamSeq})
		_ = g.releaseWithheld() // If it fails, the messages are redelivered.
	}
}

// ack settles d with body, as soon as that is safe. Body is nil if it was sent already.
func (g *ackAllGuard) ack(d *Delivery, body []byte, canCoalesce bool) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.isBlocking() {
		return g.send(d.streamSeq, d.Reply, body, canCoalesce)
	}
	g.noteHandled(d)
	if index, isPresent := g.findWithheld(d.streamSeq); !isPresent {
		// Its deadline started before now, so the next tick extends it.
		g.withheld = slices.Insert(g.withheld, index, withheldAck{streamSeq: d.streamSeq, subject: strings.Clone(d.Reply), body: body})
	}
	return g.releaseWithheld()
}

// canAckNow reports whether an ack of d would cover only handled messages.
func (g *ackAllGuard) canAckNow(ctx context.Context, d *Delivery) bool {
	isSafe := func() bool {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.noteHandled(d)
		return d.streamSeq < g.getLimit()
	}
	return isSafe() || g.checkFloor(ctx) == nil && isSafe()
}

// noteHandled releases d, and the messages that the application had before it.
func (g *ackAllGuard) noteHandled(d *Delivery) {
	var meta Metadata
	meta.Parse(d.Reply)
	maps.DeleteFunc(g.unhandled, func(streamSeq uint64, m unhandledMsg) bool {
		return streamSeq == d.streamSeq || m.releasedBy != 0 && m.releasedBy <= meta.ConsumerSeq
	})
}

func (g *ackAllGuard) findWithheld(streamSeq uint64) (index int, isPresent bool) {
	return slices.BinarySearchFunc(g.withheld, streamSeq, func(a withheldAck, seq uint64) int { return cmp.Compare(a.streamSeq, seq) })
}

// getLimit returns the lowest stream sequence that no ack may cover.
func (g *ackAllGuard) getLimit() uint64 {
	limit := g.gaps.getFirstSeq()
	for streamSeq := range g.unhandled {
		limit = min(limit, streamSeq)
	}
	return limit
}

func (g *ackAllGuard) releaseWithheld() (err error) {
	if len(g.withheld) == 0 {
		return nil
	}
	count, _ := g.findWithheld(g.getLimit())
	for i, a := range g.withheld[:count] {
		err = g.send(a.streamSeq, a.subject, a.body, i < count-1)
	}
	g.withheld = slices.Delete(g.withheld, 0, count)
	return err
}

// send publishes body, or lets it replace the coalesced ack.
func (g *ackAllGuard) send(streamSeq uint64, subject string, body []byte, canCoalesce bool) error {
	isLatest := streamSeq >= g.ackedSeq.Load()
	if isLatest {
		g.ackedSeq.Store(streamSeq)
	}
	if !isLatest || !bytes.Equal(body, ackBody) {
		if err := g.sendCoalesced(); err != nil || body == nil {
			return err
		}
		return g.consumer.send(subject, "", body)
	}
	g.coalescedSubject = subject
	if g.coalescedCount++; !canCoalesce || g.coalescedCount >= g.maxCoalesced {
		return g.sendCoalesced()
	}
	if g.coalescedCount == 1 {
		timers.Rearm(&g.coalesceTimer, coalesceDelay, g.flush)
	}
	return nil
}

func (g *ackAllGuard) sendCoalesced() error {
	subject := g.coalescedSubject
	if g.coalescedSubject, g.coalescedCount = "", 0; subject == "" {
		return nil
	}
	return g.consumer.send(subject, "", ackBody)
}

// flush sends the coalesced ack.
func (g *ackAllGuard) flush() {
	g.mu.Lock()
	defer g.mu.Unlock()
	_ = g.sendCoalesced() // If it fails, the messages are redelivered.
}

// tick keeps messages with withheld acks from being redelivered, and reports
// whether there are any.
func (g *ackAllGuard) tick(canExtend bool) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.withheld) == 0 || !canExtend {
		return len(g.withheld) > 0
	}
	g.startFloorCheck()
	now := time.Now()
	for i := range g.withheld {
		if a := &g.withheld[i]; now.Sub(a.extendedAt) >= g.minAckWait/3 {
			a.extendedAt = now
			g.consumer.extendDeadline(a.subject)
		}
	}
	return true
}
