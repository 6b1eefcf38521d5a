package core

import (
	"cmp"
	"log/slog"
	"time"

	"github.com/mayfly-go/nats/internal/natserr"
	"github.com/mayfly-go/nats/internal/writer"
)

// supervisor is the one goroutine that decides which session a connection uses.
// It runs no user code and never dials, so it always responds promptly. It exits
// when the connection closes or cannot reconnect.
type supervisor struct {
	config     *Config
	writer     *writer.Writer
	state      *state
	events     *events
	subs       *registry
	dispatcher *dispatcher
	reader     *reader

	forceRequests chan chan<- struct{} // from ForceReconnect, which waits for the inner channel to close
	stopRequested chan struct{}        // closed by stop
	stopExpired   chan struct{}        // closed when stop's timeout has passed
	done          chan struct{}        // closed on exit

	// Only its goroutine uses these, until done is closed.
	current           *session       // nil while disconnected
	reconnect         *reconnectLoop // nil unless it needs a new session
	keepalive         keepalive
	hasConnected      bool
	shortSessionCount int // consecutive sessions that ended soon after their handshake
	closeResult       CloseResult
}

// start takes over from Dial, which has either a first session or dialErr.
func (sv *supervisor) start(first *session, dialErr error) {
	sv.forceRequests = make(chan chan<- struct{})
	sv.stopRequested, sv.stopExpired, sv.done = make(chan struct{}), make(chan struct{}), make(chan struct{})
	if first != nil {
		sv.activateSession(first, Connected)
	} else {
		sv.state.setDisconnected(StatusReconnecting)
		sv.startReconnect(reconnectReason{dialErr: dialErr})
	}
	go func() {
		if err := sv.run(); err != nil {
			sv.events.OnFatalError(err)
		}
	}()
}

// stop ends the supervisor, and gives the server up to timeout to confirm publishes.
func (sv *supervisor) stop(timeout time.Duration) CloseResult {
	close(sv.stopRequested)
	defer time.AfterFunc(timeout, func() { close(sv.stopExpired) }).Stop()
	<-sv.done
	return sv.closeResult
}

// run returns nil when stopped, or else why the connection cannot continue.
func (sv *supervisor) run() (err error) {
	defer close(sv.done)
	defer sv.cancelReconnect()
	pingTicks, writeCheckTicks := time.Tick(sv.config.PingInterval), time.Tick(sv.config.FlusherTimeout/writeChecksPerTimeout)
	for err == nil {
		var sessionDone, lameDuck <-chan struct{}
		if sv.current != nil {
			sessionDone, lameDuck = sv.current.done, sv.current.lameDuck
		}
		var reconnectResults <-chan reconnectResult
		if sv.reconnect != nil {
			reconnectResults = sv.reconnect.results
		}
		select {
		case <-sv.stopRequested:
			sv.closeLastSession()
			return nil
		case <-sessionDone:
			err = sv.handleSessionFailure()
		case <-lameDuck:
			sv.handleLameDuck()
		case accepted := <-sv.forceRequests:
			sv.forceReconnect(accepted)
		case result := <-reconnectResults:
			err = sv.handleReconnectResult(result)
		case <-pingTicks:
			sv.sendKeepalive()
		case <-writeCheckTicks:
			sv.checkWrite()
		}
	}
	sv.state.setDisconnected(StatusDisconnected)
	return err
}

func (sv *supervisor) sendKeepalive() {
	if sv.current == nil {
		return
	}
	if err := sv.keepalive.checkPings(sv.current, sv.config.MaxPingsOut); err != nil {
		sv.current.transport.Abort(err)
	} else {
		sv.writer.SendKeepalive()
	}
}

func (sv *supervisor) checkWrite() {
	if sv.current == nil {
		return
	}
	if err := sv.keepalive.checkWrite(sv.current, sv.config.FlusherTimeout); err != nil {
		sv.current.transport.Abort(err)
	}
}

// activateSession makes s the current session. Event is Connected or Migrated.
func (sv *supervisor) activateSession(s *session, event EventKind) {
	isReconnect := sv.hasConnected
	sv.current, sv.hasConnected, sv.keepalive = s, true, keepalive{}
	sv.reader.discoverServers(s, isReconnect)
	sv.config.Pool.RecordConnect(s.server)

	sv.dispatcher.mu.Lock()
	sv.releaseHeldMsgs(s)
	s.isAttached.Store(true)
	loss := sv.subs.restore(s.transport)
	sv.dispatcher.mu.Unlock()
	sv.subs.endMigration()
	sv.state.setConnected(s, isReconnect)
	sv.events.notifyWatchers(Event{Kind: event})

	if isReconnect {
		sv.events.Log(slog.LevelInfo, "nats: reconnected", "server", s.address())
	} else {
		sv.events.Log(slog.LevelDebug, "nats: connected", "server", s.address())
	}
	sv.events.OnConnect(isReconnect)
	sv.reportLoss(loss)
	sv.reader.start(s)
}

// closeSession closes the current session and detaches the writer from it. If
// isNextReady, publishers continue to be treated as connected.
func (sv *supervisor) closeSession(isNextReady bool) (*session, writer.Loss) {
	s := sv.current
	sv.current = nil
	s.transport.Close(errClosedByClient)
	<-s.done
	return s, sv.detachWriter(s, isNextReady)
}

func (sv *supervisor) detachWriter(s *session, isNextReady bool) writer.Loss {
	if !s.isAttached.Swap(false) {
		return writer.Loss{}
	}
	return sv.writer.Detach(isNextReady)
}

// disconnect closes the current session, with no other ready, and returns it.
func (sv *supervisor) disconnect(status Status) *session {
	s, loss := sv.closeSession(false)
	sv.announceDisconnect(s, status, loss, true)
	return s
}

