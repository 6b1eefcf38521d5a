package jetstream_test

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/jetstream"
)

// publishSized publishes msgCount messages of size bytes, each to its own subject.
func (c *client) publishSized(msgCount, size int) {
	data := make([]byte, size)
	for i := range msgCount {
		must(c.js.Publish(c.ctx, "jobs."+strconv.Itoa(i), data))
	}
}

const largeSize = 1_000_000

func TestReadersOfLargeMessagesStayConnected(t *testing.T) {
	const msgCount, readerCount = 8, 12 // together more than the server's max_pending
	f := setup(t)
	f.publishSized(msgCount, largeSize)
	worker, link := f.connectThroughLink()
	var done []<-chan struct{}
	var consumers []jetstream.Consumer
	for range readerCount {
		consumers = append(consumers, must(must(jetstream.New(worker.nc)).CreateConsumer(f.ctx, "JOBS", jetstream.ConsumerConfig{InactiveThreshold: time.Hour})))
	}
	link.Throttle(200 << 20)
	for _, c := range consumers[1:] {
		done = append(done, must(c.Consume(func(m jetstream.Msg) { _ = m.Ack() }, jetstream.StopAfter(msgCount), jetstream.PullMaxMessages(msgCount))).Closed())
	}
	batch := must(consumers[0].Fetch(msgCount, jetstream.FetchMaxWait(3*testutil.Timeout)))
	for range msgCount {
		require.Len(t, testutil.Receive(t, batch.Messages()).Data(), largeSize)
	}
	for _, closed := range done {
		testutil.Receive(t, closed)
	}
	require.Zero(t, worker.nc.Stats().Reconnects)
	require.Empty(t, worker.errors)
}

func TestBlockedHandlerHoldsBoundedBytes(t *testing.T) {
	f := setup(t)
	f.publishSized(30, largeSize)
	c := f.createConsumer(jetstream.ConsumerConfig{})
	blocked, unblock := testutil.NewGate(t)
	reader := must(c.Consume(func(m jetstream.Msg) { <-blocked; _ = m.Ack() }, jetstream.PullMaxMessages(500)))
	testutil.WaitUntil(t, "half of the byte limit is used", func() bool { return reader.Stats().Prefetched > 4 })
	f.waitForInfo(c, "no pull", func(i *jetstream.ConsumerInfo) bool { return i.NumWaiting == 0 })
	require.LessOrEqual(t, must(c.Info(f.ctx)).NumAckPending, 1+9)
	unblock()
	f.waitUntilAcked(c)
}

func TestMessageAboveDefaultByteLimitIsDelivered(t *testing.T) {
	f := setup(t, testutil.ServerConfig("max_payload: 10MB"))
	f.publishSized(2, 9<<20)
	it := must(f.createConsumer(jetstream.ConsumerConfig{}).Messages())
	for range 2 {
		require.Len(t, must(it.Next()).Data(), 9<<20)
	}
}

func TestSlowJobsAreShared(t *testing.T) {
	for name, opts := range map[string][]jetstream.PullConsumeOpt{"default": nil, "PullMaxMessages": {jetstream.PullMaxMessages(1)}} {
		t.Run(name, func(t *testing.T) {
			runForEachMethod(t, func(t *testing.T, f *fixture, s readMethod) {
				f.publishNumbers(5)
				c := f.createConsumer(jetstream.ConsumerConfig{AckWait: time.Hour})
				started, capture := captureMsgs()
				blocked, _ := testutil.NewGate(t)
				for expected := uint64(1); expected <= 2; expected++ {
					s.start(c, func(m jetstream.Msg) { capture(m); <-blocked }, opts...)
					require.Equal(t, expected, getStreamSeq(testutil.Receive(t, started)))
				}
				require.Equal(t, 2, must(c.Info(f.ctx)).NumAckPending)
			})
		})
	}
}

func TestPrefetchFollowsHandlerSpeed(t *testing.T) {
	const workerCount, jobDuration = 8, 200 * time.Millisecond
	f := setup(t)
	f.publishNumbers(2000)
	c := f.createConsumer(jetstream.ConsumerConfig{})
	slow := must(c.Handle(func(context.Context, jetstream.Msg) error { time.Sleep(jobDuration); return nil }, nats.Workers(workerCount)))
	testutil.WaitUntil(t, "several rounds are handled", func() bool { return slow.Stats().Acked >= 5*workerCount })
	slow.Drain()
	before := slow.Stats().Acked
	testutil.Receive(t, slow.Closed())
	require.LessOrEqual(t, slow.Stats().Acked-before, uint64(workerCount*(1+time.Second/jobDuration)))

	pulls := f.captureSubject("$JS.API.CONSUMER.MSG.NEXT.>")
	must(c.Consume(func(m jetstream.Msg) { _ = m.Ack() }))
	f.waitUntilAcked(c)
	require.Less(t, len(pulls), 200)
}

func TestPullMaxMessagesAcrossReconnects(t *testing.T) {
	f := setup(t)
	worker, link := f.connectThroughLink()
	c := worker.createConsumer(jetstream.ConsumerConfig{AckWait: time.Hour})
	blocked, _ := testutil.NewGate(t)
	must(c.Consume(func(jetstream.Msg) { <-blocked }, jetstream.PullMaxMessages(5)))
	for range 3 {
		f.waitForPull(c)
		worker.cutAndReconnect(link)
	}
	f.publishNumbers(50)
	worker.waitForDeliveries(c, 5)
	require.Equal(t, 5, must(c.Info(f.ctx)).NumAckPending)
}

