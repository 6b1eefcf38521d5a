package jetstream_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/jetstream"
)

func TestAckAllAcrossCutConnection(t *testing.T) {
	runForEachMethod(t, func(t *testing.T, f *fixture, s readMethod) {
		const msgCount = 3000
		f.publishNumbers(msgCount)
		worker, link := f.connectThroughLink()
		c := worker.createConsumer(jetstream.ConsumerConfig{AckPolicy: jetstream.AckAllPolicy, AckWait: shortAckWait})
		link.CutAfter(-1, 10_000)
		var handled payloadCounter
		s.start(c, func(m jetstream.Msg) { handled.add(m.Data()) }, jetstream.PullMaxMessages(500))
		handled.waitForDistinct(t, msgCount)
		f.waitUntilAcked(c)
		require.NotZero(t, worker.nc.Stats().Reconnects)
	})
}

func TestAckAllWithBackOffAndTerm(t *testing.T) {
	runForEachMethod(t, func(t *testing.T, f *fixture, s readMethod) {
		f.publishNumbers(4)
		c := f.createConsumer(jetstream.ConsumerConfig{
			AckPolicy: jetstream.AckAllPolicy, BackOff: []time.Duration{shortAckWait / 2, 2 * shortAckWait}, MaxDeliver: 9,
		})
		terminations := f.captureSubject("$JS.EVENT.ADVISORY.CONSUMER.MSG_TERMINATED.>")
		handled, capture := captureMsgs()
		s.start(c, func(m jetstream.Msg) {
			switch {
			case getStreamSeq(m) == 1 && getDeliveryCount(m) <= 2:
				_ = m.NakWithDelay(50 * time.Millisecond)
			case getStreamSeq(m) == 3:
				_ = m.Term()
			default:
				capture(m)
			}
		}, jetstream.PullMaxMessages(4))
		for _, expected := range []uint64{2, 4, 1} {
			require.Equal(t, expected, getStreamSeq(testutil.Receive(t, handled)))
		}
		f.waitUntilAcked(c)
		require.Contains(t, string(testutil.Receive(t, terminations).Data), `"stream_seq":3`)
		require.Empty(t, handled)
	})
}

func TestAckAllAcrossFetches(t *testing.T) {
	f := setup(t)
	f.publishNumbers(3)
	c := f.createConsumer(jetstream.ConsumerConfig{AckPolicy: jetstream.AckAllPolicy, AckWait: time.Hour})
	first, second, _ := must(c.Next()), must(c.Next()), must(c.Next())
	require.NoError(t, first.Nak())
	require.Equal(t, jetstream.ErrAckWithheld, second.DoubleAck(f.ctx))
	require.NoError(t, second.Ack())
	redelivered := must(c.Next())
	require.EqualValues(t, 1, getStreamSeq(redelivered))
	require.NoError(t, redelivered.Ack())
	f.waitForInfo(c, "the withheld ack", isAckedUpTo(2))
}

func TestAckAllAfterAnotherClient(t *testing.T) {
	for name, isAcked := range map[string]bool{"acked": true, "crashed": false} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			f.publishNumbers(3)
			cfg := jetstream.ConsumerConfig{AckPolicy: jetstream.AckAllPolicy, AckWait: shortAckWait}
			expected := []uint64{2, 3, 1}
			if isAcked {
				cfg.AckWait, expected = time.Hour, expected[:2]
			}
			c := f.createConsumer(cfg)
			if first := must(f.createConsumer(cfg).Next()); isAcked {
				require.NoError(t, first.DoubleAck(f.ctx))
			}
			handled, capture := captureMsgs()
			must(c.Consume(func(m jetstream.Msg) { capture(m); _ = m.Ack() }))
			f.waitUntilAcked(c)
			var actual []uint64
			for range len(handled) {
				actual = append(actual, getStreamSeq(<-handled))
			}
			require.ElementsMatch(t, expected, actual)
		})
	}
}

func TestAckAllWithRetryInProcess(t *testing.T) {
	f := setup(t)
	f.publishSized(3, 1)
	c := f.createConsumer(jetstream.ConsumerConfig{AckPolicy: jetstream.AckAllPolicy, AckWait: time.Hour})
	reader := must(c.Handle(func(_ context.Context, m jetstream.Msg) error {
		if getStreamSeq(m) == 1 {
			return errJob
		}
		return nil
	}, nats.OrderBy(nats.BySubject), jetstream.RetryBackoff(time.Hour, time.Hour)))
	testutil.WaitUntil(t, "the other keys are handled", func() bool { return reader.Stats().Acked == 2 })
	reader.Stop()
	testutil.Receive(t, reader.Closed())
	retried := must(c.Next())
	require.EqualValues(t, 1, getStreamSeq(retried))
	require.NoError(t, retried.Ack())
	f.waitUntilAcked(c)
}

func TestAckAllCoalescesAcks(t *testing.T) {
	const msgCount = 500
	f := setup(t)
	f.publishNumbers(msgCount)
	c := f.createConsumer(jetstream.ConsumerConfig{AckPolicy: jetstream.AckAllPolicy})
	acks := f.captureSubject("$JS.ACK.>")
	worker := connect(t, f.server.URL())
	msgs := must(must(worker.js.Consumer(f.ctx, "JOBS", "workers")).Fetch(msgCount)).Messages()
	testutil.WaitUntil(t, "the batch is full", func() bool { return len(msgs) == msgCount })
	for range msgCount - 10 {
		require.NoError(t, (<-msgs).Ack())
	}
	worker.nc.Close()
	f.waitForInfo(c, "the last ack before Close", isAckedUpTo(msgCount-10))
	require.Less(t, len(acks), msgCount/2)
}

// A drain returns the messages of a slow key, also those that it takes from the queue later.
func TestAckAllDuringDrainWithSlowKey(t *testing.T) {
	f := setup(t)
	f.publishNumbers(2)
	f.publishString("jobs.other", "")
	c := f.createConsumer(jetstream.ConsumerConfig{AckPolicy: jetstream.AckAllPolicy, AckWait: time.Hour})
	blocked, unblock := testutil.NewGate(t)
	reader := must(c.Handle(func(context.Context, jetstream.Msg) error { <-blocked; return nil },
		nats.OrderBy(nats.BySubject), jetstream.PullMaxMessages(3)))
	testutil.WaitUntil(t, "the prefetch is full", func() bool { return reader.Stats().Prefetched == 2 })
	time.Sleep(1500 * time.Millisecond) // The key counts as slow after a second.
	reader.Drain()
	unblock()
	testutil.Receive(t, reader.Closed())
	if reader.Stats().Nakked > 0 {
		require.EqualValues(t, 2, getStreamSeq(must(c.Next())))
	} else {
		require.EqualValues(t, 3, reader.Stats().Acked)
	}
}

func TestAckAllAfterRestartDuringLongRetryDelay(t *testing.T) {
	f := setup(t)
	f.publishNumbers(1)
	cfg := jetstream.ConsumerConfig{AckPolicy: jetstream.AckAllPolicy, AckWait: shortAckWait / 3}
	require.NoError(t, must(f.createConsumer(cfg).Next()).NakWithDelay(4*shortAckWait))
	c := f.createConsumer(cfg) // as a new process would
	handled, capture := captureMsgs()
	must(c.Handle(func(_ context.Context, m jetstream.Msg) error { capture(m); return nil }))
	testutil.WaitUntil(t, "the failed message is redelivered", func() bool {
		f.publishNumbers(1)
		for len(handled) > 0 {
			if getStreamSeq(<-handled) == 1 {
				return true
			}
		}
		return false
	})
	f.waitUntilAcked(c)
}
