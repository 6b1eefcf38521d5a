package jetstream

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/jetstream/internal/consume"
)

// MessagesContext is a running Consumer.Messages. It is safe for concurrent use.
type MessagesContext interface {
	// Next waits for a message. It can be called again after any error. Once the
	// iterator has ended it returns the reason, if that was not Stop, Drain,
	// Conn.Drain or StopAfter, and from then on ErrMsgIteratorClosed.
	Next(opts ...NextOpt) (Msg, error)
	// Stop ends it, and naks the messages that Next has not returned. That delivery
	// counts toward their MaxDeliver. Those that the server will not redeliver are
	// reported to the connection's ErrorHandler as an [*AbandonedError].
	Stop()
	// Drain ends it once Next has returned the prefetched messages.
	Drain()
	// Err is why it ended. It is nil while it runs, and after Stop, Drain or StopAfter.
	Err() error
	// Stats returns its counts, also after it has ended.
	Stats() ConsumeStats
}

// NextOpt is an option for MessagesContext.Next.
type NextOpt interface{ applyToNext(*nextConfig) error }

type nextConfig struct {
	ctx     context.Context
	timeout time.Duration // zero for no limit
}

type nextOption func(*nextConfig) error

func (o nextOption) applyToNext(c *nextConfig) error { return o(c) }

// NextMaxWait makes Next fail with nats.ErrTimeout after timeout. It excludes NextContext.
func NextMaxWait(timeout time.Duration) NextOpt {
	return nextOption(func(c *nextConfig) error { return setPositive(&c.timeout, timeout, "NextMaxWait") })
}

// NextContext makes Next fail with the error of ctx when that ends.
func NextContext(ctx context.Context) NextOpt {
	return nextOption(func(c *nextConfig) error { return setContext(ctx, &c.ctx) })
}

func setContext(ctx context.Context, field *context.Context) error {
	if ctx == nil {
		return nats.ErrInvalidContext
	}
	*field = ctx
	return ctx.Err()
}

// iterator implements MessagesContext.
type iterator struct {
	reader
	hasReturnedEnd atomic.Bool
}

func (c *consumer) Messages(opts ...PullMessagesOpt) (MessagesContext, error) {
	var config readerConfig
	config.OnSilence = consume.SilenceReturn
	if err := applyInterfaceOptions(&config, opts, PullMessagesOpt.applyToMessages); err != nil {
		return nil, err
	}
	if err := config.complete(&c.CachedInfo().Config); err != nil {
		return nil, err
	}
	it := new(iterator)
	it.init(c, &config)
	if err := it.start(); err != nil {
		return nil, err
	}
	return it, nil
}

func (it *iterator) Next(opts ...NextOpt) (Msg, error) {
	ctx, timeout := context.Background(), time.Duration(0)
	if len(opts) > 0 { // Otherwise nothing escapes to the heap.
		var config nextConfig
		switch err := applyInterfaceOptions(&config, opts, NextOpt.applyToNext); {
		case err != nil:
			return nil, err
		case config.ctx != nil && config.timeout > 0:
			return nil, newOptionError("NextMaxWait and NextContext exclude each other")
		case config.ctx != nil:
			ctx = config.ctx
		}
		timeout = config.timeout
	}
	d, err := it.engine.Next(ctx, timeout)
	switch {
	case err == nil:
		return (*msg)(d), nil
	case err != consume.ErrEnded:
		return nil, toPublicError(err)
	}
	switch err := it.Err(); {
	case it.engine.IsEndedByConnDrain():
	case err == ErrConnectionClosed:
		return nil, fmt.Errorf("%w: %w", ErrMsgIteratorClosed, err)
	case err != nil && !it.hasReturnedEnd.Swap(true):
		return nil, err
	}
	return nil, ErrMsgIteratorClosed
}
