package jetstream

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nats-io/nuid"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/wire"
	"github.com/mayfly-go/nats/internal/writer"
	"github.com/mayfly-go/nats/jetstream/internal/consume"
)

const (
	defaultOrderedInactiveThreshold = 5 * time.Minute
	// codeInactiveThresholdExcess rejects a threshold above the stream's ConsumerLimits.
	codeInactiveThresholdExcess ErrorCode = 10153
)

// OrderedConsumerConfig is an ordered consumer's settings. Its fields mean what
// they do in ConsumerConfig.
type OrderedConsumerConfig struct {
	FilterSubjects []string `json:"filter_subjects,omitempty"`
	// DeliverPolicy selects which of OptStartSeq and OptStartTime applies. With
	// DeliverAllPolicy, the first that is set does.
	DeliverPolicy DeliverPolicy `json:"deliver_policy"`
	OptStartSeq   uint64        `json:"opt_start_seq,omitempty"`
	OptStartTime  *time.Time    `json:"opt_start_time,omitempty"`
	ReplayPolicy  ReplayPolicy  `json:"replay_policy"`
	HeadersOnly   bool          `json:"headers_only,omitempty"`
	// InactiveThreshold is by default 5 minutes, or the stream's limit if that is lower.
	InactiveThreshold time.Duration     `json:"inactive_threshold,omitempty"`
	Metadata          map[string]string `json:"metadata,omitempty"`
	// MaxResetAttempts ends a reader after that many consecutive failures to
	// recreate the consumer. By default there is no limit.
	MaxResetAttempts int `json:"-"`
	// NamePrefix names its successive consumers on the server NamePrefix_1,
	// NamePrefix_2 and so on. By default it is random.
	NamePrefix string `json:"-"`
}

// orderedState is what an ordered consumer needs in order to recreate itself.
type orderedState struct {
	config           ConsumerConfig // read-only; without a name or a resume position
	maxResetAttempts int
	// usesDefaultThreshold means that defaultOrderedInactiveThreshold applies.
	usesDefaultThreshold atomic.Bool
	// firstCreated is when the server created the first consumer. A stream that
	// was created later is a different one.
	firstCreated atomic.Pointer[time.Time]
}

func (js *client) OrderedConsumer(ctx context.Context, stream string, cfg OrderedConsumerConfig) (Consumer, error) {
	c := js.newOrderedConsumer(pullKind, stream, &cfg)
	c.ordered.usesDefaultThreshold.Store(cfg.InactiveThreshold == 0)
	if err := c.recreate(ctx); err != nil {
		return nil, err
	}
	return c, nil
}

// newOrderedConsumer returns a consumer that does not exist on the server until recreate.
func (js *client) newOrderedConsumer(kind consumerKind, stream string, cfg *OrderedConsumerConfig) *consumer {
	c := js.newConsumer(kind, &ConsumerInfo{Stream: stream})
	c.ordered = &orderedState{config: cfg.toConsumerConfig(), maxResetAttempts: cfg.MaxResetAttempts}
	c.shared.Cursor = consume.NewCursor(cmp.Or(cfg.NamePrefix, nuid.Next()), func(name string) {
		if path, err := consumerPath(stream, name); err == nil {
			// If this fails, the server deletes it after its InactiveThreshold.
			_ = js.conn.Publish(&wire.Pub{Subject: js.prefix + "CONSUMER.DELETE." + path}, nil, &writer.PublishOptions{IgnoreLimit: true})
		}
	})
	return c
}

