package consume

import (
	"fmt"
	"strings"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/budget"
)

const (
	// The server's flow control window starts at minFlowWindow, and doubles with
	// each response up to maxFlowWindow.
	minFlowWindow, maxFlowWindow = 2 << 20, 32 << 20
	// maxPushBytes limits the queue of a push consumer that lacks flow control.
	maxPushBytes = 2 * maxFlowWindow
)

// pushSource reads a push consumer, and answers its flow control requests.
type pushSource struct {
	reader *Reader

	// A flow control request is answered once the application has taken the
	// flowPosition deliveries that preceded it. They had flowBytes.
	flowReply               string
	flowPosition, flowBytes int

	// These mirror the server, which stops when unconfirmedBytes exceeds flowWindow.
	flowWindow, unconfirmedBytes int
	isIdle                       bool // a heartbeat has arrived since the last delivery
	// reservation covers what the server can still send. Only an ordered consumer
	// has one, since acks or a rate limit could keep it unused for a long time.
	reservation budget.Reservation
	isReserved  bool
}

func newPushSource(r *Reader) *pushSource {
	return &pushSource{reader: r, flowWindow: minFlowWindow, reservation: budget.Reservation{OnGrant: r.onAdvance}}
}

func (s *pushSource) isExpecting() bool { return s.reader.inboxes.current != nil }

func (s *pushSource) reset() {
	s.flowReply, s.flowWindow, s.unconfirmedBytes = "", minFlowWindow, 0
	s.release()
}

func (s *pushSource) needsSubject(subject string) bool {
	settings := &s.reader.settings
	return strings.HasPrefix(subject, "$JS.FC.") && strings.Contains(subject, "."+settings.Stream+"."+settings.Name+".")
}

func (s *pushSource) refill() {
	r := s.reader
	if in := r.inboxes.current; in != nil && in.subject != r.settings.DeliverSubject { // The consumer was replaced.
		r.closeInbox()
	}
	if r.inboxes.current == nil && (!s.reserve(s.flowWindow) || !r.openInbox(r.settings.DeliverSubject, r.settings.DeliverGroup)) {
		return
	}
	if !r.recovery.isWatching {
		r.startWatchdog()
	}
	// A response allows half a window more, so waiting for a short backlog halves the memory.
	if s.flowReply == "" || r.acceptedCount-r.queue.msgCount < s.flowPosition || s.getBacklogBytes() > minFlowWindow {
		return
	}
	nextWindow := min(2*s.flowWindow, maxFlowWindow)
	if s.reserve(nextWindow - (s.unconfirmedBytes - s.flowBytes)) {
		_ = r.consumer.send(s.flowReply, "", nil) // If it fails, a heartbeat repeats the request.
		s.flowReply, s.flowWindow = "", nextWindow
		s.unconfirmedBytes -= s.flowBytes
	}
}

// getBacklogBytes returns the size of the queue, plus what an ordered consumer
// will still send without a flow control response.
func (s *pushSource) getBacklogBytes() int {
	r := s.reader
	if r.cursor == nil || r.pendingCount == 0 || s.isIdle {
		return r.queue.byteCount
	}
	return r.queue.byteCount + max(s.flowWindow-s.unconfirmedBytes, 0)
}

// collectRedeliveries does nothing, since the server sends them unasked.
func (*pushSource) collectRedeliveries() {}

// reserve reports whether the server may be allowed size more bytes, which its
// last message can exceed.
func (s *pushSource) reserve(size int) bool {
	r := s.reader
	if r.cursor == nil || r.pendingCount == 0 {
		s.release()
		return true
	}
	isGranted := r.conn.ReceiveBudget.Reserve(&s.reservation, max(size, 0)+r.settings.MaxPayload)
	s.isReserved = s.isReserved || isGranted
	return isGranted
}

func (s *pushSource) release() {
	s.isReserved = false
	s.reader.conn.ReceiveBudget.Release(&s.reservation)
}

func (s *pushSource) noteDelivery(d *Delivery) {
	s.isIdle = false
	s.unconfirmedBytes += d.size() + len(s.reader.settings.DeliverSubject)
	if s.isReserved && (s.unconfirmedBytes > s.flowWindow || s.reader.pendingCount == 0) {
		s.release()
	}
}

func (s *pushSource) handleStatus(status *status) {
	r := s.reader
	kind, err := status.classify()
	switch {
	case kind == deleted && r.cursor == nil:
		r.fail(err)
	case kind != alive:
		r.restart(nil)
	case len(status.frame.Reply) > 0:
		s.noteFlowRequest(string(status.frame.Reply))
	default:
		s.isIdle = true
		if s.isReserved {
			s.release()
		}
		// The header repeats a flow control request that the server is still waiting on.
		if reply := status.getHeader("Nats-Consumer-Stalled"); reply == "" {
			r.handleHeartbeat(status.getDeliveryCount())
		} else if r.checkDeliveryCount(status.getDeliveryCount()) && reply != s.flowReply {
			s.noteFlowRequest(reply)
		}
	}
}

func (s *pushSource) noteFlowRequest(reply string) {
	s.flowReply, s.flowPosition, s.flowBytes = reply, s.reader.acceptedCount, s.unconfirmedBytes
}

// dropOverflow discards d, which a push consumer sent beyond maxPushBytes.
func (r *Reader) dropOverflow(d *Delivery) {
	r.noteUnhandled(d, 0)
	r.config.Observer.OnWarning(fmt.Errorf("%w: stream sequence %d, since the queue exceeds %d bytes; enable FlowControl",
		nats.ErrSlowConsumer, d.streamSeq, maxPushBytes))
}
