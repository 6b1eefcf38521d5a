// Package testutil holds the functions that the tests of several packages
// share. It imports neither nats nor natstest, so that their internal tests can
// use it.
package testutil

import (
	"bytes"
	"runtime"
	"strings"
	"sync"
	"testing"
)

// Must returns value, and panics if err is not nil.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// ErrorOf returns the error of a call that has two results.
func ErrorOf[T any](_ T, err error) error { return err }

// MeasureLiveHeap returns the bytes of reachable heap objects in the whole
// process, so a test that uses it must not be parallel.
func MeasureLiveHeap() int {
	runtime.GC()
	runtime.GC() // The second cycle empties every sync.Pool.
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// LogBuffer is an io.Writer that collects log output. It is safe for concurrent
// use, and its zero value is ready.
type LogBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

// Write appends p to the buffer.
func (l *LogBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.buf.Write(p)
}

// String returns all output so far.
func (l *LogBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.buf.String()
}

// WaitForText blocks until the output contains text, and fails the test after
// [Timeout].
func (l *LogBuffer) WaitForText(tb testing.TB, text string) {
	tb.Helper()
	WaitUntil(tb, "the log contains "+text, func() bool { return strings.Contains(l.String(), text) })
}
