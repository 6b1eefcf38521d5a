package jetstream

// DeliverPolicy is where in its stream a consumer starts.
type DeliverPolicy int

// The values of DeliverPolicy.
const (
	DeliverAllPolicy             DeliverPolicy = iota // the first message
	DeliverLastPolicy                                 // the latest message
	DeliverNewPolicy                                  // the next to be stored
	DeliverByStartSequencePolicy                      // OptStartSeq
	DeliverByStartTimePolicy                          // OptStartTime
	DeliverLastPerSubjectPolicy                       // the latest of each subject
)

var deliveries = enum[DeliverPolicy]{
	{"all", "all"},
	{"last", "last"},
	{"new", "new"},
	{"by_start_sequence", "by_start_sequence"},
	{"by_start_time", "by_start_time"},
	{"last_per_subject", "last_per_subject"},
}

// String returns the display name of v.
func (v DeliverPolicy) String() string { return deliveries.display(v) }

// MarshalText writes the server's name for the value.
func (v DeliverPolicy) MarshalText() ([]byte, error) { return deliveries.encode(v) }

// UnmarshalText reads the server's name for a value.
func (v *DeliverPolicy) UnmarshalText(text []byte) error { return deliveries.decode(v, text) }

// AckPolicy decides which messages an ack covers.
type AckPolicy int

// The values of AckPolicy.
const (
	AckExplicitPolicy AckPolicy = iota // its own
	AckAllPolicy                       // its own and all earlier ones
	AckNonePolicy                      // none is needed, and nothing is redelivered
	// AckFlowControlPolicy is for a push consumer that another stream sources from. It
	// needs nats-server 2.14.
	AckFlowControlPolicy
)

var acks = enum[AckPolicy]{{"explicit", "AckExplicit"}, {"all", "AckAll"}, {"none", "AckNone"}, {"flow_control", "AckFlowControl"}}

// String returns the display name of v.
func (v AckPolicy) String() string { return acks.display(v) }

// MarshalText writes the server's name for the value.
func (v AckPolicy) MarshalText() ([]byte, error) { return acks.encode(v) }

// UnmarshalText reads the server's name for a value.
func (v *AckPolicy) UnmarshalText(text []byte) error { return acks.decode(v, text) }

// ReplayPolicy is the pace at which stored messages are delivered.
type ReplayPolicy int

// The values of ReplayPolicy.
const (
	ReplayInstantPolicy  ReplayPolicy = iota // as fast as they are pulled
	ReplayOriginalPolicy                     // as they were published
)

var replays = enum[ReplayPolicy]{{"instant", "instant"}, {"original", "original"}}

// String returns the display name of v.
func (v ReplayPolicy) String() string { return replays.display(v) }

// MarshalText writes the server's name for the value.
func (v ReplayPolicy) MarshalText() ([]byte, error) { return replays.encode(v) }

// UnmarshalText reads the server's name for a value.
func (v *ReplayPolicy) UnmarshalText(text []byte) error { return replays.decode(v, text) }

// PriorityPolicy decides which of the clients that pull from a consumer is served.
type PriorityPolicy int

// The values of PriorityPolicy.
const (
	PriorityPolicyNone        PriorityPolicy = iota // each in turn
	PriorityPolicyPinned                            // one, until it stops pulling or is unpinned
	PriorityPolicyOverflow                          // those whose PullMinPending or PullMinAckPending is reached
	PriorityPolicyPrioritized                       // the one with the lowest PullPrioritized
)

var priorities = enum[PriorityPolicy]{
	{"none", "None"}, {"pinned_client", "Pinned"}, {"overflow", "Overflow"}, {"prioritized", "Prioritized"},
}

// String returns the display name of v.
func (v PriorityPolicy) String() string { return priorities.display(v) }

// MarshalText writes the server's name for the value.
func (v PriorityPolicy) MarshalText() ([]byte, error) { return priorities.encode(v) }

// UnmarshalText reads the server's name for a value.
func (v *PriorityPolicy) UnmarshalText(text []byte) error { return priorities.decode(v, text) }
