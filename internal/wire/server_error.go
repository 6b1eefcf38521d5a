package wire

import (
	"strconv"
	"strings"

	"github.com/mayfly-go/nats/internal/natserr"
)

// Scope says what a server's -ERR refers to.
type Scope uint8

// The scopes of a ServerError.
const (
	ScopeUnknown      Scope = iota // the connection stays open unless the server closes it
	ScopeConnection                // the server is closing the connection
	ScopeAuth                      // the same, because of credentials
	ScopeControlLine               // the same, because of a line that was too long
	ScopeSubscription              // a SUB was rejected or revoked
	ScopePublish                   // a publish to Subject was dropped
	ScopeReply                     // a publish with Subject as its reply was dropped
)

// ServerError is an -ERR frame, classified.
type ServerError struct {
	Text     string
	Scope    Scope
	Sentinel error // the matching public error, if there is one

	// What the server named, if anything.
	Subject, Queue string
	SID            uint64
}

var serverErrors = []struct {
	prefix   string
	scope    Scope
	sentinel error
}{
	{"authorization violation", ScopeAuth, natserr.ErrAuthorization},
	{"user authentication expired", ScopeAuth, natserr.ErrAuthExpired},
	{"user authentication revoked", ScopeAuth, natserr.ErrAuthRevoked},
	{"account authentication expired", ScopeAuth, natserr.ErrAccountAuthExpired},
	{"authentication timeout", ScopeAuth, nil},
	{"failed account registration", ScopeAuth, nil},
	{"maximum connections exceeded", ScopeConnection, natserr.ErrMaxConnectionsExceeded},
	{"maximum account active connections exceeded", ScopeConnection, natserr.ErrMaxAccountConnectionsExceeded},
	{"connection throttling is active", ScopeConnection, nil},
	{"secure connection - tls required", ScopeConnection, natserr.ErrSecureConnRequired},
	{"stale connection", ScopeConnection, natserr.ErrStaleConnection},
	{"maximum payload violation", ScopeConnection, natserr.ErrMaxPayload},
	{"unknown protocol operation", ScopeConnection, nil},
	{"invalid client protocol", ScopeConnection, nil},
	{"no responders requires headers support", ScopeConnection, nil},
	{"attempted to connect to", ScopeConnection, nil},
	{"maximum control line exceeded", ScopeControlLine, nil},
	{"maximum subscriptions exceeded", ScopeSubscription, natserr.ErrMaxSubscriptionsExceeded},
	{"invalid subject", ScopeSubscription, natserr.ErrBadSubject},
	{"invalid publish subject", ScopePublish, natserr.ErrBadSubject},
	{"permissions violation for subscription to", ScopeSubscription, natserr.ErrPermissionViolation},
	{"permissions violation for publish to", ScopePublish, natserr.ErrPermissionViolation},
	{"permissions violation for publish with reply of", ScopeReply, natserr.ErrPermissionViolation},
	{"permissions violation", ScopeUnknown, natserr.ErrPermissionViolation},
}

// ParseError classifies the text of an -ERR frame.
func ParseError(text string) *ServerError {
	e := &ServerError{Text: text}
	for _, known := range serverErrors {
		if n := len(known.prefix); len(text) >= n && strings.EqualFold(text[:n], known.prefix) {
			e.Scope, e.Sentinel = known.scope, known.sentinel
			var rest, sid string
			e.Subject, rest = cutQuoted(text[n:], " ")
			e.Queue, rest = cutQuoted(rest, " using queue ")
			sid, _ = cutQuoted(rest, " (sid ")
			e.SID, _ = strconv.ParseUint(sid, 10, 64) // Zero means none was named.
			break
		}
	}
	return e
}

// cutQuoted takes label and a Go string literal off the front of s, if they
// are there.
func cutQuoted(s, label string) (value, rest string) {
	after, hasLabel := strings.CutPrefix(s, label)
	quoted, err := strconv.QuotedPrefix(after)
	if !hasLabel || err != nil {
		return "", s
	}
	value, _ = strconv.Unquote(quoted) // QuotedPrefix has checked it.
	return value, after[len(quoted):]
}

// Error returns the server's text.
func (e *ServerError) Error() string {
	if e.Scope == ScopeControlLine {
		return "nats: " + e.Text + ": the line is longer than the server's max_control_line (see MaxControlLine)"
	}
	return "nats: " + e.Text
}

// Unwrap returns the sentinel.
func (e *ServerError) Unwrap() error { return e.Sentinel }

// Public is e as handlers get it: the bare sentinel, which applications compare
// with ==, unless that would hide which subject was denied.
func (e *ServerError) Public() error {
	if e.Sentinel == nil || e.Sentinel == natserr.ErrPermissionViolation {
		return e
	}
	return e.Sentinel
}
