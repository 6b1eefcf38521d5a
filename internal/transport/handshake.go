package transport

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/mayfly-go/nats/internal/natserr"
	"github.com/mayfly-go/nats/internal/wire"
)

func (c *Conn) handshake(ctx context.Context, config *Config) error {
	webSocket := config.URL.Scheme == "ws" || config.URL.Scheme == "wss"
	if config.TLSFirst || webSocket && config.Secure {
		if err := c.startTLS(ctx, config); err != nil {
			return err
		}
	}
	if webSocket {
		if err := c.startWebSocket(ctx, config); err != nil {
			return err
		}
	}
	c.resetFrames()
	info, err := c.readInfo()
	if err != nil {
		return err
	}
	if !webSocket && !config.TLSFirst && (config.Secure || info.TLSRequired) {
		if err := c.upgradeToTLS(ctx, config); err != nil {
			return err
		}
	}
	connect, err := config.Login(info)
	if err != nil {
		return err
	}
	connect.TLSRequired = c.tls != nil
	return c.authenticate(connect)
}

// resetFrames starts parsing the stream that is now the top layer.
func (c *Conn) resetFrames() {
	if c.cork == nil {
		c.Frames = wire.NewReader(c.stream)
	} else {
		c.Frames = wire.NewReader(batchReader{c.stream, c.cork})
	}
	c.Frames.MaxPreallocation = c.Info().PayloadLimit()
}

func (c *Conn) readInfo() (*wire.Info, error) {
	var f wire.Frame
	err := c.readFrame(&f)
	var serverErr *wire.ServerError
	switch {
	case errors.As(err, &serverErr):
		return nil, err
	case err != nil:
		return nil, fmt.Errorf("%w: %w", natserr.ErrNoInfoReceived, err)
	case f.Op != wire.OpInfo:
		return nil, natserr.ErrNoInfoReceived
	}
	return c.UpdateInfo(f.Data)
}

// upgradeToTLS starts TLS after a plaintext INFO.
func (c *Conn) upgradeToTLS(ctx context.Context, config *Config) error {
	if config.SocketIsSecure {
		return nil
	}
	if info := c.Info(); !info.TLSRequired && !info.TLSAvailable {
		return natserr.ErrSecureConnWanted
	}
	if c.Frames.Buffered() > 0 { // A server at its connection limit reports that in plaintext.
		return cmp.Or(c.readFrame(new(wire.Frame)), fmt.Errorf("%w: plaintext followed INFO", natserr.ErrTLS))
	}
	if err := c.startTLS(ctx, config); err != nil {
		if record := (tls.RecordHeaderError{}); errors.As(err, &record) && string(record.RecordHeader[:]) == "-ERR " {
			return natserr.ErrMaxConnectionsExceeded // The same, a moment later.
		}
		return err
	}
	c.resetFrames()
	return nil
}

func (c *Conn) startTLS(ctx context.Context, config *Config) error {
	if config.SocketIsSecure {
		return nil
	}
	settings, err := config.TLS()
	if err != nil {
		return err
	}
	c.cork = newCorkedConn(c.socket)
	c.tls = tls.Client(c.cork, settings)
	c.stream = c.tls
	if err := c.tls.HandshakeContext(ctx); err != nil {
		return fmt.Errorf("%w: %w", natserr.ErrTLS, err)
	}
	return nil
}

// authenticate sends CONNECT and waits until the server has accepted it. The
// account's limits follow the first PONG in an INFO, so it takes two PINGs. A peer
// that assigns no client ID has no accounts, and gets one.
func (c *Conn) authenticate(connect *wire.Connect) error {
	pingCount := 2
	if c.Info().CID == 0 {
		pingCount = 1
	}
	// If a write fails, the read that follows fails too, with a more specific error.
	_, _ = c.writeOnce(append(connect.Append(nil), strings.Repeat(wire.Ping, pingCount)...))
	var f wire.Frame
	for pongCount := 0; pongCount < pingCount; {
		err := c.readFrame(&f)
		switch {
		case err != nil:
		case f.Op == wire.OpPong:
			pongCount++
		case f.Op == wire.OpPing:
			_, _ = c.writeOnce([]byte(wire.Pong))
		case f.Op == wire.OpInfo:
			_, err = c.UpdateInfo(f.Data)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// readFrame blocks for the next frame, and returns an -ERR as an error.
func (c *Conn) readFrame(f *wire.Frame) error {
	for !c.Frames.Next(f) {
		err := c.Frames.Fill()
		// TLS 1.3 rejects a client's certificate only after the handshake, and a
		// proxy may do so by closing, without an alert.
		opErr, isOpErr := errors.AsType[*net.OpError](err)
		if isOpErr && opErr.Op == "remote error" || err != nil && c.tls != nil && !c.hasReadOverTLS && !errors.Is(err, wire.ErrMalformed) {
			return fmt.Errorf("%w: %w", natserr.ErrTLS, err)
		}
		if err != nil {
			return fmt.Errorf("nats: handshake: %w", err)
		}
	}
	c.hasReadOverTLS = c.tls != nil
	if f.Op == wire.OpErr {
		return wire.ParseError(string(f.Data))
	}
	return nil
}
