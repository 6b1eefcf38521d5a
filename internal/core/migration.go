package core

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/mayfly-go/nats/internal/natserr"
	"github.com/mayfly-go/nats/internal/timers"
	"github.com/mayfly-go/nats/internal/wire"
	"github.com/mayfly-go/nats/internal/writer"
)

// A migration replaces a session whose server is in lame duck mode, without
// interrupting any subscription:
//
//  1. handleLameDuck starts a reconnect loop, which dials the next server while
//     the old session continues.
//  2. prepareMigration subscribes on the next server too. A deduplicator holds
//     what arrives there, except for queue groups, which get each message once.
//  3. completeMigration stops publishing on the old server, subscribes to what
//     was added meanwhile, and then unsubscribes on the old server.
//  4. activateSession delivers the held messages that the old server did not,
//     and resumes publishing.
//
// No server can tell when the rest of its cluster has caught up with it, so each
// wait for the cluster is a fixed delay.
const (
	// routeDelay is how long a message that the old server has delivered may take
	// to reach the next server. Recording starts that long before step 2.
	routeDelay = 25 * time.Millisecond
	// clusterDelay follows the SUBs of steps 2 and 3. It lets the cluster learn of
	// them, and lets the old server forward the last publishes, so that those of
	// step 4 do not overtake them.
	clusterDelay = 50 * time.Millisecond
	// copyDelay is how long after step 4 a copy may still reach the next server.
	copyDelay = 500 * time.Millisecond
	// migrationTimeout limits each round trip of a migration.
	migrationTimeout = 5 * time.Second
)

var errUnsuitableServer = errors.New("nats: the server is the current one, or is also in lame duck mode")

// IsMigrating reports whether subscriptions are on two servers.
func (c *Conn) IsMigrating() bool {
	c.subs.mu.Lock()
	defer c.subs.mu.Unlock()
	return c.subs.migratingSubs != nil
}

func (sv *supervisor) handleLameDuck() {
	if sv.config.Reconnect.Enabled && sv.reconnect == nil {
		sv.startReconnect(reconnectReason{lameDuck: sv.current})
	}
	sv.events.Log(slog.LevelInfo, "nats: server entered lame duck mode", "server", sv.current.address())
	sv.events.OnLameDuck()
}

// prepareMigration is step 2. It runs on the reconnect loop, so it uses only the
// supervisor's read-only fields. If it fails, it closes next.
func (sv *supervisor) prepareMigration(ctx context.Context, old, next *session) error {
	if info := next.transport.Info(); info.LameDuckMode || info.ID == old.transport.Info().ID {
		next.transport.Close(errClosedByClient)
		return errUnsuitableServer
	}
	sv.setDeduplicator(old, next, newDeduplicator())
	sv.reader.start(next)
	if sv.config.NoEcho { // The next server would deliver what is published on the old one.
		return nil
	}

	ctx, cancel := context.WithTimeout(ctx, migrationTimeout)
	defer cancel()
	// If ctx ends, this ends the session, so the errors of Sleep need no handling.
	stopTimeout := context.AfterFunc(ctx, func() { next.transport.Close(natserr.ErrTimeout) })
	_ = timers.Sleep(ctx, routeDelay)
	select {
	case <-sv.sendDirectly(next, sv.subs.addMigratingSubs(), nil):
		_ = timers.Sleep(ctx, clusterDelay)
	case <-next.done:
	}
	if stopTimeout() && next.transport.Err() == nil {
		return nil
	}
	<-next.done
	sv.dispatcher.mu.Lock()
	if old.transport.Err() != nil { // Nothing else will deliver what is held.
		sv.releaseHeldMsgs(next)
	}
	sv.dispatcher.mu.Unlock()
	sv.setDeduplicator(old, next, nil)
	sv.subs.endMigration()
	return next.getCloseCause()
}

func (sv *supervisor) setDeduplicator(old, next *session, dedup *deduplicator) {
	sv.dispatcher.mu.Lock()
	defer sv.dispatcher.mu.Unlock()
	old.migration.outgoing, next.migration.incoming = dedup, dedup
}

// completeMigration is steps 3 and 4.
func (sv *supervisor) completeMigration(next *session) {
	// Without a deduplicator, the current session had failed before step 2.
	sv.dispatcher.mu.Lock()
	dedup := next.migration.incoming
	sv.dispatcher.mu.Unlock()
	isUninterrupted := dedup != nil && sv.transferSubs(sv.current, next)
	old, loss := sv.closeSession(true)

	sv.dispatcher.mu.Lock()
	isUninterrupted = isUninterrupted && dedup.discardedCount == 0
	sv.dispatcher.mu.Unlock()
	sv.announceDisconnect(old, StatusReconnecting, loss, !isUninterrupted)
	if isUninterrupted {
		sv.activateSession(next, Migrated)
	} else {
		sv.activateSession(next, Connected)
	}
}

