package main

import (
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"
)

// meter records the metrics of one sample. A workload does its setup, calls a
// measure method, and then verifies that no message was lost.
type meter struct {
	duration    time.Duration
	sizeDivisor int
	metrics     metrics

	// Totals over the calls to measure.
	messages     int
	elapsed, cpu time.Duration
	allocs       uint64
}

// scale returns n divided by sample.SizeDivisor, and at least 1.
func (b *meter) scale(n int) int { return max(n/b.sizeDivisor, 1) }

// measure runs f, which transfers the given number of messages, and adds its cost
// to the metrics.
func (b *meter) measure(messages int, f func()) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	startCPU, start := readCPUTime(), time.Now()
	f()
	b.elapsed += time.Since(start)
	b.cpu += readCPUTime() - startCPU
	runtime.ReadMemStats(&after)
	b.allocs += after.Mallocs - before.Mallocs
	b.messages += messages

	n := float64(b.messages)
	b.metrics[elapsed] = float64(b.elapsed) / n
	b.metrics[cpu] = float64(b.cpu) / n
	b.metrics[allocs] = float64(b.allocs) / n
}

func readCPUTime() time.Duration {
	var usage syscall.Rusage
	exitOnError(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// measureSteadyState measures run, which must transfer stepSize messages per step
// and return when the last has arrived. A warm-up estimates the number of steps
// that take b.duration. It returns the message count, including the warm-up.
func (b *meter) measureSteadyState(stepSize int, run func(steps int)) int {
	var warmUp int
	var fastest float64 // steps per nanosecond; a pause can only lower the estimate
	for steps, start := 1, time.Now(); steps == 1 || time.Since(start) < b.duration/5; steps *= 2 {
		runStart := time.Now()
		run(steps)
		fastest = max(fastest, float64(steps)/float64(time.Since(runStart)))
		warmUp += steps
	}
	steps := max(1, int(fastest*float64(b.duration)))
	b.measure(steps*stepSize, func() { run(steps) })
	return (warmUp + steps) * stepSize
}

// measureBatches alternates prepare, which is not measured, and run, which
// transfers size messages. The first run is the warm-up. It returns the message
// count, including the warm-up.
func (b *meter) measureBatches(size int, prepare, run func()) int {
	prepare()
	run()
	for start := time.Now(); b.messages == 0 || time.Since(start) < b.duration; {
		prepare()
		b.measure(size, run)
	}
	return size + b.messages
}

// measureFootprint measures the time that build takes to create n items, and the
// memory that they retain. The caller keeps them reachable.
func (b *meter) measureFootprint(n int, build func()) {
	before := measureLiveBytes()
	b.measure(n, build)
	b.recordMemory(n, before)
}

// recordMemory records the increase of measureLiveBytes over before as the memory
// of n items.
func (b *meter) recordMemory(n int, before float64) {
	b.metrics[memory] = (measureLiveBytes() - before) / float64(n)
}

func measureLiveBytes() float64 {
	runtime.GC()
	runtime.GC() // a sync.Pool releases its items in the second cycle
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc + stats.StackInuse)
}

// latencyDurationFactor multiplies the duration of samples that report
// percentiles, whose tails need more observations than a mean does.
const latencyDurationFactor = 4

// recordPercentiles records the distribution of the last b.messages latencies.
// Earlier elements belong to the warm-up.
func (b *meter) recordPercentiles(latencies []time.Duration) {
	latencies = latencies[len(latencies)-b.messages:]
	slices.Sort(latencies)
	for m, rank := range map[metric]float64{p50: 0.5, p99: 0.99, p999: 0.999} {
		b.metrics[m] = float64(latencies[int(rank*float64(len(latencies)))])
	}
}

// runConcurrently runs f on n goroutines and waits for them.
func runConcurrently(n int, f func()) {
	var wg sync.WaitGroup
	for range n {
		wg.Go(f)
	}
	wg.Wait()
}
