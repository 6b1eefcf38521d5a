package main

import (
	"fmt"
	"math"
	"runtime"
	"slices"
	"time"
)

// metric is a quantity that a sample measures. Lower is better for all of them.
type metric string

const (
	elapsed metric = "time" // nanoseconds per message
	cpu     metric = "CPU"  // nanoseconds per message, user and system, of the client's process
	allocs  metric = "allocs"
	memory  metric = "memory" // bytes of heap and stack that an item retains
	p50     metric = "p50"    // nanoseconds, as are the next two
	p99     metric = "p99"
	p999    metric = "p99.9"
)

type metrics map[metric]float64

// side identifies one of the implementations that a row compares.
type side int

const (
	baseline   side = iota // nats.go
	candidate              // Mayfly
	bareSocket             // the upper bound, in the rows that have one
	sideCount
)

func (s side) String() string { return [...]string{"nats.go", "Mayfly", "bare socket"}[s] }

// workload is written once and runs on either library.
type workload interface {
	run(*meter, library)
}

// socketWorkload is a workload that a bare socket can also run.
type socketWorkload interface {
	workload
	runSocket(*meter)
}

// row is one comparison, and what Mayfly should achieve in it.
type row struct {
	name       string
	runners    [sideCount]func(*meter)
	targets    []target // the chart shows the first
	chartLabel string   // empty if the chart omits the row
	maxRounds  int      // zero for no limit
	// liveHeapDurationFactor, unless zero, adds a variant of the row that has
	// liveHeapBytes of application data and samples that many times as long.
	liveHeapDurationFactor int
}

// target is the minimum ratio of the baseline's value to Mayfly's or, for allocs,
// Mayfly's maximum per message.
type target struct {
	metric metric
	value  float64
}

// compareLibraries returns a row that runs w on nats.go and on Mayfly.
func compareLibraries(name string, w workload, targets ...target) row {
	return row{name: name, targets: targets, runners: [sideCount]func(*meter){
		baseline:  bindLibrary(natsgoLibrary, w),
		candidate: bindLibrary(mayflyLibrary, w),
	}}
}

// compareWithSocket is compareLibraries with a bare socket as the third side.
func compareWithSocket(name string, w socketWorkload, targets ...target) row {
	r := compareLibraries(name, w, targets...)
	r.runners[bareSocket] = w.runSocket
	return r
}

func (r row) inChart(label string) row {
	r.chartLabel = label
	return r
}

func (r row) limitRounds(maxRounds int) row {
	r.maxRounds = maxRounds
	return r
}

func (r row) withLiveHeap(durationFactor int) row {
	r.liveHeapDurationFactor = durationFactor
	return r
}

// newLiveHeapVariant returns r with liveHeapBytes of application data in the
// sample's process, and without the bare socket, which allocates nothing.
func (r row) newLiveHeapVariant() row {
	variant := row{name: r.name + liveHeapSuffix, targets: r.targets, maxRounds: r.maxRounds}
	for _, s := range []side{baseline, candidate} {
		variant.runners[s] = func(b *meter) {
			data := allocateLiveHeap(b.scale(liveHeapBytes))
			b.duration *= time.Duration(r.liveHeapDurationFactor)
			r.runners[s](b)
			runtime.KeepAlive(data)
		}
	}
	return variant
}

func bindLibrary(lib library, w workload) func(*meter) {
	return func(b *meter) { w.run(b, lib) }
}

// measure samples each side once per round, and rotates their order. It sets
// the Row and Side of template for each sample.
func (r row) measure(rounds int, template sample) (rowResult, error) {
	result := rowResult{row: r}
	if r.maxRounds > 0 && r.maxRounds < rounds {
		rounds, result.isRoundLimited = r.maxRounds, true
	}
	var samples [sideCount][]metrics
	for round := range rounds {
		for offset := range sideCount {
			s := (offset + side(round)) % sideCount
			if r.runners[s] == nil {
				continue
			}
			template.Row, template.Side = r.name, s
			res, err := template.runInSubprocess()
			if err != nil {
				return rowResult{}, fmt.Errorf("%s, %v: %w", r.name, s, err)
			}
			samples[s] = append(samples[s], res)
		}
	}
	for s := range sideCount {
		result.medians[s] = computeMedians(samples[s])
	}
	return result, nil
}

func computeMedians(samples []metrics) metrics {
	values := make(map[metric][]float64)
	for _, res := range samples {
		for m, v := range res {
			values[m] = append(values[m], v)
		}
	}
	res := make(metrics)
	for m, v := range values {
		slices.Sort(v)
		res[m] = (v[(len(v)-1)/2] + v[len(v)/2]) / 2
	}
	return res
}

// rowResult is a row with its measured medians.
type rowResult struct {
	row
	medians        [sideCount]metrics
	isRoundLimited bool // maxRounds was less than the requested rounds
}

// ratio is the baseline's value of m divided by that of s. It is rounded down to
// the two decimals that are shown, so that a miss is never displayed as the
// target.
func (r rowResult) ratio(s side, m metric) float64 {
	return math.Floor(100*r.medians[baseline][m]/r.medians[s][m]) / 100
}

// allocsTolerance allows for what the runtime, timers and growing buffers allocate
// during a sample, per message.
const allocsTolerance = 0.05

func (r rowResult) meetsTarget(t target) bool {
	if t.metric == allocs {
		return r.medians[candidate][allocs] < t.value+allocsTolerance
	}
	return r.ratio(candidate, t.metric) >= t.value
}

func (r rowResult) meetsTargets(targets []target) bool {
	return !slices.ContainsFunc(targets, func(t target) bool { return !r.meetsTarget(t) })
}
