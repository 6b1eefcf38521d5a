package main

import "time"

// The workloads in this file run against mockServer.

// publishWorkload publishes at the maximum rate, until the peer has read
// everything.
type publishWorkload struct {
	traffic    traffic
	transport  transport
	goroutines int // zero means one
}

func (w publishWorkload) run(b *meter, lib library) {
	p := peerSpec{Transport: w.transport}.start()
	c, cycle, goroutines := lib.connect(p.endpoint), w.traffic.newCycle(), max(w.goroutines, 1)
	sent := b.measureSteadyState(goroutines*len(cycle), func(steps int) {
		runConcurrently(goroutines, func() {
			publish := c.newPublisher(w.traffic.newHeader(cycle[0].subject))
			for range steps {
				for _, m := range cycle {
					exitOnError(publish(m.subject, m.data))
				}
			}
		})
		exitOnError(c.Flush())
	})
	verifyCount("messages at the peer", p.counts().Published, sent)
}

func (w publishWorkload) runSocket(b *meter) {
	p := peerSpec{}.start()
	s, cycle := dialSocket(p.endpoint), w.traffic.newCycle()
	publish := s.newPublisher(w.traffic, cycle)
	sent := b.measureSteadyState(len(cycle), func(steps int) {
		publish(steps * len(cycle))
		s.flush()
	})
	verifyCount("messages at the peer", p.counts().Published, sent)
}

// receiveWorkload receives and reads replayed messages at the maximum rate.
type receiveWorkload struct {
	traffic       traffic
	depth         int
	transport     transport
	mode          receiveMode
	subPerSubject bool          // instead of one wildcard subscription
	sleep         time.Duration // per message, in the handler; requires byWorkers
}

func (w receiveWorkload) run(b *meter, lib library) {
	p := peerSpec{Transport: w.transport, Traffic: w.traffic}.start()
	c, win := lib.connect(p.endpoint), newWindowWithDepth(w.depth)
	h := newCountingHandler(w.traffic, win)
	if w.subPerSubject || w.mode == byWorkers {
		h = func(subject, trace string, data []byte, _ responder) {
			w.traffic.verifyMsg(subject, trace, data)
			if w.sleep > 0 {
				time.Sleep(w.sleep)
			}
			win.addConcurrently()
		}
	}
	if w.subPerSubject {
		for i := range w.traffic.Subjects {
			c.subscribe(w.mode, w.traffic.formatSubject(i), h)
		}
	} else {
		c.subscribe(w.mode, wildcardSubject, h)
	}
	exitOnError(c.Flush())
	p.counts() // the peer encodes its frames before the warm-up
	win.measure(b, p.send)
}

func (w receiveWorkload) runSocket(b *meter) {
	p := peerSpec{Traffic: w.traffic}.start()
	s, win := dialSocket(p.endpoint), newWindowWithDepth(w.depth)
	s.subscribe(wildcardSubject, w.traffic, w.traffic.newCycle())
	p.counts()
	go s.readLoop(win.add)
	win.measure(b, p.send)
}

// newCountingHandler returns a handler that reads a message of t and counts it in
// win. Its calls must not overlap.
func newCountingHandler(t traffic, win *window) handler {
	return func(subject, trace string, data []byte, _ responder) {
		t.verifyMsg(subject, trace, data)
		win.add(1)
	}
}