// transferSubs is step 3. It reports whether both servers confirmed all of it.
func (sv *supervisor) transferSubs(old, next *session) bool {
	confirmed := make(chan struct{})
	sv.writer.Finish(nil, func(error) { close(confirmed) })
	if !sv.wait(confirmed, migrationTimeout, old) {
		return false
	}
	sv.reportLoss(sv.detachWriter(old, true))

	if sv.config.NoEcho {
		sv.wait(nil, routeDelay, old)
	}
	queueSIDs := sv.subs.listMigratingQueueSIDs()
	if !sv.wait(sv.sendDirectly(next, sv.subs.addMigratingSubs(), nil), migrationTimeout, next) {
		next.transport.Close(natserr.ErrTimeout)
		return false
	}
	// Queue members leave first, so that what the cluster reroutes falls within the overlap.
	if !sv.wait(sv.sendDirectly(old, nil, queueSIDs), migrationTimeout, old) {
		return false
	}
	sv.wait(nil, clusterDelay, old)
	sv.dispatcher.mu.Lock()
	next.migration.incoming.endOverlap()
	sv.dispatcher.mu.Unlock()
	return sv.wait(sv.sendDirectly(old, nil, sv.subs.listSIDs()), migrationTimeout, old)
}

// sendDirectly writes SUBs and UNSUBs to a session that the writer is not
// attached to. The channel is closed once the server has confirmed them all. The
// goroutine that writes exits then, or when the session ends.
func (sv *supervisor) sendDirectly(s *session, subscribe []wire.Sub, unsubscribe []uint64) <-chan struct{} {
	var frames []byte
	var sids []uint64
	for _, sub := range subscribe { // A PING after each identifies the SUB that an error refers to.
		frames, sids = append(sub.Append(frames), wire.Ping...), append(sids, sub.SID)
	}
	for _, sid := range unsubscribe {
		frames = wire.AppendUnsub(frames, sid, 0)
	}
	lastPong, confirmed := make(chan struct{}), make(chan struct{})
	sv.dispatcher.mu.Lock()
	s.migration.unconfirmedSIDs, s.migration.lastPong = sids, lastPong
	sv.dispatcher.mu.Unlock()
	go func() {
		_, _ = s.transport.Write(append(frames, wire.Ping...)) // A failure ends the session.
		select {
		case <-lastPong:
			close(confirmed)
		case <-s.done:
		}
	}()
	return confirmed
}

// releaseHeldMsgs is step 4 for the messages of s, if it is the target of a
// migration. It needs dispatcher.mu.
func (sv *supervisor) releaseHeldMsgs(s *session) {
	dedup := s.migration.incoming
	if dedup == nil {
		return
	}
	err := dedup.release(sv.dispatcher.dispatch)
	sv.dispatcher.flush()
	if err != nil {
		sv.events.ReportError(err)
	}
	// The PONG follows every copy that reached the server within copyDelay.
	time.AfterFunc(copyDelay, func() {
		sv.writer.Ping(writer.PingRoundTrip, func(error) { dedup.isExpired.Store(true) })
	})
}

// sessionMigration is a session's part in migrations.
type sessionMigration struct {
	// outgoing records this session's messages, for a migration away from it.
	// incoming filters them, for a migration to it. Either may be nil.
	outgoing, incoming *deduplicator

	// The state of sendDirectly.
	unconfirmedSIDs []uint64
	lastPong        chan struct{}
}

func (m *sessionMigration) isActive() bool { return m.outgoing != nil || m.incoming != nil }

// admit reports whether f, a message for sub, is to be dispatched now. Sub may be nil.
func (m *sessionMigration) admit(sub *Subscription, f *wire.Frame) bool {
	if m.incoming != nil && m.incoming.isExpired.Load() {
		m.incoming = nil
	}
	if sub == nil || sub.queue != "" {
		return true
	}
	if m.outgoing != nil {
		m.outgoing.recordDelivered(f)
	}
	return m.incoming == nil || m.incoming.admit(f)
}

func (m *sessionMigration) getOldestUnconfirmedSID() uint64 {
	if len(m.unconfirmedSIDs) == 0 {
		return 0
	}
	return m.unconfirmedSIDs[0]
}

func (m *sessionMigration) handlePong() {
	if len(m.unconfirmedSIDs) > 0 {
		m.unconfirmedSIDs = m.unconfirmedSIDs[1:]
	} else if m.lastPong != nil {
		close(m.lastPong)
		m.unconfirmedSIDs, m.lastPong = nil, nil
	}
}
