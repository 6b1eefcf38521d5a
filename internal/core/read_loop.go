package core

import (
	"cmp"
	"errors"
	"log/slog"

	"github.com/mayfly-go/nats/internal/natserr"
	"github.com/mayfly-go/nats/internal/wire"
	"github.com/mayfly-go/nats/internal/writer"
)

// reader runs the read loop of each session. A read loop runs no user code, and
// exits when its socket fails or is closed.
type reader struct {
	config     *Config
	writer     *writer.Writer
	events     *events
	subs       *registry
	dispatcher *dispatcher
	inbox      *inbox
}

// start starts the read loop of s, unless it is running.
func (r *reader) start(s *session) { s.startOnce.Do(func() { go r.run(s) }) }

func (r *reader) run(s *session) {
	defer close(s.done)
	var err error
	for f := new(wire.Frame); err == nil; s.readCount.Add(1) {
		if err = r.processFrames(s, f); err == nil {
			*f = wire.Frame{} // An idle connection must not pin a large message.
			err = s.transport.Frames.Fill()
		}
	}
	serverErr, isServerErr := errors.AsType[*wire.ServerError](err)
	if isServerErr {
		err = serverErr.Public()
	}
	if isServerErr || errors.Is(err, wire.ErrMalformed) {
		s.protocolErr = err
		if err != natserr.ErrStaleConnection {
			r.events.recordError(err)
		}
	}
	s.transport.Abort(err)
}

// processFrames parses each complete frame of the last socket read into f, and
// acts on it. An error ends the session.
func (r *reader) processFrames(s *session, f *wire.Frame) (err error) {
	frames, d := s.transport.Frames, r.dispatcher
	d.mu.Lock()
	defer d.mu.Unlock()
	d.frames = frames
	for isFirst := true; err == nil && frames.Next(f); isFirst = false {
		if f.Op != wire.OpMsg {
			d.flush() // A PONG must not overtake the messages before it.
			err = r.handleControlFrame(s, f)
			continue
		}
		if isFirst {
			r.writer.ExpectSingleMsg(frames.Buffered() == 0)
		}
		if !s.migration.isActive() || s.migration.admit(d.findSub(f.SID), f) {
			d.dispatch(f)
		}
	}
	d.flush()
	d.frames = nil
	return err
}

func (r *reader) handleControlFrame(s *session, f *wire.Frame) error {
	isAttached := s.isAttached.Load()
	switch {
	case f.Op == wire.OpInfo:
		return r.handleInfo(s, f.Data)
	case f.Op == wire.OpErr:
		return r.handleServerError(s, wire.ParseError(string(f.Data)))
	case f.Op == wire.OpPing && isAttached:
		r.writer.SendPong()
	case f.Op == wire.OpPong && isAttached:
		s.pongCount.Add(1)
		r.writer.HandlePong()
	case f.Op == wire.OpPong:
		s.migration.handlePong()
	}
	return nil
}

func (r *reader) handleInfo(s *session, data []byte) error {
	wasLameDuck := s.transport.Info().LameDuckMode
	info, err := s.transport.UpdateInfo(data)
	if err != nil {
		return err
	}
	if s.isAttached.Load() {
		r.writer.SetServerInfo(info)
		r.discoverServers(s, true)
	}
	if info.LameDuckMode && !wasLameDuck {
		s.lameDuck <- struct{}{}
	}
	return nil
}

// discoverServers adds the servers that s advertises to the pool.
func (r *reader) discoverServers(s *session, notify bool) {
	pool := r.config.Pool
	if r.config.DiscoverServers && pool.Discover(s.server, s.transport.Info().ConnectURLs) && notify {
		r.events.Log(slog.LevelDebug, "nats: discovered servers", "servers", s.transport.Info().ConnectURLs)
		r.events.OnServersDiscovered()
	}
}

// handleServerError acts on an -ERR frame, and returns it if it ends the session.
func (r *reader) handleServerError(s *session, serverErr *wire.ServerError) error {
	var candidate *Subscription // the one whose SUB the server is processing
	var isOnlyCause bool
	if s.isAttached.Load() {
		var sid uint64
		sid, isOnlyCause = r.writer.OldestUnconfirmedSub()
		candidate = r.subs.lookUp(sid)
	}

	switch serverErr.Scope {
	case wire.ScopeControlLine:
		if candidate != nil && isOnlyCause { // Restoring it would end every later session too.
			r.rejectSub(candidate, serverErr)
		}
		return serverErr
	case wire.ScopeConnection, wire.ScopeAuth:
		return serverErr
	case wire.ScopeSubscription:
		if !s.isAttached.Load() {
			r.subs.removeMigratingSub(cmp.Or(serverErr.SID, s.migration.getOldestUnconfirmedSID()))
			return nil
		}
		rejected := r.subs.findRejected(serverErr, candidate)
		for _, sub := range rejected {
			r.rejectSub(sub, serverErr.Public())
		}
		if len(rejected) > 0 {
			return nil
		}
	}

	r.events.recordError(serverErr.Public()) // before a request fails, so that LastError agrees
	// A request returns its own error, so only other publishes fail a later Flush.
	switch serverErr.Scope {
	case wire.ScopePublish:
		if !r.inbox.failBySubject(serverErr.Subject, serverErr, s.expectedDenials) {
			r.writer.RecordDenial(serverErr.Public())
		}
		r.events.notifyWatchers(Event{Kind: PublishDenied, Subject: serverErr.Subject, Err: serverErr})
	case wire.ScopeReply:
		if !r.inbox.failByReply(serverErr.Subject, serverErr) {
			r.writer.RecordDenial(serverErr.Public())
		}
	}
	return nil
}

func (r *reader) rejectSub(sub *Subscription, err error) {
	r.events.state.setLastError(err)
	sub.Unsubscribe()
	sub.receiver.HandleRejection(err)
}
