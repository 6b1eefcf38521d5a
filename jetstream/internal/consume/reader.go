package consume

import (
	"context"
	"math"
	"sync"
	"sync/atomic"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/core"
)

// source is how messages are obtained from the server.
type source interface {
	// refill subscribes if necessary, and asks for messages if there is space.
	refill()
	// collectRedeliveries asks for any that the server still has ready, as the reader ends.
	collectRedeliveries()
	// noteDelivery accounts for an arrival, whether or not the reader keeps it.
	noteDelivery(d *Delivery)
	handleStatus(s *status)
	// isExpecting reports whether the server may be sending messages or heartbeats.
	isExpecting() bool
	// reset forgets what was asked for.
	reset()
	// needsSubject reports whether the source fails if publishing to subject is denied.
	needsSubject(subject string) bool
}

// phase is how close a Reader is to its end. It only increases.
type phase uint8

const (
	running   phase = iota
	draining        // it asks for nothing, and accepts what is in transit
	rejecting       // it returns what is in transit
	finished        // it holds no resources
)

// Reader reads a consumer for one caller. It owns an inbox subscription and a few
// timers. It has goroutines only while handlers run or it recovers from a fault.
type Reader struct {
	// These are read-only.
	consumer         *Consumer
	conn             *core.Conn
	config           Config
	cursor           *Cursor      // nil unless the consumer is ordered
	ackAll           *ackAllGuard // nil unless an ack covers earlier messages
	needsAcks        bool
	maxLingeringAcks uint64
	done             chan struct{}
	// Handlers get stopCtx, or closeCtx for a message that Stop cannot return.
	stopCtx, closeCtx       context.Context
	cancelStop, cancelClose context.CancelFunc

	// Acks use these without mu.
	hasBacklog    atomic.Bool // more deliveries are in the queue, or about to arrive
	isEnding      atomic.Bool // phase is not running
	settledCounts [ackStateCount]atomic.Uint64

	mu       sync.Mutex
	settings Settings
	source   source
	inboxes  inboxes
	queue    queue
	window   window
	workers  workerSet
	iterator iterator
	batch    batchState
	tracker  tracker
	recovery recovery
	returned []*Delivery // to be nakked once they cannot come straight back
	// orderedNakCount is the number of goroutines that run nakInOrder.
	orderedNakCount int
	maxDeliver      int
	refresh         maxDeliverRefresh

	phase          phase
	err            error // why it ended, unless the application asked for that
	isConnDraining bool
	isConnClosed   bool
	isEndDeferred  bool   // a drain of the connection ended it, which is not reported yet
	releaseDrain   func() // nil unless a drain of the connection waits for it
	unwatch        func()

	acceptedCount     int
	pendingCount      uint64 // on the server, as of the latest delivery
	redeliveredCount  uint64
	deadLetteredCount uint64
}

// NewReader returns a Reader that does nothing until Start.
func (c *Consumer) NewReader(config Config) *Reader {
	settings := c.API.Settings()
	config.Workers = max(config.Workers, 1)
	r := &Reader{
		consumer: c, conn: c.Conn, config: config, cursor: c.Cursor, done: make(chan struct{}),
		needsAcks: settings.MinAckWait > 0, maxDeliver: settings.MaxDeliver,
		maxLingeringAcks: uint64(max(applyLimit(math.MaxInt, settings.MaxAckPending)/lingerDivisor, 1)),
		settings:         settings, pendingCount: settings.PendingCount,
	}
	r.tracker.init(settings.MinAckWait)
	if config.Handler != nil {
		r.closeCtx, r.cancelClose = context.WithCancel(c.Conn.HandlerContext())
		r.stopCtx, r.cancelStop = context.WithCancel(r.closeCtx)
	}
	if settings.IsAckAll {
		r.ackAll = &c.ackAll
		r.ackAll.init(c, &settings)
	}
	if settings.DeliverSubject != "" {
		r.source = newPushSource(r)
	} else {
		r.source = newPullSource(r)
	}
	return r
}

// Start begins reading. During a drain of the connection it accepts only a Batch
// or an ordered consumer, which a handler may need in order to finish.
func (r *Reader) Start() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unwatch = r.conn.Watch(r.onEvent)
	if r.config.Drain == DrainFinish && (r.needsAcks || r.config.Handler != nil) {
		r.releaseDrain = r.conn.AddReader(r.onCountUnhandled)
	}
	err := r.checkConnStatus()
	if err == nil && r.cursor != nil {
		err = r.cursor.acquire(r)
	}
	if err != nil {
		r.finish()
		return err
	}
	if r.config.Batch != nil {
		r.startBatch()
	}
	r.advance()
	return nil
}

func (r *Reader) checkConnStatus() error {
	snapshot := r.conn.TakeSnapshot()
	r.recovery.isOffline = snapshot.Status == core.StatusReconnecting || snapshot.Status == core.StatusConnecting
	switch snapshot.Status {
	case core.StatusClosed:
		return nats.ErrConnectionClosed
	case core.StatusDrainingPubs:
		return nats.ErrConnectionDraining
	case core.StatusDrainingSubs:
		if r.config.Batch == nil && r.cursor == nil {
			return nats.ErrConnectionDraining
		}
		r.leaveDrain() // The drain waits for the handler that started r.
	default:
	}
	return nil
}

