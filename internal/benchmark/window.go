package main

import (
	"log"
	"sync/atomic"
	"time"
)

// A depth is the number of messages that are requested from the sender and not yet
// handled. Every row stays within both clients' default pending limits, so that
// neither drops a message.
const (
	shallowDepth = 1_000 // a consumer that keeps up
	mediumDepth  = 8_000
	deepDepth    = 32_000 // a consumer with a backlog
)

// windowSteps is the number of steps into which a depth is divided.
const windowSteps = 4

// window counts arriving messages in steps, and keeps a sender no more than
// windowSteps ahead of them.
type window struct {
	step    int // messages
	arrived chan struct{}
	timeout *time.Timer // reused, so that waiting allocates nothing

	partial int          // of a step, for add
	total   atomic.Int64 // for addConcurrently
}

func newWindow(step int) *window {
	return &window{step: step, arrived: make(chan struct{}, windowSteps), timeout: time.NewTimer(sampleTimeout)}
}

func newWindowWithDepth(depth int) *window { return newWindow(depth / windowSteps) }

// add counts n messages. Calls must not overlap.
func (w *window) add(n int) {
	for w.partial += n; w.partial >= w.step; w.partial -= w.step {
		w.arrived <- struct{}{}
	}
}

// addConcurrently counts one message, for handlers that run at the same time.
func (w *window) addConcurrently() {
	if w.total.Add(1)%int64(w.step) == 0 {
		w.arrived <- struct{}{}
	}
}

// waitForStep blocks until one more step has arrived.
func (w *window) waitForStep() {
	w.timeout.Reset(sampleTimeout)
	select {
	case <-w.arrived:
	case <-w.timeout.C:
		log.Fatalf("message loss: a step is incomplete after %v", sampleTimeout)
	}
}

// measure calls send for each step, and measures until the last has arrived.
func (w *window) measure(b *meter, send func(messages int)) {
	b.measureSteadyState(w.step, func(steps int) {
		for i := range steps {
			if i >= windowSteps {
				w.waitForStep()
			}
			send(w.step)
		}
		for range min(steps, windowSteps) {
			w.waitForStep()
		}
	})
}
