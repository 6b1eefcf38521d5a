package natstest

import (
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

const loopback = "127.0.0.1"

// Option adjusts a server's configuration. It runs on fresh defaults each time
// the server starts, so a restart can apply different settings.
type Option func(*server.Options)

// JetStream enables JetStream. Unless another Option sets StoreDir, its files
// are in a temporary directory that survives [Server.Restart] and is removed
// by [Server.Close].
func JetStream() Option {
	return func(o *server.Options) { o.JetStream = true }
}

// WebSocket adds a WebSocket listener, without TLS and with compression, at
// [Server.WebSocketURL].
func WebSocket() Option {
	return func(o *server.Options) {
		o.Websocket.Host = loopback
		o.Websocket.Port = server.RANDOM_PORT
		o.Websocket.NoTLS = true
		o.Websocket.Compression = true
	}
}

func applyOptions(opts []Option) *server.Options {
	o := &server.Options{
		Host:                loopback,
		Port:                server.RANDOM_PORT,
		NoLog:               true,
		NoSigs:              true,
		LameDuckGracePeriod: 500 * time.Millisecond,
		LameDuckDuration:    600 * time.Millisecond,
	}
	for _, opt := range opts {
		opt(o)
	}
	return o
}
