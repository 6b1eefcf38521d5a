package nats

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/mayfly-go/nats/internal/serverpool"
	"github.com/mayfly-go/nats/internal/transport"
	"github.com/mayfly-go/nats/internal/wire"
)

// CustomDialer opens sockets. If it also has a method SkipTLSHandshake() bool
// that returns true, its sockets are assumed to be secure already.
type CustomDialer interface {
	Dial(network, address string) (net.Conn, error)
}

// InProcessConnProvider is a server in this process, such as nats-server's *server.Server.
type InProcessConnProvider interface {
	InProcessConn() (net.Conn, error)
}

// WebSocketHeadersHandler returns the headers for a WebSocket's opening request.
type WebSocketHeadersHandler func() (http.Header, error)

// Timeout limits dialing each address, and then the handshake with it.
func Timeout(d time.Duration) Option { return newOption(func(o *Options) { o.Timeout = d }) }

// SetCustomDialer opens sockets with dialer, which must apply its own timeout.
func SetCustomDialer(dialer CustomDialer) Option {
	return newOption(func(o *Options) { o.CustomDialer = dialer })
}

// InProcessServer connects to server without a socket. URLs are not dialed.
func InProcessServer(server InProcessConnProvider) Option {
	return newOption(func(o *Options) { o.InProcessServer = server })
}

// SkipHostLookup gives the dialer host names, instead of each of their addresses in turn.
func SkipHostLookup() Option { return newOption(func(o *Options) { o.SkipHostLookup = true }) }

// MultipathTCP turns MPTCP on or off for the default dialer.
func MultipathTCP(enabled bool) Option {
	return newOption(func(o *Options) { o.AllowMultipathTCP = &enabled })
}

// Compression offers to compress WebSocket connections.
func Compression(enabled bool) Option { return newOption(func(o *Options) { o.Compression = enabled }) }

// ProxyPath is the path of every WebSocket URL, discovered ones included.
func ProxyPath(path string) Option { return newOption(func(o *Options) { o.ProxyPath = path }) }

// WebSocketConnectionHeaders adds headers to each WebSocket's opening request.
func WebSocketConnectionHeaders(headers http.Header) Option {
	return newOption(func(o *Options) { o.WebSocketConnectionHeaders = headers })
}

// WebSocketConnectionHeadersHandler is [WebSocketConnectionHeaders] with new
// headers for each attempt.
func WebSocketConnectionHeadersHandler(headers WebSocketHeadersHandler) Option {
	return newOption(func(o *Options) { o.WebSocketConnectionHeadersHandler = headers })
}

// dial connects and authenticates to one server. It runs user code.
func (nc *Conn) dial(ctx context.Context, server serverpool.Server) (*transport.Conn, error) {
	o, target := &nc.opts, *server.URL
	if o.ProxyPath != "" {
		target.Path, target.RawPath = "/"+strings.TrimPrefix(o.ProxyPath, "/"), ""
	}
	config := &transport.Config{
		URL:      &target,
		Timeout:  o.Timeout,
		Dial:     o.newDialFunc(ctx),
		Resolve:  !o.SkipHostLookup && o.InProcessServer == nil,
		Shuffle:  !o.NoRandomize,
		Secure:   o.requiresTLS() || nc.pool.RequiresTLS(),
		TLSFirst: o.TLSHandshakeFirst,
		TLS:      func() (*tls.Config, error) { return o.buildTLSConfig(server.TLSName) },
		Header:   o.getWebSocketHeader,
		Compress: o.Compression,
		Login:    func(info *wire.Info) (*wire.Connect, error) { return o.buildConnect(target.User, info) },
	}
	if dialer, ok := o.CustomDialer.(interface{ SkipTLSHandshake() bool }); ok {
		config.SocketIsSecure = dialer.SkipTLSHandshake()
	}
	return transport.Dial(ctx, config)
}

func (o *Options) getWebSocketHeader() (http.Header, error) {
	if o.WebSocketConnectionHeadersHandler != nil {
		return o.WebSocketConnectionHeadersHandler()
	}
	return o.WebSocketConnectionHeaders, nil
}

// newDialFunc returns the function that opens sockets during an attempt that ends with ctx.
func (o *Options) newDialFunc(ctx context.Context) func(context.Context, string) (net.Conn, error) {
	return func(dialCtx context.Context, address string) (net.Conn, error) {
		switch {
		case o.InProcessServer != nil:
			return openWithContext(ctx, o.InProcessServer.InProcessConn)
		case o.CustomDialer != nil:
			return openWithContext(ctx, func() (net.Conn, error) { return o.CustomDialer.Dial("tcp", address) })
		}
		var dialer net.Dialer
		if o.AllowMultipathTCP != nil {
			dialer.SetMultipathTCP(*o.AllowMultipathTCP)
		}
		return dialer.DialContext(dialCtx, "tcp", address)
	}
}

// openWithContext waits for open, which takes no context, until ctx ends.
func openWithContext(ctx context.Context, open func() (net.Conn, error)) (net.Conn, error) {
	var socket net.Conn
	opened := make(chan error)
	go func() {
		var err error
		defer func() {
			if value := recover(); value != nil {
				err = newPanicError("dialer", value)
			}
			select {
			case opened <- err:
			case <-ctx.Done():
				if err == nil {
					_ = socket.Close() // The caller has returned.
				}
			}
		}()
		socket, err = open()
	}()
	select {
	case err := <-opened:
		return socket, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
