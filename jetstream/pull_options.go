package jetstream

import (
	"cmp"
	"slices"
	"time"

	"github.com/mayfly-go/nats/internal/handleopt"
	"github.com/mayfly-go/nats/jetstream/internal/consume"
)

const (
	// DefaultMaxMessages is the PullMaxMessages of a reader that sets only
	// PullThresholdMessages. With neither, the prefetch adapts to the application.
	DefaultMaxMessages = 500
	// DefaultExpires is how long one pull waits at the server.
	DefaultExpires = 30 * time.Second

	defaultHeartbeat = 5 * time.Second
	maxPriority      = 9
)

// PullConsumeOpt is an option for Consumer.Consume and Consumer.Handle.
type PullConsumeOpt interface {
	HandleOption(handleopt.Seal)
	applyToConsume(*readerConfig) error
}

// PullMessagesOpt is an option for Consumer.Messages.
type PullMessagesOpt interface{ applyToMessages(*readerConfig) error }

// The options that Consume, Handle and Messages share. Each must be positive.
type (
	// PullMaxMessages limits the unfinished messages, counting those in handlers. By
	// default there is one for each worker, plus about a second of work.
	PullMaxMessages int
	// PullMaxBytes limits the bytes that wait for a handler; by default 8 MiB. Unlike
	// the default, it blocks the reader at a larger message, and reports
	// ErrMaxBytesExceeded. It excludes PullMaxMessages.
	PullMaxBytes int
	// PullThresholdMessages is the most unfinished messages at which the reader
	// pulls again; by default, about half of its prefetch.
	PullThresholdMessages int
	// PullThresholdBytes is the same for PullMaxBytes; by default, half.
	PullThresholdBytes int
	// PullExpiry is how long one pull waits at the server: at least a second, and
	// by default DefaultExpires.
	PullExpiry time.Duration
	// PullHeartbeat is the interval of an idle server's heartbeats: at most half of
	// PullExpiry, and by default that or 5 seconds. After two are missed the reader
	// reports ErrNoHeartbeat and pulls again.
	PullHeartbeat time.Duration
	// StopAfter ends the reader after this many messages, and pulls no more.
	StopAfter int
)

// The options for a consumer with a PriorityPolicy, in Consume, Handle and Messages.
type (
	// PullPriorityGroup is one of the consumer's PriorityGroups; by default its only one.
	PullPriorityGroup string
	// PullMinPending is for PriorityPolicyOverflow. The reader gets messages only while
	// the consumer has at least this many undelivered, or PullMinAckPending is reached.
	PullMinPending int
	// PullMinAckPending is PullMinPending for messages that are delivered and not acked.
	PullMinAckPending int
	// PullPrioritized is for PriorityPolicyPrioritized, from 0 to 9. The lowest is served first.
	PullPrioritized uint8
)

// ConsumeErrHandler gets the reason why a reader ended without being asked to, the
// problems after which it continues, and routine events such as ErrServerShutdown.
// It runs among the connection's callbacks. Without one, the connection's
// ErrorHandler gets the first two kinds.
type ConsumeErrHandler func(ConsumeContext, error)

// ConsumeErrHandlerFunc is a function that converts to a [ConsumeErrHandler].
type ConsumeErrHandlerFunc func(ConsumeContext, error)

// PullMaxMessagesWithBytesLimit is [PullMaxMessages] that also limits each pull to
// byteLimit. The reader stops at a larger message, and reports ErrMaxBytesExceeded.
func PullMaxMessagesWithBytesLimit(maxMessages, byteLimit int) interface {
	PullConsumeOpt
	PullMessagesOpt
} {
	return pullLimits{maxMessages, byteLimit}
}

type pullLimits struct{ maxMessages, byteLimit int }

// WithMessagesErrOnMissingHeartbeat sets whether MessagesContext.Next returns
// ErrNoHeartbeat, as it does by default. The iterator continues either way.
func WithMessagesErrOnMissingHeartbeat(isReturned bool) PullMessagesOpt {
	return heartbeatErrors(isReturned)
}

type heartbeatErrors bool

// readerConfig is the result of a reader's options. Zero is unset until complete has run.
type readerConfig struct {
	consume.Config
	onError           ConsumeErrHandler
	deadLetterSubject string
}

