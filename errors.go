package nats

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/mayfly-go/nats/internal/core"
	"github.com/mayfly-go/nats/internal/natserr"
	"github.com/mayfly-go/nats/internal/writer"
)

// Errors about the state of a connection.
var (
	// ErrConnectionClosed means that the connection has ended permanently.
	ErrConnectionClosed = natserr.ErrConnectionClosed
	// ErrConnectionDraining means that a drain no longer allows the call.
	ErrConnectionDraining = core.ErrConnectionDraining
	// ErrConnectionReconnecting exists for applications that test for it. No call
	// returns it, because every call works, or waits, through a reconnect.
	ErrConnectionReconnecting = errors.New("nats: connection reconnecting")
	// ErrDisconnected means that the call needs a server connection.
	ErrDisconnected = natserr.ErrDisconnected
	// ErrStaleConnection means that pings went unanswered.
	ErrStaleConnection = natserr.ErrStaleConnection
	// ErrInvalidConnection means that the *Conn is nil.
	ErrInvalidConnection = errors.New("nats: invalid connection")
	// ErrTimeout means that the call timed out.
	ErrTimeout = natserr.ErrTimeout
	// ErrDrainTimeout means that a drain missed its deadline. See [DrainError].
	ErrDrainTimeout = errors.New("nats: draining connection timed out")
)

// Errors about lost and rejected messages.
var (
	// ErrSlowConsumer means that a subscription dropped messages at its limits.
	ErrSlowConsumer = natserr.ErrSlowConsumer
	// ErrUnconfirmed is matched by [UnconfirmedError].
	ErrUnconfirmed = errors.New("nats: publishes unconfirmed")
	// ErrReconnectBufExceeded means that the client is disconnected and its buffer is full.
	ErrReconnectBufExceeded = natserr.ErrReconnectBufExceeded
	// ErrMaxPayload means that headers and data together exceed [Conn.MaxPayload].
	ErrMaxPayload = natserr.ErrMaxPayload
	// ErrMaxControlLine is matched when a subject, with its reply or queue, is
	// longer than [MaxControlLine] allows.
	ErrMaxControlLine = core.ErrMaxControlLine
	// ErrHeadersNotSupported means that the server does not support headers.
	ErrHeadersNotSupported = natserr.ErrHeadersNotSupported
	// ErrBadHeaderMsg means that headers could not be encoded or decoded.
	ErrBadHeaderMsg = natserr.ErrBadHeaderMsg
	// ErrNoResponders means that nothing subscribes to a request's subject.
	ErrNoResponders = errors.New("nats: no responders available for request")
	// ErrPermissionViolation is matched when the server denies a subject.
	ErrPermissionViolation = natserr.ErrPermissionViolation
	// ErrMaxSubscriptionsExceeded means that the server allows no more subscriptions.
	ErrMaxSubscriptionsExceeded = natserr.ErrMaxSubscriptionsExceeded
)

// Errors about arguments.
var (
	// ErrBadSubject means whitespace, an empty token or a misplaced ">" in a subject.
	ErrBadSubject = natserr.ErrBadSubject
	// ErrBadQueueName means whitespace in a queue name.
	ErrBadQueueName = core.ErrBadQueueName
	// ErrBadTimeout means that a timeout is not positive.
	ErrBadTimeout = errors.New("nats: timeout invalid")
	// ErrBadSubscription means that the subscription has ended, or was given a
	// nil handler or channel.
	ErrBadSubscription = errors.New("nats: invalid subscription")
	// ErrTypeSubscription means that the call does not apply to a channel subscription.
	ErrTypeSubscription = errors.New("nats: invalid subscription type")
	// ErrSyncSubRequired means that the call does not apply to a subscription with a handler.
	ErrSyncSubRequired = errors.New("nats: illegal call on an async subscription")
	// ErrMaxMessages means that [Subscription.AutoUnsubscribe] has ended the subscription.
	ErrMaxMessages = natserr.ErrMaxMessages
	// ErrChanArg is for libraries that bind channels of other types to subjects.
	// No call in this package returns it.
	ErrChanArg = errors.New("nats: argument needs to be a channel type")
	// ErrInvalidArg is matched when an argument or option is invalid.
	ErrInvalidArg = errors.New("nats: invalid argument")
	// ErrInvalidContext means that the context is nil.
	ErrInvalidContext = errors.New("nats: invalid context")
	// ErrInvalidMsg means that the *Msg is nil.
	ErrInvalidMsg = errors.New("nats: invalid message or message nil")
	// ErrMsgNoReply means that the message has no reply subject to respond to.
	ErrMsgNoReply = errors.New("nats: message does not have a reply")
	// ErrMsgNotBound means that the message did not come from a connection.
	ErrMsgNotBound = errors.New("nats: message is not bound to subscription/connection")
)

