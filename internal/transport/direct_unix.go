//go:build linux || darwin

package transport

import (
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// directWriter makes one non-blocking system call per write.
type directWriter struct {
	raw     syscall.RawConn
	attempt func(fd uintptr) bool // w.writeFD, bound once
	parts   [3][]byte
	written int
}

func newDirectWriter(socket *net.TCPConn) *directWriter {
	raw, err := socket.SyscallConn()
	if err != nil {
		return nil
	}
	w := &directWriter{raw: raw}
	w.attempt = w.writeFD
	return w
}

func (w *directWriter) write(head, body, tail []byte) int {
	w.parts, w.written = [3][]byte{head, body, tail}, 0
	_ = w.raw.Write(w.attempt) // A closed socket accepts no bytes.
	w.parts = [3][]byte{}
	return max(w.written, 0)
}

// writeFD always calls syscall.Write, which tells the race detector that the write
// happens before whatever reads it. Package unix does not, and an application's tests
// would then report races between a publisher and its subscriber.
func (w *directWriter) writeFD(fd uintptr) bool {
	if len(w.parts[1]) == 0 {
		w.written, _ = syscall.Write(int(fd), w.parts[0])
	} else {
		_, _ = syscall.Write(int(fd), nil)
		w.written, _ = unix.Writev(int(fd), w.parts[:])
	}
	return true
}
