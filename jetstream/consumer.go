package jetstream

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/jetstream/internal/consume"
)

// Consumer is a handle on a pull consumer. It is safe for concurrent use. Each way
// of reading it continues through reconnects, restarts and leader changes, and
// none drops a message as a slow consumer.
//
// Messages that wait in the client do not expire while the application keeps
// taking them. A reader uses the settings in CachedInfo when it starts.
type Consumer interface {
	// Handle calls h for each message, and acks it if h returns nil. If h fails or
	// panics, the message is retried, and the connection's ErrorHandler gets a
	// [*HandlerError]. The ack deadline is extended while h runs. Ctx ends when the
	// connection closes, and on Stop if the server can redeliver the message.
	//
	// It takes nats.Workers, nats.OrderBy, [MaxExtension], [RetryBackoff],
	// [DeadLetter] and every [PullConsumeOpt]. With OrderBy, a failed message is
	// retried in this process, before later messages of its key.
	Handle(h func(ctx context.Context, m Msg) error, opts ...nats.HandleOption) (ConsumeContext, error)
	// Consume calls handler for one message at a time. The handler acks it.
	Consume(handler MessageHandler, opts ...PullConsumeOpt) (ConsumeContext, error)
	// Messages is Consume as an iterator.
	Messages(opts ...PullMessagesOpt) (MessagesContext, error)

	// Fetch asks for up to batch messages, and returns at once. The batch ends
	// when it is full or its wait, by default 30 seconds, is over.
	Fetch(batch int, opts ...FetchOpt) (MessageBatch, error)
	// FetchBytes is Fetch for as many messages as fit in maxBytes, counting their
	// subjects, ack subjects and headers. With DeliverLastPerSubjectPolicy the count
	// is an estimate, since the server would skip a message that does not fit.
	FetchBytes(maxBytes int, opts ...FetchOpt) (MessageBatch, error)
	// FetchNoWait is Fetch for only the messages that are ready now.
	FetchNoWait(batch int) (MessageBatch, error)
	// Next waits for one message, and returns nats.ErrTimeout if none arrives.
	Next(opts ...FetchOpt) (Msg, error)

	// Info asks the server for the consumer's settings and state.
	Info(ctx context.Context) (*ConsumerInfo, error)
	// CachedInfo is the latest ConsumerInfo that this handle has received.
	CachedInfo() *ConsumerInfo
}

// consumer implements Consumer, and underlies push and ordered consumers.
type consumer struct {
	js      *client
	kind    consumerKind
	info    atomic.Pointer[ConsumerInfo]
	shared  consume.Consumer
	ordered *orderedState // nil unless it is an ordered consumer
}

func (js *client) newConsumer(kind consumerKind, info *ConsumerInfo) *consumer {
	c := &consumer{js: js, kind: kind}
	c.shared.Conn, c.shared.API = js.conn, (*consumerAPI)(c)
	c.info.Store(info)
	return c
}

func (js *client) newPullConsumer(info *ConsumerInfo, err error) (Consumer, error) {
	if err != nil {
		return nil, err
	}
	return js.newConsumer(pullKind, info), nil
}

func (js *client) CreateConsumer(ctx context.Context, stream string, cfg ConsumerConfig) (Consumer, error) {
	return js.newPullConsumer(js.putConsumer(ctx, pullKind, stream, cfg, actionCreate))
}

func (js *client) UpdateConsumer(ctx context.Context, stream string, cfg ConsumerConfig) (Consumer, error) {
	return js.newPullConsumer(js.putConsumer(ctx, pullKind, stream, cfg, actionUpdate))
}

func (js *client) CreateOrUpdateConsumer(ctx context.Context, stream string, cfg ConsumerConfig) (Consumer, error) {
	return js.newPullConsumer(js.putConsumer(ctx, pullKind, stream, cfg, actionEither))
}

func (js *client) Consumer(ctx context.Context, stream, name string) (Consumer, error) {
	return js.newPullConsumer(js.getConsumerInfo(ctx, pullKind, stream, name))
}

