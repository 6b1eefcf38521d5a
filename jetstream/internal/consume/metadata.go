package consume

import "strings"

// Metadata is what an ack subject says about a delivery.
type Metadata struct {
	Position
	DeliveryCount uint64 // 1 the first time
	PendingCount  uint64
	UnixNanos     uint64 // when the message was stored

	Domain, Stream, Consumer string
}

// Parse fills m from an ack subject, and reports whether it is one:
//
//	$JS.ACK.[domain.account.]stream.consumer.deliveries.streamSeq.consumerSeq.time.pending
//
// The longer form may have further tokens at its end.
func (m *Metadata) Parse(subject string) bool {
	const shortTokenCount, longTokenCount = 7, 9
	rest, ok := strings.CutPrefix(subject, ackPrefix)
	tokenCount := strings.Count(rest, ".") + 1
	if !ok || tokenCount != shortTokenCount && tokenCount < longTokenCount {
		return false
	}
	if tokenCount >= longTokenCount {
		if m.Domain, rest = cutToken(rest); m.Domain == "_" {
			m.Domain = ""
		}
		_, rest = cutToken(rest)
	}
	m.Stream, rest = cutToken(rest)
	m.Consumer, rest = cutToken(rest)
	for _, field := range [...]*uint64{&m.DeliveryCount, &m.StreamSeq, &m.ConsumerSeq, &m.UnixNanos, &m.PendingCount} {
		if *field, rest, ok = cutNumber(rest); !ok {
			return false
		}
	}
	return true
}

const ackPrefix = "$JS.ACK."

func cutToken(s string) (token, rest string) {
	if i := strings.IndexByte(s, '.'); i >= 0 {
		return s[:i], s[i+1:]
	}
	return s, ""
}

// cutNumber parses a leading token of 1 to 19 digits, which cannot overflow.
func cutNumber(s string) (n uint64, rest string, ok bool) {
	i := 0
	for ; i < len(s) && s[i]-'0' <= 9; i++ {
		n = n*10 + uint64(s[i]-'0')
	}
	if ok = i > 0 && i <= 19; i == len(s) {
		return n, "", ok
	}
	return n, s[i+1:], ok && s[i] == '.'
}