func (cfg *OrderedConsumerConfig) toConsumerConfig() ConsumerConfig {
	config := ConsumerConfig{
		DeliverPolicy: cfg.DeliverPolicy, ReplayPolicy: cfg.ReplayPolicy, HeadersOnly: cfg.HeadersOnly,
		Metadata: maps.Clone(cfg.Metadata), InactiveThreshold: cfg.InactiveThreshold,
		AckPolicy: AckNonePolicy, MaxDeliver: 1, MemoryStorage: true, Replicas: 1,
	}
	switch {
	case len(cfg.FilterSubjects) == 1:
		config.FilterSubject = cfg.FilterSubjects[0]
	case len(cfg.FilterSubjects) == 0 && cfg.DeliverPolicy == DeliverLastPerSubjectPolicy:
		config.FilterSubject = ">" // The server requires one.
	default:
		config.FilterSubjects = slices.Clone(cfg.FilterSubjects)
	}
	switch isAll := cfg.DeliverPolicy == DeliverAllPolicy; {
	case cfg.DeliverPolicy == DeliverByStartSequencePolicy, isAll && cfg.OptStartSeq > 0:
		config.DeliverPolicy, config.OptStartSeq = DeliverByStartSequencePolicy, cfg.OptStartSeq
	case cfg.DeliverPolicy == DeliverByStartTimePolicy, isAll && cfg.OptStartTime != nil:
		config.DeliverPolicy, config.OptStartTime = DeliverByStartTimePolicy, cfg.OptStartTime
	}
	return config
}

// recreate replaces an ordered consumer on the server with one that continues from its cursor.
func (c *consumer) recreate(ctx context.Context) error {
	for {
		config := c.prepareConfig()
		info, err := c.js.putConsumer(ctx, c.kind, c.CachedInfo().Stream, config, actionCreate)
		if errors.Is(err, ErrConsumerExists) || err == nil && info.Delivered.Consumer > 0 {
			c.shared.Cursor.Abandon(config.Name, false) // Another client used the same NamePrefix.
			continue
		}
		if hasErrorCode(err, codeInactiveThresholdExcess) && c.ordered.usesDefaultThreshold.Swap(false) {
			c.shared.Cursor.Abandon(config.Name, false)
			continue
		}
		_, isRejected := errors.AsType[*APIError](err)
		if err == nil {
			err = c.checkStreamIdentity(ctx, info)
		}
		if err != nil {
			c.shared.Cursor.Abandon(config.Name, !isRejected && !errors.Is(err, nats.ErrPermissionViolation))
			return err
		}
		if !c.shared.Cursor.Activate(config.Name, getFixedStart(info), func() { c.info.Store(info) }) {
			return ErrOrderedConsumerConcurrentRequests
		}
		return nil
	}
}

func (c *consumer) prepareConfig() ConsumerConfig {
	config := c.ordered.config
	var startSeq uint64
	if config.Name, startSeq = c.shared.Cursor.Prepare(); startSeq > 0 {
		config.DeliverPolicy, config.OptStartSeq, config.OptStartTime = DeliverByStartSequencePolicy, startSeq, nil
	}
	if c.ordered.usesDefaultThreshold.Load() {
		config.InactiveThreshold = defaultOrderedInactiveThreshold
	}
	if c.kind == pushKind {
		config.DeliverSubject = c.js.nc.NewInbox()
	}
	return config
}

// getFixedStart returns the start of a consumer whose policy would give a later
// start if it were applied again, or else zero.
func getFixedStart(info *ConsumerInfo) uint64 {
	if policy := info.Config.DeliverPolicy; policy == DeliverNewPolicy || policy == DeliverLastPolicy ||
		policy == DeliverLastPerSubjectPolicy && info.NumPending == 0 {
		return info.Delivered.Stream + 1
	}
	return 0
}

// checkStreamIdentity fails if the consumer in info is on a stream that has replaced the
// original one. A user who may not call STREAM.INFO gets no such check.
func (c *consumer) checkStreamIdentity(ctx context.Context, info *ConsumerInfo) error {
	if c.ordered.firstCreated.CompareAndSwap(nil, &info.Created) {
		return nil
	}
	stream, err := c.js.callAPI[struct{ Created time.Time }](ctx, "STREAM.INFO."+info.Stream, nil)
	switch {
	case errors.Is(err, nats.ErrPermissionViolation), errors.Is(err, nats.ErrNoResponders):
		return nil
	case err == nil && stream.Created.After(*c.ordered.firstCreated.Load()):
		return ErrStreamRecreated
	}
	return err
}
