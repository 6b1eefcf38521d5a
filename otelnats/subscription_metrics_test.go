package otelnats

import (
	"runtime"
	"sync"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/natstest"
)

// overflowSubscription leaves a new subscription with two messages pending and three dropped.
func overflowSubscription(t *testing.T, nc *nats.Conn) *nats.Subscription {
	sub := testutil.Must(nc.SubscribeSync("a.*"))
	require.NoError(t, sub.SetPendingLimits(2, -1))
	for range 5 {
		require.NoError(t, nc.Publish("a.b", []byte("data")))
	}
	require.NoError(t, nc.Flush())
	return sub
}

func TestSubscriptionMetricsAggregateByDestination(t *testing.T) {
	tel := newTelemetry(t)
	first := overflowSubscription(t, natstest.Connect(t, tel.option, discardLogs))
	second := overflowSubscription(t, natstest.Connect(t, tel.option, discardLogs))

	attrs := map[string]any{"messaging.system": "nats", "messaging.destination.template": "a.*"}
	assert.Equal(t, point{attrs, 6}, tel.collectSinglePoint("nats.subscription.dropped"))
	assert.Equal(t, point{attrs, 4}, tel.collectSinglePoint("nats.subscription.pending.messages"))
	assert.EqualValues(t, first.Stats().PendingBytes+second.Stats().PendingBytes, tel.collectSinglePoint("nats.subscription.pending.size").value)
	maxLag := first.Stats().Lag.Seconds()
	assert.Positive(t, maxLag)
	assert.GreaterOrEqual(t, tel.collectSinglePoint("nats.subscription.lag").value, maxLag)

	_, err := first.NextMsg(testutil.Timeout)
	require.ErrorIs(t, err, nats.ErrSlowConsumer)
	testutil.Must(first.NextMsg(testutil.Timeout))
	assert.EqualValues(t, 1, tel.collectSinglePoint("messaging.client.consumed.messages").value)
	assert.EqualValues(t, 3, tel.collectSinglePoint("nats.subscription.pending.messages").value)
}

func TestSubscriptionCountersKeepTotalsAfterClose(t *testing.T) {
	tel := newTelemetry(t)
	for round := 1; round <= 3; round++ {
		nc := natstest.Connect(t, tel.option, discardLogs)
		overflowSubscription(t, nc)
		if round == 2 { // In the other rounds the subscription closes before any collection.
			assert.EqualValues(t, 3*round, tel.collectSinglePoint("nats.subscription.dropped").value)
		}
		closed := make(chan struct{})
		nc.SetClosedHandler(func(*nats.Conn) { close(closed) })
		nc.Close()
		testutil.Receive(t, closed)

		assert.EqualValues(t, 3*round, tel.collectSinglePoint("nats.subscription.dropped").value)
		assert.EqualValues(t, 2*round, tel.collectSinglePoint("nats.subscription.discarded").value)
		assert.NotContains(t, tel.collect(), "nats.subscription.lag")
	}
}

func TestUntrackReleasesProviderCallback(t *testing.T) {
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader()))
	sm := testutil.Must(newSubscriptionMetrics(provider.Meter(scope)))
	sub := testutil.Must(natstest.Connect(t).SubscribeSync("a"))
	sm.track(sub, destination{})()
	assert.Empty(t, sm.members)

	ref := weak.Make(sm)
	runtime.GC()
	assert.Nil(t, ref.Value())
	runtime.KeepAlive(provider)
}

func TestSubscriptionMetricsWithConcurrentCollection(t *testing.T) {
	tel := newTelemetry(t)
	nc := natstest.Connect(t, tel.option, discardLogs)
	const rounds = 100
	done := make(chan struct{})
	var collector sync.WaitGroup
	collector.Go(func() {
		for tick := time.Tick(100 * time.Microsecond); ; {
			select {
			case <-tick:
				tel.collect()
			case <-done:
				return
			}
		}
	})
	for range rounds {
		assert.NoError(t, overflowSubscription(t, nc).Unsubscribe())
	}
	close(done)
	collector.Wait()
	assert.EqualValues(t, 3*rounds, tel.collectSinglePoint("nats.subscription.dropped").value)
}
