package jetstream

import "time"

// ConsumerConfig is a consumer's settings. Zero selects the server's default.
type ConsumerConfig struct {
	// Name is generated if it and Durable are empty.
	Name string `json:"name,omitempty"`
	// Durable names a consumer that outlives its readers. If Name is set too,
	// they must be equal.
	Durable     string            `json:"durable_name,omitempty"`
	Description string            `json:"description,omitempty"`
	Metadata    map[string]string `json:"metadata,omitempty"`

	DeliverPolicy DeliverPolicy `json:"deliver_policy"`
	OptStartSeq   uint64        `json:"opt_start_seq,omitempty"`
	OptStartTime  *time.Time    `json:"opt_start_time,omitempty"`
	ReplayPolicy  ReplayPolicy  `json:"replay_policy"`
	// FilterSubject and FilterSubjects select messages. Set at most one.
	FilterSubject  string   `json:"filter_subject,omitempty"`
	FilterSubjects []string `json:"filter_subjects,omitempty"`
	// HeadersOnly replaces each payload with a Nats-Msg-Size header.
	HeadersOnly bool `json:"headers_only,omitempty"`

	AckPolicy AckPolicy `json:"ack_policy"`
	// AckWait is how long a message may go unacked before it is redelivered; by
	// default 30 seconds.
	AckWait time.Duration `json:"ack_wait,omitempty"`
	// BackOff replaces AckWait with a wait for each delivery. The last repeats.
	BackOff []time.Duration `json:"backoff,omitempty"`
	// MaxDeliver is how often one message may be delivered; by default, any number.
	MaxDeliver int `json:"max_deliver,omitempty"`
	// MaxAckPending is how many messages may be unacked among all readers; by
	// default 1,000, and any number if -1.
	MaxAckPending int `json:"max_ack_pending,omitempty"`
	// SampleFrequency is the share of acks that raise a metric, such as "10%".
	SampleFrequency string `json:"sample_freq,omitempty"`

	// MaxWaiting is how many pulls may wait at once; by default 512.
	MaxWaiting int `json:"max_waiting,omitempty"`
	// MaxRequestBatch, MaxRequestExpires and MaxRequestMaxBytes limit one pull.
	// A Fetch beyond the first two fails; other readers stay within them.
	MaxRequestBatch    int           `json:"max_batch,omitempty"`
	MaxRequestExpires  time.Duration `json:"max_expires,omitempty"`
	MaxRequestMaxBytes int           `json:"max_bytes,omitempty"`

	// InactiveThreshold deletes the consumer after so long without a reader; by
	// default 5 seconds, or never if it is durable.
	InactiveThreshold time.Duration `json:"inactive_threshold,omitempty"`
	// Replicas is by default the stream's.
	Replicas int `json:"num_replicas"`
	// MemoryStorage keeps the consumer's state off the disk.
	MemoryStorage bool `json:"mem_storage,omitempty"`
	// PauseUntil creates the consumer paused.
	PauseUntil *time.Time `json:"pause_until,omitempty"`

	// PriorityPolicy and PriorityGroups require each other, and nats-server 2.11
	// (2.12 for PriorityPolicyPrioritized). The server supports one group.
	PriorityPolicy PriorityPolicy `json:"priority_policy,omitzero"`
	PriorityGroups []string       `json:"priority_groups,omitempty"`
	// PinnedTTL is how long a pinned client keeps the pin without pulling; by default 2 minutes.
	PinnedTTL time.Duration `json:"priority_timeout,omitempty"`

	// DeliverSubject makes it a push consumer, to which the remaining fields apply.
	DeliverSubject string `json:"deliver_subject,omitempty"`
	// DeliverGroup is a queue group, whose members share the messages.
	DeliverGroup string `json:"deliver_group,omitempty"`
	// FlowControl makes the server wait for a slow reader. It needs IdleHeartbeat.
	FlowControl bool `json:"flow_control,omitempty"`
	// IdleHeartbeat is the interval at which an idle consumer shows that it exists.
	IdleHeartbeat time.Duration `json:"idle_heartbeat,omitempty"`
	// RateLimit is in bits per second.
	RateLimit uint64 `json:"rate_limit_bps,omitempty"`
}

// ConsumerInfo is a consumer's settings and state at TimeStamp.
type ConsumerInfo struct {
	Stream  string         `json:"stream_name"`
	Name    string         `json:"name"`
	Created time.Time      `json:"created"`
	Config  ConsumerConfig `json:"config"`
	// Delivered is the latest delivery, and AckFloor the one up to which all are acked.
	Delivered      SequenceInfo  `json:"delivered"`
	AckFloor       SequenceInfo  `json:"ack_floor"`
	NumAckPending  int           `json:"num_ack_pending"` // delivered and not acked
	NumRedelivered int           `json:"num_redelivered"` // of those, more than once
	NumWaiting     int           `json:"num_waiting"`     // pulls
	NumPending     uint64        `json:"num_pending"`     // not yet delivered
	Cluster        *ClusterInfo  `json:"cluster,omitempty"`
	Paused         bool          `json:"paused,omitempty"`
	PauseRemaining time.Duration `json:"pause_remaining,omitempty"`
	TimeStamp      time.Time     `json:"ts"`
	// PushBound means that a push consumer has a subscriber.
	PushBound      bool                 `json:"push_bound,omitempty"`
	PriorityGroups []PriorityGroupState `json:"priority_groups,omitempty"`
}

// PriorityGroupState says which client a priority group has pinned, and since when.
type PriorityGroupState struct {
	Group          string    `json:"group"`
	PinnedClientID string    `json:"pinned_client_id,omitempty"`
	PinnedTS       time.Time `json:"pinned_ts,omitzero"`
}

// ConsumerResetResponse is a consumer's state after a reset.
type ConsumerResetResponse struct {
	*ConsumerInfo
	ResetSeq uint64 `json:"reset_seq"` // the stream sequence at which delivery resumes
}

// SequenceInfo is a position in a consumer, and when it last moved.
type SequenceInfo struct {
	Consumer uint64     `json:"consumer_seq"`
	Stream   uint64     `json:"stream_seq"`
	Last     *time.Time `json:"last_active,omitempty"`
}

// ConsumerPauseResponse is a consumer's state after a pause or a resume.
type ConsumerPauseResponse struct {
	Paused         bool          `json:"paused"`
	PauseUntil     time.Time     `json:"pause_until"`
	PauseRemaining time.Duration `json:"pause_remaining,omitempty"`
}

// getRequiredLevel returns the API level that c needs, and the setting that needs it.
func (c *ConsumerConfig) getRequiredLevel() (level apiLevel, feature string) {
	switch {
	case c.AckPolicy == AckFlowControlPolicy:
		return apiLevel214, "AckFlowControlPolicy"
	case c.PriorityPolicy == PriorityPolicyPrioritized:
		return apiLevel212, "PriorityPolicyPrioritized"
	case c.PriorityPolicy != PriorityPolicyNone || len(c.PriorityGroups) > 0 || c.PinnedTTL != 0:
		return apiLevel211, "PriorityGroups"
	case c.PauseUntil != nil && !c.PauseUntil.IsZero():
		return apiLevel211, "PauseUntil"
	}
	return 0, ""
}
