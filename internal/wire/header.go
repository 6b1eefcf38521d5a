package wire

import (
	"fmt"
	"strings"

	"github.com/mayfly-go/nats/internal/natserr"
)

const headerVersion = "NATS/1.0"

// The names under which a block's status line appears among decoded headers.
const (
	StatusHeader      = "Status"
	DescriptionHeader = "Description"
)

// StatusNoResponders is the status of the server's reply to a request that
// has no subscriber.
const StatusNoResponders = 503

// AppendHeader appends the block that encodes h, or nothing if h is empty.
// Values are trimmed, and line breaks within them become spaces.
func AppendHeader(dst []byte, h map[string][]string) ([]byte, error) {
	if len(h) == 0 {
		return dst, nil
	}
	dst = append(dst, headerVersion+CRLF...)
	remaining := len(h)
	for name, values := range h {
		if !validName(name) {
			return nil, fmt.Errorf("%w: name %q must be printable ASCII without a space or colon", natserr.ErrBadHeaderMsg, name)
		}
		for _, value := range values {
			dst = append(append(dst, name...), ": "...)
			dst = append(appendValue(dst, trimSpace(value)), CRLF...)
		}
		if remaining--; remaining == 0 {
			break // Finding the end of a map costs as much as an entry.
		}
	}
	return append(dst, CRLF...), nil
}

func validName(name string) bool {
	for i := range len(name) {
		if c := name[i]; c-'!' > '~'-'!' || c == ':' {
			return false
		}
	}
	return name != ""
}

func appendValue(dst []byte, value string) []byte {
	start := len(dst)
	dst = append(dst, value...)
	if hasControl(value) {
		for i := start; i < len(dst); i++ {
			if dst[i] == '\r' || dst[i] == '\n' {
				dst[i] = ' '
			}
		}
	}
	return dst
}

// hasControl reports whether s has a byte below the space.
func hasControl(s string) bool {
	var low uint64
	for ; len(s) >= 8; s = s[8:] {
		w := loadWord(s)
		low |= (w - ' '*eachByte) &^ w
	}
	for i := range len(s) {
		if s[i] < ' ' {
			return true
		}
	}
	return low&highBits != 0
}

func trimSpace(s string) string {
	for s != "" && isSpace(s[0]) {
		s = s[1:]
	}
	for s != "" && isSpace(s[len(s)-1]) {
		s = s[:len(s)-1]
	}
	return s
}

// CountHeaderFields returns an upper bound on the number of values that block decodes to.
func CountHeaderFields(block string) int {
	fields := strings.Count(block, "\n") - 2 // less the first and last lines
	if len(block) > len(headerVersion) && block[len(headerVersion)] != '\r' {
		fields += 2
	}
	return max(fields, 0)
}

// DecodeHeader adds block's fields to h, and reports whether it was well
// formed. The strings are slices of block. The value lists are cut from storage,
// which must have length CountHeaderFields(block).
func DecodeHeader(block string, h map[string][]string, storage []string) bool {
	rest, ok := strings.CutPrefix(block, headerVersion)
	if !ok || !strings.HasSuffix(rest, CRLF+CRLF) {
		return false
	}
	add := func(name, value string) {
		if len(h) > 0 {
			if earlier, repeated := h[name]; repeated {
				h[name] = append(earlier, value)
				return
			}
		}
		storage[0] = value
		h[name], storage = storage[:1:1], storage[1:]
	}

	line, rest := cutLine(rest[:len(rest)-len(CRLF)])
	if status := trimSpace(line); status != "" {
		if line[0] == '\r' || parseStatusCode(status) < 0 {
			return false
		}
		add(StatusHeader, status[:3])
		if description := trimSpace(status[3:]); description != "" {
			add(DescriptionHeader, description)
		}
	}
	for rest != "" {
		line, rest = cutLine(rest)
		colon := strings.IndexByte(line, ':')
		if colon <= 0 {
			return false
		}
		add(line[:colon], trimSpace(line[colon+1:]))
	}
	return true
}

// cutLine splits s, which must hold a line feed, after the first one.
func cutLine(s string) (line, rest string) {
	i := strings.IndexByte(s, '\n')
	return s[:i], s[i+1:]
}

// Status is the code on a header block's first line, or 0 if it has none.
func Status(block []byte) int {
	const start = len(headerVersion + " ")
	if len(block) < start+4 || string(block[:start]) != headerVersion+" " {
		return 0
	}
	return max(parseStatusCode(string(block[start:start+4])), 0)
}

// parseStatusCode returns the number that s starts with, or -1 unless that is three digits.
func parseStatusCode(s string) int {
	if len(s) < 3 || len(s) > 3 && !isSpace(s[3]) {
		return -1
	}
	code := 0
	for i := range 3 {
		if s[i]-'0' > 9 {
			return -1
		}
		code = code*10 + int(s[i]-'0')
	}
	return code
}
