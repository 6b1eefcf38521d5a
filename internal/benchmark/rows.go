package main

import (
	"slices"
	"time"
)

const (
	kiB = 1 << 10
	miB = 1 << 20
)

var (
	notSlower = target{elapsed, 1}
	noMoreCPU = target{cpu, 1}
)

var (
	small        = trafficWithSizes(128)
	mixedSmall   = trafficWithSizes(3, 200, 41, 0, 256, 97, 18, 150, 64, 7, 233)
	mixed        = trafficWithSizes(90, 700, 12, 256, 5000, 33, 1500, 0, 180, 40_000, 61, 420, 2900)
	withHeaders  = traffic{Sizes: small.Sizes, Headers: true}
	longSubjects = traffic{Sizes: small.Sizes, LongSubjects: true}
	// manySubjects fits in the server's per-connection cache of 512 subjects, above
	// which the server's matching dominates a row.
	manySubjects = traffic{Sizes: small.Sizes, Subjects: 300}
	hundredKeys  = traffic{Sizes: small.Sizes, Subjects: 100}
)

// speedRows returns the rows of a default run, in the order of the table.
func speedRows() []row {
	var rows []row
	for _, r := range slices.Concat(publishRows(), receiveRows(), handleRows(), serverRows(), jetStreamRows(), keyValueRows(), objectRows(), idleRows()) {
		rows = append(rows, r)
		if r.liveHeapDurationFactor > 0 {
			rows = append(rows, r.newLiveHeapVariant())
		}
	}
	return rows
}

// These are the values of row.liveHeapDurationFactor.
const (
	// lowAllocationRate is for rows that allocate less than liveHeapBytes per
	// second, where a longer sample would still contain hardly any collection.
	lowAllocationRate = 1
	// highAllocationRate makes a sample span several collections, so that one
	// more or less does not decide the result.
	highAllocationRate = 3
)

// These are the values of row.maxRounds, which keep a full run short.
const (
	// reducedRounds is for rows with long samples, and for secondary rows.
	reducedRounds = 5
	// minimalRounds is for rows that transfer hundreds of MiB, or that hardly vary.
	minimalRounds = 3
)

func publishRows() []row {
	smallTargets := []target{{elapsed, 2.3}, {allocs, 0}}
	return []row{
		compareWithSocket("publish/128B", publishWorkload{traffic: small}, smallTargets...).
			inChart("Publish 128 B").withLiveHeap(lowAllocationRate),
		compareLibraries("publish/0-256B", publishWorkload{traffic: mixedSmall}, smallTargets...),
		compareLibraries("publish/8-goroutines", publishWorkload{traffic: small, goroutines: 8}, smallTargets...),
		compareLibraries("publish/headers", publishWorkload{traffic: withHeaders}, target{elapsed, 2}),
		compareLibraries("publish/long-subjects", publishWorkload{traffic: longSubjects}, target{elapsed, 2}),
		compareLibraries("publish/0-40KB", publishWorkload{traffic: mixed}, notSlower).limitRounds(reducedRounds),
		compareLibraries("publish/1MiB", publishWorkload{traffic: trafficWithSizes(miB)}, notSlower).limitRounds(reducedRounds),
		compareLibraries("publish/TLS", publishWorkload{traffic: small, transport: overTLS}, notSlower).limitRounds(reducedRounds),
		compareLibraries("publish/WebSocket", publishWorkload{traffic: small, transport: overWebSocket}, notSlower).limitRounds(reducedRounds),
	}
}

