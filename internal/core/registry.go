package core

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"github.com/mayfly-go/nats/internal/natserr"
	"github.com/mayfly-go/nats/internal/transport"
	"github.com/mayfly-go/nats/internal/wire"
	"github.com/mayfly-go/nats/internal/writer"
)

// registry holds a connection's subscriptions and keeps the server's SUB state
// equal to them. It queues each SUB and UNSUB under the lock that guards the
// change, so a new server gets each subscription exactly once.
type registry struct {
	writer         *writer.Writer
	maxControlLine int

	mu       sync.Mutex
	bySID    map[uint64]*Subscription
	lastSID  uint64
	isClosed bool
	// migratingSubs have been sent to the next server ahead of restore. It is nil
	// except during a migration.
	migratingSubs map[*Subscription]struct{}
	// afterMigration is the work of afterLastMessage that waits for its end.
	afterMigration []func()
}

func newRegistry(w *writer.Writer, maxControlLine int) *registry {
	return &registry{writer: w, maxControlLine: maxControlLine, bySID: make(map[uint64]*Subscription)}
}

func (r *registry) add(s *Subscription, subject, queue string, receiver Receiver) error {
	switch {
	case !wire.ValidFilter(subject):
		return natserr.ErrBadSubject
	case !wire.ValidQueue(queue):
		return ErrBadQueueName
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.isClosed {
		return natserr.ErrConnectionClosed
	}
	*s = Subscription{registry: r, receiver: receiver, subject: subject, queue: queue, sid: r.lastSID + 1}
	if s.toWire().ArgsLen() > r.maxControlLine {
		return newControlLineError(r.maxControlLine)
	}
	r.lastSID, r.bySID[s.sid], s.isActive = s.sid, s, true
	r.writer.Subscribe(s.toWire())
	return nil
}

// lookUp returns nil if no subscription has sid.
func (r *registry) lookUp(sid uint64) *Subscription {
	r.mu.Lock()
	s := r.bySID[sid]
	r.mu.Unlock()
	return s
}

func (r *registry) count() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.bySID)
}

func (r *registry) listSIDs() []uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.bySID))
}

// listMigratingQueueSIDs identifies the queue members that the next server has.
func (r *registry) listMigratingQueueSIDs() (sids []uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for s := range r.migratingSubs {
		if s.queue != "" {
			sids = append(sids, s.sid)
		}
	}
	return sids
}

// listActive returns the subscriptions that the server should have, oldest
// first. It needs mu.
func (r *registry) listActive() []*Subscription {
	subs := slices.DeleteFunc(slices.Collect(maps.Values(r.bySID)), func(s *Subscription) bool { return !s.isActive })
	slices.SortFunc(subs, func(a, b *Subscription) int { return cmp.Compare(a.sid, b.sid) })
	return subs
}

func (r *registry) setMaxMsgs(s *Subscription, total int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	before := s.toWire()
	s.maxMsgs = total
	switch after := s.toWire(); {
	case !s.isActive:
	case after.Max > 0:
		r.writer.Unsubscribe(s.sid, after.Max)
	case before.Max > 0: // Only a new SUB removes the server's limit.
		r.writer.Unsubscribe(s.sid, 0)
		r.writer.Subscribe(after)
	}
}

func (r *registry) deactivate(s *Subscription) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if s.isActive && !r.isClosed {
		r.writer.Unsubscribe(s.sid, 0)
	}
	s.isActive = false
}

func (r *registry) remove(s *Subscription) {
	r.deactivate(s)
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.bySID, s.sid)
}

// close removes every subscription, and makes add fail.
func (r *registry) close() {
	r.mu.Lock()
	r.isClosed, r.bySID = true, nil
	r.mu.Unlock()
	r.endMigration()
}

func (r *registry) afterLastMessage(done func()) {
	ping := func() { r.writer.Ping(writer.PingRoundTrip, func(error) { done() }) }
	r.mu.Lock()
	isMigrating := r.migratingSubs != nil && !r.isClosed
	if isMigrating { // The next server gets its UNSUBs only from restore.
		r.afterMigration = append(r.afterMigration, ping)
	}
	r.mu.Unlock()
	if !isMigrating {
		ping()
	}
}

// findRejected returns the subscriptions that serverErr refers to. Candidate is
// the one whose SUB the server is processing, or nil.
func (r *registry) findRejected(serverErr *wire.ServerError, candidate *Subscription) []*Subscription {
	r.mu.Lock()
	defer r.mu.Unlock()
	matches := func(s *Subscription) bool {
		return serverErr.Subject == "" || s.subject == serverErr.Subject && (serverErr.Queue == "" || s.queue == serverErr.Queue)
	}
	if serverErr.SID != 0 {
		candidate = r.bySID[serverErr.SID]
	}
	switch {
	case candidate != nil && matches(candidate):
		return []*Subscription{candidate}
	case serverErr.SID != 0 || serverErr.Subject == "":
		return nil
	}
	return slices.DeleteFunc(slices.Collect(maps.Values(r.bySID)), func(s *Subscription) bool {
		return !matches(s) || s.queue != serverErr.Queue
	})
}

// unsubscribeAndFinish ends the subscriptions on the current server only, with
// the last frames that the writer sends it. See writer.Writer.Finish.
func (r *registry) unsubscribeAndFinish(done func(error)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.writer.Finish(slices.Collect(maps.Keys(r.bySID)), done)
}

// restore attaches the writer to conn, with the subscriptions ahead of all
// publishes. It needs dispatcher.mu. The caller must then call endMigration.
func (r *registry) restore(conn *transport.Conn) writer.Loss {
	r.mu.Lock()
	defer r.mu.Unlock()
	var changes writer.SubscriptionChanges
	for s := range r.migratingSubs {
		if !s.isActive || !s.canOverlap() {
			changes.Unsubscribe = append(changes.Unsubscribe, s.sid)
			delete(r.migratingSubs, s)
		}
	}
	for _, s := range r.listActive() {
		if _, isSubscribed := r.migratingSubs[s]; isSubscribed {
			s.baseCount = 0 // The server's count includes copies, so its limit must not be exact.
		} else {
			s.baseCount = s.receivedCount
			changes.Subscribe = append(changes.Subscribe, s.toWire())
		}
	}
	return r.writer.Attach(conn, conn.Info(), changes)
}

// addMigratingSubs returns the subscriptions that may be sent to the next server
// and have not been yet. EndMigration must follow.
func (r *registry) addMigratingSubs() []wire.Sub {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.migratingSubs == nil {
		r.migratingSubs = make(map[*Subscription]struct{})
	}
	var added []wire.Sub
	for _, s := range r.listActive() {
		if _, isSubscribed := r.migratingSubs[s]; s.canOverlap() && !isSubscribed {
			r.migratingSubs[s] = struct{}{}
			added = append(added, wire.Sub{Subject: s.subject, Queue: s.queue, SID: s.sid})
		}
	}
	return added
}

// removeMigratingSub makes restore send the SUB for sid again, so that the next
// server repeats its rejection where it is handled.
func (r *registry) removeMigratingSub(sid uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.migratingSubs, r.bySID[sid])
}

func (r *registry) endMigration() {
	r.mu.Lock()
	deferred := r.afterMigration
	r.migratingSubs, r.afterMigration = nil, nil
	r.mu.Unlock()
	for _, f := range deferred {
		f()
	}
}