// Errors about reaching a server.
var (
	// ErrNoServers means that every server refused the connection, or reached its attempt limit.
	ErrNoServers = core.ErrNoServers
	// ErrNoInfoReceived is matched when the peer does not start with a valid INFO.
	ErrNoInfoReceived = natserr.ErrNoInfoReceived
	// ErrJsonParse is matched when a server's INFO is not valid JSON.
	ErrJsonParse = natserr.ErrJSONParse //nolint:revive // The name is nats.go's.
	// ErrMaxConnectionsExceeded means that the server is at its connection limit.
	ErrMaxConnectionsExceeded = natserr.ErrMaxConnectionsExceeded
	// ErrMaxAccountConnectionsExceeded means that the account is at its connection limit.
	ErrMaxAccountConnectionsExceeded = natserr.ErrMaxAccountConnectionsExceeded
	// ErrMixingWebsocketSchemes means that only some of the URLs are WebSocket URLs.
	ErrMixingWebsocketSchemes = natserr.ErrMixingWebsocketSchemes
	// ErrWebSocketHeadersAlreadySet means that both fixed headers and a handler were given.
	ErrWebSocketHeadersAlreadySet = errors.New("nats: websocket connection headers already set")
	// ErrServerNotInPool means that a [ReconnectToServerHandler] chose an unknown server.
	ErrServerNotInPool = core.ErrServerNotInPool
	// ErrNoEchoNotSupported means that the server is too old for [NoEcho].
	ErrNoEchoNotSupported = errors.New("nats: no echo option not supported by this server")
	// ErrClientIDNotSupported means that the server gave no client id.
	ErrClientIDNotSupported = errors.New("nats: client ID not supported by this server")
	// ErrClientIPNotSupported means that the server gave no client address.
	ErrClientIPNotSupported = errors.New("nats: client IP not supported by this server")
)

// Errors about TLS.
var (
	// ErrTLS is matched when a TLS handshake fails.
	ErrTLS = natserr.ErrTLS
	// ErrSecureConnRequired means that the server rejects plaintext.
	ErrSecureConnRequired = natserr.ErrSecureConnRequired
	// ErrSecureConnWanted means that TLS was required and the server does not offer it.
	ErrSecureConnWanted = natserr.ErrSecureConnWanted
	// ErrConnectionNotTLS means that the server connection is plaintext.
	ErrConnectionNotTLS = errors.New("nats: connection is not tls")
	// ErrMultipleTLSConfigs means that [Secure] got more than one configuration.
	ErrMultipleTLSConfigs = errors.New("nats: multiple tls.Configs not allowed")
	// ErrClientCertOrRootCAsRequired means that [ClientTLSConfig] got two nil functions.
	ErrClientCertOrRootCAsRequired = errors.New("nats: at least one of certCB or rootCAsCB must be set")
)

