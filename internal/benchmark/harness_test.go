package main

import (
	"bytes"
	"encoding/xml"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats/internal/testutil"
)

func TestMain(m *testing.M) {
	runIfChild()
	m.Run()
}

// A sample fails if a message is lost, so this also checks delivery.
func TestAllRowsRun(t *testing.T) {
	// By default a program built with -race sleeps for a second when it exits.
	t.Setenv("GORACE", os.Getenv("GORACE")+" atexit_sleep_ms=0")
	rows := speedRows()
	for pair := range slices.Chunk(growthRows(), 2) {
		rows = append(rows, pair[0])
	}
	named := make(map[string]bool)
	for _, r := range rows {
		require.False(t, named[r.name], "two rows are named %s", r.name)
		named[r.name] = true
		t.Run(r.name, func(t *testing.T) {
			t.Parallel()
			result, err := r.measure(1, sample{Duration: time.Millisecond, SizeDivisor: 32})
			require.NoError(t, err)
			for _, s := range []side{baseline, candidate} {
				assert.Contains(t, result.medians[s], elapsed)
				for _, g := range r.targets {
					assert.Contains(t, result.medians[s], g.metric)
				}
			}
		})
	}
}

func TestFramesContainOnlyExpectedMarkerBytes(t *testing.T) {
	for _, tr := range []traffic{withHeaders, mixed, longSubjects, {Sizes: small.Sizes, Reply: true}} {
		for _, m := range tr.newCycle() {
			frame := string(tr.encodeFrame(m, ""))
			require.Equal(t, 1, strings.Count(frame, "B"))
			require.NotContains(t, frame, "G")
		}
	}
}

func TestFrameCycleWritesCompleteFramesInOrder(t *testing.T) {
	cycle := mixed.newCycle()
	frame := func(m message) []byte { return mixed.encodeFrame(m, "7") }
	var expected, actual []byte
	frames, played := newFrameCycle(cycle, frame), 0
	for _, n := range []int{1, 5, 200, 0, 31} {
		frames.writeFrames(n, func(chunk []byte) {
			require.True(t, bytes.HasPrefix(chunk, []byte("MSG ")))
			actual = append(actual, chunk...)
		})
		for range n {
			expected = append(expected, frame(cycle[played%len(cycle)])...)
			played++
		}
		require.True(t, bytes.Equal(expected, actual), "after %d frames", played)
	}
}

func TestComputeMedians(t *testing.T) {
	assert.Equal(t, metrics{elapsed: 2}, computeMedians([]metrics{{elapsed: 9}, {elapsed: 1}, {elapsed: 2}}))
	assert.Equal(t, metrics{elapsed: 3}, computeMedians([]metrics{{elapsed: 9}, {elapsed: 1}, {elapsed: 2}, {elapsed: 4}}))
}

func TestReportsRoundRatiosDown(t *testing.T) {
	newResult := func(name string, baselineTime, allocated float64) rowResult {
		return rowResult{
			name: name, targets: []target{{elapsed, 2}, {allocs, 1}},
			medians: [sideCount]metrics{{elapsed: baselineTime, cpu: 300, allocs: 3}, {elapsed: 100, cpu: 100, allocs: allocated}},
		}
	}
	results := []rowResult{newResult("at-target", 200, 1.01), newResult("below-target", 199.9, 1), newResult("<extra-allocs>", 300, 1.5)}

	text := buildSpeedReport(results).markdown()
	assert.Regexp(t, `at-target .* 2\.00× .* met \|`, text)
	assert.Regexp(t, `below-target .* 1\.99× .* SHORT \|`, text)
	assert.Regexp(t, `extra-allocs.* 3\.00× .* SHORT \|`, text)
	assert.Contains(t, text, "1 of 3 workloads")

	assert.Subset(t, parseChartTexts(t, renderChart(results)), []string{"<extra-allocs>", "1.99×"})
}

func TestGrowthReportFlagsSuperlinearCost(t *testing.T) {
	at := func(name string, ns float64) rowResult {
		res := metrics{elapsed: ns, memory: 500}
		return rowResult{name: name, medians: [sideCount]metrics{res, res}}
	}
	text := buildGrowthReport([]rowResult{at("linear/1", 100), at("linear/10", 120), at("quadratic/1", 100), at("quadratic/10", 1000)}).text()
	assert.Regexp(t, `linear/10 .* 1\.20× .* met`, text)
	assert.Regexp(t, `quadratic/10 .* 10\.00× .* SHORT`, text)
}

func TestCycleInterleavesSubjects(t *testing.T) {
	for expected, tr := range map[int]traffic{maxCycleLength: small, 300: manySubjects} {
		cycle := tr.newCycle()
		require.Equal(t, cycle, tr.newCycle(), "a peer and its sample must compute the same cycle")
		subjects, repeatCount := make(map[string]bool), 0
		for i, m := range cycle {
			subjects[m.subject] = true
			if i > 0 && m.subject == cycle[i-1].subject {
				repeatCount++
			}
		}
		assert.Len(t, subjects, expected)
		assert.Less(t, repeatCount, len(cycle)/100)
	}
}

func TestAllocateLiveHeapSize(t *testing.T) {
	before := testutil.MeasureLiveHeap()
	data := allocateLiveHeap(liveHeapBytes)
	assert.InEpsilon(t, liveHeapBytes, testutil.MeasureLiveHeap()-before, 0.05)
	runtime.KeepAlive(data)
}

func TestReportStatesRoundLimit(t *testing.T) {
	rows := speedRows()
	r := rows[slices.IndexFunc(rows, func(r row) bool { return r.name == "publish/128B" })].limitRounds(1)
	for rounds, expected := range map[int]string{1: "| publish/128B |", 1000: "| publish/128B (n=1) |"} {
		result, err := r.measure(rounds, sample{Duration: time.Millisecond})
		require.NoError(t, err)
		assert.Contains(t, buildSpeedReport([]rowResult{result}).markdown(), expected)
	}
}

func TestChartShowsMetricAndLiveHeapVariant(t *testing.T) {
	newResult := func(name, label string, m metric, baselineValue float64) rowResult {
		return rowResult{name: name, chartLabel: label, targets: []target{{m, 2}}, medians: [sideCount]metrics{{m: baselineValue}, {m: 100}}}
	}
	texts := parseChartTexts(t, renderChart([]rowResult{
		newResult("a", "First", elapsed, 150), newResult("a"+liveHeapSuffix, "", elapsed, 125),
		newResult("b", "Second", cpu, 2200), newResult("c", "", cpu, 700),
	}))
	assert.Contains(t, strings.Join(texts, "|"), "First|elapsed|1.50×|1.25×|Second|CPU|22.00×|")
	assert.NotContains(t, texts, "7.00×")
}

func parseChartTexts(t *testing.T, chart string) []string {
	t.Helper()
	var svg struct {
		Text []string `xml:"text"`
	}
	require.NoError(t, xml.Unmarshal([]byte(chart), &svg))
	return svg.Text
}
