package jetstream

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/handleopt"
	"github.com/mayfly-go/nats/internal/timers"
	"github.com/mayfly-go/nats/jetstream/internal/consume"
)

const defaultMaxExtension = 5 * time.Minute

var defaultRetryBackoff = timers.Backoff{Initial: 250 * time.Millisecond, Max: 30 * time.Second}

// handleOption is an option that only a consumer's Handle takes.
type handleOption func(*readerConfig) error

func (handleOption) HandleOption(handleopt.Seal) {}

// MaxExtension sets how long a consumer's Handle extends the ack deadline of a
// message in a handler; by default 5 minutes. The handler then counts as hung,
// and the message is redelivered when its AckWait has passed.
func MaxExtension(d time.Duration) nats.HandleOption {
	return handleOption(func(c *readerConfig) error { return setPositive(&c.MaxExtension, d, "MaxExtension") })
}

// RetryBackoff sets the delay before a message that failed in a consumer's Handle
// is retried: first, doubling with each attempt up to limit. The defaults are 250
// milliseconds and 30 seconds.
func RetryBackoff(first, limit time.Duration) nats.HandleOption {
	return handleOption(func(c *readerConfig) error {
		if first < 0 || limit < first {
			return newOptionError("RetryBackoff: first must be between 0 and limit (%v), got %v", limit, first)
		}
		c.RetryBackoff = timers.Backoff{Initial: first, Max: limit}
		return nil
	})
}

// Permanent marks the error of a handler as one that no retry can fix. A consumer's
// Handle then terminates the message, after storing it at any [DeadLetter]. The
// result unwraps to err, and may be wrapped. Permanent(nil) is nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &permanentError{err}
}

type permanentError struct{ error }

func (e *permanentError) Unwrap() error { return e.error }

func isPermanent(err error) bool {
	_, ok := errors.AsType[*permanentError](err)
	return ok
}

func (c *consumer) Handle(handler func(context.Context, Msg) error, opts ...nats.HandleOption) (ConsumeContext, error) {
	config, err := c.configureHandle(opts)
	if err != nil {
		return nil, err
	}
	return c.startHandler(handler, config)
}

func (c *consumer) configureHandle(opts []nats.HandleOption) (*readerConfig, error) {
	common, err := handleopt.Parse[nats.Msg](opts)
	if err != nil {
		return nil, fmt.Errorf("%w: %w: %w", ErrInvalidOption, nats.ErrInvalidArg, err)
	}
	for _, name := range common.Names {
		if name != "Workers" && name != "OrderBy" {
			return nil, fmt.Errorf("%w: %w: %s applies only to Conn.Handle", ErrInvalidOption, nats.ErrInvalidArg, name)
		}
	}
	config := new(readerConfig)
	config.Handling = consume.Handling{
		Workers: common.Workers, AutoAck: true, IsPermanent: isPermanent,
		MaxExtension: defaultMaxExtension, RetryBackoff: defaultRetryBackoff,
	}
	if orderBy := common.OrderBy; orderBy != nil {
		config.OrderBy = func(d *consume.Delivery) string { return orderBy((*msg)(d).toNATSMsg()) }
	}
	if err := applyInterfaceOptions(config, opts, c.applyHandleOption); err != nil {
		return nil, err
	}

	switch settings := &c.CachedInfo().Config; {
	case config.Workers > 1 && settings.AckPolicy == AckAllPolicy:
		return nil, newOptionError("Workers must be 1 with AckAllPolicy, where one ack covers other workers' messages; got %d", config.Workers)
	case config.deadLetterSubject != "" && settings.HeadersOnly:
		return nil, newOptionError("DeadLetter needs the messages' data, which a HeadersOnly consumer omits")
	case config.deadLetterSubject != "":
		config.StoreDeadLetter = (&deadLetterStore{c.js, config.deadLetterSubject}).store
	}
	return config, nil
}

func (c *consumer) applyHandleOption(opt nats.HandleOption, config *readerConfig) error {
	switch opt := opt.(type) {
	case handleOption:
		return opt(config)
	case PushConsumeOpt:
		return opt.applyToPush(config)
	case PullConsumeOpt:
		if c.kind == pushKind {
			return newOptionError("%T applies only to pull consumers", opt)
		}
		return opt.applyToConsume(config)
	}
	return nil
}
