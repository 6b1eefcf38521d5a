package natstest

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/mayfly-go/nats/internal/testserver"
)

// Server is a NATS server that keeps its ports and its store across restarts.
// Its methods are safe for concurrent use.
//
// It is embedded in this process, unless the environment variable
// NATSTEST_SERVER_BINARY names a nats-server binary to run as a child process,
// which requires Linux. Options then may set only JetStream, limits, users and
// passwords; [Start] fails for a setting that it cannot pass on. A server that
// opens no port is always embedded.
type Server struct {
	opts    []Option
	current atomic.Pointer[instance]

	mu      sync.Mutex // serializes starting and stopping, and guards the rest
	tempDir string
	closed  bool
}

// instance is one run of a Server, from a start to the next stop.
type instance struct {
	testserver.Instance
	opts         *server.Options // holds the ports that the server chose
	url          string
	webSocketURL string
}

// Start starts a server and returns once it accepts connections. It is for
// applications and examples, which must call [Server.Close]; tests use [Run].
func Start(opts ...Option) (*Server, error) {
	s := &Server{opts: opts}
	if err := s.Restart(); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Run starts a server that is closed when the test ends.
func Run(tb testing.TB, opts ...Option) *Server {
	tb.Helper()
	s, err := Start(opts...)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(s.Close)
	return s
}

// URL returns the address for clients. It never changes.
func (s *Server) URL() string { return s.current.Load().url }

// WebSocketURL returns the address for WebSocket clients, or "" without the
// [WebSocket] option. It never changes.
func (s *Server) WebSocketURL() string { return s.current.Load().webSocketURL }

// NATS returns the underlying server. Each [Server.Restart] creates a new one.
// It panics if the server is a child process.
func (s *Server) NATS() *server.Server {
	embedded, ok := s.current.Load().Instance.(testserver.Embedded)
	if !ok {
		panic("natstest: Server.NATS requires an embedded server, but " + testserver.BinaryVariable + " is set")
	}
	return embedded.Server
}

// Stop shuts the server down, keeping its port numbers and its store.
func (s *Server) Stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stop()
}

// Restart stops the server if it is running, and starts it on the same ports
// with the same store.
func (s *Server) Restart() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return errors.New("natstest: the server is closed")
	}
	s.stop()
	if err := s.start(); err != nil {
		return fmt.Errorf("natstest: starting a server: %w", err)
	}
	return nil
}

// LameDuck puts the server in lame duck mode, and returns when it has shut
// down. Clients have 500 ms to disconnect, unless an [Option] sets
// LameDuckGracePeriod and a longer LameDuckDuration. With [InProcess] it is
// [Server.Stop], since nats-server has no such mode without a port.
func (s *Server) LameDuck() {
	if current := s.current.Load(); !current.opts.DontListen {
		current.RunLameDuck()
		return
	}
	s.Stop()
}

// Close stops the server permanently and removes its temporary store.
func (s *Server) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.stop()
	_ = os.RemoveAll(s.tempDir) // a failure only leaves temporary files
}

func (s *Server) start() error {
	opts, err := s.buildOptions()
	if err != nil {
		return err
	}
	started, err := testserver.Start(opts)
	if err != nil {
		return err
	}
	next := &instance{Instance: started, opts: opts, url: started.ClientURL()}
	if embedded, ok := started.(testserver.Embedded); ok && opts.Websocket.Port != 0 {
		next.webSocketURL = embedded.WebsocketURL()
	}
	s.current.Store(next)
	return nil
}

// buildOptions applies the caller's options, then the ports and the store
// directory that a restart must keep.
func (s *Server) buildOptions() (*server.Options, error) {
	opts := applyOptions(s.opts)
	if last := s.current.Load(); last != nil {
		opts.Port = last.opts.Port
		opts.Websocket.Port = last.opts.Websocket.Port
	}
	if !opts.JetStream || opts.StoreDir != "" {
		return opts, nil
	}
	if s.tempDir == "" {
		dir, err := os.MkdirTemp("", "natstest-")
		if err != nil {
			return nil, err
		}
		s.tempDir = dir
	}
	opts.StoreDir = s.tempDir
	return opts, nil
}

func (s *Server) stop() {
	if last := s.current.Load(); last != nil {
		last.ShutDown()
	}
}
