package jetstream_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/jetstream"
)

// isAckedUpTo is for client.waitForInfo.
func isAckedUpTo(sequence uint64) func(*jetstream.ConsumerInfo) bool {
	return func(i *jetstream.ConsumerInfo) bool { return i.AckFloor.Stream == sequence }
}

// The reader has a connection to itself, so that the test's requests do not take
// its acks along. The writer's tests check how soon they leave.
func TestLingeringAcksWithHungHandler(t *testing.T) {
	runForEachMethod(t, func(t *testing.T, f *fixture, s readMethod) {
		f.publishNumbers(500)
		c := f.createConsumer(jetstream.ConsumerConfig{})
		worker := must(connect(t, f.server.URL()).js.Consumer(f.ctx, "JOBS", "workers"))
		hung, _ := testutil.NewGate(t)
		s.start(worker, func(m jetstream.Msg) {
			if getStreamSeq(m) > 20 {
				<-hung
			}
		})
		f.waitForInfo(c, "the acks before the hang", isAckedUpTo(20))
	})
}

func TestCloseSendsLingeringAcks(t *testing.T) {
	f := setup(t)
	f.publishNumbers(100)
	c := f.createConsumer(jetstream.ConsumerConfig{})
	worker := connect(t, f.server.URL())
	batch := must(must(worker.js.Consumer(f.ctx, "JOBS", "workers")).Fetch(100))
	f.waitForDeliveries(c, 100)
	require.NoError(t, worker.nc.Flush())
	for range 20 {
		require.NoError(t, testutil.Receive(t, batch.Messages()).Ack())
	}
	worker.nc.Close()
	f.waitForInfo(c, "the acks before Close", isAckedUpTo(20))
}