// complete checks a continuous reader's options together, and fills in the defaults.
func (c *readerConfig) complete(consumer *ConsumerConfig) error {
	if consumer.DeliverSubject != "" {
		if consumer.DeliverGroup == "" { // In a group, each heartbeat reaches only one member.
			c.Heartbeat = consumer.IdleHeartbeat
		}
		return nil
	}
	if c.MaxBytes > 0 && c.MaxMsgs > 0 {
		return newOptionError("PullMaxMessages and PullMaxBytes exclude each other; see PullMaxMessagesWithBytesLimit")
	}
	if c.ThresholdMsgs > 0 {
		c.MaxMsgs = cmp.Or(c.MaxMsgs, max(DefaultMaxMessages, 2*c.Workers))
	}
	c.Expires = cmp.Or(c.Expires, DefaultExpires)
	c.Heartbeat = cmp.Or(c.Heartbeat, min(c.Expires/2, defaultHeartbeat))
	switch {
	case c.ThresholdMsgs > c.MaxMsgs:
		return newOptionError("PullThresholdMessages must be at most PullMaxMessages (%d), got %d", c.MaxMsgs, c.ThresholdMsgs)
	case c.ThresholdBytes > c.MaxBytes:
		return newOptionError("PullThresholdBytes must be at most PullMaxBytes (%d), got %d", c.MaxBytes, c.ThresholdBytes)
	case c.Expires < time.Second:
		return newOptionError("PullExpiry must be at least 1s, got %v", c.Expires)
	}
	return cmp.Or(c.checkHeartbeat(), c.completePriority(consumer))
}

func (c *readerConfig) checkHeartbeat() error {
	if c.Heartbeat > c.Expires/2 {
		return newOptionError("the heartbeat must be at most half of the pull's wait (%v), got %v", c.Expires, c.Heartbeat)
	}
	return nil
}

// completePriority rejects priority options that the consumer would reject or ignore.
func (c *readerConfig) completePriority(consumer *ConsumerConfig) error {
	p, groups := &c.Priority, consumer.PriorityGroups
	if p.Group == "" && len(groups) == 1 {
		p.Group = groups[0]
	}
	switch {
	case (p.Group != "" || len(groups) > 0) && !slices.Contains(groups, p.Group):
		return newOptionError("the priority group must be one of the consumer's PriorityGroups %q, got %q", groups, p.Group)
	case p.MinPending+p.MinAckPending != 0 && consumer.PriorityPolicy != PriorityPolicyOverflow:
		return newOptionError("a minimum pending count needs a consumer with PriorityPolicyOverflow")
	case p.Level > 0 && consumer.PriorityPolicy != PriorityPolicyPrioritized:
		return newOptionError("a priority needs a consumer with PriorityPolicyPrioritized")
	}
	return nil
}

func (n PullMaxMessages) applyToConsume(c *readerConfig) error {
	return setPositive(&c.MaxMsgs, int(n), "PullMaxMessages")
}

func (n PullMaxBytes) applyToConsume(c *readerConfig) error {
	return setPositive(&c.MaxBytes, int(n), "PullMaxBytes")
}

func (l pullLimits) applyToConsume(c *readerConfig) error {
	return cmp.Or(setPositive(&c.MaxMsgs, l.maxMessages, "PullMaxMessagesWithBytesLimit: maxMessages"),
		setPositive(&c.MaxPullBytes, l.byteLimit, "PullMaxMessagesWithBytesLimit: byteLimit"))
}

func (n PullThresholdMessages) applyToConsume(c *readerConfig) error {
	return setPositive(&c.ThresholdMsgs, int(n), "PullThresholdMessages")
}

func (n PullThresholdBytes) applyToConsume(c *readerConfig) error {
	return setPositive(&c.ThresholdBytes, int(n), "PullThresholdBytes")
}

func (d PullExpiry) applyToConsume(c *readerConfig) error {
	return setPositive(&c.Expires, time.Duration(d), "PullExpiry")
}

func (d PullHeartbeat) applyToConsume(c *readerConfig) error {
	return setPositive(&c.Heartbeat, time.Duration(d), "PullHeartbeat")
}

