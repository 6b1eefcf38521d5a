package jetstream

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/jetstream/internal/consume"
)

const (
	// maxFetchMsgs limits a batch, and stands for any number when bytes are the limit.
	maxFetchMsgs = 1_000_000
	// minMsgSize is the least that the server counts for a delivery.
	minMsgSize = len("s$JS.ACK.s.c.1.1.1.1000000000000000000.0")
)

// MessageBatch is the result of a Fetch.
type MessageBatch interface {
	// Messages returns a channel that is closed after the last message. It holds
	// the whole batch, and need not be read to its end.
	Messages() <-chan Msg
	// Error is why the batch ended, once the channel is closed. It is nil if the
	// batch was full or its wait was over.
	Error() error
}

// FetchOpt is an option for Consumer.Fetch, FetchBytes and Next.
type FetchOpt func(*fetchConfig) error

type fetchConfig struct {
	readerConfig
	ctx    context.Context
	noWait bool
}

// FetchMaxWait sets how long the batch may take to fill; by default DefaultExpires.
// It excludes FetchContext.
func FetchMaxWait(wait time.Duration) FetchOpt {
	return func(c *fetchConfig) error { return setPositive(&c.Expires, wait, "FetchMaxWait") }
}

// FetchContext ends the batch, with the error of ctx, if that is canceled. A
// deadline in ctx, less a small margin, serves as FetchMaxWait.
func FetchContext(ctx context.Context) FetchOpt {
	return func(c *fetchConfig) error { return setContext(ctx, &c.ctx) }
}

// FetchHeartbeat ends the batch with ErrNoHeartbeat after two intervals of
// silence. It is at most half of the wait; by default, 5 seconds if the wait is
// over 10, and otherwise none.
func FetchHeartbeat(interval time.Duration) FetchOpt {
	return func(c *fetchConfig) error { return setPositive(&c.Heartbeat, interval, "FetchHeartbeat") }
}

// FetchMaxBytes gives Fetch the limit of FetchBytes as well as its own.
func FetchMaxBytes(maxBytes int) FetchOpt {
	return func(c *fetchConfig) error {
		if c.MaxBytes > 0 {
			return newOptionError("FetchMaxBytes repeats a byte limit")
		}
		return setPositive(&c.MaxBytes, maxBytes, "FetchMaxBytes")
	}
}

// FetchPriorityGroup is [PullPriorityGroup] for a Fetch.
func FetchPriorityGroup(group string) FetchOpt { return toFetchOpt(PullPriorityGroup(group)) }

// FetchMinPending is [PullMinPending] for a Fetch.
func FetchMinPending(count int64) FetchOpt { return toFetchOpt(PullMinPending(count)) }

// FetchMinAckPending is [PullMinAckPending] for a Fetch.
func FetchMinAckPending(count int64) FetchOpt { return toFetchOpt(PullMinAckPending(count)) }

// FetchPrioritized is [PullPrioritized] for a Fetch.
func FetchPrioritized(priority uint8) FetchOpt { return toFetchOpt(PullPrioritized(priority)) }

func toFetchOpt(opt PullConsumeOpt) FetchOpt {
	return func(c *fetchConfig) error { return opt.applyToConsume(&c.readerConfig) }
}

func (c *consumer) Fetch(batch int, opts ...FetchOpt) (MessageBatch, error) {
	return c.startFetch(&fetchConfig{TotalMsgs: batch}, opts)
}

func (c *consumer) FetchBytes(maxBytes int, opts ...FetchOpt) (MessageBatch, error) {
	return c.Fetch(maxFetchMsgs, append([]FetchOpt{FetchMaxBytes(maxBytes)}, opts...)...)
}

func (c *consumer) FetchNoWait(batch int) (MessageBatch, error) {
	return c.startFetch(&fetchConfig{TotalMsgs: batch, noWait: true}, nil)
}

func (c *consumer) Next(opts ...FetchOpt) (Msg, error) {
	b, err := c.Fetch(1, opts...)
	if err != nil {
		return nil, err
	}
	if m, ok := <-b.Messages(); ok {
		return m, nil
	}
	return nil, cmp.Or(b.Error(), nats.ErrTimeout)
}

// complete checks the options together, and fills in the defaults.
func (c *fetchConfig) complete(consumer *ConsumerConfig) error {
	switch {
	case c.TotalMsgs <= 0:
		return fmt.Errorf("%w: batch must be at least 1, got %d", nats.ErrInvalidArg, c.TotalMsgs)
	case c.ctx != nil && c.Expires > 0:
		return newOptionError("FetchContext and FetchMaxWait exclude each other")
	}
	c.TotalMsgs = min(c.TotalMsgs, maxFetchMsgs)
	if c.MaxBytes > 0 { // TotalMsgs sizes the channel.
		c.TotalMsgs = min(c.TotalMsgs, c.MaxBytes/minMsgSize+1)
	}
	if c.ctx != nil {
		if deadline, ok := c.ctx.Deadline(); ok {
			// The server should end the pull first, so that nothing is left in transit.
			remaining := time.Until(deadline)
			c.Expires = max(remaining-min(remaining/10, consume.BatchEndDelay), 1)
		}
	}
	if !c.noWait {
		c.Expires = cmp.Or(c.Expires, DefaultExpires)
	}
	if c.Heartbeat == 0 && c.Expires > 2*defaultHeartbeat {
		c.Heartbeat = defaultHeartbeat
	}
	return cmp.Or(c.checkHeartbeat(), c.completePriority(consumer))
}

// batch implements MessageBatch.
type batch struct {
	reader reader
	msgs   batchChannel
}

// batchChannel implements consume.Batch. It has capacity for every message.
type batchChannel chan Msg

func (c batchChannel) Add(d *consume.Delivery) { c <- (*msg)(d) }
func (c batchChannel) Len() int                { return len(c) }
func (c batchChannel) Close()                  { close(c) }

func (c *consumer) startFetch(config *fetchConfig, opts []FetchOpt) (MessageBatch, error) {
	if err := applyOptions(config, opts); err != nil {
		return nil, err
	}
	if err := config.complete(&c.CachedInfo().Config); err != nil {
		return nil, err
	}
	b := &batch{msgs: make(batchChannel, config.TotalMsgs)}
	config.Batch, config.BatchContext = b.msgs, config.ctx
	b.reader.init(c, &config.readerConfig)
	if err := b.reader.start(); err != nil {
		return nil, err
	}
	return b, nil
}

func (b *batch) Messages() <-chan Msg { return b.msgs }

func (b *batch) Error() error { return b.reader.Err() }
