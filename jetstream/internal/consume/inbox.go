package consume

import (
	"bytes"
	"time"

	"github.com/mayfly-go/nats/internal/core"
	"github.com/mayfly-go/nats/internal/wire"
)

// A pull counts as waiting at the server, rather than being filled, after a silence of
// pullIdleDelay, or of pullStallDelay if the server seemed to have more to deliver. No
// protocol message tells the two apart.
const pullIdleDelay, pullStallDelay = 50 * time.Millisecond, time.Second

// inboxes is a reader's subscriptions. A pull cannot be withdrawn, but the server
// discards it once its reply subject has no subscription. So a source that must
// cancel its pull closes its inbox, and later opens another.
type inboxes struct {
	current       *inbox // nil if there is none
	drainingCount int    // closed ones whose last messages are in transit
}

func (s *inboxes) isEmpty() bool { return s.current == nil && s.drainingCount == 0 }

// inbox is one subscription. It implements core.Receiver.
type inbox struct {
	reader  *Reader
	subject string
	sub     core.Subscription
	// staged is the deliveries of the current socket read, which enter the queue
	// under one acquisition of Reader.mu. Only the read loop uses it.
	staged []arrival

	// Reader.mu guards these, for closeInboxWhenIdle.
	isClosing bool
	hasBurst  bool // more deliveries are likely to follow the latest
}

type arrival struct {
	delivery *Delivery
	meta     Metadata
}

// openInbox subscribes, and reports whether that succeeded. If not, r has failed.
func (r *Reader) openInbox(subject, queueGroup string) bool {
	in := &inbox{reader: r, subject: subject}
	if err := r.conn.Register(&in.sub, subject, queueGroup, in); err != nil {
		r.fail(err)
		return false
	}
	r.inboxes.current = in
	return true
}

// closeInbox unsubscribes, and resets the source. What is in transit is still
// accepted, unless an ordered consumer can read it again.
func (r *Reader) closeInbox() {
	in, mayHaveMore := r.inboxes.current, r.source.isExpecting() || r.recovery.hasRestarted
	r.source.reset()
	switch r.inboxes.current = nil; {
	case in == nil:
	case mayHaveMore && r.cursor == nil && !r.recovery.isOffline && !r.isConnClosed:
		r.inboxes.drainingCount++
		in.sub.Drain(func() { go r.onInboxDrained() })
	default:
		in.sub.Unsubscribe()
	}
}

func (r *Reader) onInboxDrained() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.inboxes.drainingCount = max(r.inboxes.drainingCount-1, 0)
	r.advance()
}

// mustCloseGracefully reports whether the end of r could lose or reorder messages.
// The server discards the deliveries that it has queued for a subscription when that ends.
func (r *Reader) mustCloseGracefully() bool {
	return r.cursor == nil && r.settings.DeliverSubject == "" && (!r.needsAcks || r.maxDeliver > 0 || r.config.OrderBy != nil)
}

// closeInboxWhenIdle is closeInbox once the server has stopped filling the pull.
func (r *Reader) closeInboxWhenIdle() {
	in := r.inboxes.current
	if in.isClosing {
		return
	}
	delay := pullIdleDelay
	if r.pendingCount > 0 || in.hasBurst {
		delay = pullStallDelay
	}
	in.isClosing, in.hasBurst = true, false
	onTimeout := func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if in.isClosing = false; in == r.inboxes.current && !in.hasBurst {
			r.closeInbox()
		}
		r.advance()
	}
	r.conn.AfterLastMessage(func() { time.AfterFunc(delay, onTimeout) }) // after a round trip
}

// Receive implements core.Receiver.
func (in *inbox) Receive(f *wire.Frame) {
	code := 0
	if len(f.Data) == 0 && !bytes.HasPrefix(f.Reply, []byte(ackPrefix)) {
		code = wire.Status(f.Header)
	}
	switch {
	case code != 0:
		in.flush(&status{code: code, frame: f})
	case len(f.Reply) > 0:
		if len(in.staged) == 0 {
			in.reader.conn.FlushAfterRead(in)
		}
		in.staged = append(in.staged, arrival{})
		a := &in.staged[len(in.staged)-1]
		a.delivery = in.reader.newDelivery(f, &a.meta)
	}
}

// Flush implements core.Flusher.
func (in *inbox) Flush() {
	if len(in.staged) > 0 {
		in.flush(nil)
	}
}

// flush passes the staged deliveries to the reader, and then s unless it is nil.
func (in *inbox) flush(s *status) {
	r := in.reader
	r.mu.Lock()
	defer r.mu.Unlock()
	for i := range in.staged {
		if r.cursor != nil && in != r.inboxes.current {
			break
		}
		r.recovery.noteSuccess()
		meta := &in.staged[i].meta
		in.hasBurst = meta.PendingCount > 0 || meta.DeliveryCount > 1
		r.accept(in.staged[i].delivery, meta)
	}
	clear(in.staged)
	in.staged = in.staged[:0]
	if in == r.inboxes.current {
		r.recovery.silentChecks = 0
		if s != nil {
			r.source.handleStatus(s)
		}
	}
	if r.phase == finished && len(r.returned) > 0 { // They followed Unsubscribe in one socket read.
		r.flushReturned()
	}
	r.advance()
}

// HandleRejection implements core.Receiver.
func (in *inbox) HandleRejection(err error) {
	r := in.reader
	r.mu.Lock()
	defer r.mu.Unlock()
	if in == r.inboxes.current {
		r.fail(err)
		r.closeInbox()
		r.advance()
	}
}
