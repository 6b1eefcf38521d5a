package jetstream

import (
	"errors"
	"fmt"
	"maps"
	"strconv"
	"time"

	"github.com/mayfly-go/nats"
)

// A publish that finds no stream, as during an election, is retried this
// many times, at this interval.
const (
	DefaultPubRetryAttempts = 2
	DefaultPubRetryWait     = 250 * time.Millisecond
)

// PublishOpt is an option for one publish.
type PublishOpt func(*publishConfig) error

type publishConfig struct {
	header    nats.Header
	retries   int // negative for no limit
	retryWait time.Duration
	stallWait time.Duration // zero unless WithStallWait is used
}

// configurePublish applies opts to a copy of header. Without options it copies nothing.
func configurePublish(header nats.Header, opts []PublishOpt) (publishConfig, error) {
	defaults := publishConfig{header: header, retries: DefaultPubRetryAttempts, retryWait: DefaultPubRetryWait}
	if len(opts) == 0 {
		return defaults, nil // Nothing escapes to the heap.
	}
	config := defaults
	config.header = maps.Clone(header)
	if err := applyOptions(&config, opts); err != nil {
		return config, err
	}
	return config, config.checkSchedule()
}

// setHeader sets a header, unless value is empty.
func (c *publishConfig) setHeader(name, value string) error {
	if value == "" {
		return nil
	}
	if err := checkHeaderValue(name, value); err != nil {
		return fmt.Errorf("%w: %w", ErrInvalidOption, err)
	}
	if c.header == nil {
		c.header = nats.Header{}
	}
	c.header[name] = []string{value}
	return nil
}

// setTTLHeader sets a header to ttl, unless that is zero.
func (c *publishConfig) setTTLHeader(name string, ttl time.Duration) error {
	if ttl == 0 {
		return nil
	}
	if ttl < time.Second {
		return newOptionError("%s must be at least 1s, got %v", name, ttl)
	}
	return c.setHeader(name, ttl.String())
}

// WithMsgID sets the message ID, so that the stream stores the message once however
// often it is published within StreamConfig.Duplicates.
func WithMsgID(id string) PublishOpt {
	return func(c *publishConfig) error { return c.setHeader(MsgIDHeader, id) }
}

// WithMsgTTL makes the stream remove the message after ttl, which is at least a second, or
// zero for no TTL. The stream needs AllowMsgTTL.
func WithMsgTTL(ttl time.Duration) PublishOpt {
	return func(c *publishConfig) error { return c.setTTLHeader(MsgTTLHeader, ttl) }
}

// WithExpectStream stores the message only in the stream with this name.
func WithExpectStream(stream string) PublishOpt {
	return func(c *publishConfig) error { return c.setHeader(ExpectedStreamHeader, stream) }
}

// WithExpectLastMsgID stores the message only if the stream's latest has this ID.
func WithExpectLastMsgID(id string) PublishOpt {
	return func(c *publishConfig) error { return c.setHeader(ExpectedLastMsgIDHeader, id) }
}

// WithExpectLastSequence stores the message only if the stream's latest is seq.
func WithExpectLastSequence(seq uint64) PublishOpt {
	return func(c *publishConfig) error { return c.setHeader(ExpectedLastSeqHeader, strconv.FormatUint(seq, 10)) }
}

// WithExpectLastSequencePerSubject stores the message only if the latest with
// its subject is seq. Zero expects there to be none.
func WithExpectLastSequencePerSubject(seq uint64) PublishOpt {
	return func(c *publishConfig) error {
		return c.setHeader(ExpectedLastSubjSeqHeader, strconv.FormatUint(seq, 10))
	}
}

// WithExpectLastSequenceForSubject stores the message only if the latest that
// matches subject is seq.
func WithExpectLastSequenceForSubject(seq uint64, subject string) PublishOpt {
	return func(c *publishConfig) error {
		return errors.Join(
			checkFilters(subject),
			c.setHeader(ExpectedLastSubjSeqSubjHeader, subject),
			WithExpectLastSequencePerSubject(seq)(c),
		)
	}
}

// WithRetryAttempts replaces DefaultPubRetryAttempts. A negative n retries until
// the publish times out. A retry keeps the order of async publishes only within
// a subject; zero disables retries, and so keeps it across subjects.
func WithRetryAttempts(n int) PublishOpt {
	return func(c *publishConfig) error { c.retries = n; return nil }
}

// WithRetryWait replaces DefaultPubRetryWait.
func WithRetryWait(wait time.Duration) PublishOpt {
	return func(c *publishConfig) error { return setPositive(&c.retryWait, wait, "WithRetryWait") }
}

// WithStallWait sets how long an async publish blocks while too many acks are
// outstanding or the write buffer is full. The default is 200 milliseconds. A
// synchronous publish rejects it.
func WithStallWait(wait time.Duration) PublishOpt {
	return func(c *publishConfig) error { return setPositive(&c.stallWait, wait, "WithStallWait") }
}
