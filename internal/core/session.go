package core

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/mayfly-go/nats/internal/serverpool"
	"github.com/mayfly-go/nats/internal/transport"
)

// session is the use of one server connection, from its handshake to its end.
type session struct {
	transport *transport.Conn
	server    serverpool.Server
	createdAt time.Time

	isAttached           atomic.Bool // the writer writes to it
	readCount, pongCount atomic.Uint64
	startOnce            sync.Once
	lameDuck             chan struct{} // gets one value if the server enters lame duck mode
	done                 chan struct{} // closed when the read loop has exited

	// protocolErr is the -ERR or malformed frame that ended the session. Only
	// the read loop uses it until done is closed.
	protocolErr error
	// expectedDenials counts, by subject, the requests that failed on another request's
	// denial and whose own is still to arrive. Only the read loop uses it.
	expectedDenials map[string]int

	migration sessionMigration // guarded by dispatcher.mu
}

func newSession(conn *transport.Conn, server serverpool.Server) *session {
	s := &session{
		transport: conn, server: server, createdAt: time.Now(), expectedDenials: make(map[string]int),
		lameDuck: make(chan struct{}, 1), done: make(chan struct{}),
	}
	if conn.Info().LameDuckMode {
		s.lameDuck <- struct{}{}
	}
	return s
}

// getCloseCause returns why s ended, or nil if the client closed it by choice.
// Call it only after done is closed.
func (s *session) getCloseCause() error {
	if err := s.transport.Err(); s.protocolErr == nil && err != errClosedByClient {
		return err
	}
	return s.protocolErr
}

// address identifies the server in log records.
func (s *session) address() string { return serverpool.FormatAddress(s.server.URL) }