func (n StopAfter) applyToConsume(c *readerConfig) error {
	return setPositive(&c.TotalMsgs, int(n), "StopAfter")
}

func (g PullPriorityGroup) applyToConsume(c *readerConfig) error {
	c.Priority.Group = string(g)
	return nil
}

func (n PullMinPending) applyToConsume(c *readerConfig) error {
	return setPositive(&c.Priority.MinPending, int(n), "PullMinPending")
}

func (n PullMinAckPending) applyToConsume(c *readerConfig) error {
	return setPositive(&c.Priority.MinAckPending, int(n), "PullMinAckPending")
}

func (n PullPrioritized) applyToConsume(c *readerConfig) error {
	if n > maxPriority {
		return newOptionError("PullPrioritized must be at most %d, got %d", maxPriority, n)
	}
	c.Priority.Level = uint8(n)
	return nil
}

func (h ConsumeErrHandler) applyToConsume(c *readerConfig) error { return h.applyToPush(c) }

func (h ConsumeErrHandler) applyToPush(c *readerConfig) error {
	c.onError = h
	return nil
}

func (isReturned heartbeatErrors) applyToMessages(c *readerConfig) error {
	if c.OnSilence = consume.SilenceIgnore; isReturned {
		c.OnSilence = consume.SilenceReturn
	}
	return nil
}

func (n PullMaxMessages) applyToMessages(c *readerConfig) error       { return n.applyToConsume(c) }
func (n PullMaxBytes) applyToMessages(c *readerConfig) error          { return n.applyToConsume(c) }
func (l pullLimits) applyToMessages(c *readerConfig) error            { return l.applyToConsume(c) }
func (n PullThresholdMessages) applyToMessages(c *readerConfig) error { return n.applyToConsume(c) }
func (n PullThresholdBytes) applyToMessages(c *readerConfig) error    { return n.applyToConsume(c) }
func (d PullExpiry) applyToMessages(c *readerConfig) error            { return d.applyToConsume(c) }
func (d PullHeartbeat) applyToMessages(c *readerConfig) error         { return d.applyToConsume(c) }
func (n StopAfter) applyToMessages(c *readerConfig) error             { return n.applyToConsume(c) }
func (g PullPriorityGroup) applyToMessages(c *readerConfig) error     { return g.applyToConsume(c) }
func (n PullMinPending) applyToMessages(c *readerConfig) error        { return n.applyToConsume(c) }
func (n PullMinAckPending) applyToMessages(c *readerConfig) error     { return n.applyToConsume(c) }
func (n PullPrioritized) applyToMessages(c *readerConfig) error       { return n.applyToConsume(c) }

// HandleOption makes it an option for Consumer.Handle.
func (PullMaxMessages) HandleOption(handleopt.Seal) {}

// HandleOption makes it an option for Consumer.Handle.
func (PullMaxBytes) HandleOption(handleopt.Seal) {}

// HandleOption makes it an option for Consumer.Handle.
func (pullLimits) HandleOption(handleopt.Seal) {}

// HandleOption makes it an option for Consumer.Handle.
func (PullThresholdMessages) HandleOption(handleopt.Seal) {}

// HandleOption makes it an option for Consumer.Handle.
func (PullThresholdBytes) HandleOption(handleopt.Seal) {}

// HandleOption makes it an option for Consumer.Handle.
func (PullExpiry) HandleOption(handleopt.Seal) {}

// HandleOption makes it an option for Consumer.Handle.
func (PullHeartbeat) HandleOption(handleopt.Seal) {}

// HandleOption makes it an option for Consumer.Handle.
func (StopAfter) HandleOption(handleopt.Seal) {}

// HandleOption makes it an option for Consumer.Handle.
func (PullPriorityGroup) HandleOption(handleopt.Seal) {}

// HandleOption makes it an option for Consumer.Handle.
func (PullMinPending) HandleOption(handleopt.Seal) {}

// HandleOption makes it an option for Consumer.Handle.
func (PullMinAckPending) HandleOption(handleopt.Seal) {}

// HandleOption makes it an option for Consumer.Handle.
func (PullPrioritized) HandleOption(handleopt.Seal) {}

// HandleOption makes it an option for Consumer.Handle.
func (ConsumeErrHandler) HandleOption(handleopt.Seal) {}
