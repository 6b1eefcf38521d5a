package core

import (
	"context"
	"errors"
	"net"

	"github.com/mayfly-go/nats/internal/serverpool"
)

// dialAny tries each server once. It returns the first error that is not a
// refused connection, or else ErrNoServers.
func dialAny(ctx context.Context, config *Config) (*session, error) {
	firstErr := ErrNoServers
	for _, server := range config.Pool.All() {
		s, err := dialServer(ctx, config, server)
		switch {
		case err == nil:
			return s, nil
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case firstErr == ErrNoServers && !isConnectionRefused(err):
			firstErr = err
		}
	}
	return nil, firstErr
}

func dialServer(ctx context.Context, config *Config, server serverpool.Server) (*session, error) {
	conn, err := config.Dial(ctx, server)
	if err != nil {
		return nil, err
	}
	return newSession(conn, server), nil
}

// isConnectionRefused reports whether err means that nothing listens at the address.
func isConnectionRefused(err error) bool {
	opErr, isOpErr := errors.AsType[*net.OpError](err)
	_, isDNSErr := errors.AsType[*net.DNSError](err)
	return isOpErr && opErr.Op == "dial" && !opErr.Timeout() && !isDNSErr
}
