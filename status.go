package nats

import "github.com/mayfly-go/nats/internal/core"

// Status is the state of a connection.
type Status int

// The statuses of a connection.
//
//nolint:revive // The names are nats.go's.
const (
	DISCONNECTED  Status = iota // it has no server connection and will not reconnect
	CONNECTED                   // it has a server connection
	CLOSED                      // it has ended permanently
	RECONNECTING                // it is trying to reach a server
	CONNECTING                  // Connect has not returned yet
	DRAINING_SUBS               // a drain is finishing received messages
	DRAINING_PUBS               // a drain is confirming publishes
)

// String is the constant's name.
func (s Status) String() string {
	return lookUpName(s, "DISCONNECTED", "CONNECTED", "CLOSED", "RECONNECTING", "CONNECTING", "DRAINING_SUBS", "DRAINING_PUBS")
}

func lookUpName[S ~int](status S, names ...string) string {
	if status < 0 || int(status) >= len(names) {
		return "unknown status"
	}
	return names[status]
}

// Status returns the connection's state. During a drain it is the drain's
// stage; [Conn.IsConnected] still reports whether a server is connected.
func (nc *Conn) Status() Status { return Status(nc.core.TakeSnapshot().Status) }

// IsConnected reports whether the connection has a server connection.
func (nc *Conn) IsConnected() bool {
	return nc.core.TakeSnapshot().SocketStatus == core.StatusConnected
}

// IsReconnecting reports whether the connection is trying to reach a server.
func (nc *Conn) IsReconnecting() bool {
	return nc.core.TakeSnapshot().SocketStatus == core.StatusReconnecting
}

// IsClosed reports whether the connection has ended permanently.
func (nc *Conn) IsClosed() bool { return nc.Status() == CLOSED }

// IsDraining reports whether [Conn.Drain] is in progress.
func (nc *Conn) IsDraining() bool {
	status := nc.Status()
	return status == DRAINING_SUBS || status == DRAINING_PUBS
}

// LastError returns the latest error since the last successful connect. Once the
// connection is closed, it states the cause and what was lost.
func (nc *Conn) LastError() error {
	if nc == nil {
		return ErrInvalidConnection
	}
	return nc.core.TakeSnapshot().LastError
}

// StatusChanged returns a channel that receives the given statuses as they begin;
// by default CONNECTED, RECONNECTING, DISCONNECTED and CLOSED. It buffers ten,
// and misses any but CLOSED while full. [Conn.RemoveStatusListener] closes it.
func (nc *Conn) StatusChanged(statuses ...Status) chan Status {
	if len(statuses) == 0 {
		statuses = []Status{CONNECTED, RECONNECTING, DISCONNECTED, CLOSED}
	}
	nc.events.mu.Lock()
	defer nc.events.mu.Unlock()
	return nc.events.statusListeners.Add(statuses)
}

// RemoveStatusListener closes a channel from [Conn.StatusChanged].
func (nc *Conn) RemoveStatusListener(ch chan Status) {
	nc.events.mu.Lock()
	defer nc.events.mu.Unlock()
	nc.events.statusListeners.Remove(ch)
}
