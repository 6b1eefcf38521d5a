package nats

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/mayfly-go/nats/internal/wire"
)

// Msg is a message. One that was received belongs to the application, which may
// keep it or any part of it, unless the subscription uses [Borrow].
type Msg struct {
	Subject string
	// Reply is the subject for a reply, or empty.
	Reply string
	// Header is nil if a received message has no headers.
	Header Header
	Data   []byte
	// Sub is the subscription that received it.
	Sub *Subscription
}

// NewMsg returns a message for subject with an empty Header.
func NewMsg(subject string) *Msg { return &Msg{Subject: subject, Header: Header{}} }

// Respond publishes data to m's reply subject.
func (m *Msg) Respond(data []byte) error {
	if err := m.checkRespond(); err != nil {
		return err
	}
	return m.Sub.nc.Publish(m.Reply, data)
}

// RespondWithContext is [Msg.Respond] by way of [Conn.PublishMsgWithContext], so
// that middleware can tie the reply to the handler's context.
func (m *Msg) RespondWithContext(ctx context.Context, data []byte) error {
	return m.RespondMsgWithContext(ctx, &Msg{Data: data})
}

// RespondMsg publishes response to m's reply subject, whatever its own Subject.
func (m *Msg) RespondMsg(response *Msg) error {
	return m.RespondMsgWithContext(context.Background(), response)
}

// RespondMsgWithContext is [Msg.RespondMsg] with the context of [Msg.RespondWithContext].
func (m *Msg) RespondMsgWithContext(ctx context.Context, response *Msg) error {
	switch err := m.checkRespond(); {
	case err != nil:
		return err
	case ctx == nil:
		return ErrInvalidContext
	case response == nil:
		return ErrInvalidMsg
	}
	return m.Sub.nc.publish(ctx, m.Reply, response.Reply, response.Header, response.Data)
}

func (m *Msg) checkRespond() error {
	switch {
	case m == nil || !m.Sub.isBound():
		return ErrMsgNotBound
	case m.Reply == "":
		return ErrMsgNoReply
	}
	return nil
}

// Clone returns a copy that shares no data or headers with m. It is how a
// handler keeps a borrowed message.
func (m *Msg) Clone() *Msg {
	if m == nil {
		return nil
	}
	clone := &Msg{strings.Clone(m.Subject), strings.Clone(m.Reply), maps.Clone(m.Header), bytes.Clone(m.Data), m.Sub}
	for name, values := range clone.Header {
		clone.Header[name] = slices.Clone(values)
	}
	return clone
}

// Equal reports whether two messages are the same in all but Sub.
func (m *Msg) Equal(other *Msg) bool {
	if m == nil || other == nil {
		return m == other
	}
	return m.Subject == other.Subject && m.Reply == other.Reply && bytes.Equal(m.Data, other.Data) &&
		maps.EqualFunc(m.Header, other.Header, slices.Equal)
}

// Size is the number of bytes in the subject, reply, encoded headers and data.
func (m *Msg) Size() int {
	block, _ := wire.AppendHeader(nil, m.Header) // Headers that cannot be encoded have no size.
	return len(m.Subject) + len(m.Reply) + len(block) + len(m.Data)
}

// Header holds a message's headers. Names are case-sensitive printable ASCII
// without a colon. When a message is published its values are trimmed, and line
// breaks in them become spaces. A status from the server appears as "Status"
// and "Description".
type Header map[string][]string

// Add appends value to those of key.
func (h Header) Add(key, value string) { h[key] = append(h[key], value) }

// Set makes value the only one of key.
func (h Header) Set(key, value string) { h[key] = []string{value} }

// Get returns the first value of key, or "".
func (h Header) Get(key string) string { return getFirstOr(h[key], "") }

// Values returns every value of key. The slice is not a copy.
func (h Header) Values(key string) []string { return h[key] }

// Del removes key.
func (h Header) Del(key string) { delete(h, key) }

// DecodeHeadersMsg decodes a header block, from "NATS/1.0" to its blank line.
func DecodeHeadersMsg(data []byte) (Header, error) {
	block := string(data)
	fieldCount := wire.CountHeaderFields(block)
	h := newHeader(fieldCount)
	if !wire.DecodeHeader(block, h, make([]string, fieldCount)) {
		return nil, ErrBadHeaderMsg
	}
	return h, nil
}
