package consume

import (
	"cmp"
	"encoding/json"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/mayfly-go/nats/internal/budget"
)

const (
	// minPullBytes is what a pull may always ask for, whatever the connection's budget.
	minPullBytes = 64 << 10
	// idlePullMsgs is how many messages, beyond those that the server has pending, a
	// pull reserves bytes for.
	idlePullMsgs = 64
	// largePullExpires limits how long a pull for one large message holds its reservation.
	largePullExpires = time.Second
	// maxEstimatedMsgs limits a pull whose bytes are only estimated.
	maxEstimatedMsgs = 256
)

// pullSource reads a pull consumer. Deliveries do not name the pull that they
// answer, so it keeps at most one outstanding, and its counts are exact.
type pullSource struct {
	reader      *Reader
	reservation budget.Reservation

	pull      pull   // zero unless one is outstanding
	lastID    uint64 // the last token of the latest pull's reply subject
	extraMsgs int    // the latest result of window.measure
	msgSize   int    // a slowly decaying maximum

	isNextLarge      bool // the next message did not fit in an ordinary pull
	hasCaughtUp      bool // a delivery has reported none pending
	isPastRedelivery bool // the latest delivery was a first delivery
	pin              pinState
}

// pull is the unfilled part of a pull.
type pull struct {
	msgCount, byteCount int // byteCount is zero without a byte limit
	isUnused            bool
	isLarge             bool // a message of any permitted size fitted in it
	hasAllBytes         bool // it offered all that Prefetch.MaxBytes allows
	endsBatch           bool // it expires with the Batch
}

// pullRequest is the body of a pull.
type pullRequest struct {
	Batch     int           `json:"batch"`
	MaxBytes  int           `json:"max_bytes,omitempty"`
	Expires   time.Duration `json:"expires,omitempty"`
	Heartbeat time.Duration `json:"idle_heartbeat,omitempty"`
	NoWait    bool          `json:"no_wait,omitempty"`
	PinID     string        `json:"id,omitempty"`
	Priority
}

func newPullSource(r *Reader) *pullSource {
	return &pullSource{
		reader: r, reservation: budget.Reservation{OnGrant: r.onAdvance},
		msgSize: int(r.consumer.msgSize.Load()),
	}
}

func (s *pullSource) isExpecting() bool { return s.pull.msgCount > 0 }

func (s *pullSource) reset() {
	s.pull = pull{}
	s.reader.conn.ReceiveBudget.Release(&s.reservation)
	s.reader.consumer.msgSize.Store(int64(s.msgSize))
}

// needsSubject ignores the API prefix, which the server removes from a domain's subject.
func (s *pullSource) needsSubject(subject string) bool {
	settings := &s.reader.settings
	return strings.HasSuffix(subject, ".CONSUMER.MSG.NEXT."+settings.Stream+"."+settings.Name)
}

func (s *pullSource) refill() {
	r := s.reader
	if s.isExpecting() || r.tracker.isStalled {
		return
	}
	msgCount, byteCount := s.getSpace()
	if msgCount <= 0 || byteCount <= 0 {
		if s.isNextLarge {
			r.conn.ReceiveBudget.Release(&s.reservation)
		}
		s.renewPin()
		return
	}
	request := pullRequest{Batch: msgCount, Expires: r.config.Expires, NoWait: r.config.Expires == 0}
	if r.config.Batch != nil && !request.NoWait {
		if request.Expires = time.Until(r.batch.deadline); request.Expires <= 0 {
			r.expireBatch()
			return
		}
	}
	fullExpires := request.Expires
	if !s.limitBytes(&request, byteCount) || r.inboxes.current == nil && !r.openInbox(r.consumer.API.NewInbox()+".*", "") {
		return
	}
	s.limitToConsumer(&request)
	s.lastID++
	if err := s.send(&request, s.lastID); err != nil {
		r.restart(err)
		return
	}
	s.pull = pull{
		msgCount: request.Batch, byteCount: request.MaxBytes, isUnused: true,
		isLarge:     s.isNextLarge || request.MaxBytes > 0 && request.MaxBytes == cmp.Or(r.config.MaxBytes, r.config.MaxPullBytes),
		hasAllBytes: r.config.MaxBytes > 0 && request.MaxBytes >= byteCount,
		endsBatch:   r.config.Batch != nil && request.Expires == fullExpires,
	}
	s.isNextLarge = false
	r.startWatchdog()
}

