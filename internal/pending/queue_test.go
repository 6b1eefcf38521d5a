package pending

import (
	"errors"
	"flag"
	"runtime"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/mayfly-go/nats/internal/testutil"
)

func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil { // The command line can still override it.
		panic(err)
	}
	goleak.VerifyTestMain(m)
}

type message struct{ id, key int }

func getKey(m message) string { return strconv.Itoa(m.key) }

// testQueue is a Queue and its Owner.
type testQueue struct {
	Queue[message]
	group    Group[message]
	handle   func(message)
	finished chan struct{}
}

func newTestQueue(config Config[message], handle func(message)) *testQueue {
	r := &testQueue{handle: handle, finished: make(chan struct{})}
	r.group.Pool.Close() // so that it keeps no idle goroutine
	r.Init(&r.group, r, config)
	return r
}

func (r *testQueue) Handle(m message, _ time.Duration) { r.handle(m) }
func (r *testQueue) HandlePanic(any)                   {}

func (r *testQueue) Notify(event Event) {
	if event&Finished != 0 {
		close(r.finished)
	}
}

func (r *testQueue) push(items ...Item[message]) { r.group.Pool.Submit(r.Push(items, Now(), nil)...) }

var errEnded = errors.New("ended")

func TestQueueGivesEachMessageExactlyOneOutcome(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var mu sync.Mutex
		var barriers sync.WaitGroup
		outcomeCounts, counts := map[int]int{}, map[string]int64{}
		last, busy, running := map[int]int{}, map[int]bool{}, 0
		newRecorder := func(outcome string) func(message) {
			return func(m message) {
				mu.Lock()
				defer mu.Unlock()
				outcomeCounts[m.id]++
				counts[outcome]++
			}
		}
		policy := &Policy[message]{DropOldest: rapid.Bool().Draw(t, "DropOldest"), OnDrop: newRecorder("dropped")}
		if rapid.Bool().Draw(t, "OrderBy") {
			policy.OrderBy = getKey
		}
		if rapid.Bool().Draw(t, "KeepLatest") {
			policy.KeepLatest = getKey
			if policy.OrderBy != nil { // finer than the order key
				policy.KeepLatest = func(m message) string { return getKey(m) + strconv.Itoa(m.id%3) }
			}
		}
		limit := rapid.SampledFrom([]int{-1, 1, 3, 20, 200})
		config := Config[message]{Limits{limit.Draw(t, "msgs"), limit.Draw(t, "bytes")}, rapid.IntRange(1, 5).Draw(t, "workers"), nil, policy}
		ordered := config.Workers == 1 || policy.OrderBy != nil || policy.KeepLatest != nil

		r := newTestQueue(config, func(m message) {
			mu.Lock()
			running++
			assert.LessOrEqual(t, running, config.Workers)
			assert.False(t, ordered && (busy[m.key] || m.id < last[m.key]), "message %d is out of order", m.id)
			busy[m.key], last[m.key] = true, m.id
			mu.Unlock()
			runtime.Gosched()
			mu.Lock()
			running--
			busy[m.key] = false
			mu.Unlock()
			if newRecorder("delivered")(m); m.id%17 == 0 {
				panic("handler failure")
			}
		})

		total := 0
		for _, keys := range rapid.SliceOfN(rapid.SliceOfN(rapid.IntRange(0, 6), 1, 40), 1, 12).Draw(t, "reads") {
			var items []Item[message]
			for _, key := range keys {
				total++
				items = append(items, Item[message]{Msg: message{total, key}, Size: int32(total % 9)})
			}
			barriers.Add(1)
			r.push(items...)
			if !r.Barrier(barriers.Done) {
				barriers.Done()
			}
			s := r.Stats()
			require.Equal(t, s.Received, int64(s.Msgs)+s.Delivered+s.Dropped)
		}
		isDrained := rapid.Bool().Draw(t, "drain")
		if isDrained {
			r.Seal(errEnded)
		} else {
			r.Close(errEnded)
		}
		<-r.finished
		barriers.Wait()

		for id := 1; id <= total; id++ {
			require.LessOrEqual(t, outcomeCounts[id], 1, "message %d", id)
		}
		s := r.Stats()
		require.Equal(t, [4]int64{int64(total), counts["delivered"], counts["dropped"], int64(total - len(outcomeCounts))},
			[4]int64{s.Received, s.Delivered, s.Dropped, s.Discarded})
		require.Zero(t, s.Msgs+s.Bytes)
		require.False(t, isDrained && s.Discarded > 0)
	})
}

func TestKeyedQueueFreesMemoryOfMillionKeys(t *testing.T) {
	const keys, batch = 1_000_000, 100_000
	var handled sync.WaitGroup
	blocked := make(chan struct{})
	defer close(blocked)
	r := newTestQueue(Config[message]{Limits: Limits{-1, -1}, Workers: 2, Policy: &Policy[message]{KeepLatest: getKey}}, func(m message) {
		if m.key < 0 { // One key that stays must not keep the others' memory.
			<-blocked
			return
		}
		handled.Done()
	})
	r.push(Item[message]{Msg: message{key: -1}})
	before := testutil.MeasureLiveHeap()
	for start := 0; start < keys; start += batch {
		items := make([]Item[message], batch)
		for i := range items {
			items[i].Msg.key = start + i
		}
		handled.Add(batch)
		r.push(items...)
		handled.Wait()
	}
	assert.Less(t, testutil.MeasureLiveHeap()-before, 400<<10)
	assert.EqualValues(t, keys+1, r.Stats().Delivered)
}
