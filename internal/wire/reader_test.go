package wire

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil { // The command line can still override it.
		panic(err)
	}
	os.Exit(m.Run())
}

// parsedFrame is a Frame that owns its text.
type parsedFrame struct {
	op                           Op
	sid                          uint64
	subject, reply, header, data string
}

func parseAll(src io.Reader) (frames []parsedFrame, err error) {
	r := NewReader(src)
	for f := new(Frame); err == nil; err = r.Fill() {
		for r.Next(f) {
			frames = append(frames, parsedFrame{f.Op, f.SID, string(f.Subject), string(f.Reply), string(f.Header), string(f.Data)})
		}
	}
	return frames, err
}

// splitReader returns a stream in pieces of the given sizes, repeatedly.
type splitReader struct {
	stream []byte
	sizes  []int
	reads  int
}

func (s *splitReader) Read(b []byte) (int, error) {
	if len(s.stream) == 0 {
		return 0, io.EOF
	}
	n := copy(b[:min(len(b), s.sizes[s.reads%len(s.sizes)])], s.stream)
	s.stream = s.stream[n:]
	s.reads++
	return n, nil
}

// drawFrame draws a valid frame, in any of its spellings.
func drawFrame(t *rapid.T) (parsedFrame, string) {
	blank := rapid.SampledFrom([]string{" ", " ", "\t", " \t "}).Draw(t, "blank")
	spell := rapid.SampledFrom([]func(string) string{strings.ToUpper, strings.ToUpper, strings.ToLower}).Draw(t, "case")
	switch rapid.IntRange(0, 9).Draw(t, "kind") {
	case 0:
		return parsedFrame{op: OpPing}, spell("PING\r\n")
	case 1:
		return parsedFrame{op: OpPong}, spell("PONG\r\n")
	case 2:
		return parsedFrame{op: OpOK}, spell("+OK\r\n")
	case 3:
		return parsedFrame{op: OpInfo, data: `{"a": 1}`}, spell("INFO") + blank + `{"a": 1} ` + CRLF
	case 4:
		return parsedFrame{op: OpErr, data: "it's bad"}, spell("-ERR") + blank + "'it's bad'\r\n"
	}
	size := rapid.OneOf(rapid.IntRange(0, 40), rapid.IntRange(0, 9000), rapid.IntRange(largeBodySize-3, 3*largeBodySize)).Draw(t, "size")
	m := parsedFrame{
		op:      OpMsg,
		sid:     rapid.Uint64Range(1, 1<<62).Draw(t, "sid"),
		subject: rapid.StringMatching(`[a-z0-9.\x00é]{1,40}`).Draw(t, "subject"),
		reply:   rapid.StringMatching(`[a-z0-9.]{0,20}`).Draw(t, "reply"),
		header:  rapid.SampledFrom([]string{"", "NATS/1.0 503\r\n\r\n", "junk"}).Draw(t, "header"),
		data:    strings.Repeat("MSG a 1 2\r\n", size/11+1)[:size],
	}
	args := []string{spell("MSG"), m.subject, fmt.Sprint(m.sid)}
	if m.reply != "" {
		args = append(args, m.reply)
	}
	if m.header != "" {
		args = append(args, fmt.Sprint(len(m.header)))
		args[0] = spell("HMSG")
	}
	return m, strings.Join(append(args, fmt.Sprint(len(m.header)+size)), blank) + CRLF + m.header + m.data + CRLF
}

func TestReaderParsesAnySplitOfStream(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var expected []parsedFrame
		var stream []byte
		for range rapid.IntRange(1, 12).Draw(t, "frames") {
			frame, text := drawFrame(t)
			expected, stream = append(expected, frame), append(stream, text...)
		}
		sizes := rapid.SliceOfN(rapid.OneOf(rapid.IntRange(1, 30), rapid.IntRange(1, 1<<20)), 1, 8).Draw(t, "reads")
		actual, err := parseAll(&splitReader{stream: stream, sizes: sizes})
		require.Equal(t, io.EOF, err)
		require.True(t, slices.Equal(expected, actual))
	})
}

