package jetstream_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/jetstream"
	"github.com/mayfly-go/nats/natstest"
)

func TestOrderedConsumerWaitsForDrainingReader(t *testing.T) {
	const msgCount = 20
	for name, isStopped := range map[string]bool{"Drain": false, "Drain and Stop": true} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			f.publishNumbers(msgCount)
			c := f.createOrdered(jetstream.OrderedConsumerConfig{})
			handled, capture := captureMsgs()
			gate, openGate := testutil.NewGate(t)
			first := must(c.Consume(func(m jetstream.Msg) { capture(m); <-gate }, jetstream.PullMaxMessages(10)))
			testutil.WaitUntil(t, "the prefetch is full", func() bool { return first.Stats().Prefetched == 9 && len(handled) == 1 })
			first.Drain()
			require.Equal(t, nats.ErrTimeout, testutil.ErrorOf(c.Next(jetstream.FetchMaxWait(200*time.Millisecond))))

			must(c.Consume(capture))
			if isStopped {
				first.Stop()
			} else {
				openGate()
			}
			for expected := uint64(1); expected <= msgCount; expected++ {
				require.Equal(t, expected, getStreamSeq(testutil.Receive(t, handled)))
			}
			require.Empty(t, f.errors)
		})
	}
}

func TestPushConsumerBoundByAnotherClient(t *testing.T) {
	f := setup(t)
	first := f.createPushConsumer(jetstream.ConsumerConfig{})
	reader := must(first.Consume(func(jetstream.Msg) {}))
	testutil.WaitUntil(t, "it is bound", func() bool { return must(first.Info(f.ctx)).PushBound })

	received, capture := captureMsgs()
	second := must(connect(t, f.server.URL()).js.PushConsumer(f.ctx, "JOBS", "workers"))
	require.ErrorIs(t, testutil.ErrorOf(second.Consume(capture)), jetstream.ErrConsumerAlreadyConsuming)

	reader.Stop()
	testutil.WaitUntil(t, "it is unbound", func() bool { return !must(first.Info(f.ctx)).PushBound })
	must(second.Consume(capture)) // Its CachedInfo still shows the binding.
	f.publishNumbers(1)
	require.EqualValues(t, 1, getStreamSeq(testutil.Receive(t, received)))
}

func TestLeaderChangeWarnsOfPossibleLoss(t *testing.T) {
	t.Parallel()
	c := connect(t, natstest.RunCluster(t, natstest.JetStream()).URL())
	consumer := repeatUntilSuccess(t, func(ctx context.Context) (jetstream.Consumer, error) {
		if _, err := c.js.CreateStream(ctx, jetstream.StreamConfig{Name: "JOBS", Subjects: []string{"jobs.>"}, Replicas: 3}); err != nil {
			return nil, err
		}
		return c.js.CreateConsumer(ctx, "JOBS", jetstream.ConsumerConfig{Durable: "workers", MaxDeliver: 1})
	})
	errs, onError := captureErrors()
	must(consumer.Consume(func(jetstream.Msg) {}, onError))
	c.waitForPull(consumer)
	c.callRawAPI("CONSUMER.LEADER.STEPDOWN.JOBS.workers", "")
	require.ErrorIs(t, testutil.Receive(t, errs), nats.ErrDisconnected)
}

// The redeliveries of a message that arrived after Stop must not keep the pull open.
func TestStopWithRedeliveryInTransit(t *testing.T) {
	f := setup(t)
	worker, link := f.connectThroughLink()
	c := worker.createConsumer(jetstream.ConsumerConfig{AckWait: shortAckWait})
	reader := must(c.Handle(func(context.Context, jetstream.Msg) error { return nil },
		nats.OrderBy(nats.BySubject), jetstream.PullMaxMessages(1000), jetstream.PullExpiry(time.Hour)))
	f.publishNumbers(1) // Only the pulls after a first delivery have the full size.
	f.waitUntilAcked(c)
	f.publishNumbers(20)
	f.waitUntilAcked(c)
	f.waitForPull(c)

	time.Sleep(shortAckWait / 2) // The ack tracker of an idle reader stops at its next tick, which raises no event.
	link.Stall()
	reader.Stop()
	f.publishNumbers(1)
	f.waitForDeliveries(c, 23)
	link.Restore()
	testutil.Receive(t, reader.Closed())
}
