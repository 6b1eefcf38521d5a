package jetstream_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/jetstream"
)

func (c *client) createOrdered(cfg jetstream.OrderedConsumerConfig) jetstream.Consumer {
	return must(c.js.OrderedConsumer(c.ctx, "JOBS", cfg))
}

func TestOrderedConsumerAcrossFaults(t *testing.T) {
	runForEachMethod(t, func(t *testing.T, f *fixture, s readMethod) {
		const n = 1200
		f.publishNumbers(n)
		remote, link := f.connectThroughLink()
		c := remote.createOrdered(jetstream.OrderedConsumerConfig{})
		faults := map[uint64]func(){
			100: func() { link.CutAfter(-1, 1500) },
			400: func() { _ = f.stream.DeleteConsumer(f.ctx, c.CachedInfo().Name) },
			800: f.restart,
		}
		received := make(chan jetstream.Msg)
		s.start(c, func(m jetstream.Msg) {
			select {
			case received <- m:
			case <-t.Context().Done():
			}
		}, jetstream.PullMaxMessages(50))
		for expected := uint64(1); expected <= n; expected++ {
			require.Equal(t, expected, getStreamSeq(testutil.Receive(t, received)))
			if fault := faults[expected]; fault != nil {
				fault()
			}
		}
	})
}

// takeDelivery takes a message from under an ordered consumer, as a lossy network would.
func (c *client) takeDelivery(ordered jetstream.Consumer) {
	must(must(c.js.Consumer(c.ctx, "JOBS", ordered.CachedInfo().Name)).Next())
}

func TestOrderedConsumerAfterGap(t *testing.T) {
	f := setup(t)
	f.publishNumbers(3)
	c := f.createOrdered(jetstream.OrderedConsumerConfig{NamePrefix: "p"})
	require.Equal(t, []uint64{1}, f.readBatch(c.Fetch(1)))
	require.Equal(t, "p_1", c.CachedInfo().Name)
	f.takeDelivery(c)
	require.Equal(t, []uint64{2, 3}, f.readBatch(c.Fetch(2)))
	require.Eventually(t, func() bool {
		names := testutil.ReceiveAll(t, f.stream.ConsumerNames(f.ctx).Name())
		return len(names) == 1 && names[0] == "p_2"
	}, testutil.Timeout, time.Millisecond)
}

func TestOrderedConsumerAfterLostLastDelivery(t *testing.T) {
	f := setup(t)
	f.publishNumbers(1)
	c := f.createOrdered(jetstream.OrderedConsumerConfig{})
	f.takeDelivery(c)
	require.EqualValues(t, 1, getStreamSeq(must(must(c.Messages(jetstream.PullHeartbeat(100*time.Millisecond))).Next())))
}

func TestOrderedConsumerKeepsStartAcrossRestart(t *testing.T) {
	f := setup(t)
	f.publishNumbers(2)
	fresh := f.createOrdered(jetstream.OrderedConsumerConfig{DeliverPolicy: jetstream.DeliverNewPolicy})
	last := f.createOrdered(jetstream.OrderedConsumerConfig{DeliverPolicy: jetstream.DeliverLastPolicy})
	second := f.createOrdered(jetstream.OrderedConsumerConfig{OptStartSeq: 2, FilterSubjects: []string{"jobs.a", "jobs.b"}})
	f.restart()
	f.publishNumbers(2)
	require.Equal(t, []uint64{3, 4}, f.readBatch(fresh.Fetch(2)))
	require.Equal(t, []uint64{2, 3, 4}, f.readBatch(last.Fetch(3)))
	require.Equal(t, []uint64{2, 3, 4}, f.readBatch(second.FetchNoWait(9)))
	require.Equal(t, []uint64{4}, f.readBatch(f.createOrdered(jetstream.OrderedConsumerConfig{DeliverPolicy: jetstream.DeliverLastPerSubjectPolicy}).FetchNoWait(9)))
}

