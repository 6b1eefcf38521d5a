package jetstream_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/jetstream"
	"github.com/mayfly-go/nats/natstest"
)

func TestStopHandlesWhatWouldNotBeRedelivered(t *testing.T) {
	for name, cfg := range map[string]jetstream.ConsumerConfig{"MaxDeliver": {MaxDeliver: 3}, "AckNone": {AckPolicy: jetstream.AckNonePolicy}} {
		t.Run(name, func(t *testing.T) {
			const msgCount = 400
			f := setup(t)
			f.publishNumbers(msgCount)
			c := f.createConsumer(cfg)
			var handled payloadCounter
			for range 3 {
				stopped, markStopped := testutil.NewGate(t)
				reader := must(c.Handle(func(ctx context.Context, m jetstream.Msg) error {
					if <-stopped; ctx.Err() == nil {
						handled.add(m.Data())
					}
					return ctx.Err()
				}, jetstream.PullMaxMessages(100)))
				testutil.WaitUntil(t, "the prefetch is full", func() bool { return reader.Stats().Prefetched == 99 })
				reader.Stop()
				markStopped()
				testutil.Receive(t, reader.Closed())
			}
			must(c.Consume(func(m jetstream.Msg) { handled.add(m.Data()); _ = m.Ack() }))
			handled.waitForDistinct(t, msgCount)
		})
	}
}

func TestStopUnderLoadWithAckNone(t *testing.T) {
	const msgCount = 5000
	f := setup(t)
	f.publishNumbers(msgCount)
	c := f.createConsumer(jetstream.ConsumerConfig{AckPolicy: jetstream.AckNonePolicy})
	var handledCount atomic.Uint64
	for handledCount.Load() < msgCount {
		received, capture := captureMsgs()
		reader := must(c.Consume(func(m jetstream.Msg) { handledCount.Add(1); capture(m) }, jetstream.PullMaxMessages(500)))
		testutil.Receive(t, received)
		reader.Stop()
		testutil.Receive(t, reader.Closed())
		require.Equal(t, must(c.Info(f.ctx)).Delivered.Consumer, handledCount.Load())
	}
}

func TestAbandonedMessagesAreReported(t *testing.T) {
	f := setup(t)
	f.publishNumbers(6)
	c := f.createConsumer(jetstream.ConsumerConfig{MaxDeliver: 1})
	it := must(c.Messages(jetstream.PullMaxMessages(3)))
	must(it.Next())
	testutil.WaitUntil(t, "the prefetch is full", func() bool { return it.Stats().Prefetched == 2 })
	it.Stop()
	require.Equal(t, &jetstream.AbandonedError{Stream: "JOBS", Consumer: "workers", Sequences: []uint64{2, 3}}, testutil.Receive(t, f.errors))

	blocked, _ := testutil.NewGate(t)
	reader := must(c.Consume(func(jetstream.Msg) { <-blocked }, jetstream.PullMaxMessages(3)))
	testutil.WaitUntil(t, "the prefetch is full", func() bool { s := reader.Stats(); return s.Prefetched == 2 && s.InHandlers == 1 })
	f.nc.Close()
	require.Equal(t, []uint64{5, 6}, receiveError[*jetstream.AbandonedError](f.client).Sequences)
}

func TestReaderResumesWhenConsumerIsRecreated(t *testing.T) {
	runForEachMethod(t, func(t *testing.T, f *fixture, s readMethod) {
		f.publishNumbers(1)
		c := f.createConsumer(jetstream.ConsumerConfig{})
		require.NoError(t, f.stream.DeleteConsumer(f.ctx, "workers"))
		received, capture := captureMsgs()
		s.start(c, capture, jetstream.PullHeartbeat(200*time.Millisecond)) // 2.10 does not answer such a pull.
		for notFoundCount := 0; notFoundCount < 3; {
			if errors.Is(testutil.Receive(t, f.errors), jetstream.ErrConsumerNotFound) {
				notFoundCount++
			}
		}
		f.createConsumer(jetstream.ConsumerConfig{})
		require.EqualValues(t, 1, getStreamSeq(testutil.Receive(t, received)))
	})
}

