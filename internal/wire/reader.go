package wire

import (
	"bytes"
	"io"
)

// MaxLine is the longest control line accepted from a server.
const MaxLine = 1 << 20

const (
	minBufferSize = 4 << 10
	maxBufferSize = 1 << 20 // exceeded only to hold a long control line
	// A body larger than this is read straight into a buffer of its own.
	largeBodySize = 128 << 10
	// The buffer halves after this many reads in a row that barely use it.
	smallReadsToShrink = 64
)

// Reader splits a server's byte stream into frames. Call Next until it returns
// false, then Fill, and repeat: the caller thereby learns where each read ends. A
// Reader is for one goroutine.
type Reader struct {
	// MaxPreallocation is the largest body for which memory is allocated at once. A
	// larger one gets memory only as its bytes arrive.
	MaxPreallocation int

	src            io.Reader
	err            error // the first failure; final
	buf            []byte
	start, end     int // buf[start:end] is unparsed
	scannedBytes   int // that much of it is known to hold no line feed
	neededBytes    int // the frame at start is incomplete below this length
	smallReadCount int // reads in a row that barely used buf

	large      []byte // the body being read into its own buffer, or nil
	largeSizes sizes
	largeFrame Frame
}

// NewReader returns a Reader of src.
func NewReader(src io.Reader) *Reader {
	return &Reader{src: src, buf: make([]byte, minBufferSize)}
}

// Buffered is the number of bytes read but not yet parsed.
func (r *Reader) Buffered() int { return r.end - r.start }

// Next parses the next frame into f. It never reads: it returns false when it
// needs more bytes or has found a malformed frame, which Fill then reports.
func (r *Reader) Next(f *Frame) bool {
	if r.err != nil {
		return false
	}
	if r.large != nil {
		return r.nextLarge(f)
	}
	b := r.buf[r.start:r.end]
	if len(b) < r.neededBytes {
		return false
	}
	eol := bytes.IndexByte(b[r.scannedBytes:], '\n')
	if eol < 0 {
		eol, r.scannedBytes = len(b), len(b)
	} else {
		eol, r.scannedBytes = eol+r.scannedBytes, 0
	}
	switch {
	case eol > MaxLine+1:
		return r.fail(newMalformedError("line over 1 MiB", b))
	case eol == len(b):
		return false
	case eol == 0 || b[eol-1] != '\r':
		return r.fail(newMalformedError("line without CRLF", b[:eol]))
	}

	s, err := parseLine(b[:eol-1], f)
	if err != nil {
		return r.fail(err)
	}
	length := eol + 1
	if f.Op == OpMsg {
		body := b[length:]
		length += s.total + len(CRLF)
		if len(b) < length {
			r.prepareForBody(f, s, body, length)
			return false
		}
		if !startsWithCRLF(body[s.total:]) {
			return r.failUnterminated(f)
		}
		f.Header, f.Data, f.Owned = body[:s.header], body[s.header:s.total], false
	}
	r.start += length
	r.neededBytes = 0
	return true
}

// prepareForBody prepares for the rest of a frame of which only part of the body is here.
func (r *Reader) prepareForBody(f *Frame, s sizes, part []byte, frameLen int) {
	if s.total <= largeBodySize || len(part) >= s.total {
		r.neededBytes = frameLen
		return
	}
	r.largeSizes = s
	r.largeFrame = Frame{Op: OpMsg, SID: f.SID, Subject: bytes.Clone(f.Subject), Reply: bytes.Clone(f.Reply), Owned: true}
	r.large = append(make([]byte, 0, min(s.total, max(r.MaxPreallocation, 2*len(part), minBufferSize))), part...)
	r.start, r.neededBytes = r.end, 0
}

func (r *Reader) nextLarge(f *Frame) bool {
	s := r.largeSizes
	if len(r.large) < s.total || r.Buffered() < len(CRLF) {
		return false
	}
	*f = r.largeFrame
	if !startsWithCRLF(r.buf[r.start:]) {
		return r.failUnterminated(f)
	}
	f.Header, f.Data = r.large[:s.header], r.large[s.header:]
	r.start += len(CRLF)
	r.large, r.largeFrame = nil, Frame{}
	return true
}

func startsWithCRLF(b []byte) bool { return string(b[:len(CRLF)]) == CRLF }

func (r *Reader) failUnterminated(f *Frame) bool {
	return r.fail(newMalformedError("missing CRLF after the body of the message", f.Subject))
}

func (r *Reader) fail(err error) bool {
	r.err = err
	return false
}

// Fill blocks for one read, and invalidates the bytes of earlier frames. Once
// it has returned an error it always does.
func (r *Reader) Fill() error {
	if r.err != nil {
		return r.err
	}
	var n int
	var err error
	if readBytes, totalBytes := len(r.large), r.largeSizes.total; r.large != nil && readBytes < totalBytes {
		if readBytes == cap(r.large) {
			r.large = append(make([]byte, 0, min(totalBytes, 2*readBytes)), r.large...)
		}
		n, err = r.src.Read(r.large[readBytes:cap(r.large)])
		r.large = r.large[:readBytes+n]
	} else {
		r.prepareBuffer()
		n, err = r.src.Read(r.buf[r.end:])
		r.end += n
	}
	if n == 0 { // An error that came with bytes comes again on the next read.
		r.err = err
	}
	return r.err
}

// prepareBuffer moves unparsed bytes to the front of a buffer sized for the traffic.
func (r *Reader) prepareBuffer() {
	size, unparsed := len(r.buf), r.buf[r.start:r.end]
	if r.end > size/8 || r.neededBytes > size/8 {
		r.smallReadCount = 0
	} else {
		r.smallReadCount++
	}
	switch {
	case len(unparsed) == size:
		size *= 2
	case r.end == size && size < maxBufferSize:
		size = min(4*size, maxBufferSize)
	case r.smallReadCount >= smallReadsToShrink && size > minBufferSize:
		size, r.smallReadCount = size/2, 0
	case r.start == 0:
		return
	}
	if size != len(r.buf) {
		r.buf = make([]byte, size)
	}
	r.start, r.end = 0, copy(r.buf, unparsed)
}
