package consume

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/mayfly-go/nats/internal/core"
	"github.com/mayfly-go/nats/internal/timers"
)

// Consumer is the state that the readers of one consumer handle share.
type Consumer struct {
	Conn   *core.Conn
	API    API
	Cursor *Cursor // nil unless the consumer is ordered

	ackAll  ackAllGuard
	msgSize atomic.Int64           // pullSource.msgSize of the latest reader
	pinID   atomic.Pointer[string] // nil unless the server has pinned this client
}

// API is a consumer's side of the JetStream API. A call whose context has no
// deadline gets a default timeout.
type API interface {
	// Settings returns the consumer's latest known settings. It does not block.
	Settings() Settings
	// NewInbox returns a unique subject.
	NewInbox() string
	// Check refreshes Settings. For an ordered consumer, it creates the next
	// consumer of the Cursor instead.
	Check(ctx context.Context) (CheckResult, error)
	// Request publishes body to subject and waits for a reply.
	Request(ctx context.Context, subject string, body []byte) error
	// GetAckState asks the server for the stream sequence up to which all is acked,
	// and for the number of messages that are delivered and not acked.
	GetAckState(ctx context.Context) (floorSeq uint64, pendingCount int, err error)
}

// CheckResult classifies the error of API.Check.
type CheckResult uint8

// The results.
const (
	CheckPassed   CheckResult = iota
	CheckFailed               // the check may pass later
	CheckNotFound             // the consumer or its stream does not exist
	CheckFatal                // the reader cannot continue
)

// Position is a pair of sequences in a consumer and its stream.
type Position struct{ ConsumerSeq, StreamSeq uint64 }

// Settings is the part of a consumer's info that readers depend on.
type Settings struct {
	Stream, Name string
	MaxPayload   int // of the server

	// MinAckWait and MaxAckWait span AckWait and BackOff. Both are zero if the
	// consumer takes no acks.
	MinAckWait, MaxAckWait time.Duration
	IsAckAll               bool
	MaxDeliver             int // not positive for no limit
	MaxAckPending          int // not positive for no limit
	// IsPaced means that the server delays deliveries, and sends no heartbeat meanwhile.
	IsPaced          bool
	IsLastPerSubject bool

	// These apply to pull consumers. Zero means no limit, or no pinning.
	PullSubject                  string
	MaxPullMsgs, MaxPullBytes    int
	MaxPullExpires, PinTimeout   time.Duration
	DeliverSubject, DeliverGroup string // empty for a pull consumer

	// These are the consumer's state when its info was read.
	AckFloorSeq     uint64
	DeliveryCount   uint64
	AckPendingCount int
	PendingCount    uint64
}

// Config describes a Reader. With neither Handler nor Batch, the application
// calls Reader.Next.
type Config struct {
	Prefetch
	Priority Priority
	// TotalMsgs ends the reader after that many messages. Zero means no limit.
	TotalMsgs int
	// Expires is how long a pull waits at the server, and for a Batch, how long all
	// its pulls do. Zero takes only the messages that are ready.
	Expires time.Duration
	// Heartbeat is the interval of idle heartbeats. Zero disables their monitoring.
	Heartbeat time.Duration
	// MaxCheckAttempts limits consecutive failures to recreate an ordered consumer.
	// Zero means no limit.
	MaxCheckAttempts int
	Drain            DrainPolicy

	Handling
	Batch Batch
	// BatchContext, unless nil, ends a Batch with its error.
	BatchContext context.Context
	OnSilence    SilencePolicy
	// ReturnsProgress makes Next return ErrRecreated and ErrCaughtUp.
	ReturnsProgress bool

	Observer Observer
}

// Prefetch limits what a reader holds. Zero selects each default.
type Prefetch struct {
	// MaxMsgs fixes the number of unfinished messages, which otherwise adapts.
	MaxMsgs int
	// MaxBytes limits the bytes that wait in the queue, or all those of a Batch.
	// Unlike the default limit, it also excludes any larger message.
	MaxBytes int
	// A pull is sent only when the reader holds at most these amounts.
	ThresholdMsgs, ThresholdBytes int
	// MaxPullBytes limits each pull.
	MaxPullBytes int
}

// Priority is the part of a pull that priority groups add.
type Priority struct {
	Group         string `json:"group,omitempty"`
	MinPending    int    `json:"min_pending,omitempty"`
	MinAckPending int    `json:"min_ack_pending,omitempty"`
	Level         uint8  `json:"priority,omitempty"`
}

// Handling is how workers handle deliveries. Its functions may run user code.
type Handling struct {
	Handler func(context.Context, *Delivery) error
	Workers int
	// AutoAck settles each delivery by the result of Handler. The fields below need it.
	AutoAck bool
	// OrderBy, unless nil, returns a key whose deliveries are handled in order.
	OrderBy func(*Delivery) string
	// MaxExtension is how long the ack deadline is extended while Handler runs.
	MaxExtension time.Duration
	RetryBackoff timers.Backoff
	// IsPermanent reports whether an error of Handler rules out a retry.
	IsPermanent func(error) bool
	// StoreDeadLetter, unless nil, must succeed before a delivery is terminated.
	StoreDeadLetter func(context.Context, *Delivery, Failure) error
}

// Batch receives deliveries as they arrive, for an application that reads them
// from a channel. Its methods must not block, and Len may be called concurrently.
type Batch interface {
	Add(*Delivery)
	// Len is the number of deliveries that the application has not read.
	Len() int
	Close()
}

// SilencePolicy is how an unordered consumer's missed heartbeats are reported.
type SilencePolicy uint8

// The policies.
const (
	SilenceWarn   SilencePolicy = iota // to Observer.OnWarning
	SilenceReturn                      // by Next
	SilenceIgnore
)

// DrainPolicy is how a reader takes part in a drain of its connection.
type DrainPolicy uint8

// The policies.
const (
	DrainFinish DrainPolicy = iota // it drains, and the connection waits for that
	DrainIgnore                    // it runs until the handlers have finished
)

// Observer is told what the application must know. Its methods may be called
// under Reader.mu or concurrently, so they must not block or call the Reader.
type Observer interface {
	// OnNotice reports a routine event, such as a leader change.
	OnNotice(error)
	// OnWarning reports a problem after which the reader continues.
	OnWarning(error)
	// OnEnd reports, at most once, an end that the application did not ask for.
	OnEnd(error)
	// OnFailure reports a failed attempt to handle d.
	OnFailure(d *Delivery, f Failure)
	// OnAbandoned reports messages that were neither handled nor will be redelivered.
	OnAbandoned(streamSeqs []uint64)
}

// Stats is a snapshot of a Reader. Package jetstream documents the fields.
type Stats struct {
	Prefetched, InHandlers                                        int
	Acked, Nakked, Terminated, DeadLettered, Redelivered, Pending uint64
}