func (s *pullSource) collectRedeliveries() {
	r := s.reader
	if s.isExpecting() || s.isPastRedelivery || r.acceptedCount == 0 {
		return
	}
	request := pullRequest{Batch: applyLimit(max(defaultPrefetchBytes/r.settings.MaxPayload, 1), r.settings.MaxPullMsgs), NoWait: true}
	if s.lastID++; s.send(&request, s.lastID) == nil {
		s.pull = pull{msgCount: request.Batch}
	}
}

// getSpace returns what the prefetch has space for, or zero if a pull is not yet worthwhile.
func (s *pullSource) getSpace() (msgCount, byteCount int) {
	r := s.reader
	config := &r.config
	remainingCount := cmp.Or(config.TotalMsgs, math.MaxInt) - r.acceptedCount
	if config.Batch != nil {
		return remainingCount, cmp.Or(config.MaxBytes, math.MaxInt) - r.batch.byteCount
	}

	maxBytes := cmp.Or(config.MaxBytes, defaultPrefetchBytes)
	if s.isNextLarge && config.MaxBytes > 0 && r.queue.byteCount > 0 ||
		r.queue.byteCount > cmp.Or(config.ThresholdBytes, maxBytes/2) {
		return 0, 0
	}
	heldCount, limit := r.countUnfinished(), config.MaxMsgs
	if limit == 0 {
		remainingCount = min(remainingCount, config.Workers+maxPrefetchMsgs-heldCount)
		heldCount -= r.queue.blockedCount
		if heldCount <= s.getThreshold(config.Workers+s.extraMsgs) { // This saves a clock read for each message.
			if s.extraMsgs = r.window.measure(); !r.isAckBound() {
				// Beyond MaxAckPending, the server would answer each few acks with as few deliveries.
				s.extraMsgs = applyLimit(s.extraMsgs, r.settings.MaxAckPending)
			}
		}
		limit = config.Workers + s.extraMsgs
	}
	if heldCount > s.getThreshold(limit) {
		return 0, 0
	}
	return min(limit-heldCount, remainingCount), maxBytes - r.queue.byteCount
}

// getThreshold returns the most unfinished messages at which to pull: one for each
// worker and half of the rest, but at least one under limit.
func (s *pullSource) getThreshold(limit int) int {
	config := &s.reader.config
	return cmp.Or(config.ThresholdMsgs, limit-max((limit-config.Workers)/2, 1))
}

// limitBytes bounds request by space and by the connection's budget. It reports
// false if the pull has to wait for the budget, or the Batch is full.
func (s *pullSource) limitBytes(request *pullRequest, space int) bool {
	r := s.reader
	if s.isNextLarge {
		request.Batch, request.Expires = 1, min(request.Expires, largePullExpires)
		if request.MaxBytes = r.config.MaxPullBytes; r.config.MaxBytes > 0 {
			request.MaxBytes = space
		}
		return r.conn.ReceiveBudget.Reserve(&s.reservation, r.settings.MaxPayload)
	}

	assumedSize := s.getAssumedSize()
	likelyCount := min(request.Batch, int(min(r.pendingCount, maxPrefetchMsgs))+idlePullMsgs)
	size := min(likelyCount*max(2*s.msgSize, assumedSize), defaultPrefetchBytes)
	size = max(r.conn.ReceiveBudget.ReserveUpTo(&s.reservation, size), minPullBytes)
	size = min(size, space, cmp.Or(r.config.MaxPullBytes, size))
	switch {
	case assumedSize == 0:
		request.MaxBytes = size
	case r.config.Batch != nil && r.acceptedCount > 0 && space < s.msgSize:
		r.end(rejecting, nil)
		return false
	default:
		request.Batch = max(min(request.Batch, size/assumedSize, maxEstimatedMsgs), 1)
	}
	return true
}

// getAssumedSize returns zero, unless max_bytes is unsafe and a message count must
// stand in for it. When a message does not fit, the server skips it if it is a
// subject's last, and moves it behind the other redeliveries if it is one.
func (s *pullSource) getAssumedSize() int {
	r := s.reader
	switch {
	case r.settings.IsLastPerSubject && !s.hasCaughtUp:
		return cmp.Or(s.msgSize, r.settings.MaxPayload)
	case r.config.OrderBy != nil && r.needsAcks && !s.isPastRedelivery:
		return r.settings.MaxPayload
	}
	return 0
}

