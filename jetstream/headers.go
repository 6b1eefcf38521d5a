package jetstream

// Headers that a stream acts on. Each but MsgRollup has a PublishOpt.
const (
	MsgIDHeader                   = "Nats-Msg-Id"
	ExpectedStreamHeader          = "Nats-Expected-Stream"
	ExpectedLastSeqHeader         = "Nats-Expected-Last-Sequence"
	ExpectedLastSubjSeqHeader     = "Nats-Expected-Last-Subject-Sequence"
	ExpectedLastSubjSeqSubjHeader = "Nats-Expected-Last-Subject-Sequence-Subject"
	ExpectedLastMsgIDHeader       = "Nats-Expected-Last-Msg-Id"
	MsgTTLHeader                  = "Nats-TTL"
	// MsgRollup makes a message replace earlier ones, if the stream has AllowRollup.
	MsgRollup = "Nats-Rollup"
)

// The values of the MsgRollup header.
const (
	MsgRollupSubject = "sub" // replace those with the same subject
	MsgRollupAll     = "all" // replace the whole stream
)

// Headers that the server adds to a direct get response or a republished message.
const (
	StreamHeader       = "Nats-Stream"
	SubjectHeader      = "Nats-Subject"
	SequenceHeader     = "Nats-Sequence"
	LastSequenceHeader = "Nats-Last-Sequence"
	TimeStampHeaer     = "Nats-Time-Stamp" // The spelling is nats.go's.
)

// counterIncrementHeader adds to a counter, in a stream with AllowMsgCounter.
const counterIncrementHeader = "Nats-Incr"

// MarkerReasonHeader is on a marker that the server stores when it removes a
// subject's last message. Its value is MaxAge, Purge or Remove.
const MarkerReasonHeader = "Nats-Marker-Reason"
