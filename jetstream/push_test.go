package jetstream_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/jetstream"
)

// createPushConsumer creates the durable push consumer "workers".
func (c *client) createPushConsumer(cfg jetstream.ConsumerConfig) jetstream.PushConsumer {
	cfg.Durable, cfg.DeliverSubject = "workers", "deliveries"
	return must(c.js.CreateOrUpdatePushConsumer(c.ctx, "JOBS", cfg))
}

func TestPushConsumerLifecycle(t *testing.T) {
	f := setup(t)
	cfg := jetstream.ConsumerConfig{Durable: "push", DeliverSubject: "out", DeliverGroup: "g", FlowControl: true, IdleHeartbeat: time.Second, RateLimit: 1 << 20}
	created := must(f.stream.CreatePushConsumer(f.ctx, cfg)).CachedInfo().Config
	require.Equal(t, []any{"out", "g", true, time.Second, uint64(1 << 20)},
		[]any{created.DeliverSubject, created.DeliverGroup, created.FlowControl, created.IdleHeartbeat, created.RateLimit})
	cfg.Description = "new"
	must(f.stream.UpdatePushConsumer(f.ctx, cfg))
	c := must(f.stream.PushConsumer(f.ctx, "push"))
	require.Equal(t, "new", c.CachedInfo().Config.Description)

	reader := must(c.Consume(func(jetstream.Msg) {}))
	testutil.WaitUntil(t, "it is bound", func() bool { return must(c.Info(f.ctx)).PushBound })
	require.Equal(t, jetstream.ErrConsumerAlreadyConsuming, testutil.ErrorOf(c.Consume(func(jetstream.Msg) {})))
	reader.Stop()
	require.ErrorIs(t, testutil.ErrorOf(c.Handle(func(context.Context, jetstream.Msg) error { return nil }, jetstream.PullMaxMessages(1))), jetstream.ErrInvalidOption)
	must(c.Consume(func(jetstream.Msg) {}))

	f.createConsumer(jetstream.ConsumerConfig{})
	require.Equal(t, jetstream.ErrNotPullConsumer, testutil.ErrorOf(f.stream.CreateConsumer(f.ctx, cfg)))
	require.Equal(t, jetstream.ErrNotPushConsumer, testutil.ErrorOf(f.stream.PushConsumer(f.ctx, "workers")))
	require.Equal(t, jetstream.ErrNotPushConsumer, testutil.ErrorOf(f.stream.CreatePushConsumer(f.ctx, jetstream.ConsumerConfig{})))
	require.Equal(t, jetstream.ErrNotPushConsumer,
		testutil.ErrorOf(f.stream.CreateOrUpdatePushConsumer(f.ctx, jetstream.ConsumerConfig{Durable: "workers", DeliverSubject: "out"})))
}

func TestPushConsumerFlowControl(t *testing.T) {
	const msgCount = 100
	f := setup(t)
	f.publishSized(msgCount, 100_000)
	c := f.createPushConsumer(jetstream.ConsumerConfig{AckPolicy: jetstream.AckNonePolicy, FlowControl: true, IdleHeartbeat: 100 * time.Millisecond})
	statuses := f.captureSubject("*")
	blocked, unblock := testutil.NewGate(t)
	received, capture := captureMsgs()
	must(c.Consume(func(m jetstream.Msg) { <-blocked; capture(m) }))
	for testutil.Receive(t, statuses).Header.Get("Nats-Consumer-Stalled") == "" {
		require.Less(t, must(c.Info(f.ctx)).Delivered.Consumer, uint64(25))
	}
	unblock()
	for i := range uint64(msgCount) {
		require.Equal(t, i+1, getStreamSeq(testutil.Receive(t, received)))
	}
}

func TestPushConsumerWithoutFlowControlReportsDrops(t *testing.T) {
	f := setup(t)
	blocked, _ := testutil.NewGate(t)
	reader := must(f.createPushConsumer(jetstream.ConsumerConfig{}).Consume(func(jetstream.Msg) { <-blocked }))
	f.publishSized(70, largeSize)
	require.ErrorIs(t, testutil.Receive(t, f.errors), nats.ErrSlowConsumer)
	require.Equal(t, 68, reader.Stats().Prefetched)
}

func TestPushConsumerQueueGroup(t *testing.T) {
	const msgCount = 200
	f := setup(t)
	handled, capture := captureMsgs()
	var readers []jetstream.ConsumeContext
	for range 2 {
		member := connect(t, f.server.URL())
		readers = append(readers, must(member.createPushConsumer(jetstream.ConsumerConfig{DeliverGroup: "g"}).Handle(
			func(_ context.Context, m jetstream.Msg) error { capture(m); return nil }, nats.Workers(2))))
		require.NoError(t, member.nc.Flush())
	}
	f.publishNumbers(msgCount)
	testutil.WaitUntil(t, "all are acked", func() bool { return readers[0].Stats().Acked+readers[1].Stats().Acked == msgCount })
	require.Len(t, handled, msgCount)
	require.NotZero(t, readers[0].Stats().Acked*readers[1].Stats().Acked)
}

func TestPushConsumerAcrossRestartAndDeletion(t *testing.T) {
	f := setup(t)
	cfg := jetstream.ConsumerConfig{IdleHeartbeat: 100 * time.Millisecond}
	received, capture := captureMsgs()
	errs, onError := captureErrors()
	must(f.createPushConsumer(cfg).Consume(capture, onError))
	f.restart()
	f.publishNumbers(1)
	require.NoError(t, testutil.Receive(t, received).DoubleAck(f.ctx))

	require.NoError(t, f.stream.DeleteConsumer(f.ctx, "workers"))
	for err := testutil.Receive(t, errs); !errors.Is(err, jetstream.ErrConsumerNotFound); err = testutil.Receive(t, errs) {
		require.Equal(t, jetstream.ErrNoHeartbeat, err)
	}
	cfg.Durable, cfg.DeliverSubject = "workers", "elsewhere"
	must(f.stream.CreatePushConsumer(f.ctx, cfg))
	require.EqualValues(t, 1, getStreamSeq(testutil.Receive(t, received)))
}