// advance does whatever the current state allows.
func (r *Reader) advance() {
	if r.phase == finished {
		r.iterator.wake()
		return
	}
	r.window.setBusy(r.countUnfinished() > r.queue.blockedCount)
	if len(r.returned) > 0 {
		r.flushReturned()
	}
	if r.phase == running && r.prepareSource() {
		r.source.refill()
	}
	isMoreComing := r.pendingCount > 0 && r.phase == running && !r.isAckBound()
	if hasBacklog := r.hasReadyDelivery() || isMoreComing; hasBacklog != r.hasBacklog.Load() {
		r.hasBacklog.Store(hasBacklog)
	}
	if r.config.Handler != nil {
		r.startWorker()
	} else if r.queue.msgCount > 0 || r.phase != running || r.iterator.hasNotice() {
		r.iterator.wake()
	}
	if r.phase != running {
		r.advanceEnd()
	}
}

// onAdvance is advance for a timer or a budget grant.
func (r *Reader) onAdvance() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.advance()
}

func (r *Reader) hasReadyDelivery() bool { return r.queue.arrivals.len()+r.queue.readyKeys.len() > 0 }

// countUnfinished counts the deliveries in the queue and with the application.
func (r *Reader) countUnfinished() int { return r.queue.msgCount + r.countInHandlers() }

func (r *Reader) countInHandlers() int {
	if r.iterator.isBusy {
		return 1
	}
	return r.workers.busyCount
}

// accept adds an arrival to the queue, unless it is a duplicate or comes too late.
func (r *Reader) accept(d *Delivery, meta *Metadata) {
	r.pendingCount = meta.PendingCount
	r.source.noteDelivery(d)
	if meta.DeliveryCount > 1 {
		r.redeliveredCount++
	}
	switch {
	case r.cursor != nil && !r.advanceCursor(meta),
		r.ackAll != nil && !r.ackAll.noteArrival(meta),
		meta.DeliveryCount > 1 && r.mergeDuplicate(d):
		return
	case r.phase >= rejecting && (r.config.Handler == nil || r.isReturnable(d) || r.isConnClosed || r.phase == finished):
		d.Data, d.header = nil, nil // No limit counts these bytes.
		if r.phase != finished {
			r.startTicking() // If d expired, its redeliveries would keep the inbox from closing.
		}
		r.addReturned(d)
		return
	case r.queue.byteCount > maxPushBytes && r.settings.DeliverSubject != "" && r.cursor == nil:
		r.dropOverflow(d)
		return
	}
	r.startTicking()
	d.extendedAt = r.tracker.now
	r.iterator.idleNotice = nil
	r.queue.push(d)
	r.acceptedCount++
	if r.config.Batch != nil {
		r.addToBatch(d)
	} else if r.acceptedCount == r.config.TotalMsgs {
		r.end(rejecting, nil)
	}
}

// mergeDuplicate reports whether the reader will still settle an earlier delivery
// of the same message, which then stands for both.
func (r *Reader) mergeDuplicate(d *Delivery) bool {
	if r.config.Batch != nil { // The application may have abandoned the earlier one.
		return false
	}
	merge := func(earlier *Delivery) bool {
		isDuplicate := earlier.streamSeq == d.streamSeq && earlier.state.Load() == unsettled
		if isDuplicate {
			earlier.deliveryCount, earlier.extendedAt = d.deliveryCount, r.tracker.now
		}
		return isDuplicate
	}
	for _, earlier := range r.queue.all() {
		if merge(earlier) {
			return true
		}
	}
	for _, w := range r.workers.active {
		// Without keys, another worker can take over from one that exceeds MaxExtension.
		if w.delivery != nil && r.config.AutoAck && (w.key != nil || !r.isOverdue(w)) && merge(w.delivery) {
			return true
		}
	}
	return false
}

func (r *Reader) onEvent(e core.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch e.Kind {
	case core.Disconnected:
		r.handleDisconnect()
	case core.Connected:
		r.recovery.isOffline, r.recovery.failureCount, r.recovery.notFoundCount = false, 0, 0
	case core.Migrated:
		r.handleMigration()
	case core.PublishDenied:
		r.handleDenial(e.Subject, e.Err)
	case core.Draining:
		r.handleConnDrain()
	case core.DrainingPublishes:
		if r.config.Drain == DrainIgnore {
			r.stop(ErrConnectionClosed)
		}
	case core.Closing, core.Closed:
		r.handleConnClose()
	}
	r.advance()
}

// Done returns a channel that is closed when r has ended and no handler runs.
func (r *Reader) Done() <-chan struct{} { return r.done }

// IsRunning reports whether r has not begun to end.
func (r *Reader) IsRunning() bool { return !r.isEnding.Load() }

// IsEndedByConnDrain reports whether a drain of the connection ended r.
func (r *Reader) IsEndedByConnDrain() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.isEndDeferred
}

// Err returns why r ended, or nil if it is running or the application ended it.
func (r *Reader) Err() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.err
}

// Stats returns a snapshot, also after r has ended.
func (r *Reader) Stats() Stats {
	r.mu.Lock()
	defer r.mu.Unlock()
	return Stats{
		Prefetched: r.queue.msgCount, InHandlers: r.countInHandlers(),
		Acked:        r.settledCounts[acked].Load(),
		Nakked:       r.settledCounts[nakked].Load(),
		Terminated:   r.settledCounts[terminated].Load(),
		DeadLettered: r.deadLetteredCount, Redelivered: r.redeliveredCount, Pending: r.pendingCount,
	}
}
