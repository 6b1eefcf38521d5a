package core

import (
	"context"

	"github.com/mayfly-go/nats/internal/natserr"
	"github.com/mayfly-go/nats/internal/wire"
	"github.com/mayfly-go/nats/internal/writer"
)

// Publish validates p and queues it with header. It is the only way into the
// writer, so no text that the server would parse as protocol gets through.
// Header and opts may be nil.
func (c *Conn) Publish(p *wire.Pub, header map[string][]string, opts *writer.PublishOptions) error {
	// A reply that ends in a token starts with the inbox prefix, which is validated.
	if !wire.ValidSubject(p.Subject) || p.Reply != "" && p.Token == 0 && !wire.ValidSubject(p.Reply) {
		return natserr.ErrBadSubject
	}
	if len(header) > 0 {
		return c.publishWithHeader(p, header, opts)
	}
	if !p.ArgsFit(nil, c.config.MaxControlLine) {
		return newControlLineError(c.config.MaxControlLine)
	}
	return c.writer.Publish(p, nil, opts)
}

// publishWithHeader is separate so that other publishes do not clear its buffer.
func (c *Conn) publishWithHeader(p *wire.Pub, header map[string][]string, opts *writer.PublishOptions) error {
	var buffer [512]byte
	block, err := wire.AppendHeader(buffer[:0], header)
	if err != nil {
		return err
	}
	if !p.ArgsFit(block, c.config.MaxControlLine) {
		return newControlLineError(c.config.MaxControlLine)
	}
	return c.writer.Publish(p, block, opts)
}

// Ping sends a PING and waits for the result that kind describes, or for ctx to end.
func (c *Conn) Ping(ctx context.Context, kind writer.PingKind) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	result := make(chan error, 1)
	waiter := c.writer.Ping(kind, func(err error) { result <- err })
	select {
	case err := <-result:
		if err == natserr.ErrDisconnected && c.TakeSnapshot().Status == StatusClosed {
			return natserr.ErrConnectionClosed
		}
		return err
	case <-ctx.Done():
		c.writer.CancelPing(waiter)
		return ctx.Err()
	}
}

// PublishStats counts the publishes accepted so far.
func (c *Conn) PublishStats() writer.Stats { return c.writer.Stats() }

// BufferedBytes is the number of bytes not yet written.
func (c *Conn) BufferedBytes() int { return c.writer.Buffered() }

// UnconfirmedCount is the number of accepted publishes that are neither
// confirmed by a server nor counted in TotalLoss.
func (c *Conn) UnconfirmedCount() int { return c.writer.UnconfirmedCount() }

// TotalLoss counts every publish lost so far.
func (c *Conn) TotalLoss() writer.Loss { return c.writer.TotalLoss() }

// LossBaseline is the part of TotalLoss that a drain starting now need not return.
func (c *Conn) LossBaseline() writer.Loss { return c.writer.LossBaseline() }