func receiveRows() []row {
	oneAlloc := target{allocs, 1}
	var callback, headers, nextMsg, interleaved []row
	for _, d := range []struct {
		suffix, label string
		depth         int
		target        target
	}{
		{"-shallow", "shallow: 1,000 in flight", shallowDepth, target{elapsed, 1.6}},
		{"-8000", "8,000 in flight", mediumDepth, target{elapsed, 2}},
		{"-deep", "deep: 32,000 in flight", deepDepth, target{elapsed, 2.3}},
	} {
		callback = append(callback, compareWithSocket("receive/128B"+d.suffix,
			receiveWorkload{traffic: small, depth: d.depth}, d.target, oneAlloc).
			inChart("Receive 128 B, "+d.label).withLiveHeap(highAllocationRate))
		headers = append(headers, compareLibraries("receive/headers"+d.suffix,
			receiveWorkload{traffic: withHeaders, depth: d.depth}, d.target))
		nextMsg = append(nextMsg, compareLibraries("receive/NextMsg"+d.suffix,
			receiveWorkload{traffic: small, depth: d.depth, mode: byNextMsg}, d.target, oneAlloc))
		interleaved = append(interleaved, compareLibraries("receive/300-subscriptions"+d.suffix,
			receiveWorkload{traffic: manySubjects, depth: d.depth, subPerSubject: true}, d.target))
	}
	return slices.Concat(callback, headers, nextMsg, interleaved, []row{
		compareLibraries("receive/0-256B-shallow", receiveWorkload{traffic: mixedSmall, depth: shallowDepth}, target{elapsed, 1.6}, oneAlloc),
		compareLibraries("receive/0-40KB-shallow", receiveWorkload{traffic: mixed, depth: shallowDepth}, notSlower).limitRounds(reducedRounds),
		compareLibraries("receive/1MiB", receiveWorkload{traffic: trafficWithSizes(miB), depth: 16}, notSlower).limitRounds(reducedRounds),
		compareLibraries("receive/TLS-shallow", receiveWorkload{traffic: small, depth: shallowDepth, transport: overTLS}, notSlower).limitRounds(reducedRounds),
		compareLibraries("receive/WebSocket-shallow", receiveWorkload{traffic: small, depth: shallowDepth, transport: overWebSocket}, notSlower).limitRounds(reducedRounds),
		compareLibraries("receive/channel-8000", receiveWorkload{traffic: small, depth: mediumDepth, mode: byChannel}, target{elapsed, 1.5}, oneAlloc),
	})
}

func handleRows() []row {
	noAllocs := target{allocs, 0}
	return []row{
		compareLibraries("handle/128B-shallow", receiveWorkload{traffic: small, depth: shallowDepth, mode: byHandle}, target{elapsed, 1.6}),
		compareLibraries("borrow/128B-shallow", receiveWorkload{traffic: small, depth: shallowDepth, mode: byBorrow}, target{elapsed, 2.2}, target{cpu, 2.7}, noAllocs).
			inChart("Receive 128 B with Borrow, shallow").withLiveHeap(highAllocationRate),
		compareLibraries("borrow/128B-deep", receiveWorkload{traffic: small, depth: deepDepth, mode: byBorrow}, target{elapsed, 3}, noAllocs),
		compareLibraries("borrow/16KiB-shallow", receiveWorkload{traffic: trafficWithSizes(16 * kiB), depth: shallowDepth, mode: byBorrow}, target{elapsed, 3}, noAllocs).limitRounds(reducedRounds),
		compareLibraries("workers/128B-shallow", receiveWorkload{traffic: hundredKeys, depth: shallowDepth, mode: byWorkers}, notSlower),
		compareLibraries("workers/2ms-handler", receiveWorkload{traffic: hundredKeys, depth: 400, mode: byWorkers, sleep: 2 * time.Millisecond}, notSlower).limitRounds(reducedRounds),
	}
}

func serverRows() []row {
	return []row{
		compareWithSocket("pubsub/128B", pubSubWorkload{manySubjects}, target{cpu, 1.6}).
			inChart("Publisher to subscriber through the server").withLiveHeap(highAllocationRate),
		compareLibraries("pubsub/1k-per-second", fixedRateWorkload{burst: 1, interval: time.Millisecond}, noMoreCPU, target{p50, 1}, target{p99, 1}).
			limitRounds(reducedRounds),
		compareLibraries("pubsub/20k-per-second", fixedRateWorkload{burst: 20, interval: time.Millisecond}, target{p50, 1}, target{p99, 1}, target{p999, 1}).
			limitRounds(reducedRounds),
		compareLibraries("pubsub/bursts", fixedRateWorkload{burst: 2000, interval: 20 * time.Millisecond}, noMoreCPU, target{p50, 1}, target{p99, 1}).
			limitRounds(reducedRounds),
		compareWithSocket("request/one-at-a-time", serialRequestWorkload{}, target{p50, 1.2}, target{p99, 1}, target{allocs, 3}).
			inChart("One request at a time").withLiveHeap(lowAllocationRate).limitRounds(reducedRounds),
		compareLibraries("request/64-concurrent", requestWorkload{callers: 64}, target{cpu, 2}, target{allocs, 3}).
			inChart("64 concurrent requests").withLiveHeap(lowAllocationRate),
		compareLibraries("micro/64-concurrent", requestWorkload{callers: 64, useService: true}, target{cpu, 2}).
			inChart("64 concurrent requests to a micro service").withLiveHeap(lowAllocationRate),
	}
}

