package consume

import (
	"context"
	"fmt"
	"time"

	"github.com/mayfly-go/nats/internal/wire"
	"github.com/mayfly-go/nats/internal/writer"
)

// ackState is how far a Delivery is settled.
type ackState = uint32

const (
	unsettled ackState = iota
	settling           // its ack is being published
	acked
	nakked
	terminated
	ackStateCount
)

const (
	// lingerDivisor limits the acks that wait for a write to a share of MaxAckPending,
	// at which the server waits for them.
	lingerDivisor = 4
	// minBatchedAckPending is the lowest MaxAckPending that leaves space for batching.
	minBatchedAckPending = 512
)

var (
	ackBody      = []byte("+ACK")
	nakBody      = []byte("-NAK")
	progressBody = []byte("+WPI")
)

// Ack acknowledges d.
func (d *Delivery) Ack() error {
	return d.settle(acked, func() error { return d.reader.sendAck(d, ackBody) })
}

// Term tells the server not to redeliver d. Reason may be empty.
func (d *Delivery) Term(reason string) error {
	body := []byte("+TERM")
	if reason != "" {
		body = fmt.Appendf(body, " %s", reason)
	}
	return d.settle(terminated, func() error { return d.reader.sendAck(d, body) })
}

// AckSync acknowledges d and waits for the server's confirmation.
func (d *Delivery) AckSync(ctx context.Context) error {
	return d.settle(acked, func() error {
		guard := d.reader.ackAll
		if guard != nil && !guard.canAckNow(ctx, d) {
			return ErrAckWithheld
		}
		err := d.reader.consumer.API.Request(ctx, d.Reply, ackBody)
		if guard != nil && err == nil {
			return guard.ack(d, nil, false)
		}
		return err
	})
}

// Nak asks for a redelivery after delay.
func (d *Delivery) Nak(delay time.Duration) error {
	r := d.reader
	r.mu.Lock() // An extension that followed the nak would replace its delay.
	defer r.mu.Unlock()
	defer r.advance()
	r.noteProgress()
	return r.nak(d, delay)
}

// InProgress restarts the ack deadline of d.
func (d *Delivery) InProgress() error {
	if d.state.Load() != unsettled {
		return ErrAlreadyAcked
	}
	r := d.reader
	if !r.needsAcks {
		return nil
	}
	r.mu.Lock()
	d.extendedAt = r.tracker.now
	r.noteProgress()
	r.advance()
	r.mu.Unlock()
	return r.conn.Publish(&wire.Pub{Subject: d.Reply, Data: progressBody}, nil, nil)
}

// settle is changeState for a caller that does not hold Reader.mu.
func (d *Delivery) settle(outcome ackState, send func() error) error {
	err := d.changeState(outcome, send)
	if r := d.reader; err == nil && r.config.Handler == nil {
		r.onSettled()
	}
	return err
}

// changeState calls send, unless d is settled already or its consumer takes no
// acks. If send fails, d stays unsettled.
func (d *Delivery) changeState(outcome ackState, send func() error) error {
	if !d.state.CompareAndSwap(unsettled, settling) {
		return ErrAlreadyAcked
	}
	if d.reader.needsAcks {
		if err := send(); err != nil {
			d.state.Store(unsettled)
			return err
		}
	}
	d.state.Store(outcome)
	d.reader.settledCounts[outcome].Add(1)
	return nil
}

// sendAck publishes an ack or a termination. It needs no lock, and may block.
// With a backlog, more acks follow soon, so this one can share their write.
func (r *Reader) sendAck(d *Delivery, body []byte) error {
	hasBacklog := r.hasBacklog.Load()
	if r.config.Batch != nil {
		hasBacklog = r.config.Batch.Len() > 0
	}
	if r.ackAll != nil {
		return r.ackAll.ack(d, body, hasBacklog)
	}
	canLinger := hasBacklog && (r.settledCounts[acked].Load()+1)%r.maxLingeringAcks != 0
	return r.conn.Publish(&wire.Pub{Subject: d.Reply, Data: body}, nil, &writer.PublishOptions{Linger: canLinger})
}

// isAckBound reports whether the round trip of acks limits throughput, so that
// neither they nor pulls should wait for a batch.
func (r *Reader) isAckBound() bool {
	return r.settings.MaxAckPending > 0 && r.settings.MaxAckPending < minBatchedAckPending
}

func (r *Reader) nak(d *Delivery, delay time.Duration) error {
	return d.changeState(nakked, func() error {
		body := nakBody
		if delay > 0 {
			body = fmt.Appendf(nil, `-NAK {"delay":%d}`, delay)
		}
		r.noteUnhandled(d, delay)
		return r.consumer.send(d.Reply, "", body)
	})
}

// noteUnhandled keeps later acks from covering d until the server redelivers it.
func (r *Reader) noteUnhandled(d *Delivery, delay time.Duration) {
	if r.ackAll != nil {
		r.ackAll.expectRedelivery(d, delay, r.canRedeliver(d))
	}
}

// canRedeliver reports whether the server delivers d again unless it is acked.
func (r *Reader) canRedeliver(d *Delivery) bool {
	return r.needsAcks && r.hasAttemptsLeft(uint64(d.deliveryCount))
}

func (r *Reader) hasAttemptsLeft(attemptCount uint64) bool {
	return r.maxDeliver <= 0 || attemptCount < uint64(r.maxDeliver)
}

// send publishes without waiting for buffer space, so a caller may hold a lock.
func (c *Consumer) send(subject, reply string, body []byte) error {
	return c.Conn.Publish(&wire.Pub{Subject: subject, Reply: reply, Data: body}, nil, &writer.PublishOptions{IgnoreLimit: true})
}

// extendDeadline restarts the ack deadline of the delivery with the given ack
// subject. A user who may only respond (allow_responses) can publish there once,
// which the ack needs. So this alters the last token, which the server ignores.
func (c *Consumer) extendDeadline(ackSubject string) {
	_ = c.send(ackSubject+"0", "", progressBody) // If it fails, the message is redelivered.
}
