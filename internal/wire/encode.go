package wire

import (
	"bytes"
	"encoding/binary"
	"strconv"
)

// Frames without arguments.
const (
	Ping = "PING\r\n"
	Pong = "PONG\r\n"
	CRLF = "\r\n"
)

// MaxCount is the largest size or count that the protocol can carry.
const MaxCount = 999_999_999

// TokenLen is the length of a request's token within its reply subject.
const TokenLen = 8

// Pub is a message to publish, less its header block. The block is passed
// separately so that it can stay on the caller's stack.
type Pub struct {
	Subject string
	Reply   string
	// Token, unless zero, is TokenLen more bytes of the reply subject, in
	// little-endian order. It saves building a string for each request.
	Token uint64
	Data  []byte
}

// pubOverhead bounds what a publish frame adds to its subject, reply and body.
const pubOverhead = len("HPUB   999999999 999999999\r\n\r\n") + TokenLen

// MaxLen is an upper bound on the length of p's frame.
func (p *Pub) MaxLen(header []byte) int {
	return len(p.Subject) + len(p.Reply) + len(header) + len(p.Data) + pubOverhead
}

// Len is the exact length of p's frame. It is slower than MaxLen.
func (p *Pub) Len(header []byte) int { return len(p.AppendHead(nil, header)) + len(p.Data) + len(CRLF) }

// ArgsFit reports whether p's control line has at most limit bytes of
// arguments, which is how servers measure it.
func (p *Pub) ArgsFit(header []byte, limit int) bool {
	return len(p.Subject)+len(p.Reply)+pubOverhead <= limit || p.argsLen(header) <= limit
}

func (p *Pub) argsLen(header []byte) int {
	head := p.AppendHead(nil, header)
	return bytes.IndexByte(head, '\r') - bytes.IndexByte(head, ' ') - 1
}

// AppendHead appends all of p's frame that precedes its data. The data and
// CRLF complete it.
func (p *Pub) AppendHead(dst, header []byte) []byte {
	if len(header) > 0 {
		dst = append(dst, 'H')
	}
	dst = append(dst, "PUB "...)
	dst = append(dst, p.Subject...)
	if p.Reply != "" {
		dst = append(dst, ' ')
		dst = append(dst, p.Reply...)
		if p.Token != 0 {
			dst = binary.LittleEndian.AppendUint64(dst, p.Token)
		}
	}
	if len(header) == 0 {
		return append(appendSize(dst, len(p.Data)), CRLF...)
	}
	dst = appendSize(appendSize(dst, len(header)), len(header)+len(p.Data))
	return append(append(dst, CRLF...), header...)
}

// appendSize appends a space and n.
func appendSize(dst []byte, n int) []byte {
	switch u := uint(n); {
	case u < 10:
		return append(dst, ' ', '0'+byte(u))
	case u < 100:
		return append(dst, ' ', '0'+byte(u/10), '0'+byte(u%10))
	case u < 1000:
		return append(dst, ' ', '0'+byte(u/100), '0'+byte(u/10%10), '0'+byte(u%10))
	}
	return strconv.AppendInt(append(dst, ' '), int64(n), 10)
}

// Sub is a subscription as the server knows it.
type Sub struct {
	Subject string
	Queue   string
	SID     uint64
	// Max, unless zero, makes the server end it after that many messages.
	Max int
}

// ArgsLen is the length of the arguments on s's control line.
func (s Sub) ArgsLen() int {
	var digits [20]byte
	n := len(s.Subject) + 1 + len(strconv.AppendUint(digits[:0], s.SID, 10))
	if s.Queue != "" {
		n += len(s.Queue) + 1
	}
	return n
}

// Append appends the frames that start s.
func (s Sub) Append(dst []byte) []byte {
	dst = append(append(append(dst, "SUB "...), s.Subject...), ' ')
	if s.Queue != "" {
		dst = append(append(dst, s.Queue...), ' ')
	}
	dst = append(strconv.AppendUint(dst, s.SID, 10), CRLF...)
	if s.Max > 0 {
		dst = AppendUnsub(dst, s.SID, s.Max)
	}
	return dst
}

// AppendUnsub appends a frame that ends a subscription: now if maxMsgs is zero,
// otherwise once it has had that many messages in total.
func AppendUnsub(dst []byte, sid uint64, maxMsgs int) []byte {
	dst = strconv.AppendUint(append(dst, "UNSUB "...), sid, 10)
	if maxMsgs > 0 {
		dst = appendSize(dst, maxMsgs)
	}
	return append(dst, CRLF...)
}

// FrameInfo describes a frame that this package encoded.
type FrameInfo struct {
	Len        int  // of the whole frame
	IsPublish  bool // it is PUB or HPUB
	HasHeaders bool // it is HPUB
	BodyLen    int  // the length of its header block and data
}

// MeasureFrame describes the first of the complete frames in b, which must come from
// this package's encoders.
func MeasureFrame(b []byte) FrameInfo {
	line := b[:bytes.IndexByte(b, '\r')]
	e := FrameInfo{Len: len(line) + len(CRLF), HasHeaders: line[0] == 'H'}
	if e.HasHeaders || bytes.HasPrefix(line, []byte("PUB")) {
		e.IsPublish = true
		e.BodyLen, _ = parseSizeBefore(line, len(line))
		e.Len += e.BodyLen + len(CRLF)
	}
	return e
}

// ParseReply returns the reply subject of a PUB or HPUB frame from this package's
// encoders, or nil if it has none.
func ParseReply(frame []byte) []byte {
	args := frame[bytes.IndexByte(frame, ' ')+1 : bytes.IndexByte(frame, '\r')]
	_, end := parseSizeBefore(args, len(args))
	if frame[0] == 'H' {
		_, end = parseSizeBefore(args, end)
	}
	_, reply, _ := bytes.Cut(args[:end-1], []byte(" "))
	return reply
}

// ParseToken returns the token that ends a reply subject, or zero.
func ParseToken(subject []byte) uint64 {
	if len(subject) <= TokenLen || subject[len(subject)-TokenLen-1] != '.' {
		return 0
	}
	return binary.LittleEndian.Uint64(subject[len(subject)-TokenLen:])
}
