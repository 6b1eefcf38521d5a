// Package natserr holds the sentinel errors that internal packages return.
// The root package exports and documents each one under its public name.
package natserr

import "errors"

// The sentinels.
var (
	ErrAccountAuthExpired            = errors.New("nats: account authentication expired")
	ErrAuthExpired                   = errors.New("nats: authentication expired")
	ErrAuthRevoked                   = errors.New("nats: authentication revoked")
	ErrAuthorization                 = errors.New("nats: authorization violation")
	ErrBadHeaderMsg                  = errors.New("nats: message could not decode headers")
	ErrBadSubject                    = errors.New("nats: invalid subject")
	ErrConnectionClosed              = errors.New("nats: connection closed")
	ErrDisconnected                  = errors.New("nats: server is disconnected")
	ErrHeadersNotSupported           = errors.New("nats: headers not supported by this server")
	ErrJSONParse                     = errors.New("nats: connect message, json parse error")
	ErrMaxAccountConnectionsExceeded = errors.New("nats: maximum account active connections exceeded")
	ErrMaxConnectionsExceeded        = errors.New("nats: server maximum connections exceeded")
	ErrMaxMessages                   = errors.New("nats: maximum messages delivered")
	ErrMaxPayload                    = errors.New("nats: maximum payload exceeded")
	ErrMaxSubscriptionsExceeded      = errors.New("nats: server maximum subscriptions exceeded")
	ErrMixingWebsocketSchemes        = errors.New("nats: mixing of websocket and non websocket URLs is not allowed")
	ErrNoInfoReceived                = errors.New("nats: protocol exception, INFO not received")
	ErrPermissionViolation           = errors.New("nats: permissions violation")
	ErrReconnectBufExceeded          = errors.New("nats: outbound buffer limit exceeded")
	ErrSecureConnRequired            = errors.New("nats: secure connection required")
	ErrSecureConnWanted              = errors.New("nats: secure connection not available")
	ErrSlowConsumer                  = errors.New("nats: slow consumer, messages dropped")
	ErrStaleConnection               = errors.New("nats: stale connection")
	ErrTimeout                       = errors.New("nats: timeout")
	ErrTLS                           = errors.New("nats: tls error")
)
