package main

import (
	"runtime"
	"strconv"
	"sync"
)

// Each workload in this file is an item count, and measures the time to create one
// item and the memory that it retains.

func ignoreMsg(string, string, []byte, responder) {}

// idleSubscriptions have a callback each. A subject's bytes count as part of its
// subscription.
type idleSubscriptions int

func (n idleSubscriptions) run(b *meter, lib library) {
	p := peerSpec{}.start()
	c := lib.connect(p.endpoint)
	b.measureFootprint(int(n), func() { n.subscribe(c) })
	verifyCount("subscriptions at the peer", p.counts().Subscriptions, int(n))
	runtime.KeepAlive(c)
}

func (n idleSubscriptions) subscribe(c client) {
	for i := range int(n) {
		c.subscribe(byCallback, small.formatSubject(i), ignoreMsg)
	}
	exitOnError(c.Flush())
}

// restoredSubscriptions are sent again after a reconnect.
type restoredSubscriptions int

func (n restoredSubscriptions) run(b *meter, lib library) {
	p, reconnects := peerSpec{}.start(), newWindow(1)
	p.onReconnect = func() { reconnects.add(1) }
	c := lib.connect(p.endpoint)
	before := measureLiveBytes()
	idleSubscriptions(n).subscribe(c)
	b.measure(int(n), func() {
		exitOnError(c.ForceReconnect())
		reconnects.waitForStep()
		exitOnError(c.Flush())
	})
	b.recordMemory(int(n), before)
	verifyCount("subscriptions restored", p.counts().Subscriptions, int(n))
	runtime.KeepAlive(c)
}

// idleConnections have made one round trip each.
type idleConnections int

func (n idleConnections) run(b *meter, lib library) {
	p := peerSpec{}.start()
	lib.connect(p.endpoint) // excludes the library's one-time initialization
	clients := make([]client, n)
	b.measureFootprint(int(n), func() {
		for i := range clients {
			clients[i] = lib.connect(p.endpoint)
			exitOnError(clients[i].Flush())
		}
	})
	runtime.KeepAlive(clients)
}

// inflightRequests are answered only when all have arrived. The memory includes
// each caller's goroutine and the responder's copy of its request.
type inflightRequests int

func (n inflightRequests) run(b *meter, lib library) {
	unanswered, win := make([]responder, 0, n), newWindow(int(n))
	c := startSubscriber(lib, func(_, _ string, _ []byte, m responder) {
		unanswered = append(unanswered, m)
		win.add(1)
	})
	var callers sync.WaitGroup
	b.measureFootprint(int(n), func() {
		for range n {
			callers.Go(newCaller(c))
		}
		win.waitForStep()
	})
	reply := newPayload(small.Sizes[0])
	b.measure(0, func() {
		for _, m := range unanswered {
			exitOnError(m.Respond(reply))
		}
		callers.Wait()
	})
}

// pendingMessages are 64-byte messages queued behind a blocked handler.
type pendingMessages int

func (n pendingMessages) run(b *meter, lib library) {
	p := peerSpec{Traffic: trafficWithSizes(64)}.start()
	c, win, release := lib.connect(p.endpoint), newWindow(int(n)), make(chan struct{})
	c.subscribe(byCallback, wildcardSubject, func(_, _ string, _ []byte, _ responder) {
		<-release
		win.add(1)
	})
	exitOnError(c.Flush())
	b.measureFootprint(int(n), func() {
		p.execute(command{Send: int(n)})
		exitOnError(c.Flush())
	})
	b.measure(0, func() {
		close(release)
		win.waitForStep()
	})
}

// activeConsumers share one connection. Each handles and acks the stream's few
// messages, and then waits for more.
type activeConsumers int

func (n activeConsumers) run(b *meter, lib library) {
	const messageCount = 10
	p := peerSpec{Consumers: int(n)}.startJetStream(small)
	p.execute(command{Send: messageCount})
	js, win := lib.connectJetStream(p.endpoint), newWindow(messageCount*int(n))
	stops := make([]func(), n)
	b.measureFootprint(int(n), func() {
		for i := range stops {
			stops[i] = js.getConsumer(formatConsumerName(i)).consume(0, func(subject, trace string, data []byte, m acker) {
				small.verifyMsg(subject, trace, data)
				exitOnError(m.Ack())
				win.addConcurrently()
			})
		}
		win.waitForStep()
		js.flush()
	})
	runtime.KeepAlive(stops)
}

// activeWatchers share one connection. Each watches its own key, and receives the
// initial value and one update.
type activeWatchers int

func (n activeWatchers) run(b *meter, lib library) {
	p := peerSpec{}.startJetStream(small)
	p.execute(command{Keys: int(n)})
	js, keys := lib.connectJetStream(p.endpoint), newKeyNames(int(n))
	watchers := make([]func() []byte, n)
	b.measureFootprint(int(n), func() {
		for i, key := range keys {
			watchers[i], _ = js.watch(key)
			verifyValue(watchers[i]())
		}
		p.execute(command{Keys: int(n)})
		for _, next := range watchers {
			verifyValue(next())
		}
	})
	runtime.KeepAlive(watchers)
}

// serviceEndpoints belong to one micro service, and have answered one request each.
type serviceEndpoints int

func (n serviceEndpoints) run(b *meter, lib library) {
	e := peerSpec{Server: true}.start().endpoint
	c, caller, data := lib.connect(e), lib.connect(e), newPayload(small.Sizes[0])
	addEndpoint := c.addService(small.verifyMsg)
	b.measureFootprint(int(n), func() {
		for i := range int(n) {
			addEndpoint("endpoint-"+strconv.Itoa(i), small.formatSubject(i))
		}
		exitOnError(c.Flush())
		for i := range int(n) {
			verifyCount("bytes in a reply", len(caller.request(small.formatSubject(i), data)), len(data))
		}
	})
	runtime.KeepAlive(addEndpoint)
}

// listedKeys are read with one call of Keys.
type listedKeys int

func (n listedKeys) run(b *meter, lib library) {
	p, count := peerSpec{}.startJetStream(small), b.scale(int(n))
	p.execute(command{Keys: count})
	js := lib.connectJetStream(p.endpoint)
	var keys []string
	b.measureFootprint(count, func() { keys = js.listKeys() })
	verifyCount("listed keys", len(keys), count)
	runtime.KeepAlive(keys)
}
