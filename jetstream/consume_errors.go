package jetstream

import (
	"errors"
	"fmt"

	"github.com/mayfly-go/nats/internal/natserr"
	"github.com/mayfly-go/nats/jetstream/internal/consume"
)

// Errors that end a reader.
var (
	// ErrConnectionClosed means that the connection has closed or drained. It
	// matches nats.ErrConnectionClosed too.
	ErrConnectionClosed JetStreamError = &sentinelError{text: "nats: connection closed", cause: natserr.ErrConnectionClosed}
	// ErrConsumerDeleted means that the consumer or its stream was deleted.
	ErrConsumerDeleted = newClientError("consumer deleted")
	// ErrMsgIteratorClosed means that a MessagesContext has no more messages.
	ErrMsgIteratorClosed = newClientError("messages iterator closed")
	// ErrStreamRecreated means that the stream of an ordered consumer or a watcher was
	// deleted and created again, so its position has no meaning.
	ErrStreamRecreated = newClientError("stream was deleted and recreated")
)

// Problems after which Consume, Handle and Messages continue.
var (
	// ErrMaxBytesExceeded means that the next message alone exceeds an explicit byte limit.
	ErrMaxBytesExceeded = newClientError("message size exceeds max bytes")
	// ErrNoHeartbeat means that the server was silent for two heartbeat intervals.
	ErrNoHeartbeat = newClientError("no heartbeat received")
)

// Routine events, which only a [ConsumeErrHandler] gets.
var (
	// ErrConsumerLeadershipChanged means that another server now leads the consumer.
	ErrConsumerLeadershipChanged = newClientError("leadership change")
	// ErrOrderedConsumerReset means that an ordered consumer was recreated after a fault.
	ErrOrderedConsumerReset = newClientError("recreating ordered consumer")
	// ErrPinIDMismatch means that this client is no longer the pinned one.
	ErrPinIDMismatch = newClientError("pin ID mismatch")
	// ErrServerShutdown means that the consumer's server is shutting down.
	ErrServerShutdown = newClientError("server shutdown")
)

// Statuses that end a pull normally. Readers handle them, and return neither.
var (
	// ErrBatchCompleted means that a pull got all its messages, with bytes to spare.
	ErrBatchCompleted = newClientError("batch completed")
	// ErrNoMessages means that a pull found no more messages.
	ErrNoMessages = newClientError("no messages")
)

// Failures of calls on a consumer or a message.
var (
	// ErrAckWithheld means that DoubleAck sent nothing: with AckAllPolicy, it would
	// cover a message that is not handled yet. Ack waits until that is safe.
	ErrAckWithheld = newClientError("ack would cover an earlier unhandled message")
	// ErrConsumerAlreadyConsuming means that the PushConsumer already has a reader.
	ErrConsumerAlreadyConsuming = newClientError("consumer is already consuming")
	// ErrConsumerCreationResponseEmpty means that the server's response has no consumer.
	ErrConsumerCreationResponseEmpty = newClientError("consumer creation response is empty")
	// ErrConsumerMultipleFilterSubjectsNotSupported means that the server ignored FilterSubjects.
	ErrConsumerMultipleFilterSubjectsNotSupported = newClientError("multiple consumer filter subjects not supported by nats-server")
	// ErrConsumerNameAlreadyInUse means that the server rejected the name of an existing consumer.
	ErrConsumerNameAlreadyInUse = newServerError(400, JSErrCodeConsumerNameExists, "consumer name already in use")
	// ErrConsumerResetResponseEmpty means that the response to a reset has no consumer.
	// The reset may have taken effect.
	ErrConsumerResetResponseEmpty = newClientError("consumer reset response is empty")
	// ErrMsgAlreadyAckd means that the message was acked, nakked or terminated before.
	ErrMsgAlreadyAckd = newClientError("message was already acknowledged")
	// ErrMsgNoReply is for other implementations of Msg. A delivery always has an ack subject.
	ErrMsgNoReply = newClientError("message does not have a reply")
	// ErrMsgNotBound is for other implementations of Msg. A delivery always has a connection.
	ErrMsgNotBound = newClientError("message is not bound to subscription/connection")
	// ErrNotJSMessage means that a message did not come from a consumer.
	ErrNotJSMessage = newClientError("not a jetstream message")
	// ErrNotPullConsumer means that the consumer has a DeliverSubject.
	ErrNotPullConsumer = newClientError("consumer is not a pull consumer")
	// ErrNotPushConsumer means that the consumer has no DeliverSubject.
	ErrNotPushConsumer = newClientError("consumer is not a push consumer")
	// ErrOrderedConsumerConcurrentRequests means that the ordered consumer already has a reader.
	ErrOrderedConsumerConcurrentRequests = newClientError("cannot run concurrent processing using ordered consumer")
)

// HandlerError is what the connection's ErrorHandler gets when a handler fails or
// panics, or a dead letter cannot be stored.
type HandlerError struct {
	Stream, Consumer, Subject string
	// Sequence is the message's stream sequence. Attempts counts its deliveries, and
	// its retries in this process.
	Sequence, Attempts uint64
	// Final means that the message is not retried. If a disconnect loses its
	// termination, the server still redelivers it.
	Final bool
	Err   error
}

// Error names the message, the attempt and the cause.
func (e *HandlerError) Error() string {
	attempt := "attempt"
	if e.Final {
		attempt = "final attempt"
	}
	return fmt.Sprintf("nats: %s %d for message %d on %q failed (consumer %q of stream %q): %v",
		attempt, e.Attempts, e.Sequence, e.Subject, e.Consumer, e.Stream, e.Err)
}

// Unwrap returns e.Err.
func (e *HandlerError) Unwrap() error { return e.Err }

// AbandonedError is what the connection's ErrorHandler gets for messages that a
// reader still held when it ended, and that the server will not redeliver: the
// consumer takes no acks, or their MaxDeliver is used up.
type AbandonedError struct {
	Stream, Consumer string
	Sequences        []uint64 // in the stream, ascending
}

// Error names the messages.
func (e *AbandonedError) Error() string {
	return fmt.Sprintf("nats: %d messages were not handled and will not be redelivered (consumer %q of stream %q): sequences %v",
		len(e.Sequences), e.Consumer, e.Stream, e.Sequences)
}

// toPublicError replaces an error of package consume with this package's.
func toPublicError(err error) error {
	switch err {
	case nil:
		return nil
	case consume.ErrAckWithheld:
		return ErrAckWithheld
	case consume.ErrAlreadyAcked:
		return ErrMsgAlreadyAckd
	case consume.ErrConnectionClosed:
		return ErrConnectionClosed
	case consume.ErrConsumerDeleted:
		return ErrConsumerDeleted
	case consume.ErrCursorInUse:
		return ErrOrderedConsumerConcurrentRequests
	case consume.ErrEnded:
		return ErrMsgIteratorClosed
	case consume.ErrLeadershipChanged:
		return ErrConsumerLeadershipChanged
	case consume.ErrMaxBytesExceeded:
		return ErrMaxBytesExceeded
	case consume.ErrNoHeartbeat:
		return ErrNoHeartbeat
	case consume.ErrNotPullConsumer:
		return ErrNotPullConsumer
	case consume.ErrPinMismatch:
		return ErrPinIDMismatch
	case consume.ErrRecreated:
		return ErrOrderedConsumerReset
	case consume.ErrServerShutdown:
		return ErrServerShutdown
	}
	if rejected, ok := errors.AsType[*consume.RejectedError](err); ok && rejected.IsInvalid() {
		return fmt.Errorf("%w: %w", ErrBadRequest, err)
	}
	return err
}