func FuzzReader(f *testing.F) {
	for _, seed := range []string{
		"MSG a 1 2\r\nhi\r\nPING\r\n", "HMSG a 1 r 12 14\r\nNATS/1.0\r\n\r\nhi\r\n", "msg\ta  1 0 \r\n\r\n",
		"INFO {\"ldm\":true} \r\n+OK\r\n", "-ERR 'Permissions Violation for Subscription to \"a\" using queue \"q\" (sid \"1\")'\r\n",
		"MSG a 1 999999999\r\n", "HMSG a 1 9 3\r\nabc\r\n", "MSG a 1 18446744073709551617\r\n", "MSG 1 1\r\n", "\n",
	} {
		f.Add([]byte(seed), uint8(3))
	}
	f.Fuzz(func(t *testing.T, stream []byte, step uint8) {
		whole, wholeErr := parseAll(bytes.NewReader(stream))
		split, splitErr := parseAll(&splitReader{stream: stream, sizes: []int{int(step) + 1}})
		require.Equal(t, whole, split)
		require.Equal(t, wholeErr, splitErr)
		require.True(t, wholeErr == io.EOF || errors.Is(wholeErr, ErrMalformed))
		for _, frame := range whole {
			switch frame.op {
			case OpMsg:
				require.NotEmpty(t, frame.subject)
				require.False(t, strings.ContainsAny(frame.subject+frame.reply, " \t\n"))
				decodeBlock(frame.header)
			case OpErr:
				require.Equal(t, frame.data, ParseError(frame.data).Text)
			}
		}
	})
}

func TestReaderAllocatesLargeBodyAsItArrives(t *testing.T) {
	r := NewReader(strings.NewReader("MSG a 1 999999999\r\n" + strings.Repeat("x", 3<<20)))
	r.MaxPreallocation = 1 << 20
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for r.Fill() == nil {
		require.False(t, r.Next(new(Frame)))
	}
	runtime.ReadMemStats(&after)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(16<<20))
}

func TestReaderLimitsLineLength(t *testing.T) {
	line := "-ERR " + strings.Repeat("x", MaxLine-5)
	frames, err := parseAll(iotest.DataErrReader(strings.NewReader(line + CRLF + line + "x" + CRLF)))
	assert.Len(t, frames, 1)
	assert.ErrorIs(t, err, ErrMalformed)
}

func TestReaderShrinksBufferAtLowLoad(t *testing.T) {
	burst := bytes.NewReader(bytes.Repeat([]byte(Ping), 600_000))
	r := NewReader(io.MultiReader(burst, &splitReader{stream: bytes.Repeat([]byte(Ping), 1000), sizes: []int{len(Ping)}}))
	largest := 0
	for f := new(Frame); r.Fill() == nil; largest = max(largest, len(r.buf)) {
		for r.Next(f) {
			require.Equal(t, OpPing, f.Op)
		}
	}
	assert.Equal(t, [2]int{maxBufferSize, minBufferSize}, [2]int{largest, len(r.buf)})
}

// repeatingReader repeats a stream indefinitely.
type repeatingReader struct {
	stream []byte
	offset int
}

func (e *repeatingReader) Read(b []byte) (int, error) {
	n := copy(b, e.stream[e.offset:])
	e.offset = (e.offset + n) % len(e.stream)
	return n, nil
}

func BenchmarkReader(b *testing.B) {
	r := NewReader(&repeatingReader{stream: bytes.Repeat([]byte("MSG sensors.eu-west.12345 17 16\r\n0123456789abcdef\r\n"), 1000)})
	for f := new(Frame); b.Loop(); {
		for !r.Next(f) {
			require.NoError(b, r.Fill())
		}
	}
}
