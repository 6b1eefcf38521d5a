package jetstream

import (
	"fmt"
	"strings"
	"unicode"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/wire"
)

// isValidName reports whether a stream, consumer or domain may be called name,
// which becomes a subject token and a directory.
func isValidName(name string) bool {
	const maxLength = 255
	return name != "" && len(name) <= maxLength && !strings.ContainsFunc(name, func(r rune) bool {
		return unicode.IsSpace(r) || unicode.IsControl(r) || r == unicode.ReplacementChar || strings.ContainsRune(`.*>/\`, r)
	})
}

func checkStreamName(name string) error {
	if name == "" {
		return ErrStreamNameRequired
	}
	if !isValidName(name) {
		return fmt.Errorf("%w: %q", ErrInvalidStreamName, name)
	}
	return nil
}

// consumerPath checks both names and returns them as they end a subject.
func consumerPath(stream, name string) (string, error) {
	if err := checkStreamName(stream); err != nil {
		return "", err
	}
	if !isValidName(name) {
		return "", fmt.Errorf("%w: %q", ErrInvalidConsumerName, name)
	}
	return stream + "." + name, nil
}

func checkFilters(filters ...string) error {
	for _, filter := range filters {
		if !wire.ValidFilter(filter) {
			return fmt.Errorf("%w: %q", ErrInvalidSubject, filter)
		}
	}
	return nil
}

// rejectWildcards checks a publish subject: a stream would store the wildcard, and
// no filter could then select only that message. The connection checks the rest.
func rejectWildcards(subject string) error {
	if (strings.Contains(subject, "*") || strings.Contains(subject, ">")) && !wire.ValidLiteral(subject) {
		return fmt.Errorf("%w: cannot store a message under %q", nats.ErrBadSubject, subject)
	}
	return nil
}

func checkBucketName(name string) error {
	if !isValidName(bucketStreamPrefix+name) || !containsOnly(name, "_-") {
		return ErrInvalidBucketName
	}
	return nil
}

func checkKey(key string) error {
	if !containsOnly(key, keyPunctuation) || !wire.ValidSubject(key) {
		return ErrInvalidKey
	}
	return nil
}

// checkKeyPattern is checkKey that allows wildcard tokens.
func checkKeyPattern(pattern string) error {
	for token := range strings.SplitSeq(pattern, ".") {
		if token != "*" && token != ">" && !containsOnly(token, keyPunctuation) {
			return ErrInvalidKey
		}
	}
	if !wire.ValidFilter(pattern) {
		return ErrInvalidKey
	}
	return nil
}

const keyPunctuation = "._-/="

// containsOnly reports whether s is one or more ASCII letters, digits and characters
// of punctuation.
func containsOnly(s, punctuation string) bool {
	for _, c := range []byte(s) {
		letter, digit := (c|0x20)-'a' < 26, c-'0' < 10
		if !letter && !digit && strings.IndexByte(punctuation, c) < 0 {
			return false
		}
	}
	return s != ""
}
