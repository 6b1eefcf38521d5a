package jetstream

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/timers"
	"github.com/mayfly-go/nats/internal/wire"
	"github.com/mayfly-go/nats/internal/writer"
)

func (js *client) Publish(ctx context.Context, subject string, data []byte, opts ...PublishOpt) (*PubAck, error) {
	return js.publish(ctx, subject, nil, data, opts)
}

func (js *client) PublishMsg(ctx context.Context, m *nats.Msg, opts ...PublishOpt) (*PubAck, error) {
	if m == nil {
		return nil, nats.ErrInvalidMsg
	}
	return js.publish(ctx, m.Subject, m.Header, m.Data, opts)
}

// publish is every synchronous publish of one message.
func (js *client) publish(ctx context.Context, subject string, header nats.Header, data []byte, opts []PublishOpt) (*PubAck, error) {
	config, err := configurePublish(header, opts)
	switch {
	case err != nil:
		return nil, err
	case config.stallWait != 0:
		return nil, newOptionError("WithStallWait applies only to async publishes")
	case ctx == nil:
		return nil, nats.ErrInvalidContext
	}
	ctx, cancel := js.withDefaultTimeout(ctx)
	defer cancel()
	m := outboundMsg{subject: subject, header: config.header, data: data}
	if js.middleware == nil {
		return js.storeMsg(ctx, m, config)
	}
	return js.callMiddleware(ctx, m, false, func(ctx context.Context, m outboundMsg) (*PubAck, error) {
		ack, err := js.storeMsg(ctx, m, config)
		if err == nil {
			m.call.notifyObservers(ack, nil)
		}
		return ack, err
	})
}

// storeMsg sends m, with retries, and returns the stream's response.
func (js *client) storeMsg(ctx context.Context, m outboundMsg, config publishConfig) (*PubAck, error) {
	if err := js.checkOutboundMsg(ctx, m); err != nil {
		return nil, err
	}
	ctx, stopWatch := js.watchMappedDenial(ctx, m.subject)
	defer stopWatch()
	attempt := func() (*PubAck, error) {
		request, err := js.startPublishRequest(ctx, m)
		if err != nil {
			return nil, err
		}
		return js.waitForReply(ctx, request).getAck()
	}
	return retryPublish(ctx, config.retries, config.retryWait, attempt, m.removeOptionalHeaders)
}

// retryPublish repeats attempt, at most retries times, while its error is
// retryable. It also repeats it after a size error, if shrink returns true.
func retryPublish(ctx context.Context, retries int, wait time.Duration, attempt func() (*PubAck, error), shrink func() bool) (*PubAck, error) {
	for {
		ack, err := attempt()
		if isTooLarge(err) && shrink() {
			continue
		}
		if retries == 0 || !isRetryable(err) {
			return ack, err
		}
		retries = max(retries-1, -1)
		if ctxErr := timers.Sleep(ctx, wait); ctxErr != nil {
			return nil, fmt.Errorf("%w: %w", err, ctxErr)
		}
	}
}

// isRetryable reports whether a publish stored nothing, for a transient reason.
func isRetryable(err error) bool {
	return err != nil && (err == ErrNoStreamResponse || hasErrorCode(err, codeDuplicateInFlight) || isLeadershipLost(err))
}

// isLeadershipLost reports whether a leader stepped down before it could store a
// message. The server has no error code for that.
func isLeadershipLost(err error) bool {
	response, isResponse := errors.AsType[*APIError](err)
	return isResponse && response.Description == "raft: not leader"
}

// isTooLarge reports whether a stream rejected a message for its size.
func isTooLarge(err error) bool {
	return err != nil && hasErrorCode(err, JSErrCodeStreamMessageExceedsMaximum, codeHeaderExceedsMaximum)
}

// publishRequest is one attempt of a synchronous publish.
type publishRequest struct {
	token   uint64
	replies replyChannel
}

// replyChannel receives the one reply to a publishRequest. It has capacity for that.
type replyChannel chan publishReply

type publishReply struct {
	publishResult
	isEmpty bool // the stream has staged a message of an atomic batch; err is ErrInvalidJSAck
}

func (r publishReply) getAck() (*PubAck, error) {
	if r.err != nil {
		return nil, r.err
	}
	return new(r.ack), nil
}

func (c replyChannel) HandleReply(f *wire.Frame) {
	ack, err := parsePublishReply(f, &PubAck{})
	c <- publishReply{publishResult{ack, err}, len(f.Header)+len(f.Data) == 0}
}

func (c replyChannel) Fail(err error) { c <- publishReply{err: err} }

func (js *client) startPublishRequest(ctx context.Context, m outboundMsg) (publishRequest, error) {
	replies := make(replyChannel, 1)
	token, err := js.conn.SendRequest(m.subject, m.header, m.data, replies, &writer.PublishOptions{Done: ctx.Done()})
	if err == writer.ErrCanceled {
		err = getContextError(ctx)
	}
	return publishRequest{token, replies}, err
}

// waitForReply cancels the request if ctx ends first, which recalls it if it is still unsent.
func (js *client) waitForReply(ctx context.Context, request publishRequest) publishReply {
	select {
	case reply := <-request.replies:
		return reply
	case <-ctx.Done():
	}
	if js.conn.CancelRequest(request.token) {
		return publishReply{err: getContextError(ctx)}
	}
	return <-request.replies // The socket reader has claimed the request, and is about to send this.
}