func jetStreamRows() []row {
	consume := func(name string, w consumeWorkload) row {
		return compareLibraries("jetstream/"+name, w, noMoreCPU, notSlower).limitRounds(reducedRounds)
	}
	const roundTrip = 2 * time.Millisecond
	return []row{
		compareLibraries("jetstream/Publish", jetStreamWorkload(publishSync), noMoreCPU).limitRounds(reducedRounds),
		compareLibraries("jetstream/PublishAsync", jetStreamWorkload(publishAsync), target{cpu, 2}).
			inChart("JetStream PublishAsync").withLiveHeap(lowAllocationRate),
		compareWithSocket("jetstream/Consume", consumeWorkload{traffic: small}, target{cpu, 1.6}, notSlower).
			inChart("JetStream Consume, explicit acks").withLiveHeap(lowAllocationRate),
		compareLibraries("jetstream/Consume-AckAll", consumeWorkload{traffic: small, peer: peerSpec{AckAll: true}}, target{elapsed, 1.7}).
			inChart("JetStream Consume, AckAll").withLiveHeap(lowAllocationRate),
		consume("Consume-headers", consumeWorkload{traffic: withHeaders}),
		consume("Consume-4KiB", consumeWorkload{traffic: trafficWithSizes(4 * kiB)}),
		consume("Consume-20us-handler", consumeWorkload{traffic: small, work: 20 * time.Microsecond}),
		consume("Consume-2ms-RTT", consumeWorkload{traffic: small, peer: peerSpec{RoundTrip: roundTrip}}),
		consume("Consume-200-pending", consumeWorkload{traffic: small, peer: peerSpec{RoundTrip: roundTrip, MaxAckPending: 200}}),
		// One round, because a disconnected client waits out the AckWait of 30 s.
		compareLibraries("jetstream/Consume-1MiB", largeConsumeWorkload{}, target{elapsed, 10}).limitRounds(1),
		compareLibraries("jetstream/Consume-1MiB-PullMaxBytes", largeConsumeWorkload{maxBytes: 8 * miB}, notSlower).limitRounds(minimalRounds),
		consume("Messages", consumeWorkload{traffic: small, mode: byMessages}),
		compareLibraries("jetstream/Fetch", consumeWorkload{traffic: small, mode: byFetch}, noMoreCPU).limitRounds(reducedRounds),
		compareLibraries("jetstream/Ack", ackWorkload{}, noMoreCPU).limitRounds(reducedRounds),
	}
}

func keyValueRows() []row {
	return []row{
		compareLibraries("kv/Put", jetStreamWorkload(putKeys), noMoreCPU).limitRounds(reducedRounds),
		compareLibraries("kv/Get", jetStreamWorkload(getKeys), noMoreCPU).limitRounds(reducedRounds),
		compareLibraries("kv/GetMany-vs-serial", getManyWorkload{goroutines: 1}, target{elapsed, 15}).limitRounds(reducedRounds),
		compareLibraries("kv/GetMany-vs-50-goroutines", getManyWorkload{goroutines: 50}, target{elapsed, 3}).limitRounds(reducedRounds),
		compareLibraries("kv/Watch", jetStreamWorkload(watchKeys), noMoreCPU).limitRounds(reducedRounds),
	}
}

func objectRows() []row {
	return []row{
		compareLibraries("object/Put", objectPutWorkload{}, notSlower).limitRounds(minimalRounds),
		compareLibraries("object/Get", objectReadWorkload(streamObject), notSlower).limitRounds(minimalRounds),
		compareLibraries("object/GetBytes", objectReadWorkload(getObjectBytes), target{elapsed, 2}).
			inChart("Object GetBytes, 256 MiB").limitRounds(minimalRounds),
		compareLibraries("object/1MiB-range", objectReadWorkload(readObjectRange), target{elapsed, 20}).limitRounds(minimalRounds),
	}
}

func idleRows() []row {
	return []row{
		compareLibraries("idle/subscription", idleSubscriptions(10_000), target{memory, 4}).inChart("Idle subscription").limitRounds(minimalRounds),
		compareLibraries("idle/connection", idleConnections(200), target{memory, 1}).limitRounds(minimalRounds),
	}
}
