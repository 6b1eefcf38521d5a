package consume

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/timers"
)

const (
	// The watchdog checks twice in each heartbeat interval, so maxSilentChecks span
	// at least two whole intervals.
	checksPerHeartbeat = 2
	maxSilentChecks    = 2*checksPerHeartbeat + 1
	// migrationTimeout is the silence after a lame duck migration from which a pull
	// counts as lost with the old server.
	migrationTimeout = 500 * time.Millisecond
	// checkTimeout limits a check of an unordered consumer. An election leaves it
	// unanswered, and a pull may work sooner.
	checkTimeout = 2 * time.Second
	// maxElectionFailures is how many pulls may find no responders before that is
	// more than the election of a leader.
	maxElectionFailures = 4
	// maxNotFoundCount is how often the server must deny that a consumer or stream
	// exists before a reader that cannot wait for it ends. A server that is starting
	// or stopping can be wrong.
	maxNotFoundCount = 3
)

var restartBackoff = timers.Backoff{Initial: 250 * time.Millisecond, Max: 2 * time.Second}

// errMayHaveLost is reported when the server cannot redeliver what a fault lost.
var errMayHaveLost = fmt.Errorf("%w: deliveries in transit may be lost, if AckNonePolicy or MaxDeliver prevents their redelivery",
	nats.ErrDisconnected)

// recovery is whether a reader's source works, and the attempts to restore it.
type recovery struct {
	isOffline    bool
	hasRestarted bool               // a pull may have been forgotten while it was being filled
	needsCheck   bool               // API.Check must run before the source continues
	cancel       context.CancelFunc // nil unless the goroutine of startCheck runs

	// These are since the source last worked.
	cause                                     error // of the latest restart; may be nil
	failureCount, notFoundCount, attemptCount int

	watchdog     *time.Timer
	isWatching   bool
	silentChecks int  // since the last arrival
	hasMigrated  bool // and nothing has arrived since
}

func (rc *recovery) noteSuccess() { rc.failureCount, rc.hasMigrated = 0, false }

func (rc *recovery) cancelCheck() {
	if rc.cancel != nil {
		rc.cancel()
		rc.cancel = nil
	}
}

func (rc *recovery) stopWatchdog() {
	if rc.watchdog != nil {
		rc.watchdog.Stop()
	}
}

// prepareSource reports whether the source may be used, and starts a check if one is due.
func (r *Reader) prepareSource() bool {
	rc := &r.recovery
	if rc.isOffline || rc.cancel != nil || r.inboxes.drainingCount > 0 {
		return false
	}
	if r.cursor != nil && r.inboxes.current == nil {
		if r.cursor.hasPredecessor() {
			return false
		}
		rc.needsCheck = rc.needsCheck || r.cursor.isBroken()
	}
	// ErrRecreated must follow the old consumer's deliveries.
	if rc.needsCheck && (!r.config.ReturnsProgress || r.queue.msgCount == 0) {
		r.startCheck()
	}
	return !rc.needsCheck
}

// restart makes the reader check its consumer, and then start its source again.
// Cause may be nil.
func (r *Reader) restart(cause error) {
	rc := &r.recovery
	if r.phase != running {
		return
	}
	rc.cancelCheck()
	rc.needsCheck, rc.hasRestarted, rc.cause = true, true, cause
	r.interruptSource()
	if cause != nil && r.config.Batch == nil && (cause != nats.ErrNoResponders || rc.failureCount >= maxElectionFailures) {
		r.config.Observer.OnWarning(cause)
	}
	if r.ackAll != nil {
		r.ackAll.noteInterruption()
	}
}

// interruptSource forgets what was requested, which breaks an ordered consumer.
func (r *Reader) interruptSource() {
	if r.cursor != nil {
		r.cursor.invalidate(r)
		r.closeInbox()
	} else {
		r.source.reset()
	}
}

// startCheck starts a goroutine that waits for the backoff and calls API.Check. It
// exits after that, or when it is canceled.
func (r *Reader) startCheck() {
	rc := &r.recovery
	delay := restartBackoff.Delay(rc.failureCount)
	rc.failureCount++
	ctx, cancel := context.WithCancel(context.Background())
	rc.cancel = cancel
	go func() {
		if timers.Sleep(ctx, delay) != nil {
			return
		}
		checkCtx := ctx
		if r.cursor == nil {
			var cancelTimeout context.CancelFunc
			checkCtx, cancelTimeout = context.WithTimeout(ctx, checkTimeout)
			defer cancelTimeout()
		}
		result, err := r.consumer.API.Check(checkCtx)
		r.onChecked(ctx, result, err)
	}()
}

func (r *Reader) onChecked(ctx context.Context, result CheckResult, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if ctx.Err() != nil {
		return
	}
	defer r.advance()
	rc := &r.recovery
	rc.cancelCheck()
	rc.attemptCount++
	if rc.notFoundCount++; result != CheckNotFound {
		rc.notFoundCount = 0
	}
	switch canWait := r.cursor == nil && r.config.Batch == nil; {
	case result == CheckPassed, result == CheckFailed && r.cursor == nil: // A pull may work although the check failed.
		r.resumeSource()
	case result == CheckFatal, rc.attemptCount == r.config.MaxCheckAttempts:
		r.fail(err)
	case result == CheckFailed, canWait && rc.notFoundCount > 1:
		r.restart(err)
	case rc.notFoundCount >= maxNotFoundCount:
		r.fail(ErrConsumerDeleted)
	default:
		rc.cause = ErrConsumerDeleted
	}
}

