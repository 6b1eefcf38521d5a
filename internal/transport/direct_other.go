//go:build !linux && !darwin

package transport

import "net"

// directWriter does not exist here: every write goes through the writer goroutine.
type directWriter struct{}

func newDirectWriter(*net.TCPConn) *directWriter { return nil }

func (*directWriter) write(_, _, _ []byte) int { return 0 }