func (c *consumer) CachedInfo() *ConsumerInfo { return c.info.Load() }

func (c *consumer) Info(ctx context.Context) (*ConsumerInfo, error) {
	if c.ordered != nil && c.shared.Cursor.IsDormant() {
		if err := c.recreate(ctx); err != nil {
			return nil, err
		}
		return c.CachedInfo(), nil
	}
	cached := c.CachedInfo()
	info, err := c.js.getConsumerInfo(ctx, c.kind, cached.Stream, cached.Name)
	if err == nil {
		c.info.CompareAndSwap(cached, info) // An ordered consumer may have a new name by now.
	}
	return info, err
}

// consumerAPI is a consumer as package consume sees it.
type consumerAPI consumer

func (c *consumerAPI) NewInbox() string { return c.js.nc.NewInbox() }

func (c *consumerAPI) Settings() consume.Settings {
	const defaultMaxPayload, defaultPinnedTTL = 1 << 20, 2 * time.Minute
	info := c.info.Load()
	config := &info.Config
	s := consume.Settings{
		Stream: info.Stream, Name: info.Name, MaxPayload: max(int(c.js.nc.MaxPayload()), defaultMaxPayload),
		IsAckAll:   config.AckPolicy == AckAllPolicy,
		MaxDeliver: config.MaxDeliver, MaxAckPending: config.MaxAckPending,
		IsPaced:          config.ReplayPolicy == ReplayOriginalPolicy || config.RateLimit > 0,
		IsLastPerSubject: config.DeliverPolicy == DeliverLastPerSubjectPolicy,

		PullSubject: c.js.prefix + "CONSUMER.MSG.NEXT." + info.Stream + "." + info.Name,
		MaxPullMsgs: config.MaxRequestBatch, MaxPullBytes: config.MaxRequestMaxBytes, MaxPullExpires: config.MaxRequestExpires,
		DeliverSubject: config.DeliverSubject, DeliverGroup: config.DeliverGroup,

		AckFloorSeq: info.AckFloor.Stream, DeliveryCount: info.Delivered.Consumer,
		AckPendingCount: info.NumAckPending, PendingCount: info.NumPending,
	}
	if config.AckPolicy != AckNonePolicy {
		waits := append([]time.Duration{config.AckWait}, config.BackOff...)
		s.MinAckWait, s.MaxAckWait = slices.Min(waits), slices.Max(waits)
	}
	if config.PriorityPolicy == PriorityPolicyPinned {
		if s.PinTimeout = config.PinnedTTL; s.PinTimeout <= 0 {
			s.PinTimeout = defaultPinnedTTL
		}
	}
	return s
}

func (c *consumerAPI) Check(ctx context.Context) (result consume.CheckResult, err error) {
	if c.ordered != nil {
		err = (*consumer)(c).recreate(ctx)
	} else {
		_, err = (*consumer)(c).Info(ctx)
	}
	switch {
	case err == nil:
		return consume.CheckPassed, nil
	case errors.Is(err, ErrConsumerNotFound), errors.Is(err, ErrStreamNotFound):
		return consume.CheckNotFound, err
	case err == ErrNotPullConsumer, err == ErrNotPushConsumer, err == ErrStreamRecreated,
		c.ordered != nil && errors.Is(err, nats.ErrPermissionViolation):
		return consume.CheckFatal, err
	}
	return consume.CheckFailed, err
}

func (c *consumerAPI) Request(ctx context.Context, subject string, body []byte) error {
	ctx, cancel := c.js.withDefaultTimeout(ctx)
	defer cancel()
	_, err := c.js.nc.RequestWithContext(ctx, subject, body)
	return err
}

func (c *consumerAPI) GetAckState(ctx context.Context) (floorSeq uint64, pendingCount int, err error) {
	info, err := (*consumer)(c).Info(ctx)
	if err != nil {
		return 0, 0, err
	}
	return info.AckFloor.Stream, info.NumAckPending, nil
}
