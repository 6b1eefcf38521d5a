package consume

import (
	"errors"
	"fmt"
)

// Errors that package jetstream replaces with its own of the same meaning.
var (
	ErrAckWithheld       = errors.New("ack withheld")
	ErrAlreadyAcked      = errors.New("already acked")
	ErrConnectionClosed  = errors.New("connection closed")
	ErrConsumerDeleted   = errors.New("consumer deleted")
	ErrCursorInUse       = errors.New("ordered consumer in use")
	ErrEnded             = errors.New("reader ended")
	ErrLeadershipChanged = errors.New("leadership changed")
	ErrMaxBytesExceeded  = errors.New("message exceeds MaxBytes")
	ErrNoHeartbeat       = errors.New("no heartbeat")
	ErrNotPullConsumer   = errors.New("not a pull consumer")
	ErrPinMismatch       = errors.New("pin ID mismatch")
	ErrServerShutdown    = errors.New("server shutdown")

	// ErrRecreated says that an ordered consumer was replaced on the server.
	ErrRecreated = errors.New("ordered consumer recreated")
	// ErrCaughtUp says that the server has nothing more to deliver.
	ErrCaughtUp = errors.New("caught up")
)

// RejectedError is a status with which the server rejected a pull.
type RejectedError struct {
	Code        int
	Description string
}

func (e *RejectedError) Error() string {
	return fmt.Sprintf("nats: pull rejected: %d %s", e.Code, e.Description)
}

// IsInvalid reports whether the pull would be rejected again at any size or time.
func (e *RejectedError) IsInvalid() bool { return e.Code == 400 || e.Code == 412 }

// Failure is a failed attempt to handle a delivery.
type Failure struct {
	Err      error
	Attempts uint64 // deliveries by the server plus retries in this process
	IsFinal  bool   // there will be no further attempt
}
