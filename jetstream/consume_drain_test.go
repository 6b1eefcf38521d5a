package jetstream_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/jetstream"
)

func TestOrderByWithHungKeyLetsItsMessagesExpire(t *testing.T) {
	f := setup(t)
	c := f.createConsumer(jetstream.ConsumerConfig{AckWait: 200 * time.Millisecond})
	hung, _ := testutil.NewGate(t)
	f.publishString("jobs.hung", "in the handler")
	f.publishString("jobs.hung", "behind it")
	f.publishString("jobs.busy", "")
	running := must(c.Handle(func(ctx context.Context, m jetstream.Msg) error {
		if m.Subject() == "jobs.hung" {
			<-hung
			return nil
		}
		_, _ = f.js.Publish(ctx, "jobs.busy", nil) // Each makes the next, so progress never stops.
		return nil
	}, nats.Workers(2), nats.OrderBy(nats.BySubject), jetstream.MaxExtension(300*time.Millisecond)))
	defer running.Stop()
	f.waitForInfo(c, "both are offered again", func(i *jetstream.ConsumerInfo) bool { return i.NumRedelivered >= 2 })
}

func TestConnDrainWaitsForFetchAcks(t *testing.T) {
	f := setup(t)
	f.publishNumbers(3)
	worker := connect(t, f.server.URL())
	drainWhileAcking(t, worker, testutil.ReceiveAll(t, must(worker.createConsumer(jetstream.ConsumerConfig{}).Fetch(3)).Messages())...)
}

// drainWhileAcking requires a drain to wait while msgs are acked, last first.
func drainWhileAcking(t *testing.T, worker *client, msgs ...jetstream.Msg) {
	t.Helper()
	draining, drained := worker.nc.StatusChanged(nats.DRAINING_SUBS), make(chan error, 1)
	go func() { drained <- worker.nc.Drain() }()
	testutil.Receive(t, draining)

	for i, msg := range slices.Backward(msgs) {
		require.NoError(t, msg.DoubleAck(worker.ctx))
		for range 10 * min(i, 1) { // longer than a reader's tick, at which a drain that is not waiting ends
			time.Sleep(50 * time.Millisecond)
			require.NoError(t, msgs[0].InProgress())
		}
	}
	require.NoError(t, testutil.Receive(t, drained))
}

func TestConnDrainWaitsForEarlierIteratorMessage(t *testing.T) {
	t.Parallel()
	// Each case is what happens between taking the first message and the second.
	for name, c := range map[string]struct {
		ackWait   time.Duration
		meanwhile func(*testing.T, jetstream.Msg)
		stop      bool
	}{
		"iterator stopped": {time.Hour, func(*testing.T, jetstream.Msg) {}, true},
		"an idle period":   {time.Hour, func(*testing.T, jetstream.Msg) { time.Sleep(6 * time.Second) }, false},
		"kept past AckWait": {shortAckWait, func(t *testing.T, m jetstream.Msg) {
			for range 20 {
				time.Sleep(shortAckWait / 10)
				require.NoError(t, m.InProgress())
			}
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			f.publishNumbers(1)
			worker := connect(t, f.server.URL())
			it := must(worker.createConsumer(jetstream.ConsumerConfig{AckWait: c.ackWait}).Messages())
			first := must(it.Next())
			c.meanwhile(t, first)
			f.publishNumbers(1)
			second := must(it.Next())
			if c.stop {
				it.Stop()
			}
			drainWhileAcking(t, worker, first, second)
		})
	}
}
