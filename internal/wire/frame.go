// Package wire is the NATS client protocol as bytes: it parses what servers
// send, encodes what clients send, and holds the rules for subjects and
// headers. It has no connection state.
package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
)

// ErrMalformed is matched by every error that reports bytes which are not the
// NATS protocol.
var ErrMalformed = errors.New("nats: malformed frame from server")

// Op is the kind of a frame that a server sends.
type Op uint8

// The operations. OpMsg covers both MSG and HMSG.
const (
	OpMsg Op = iota + 1
	OpPing
	OpPong
	OpOK
	OpInfo
	OpErr
)

// Frame is one operation from a server. Its slices are borrowed from the
// Reader until the next Fill, unless Owned says otherwise.
type Frame struct {
	Op      Op
	SID     uint64
	Subject []byte
	Reply   []byte
	Header  []byte // the undecoded block; empty if there is none
	Data    []byte // a message's payload, INFO's JSON or -ERR's text
	// Owned means that Header and Data share a buffer which holds nothing
	// else, and which the caller may keep.
	Owned bool
}

// Size is the length of a message's header block and payload.
func (f *Frame) Size() int { return len(f.Header) + len(f.Data) }

// sizes are the lengths that a message's control line declares.
type sizes struct{ header, total int }

// parseLine parses a control line, less its CRLF, into f.
func parseLine(line []byte, f *Frame) (sizes, error) {
	if len(line) > 5 {
		if string(line[:4]) == "MSG " {
			return parseMsg(line[4:], false, f)
		}
		if string(line[:5]) == "HMSG " {
			return parseMsg(line[5:], true, f)
		}
	}
	end := indexBlank(line)
	is := func(name string) bool { return end == len(name) && bytes.EqualFold(line[:end], []byte(name)) }
	args := bytes.Trim(line[end:], " \t")
	switch {
	case is("PONG"):
		*f = Frame{Op: OpPong}
	case is("PING"):
		*f = Frame{Op: OpPing}
	case is("+OK"):
		*f = Frame{Op: OpOK}
	case is("INFO"):
		*f = Frame{Op: OpInfo, Data: args}
	case is("-ERR"):
		*f = Frame{Op: OpErr, Data: bytes.TrimSuffix(bytes.TrimPrefix(args, []byte("'")), []byte("'"))}
	case is("MSG"), is("HMSG"):
		return parseMsg(args, is("HMSG"), f)
	default:
		return sizes{}, newMalformedError("unknown operation", line)
	}
	return sizes{}, nil
}

// parseMsg parses "subject sid [reply] [header-size] size". It works inward from
// both ends, so that only a reply is left in the middle.
func parseMsg(args []byte, headers bool, f *Frame) (sizes, error) {
	var s sizes
	var end int
	s.total, end = parseSizeBefore(args, len(args))
	if headers {
		s.header, end = parseSizeBefore(args, end)
	}
	if s.header < 0 || s.total < s.header {
		return s, newMalformedError("impossible message size", args)
	}
	rest := args[:end]

	start := skipBlanks(rest, 0)
	end = start + indexBlank(rest[start:])
	f.Op, f.Subject = OpMsg, rest[start:end]

	const maxSIDDigits = 19
	var sid uint64
	start = skipBlanks(rest, end)
	for end = start; end < len(rest) && rest[end]-'0' <= 9; end++ {
		sid = sid*10 + uint64(rest[end]-'0')
	}
	if end == start || end-start > maxSIDDigits || end == len(rest) || !isBlank(rest[end]) {
		return s, newMalformedError("bad subscription id", args)
	}
	f.SID, f.Reply = sid, nil

	if start = skipBlanks(rest, end+1); start < len(rest) {
		end = start + indexBlank(rest[start:])
		f.Reply = rest[start:end]
		if skipBlanks(rest, end) < len(rest) {
			return s, newMalformedError("too many arguments", args)
		}
	}
	return s, nil
}

// parseSizeBefore parses the last argument in b[:end], and returns where it starts.
// The size is negative unless it is one to nine digits that follow a space or tab.
func parseSizeBefore(b []byte, end int) (size, start int) {
	const maxDigits = 9
	for end > 0 && isBlank(b[end-1]) {
		end--
	}
	start = end
	for scale := 1; start > 0 && b[start-1]-'0' <= 9; scale *= 10 {
		start--
		size += int(b[start]-'0') * scale
	}
	if start == end || end-start > maxDigits || start == 0 || !isBlank(b[start-1]) {
		return -1, 0
	}
	return size, start
}

// indexBlank returns the index of the first space or tab in b, or len(b).
func indexBlank(b []byte) int {
	i := 0
	for ; i+8 <= len(b); i += 8 {
		w := binary.LittleEndian.Uint64(b[i:])
		if low := (w - '!'*eachByte) &^ w & highBits; low != 0 {
			i += bits.TrailingZeros64(low) / 8
			break
		}
	}
	for i < len(b) && !isBlank(b[i]) {
		i++
	}
	return i
}

// skipBlanks returns the index of the first other byte of b from i on, or len(b).
func skipBlanks(b []byte, i int) int {
	for i < len(b) && isBlank(b[i]) {
		i++
	}
	return i
}

func newMalformedError(cause string, near []byte) error {
	return fmt.Errorf("%w: %s in %.64q", ErrMalformed, cause, near)
}
