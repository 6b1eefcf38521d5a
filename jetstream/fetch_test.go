package jetstream_test

import (
	"context"
	"math"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/jetstream"
)

// readBatch reads a batch that must end without an error, and returns its sequences.
func (c *client) readBatch(batch jetstream.MessageBatch, err error) (seqs []uint64) {
	c.t.Helper()
	require.NoError(c.t, err)
	for _, m := range testutil.ReceiveAll(c.t, batch.Messages()) {
		seqs = append(seqs, getStreamSeq(m))
	}
	require.NoError(c.t, batch.Error())
	return seqs
}

// waitForBatchError waits for a batch to end, and returns why it did.
func (c *client) waitForBatchError(batch jetstream.MessageBatch, err error) error {
	c.t.Helper()
	require.NoError(c.t, err)
	testutil.ReceiveAll(c.t, batch.Messages())
	return batch.Error()
}

func TestFetchEndsByCountBytesOrTime(t *testing.T) {
	f := setup(t)
	for range 10 {
		f.publishString("jobs.a", strings.Repeat("x", 1000))
	}
	c, shortWait := f.createConsumer(jetstream.ConsumerConfig{}), jetstream.FetchMaxWait(200*time.Millisecond)
	subscriptions := f.nc.NumSubscriptions()
	require.Equal(t, []uint64{1, 2}, f.readBatch(c.Fetch(2)))
	require.Equal(t, []uint64{3, 4}, f.readBatch(c.FetchBytes(2500)))
	require.Equal(t, []uint64{5}, f.readBatch(c.Fetch(5, jetstream.FetchMaxBytes(1500))))
	require.Equal(t, []uint64{6}, f.readBatch(c.Fetch(1, jetstream.FetchMaxBytes(9000))))
	require.Equal(t, jetstream.ErrMaxBytesExceeded, f.waitForBatchError(c.FetchBytes(100)))
	require.Equal(t, []uint64{7}, f.readBatch(c.FetchNoWait(1)))
	require.Equal(t, []uint64{8, 9, 10}, f.readBatch(c.FetchNoWait(math.MaxInt)))
	require.Empty(t, f.readBatch(c.FetchNoWait(1)))
	f.publishString("jobs.a", "")
	require.Equal(t, []uint64{11}, f.readBatch(c.Fetch(2, shortWait)))
	require.Equal(t, nats.ErrTimeout, testutil.ErrorOf(c.Next(shortWait)))
	require.Eventually(t, func() bool { return f.nc.NumSubscriptions() == subscriptions }, testutil.Timeout, time.Millisecond)
}

func TestFetchNoWaitAtMaxAckPending(t *testing.T) {
	f := setup(t)
	f.publishNumbers(2)
	c := f.createConsumer(jetstream.ConsumerConfig{MaxAckPending: 1})
	must(c.Next())
	require.Empty(t, f.readBatch(c.FetchNoWait(1)))
}

func TestFetchContext(t *testing.T) {
	f := setup(t)
	c, pulls := f.createConsumer(jetstream.ConsumerConfig{}), f.captureSubject("$JS.API.CONSUMER.MSG.NEXT.>")
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Second)
	batch := must(c.Fetch(1, jetstream.FetchContext(ctx)))
	require.Regexp(t, `"expires":9\d{10},"idle_heartbeat":5000000000`, string(testutil.Receive(t, pulls).Data))
	cancel()
	require.Equal(t, context.Canceled, f.waitForBatchError(batch, nil))
	require.Equal(t, context.Canceled, testutil.ErrorOf(c.Next(jetstream.FetchContext(ctx))))
}

func TestFetchFailures(t *testing.T) {
	f := setup(t)
	c := f.createConsumer(jetstream.ConsumerConfig{MaxRequestBatch: 2})
	require.ErrorIs(t, testutil.ErrorOf(c.Fetch(0)), nats.ErrInvalidArg)
	require.ErrorIs(t, testutil.ErrorOf(c.FetchBytes(0)), jetstream.ErrInvalidOption)
	require.ErrorIs(t, testutil.ErrorOf(c.FetchBytes(1, jetstream.FetchMaxBytes(1))), jetstream.ErrInvalidOption)
	require.ErrorIs(t, testutil.ErrorOf(c.Next(jetstream.FetchHeartbeat(time.Minute))), jetstream.ErrInvalidOption)
	require.ErrorContains(t, f.waitForBatchError(c.Fetch(3)), "MaxRequestBatch")

	remote, link := f.connectThroughLink()
	remoteConsumer := must(remote.js.Consumer(f.ctx, "JOBS", "workers"))
	link.Stall()
	require.Equal(t, jetstream.ErrNoHeartbeat, testutil.ErrorOf(remoteConsumer.Next(jetstream.FetchHeartbeat(10*time.Millisecond))))
	link.Restore()
	waiting := must(remoteConsumer.Fetch(1))
	remote.nc.Close()
	require.Equal(t, jetstream.ErrConnectionClosed, f.waitForBatchError(waiting, nil))

	require.NoError(t, f.stream.DeleteConsumer(f.ctx, "workers"))
	require.Equal(t, jetstream.ErrConsumerDeleted, testutil.ErrorOf(c.Next()))
}

func TestFetchAcrossRestart(t *testing.T) {
	f := setup(t)
	f.publishNumbers(1)
	batch := must(f.createConsumer(jetstream.ConsumerConfig{}).Fetch(3))
	require.NoError(t, testutil.Receive(t, batch.Messages()).DoubleAck(f.ctx))
	f.restart()
	f.publishNumbers(5)
	require.Equal(t, []uint64{2, 3}, f.readBatch(batch, nil))
}

func TestFetchedMessagesDoNotExpire(t *testing.T) {
	f := setup(t)
	f.publishNumbers(20)
	c := f.createConsumer(jetstream.ConsumerConfig{AckWait: shortAckWait})
	batch := must(c.Fetch(20))
	f.waitForDeliveries(c, 20)
	otherBatch := must(c.Fetch(1)) // It would get whatever expired.
	var runs atomic.Int32
	for m := range batch.Messages() {
		newSlowJob(&runs)(m)
		require.NoError(t, m.DoubleAck(f.ctx))
	}
	require.EqualValues(t, 20, runs.Load())
	require.Empty(t, otherBatch.Messages())
}

func TestAbandonedBatchExpires(t *testing.T) {
	f := setup(t)
	f.publishNumbers(3)
	c := f.createConsumer(jetstream.ConsumerConfig{AckWait: shortAckWait / 3})
	require.NoError(t, testutil.Receive(t, must(c.Fetch(3)).Messages()).DoubleAck(f.ctx))
	require.ElementsMatch(t, []uint64{2, 3}, f.readBatch(c.Fetch(2)))
}

func TestConnDrainWaitsForBatch(t *testing.T) {
	f := setup(t)
	f.publishNumbers(3)
	worker := connect(t, f.server.URL())
	c := worker.createConsumer(jetstream.ConsumerConfig{AckWait: time.Hour})
	batch := must(c.Fetch(10))
	f.waitForDeliveries(c, 3)
	go func() {
		for m := range batch.Messages() {
			newSlowJob(new(atomic.Int32))(m)
			_ = m.Ack()
		}
	}()
	require.NoError(t, worker.nc.Drain())
	f.waitUntilAcked(c)
}
