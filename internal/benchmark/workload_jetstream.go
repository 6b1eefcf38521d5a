package main

import (
	"runtime/debug"
	"strings"
	"time"
)

// The workloads in this file use JetStream on the real server, which usually
// limits the throughput, so most targets are for the client's CPU time.

const (
	streamBatch = 10_000 // messages or keys stored for each measured run
	fetchSize   = 250
)

// jetStreamWorkload runs against a server whose peer stores small messages.
type jetStreamWorkload func(*meter, jetStreamClient, *peer)

func (w jetStreamWorkload) run(b *meter, lib library) {
	p := peerSpec{}.startJetStream(small)
	w(b, lib.connectJetStream(p.endpoint), p)
}

func publishAsync(b *meter, js jetStreamClient, p *peer) {
	// This is below the default limit of unacknowledged publishes, above which a
	// slow server would cause an error.
	const batchSize = 2_000
	next := small.iterateCycle()
	sent := b.measureSteadyState(batchSize, repeatStep(func(int) { js.publishAsync(batchSize, next) }))
	verifyCount("messages stored", p.counts().Published, sent)
}

func publishSync(b *meter, js jetStreamClient, p *peer) {
	next := small.iterateCycle()
	sent := b.measureSteadyState(1, repeatStep(func(int) { js.publish(next()) }))
	verifyCount("messages stored", p.counts().Published, sent)
}

func repeatStep(step func(i int)) func(steps int) {
	return func(steps int) {
		for i := range steps {
			step(i)
		}
	}
}

// consumeMode selects the API through which a consumer is read.
type consumeMode int

const (
	byConsume consumeMode = iota
	byMessages
	byFetch
)

// consumeWorkload receives, reads and acks messages that are already in the stream.
type consumeWorkload struct {
	traffic traffic
	mode    consumeMode
	work    time.Duration // CPU time that the handler spends per message
	peer    peerSpec
}

func (w consumeWorkload) run(b *meter, lib library) {
	w.measure(b, func(e endpoint) func(int) {
		js := lib.connectJetStream(e)
		consumer := js.getConsumer(formatConsumerName(0))
		return func(n int) {
			w.receive(consumer, n)
			js.flush()
		}
	})
}

func (w consumeWorkload) runSocket(b *meter) {
	w.measure(b, func(e endpoint) func(int) { return dialPullSocket(e, w.traffic.Sizes[0]).consume })
}

func (w consumeWorkload) measure(b *meter, connect func(endpoint) (consume func(n int))) {
	p, n := w.peer.startJetStream(w.traffic), b.scale(streamBatch)
	consume := connect(p.endpoint)
	received := b.measureBatches(n, func() { p.execute(command{Send: n}) }, func() { consume(n) })
	verifyCount("messages acked", p.execute(command{WaitForAcks: true}).AckFloor, received)
}

func (w *consumeWorkload) receive(consumer consumerClient, n int) {
	switch w.mode {
	case byConsume:
		win := newWindow(n)
		stop := consumer.consume(0, func(subject, trace string, data []byte, m acker) {
			w.handle(subject, trace, data, m)
			win.add(1)
		})
		win.waitForStep()
		stop()
	case byMessages:
		consumer.iterate(n, w.handle)
	case byFetch:
		for ; n > 0; n -= fetchSize {
			consumer.fetch(min(n, fetchSize), w.handle)
		}
	}
}

func (w *consumeWorkload) handle(subject, trace string, data []byte, m acker) {
	w.traffic.verifyMsg(subject, trace, data)
	if w.work > 0 {
		for start := time.Now(); time.Since(start) < w.work; {
			continue
		}
	}
	exitOnError(m.Ack())
}

// largeConsumeWorkload measures one Consume call until it has handled each of 600
// messages of 1 MiB. The server disconnects a client that requests more than its
// max_pending, so reconnects and redeliveries count as time, not as failures.
type largeConsumeWorkload struct {
	maxBytes int // for PullMaxBytes; zero for the library's default
}

func (w largeConsumeWorkload) run(b *meter, lib library) {
	t, n := trafficWithSizes(miB), b.scale(600)
	p := peerSpec{}.startJetStream(t)
	p.onReconnect, p.ignoreErrors = func() {}, true
	p.execute(command{Send: n})
	js := lib.connectJetStream(p.endpoint)
	consumer, win, handled := js.getConsumer(formatConsumerName(0)), newWindow(1), make(map[string]bool)
	b.measure(n, func() {
		consumer.consume(w.maxBytes, func(subject, trace string, data []byte, m acker) {
			t.verifyMsg(subject, trace, data)
			_ = m.Ack() // fails while the connection is broken
			if sequence := parseStreamSequence(m.Reply()); !handled[sequence] {
				handled[sequence] = true
				win.add(1)
			}
		})
		for range n {
			win.waitForStep()
		}
	})
}

// parseStreamSequence returns the fourth token from the end of an ack subject,
// before the consumer sequence, the timestamp and the pending count.
func parseStreamSequence(ackSubject string) string {
	tokens := strings.Split(ackSubject, ".")
	return tokens[len(tokens)-4]
}

// ackWorkload measures bursts of acks alone, on messages fetched beforehand.
type ackWorkload struct{}

func (ackWorkload) run(b *meter, lib library) {
	p := peerSpec{MaxAckPending: -1}.startJetStream(small)
	js := lib.connectJetStream(p.endpoint)
	consumer, n := js.getConsumer(formatConsumerName(0)), b.scale(streamBatch)
	var fetched []acker
	acked := b.measureBatches(n, func() {
		p.execute(command{Send: n})
		fetched = fetched[:0]
		consumer.fetch(n, func(_, _ string, _ []byte, m acker) { fetched = append(fetched, m) })
		debug.FreeOSMemory() // excludes collecting the fetch's garbage from the measurement
	}, func() {
		for _, m := range fetched {
			exitOnError(m.Ack())
		}
		js.flush()
	})
	verifyCount("messages acked", p.execute(command{WaitForAcks: true}).AckFloor, acked)
}
