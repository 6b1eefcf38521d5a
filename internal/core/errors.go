package core

import (
	"errors"
	"fmt"
)

// Sentinels that the root package exports and documents under the same names.
var (
	ErrBadQueueName       = errors.New("nats: invalid queue name")
	ErrConnectionDraining = errors.New("nats: connection draining")
	ErrMaxControlLine     = errors.New("nats: maximum control line exceeded")
	ErrNoServers          = errors.New("nats: no servers available for connection")
	ErrServerNotInPool    = errors.New("nats: selected server is not in the pool")
)

// errClosedByClient is the cause with which the client closes a socket that has not failed.
var errClosedByClient = errors.New("nats: server connection closed by the client")

func newControlLineError(limit int) error {
	return fmt.Errorf("%w: the subject with its reply or queue exceeds %d bytes; if the server allows more, set MaxControlLine(n)",
		ErrMaxControlLine, limit)
}
