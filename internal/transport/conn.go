// Package transport is one socket to one server: dialing, TLS, WebSocket and the
// NATS handshake. A Conn is used once; a reconnect makes a new one.
package transport

import (
	"cmp"
	"crypto/tls"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mayfly-go/nats/internal/wire"
)

const (
	// maxWriteSize bounds one write, so that a slow connection shows progress.
	maxWriteSize = 256 << 10
	// readAfterFailureTimeout is how long reading continues after a failed write.
	// What the server sent before it closed usually explains the failure.
	readAfterFailureTimeout = 250 * time.Millisecond
)

// Conn is an open, authenticated socket. One goroutine reads it through Frames and
// one at a time writes it; the other methods are safe for concurrent use.
type Conn struct {
	// Frames parses what the server sends.
	Frames *wire.Reader

	socket             net.Conn      // the bottom layer
	stream             io.ReadWriter // the top layer, which carries the protocol
	tls                *tls.Conn     // nil without TLS
	cork               *corkedConn   // nil if stream is socket
	hasReadOverTLS     bool          // a frame has arrived since the TLS handshake
	ws                 io.Closer     // nil without WebSocket
	hasExactWriteCount bool          // a failed write returns how much of it was sent
	direct             *directWriter // nil if the socket has no non-blocking write
	handshakeDuration  time.Duration

	info       atomic.Pointer[wire.Info]
	writeCount atomic.Uint64 // see WriteCount

	mu    sync.Mutex
	cause error // the first failure
}

// Info is the server's latest INFO.
func (c *Conn) Info() *wire.Info { return c.info.Load() }

// UpdateInfo applies an INFO frame. Only the reading goroutine may call it.
func (c *Conn) UpdateInfo(data []byte) (*wire.Info, error) {
	info, err := wire.ParseInfo(data, c.Info())
	if err != nil {
		return nil, err
	}
	c.info.Store(info)
	c.Frames.MaxPreallocation = info.PayloadLimit()
	return info, nil
}

// HandshakeDuration is how long it took from an open socket to an authenticated connection.
func (c *Conn) HandshakeDuration() time.Duration { return c.handshakeDuration }

// LocalAddr is the socket's own address.
func (c *Conn) LocalAddr() net.Addr { return c.socket.LocalAddr() }

// RemoteAddr is the server's address.
func (c *Conn) RemoteAddr() net.Addr { return c.socket.RemoteAddr() }

// TLS returns the TLS connection, or nil.
func (c *Conn) TLS() *tls.Conn {
	if own, ok := c.socket.(*tls.Conn); ok && c.tls == nil {
		return own // from a custom dialer
	}
	return c.tls
}

// Write blocks until b is written or the connection fails. On failure the count is
// the most that can have reached the server.
func (c *Conn) Write(b []byte) (int, error) {
	for written := 0; written < len(b); {
		if err := c.Err(); err != nil {
			return written, err
		}
		part := b[written:min(len(b), written+maxWriteSize)]
		c.writeCount.Add(1)
		n, err := c.writeOnce(part)
		c.writeCount.Add(1)
		if err != nil {
			c.recordFailure(err)
			time.AfterFunc(readAfterFailureTimeout, func() { c.Close(err) })
			if !c.hasExactWriteCount {
				n = len(part)
			}
			return written + n, err
		}
		written += n
	}
	return len(b), nil
}

func (c *Conn) writeOnce(part []byte) (int, error) {
	if c.cork == nil {
		return c.stream.Write(part)
	}
	c.cork.cork()
	n, err := c.stream.Write(part)
	return n, cmp.Or(err, c.cork.uncork())
}

// WriteCount counts the starts and ends of blocking writes, so it is odd during one.
func (c *Conn) WriteCount() uint64 { return c.writeCount.Load() }

// CanTryWrite reports whether TryWrite can write anything.
func (c *Conn) CanTryWrite() bool { return c.direct != nil }

// TryWrite writes as much of head, body and tail as the socket takes at once.
// It leaves a failure for the next Write to find.
func (c *Conn) TryWrite(head, body, tail []byte) int { return c.direct.write(head, body, tail) }

// Err is the connection's first failure, or nil.
func (c *Conn) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.cause
}

func (c *Conn) recordFailure(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.cause == nil {
		c.cause = cause
	}
}

// Close ends the connection, with cause unless it has failed already, and wakes its
// reader and writer. It does not wait for the server.
func (c *Conn) Close(cause error) {
	c.recordFailure(cause)
	_ = c.socket.Close() // There is nothing left to do about a failure.
	if c.ws != nil {
		_ = c.ws.Close()
	}
}

// Abort is Close, and also discards what the kernel has not sent yet. That could
// otherwise reach the server minutes later, after what a new connection has sent.
func (c *Conn) Abort(cause error) {
	if tcp, ok := c.socket.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0) // It fails only if the socket is closed already.
	}
	c.Close(cause)
}