// Errors about credentials.
var (
	// ErrAuthorization means that the server rejected the credentials.
	ErrAuthorization = natserr.ErrAuthorization
	// ErrAuthExpired means that the user's credentials have expired.
	ErrAuthExpired = natserr.ErrAuthExpired
	// ErrAuthRevoked means that the user's credentials were revoked.
	ErrAuthRevoked = natserr.ErrAuthRevoked
	// ErrAccountAuthExpired means that the account has expired.
	ErrAccountAuthExpired = natserr.ErrAccountAuthExpired
	// ErrNkeyAndUser means that both an NKey and a JWT were given.
	ErrNkeyAndUser = errors.New("nats: user callback and nkey defined")
	// ErrNkeyButNoSigCB means that an NKey was given without a signature handler.
	ErrNkeyButNoSigCB = errors.New("nats: nkey defined without a signature handler")
	// ErrUserButNoSigCB means that a JWT was given without a signature handler.
	ErrUserButNoSigCB = errors.New("nats: user callback defined without a signature handler")
	// ErrNoUserCB means that [UserJWT] got a nil function.
	ErrNoUserCB = errors.New("nats: user callback not defined")
	// ErrNkeysNotSupported means that the server sent no nonce for an NKey to sign.
	ErrNkeysNotSupported = errors.New("nats: nkeys not supported by the server")
	// ErrTokenAlreadySet means that both a token and a token handler were given.
	ErrTokenAlreadySet = errors.New("nats: token and token handler both set")
	// ErrUserInfoAlreadySet means that both a user and a user handler were given.
	ErrUserInfoAlreadySet = errors.New("nats: cannot set user info callback and user/pass")
)

// UnconfirmedError counts publishes that were written to a server connection
// which failed before it confirmed them. Each may or may not have arrived, and none
// is sent again. It matches [ErrUnconfirmed].
type UnconfirmedError struct {
	Count int
}

// Error states the count.
func (e *UnconfirmedError) Error() string {
	return fmt.Sprintf("nats: %d publishes unconfirmed when the server connection ended; they may be lost", e.Count)
}

// Unwrap returns [ErrUnconfirmed].
func (e *UnconfirmedError) Unwrap() error { return ErrUnconfirmed }

// UnsentError counts accepted publishes that no server has seen or will see.
type UnsentError struct {
	Count int
	// Cause is [ErrConnectionClosed], or [ErrMaxPayload] if they were buffered
	// for a server whose limits they exceed.
	Cause error
}

// Error states the count and the cause.
func (e *UnsentError) Error() string {
	return fmt.Sprintf("nats: %d accepted publishes were never sent: %v", e.Count, e.Cause)
}

// Unwrap returns the cause.
func (e *UnsentError) Unwrap() error { return e.Cause }

// DrainError counts what a drain abandoned at its deadline. It matches
// [ErrDrainTimeout], and the context's error if a context set the deadline.
type DrainError struct {
	// Messages were received but never delivered.
	Messages int
	// Publishes were accepted but never confirmed by a server.
	Publishes int

	contextErr error
}

// Error states the counts.
func (e *DrainError) Error() string {
	return fmt.Sprintf("%v: abandoned %d received messages and %d publishes", ErrDrainTimeout, e.Messages, e.Publishes)
}

// Is matches [ErrDrainTimeout].
func (e *DrainError) Is(target error) bool { return target == ErrDrainTimeout }

// Unwrap returns the context's error, if any.
func (e *DrainError) Unwrap() error { return e.contextErr }

// newLossError describes loss, or is nil if there is none.
func newLossError(loss writer.Loss) error {
	var unconfirmed, unsent error
	if loss.UnconfirmedCount > 0 {
		unconfirmed = &UnconfirmedError{loss.UnconfirmedCount}
	}
	if loss.OverLimitCount > 0 {
		unsent = &UnsentError{loss.OverLimitCount, ErrMaxPayload}
	}
	return joinErrors(joinErrors(unconfirmed, unsent), loss.LastDenial)
}

// joinErrors is errors.Join, except that a single error stays comparable with ==.
func joinErrors(a, b error) error {
	if a != nil && b != nil {
		return errors.Join(a, b)
	}
	return cmp.Or(a, b)
}

func newInvalidArgError(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalidArg, fmt.Sprintf(format, args...))
}