// announceDisconnect reports the end of s. IsInterruption means that
// subscriptions may miss messages.
func (sv *supervisor) announceDisconnect(s *session, status Status, loss writer.Loss, isInterruption bool) {
	level, cause := slog.LevelInfo, s.getCloseCause()
	if cause != nil {
		level = slog.LevelWarn
		sv.state.setLastError(cause)
	}
	sv.state.setDisconnected(status)
	if isInterruption {
		sv.events.notifyWatchers(Event{Kind: Disconnected})
	}
	sv.events.Log(level, "nats: disconnected", "server", s.address(), "error", cause)
	sv.events.OnDisconnect(cause)
	sv.reportLoss(loss)
}

// reportLoss reports lost publishes, or leaves them to Stop if closing has begun.
func (sv *supervisor) reportLoss(loss writer.Loss) {
	if loss != (writer.Loss{}) && !sv.events.OnPublishLoss(loss) {
		sv.closeResult.Loss.Add(loss)
	}
}

func (sv *supervisor) handleSessionFailure() error {
	if !sv.config.Reconnect.Enabled {
		return cmp.Or(sv.disconnect(StatusDisconnected).getCloseCause(), natserr.ErrDisconnected)
	}
	s := sv.disconnect(StatusReconnecting)
	if sv.reconnect != nil { // A migration is in progress, and becomes an ordinary reconnect.
		sv.reconnect.skipBackoff()
	} else {
		sv.startReconnect(reconnectReason{failed: s, initialDelay: sv.computeInitialDelay(s)})
	}
	return nil
}

// computeInitialDelay keeps sessions that fail right after their handshake from
// causing a busy loop. It backs off fully only after a protocol error.
func (sv *supervisor) computeInitialDelay(failed *session) time.Duration {
	const shortSessionDuration, maxDelayAfterNetworkError = time.Second, 40 * time.Millisecond
	if sv.shortSessionCount++; time.Since(failed.createdAt) > shortSessionDuration {
		sv.shortSessionCount = 1
	}
	backoff := sv.config.newBackoff(failed.transport.Info())
	if failed.protocolErr == nil {
		backoff.Max = min(backoff.Max, maxDelayAfterNetworkError)
		backoff.Jitter = min(backoff.Jitter, backoff.Max)
	}
	return backoff.Delay(sv.shortSessionCount - 1)
}

func (sv *supervisor) startReconnect(reason reconnectReason) {
	sv.reconnect = &reconnectLoop{
		config: sv.config, state: sv.state, events: sv.events, prepareMigration: sv.prepareMigration, reason: reason,
	}
	sv.reconnect.start()
}

func (sv *supervisor) cancelReconnect() {
	if sv.reconnect != nil {
		sv.reconnect.cancel()
		sv.reconnect = nil
	}
}

func (sv *supervisor) handleReconnectResult(result reconnectResult) error {
	sv.cancelReconnect()
	switch {
	case result.err == nil && sv.current != nil:
		sv.completeMigration(result.session)
	case result.err == nil:
		sv.activateSession(result.session, Connected)
	case sv.current != nil: // A write has failed, but the read loop has not exited yet.
		sv.disconnect(StatusDisconnected)
	}
	return result.err
}

// ForceReconnect replaces the current session, or skips the backoff if the
// connection is already reconnecting. It does not wait for the new session.
func (c *Conn) ForceReconnect() error {
	accepted := make(chan struct{})
	select {
	case c.supervisor.forceRequests <- accepted:
		<-accepted
		return nil
	case <-c.state.closing:
	case <-c.supervisor.done:
	}
	return natserr.ErrConnectionClosed
}

func (sv *supervisor) forceReconnect(accepted chan<- struct{}) {
	// A migration cannot succeed if no other server is known.
	if sv.reconnect != nil && (sv.current == nil || len(sv.config.Pool.All()) > 1) {
		sv.reconnect.skipBackoff()
		close(accepted)
		return
	}
	confirmed := sv.startGracefulClose()
	sv.state.setDisconnected(StatusReconnecting)
	close(accepted)
	if !sv.wait(confirmed, CloseTimeout, sv.current) {
		sv.current.transport.Abort(errClosedByClient)
	}
	sv.disconnect(StatusReconnecting)
	if sv.reconnect != nil {
		sv.reconnect.skipBackoff()
	} else {
		sv.startReconnect(reconnectReason{isForced: true})
	}
}

// startGracefulClose unsubscribes on the current session and writes nothing more
// to it. The channel is closed once the server has confirmed all earlier frames.
func (sv *supervisor) startGracefulClose() <-chan struct{} {
	confirmed := make(chan struct{})
	sv.subs.unsubscribeAndFinish(func(error) { close(confirmed) })
	return confirmed
}

// wait reports whether done was closed before timeout passed, s ended or stop's
// timeout expired. Call it only while the current session is being closed, since
// it accepts ForceReconnect calls without acting on them.
func (sv *supervisor) wait(done <-chan struct{}, timeout time.Duration, s *session) bool {
	for expired := time.After(timeout); ; {
		select {
		case accepted := <-sv.forceRequests:
			close(accepted)
			continue
		case <-done:
			return true
		case <-expired:
		case <-s.done:
		case <-sv.stopExpired:
		}
		return false
	}
}

func (sv *supervisor) closeLastSession() {
	if sv.current == nil {
		return
	}
	if sv.writer.UnconfirmedCount() > 0 {
		sv.wait(sv.startGracefulClose(), CloseTimeout, sv.current)
	}
	_, loss := sv.closeSession(false)
	sv.closeResult.Loss.Add(loss)
	sv.closeResult.WasConnected = true
}
