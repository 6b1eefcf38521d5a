package main

import (
	"sync/atomic"
	"time"
)

// The workloads in this file go through the real server. Both ends are in the
// sample's process, on a connection each, so its CPU time is the sum of the two.

// startSubscriber starts a server, subscribes h on one connection and returns
// another.
func startSubscriber(lib library, h handler) client {
	e := peerSpec{Server: true}.start().endpoint
	subscriber := lib.connect(e)
	subscriber.subscribe(byCallback, wildcardSubject, h)
	exitOnError(subscriber.Flush())
	return lib.connect(e)
}

// newCyclePublisher returns a function that publishes the next n messages of t.
func newCyclePublisher(c client, t traffic) func(n int) {
	next := t.iterateCycle()
	return func(n int) {
		for range n {
			m := next()
			exitOnError(c.Publish(m.subject, m.data))
		}
	}
}

// pubSubWorkload publishes to a subscriber as fast as the server allows.
type pubSubWorkload struct{ traffic traffic }

func (w pubSubWorkload) run(b *meter, lib library) {
	win := newWindowWithDepth(mediumDepth)
	win.measure(b, newCyclePublisher(startSubscriber(lib, newCountingHandler(w.traffic, win)), w.traffic))
}

func (w pubSubWorkload) runSocket(b *meter) {
	e := peerSpec{Server: true}.start().endpoint
	subscriber, cycle, win := dialSocket(e), w.traffic.newCycle(), newWindowWithDepth(mediumDepth)
	subscriber.subscribe(wildcardSubject, w.traffic, cycle)
	go subscriber.readLoop(win.add)
	win.measure(b, dialSocket(e).newPublisher(w.traffic, cycle))
}

// fixedRateWorkload publishes burst small messages per interval, and times each
// from the start of its burst to its handler, so that a slow Publish delays later
// ones.
type fixedRateWorkload struct {
	burst    int
	interval time.Duration
}

// run relies on messages arriving in order to know each one's burst.
func (w fixedRateWorkload) run(b *meter, lib library) {
	bursts := max(1, int(latencyDurationFactor*b.duration/w.interval))
	warmUp := max(1, bursts/10)
	starts := make([]atomic.Int64, warmUp+bursts) // since epoch
	latencies := make([]time.Duration, 0, len(starts)*w.burst)
	epoch, phases := time.Now(), newWindow(1)
	publish := newCyclePublisher(startSubscriber(lib, func(subject, trace string, data []byte, _ responder) {
		small.verifyMsg(subject, trace, data)
		latencies = append(latencies, time.Since(epoch)-time.Duration(starts[len(latencies)/w.burst].Load()))
		if n := len(latencies); n == warmUp*w.burst || n == cap(latencies) {
			phases.add(1)
		}
	}), manySubjects)
	phase := func(starts []atomic.Int64) {
		first := time.Now()
		for i := range starts {
			time.Sleep(time.Until(first.Add(time.Duration(i) * w.interval)))
			starts[i].Store(int64(time.Since(epoch)))
			publish(w.burst)
		}
		phases.waitForStep()
	}
	phase(starts[:warmUp])
	b.measure(bursts*w.burst, func() { phase(starts[warmUp:]) })
	b.recordPercentiles(latencies)
}

// requestSubject is the subject of all requests, as for one endpoint of a service.
var requestSubject = small.formatSubject(0)

func echo(subject, trace string, data []byte, m responder) {
	small.verifyMsg(subject, trace, data)
	exitOnError(m.Respond(data))
}

// newCaller returns a function that makes one small request and verifies its reply.
func newCaller(c client) func() {
	data := newPayload(small.Sizes[0])
	return func() { verifyCount("bytes in a reply", len(c.request(requestSubject, data)), len(data)) }
}

// requestWorkload makes requests from many goroutines on one connection.
type requestWorkload struct {
	callers    int
	useService bool // the responder is a micro service, instead of a subscription
}

func (w requestWorkload) run(b *meter, lib library) {
	call := newCaller(w.startResponder(lib))
	b.measureSteadyState(w.callers, func(steps int) {
		runConcurrently(w.callers, func() {
			for range steps {
				call()
			}
		})
	})
}

// startResponder returns the connection for the callers.
func (w requestWorkload) startResponder(lib library) client {
	if !w.useService {
		return startSubscriber(lib, echo)
	}
	e := peerSpec{Server: true}.start().endpoint
	c := lib.connect(e)
	addEndpoint := c.addService(small.verifyMsg)
	addEndpoint("echo", requestSubject)
	exitOnError(c.Flush())
	return lib.connect(e)
}

// serialRequestWorkload measures the latency of one request at a time.
type serialRequestWorkload struct{}

func (serialRequestWorkload) run(b *meter, lib library) {
	measureLatencies(b, newCaller(startSubscriber(lib, echo)))
}

func (serialRequestWorkload) runSocket(b *meter) {
	e := peerSpec{Server: true}.start().endpoint
	withReply, data := traffic{Sizes: small.Sizes, Reply: true}, newPayload(small.Sizes[0])
	requests, replies := []message{{requestSubject, data}}, []message{{replySubject, data}}

	echoSocket := dialSocket(e)
	echoSocket.subscribe(wildcardSubject, withReply, requests)
	go echoSocket.readLoop(echoSocket.newPublisher(small, replies))

	s := dialSocket(e)
	s.subscribe(replySubject, small, replies)
	publish := s.newPublisher(withReply, requests)
	measureLatencies(b, func() {
		for publish(1); s.receive() == 0; {
			continue
		}
	})
}

func measureLatencies(b *meter, call func()) {
	b.duration *= latencyDurationFactor
	var latencies []time.Duration
	b.measureSteadyState(1, func(steps int) {
		latencies = make([]time.Duration, steps)
		for i := range latencies {
			start := time.Now()
			call()
			latencies[i] = time.Since(start)
		}
	})
	b.recordPercentiles(latencies)
}
