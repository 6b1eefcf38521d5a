package workerpool

import (
	"bytes"
	"runtime"
)

// goroutineID is the start of a stack trace: "goroutine 12 ", padded.
type goroutineID [32]byte

// getGoroutineID identifies the caller. Drain takes no context, so only this can
// tell it that it was called from a handler, which it must not wait for.
func getGoroutineID() goroutineID {
	var id goroutineID
	runtime.Stack(id[:], false)
	const label = len("goroutine ")
	clear(id[label+bytes.IndexByte(id[label:], ' '):])
	return id
}
