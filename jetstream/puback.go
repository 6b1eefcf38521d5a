package jetstream

import (
	"bytes"
	"encoding/json"

	"github.com/mayfly-go/nats/internal/wire"
)

// PubAck is a stream's confirmation that it has stored a message.
type PubAck struct {
	Stream   string `json:"stream"`
	Sequence uint64 `json:"seq"`
	// Duplicate means that the message's ID was stored before, at Sequence.
	Duplicate bool   `json:"duplicate,omitempty"`
	Domain    string `json:"domain,omitempty"`
	// Value is the new total, if the stream has AllowMsgCounter.
	Value string `json:"val,omitempty"`
}

// parsePublishReply is parsePubAck for a frame, which may be a status.
func parsePublishReply(reply *wire.Frame, previous *PubAck) (PubAck, error) {
	if wire.Status(reply.Header) == wire.StatusNoResponders {
		return PubAck{}, ErrNoStreamResponse
	}
	return parsePubAck(reply.Data, previous)
}

// parsePubAck parses the reply to a publish. The result shares equal strings
// with previous, and no memory with body.
func parsePubAck(body []byte, previous *PubAck) (PubAck, error) {
	if ack, ok := parsePlainAck(body, previous); ok {
		return ack, nil
	}
	return decodePubAck(body)
}

func decodePubAck(body []byte) (PubAck, error) {
	var response struct {
		PubAck
		Error *APIError `json:"error"`
	}
	switch err := json.Unmarshal(body, &response); {
	case err == nil && response.Error != nil:
		return PubAck{}, response.Error
	case err != nil || response.Stream == "":
		return PubAck{}, ErrInvalidJSAck
	}
	return response.PubAck, nil
}

// parsePlainAck reads an ack in the one layout that servers give a new message,
// which is nearly every ack, without reflection. See BenchmarkParsePubAck.
func parsePlainAck(body []byte, previous *PubAck) (ack PubAck, ok bool) {
	rest, ok := bytes.CutPrefix(body, []byte(`{"stream":"`))
	if !ok {
		return ack, false
	}
	ack.Stream, rest = cutPlainString(rest, previous.Stream)
	if after, found := bytes.CutPrefix(rest, []byte(`","domain":"`)); found {
		ack.Domain, rest = cutPlainString(after, previous.Domain)
	}
	if rest, ok = bytes.CutPrefix(rest, []byte(`","seq":`)); !ok {
		return ack, false
	}
	digits, closed := bytes.CutSuffix(rest, []byte("}"))
	ack.Sequence, ok = parseDecimal(digits)
	return ack, ok && closed && digits[0] != '0' && ack.Stream != ""
}

// cutPlainString returns the prefix of b that needs no unescaping in JSON. It
// returns previous instead of allocating an equal string.
func cutPlainString(b []byte, previous string) (s string, rest []byte) {
	end := 0
	for end < len(b) && b[end]-' ' <= '~'-' ' && b[end] != '"' && b[end] != '\\' {
		end++
	}
	if string(b[:end]) == previous {
		return previous, b[end:]
	}
	return string(b[:end]), b[end:]
}

// parseDecimal reads one to nineteen digits, which cannot overflow.
func parseDecimal[T string | []byte](digits T) (n uint64, ok bool) {
	for i := range len(digits) {
		digit := digits[i] - '0'
		if digit > 9 {
			return 0, false
		}
		n = n*10 + uint64(digit)
	}
	return n, len(digits) > 0 && len(digits) <= 19
}
