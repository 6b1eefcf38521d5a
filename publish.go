package nats

import (
	"context"
	"time"

	"github.com/mayfly-go/nats/internal/wire"
	"github.com/mayfly-go/nats/internal/writer"
)

// Publish sends data to subject. The caller may reuse data once it returns.
//
// Nil means that the message is accepted, not that a server has it; see
// [Conn.Flush]. While disconnected, it is buffered up to [ReconnectBufSize]. If
// the server reads slowly, Publish waits up to [FlusherTimeout] for buffer space.
func (nc *Conn) Publish(subject string, data []byte) error {
	if !nc.canPublishDirectly(subject) {
		return nc.publish(context.Background(), subject, "", nil, data)
	}
	return nc.core.Publish(&wire.Pub{Subject: subject, Data: data}, nil, nil)
}

// PublishRequest is [Conn.Publish] with a reply subject. It does not wait for replies.
func (nc *Conn) PublishRequest(subject, reply string, data []byte) error {
	if !nc.canPublishDirectly(subject) {
		return nc.publish(context.Background(), subject, reply, nil, data)
	}
	return nc.core.Publish(&wire.Pub{Subject: subject, Reply: reply, Data: data}, nil, nil)
}

// PublishMsg is [Conn.Publish] with m's subject, reply, headers and data. It
// neither modifies nor retains m.
func (nc *Conn) PublishMsg(m *Msg) error {
	switch {
	case m == nil:
		return ErrInvalidMsg
	case !nc.canPublishDirectly(m.Subject):
		return nc.publish(context.Background(), m.Subject, m.Reply, m.Header, m.Data)
	}
	return nc.core.Publish(&wire.Pub{Subject: m.Subject, Reply: m.Reply, Data: m.Data}, m.Header, nil)
}

// PublishMsgWithContext is [Conn.PublishMsg], except that ctx also limits the
// wait for buffer space, and is passed to any [Middleware].
func (nc *Conn) PublishMsgWithContext(ctx context.Context, m *Msg) error {
	switch {
	case ctx == nil:
		return ErrInvalidContext
	case m == nil:
		return ErrInvalidMsg
	}
	return nc.publish(ctx, m.Subject, m.Reply, m.Header, m.Data)
}

// canPublishDirectly reports whether publish would only call the core.
func (nc *Conn) canPublishDirectly(subject string) bool {
	return nc != nil && nc.middleware.publish == nil && !nc.openRequests.mayContain(subject)
}

// publish is the general form of publishing.
func (nc *Conn) publish(ctx context.Context, subject, reply string, header Header, data []byte) error {
	if nc == nil {
		return ErrInvalidConnection
	}
	if nc.openRequests.mayContain(subject) {
		defer nc.openRequests.markAnswered(subject)
	}
	if nc.middleware.publish != nil {
		return nc.middleware.publish(ctx, newOutboundMsg(subject, reply, header, data))
	}
	return nc.writePublish(ctx, &wire.Pub{Subject: subject, Reply: reply, Data: data}, header)
}

// writePublish queues p, waiting for buffer space until ctx ends.
func (nc *Conn) writePublish(ctx context.Context, p *wire.Pub, header Header) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	err := nc.core.Publish(p, header, &writer.PublishOptions{Done: ctx.Done()})
	if err == writer.ErrCanceled {
		return ctx.Err()
	}
	return err
}

// defaultFlushTimeout limits Flush and RTT.
const defaultFlushTimeout = 10 * time.Second

// Flush waits up to ten seconds until a server has processed every earlier
// publish and subscription. While disconnected, it waits for the next server.
//
// If publishes were lost while it waited, or since the previous Flush was
// called, it returns an [*UnconfirmedError] or an [*UnsentError] instead. For
// a publish that the server denied, the error matches [ErrPermissionViolation].
func (nc *Conn) Flush() error { return nc.FlushTimeout(defaultFlushTimeout) }

// FlushTimeout is [Conn.Flush] with the given timeout.
func (nc *Conn) FlushTimeout(timeout time.Duration) error {
	if timeout <= 0 {
		return ErrBadTimeout
	}
	return nc.pingWithTimeout(timeout, writer.PingFlush)
}

// FlushWithContext is [Conn.Flush], limited by ctx instead of a timeout.
func (nc *Conn) FlushWithContext(ctx context.Context) error {
	if ctx == nil {
		return ErrInvalidContext
	}
	return nc.ping(ctx, writer.PingFlush)
}

// RTT measures a round trip to the server.
func (nc *Conn) RTT() (time.Duration, error) {
	start := time.Now()
	if err := nc.pingWithTimeout(defaultFlushTimeout, writer.PingRoundTrip); err != nil {
		return 0, err
	}
	return time.Since(start), nil
}

func (nc *Conn) pingWithTimeout(timeout time.Duration, kind writer.PingKind) error {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	if err := nc.ping(ctx, kind); err != context.DeadlineExceeded {
		return err
	}
	return ErrTimeout
}

func (nc *Conn) ping(ctx context.Context, kind writer.PingKind) error {
	if nc == nil {
		return ErrInvalidConnection
	}
	err := nc.core.Ping(ctx, kind)
	if loss, ok := err.(writer.Loss); ok {
		return newLossError(loss)
	}
	return err
}
