package main

import (
	"fmt"
	"sync/atomic"
)

const (
	keyCount  = 1000
	valueSize = 128
)

func newKeyNames(n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = fmt.Sprintf("item.%06d", i)
	}
	return keys
}

func verifyValue(value []byte) { verifyCount("bytes in a value", len(value), valueSize) }

func putKeys(b *meter, js jetStreamClient, p *peer) {
	keys, value := newKeyNames(keyCount), newPayload(valueSize)
	puts := b.measureSteadyState(1, repeatStep(func(i int) { js.put(keys[i%keyCount], value) }))
	verifyCount("values stored", p.counts().Puts, puts)
}

func getKeys(b *meter, js jetStreamClient, p *peer) {
	p.execute(command{Keys: keyCount})
	keys := newKeyNames(keyCount)
	b.measureSteadyState(1, repeatStep(func(i int) { verifyValue(js.get(keys[i%keyCount])) }))
}

// getManyWorkload reads keyCount keys with GetMany or, on a library that lacks it,
// with Get from the given number of goroutines.
type getManyWorkload struct{ goroutines int }

func (w getManyWorkload) run(b *meter, lib library) {
	p, keys := peerSpec{}.startJetStream(small), newKeyNames(b.scale(keyCount))
	p.execute(command{Keys: len(keys)})
	js := lib.connectJetStream(p.endpoint)
	b.measureSteadyState(len(keys), repeatStep(func(int) {
		if js.getMany != nil {
			lookUp := js.getMany(keys)
			for _, key := range keys {
				verifyValue(lookUp(key))
			}
			return
		}
		var claimed atomic.Int64
		runConcurrently(w.goroutines, func() {
			for n := claimed.Add(1); n <= int64(len(keys)); n = claimed.Add(1) {
				verifyValue(js.get(keys[n-1]))
			}
		})
	}))
}

// watchKeys measures a watcher from its start to its last initial value.
func watchKeys(b *meter, js jetStreamClient, p *peer) {
	n := b.scale(streamBatch)
	p.execute(command{Keys: n})
	b.measureSteadyState(n, repeatStep(func(int) {
		next, stop := js.watch(">")
		for range n {
			verifyValue(next())
		}
		stop()
	}))
}