func TestFetchAcrossReconnectWithoutRedelivery(t *testing.T) {
	for name, cfg := range map[string]jetstream.ConsumerConfig{"AckNone": {AckPolicy: jetstream.AckNonePolicy}, "MaxDeliver": {MaxDeliver: 1}} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			worker, link := f.connectThroughLink()
			c := worker.createConsumer(cfg)
			first := must(c.Fetch(100))
			f.waitForPull(c)
			worker.cutAndReconnect(link)
			require.ErrorIs(t, testutil.Receive(t, worker.errors), nats.ErrDisconnected)
			f.publishNumbers(300)
			require.Len(t, append(worker.readBatch(first, nil), worker.readBatch(c.FetchNoWait(300))...), 300)
		})
	}
}

func TestLongHandlerCallRepeatsOnlyItsMessage(t *testing.T) {
	runForEachMethod(t, func(t *testing.T, f *fixture, s readMethod) {
		const msgCount, slowSeq = 400, 100
		f.publishNumbers(msgCount)
		c := f.createConsumer(jetstream.ConsumerConfig{AckWait: shortAckWait})
		var callCounts [msgCount + 1]atomic.Int32
		reader := s.start(c, func(m jetstream.Msg) {
			if callCounts[getStreamSeq(m)].Add(1) == 1 && getStreamSeq(m) == slowSeq {
				time.Sleep(4 * shortAckWait)
			}
		})
		f.waitUntilAcked(c)
		reader.Drain()
		testutil.Receive(t, reader.Closed())
		for streamSeq := 1; streamSeq <= msgCount; streamSeq++ {
			require.True(t, streamSeq == slowSeq || callCounts[streamSeq].Load() == 1, "sequence %d", streamSeq)
		}
	})
}

// The server skips a subject's last message if it does not fit in a pull's bytes.
func TestLastPerSubjectWithByteLimits(t *testing.T) {
	const subjectCount, size = 40, 100_000
	f := setup(t)
	f.publishSized(subjectCount, 1)
	f.publishSized(subjectCount, size)
	for _, opts := range [][]jetstream.PullMessagesOpt{nil, {jetstream.PullMaxBytes(5 * size / 2)}} {
		it := must(f.createOrdered(jetstream.OrderedConsumerConfig{DeliverPolicy: jetstream.DeliverLastPerSubjectPolicy}).Messages(opts...))
		for i := range uint64(subjectCount) {
			require.Equal(t, subjectCount+i+1, getStreamSeq(must(it.Next())))
		}
	}
	c := f.createOrdered(jetstream.OrderedConsumerConfig{DeliverPolicy: jetstream.DeliverLastPerSubjectPolicy})
	require.Equal(t, []uint64{41, 42}, f.readBatch(c.FetchBytes(5*size/2)))
	require.Equal(t, []uint64{43, 44}, f.readBatch(c.FetchBytes(5*size/2)))
}

func TestPullMaxMessagesWithBytesLimit(t *testing.T) {
	f := setup(t)
	f.publishSized(20, 400)
	f.publishSized(1, 2000)
	pulls := f.captureSubject("$JS.API.CONSUMER.MSG.NEXT.>")
	errs, onError := captureErrors()
	reader := must(f.createConsumer(jetstream.ConsumerConfig{}).Consume(func(m jetstream.Msg) { _ = m.Ack() },
		jetstream.PullMaxMessagesWithBytesLimit(10, 1000), onError))
	require.Contains(t, string(testutil.Receive(t, pulls).Data), `"batch":10,"max_bytes":1000,`)
	require.Equal(t, jetstream.ErrMaxBytesExceeded, testutil.Receive(t, errs))
	testutil.WaitUntil(t, "the small messages are acked", func() bool { return reader.Stats().Acked == 20 })
}

func TestStats(t *testing.T) {
	runForEachMethod(t, func(t *testing.T, f *fixture, s readMethod) {
		f.publishNumbers(10)
		blocked, _ := testutil.NewGate(t)
		reader := s.start(f.createConsumer(jetstream.ConsumerConfig{}), func(m jetstream.Msg) {
			switch {
			case getDeliveryCount(m) > 1:
				<-blocked
			case getStreamSeq(m) == 2:
				_ = m.Term()
			case getStreamSeq(m) == 3:
				_ = m.NakWithDelay(time.Millisecond)
			}
		})
		expected := jetstream.ConsumeStats{InHandlers: 1, Nakked: 1, Terminated: 1, Redelivered: 1}
		testutil.WaitUntil(t, "the redelivery is in the handler", func() bool {
			actual := reader.Stats()
			unfinishedCount := uint64(actual.Prefetched) + actual.Pending
			expected.Prefetched, expected.Pending, expected.Acked = actual.Prefetched, actual.Pending, 8-unfinishedCount
			return actual == expected
		})
		require.NoError(t, reader.Err())
	})
}

func TestDrainAfterHandlersSlowDown(t *testing.T) {
	const fastCount, msgCount = 2000, 4000
	f := setup(t)
	f.publishNumbers(msgCount)
	c := f.createConsumer(jetstream.ConsumerConfig{AckWait: time.Hour})
	slowMsgs, capture := captureMsgs()
	reader := must(c.Handle(func(_ context.Context, m jetstream.Msg) error {
		if getStreamSeq(m) > fastCount {
			capture(m)
			time.Sleep(200 * time.Millisecond)
		}
		return nil
	}, nats.Workers(2)))
	testutil.Receive(t, slowMsgs)
	reader.Drain()
	testutil.Receive(t, reader.Closed())
	require.Less(t, len(slowMsgs), 60)
	must(c.Consume(func(m jetstream.Msg) { _ = m.Ack() }))
	f.waitUntilAcked(c)
}