// setupWithUser adds the user "u", and returns its client.
func setupWithUser(t *testing.T, permissions string) (*fixture, *client) {
	f := setup(t, testutil.ServerConfig(`no_auth_user: admin
		authorization { users: [{user: admin, password: admin}, {user: u, password: p, permissions: {%s}}] }`, permissions))
	return f, connect(t, f.server.URL(), nats.UserInfo("u", "p"))
}

func TestDeniedPullIsReported(t *testing.T) {
	_, user := setupWithUser(t, `publish: {deny: "$JS.API.CONSUMER.MSG.NEXT.>"}`)
	c := user.createConsumer(jetstream.ConsumerConfig{})
	require.ErrorIs(t, user.waitForBatchError(c.Fetch(1)), nats.ErrPermissionViolation)
	require.ErrorIs(t, user.waitForBatchError(c.FetchNoWait(1)), nats.ErrPermissionViolation)
	require.ErrorIs(t, testutil.ErrorOf(must(c.Messages()).Next()), nats.ErrPermissionViolation)
	reader := must(c.Consume(func(jetstream.Msg) {}))
	testutil.Receive(t, reader.Closed())
	require.ErrorIs(t, reader.Err(), nats.ErrPermissionViolation)
}

func TestFetchAtMaxSubscriptions(t *testing.T) {
	f := setup(t, testutil.ServerConfig("max_subscriptions: 2"))
	c := f.createConsumer(jetstream.ConsumerConfig{})
	must(f.nc.SubscribeSync("other"))
	require.ErrorIs(t, f.waitForBatchError(c.Fetch(1)), nats.ErrMaxSubscriptionsExceeded)
}

func TestAcksWithOnlyAllowResponses(t *testing.T) {
	f, user := setupWithUser(t, `publish: "$JS.API.>", allow_responses: true`)
	f.publishNumbers(3)
	c := user.createConsumer(jetstream.ConsumerConfig{AckWait: shortAckWait})
	denied, markDenied := testutil.NewGate(t)
	reader := must(c.Handle(func(context.Context, jetstream.Msg) error { <-denied; return nil }, jetstream.StopAfter(3), jetstream.PullMaxMessages(3)))
	require.ErrorIs(t, testutil.Receive(t, user.errors), nats.ErrPermissionViolation) // for an extension
	markDenied()
	testutil.Receive(t, reader.Closed())
	f.waitUntilAcked(c)
}

func TestCreateOrUpdateConsumerWithoutInfoPermission(t *testing.T) {
	_, user := setupWithUser(t, `publish: {deny: "$JS.API.CONSUMER.INFO.>"}`)
	for range 2 {
		user.createConsumer(jetstream.ConsumerConfig{})
	}
	require.Empty(t, user.errors)
	require.Equal(t, "new", user.createConsumer(jetstream.ConsumerConfig{Description: "new"}).CachedInfo().Config.Description)
}

// A server that shuts down does not always get its status out, so the test sends it.
func TestConsumeErrHandlerGetsRoutineEvents(t *testing.T) {
	f := setup(t)
	pulls := f.captureSubject("$JS.API.CONSUMER.MSG.NEXT.>")
	errs, onError := captureErrors()
	must(f.createConsumer(jetstream.ConsumerConfig{}).Consume(func(jetstream.Msg) {}, onError))
	for description, expected := range map[string]error{
		"Server Shutdown": jetstream.ErrServerShutdown, "Leadership Change": jetstream.ErrConsumerLeadershipChanged,
	} {
		f.publishRaw(testutil.Receive(t, pulls).Reply, "NATS/1.0 409 "+description+"\r\n\r\n", "")
		require.Equal(t, expected, testutil.Receive(t, errs))
	}
	testutil.Receive(t, pulls)
	require.Empty(t, f.errors)
}

