package natstest

import (
	"testing"

	"github.com/mayfly-go/nats"
)

// Connect returns a connection to a server of its own, which runs in this
// process and opens no port. Both are closed when the test ends.
func Connect(tb testing.TB, opts ...nats.Option) *nats.Conn {
	tb.Helper()
	return Run(tb, InProcess()).Connect(tb, opts...)
}

// Connect returns a connection to s that is closed when the test ends.
func (s *Server) Connect(tb testing.TB, opts ...nats.Option) *nats.Conn {
	tb.Helper()
	url := s.URL()
	if s.current.Load().opts.DontListen {
		url, opts = "", append([]nats.Option{nats.InProcessServer(s)}, opts...)
	}
	nc, err := nats.Connect(url, opts...)
	if err != nil {
		tb.Fatalf("natstest: connecting: %v", err)
	}
	tb.Cleanup(nc.Close)
	return nc
}