// limitToConsumer applies the consumer's limits. A Batch that explicitly asks
// for more is left for the server to reject.
func (s *pullSource) limitToConsumer(request *pullRequest) {
	r := s.reader
	request.MaxBytes = applyLimit(request.MaxBytes, r.settings.MaxPullBytes)
	request.Expires = applyLimit(request.Expires, r.settings.PinTimeout/2)
	if r.config.Batch == nil || r.config.MaxBytes > 0 {
		request.Batch = applyLimit(request.Batch, r.settings.MaxPullMsgs)
	}
	if r.config.Batch == nil {
		request.Expires = applyLimit(request.Expires, r.settings.MaxPullExpires)
	}
	request.Heartbeat = min(r.config.Heartbeat, request.Expires/2)
}

func applyLimit[T int | time.Duration](value, limit T) T {
	if limit > 0 {
		return min(value, limit)
	}
	return value
}

func (s *pullSource) send(request *pullRequest, id uint64) error {
	r := s.reader
	request.Priority, request.PinID = r.config.Priority, s.usePin()
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	reply := strings.TrimSuffix(r.inboxes.current.subject, "*") + strconv.FormatUint(id, 10)
	return r.consumer.send(r.settings.PullSubject, reply, body)
}

func (s *pullSource) noteDelivery(d *Delivery) {
	size := d.size()
	if s.reader.settings.PinTimeout > 0 {
		size -= s.notePin(d)
	}
	s.msgSize = max(size, s.msgSize-s.msgSize/16)
	s.hasCaughtUp = s.hasCaughtUp || s.reader.pendingCount == 0
	s.isPastRedelivery = d.deliveryCount == 1
	if !s.isExpecting() {
		return
	}
	// The server ends a pull without a status when it uses up either count exactly.
	if s.pull.msgCount == 1 || s.pull.byteCount == size {
		s.reset()
		return
	}
	s.pull.msgCount, s.pull.byteCount, s.pull.isUnused = s.pull.msgCount-1, s.pull.byteCount-size, false
}

func (s *pullSource) handleStatus(status *status) {
	r, subject := s.reader, string(status.frame.Subject)
	if !s.isExpecting() || subject[strings.LastIndexByte(subject, '.')+1:] != strconv.FormatUint(s.lastID, 10) {
		return
	}
	kind, err := status.classify()
	if kind == alive {
		r.handleHeartbeat(status.getDeliveryCount())
		return
	}
	if kind == interrupted && err != nil { // A leader that resigns discards the deliveries that await replication.
		r.reportPossibleLoss(err)
	}
	ended := s.pull
	s.reset()
	switch {
	case r.phase != running:
		s.isPastRedelivery = true // Collect no more.
	case kind == exhausted && r.cursor != nil && status.hasFewerPending(ended.msgCount):
		r.restart(nil)
	case kind == exhausted:
		r.recovery.noteSuccess()
		if r.ackAll != nil {
			r.ackAll.noteIdle()
		}
		if ended.endsBatch {
			r.end(rejecting, nil)
		}
	case kind == tooLarge:
		s.handleTooLarge(ended)
	case kind == unpinned:
		r.consumer.pinID.Store(nil)
		r.config.Observer.OnNotice(err)
	case kind == interrupted, kind == deleted && r.cursor != nil:
		if kind == interrupted && err != nil {
			r.config.Observer.OnNotice(err)
		}
		r.restart(nil)
	case kind == unanswered, kind == overLimit && r.config.Batch == nil:
		r.restart(err)
	default:
		r.fail(err)
	}
}

// handleTooLarge acts on a pull that had too few bytes left for the next message.
func (s *pullSource) handleTooLarge(ended pull) {
	r := s.reader
	switch isBatch := r.config.Batch != nil; {
	case isBatch && ended.hasAllBytes && r.acceptedCount > 0:
		r.end(rejecting, nil)
	case !ended.isUnused:
	case isBatch && (ended.hasAllBytes || ended.isLarge):
		r.fail(ErrMaxBytesExceeded)
	case ended.isLarge:
		r.restart(ErrMaxBytesExceeded)
	default:
		s.isNextLarge = true
	}
}