func TestHandlerReadsDuringConnDrain(t *testing.T) {
	f := setup(t)
	f.publishNumbers(3)
	worker := connect(t, f.server.URL())
	draining := worker.nc.StatusChanged(nats.DRAINING_SUBS)
	started, capture := captureMsgs()
	must(worker.createConsumer(jetstream.ConsumerConfig{}).Consume(func(m jetstream.Msg) {
		capture(m)
		<-draining
		ordered := worker.createOrdered(jetstream.OrderedConsumerConfig{})
		assert.NoError(t, testutil.ErrorOf(ordered.Next()))
		it := must(ordered.Messages())
		defer it.Stop()
		assert.EqualValues(t, 2, getStreamSeq(must(it.Next())))
		assert.NoError(t, testutil.ErrorOf(must(jetstream.New(worker.nc)).PublishAsync("jobs.b", nil)))
		assert.Equal(t, nats.ErrConnectionDraining, testutil.ErrorOf(must(worker.js.Consumer(f.ctx, "JOBS", "workers")).Messages()))
	}))
	testutil.Receive(t, started)
	require.NoError(t, worker.nc.Drain())
	require.Empty(t, worker.errors)
	require.EqualValues(t, 4, must(f.stream.Info(f.ctx)).State.Msgs)
}

func TestConnDrainTimeoutCountsIteratorPrefetch(t *testing.T) {
	f := setup(t)
	f.publishNumbers(50)
	it := must(f.createConsumer(jetstream.ConsumerConfig{}).Messages(jetstream.PullMaxMessages(50)))
	must(it.Next())
	testutil.WaitUntil(t, "the prefetch is full", func() bool { return it.Stats().Prefetched == 49 })
	canceled, cancel := context.WithCancel(f.ctx)
	cancel()
	var drainErr *nats.DrainError
	require.ErrorAs(t, f.nc.DrainWithContext(canceled), &drainErr)
	require.Equal(t, 49, drainErr.Messages)
}

func TestExclusiveWaitOptions(t *testing.T) {
	f := setup(t)
	c := f.createConsumer(jetstream.ConsumerConfig{})
	require.ErrorIs(t, testutil.ErrorOf(c.Fetch(1, jetstream.FetchContext(f.ctx), jetstream.FetchMaxWait(time.Second))), jetstream.ErrInvalidOption)
	require.ErrorIs(t, testutil.ErrorOf(must(c.Messages()).Next(jetstream.NextContext(f.ctx), jetstream.NextMaxWait(time.Second))), jetstream.ErrInvalidOption)
}

func TestLameDuckUnderLoad(t *testing.T) {
	t.Parallel()
	const msgCount = 6000
	cluster := natstest.RunCluster(t, natstest.JetStream())
	admin := connect(t, cluster.Servers[1].URL())
	admin.createReplicatedStream(jetstream.MemoryStorage)
	admin.publishNumbers(msgCount)
	admin.createConsumer(jetstream.ConsumerConfig{AckWait: time.Hour})
	admin.electLeader("node-1", "STREAM", "JOBS")
	admin.electLeader("node-1", "CONSUMER", "JOBS.workers")

	worker := connect(t, cluster.Servers[0].URL())
	c := must(worker.js.Consumer(worker.ctx, "JOBS", "workers"))
	var handled payloadCounter
	must(c.Consume(func(m jetstream.Msg) {
		if worker.nc.Stats().Reconnects == 0 { // The load must outlast the migration.
			time.Sleep(time.Millisecond)
		}
		handled.add(m.Data())
		assert.NoError(t, m.Ack(), fmt.Sprint("sequence ", getStreamSeq(m)))
	}, jetstream.PullMaxMessages(20)))
	handled.waitForDistinct(t, 100)
	cluster.Servers[0].LameDuck()
	handled.waitForDistinct(t, msgCount) // A lost delivery would wait for AckWait.
	admin.waitUntilAcked(c)
	require.NotZero(t, worker.nc.Stats().Reconnects)
}

// A connection that fails silently can use up every delivery of a message.
func TestDisconnectWithMaxDeliverIsReported(t *testing.T) {
	f := setup(t)
	worker, link := f.connectThroughLink()
	c := worker.createConsumer(jetstream.ConsumerConfig{MaxDeliver: 3})
	errs, onError := captureErrors()
	must(c.Consume(func(jetstream.Msg) {}, onError))
	f.waitForPull(c)
	worker.cutAndReconnect(link)
	require.ErrorIs(t, testutil.Receive(t, errs), nats.ErrDisconnected)
}
