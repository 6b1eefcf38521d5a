package consume

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/mayfly-go/nats"
)

// gapTracker follows the deliveries that a consumer made and that never arrived:
// they were lost in transit, or went to another client. A jump in the consumer
// sequence gives their number. With a filter, a jump in the stream sequence is
// normal, so each such jump only may hide some. ackAllGuard.mu guards it.
type gapTracker struct {
	last         Position // the latest consumer sequence, and the highest stream sequence
	missingCount uint64
	ranges       []seqRange // ascending; empty if missingCount is zero
	// arrivedSeqs is the unacked messages that have arrived while missingCount was not
	// zero. If the server has no others pending, nothing is missing.
	arrivedSeqs []uint64
	jumpCount   int
	// deadline ends the gaps if the user may not ask the server. It is only an
	// estimate, since another client can nak with any delay.
	deadline time.Time

	isDisabled                bool // the consumer never redelivers
	isChecking, isCheckDenied bool
}

// arrivalsPerCheck is how often a reader with missing deliveries asks the server about them at the least.
const arrivalsPerCheck = 1024

// seqRange is the stream sequences from first to last.
type seqRange struct{ first, last uint64 }

// init counts the messages that earlier readers left unacked as missing.
func (t *gapTracker) init(settings *Settings, deadline time.Time) {
	t.last = Position{ConsumerSeq: settings.DeliveryCount, StreamSeq: settings.AckFloorSeq}
	if t.isDisabled = settings.MaxDeliver == 1; !t.isDisabled {
		t.missingCount, t.deadline = uint64(settings.AckPendingCount), deadline
	}
}

func (t *gapTracker) reset() { t.missingCount, t.ranges, t.arrivedSeqs = 0, nil, nil }

// forgetArrived removes the arrivedSeqs in r, which the server may no longer have pending.
func (t *gapTracker) forgetArrived(r seqRange) {
	t.arrivedSeqs = slices.DeleteFunc(t.arrivedSeqs, func(seq uint64) bool { return r.first <= seq && seq <= r.last })
}

// noteArrival reports whether more deliveries are missing than before.
func (t *gapTracker) noteArrival(meta *Metadata) (hasJumped bool) {
	if hasJumped = meta.ConsumerSeq > t.last.ConsumerSeq+1 && !t.isDisabled; hasJumped {
		t.missingCount += meta.ConsumerSeq - t.last.ConsumerSeq - 1
		t.jumpCount++
	}
	seq, highestSeq := meta.StreamSeq, t.last.StreamSeq
	t.last = Position{meta.ConsumerSeq, max(seq, highestSeq)}
	if t.missingCount == 0 {
		return false
	}
	if index, isPresent := slices.BinarySearch(t.arrivedSeqs, seq); !isPresent {
		t.arrivedSeqs = slices.Insert(t.arrivedSeqs, index, seq)
	}
	if seq > highestSeq+1 {
		t.ranges = append(t.ranges, seqRange{highestSeq + 1, seq - 1})
	}
	if seq > highestSeq && meta.DeliveryCount > 1 || t.remove(seqRange{seq, seq}) {
		if t.missingCount--; t.missingCount == 0 {
			t.reset()
		}
	}
	return hasJumped
}

// remove takes found out of the ranges, and reports whether it overlapped any.
func (t *gapTracker) remove(found seqRange) bool {
	overlaps := func(r seqRange) bool { return r.first <= found.last && found.first <= r.last }
	if len(t.ranges) == 0 || found.first > t.ranges[len(t.ranges)-1].last || !slices.ContainsFunc(t.ranges, overlaps) {
		return false
	}
	var remaining []seqRange
	for _, r := range t.ranges {
		if r.first < found.first {
			remaining = append(remaining, seqRange{r.first, min(r.last, found.first-1)})
		}
		if r.last > found.last {
			remaining = append(remaining, seqRange{max(r.first, found.last+1), r.last})
		}
	}
	t.ranges = remaining
	return true
}

// getFirstSeq returns the lowest stream sequence that may be missing.
func (t *gapTracker) getFirstSeq() uint64 {
	if len(t.ranges) == 0 {
		return math.MaxUint64
	}
	return t.ranges[0].first
}

// startFloorCheck starts a goroutine that calls checkFloor once, if that could help.
func (g *ackAllGuard) startFloorCheck() {
	if g.gaps.isChecking || g.gaps.isCheckDenied || g.gaps.missingCount == 0 && !g.hasOverdueMsg() {
		return
	}
	g.gaps.isChecking = true
	go func() {
		ctx, cancel := context.WithTimeout(context.Background(), checkTimeout)
		defer cancel()
		err := g.checkFloor(ctx)
		g.mu.Lock()
		defer g.mu.Unlock()
		g.gaps.isChecking, g.gaps.isCheckDenied = false, errors.Is(err, nats.ErrPermissionViolation)
	}()
}

func (g *ackAllGuard) hasOverdueMsg() bool {
	now := time.Now()
	for _, m := range g.unhandled {
		if m.isOverdue(now) {
			return true
		}
	}
	return false
}

// checkFloor forgets the messages that another client has acked, or that have
// left the stream. It acquires the lock.
func (g *ackAllGuard) checkFloor(ctx context.Context) error {
	g.mu.Lock()
	arrivedSeqs, jumpCount := slices.Clone(g.gaps.arrivedSeqs), g.gaps.jumpCount
	g.mu.Unlock()
	floorSeq, pendingCount, err := g.consumer.API.GetAckState(ctx)
	if err != nil {
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if ackedCount, _ := slices.BinarySearch(arrivedSeqs, floorSeq+1); pendingCount <= len(arrivedSeqs)-ackedCount && jumpCount == g.gaps.jumpCount {
		g.gaps.reset()
	}
	g.gaps.remove(seqRange{0, floorSeq})
	g.gaps.forgetArrived(seqRange{0, floorSeq})
	maps.DeleteFunc(g.unhandled, func(streamSeq uint64, _ unhandledMsg) bool { return streamSeq <= floorSeq })
	return g.releaseWithheld()
}
