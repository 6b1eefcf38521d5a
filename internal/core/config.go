package core

import (
	"context"
	"math"
	"net/url"
	"time"

	"github.com/mayfly-go/nats/internal/serverpool"
	"github.com/mayfly-go/nats/internal/transport"
	"github.com/mayfly-go/nats/internal/wire"
	"github.com/mayfly-go/nats/internal/workerpool"
	"github.com/mayfly-go/nats/internal/writer"
)

// Config describes a Conn. Fields without a comment are the public options of
// the same name, validated and with their defaults applied.
type Config struct {
	// Pool holds the servers to connect to.
	Pool *serverpool.Pool
	// Dial connects and authenticates to one server. It may run user code.
	Dial func(context.Context, serverpool.Server) (*transport.Conn, error)
	// Workers runs all user code that a drain waits for. Conn.Stop closes it.
	Workers  *workerpool.Pool
	Observer Observer
	Reporter Reporter

	// InboxPrefix starts the reply subject of every request, and ends in a dot.
	InboxPrefix string
	// DiscoverServers adds the servers that a cluster advertises to Pool.
	DiscoverServers bool
	Reconnect       ReconnectConfig

	NoEcho           bool
	MaxControlLine   int
	WriteBufferSize  int
	ReconnectBufSize int
	FlusherTimeout   time.Duration
	PingInterval     time.Duration
	MaxPingsOut      int
}

// ReconnectConfig decides whether, when and where a Conn reconnects.
type ReconnectConfig struct {
	Enabled bool
	// RetryInitial treats a failure of the first connect like a disconnect.
	RetryInitial bool
	// HasAttemptLimit makes every pass over the servers wait the full MaxWait.
	HasAttemptLimit bool
	// MaxWait is the longest delay between passes, before jitter.
	MaxWait time.Duration
	// JitterTLS replaces Jitter if UsesTLS is set, or a URL or server requires TLS.
	Jitter, JitterTLS time.Duration
	UsesTLS           bool

	// Delay, if not nil, is user code that returns the delay after passCount passes.
	Delay func(passCount int) time.Duration
	// ChooseServer, if not nil, is user code that selects the next server and the
	// delay before dialing it. A nil URL selects the default.
	ChooseServer func(candidates []serverpool.Server, last *wire.Info) (*url.URL, time.Duration)
}

func (c *Config) newWriterConfig() writer.Config {
	const minBufferSize = 256
	return writer.Config{
		BufferSize:       max(c.WriteBufferSize, minBufferSize),
		ReconnectBufSize: c.ReconnectBufSize,
		PublishTimeout:   c.FlusherTimeout,
		PingSpacingBytes: c.computePingSpacing(),
	}
}

// computePingSpacing returns how many bytes may be written between PINGs, so
// that a connection at minBytesPerSecond gets a PONG before keepalive closes it.
func (c *Config) computePingSpacing() int {
	const (
		minBytesPerSecond      = 32 << 10
		minSpacing, maxSpacing = 4 << 10, 1 << 30
	)
	timeoutSeconds := math.Inf(1)
	if c.PingInterval > 0 {
		timeoutSeconds = c.PingInterval.Seconds() * float64(c.MaxPingsOut)
	}
	if c.FlusherTimeout > 0 {
		timeoutSeconds = min(timeoutSeconds, c.FlusherTimeout.Seconds())
	}
	return int(min(max(timeoutSeconds*minBytesPerSecond, minSpacing), maxSpacing))
}