func TestOrderedConsumerWithSuccessiveReaders(t *testing.T) {
	f := setup(t)
	f.publishNumbers(10)
	c := f.createOrdered(jetstream.OrderedConsumerConfig{NamePrefix: "p"})
	it := must(c.Messages(jetstream.PullMaxMessages(10)))
	require.EqualValues(t, 1, getStreamSeq(must(it.Next())))
	require.Equal(t, jetstream.ErrOrderedConsumerConcurrentRequests, testutil.ErrorOf(c.Next()))
	f.waitForDeliveries(c, 10)
	it.Stop()
	require.EqualValues(t, 2, getStreamSeq(must(c.Next())))

	must(f.createOrdered(jetstream.OrderedConsumerConfig{NamePrefix: "q"}).Next()) // as an earlier run did
	require.EqualValues(t, 1, getStreamSeq(must(f.createOrdered(jetstream.OrderedConsumerConfig{NamePrefix: "q"}).Next())))
}

func TestOrderedConsumerAfterStreamDeletion(t *testing.T) {
	f := setup(t)
	c := f.createOrdered(jetstream.OrderedConsumerConfig{})
	it := must(c.Messages())
	f.waitForPull(c) // One that meets the deletion gets no answer, and waits for its heartbeats.
	require.NoError(t, f.js.DeleteStream(f.ctx, "JOBS"))
	require.Equal(t, jetstream.ErrConsumerDeleted, testutil.ErrorOf(it.Next()))
	require.Equal(t, jetstream.ErrMsgIteratorClosed, testutil.ErrorOf(it.Next()))
}

func TestOrderedConsumerWithOrderByAcrossStops(t *testing.T) {
	const msgCount = 2000
	f := setup(t)
	for i := range msgCount {
		must(f.js.PublishAsync(fmt.Sprint("jobs.", i%7), nil))
	}
	testutil.Receive(t, f.js.PublishAsyncComplete())
	c := f.createOrdered(jetstream.OrderedConsumerConfig{})
	handled, capture := captureMsgs()
	for len(handled) < msgCount {
		// One key is stuck until Stop, so the others overtake its messages.
		goal := len(handled) + 200
		reader := must(c.Handle(func(ctx context.Context, m jetstream.Msg) error {
			if m.Subject() == "jobs.0" && goal < msgCount/2 {
				<-ctx.Done()
				return ctx.Err()
			}
			capture(m)
			return nil
		}, nats.Workers(4), nats.OrderBy(nats.BySubject), jetstream.PullMaxMessages(1000)))
		testutil.WaitUntil(t, "more are handled", func() bool { return len(handled) >= min(goal, msgCount) })
		reader.Stop()
		testutil.Receive(t, reader.Closed())
	}
	require.Len(t, handled, msgCount)
	lastSeqs := map[string]uint64{}
	for range msgCount {
		m := <-handled
		require.Greater(t, getStreamSeq(m), lastSeqs[m.Subject()])
		lastSeqs[m.Subject()] = getStreamSeq(m)
	}
}

func TestOrderedConsumerDuringNetworkStall(t *testing.T) {
	f := setup(t)
	remote, link := f.connectThroughLink()
	it := must(remote.createOrdered(jetstream.OrderedConsumerConfig{}).Messages(jetstream.PullHeartbeat(20 * time.Millisecond)))
	link.Stall()
	require.Equal(t, nats.ErrTimeout, testutil.ErrorOf(it.Next(jetstream.NextMaxWait(300*time.Millisecond))))
	f.publishNumbers(1)
	link.Restore()
	require.EqualValues(t, 1, getStreamSeq(must(it.Next())))
}

func TestReplayOriginalWithIntervalAboveHeartbeat(t *testing.T) {
	const interval = 700 * time.Millisecond
	f := setup(t)
	f.publishNumbers(1)
	time.Sleep(interval)
	f.publishNumbers(1)
	for _, c := range []jetstream.Consumer{
		f.createOrdered(jetstream.OrderedConsumerConfig{ReplayPolicy: jetstream.ReplayOriginalPolicy}),
		f.createConsumer(jetstream.ConsumerConfig{ReplayPolicy: jetstream.ReplayOriginalPolicy}),
	} {
		start := time.Now()
		it := must(c.Messages(jetstream.PullHeartbeat(50 * time.Millisecond)))
		require.Equal(t, []uint64{1, 2}, []uint64{getStreamSeq(must(it.Next())), getStreamSeq(must(it.Next()))})
		require.GreaterOrEqual(t, time.Since(start), interval)
	}
}

