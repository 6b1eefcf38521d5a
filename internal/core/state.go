package core

import (
	"cmp"
	"net/url"
	"sync"

	"github.com/mayfly-go/nats/internal/transport"
	"github.com/mayfly-go/nats/internal/wire"
)

// Status is the state of a connection. Its values equal those of the public Status.
type Status int

// The statuses.
const (
	StatusDisconnected Status = iota
	StatusConnected
	StatusClosed
	StatusReconnecting
	StatusConnecting
	StatusDrainingSubs
	StatusDrainingPubs
)

// Snapshot is a connection's state at one moment.
type Snapshot struct {
	// Status is SocketStatus, except that during a drain it is the drain's stage.
	Status, SocketStatus Status
	// Transport and URL are nil unless SocketStatus is StatusConnected.
	Transport *transport.Conn
	URL       *url.URL
	// Info is from the current server, or else the last one. It is never nil.
	Info           *wire.Info
	ReconnectCount uint64
	LastError      error
}

// TakeSnapshot returns the connection's current state. A nil Conn, as in a zero
// public connection, is disconnected.
func (c *Conn) TakeSnapshot() Snapshot {
	if c == nil {
		return Snapshot{Info: new(wire.Info)}
	}
	return c.state.takeSnapshot()
}

// SetLastError sets Snapshot.LastError. Once closing has begun it does nothing
// and returns false.
func (c *Conn) SetLastError(err error) bool { return c.state.setLastError(err) }

// state is what the application can observe of a connection. The socket status
// and the drain stage change independently, and closing overrides both.
type state struct {
	observer Observer
	closing  chan struct{} // closed when closing begins

	mu             sync.Mutex
	socketStatus   Status
	session        *session // nil unless socketStatus is StatusConnected
	lastInfo       *wire.Info
	isDraining     bool
	drainStage     Status
	reconnectCount uint64
	lastErr        error
}

func newState(observer Observer) *state {
	return &state{observer: observer, closing: make(chan struct{}), socketStatus: StatusConnecting, lastInfo: new(wire.Info)}
}

func (st *state) setConnected(s *session, isReconnect bool) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if st.socketStatus == StatusClosed {
		return
	}
	st.socketStatus, st.session, st.lastErr = StatusConnected, s, nil
	if isReconnect {
		st.reconnectCount++
	}
	st.observer.OnStatusChange(StatusConnected)
}

// setDisconnected ends the current session, with StatusReconnecting or StatusDisconnected.
func (st *state) setDisconnected(status Status) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if st.socketStatus != StatusClosed && st.socketStatus != status {
		st.clearSession()
		st.socketStatus = status
		st.observer.OnStatusChange(status)
	}
}

func (st *state) clearSession() {
	if st.session != nil {
		st.lastInfo, st.session = st.session.transport.Info(), nil
	}
}

// setDrainStage returns false, and does nothing, if the connection is closed.
func (st *state) setDrainStage(stage Status) bool {
	st.mu.Lock()
	defer st.mu.Unlock()
	if st.socketStatus == StatusClosed {
		return false
	}
	st.isDraining, st.drainStage = true, stage
	st.observer.OnStatusChange(stage)
	return true
}

// beginClose reports whether this is the first call.
func (st *state) beginClose(cause error) bool {
	st.mu.Lock()
	defer st.mu.Unlock()
	if st.socketStatus == StatusClosed {
		return false
	}
	st.clearSession()
	st.socketStatus = StatusClosed
	st.lastErr = cmp.Or(cause, st.lastErr)
	close(st.closing)
	return true
}

func (st *state) finishClose(lastErr error) {
	st.mu.Lock()
	defer st.mu.Unlock()
	st.lastErr = cmp.Or(lastErr, st.lastErr)
	st.observer.OnStatusChange(StatusClosed)
}

func (st *state) setLastError(err error) bool {
	st.mu.Lock()
	defer st.mu.Unlock()
	if st.socketStatus == StatusClosed {
		return false
	}
	st.lastErr = err
	return true
}

func (st *state) takeSnapshot() Snapshot {
	st.mu.Lock()
	defer st.mu.Unlock()
	snapshot := Snapshot{
		Status: st.socketStatus, SocketStatus: st.socketStatus,
		Info: st.lastInfo, ReconnectCount: st.reconnectCount, LastError: st.lastErr,
	}
	if st.isDraining && st.socketStatus != StatusClosed {
		snapshot.Status = st.drainStage
	}
	if s := st.session; s != nil {
		snapshot.Transport, snapshot.URL, snapshot.Info = s.transport, s.server.URL, s.transport.Info()
	}
	return snapshot
}
