package jetstream

import (
	"context"
	"time"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/jetstream/internal/consume"
)

// Msg is one delivery of a stored message. It is safe for concurrent use.
//
// Ack, DoubleAck, Nak and Term in their forms settle it, after which any of
// them, or InProgress, fails with ErrMsgAlreadyAckd. If the consumer takes no
// acks they send nothing. All but DoubleAck return before the server has received
// them; while the reader works through a backlog, an ack may take 5 ms to leave.
type Msg interface {
	Subject() string
	// Headers is nil if there are none. If they cannot be decoded it is nil too,
	// and the connection's ErrorHandler gets nats.ErrBadHeaderMsg.
	Headers() nats.Header
	Data() []byte
	// Reply is the ack subject.
	Reply() string
	// Metadata returns the message's position in its stream and consumer.
	Metadata() (*MsgMetadata, error)

	// Ack says that the message is handled. A lost ack means a redelivery. With
	// AckAllPolicy, Ack and Term are sent only once they cover no message that
	// failed or never arrived.
	Ack() error
	// DoubleAck is Ack that waits for the server to confirm it.
	DoubleAck(ctx context.Context) error
	// Nak asks for a redelivery now.
	Nak() error
	// NakWithDelay asks for a redelivery after delay.
	NakWithDelay(delay time.Duration) error
	// InProgress restarts the message's AckWait.
	InProgress() error
	// Term says never to redeliver the message.
	Term() error
	// TermWithReason is Term with a reason for the server's advisory.
	TermWithReason(reason string) error
}

// MsgMetadata is what a consumer says about a delivery.
type MsgMetadata struct {
	Sequence     SequencePair
	NumDelivered uint64    // 1 the first time
	NumPending   uint64    // messages that the consumer has not delivered yet
	Timestamp    time.Time // when the message was stored
	Stream       string
	Consumer     string
	Domain       string
}

// SequencePair numbers a delivery. A redelivery keeps Stream and has a new Consumer.
type SequencePair struct {
	Consumer uint64 `json:"consumer_seq"`
	Stream   uint64 `json:"stream_seq"`
}

// msg implements Msg.
type msg consume.Delivery

func (m *msg) delivery() *consume.Delivery { return (*consume.Delivery)(m) }

func (m *msg) Subject() string      { return m.Content.Subject }
func (m *msg) Reply() string        { return m.Content.Reply }
func (m *msg) Data() []byte         { return m.Content.Data }
func (m *msg) Headers() nats.Header { return m.delivery().Header() }

func (m *msg) Metadata() (*MsgMetadata, error) {
	meta, ok := parseMetadata(m.Reply())
	if !ok {
		return nil, ErrNotJSMessage
	}
	return &meta, nil
}

// meta is Metadata without an allocation, and zero where that fails.
func (m *msg) meta() MsgMetadata {
	meta, _ := parseMetadata(m.Reply())
	return meta
}

func parseMetadata(ackSubject string) (MsgMetadata, bool) {
	var meta consume.Metadata
	if !meta.Parse(ackSubject) {
		return MsgMetadata{}, false
	}
	return MsgMetadata{
		Sequence:     SequencePair{Consumer: meta.ConsumerSeq, Stream: meta.StreamSeq},
		NumDelivered: meta.DeliveryCount, NumPending: meta.PendingCount, Timestamp: time.Unix(0, int64(meta.UnixNanos)),
		Stream: meta.Stream, Consumer: meta.Consumer, Domain: meta.Domain,
	}, true
}

func (m *msg) Ack() error        { return toPublicError(m.delivery().Ack()) }
func (m *msg) Nak() error        { return m.NakWithDelay(0) }
func (m *msg) Term() error       { return m.TermWithReason("") }
func (m *msg) InProgress() error { return toPublicError(m.delivery().InProgress()) }

func (m *msg) NakWithDelay(delay time.Duration) error { return toPublicError(m.delivery().Nak(delay)) }

func (m *msg) TermWithReason(reason string) error { return toPublicError(m.delivery().Term(reason)) }

func (m *msg) DoubleAck(ctx context.Context) error {
	if ctx == nil {
		return nats.ErrInvalidContext
	}
	return toPublicError(m.delivery().AckSync(ctx))
}

// toNATSMsg returns m as key functions and middleware take it. It shares the bytes and headers of m.
func (m *msg) toNATSMsg() *nats.Msg {
	return &nats.Msg{Subject: m.Subject(), Reply: m.Reply(), Header: m.Headers(), Data: m.Data()}
}
