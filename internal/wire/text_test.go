package wire

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func checkSubject(t require.TestingT, s string) {
	expected := !strings.ContainsAny(s, " \t\r\n") && !slices.Contains(strings.Split(s, "."), "")
	require.Equal(t, expected, ValidSubject(s), "%q", s)
}

func TestValidSubjectFindsInvalidByteAtEveryOffset(t *testing.T) {
	for length := range 40 {
		for offset := range length + 1 {
			for _, insert := range []string{"", ".", "..", "./", " ", "\t", "\r", "\n", "\x00", "\xa0", "\xae."} {
				checkSubject(t, strings.Repeat("a", offset)+insert+strings.Repeat("b", length-offset))
			}
		}
	}
}

func FuzzValidSubject(f *testing.F) {
	f.Add("orders.eu.west.1234")
	f.Add("abcdefg..hijklmn")
	f.Fuzz(func(t *testing.T, s string) { checkSubject(t, s) })
}

func TestValidFilterAndValidLiteral(t *testing.T) {
	for s, expected := range map[string][2]bool{
		"a.b": {true, true}, "a.*": {true, false}, ">": {true, false}, "a>.b*": {true, true}, "a.>.b": {}, ">.a": {}, "a b": {},
	} {
		assert.Equal(t, expected, [2]bool{ValidFilter(s), ValidLiteral(s)}, s)
	}
}

func decodeBlock(block string) (map[string][]string, bool) {
	h := map[string][]string{}
	return h, DecodeHeader(block, h, make([]string, CountHeaderFields(block)))
}

func TestHeaderRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		values := rapid.SliceOfN(rapid.StringMatching(`[ \r\n\ta-c:é]{0,20}`), 1, 3)
		h := rapid.MapOfN(rapid.StringMatching(`[!-9;-~]{1,9}`), values, 1, 12).Draw(t, "header")
		block, err := AppendHeader(nil, h)
		require.NoError(t, err)
		for _, values := range h {
			for i, value := range values {
				values[i] = strings.NewReplacer("\r", " ", "\n", " ").Replace(strings.TrimSpace(value))
			}
		}
		actual, ok := decodeBlock(string(block))
		require.True(t, ok)
		require.Equal(t, h, actual)
	})
}

func TestDecodeHeaderExposesStatusLine(t *testing.T) {
	const block = "NATS/1.0 404 No Messages\r\nA: b\r\n\r\n"
	h, ok := decodeBlock(block)
	assert.True(t, ok)
	assert.Equal(t, map[string][]string{"Status": {"404"}, "Description": {"No Messages"}, "A": {"b"}}, h)
	assert.Equal(t, 404, Status([]byte(block)))
	assert.Zero(t, Status([]byte("NATS/1.0\r\nStatus: 503\r\n\r\n")))
}

func FuzzDecodeHeader(f *testing.F) {
	for _, seed := range []string{"NATS/1.0\r\n\r\n", "NATS/1.0 503\r\n\r\n", "NATS/1.0 100 Idle\r\nA: b\r\nA:c\r\n\r\n", "NATS/1.0\r404 x\r\n\r\n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, block string) {
		h, ok := decodeBlock(block)
		for name, values := range h {
			require.NotContains(t, name+strings.Join(values, ""), "\n")
		}
		if code := Status([]byte(block)); ok && code != 0 {
			require.Equal(t, code, parseStatusCode(h[StatusHeader][0]))
		}
	})
}

func TestMeasureFrameMatchesEncoders(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := Pub{
			Subject: rapid.StringMatching(`[a-z0-9]{1,9}`).Draw(t, "subject"),
			Reply:   rapid.StringMatching(`[a-z0-9]{0,9}`).Draw(t, "reply"),
			Data:    make([]byte, rapid.IntRange(0, 20_000).Draw(t, "size")),
		}
		header := rapid.SampledFrom([][]byte{nil, []byte("NATS/1.0\r\n\r\n")}).Draw(t, "header")
		frame := append(append(p.AppendHead(nil, header), p.Data...), CRLF...)
		require.LessOrEqual(t, len(frame), p.MaxLen(header))
		require.Equal(t, len(frame), p.Len(header))
		require.Equal(t, p.Reply, string(ParseReply(frame)))
		require.Equal(t, FrameInfo{len(frame), true, header != nil, len(header) + len(p.Data)}, MeasureFrame(append(frame, Ping...)))
	})
	assert.Equal(t, FrameInfo{Len: len("SUB a q 7\r\n")}, MeasureFrame(Sub{"a", "q", 7, 3}.Append(nil)))
}
