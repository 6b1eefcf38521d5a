//go:build !linux

package testserver

import (
	"errors"

	"github.com/nats-io/nats-server/v2/server"
)

// startProcess fails, because only Linux kills a child process when its parent
// exits without cleanup, as a test binary does on a panic or a timeout.
func startProcess(string, *server.Options) (Instance, error) {
	return nil, errors.New(BinaryVariable + " is supported only on Linux")
}
