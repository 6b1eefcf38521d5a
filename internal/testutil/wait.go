package testutil

import (
	"context"
	"testing"
	"time"
)

// Timeout limits the wait for an event that must happen. Only a failing test
// reaches it, so it is long enough for a loaded machine.
const Timeout = 20 * time.Second

const pollInterval = time.Millisecond

// Receive returns the next value from ch, or the zero value if ch is closed. It
// fails the test after [Timeout].
func Receive[T any](tb testing.TB, ch <-chan T) (value T) {
	tb.Helper()
	select {
	case value = <-ch:
	case <-time.After(Timeout):
		tb.Fatalf("received nothing from a %T within %v", ch, Timeout)
	}
	return value
}

// ReceiveAll returns the values from ch until it is closed. It fails the test if
// ch is still open after [Timeout].
func ReceiveAll[T any](tb testing.TB, ch <-chan T) (values []T) {
	tb.Helper()
	for timeout := time.After(Timeout); ; {
		select {
		case value, ok := <-ch:
			if !ok {
				return values
			}
			values = append(values, value)
		case <-timeout:
			tb.Fatalf("a %T is still open after %v and %d values", ch, Timeout, len(values))
		}
	}
}

// TrySend sends value on ch, unless that would block.
func TrySend[T any](ch chan<- T, value T) {
	select {
	case ch <- value:
	default:
	}
}

// WaitUntil polls condition on the calling goroutine until it is true, and fails
// the test with description after [Timeout]. It is for a state change that has
// no event to wait for.
func WaitUntil(tb testing.TB, description string, condition func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(Timeout); !condition(); time.Sleep(pollInterval) {
		if time.Now().After(deadline) {
			tb.Fatalf("timed out after %v waiting until: %s", Timeout, description)
		}
	}
}

// RunAsync calls f in a new goroutine, and returns a channel for its result.
func RunAsync[T any](f func() T) <-chan T {
	result := make(chan T, 1)
	go func() { result <- f() }()
	return result
}

// NewGate returns a channel on which handlers can block. It is closed by the
// first call of open, or when the test ends.
func NewGate(tb testing.TB) (opened <-chan struct{}, open func()) {
	ctx, cancel := context.WithCancel(tb.Context())
	return ctx.Done(), cancel
}
