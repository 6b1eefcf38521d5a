package jetstream

import (
	"slices"
	"time"
)

// StreamConfig is a stream's settings. A limit left at zero is no limit.
type StreamConfig struct {
	Name        string            `json:"name"`
	Description string            `json:"description,omitempty"`
	Metadata    map[string]string `json:"metadata,omitempty"`
	// Subjects are the filters whose messages are stored. The default is Name.
	Subjects []string `json:"subjects,omitempty"`

	Retention         RetentionPolicy `json:"retention"`
	MaxConsumers      int             `json:"max_consumers"`
	MaxMsgs           int64           `json:"max_msgs"`
	MaxBytes          int64           `json:"max_bytes"`
	MaxAge            time.Duration   `json:"max_age"`
	MaxMsgsPerSubject int64           `json:"max_msgs_per_subject"`
	MaxMsgSize        int32           `json:"max_msg_size,omitempty"`
	Discard           DiscardPolicy   `json:"discard"`
	// DiscardNewPerSubject extends DiscardNew to MaxMsgsPerSubject.
	DiscardNewPerSubject bool                 `json:"discard_new_per_subject,omitempty"`
	ConsumerLimits       StreamConsumerLimits `json:"consumer_limits,omitzero"`

	Storage     StorageType      `json:"storage"`
	Compression StoreCompression `json:"compression"`
	PersistMode PersistModeType  `json:"persist_mode,omitempty"`
	Replicas    int              `json:"num_replicas"` // 1 to 5; zero means 1
	Placement   *Placement       `json:"placement,omitempty"`

	// NoAck stops the stream from answering publishes, so only core publishes succeed.
	NoAck bool `json:"no_ack,omitempty"`
	// Duplicates is how long a message ID is remembered; by default 2 minutes.
	Duplicates time.Duration `json:"duplicate_window,omitempty"`
	// FirstSeq is the number of the first message.
	FirstSeq uint64 `json:"first_seq,omitempty"`

	// Mirror makes this a copy of one stream, with the same sequence numbers.
	Mirror *StreamSource `json:"mirror,omitempty"`
	// Sources are streams whose messages are added to this one.
	Sources []*StreamSource `json:"sources,omitempty"`
	// SubjectTransform renames messages before they are stored.
	SubjectTransform *SubjectTransformConfig `json:"subject_transform,omitempty"`
	RePublish        *RePublish              `json:"republish,omitempty"`

	// Sealed, which only an update can set, makes the stream permanently read-only.
	Sealed     bool `json:"sealed,omitempty"`
	DenyDelete bool `json:"deny_delete,omitempty"`
	DenyPurge  bool `json:"deny_purge,omitempty"`
	// AllowRollup enables the MsgRollup header.
	AllowRollup bool `json:"allow_rollup_hdrs,omitempty"`
	// AllowDirect lets any replica answer GetMsg: faster, and possibly stale.
	AllowDirect bool `json:"allow_direct"`
	// MirrorDirect lets this mirror answer such reads for its origin.
	MirrorDirect bool `json:"mirror_direct"`
	// AllowMsgTTL enables WithMsgTTL.
	AllowMsgTTL bool `json:"allow_msg_ttl,omitempty"`
	// SubjectDeleteMarkerTTL, if set, leaves a marker for this long when a
	// subject's last message expires.
	SubjectDeleteMarkerTTL time.Duration `json:"subject_delete_marker_ttl,omitempty"`
	// AllowMsgCounter makes each subject a counter, which a Nats-Incr header adds to.
	AllowMsgCounter bool `json:"allow_msg_counter,omitempty"`
	// AllowAtomicPublish accepts PublishAtomic.
	AllowAtomicPublish bool `json:"allow_atomic,omitempty"`
	// AllowMsgSchedules accepts schedules, such as WithScheduleAt. It also sets
	// AllowRollup, and cannot be disabled.
	AllowMsgSchedules bool `json:"allow_msg_schedules,omitempty"`
	// AllowBatchPublish accepts batches that share their acks.
	AllowBatchPublish bool `json:"allow_batched,omitempty"`

	// Template names the template that made the stream, on servers old enough
	// to have templates.
	Template string `json:"template_owner,omitempty"`
}

// StreamConsumerLimits are the defaults and upper limits for a stream's consumers.
type StreamConsumerLimits struct {
	InactiveThreshold time.Duration `json:"inactive_threshold,omitempty"`
	MaxAckPending     int           `json:"max_ack_pending,omitempty"`
}

// Placement restricts which servers may hold a stream.
type Placement struct {
	Cluster string   `json:"cluster"`
	Tags    []string `json:"tags,omitempty"`
}

// RePublish has stored messages that match Source published to Destination.
type RePublish struct {
	Source      string `json:"src,omitempty"`
	Destination string `json:"dest"`
	HeadersOnly bool   `json:"headers_only,omitempty"`
}

// SubjectTransformConfig renames subjects that match Source to Destination.
type SubjectTransformConfig struct {
	Source      string `json:"src"`
	Destination string `json:"dest"`
}

// StreamSource is a stream to copy from, and which of its messages to take.
type StreamSource struct {
	Name          string     `json:"name"`
	OptStartSeq   uint64     `json:"opt_start_seq,omitempty"`
	OptStartTime  *time.Time `json:"opt_start_time,omitempty"`
	FilterSubject string     `json:"filter_subject,omitempty"`
	// SubjectTransforms both select messages and rename them.
	SubjectTransforms []SubjectTransformConfig `json:"subject_transforms,omitempty"`
	External          *ExternalStream          `json:"external,omitempty"`
	// Consumer selects a durable consumer on the origin, instead of an ephemeral one.
	Consumer *StreamConsumerSource `json:"consumer,omitempty"`
	// Domain is short for an External in that domain. Set only one of them.
	Domain string `json:"-"`
}

// StreamConsumerSource is an existing push consumer, with AckFlowControlPolicy,
// through which a source or mirror reads its origin.
type StreamConsumerSource struct {
	Name           string `json:"name,omitempty"`
	DeliverSubject string `json:"deliver_subject,omitempty"`
}

// ExternalStream has the subject prefixes of a stream in another account or domain.
type ExternalStream struct {
	APIPrefix     string `json:"api"`
	DeliverPrefix string `json:"deliver"`
}

// normalize checks c and returns it in the server's form, without changing
// what it points to.
func (c StreamConfig) normalize() (StreamConfig, error) {
	if err := checkStreamName(c.Name); err != nil {
		return c, err
	}
	err := c.mapSources(func(s *StreamSource) error {
		switch {
		case s.Domain == "":
		case s.External != nil:
			return newOptionError("source %q has both Domain and External", s.Name)
		default:
			s.External = &ExternalStream{APIPrefix: formatDomainPrefix(s.Domain)}
		}
		return checkStreamName(s.Name)
	})
	return c, err
}

// mapSources replaces the mirror and each source with a copy, and calls edit on that.
func (c *StreamConfig) mapSources(edit func(*StreamSource) error) error {
	if c.Mirror != nil {
		c.Mirror = new(*c.Mirror)
		if err := edit(c.Mirror); err != nil {
			return err
		}
	}
	c.Sources = slices.Clone(c.Sources)
	for i, source := range c.Sources {
		if source == nil {
			return newOptionError("source %d is nil", i)
		}
		c.Sources[i] = new(*source)
		if err := edit(c.Sources[i]); err != nil {
			return err
		}
	}
	return nil
}
