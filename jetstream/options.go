package jetstream

import (
	"time"

	"github.com/mayfly-go/nats"
)

// JetStreamOpt is an option for New, NewWithDomain and NewWithAPIPrefix.
type JetStreamOpt func(*JetStreamOptions) error //nolint:revive // The name is nats.go's.

// JetStreamOptions is the configuration of a [JetStream].
type JetStreamOptions struct { //nolint:revive // The name is nats.go's.
	// APIPrefix is the argument of NewWithAPIPrefix, or else empty.
	APIPrefix string
	// Domain is the argument of NewWithDomain, or else empty.
	Domain string
	// DefaultTimeout limits calls whose context has no deadline.
	DefaultTimeout time.Duration
	// ClientTrace is nil unless WithClientTrace is used.
	ClientTrace *ClientTrace

	async asyncOptions
}

// ClientTrace observes API requests, but not publishes, pulls or acks. Its
// functions run on the goroutine that makes the request, and may be nil.
type ClientTrace struct {
	// RequestSent is called before each request.
	RequestSent func(subject string, payload []byte)
	// ResponseReceived is called for each response, with the request's subject.
	ResponseReceived func(subject string, payload []byte, header nats.Header)
}

// MsgAckHandler is called for an async publish that was stored.
type MsgAckHandler func(JetStream, *nats.Msg, *PubAck)

// MsgErrHandler is called for an async publish that failed. It may publish the
// message again.
type MsgErrHandler func(JetStream, *nats.Msg, error)

// defaultStallWait is the default for WithStallWait.
const defaultStallWait = 200 * time.Millisecond

// WithClientTrace reports API requests and responses to trace.
func WithClientTrace(trace *ClientTrace) JetStreamOpt {
	return func(o *JetStreamOptions) error { o.ClientTrace = trace; return nil }
}

// WithDefaultTimeout limits calls whose context has no deadline. The default
// is 5 seconds.
func WithDefaultTimeout(timeout time.Duration) JetStreamOpt {
	return func(o *JetStreamOptions) error { return setPositive(&o.DefaultTimeout, timeout, "WithDefaultTimeout") }
}

// WithPublishAsyncTimeout sets how long an async publish waits for its ack.
// Zero keeps the default of 30 seconds.
func WithPublishAsyncTimeout(timeout time.Duration) JetStreamOpt {
	return func(o *JetStreamOptions) error {
		if timeout == 0 {
			return nil
		}
		return setPositive(&o.async.timeout, timeout, "WithPublishAsyncTimeout")
	}
}

// WithPublishAsyncMaxPending sets how many async publishes may be waiting for
// their acks. The default is 4,000.
func WithPublishAsyncMaxPending(n int) JetStreamOpt {
	return func(o *JetStreamOptions) error {
		return setPositive(&o.async.maxPending, n, "WithPublishAsyncMaxPending")
	}
}

// WithPublishAsyncAckHandler calls h for each async publish that is
// stored. Ack and error handlers run one at a time, in order, and publishing
// stalls while more than WithPublishAsyncMaxPending calls are waiting.
func WithPublishAsyncAckHandler(h MsgAckHandler) JetStreamOpt {
	return func(o *JetStreamOptions) error { o.async.onAck = h; return nil }
}

// WithPublishAsyncErrHandler calls h for each async publish that fails.
func WithPublishAsyncErrHandler(h MsgErrHandler) JetStreamOpt {
	return func(o *JetStreamOptions) error { o.async.onErr = h; return nil }
}

// applyOptions runs each option on config, up to the first that fails.
func applyOptions[C any, O ~func(*C) error](config *C, opts []O) error {
	return applyInterfaceOptions(config, opts, func(opt O, config *C) error {
		if opt == nil {
			return nil
		}
		return opt(config)
	})
}

// applyInterfaceOptions is applyOptions for options that are interfaces, given their method.
func applyInterfaceOptions[C, O any](config *C, opts []O, method func(O, *C) error) error {
	for _, opt := range opts {
		if any(opt) == nil {
			continue
		}
		if err := method(opt, config); err != nil {
			return err
		}
	}
	return nil
}

func setPositive[T int | time.Duration](field *T, value T, option string) error {
	if value <= 0 {
		return newOptionError("%s must be positive, got %v", option, value)
	}
	*field = value
	return nil
}
