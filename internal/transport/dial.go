package transport

import (
	"context"
	"crypto/tls"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/mayfly-go/nats/internal/natserr"
	"github.com/mayfly-go/nats/internal/wire"
)

// Config says how to reach one server and authenticate. Its functions may be user
// code; they run on the goroutine that calls Dial.
type Config struct {
	// URL has a port, and the scheme nats, tls, ws or wss.
	URL *url.URL
	// Timeout limits dialing each address, and then the handshake.
	Timeout time.Duration

	// Dial opens a socket to address, which is a host and a port.
	Dial func(ctx context.Context, address string) (net.Conn, error)
	// Resolve passes Dial each of the host's IP addresses instead of its name.
	Resolve bool
	// Shuffle tries those addresses in random order.
	Shuffle bool

	// TLS returns the configuration for a TLS handshake.
	TLS func() (*tls.Config, error)
	// Secure rejects a server without TLS.
	Secure bool
	// TLSFirst starts TLS before the server's INFO.
	TLSFirst bool
	// SocketIsSecure says that Dial has done any TLS handshake itself.
	SocketIsSecure bool

	// Header returns the headers of a WebSocket's opening request.
	Header func() (http.Header, error)
	// Compress offers WebSocket compression.
	Compress bool

	// Login returns the CONNECT that replies to a server's INFO.
	Login func(*wire.Info) (*wire.Connect, error)
}

// Dial opens a socket and completes the handshake. Ctx limits only that.
func Dial(ctx context.Context, config *Config) (*Conn, error) {
	socket, err := openSocket(ctx, config)
	if err != nil {
		return nil, err
	}
	c := &Conn{socket: socket, stream: socket}
	c.info.Store(new(wire.Info))

	timeoutCtx, cancel := context.WithTimeout(ctx, config.Timeout)
	defer cancel()
	stop := context.AfterFunc(timeoutCtx, func() { _ = socket.Close() })
	start := time.Now()
	err = c.handshake(timeoutCtx, config)
	c.handshakeDuration = time.Since(start)
	if !stop() {
		err = newHandshakeTimeoutError(ctx, c, config)
	}
	if err != nil {
		c.Close(err)
		return nil, err
	}
	if c.cork == nil {
		switch socket := socket.(type) {
		case *net.TCPConn:
			c.hasExactWriteCount, c.direct = true, newDirectWriter(socket)
		case *net.UnixConn:
			c.hasExactWriteCount = true
		}
	}
	return c, nil
}

// newHandshakeTimeoutError describes a handshake whose context has ended.
func newHandshakeTimeoutError(ctx context.Context, c *Conn, config *Config) error {
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case c.cork == nil && c.Info().ID == "":
		return fmt.Errorf("%w: %s sent no INFO in %v; is it a NATS port, and does it need TLSHandshakeFirst or ws://?",
			natserr.ErrTimeout, config.URL.Host, config.Timeout)
	}
	return fmt.Errorf("%w: the handshake with %s took over %v", natserr.ErrTimeout, config.URL.Host, config.Timeout)
}

func openSocket(ctx context.Context, config *Config) (socket net.Conn, err error) {
	for _, host := range resolveHosts(ctx, config) {
		timeoutCtx, cancel := context.WithTimeout(ctx, config.Timeout)
		socket, err = config.Dial(timeoutCtx, net.JoinHostPort(host, config.URL.Port()))
		cancel()
		if err == nil {
			return socket, nil
		}
	}
	return nil, err
}

// resolveHosts lists the hosts to dial. A name that does not resolve is left to the
// dialer, which may resolve it or else returns the error.
func resolveHosts(ctx context.Context, config *Config) []string {
	name := config.URL.Hostname()
	if !config.Resolve {
		return []string{name}
	}
	ctx, cancel := context.WithTimeout(ctx, config.Timeout)
	defer cancel()
	hosts, err := net.DefaultResolver.LookupHost(ctx, name)
	if err != nil {
		return []string{name}
	}
	if config.Shuffle {
		rand.Shuffle(len(hosts), func(i, j int) { hosts[i], hosts[j] = hosts[j], hosts[i] })
	}
	return hosts
}