func TestOrderedConsumerAfterStreamIsRecreated(t *testing.T) {
	f := setup(t)
	f.publishNumbers(2)
	c := f.createOrdered(jetstream.OrderedConsumerConfig{})
	require.Equal(t, []uint64{1, 2}, f.readBatch(c.Fetch(2)))
	require.NoError(t, f.js.DeleteStream(f.ctx, "JOBS"))
	must(f.js.CreateStream(f.ctx, f.stream.CachedInfo().Config))
	f.publishNumbers(5)
	require.Equal(t, jetstream.ErrStreamRecreated, testutil.ErrorOf(must(c.Messages(jetstream.PullHeartbeat(100*time.Millisecond))).Next()))
	f.waitForNoConsumers()
}

func (f *fixture) waitForNoConsumers() {
	f.t.Helper()
	testutil.WaitUntil(f.t, "no consumer is left", func() bool { return must(f.stream.Info(f.ctx)).State.Consumers == 0 })
}

func TestOrderedConsumerIsDeletedWithItsReader(t *testing.T) {
	f := setup(t)
	for _, end := range []func(*client, jetstream.ConsumeContext){
		func(_ *client, reader jetstream.ConsumeContext) { reader.Stop() },
		func(c *client, _ jetstream.ConsumeContext) { require.NoError(t, c.nc.Drain()) },
		func(c *client, _ jetstream.ConsumeContext) { c.nc.Close() },
	} {
		worker := connect(t, f.server.URL())
		end(worker, must(worker.createOrdered(jetstream.OrderedConsumerConfig{}).Consume(func(jetstream.Msg) {})))
		f.waitForNoConsumers()
	}
	c := f.createOrdered(jetstream.OrderedConsumerConfig{NamePrefix: "p"})
	must(c.Messages()).Stop()
	require.Equal(t, "p_2", must(c.Info(f.ctx)).Name)
}

func TestOrderedConsumerWithBothStartOptions(t *testing.T) {
	f := setup(t)
	f.publishNumbers(3)
	for policy, expected := range map[jetstream.DeliverPolicy]uint64{
		jetstream.DeliverAllPolicy: 2, jetstream.DeliverByStartSequencePolicy: 2, jetstream.DeliverByStartTimePolicy: 1, jetstream.DeliverLastPolicy: 3,
	} {
		c := f.createOrdered(jetstream.OrderedConsumerConfig{DeliverPolicy: policy, OptStartSeq: 2, OptStartTime: new(time.Unix(1, 0))})
		require.Equal(t, expected, getStreamSeq(must(c.Next())), policy)
	}
}

func TestOrderedConsumerWithConsumerLimits(t *testing.T) {
	f := setup(t)
	cfg := f.stream.CachedInfo().Config
	cfg.ConsumerLimits.InactiveThreshold = time.Minute
	must(f.js.UpdateStream(f.ctx, cfg))
	require.Equal(t, time.Minute, f.createOrdered(jetstream.OrderedConsumerConfig{}).CachedInfo().Config.InactiveThreshold)
}

func TestOrderedConsumerMaxResetAttempts(t *testing.T) {
	f := setup(t)
	stream := must(f.js.CreateStream(f.ctx, jetstream.StreamConfig{Name: "ONE", MaxConsumers: 1}))
	c := must(stream.OrderedConsumer(f.ctx, jetstream.OrderedConsumerConfig{MaxResetAttempts: 2}))
	require.NoError(t, stream.DeleteConsumer(f.ctx, c.CachedInfo().Name))
	must(stream.CreateConsumer(f.ctx, jetstream.ConsumerConfig{Durable: "other"}))
	require.ErrorIs(t, testutil.ErrorOf(must(c.Messages(jetstream.PullHeartbeat(100*time.Millisecond))).Next()), jetstream.ErrMaximumConsumersLimit)
}
