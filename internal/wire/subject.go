package wire

import "strings"

// Constants for examining eight bytes at once.
const (
	eachByte = 0x0101010101010101
	highBits = 0x80 * eachByte
)

// ValidSubject reports whether s may be published to or used as a reply: it
// has no whitespace and no empty token. Wildcard tokens are taken literally.
func ValidSubject(s string) bool {
	if s == "" || s[0] == '.' || s[len(s)-1] == '.' {
		return false
	}
	if len(s) >= 8 {
		// Words overlap by a byte, so that two dots are always in the same one.
		suspect := findSuspectBytes(loadWord(s[len(s)-8:]))
		for rest := s; len(rest) > 8; rest = rest[7:] {
			suspect |= findSuspectBytes(loadWord(rest))
		}
		if suspect == 0 {
			return true
		}
	}
	var previous byte
	for i := range len(s) {
		c := s[i]
		if c <= '.' && (isSpace(c) || c == '.' && previous == '.') {
			return false
		}
		previous = c
	}
	return true
}

// loadWord returns the first eight bytes of s, in little-endian order.
func loadWord(s string) uint64 {
	_ = s[7]
	return uint64(s[0]) | uint64(s[1])<<8 | uint64(s[2])<<16 | uint64(s[3])<<24 |
		uint64(s[4])<<32 | uint64(s[5])<<40 | uint64(s[6])<<48 | uint64(s[7])<<56
}

// findSuspectBytes is nonzero if w may hold whitespace or two consecutive dots.
// It has false positives, but no false negatives.
func findSuspectBytes(w uint64) uint64 {
	notDot := w ^ '.'*eachByte
	notPair := notDot | notDot>>8 | 1<<56
	return ((w-'!'*eachByte)&^w | (notPair-eachByte)&^notPair) & highBits
}

// ValidFilter reports whether s may be subscribed to: it is a valid subject in
// which ">" is at most the last token.
func ValidFilter(s string) bool {
	return ValidSubject(s) && !strings.HasPrefix(s, ">.") && !strings.Contains(s, ".>.")
}

// ValidLiteral reports whether s is a valid subject without a wildcard token.
func ValidLiteral(s string) bool {
	for token := range strings.SplitSeq(s, ".") {
		if token == "*" || token == ">" {
			return false
		}
	}
	return ValidSubject(s)
}

// ValidQueue reports whether name may be a queue group. Empty means none.
func ValidQueue(name string) bool {
	return !strings.ContainsAny(name, " \t\r\n")
}

func isSpace(c byte) bool { return isBlank(c) || c == '\r' || c == '\n' }

func isBlank(c byte) bool { return c == ' ' || c == '\t' }