func (r *Reader) resumeSource() {
	r.recovery.needsCheck, r.recovery.attemptCount, r.recovery.silentChecks = false, 0, 0
	r.settings = r.consumer.API.Settings()
	if r.cursor == nil {
		return
	}
	r.pendingCount = r.settings.PendingCount
	r.iterator.isRecreated, r.iterator.idleNotice = r.config.ReturnsProgress, nil
	if r.recovery.hasRestarted {
		r.config.Observer.OnNotice(ErrRecreated)
	}
}

// advanceCursor reports whether an ordered consumer's delivery is for the application.
func (r *Reader) advanceCursor(meta *Metadata) bool {
	isNew, isInOrder := r.cursor.advance(meta.Position)
	if !isInOrder {
		r.restart(nil)
	}
	return isNew
}

// checkDeliveryCount restarts an ordered consumer, and reports false, if the
// server has made more deliveries than have arrived.
func (r *Reader) checkDeliveryCount(deliveryCount uint64) bool {
	if r.cursor != nil && r.cursor.hasMissed(deliveryCount) {
		r.restart(nil)
		return false
	}
	r.recovery.noteSuccess()
	return true
}

// handleHeartbeat acts on the server's word that it has nothing to deliver.
func (r *Reader) handleHeartbeat(deliveryCount uint64) {
	if !r.checkDeliveryCount(deliveryCount) {
		return
	}
	if r.iterator.idleNotice = nil; r.config.ReturnsProgress {
		r.iterator.idleNotice = ErrCaughtUp
	}
	if r.ackAll != nil {
		r.ackAll.noteIdle()
	}
}

func (r *Reader) handleDisconnect() {
	rc := &r.recovery
	rc.isOffline = true
	rc.cancelCheck()
	r.reportPossibleLoss(nil)
	if r.ackAll != nil {
		r.ackAll.noteInterruption()
	}
	if r.cursor != nil && r.phase == running {
		rc.hasRestarted = true
		r.interruptSource()
	} else if r.settings.DeliverSubject == "" {
		r.closeInbox() // If it were restored, the server could still fill the old pull.
	}
}

// reportPossibleLoss warns if deliveries that were in transit may never come again.
// Cause is nil if the client is disconnected, and otherwise what cut it off from the consumer's leader.
func (r *Reader) reportPossibleLoss(cause error) {
	switch {
	case r.cursor != nil || !r.source.isExpecting() || r.needsAcks && r.maxDeliver <= 0:
	case cause == nil:
		r.config.Observer.OnWarning(errMayHaveLost)
	default:
		r.config.Observer.OnWarning(fmt.Errorf("%w (%s)", errMayHaveLost, cause.Error()))
	}
}

// handleMigration keeps the pull, which continues unless the old server held it.
func (r *Reader) handleMigration() {
	rc := &r.recovery
	if r.phase == running && r.settings.DeliverSubject == "" && r.source.isExpecting() && !r.settings.IsPaced {
		rc.isWatching, rc.hasMigrated = true, true
		timers.Rearm(&rc.watchdog, migrationTimeout, r.onWatchdog)
	}
}

func (r *Reader) handleDenial(subject string, err error) {
	switch {
	case r.phase == running && r.source.needsSubject(subject):
		r.fail(err)
	case strings.HasPrefix(subject, ackPrefix) && strings.Contains(subject, "."+r.settings.Stream+"."+r.settings.Name+"."):
		r.tracker.isExtensionDenied = true
	}
}

// startWatchdog is called when the source starts to expect something.
func (r *Reader) startWatchdog() {
	rc := &r.recovery
	rc.silentChecks = 0
	if !rc.isWatching && r.config.Heartbeat > 0 {
		rc.isWatching = true
		timers.Rearm(&rc.watchdog, r.getWatchdogInterval(), r.onWatchdog)
	}
}

// getWatchdogInterval lets a paced consumer be silent until its pull has expired.
func (r *Reader) getWatchdogInterval() time.Duration {
	interval := r.config.Heartbeat / checksPerHeartbeat
	if r.settings.IsPaced {
		interval += r.config.Expires / (maxSilentChecks - 1)
	}
	return interval
}

func (r *Reader) onWatchdog() {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer r.advance()
	rc := &r.recovery
	rc.isWatching = false
	rc.silentChecks++
	switch {
	case r.phase != running || rc.isOffline || rc.needsCheck || !r.source.isExpecting():
	case rc.hasMigrated:
		rc.hasMigrated = false
		r.reportPossibleLoss(ErrServerShutdown)
		r.closeInbox()
		r.restart(nil)
	case r.config.Heartbeat == 0:
	case rc.silentChecks < maxSilentChecks:
		rc.isWatching = true
		rc.watchdog.Reset(r.getWatchdogInterval())
	default:
		r.handleSilence()
	}
}

func (r *Reader) handleSilence() {
	isPull := r.settings.DeliverSubject == ""
	if !r.settings.IsPaced {
		r.reportPossibleLoss(ErrNoHeartbeat)
	}
	switch {
	case r.settings.IsPaced && isPull:
		// The server may be waiting to deliver a message to this inbox. If the consumer
		// is gone instead, the next pull finds that out.
		r.recovery.hasRestarted = true
		r.source.reset()
		return
	case r.settings.IsPaced, r.cursor != nil:
		r.restart(nil)
		return
	case r.config.Batch != nil:
		r.fail(ErrNoHeartbeat)
		return
	case isPull:
		r.closeInbox()
	}
	r.restart(nil)
	switch r.config.OnSilence {
	case SilenceWarn:
		r.config.Observer.OnWarning(ErrNoHeartbeat)
	case SilenceReturn:
		r.iterator.idleNotice = ErrNoHeartbeat
	case SilenceIgnore:
	}
}
