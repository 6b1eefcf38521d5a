package jetstream_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/jetstream"
)

func newPriorityConfig(policy jetstream.PriorityPolicy) jetstream.ConsumerConfig {
	return jetstream.ConsumerConfig{PriorityPolicy: policy, PriorityGroups: []string{"g"}}
}

func TestPinnedConsumerServesOneClient(t *testing.T) {
	testutil.SkipIfServerOlderThan(t, "2.11")
	const pinnedTTL = 1500 * time.Millisecond
	f := setup(t)
	cfg := newPriorityConfig(jetstream.PriorityPolicyPinned)
	cfg.PinnedTTL = pinnedTTL
	first, second := f.createConsumer(cfg), f.createConsumer(cfg)
	firstMsgs, captureFirst := captureMsgs()
	secondMsgs, captureSecond := captureMsgs()
	errs, onError := captureErrors()
	blocked, unblock := testutil.NewGate(t)
	f.publishSized(200, 1000)
	must(first.Consume(func(m jetstream.Msg) { captureFirst(m); <-blocked; _ = m.Ack() }, onError))
	pinID := testutil.Receive(t, firstMsgs).Headers().Get("Nats-Pin-Id")
	require.Equal(t, pinID, must(first.Info(f.ctx)).PriorityGroups[0].PinnedClientID)

	must(second.Consume(captureSecond, jetstream.PullPriorityGroup("g")))
	time.Sleep(3 * pinnedTTL / 2) // The pin must outlast a full prefetch.
	unblock()
	f.waitUntilAcked(first)
	require.Empty(t, secondMsgs)
	require.Empty(t, errs)

	require.Error(t, f.stream.UnpinConsumer(f.ctx, "workers", "unknown"))
	testutil.WaitUntil(t, "the other client is pinned", func() bool {
		require.NoError(t, f.stream.UnpinConsumer(f.ctx, "workers", "g"))
		f.publishNumbers(1)
		return len(secondMsgs) > 0
	})
	require.Equal(t, jetstream.ErrPinIDMismatch, testutil.Receive(t, errs))
}

func TestPinIsSharedByFetches(t *testing.T) {
	testutil.SkipIfServerOlderThan(t, "2.11")
	f := setup(t)
	f.publishNumbers(2)
	c := f.createConsumer(newPriorityConfig(jetstream.PriorityPolicyPinned))
	for expected := uint64(1); expected <= 2; expected++ {
		require.Equal(t, expected, getStreamSeq(must(c.Next(jetstream.FetchPriorityGroup("g")))))
	}
}

func TestOverflowPolicy(t *testing.T) {
	testutil.SkipIfServerOlderThan(t, "2.11")
	f := setup(t)
	f.publishNumbers(5)
	c := f.createConsumer(newPriorityConfig(jetstream.PriorityPolicyOverflow))
	shortWait := jetstream.FetchMaxWait(100 * time.Millisecond)
	require.Equal(t, nats.ErrTimeout, testutil.ErrorOf(c.Next(jetstream.FetchMinPending(6), shortWait)))
	require.Equal(t, nats.ErrTimeout, testutil.ErrorOf(c.Next(jetstream.FetchMinAckPending(1), shortWait)))
	require.EqualValues(t, 1, getStreamSeq(must(must(c.Messages(jetstream.PullMinPending(5), jetstream.StopAfter(1))).Next())))
	require.EqualValues(t, 2, getStreamSeq(must(must(c.Messages(jetstream.PullMinAckPending(1))).Next())))
}

func TestPrioritizedPolicy(t *testing.T) {
	testutil.SkipIfServerOlderThan(t, "2.12")
	f := setup(t)
	c := f.createConsumer(newPriorityConfig(jetstream.PriorityPolicyPrioritized))
	low, high := must(c.Messages(jetstream.PullPrioritized(5))), must(c.Fetch(2, jetstream.FetchPrioritized(1)))
	f.waitForInfo(c, "both pulls", func(i *jetstream.ConsumerInfo) bool { return i.NumWaiting == 2 })
	f.publishNumbers(3)
	require.Equal(t, []uint64{1, 2}, f.readBatch(high, nil))
	require.EqualValues(t, 3, getStreamSeq(must(low.Next())))
}

func TestInvalidPriorityOptions(t *testing.T) {
	f := setup(t)
	c := f.createConsumer(jetstream.ConsumerConfig{})
	for _, opt := range []jetstream.PullMessagesOpt{
		jetstream.PullPriorityGroup("g"), jetstream.PullMinPending(1), jetstream.PullMinAckPending(0), jetstream.PullPrioritized(1), jetstream.PullPrioritized(10),
	} {
		require.ErrorIs(t, testutil.ErrorOf(c.Messages(opt)), jetstream.ErrInvalidOption, "%T", opt)
	}
}

func TestResetConsumer(t *testing.T) {
	testutil.SkipIfServerOlderThan(t, "2.14")
	f := setup(t)
	f.publishNumbers(3)
	c := f.createConsumer(jetstream.ConsumerConfig{AckPolicy: jetstream.AckAllPolicy, AckWait: time.Hour})
	it := must(c.Messages(jetstream.PullMaxMessages(10)))
	readAndAck := func(expected ...uint64) {
		for _, streamSeq := range expected {
			m := must(it.Next())
			require.Equal(t, streamSeq, getStreamSeq(m))
			require.NoError(t, m.Ack())
		}
		f.waitUntilAcked(c)
	}
	readAndAck(1, 2, 3)
	require.EqualValues(t, 2, must(f.stream.ResetConsumerToSequence(f.ctx, "workers", 2)).ResetSeq)
	readAndAck(2, 3)
	response := must(f.stream.ResetConsumer(f.ctx, "workers"))
	require.Equal(t, []any{"workers", uint64(4)}, []any{response.Name, response.ResetSeq})

	require.Equal(t, jetstream.ErrConsumerNotFound, testutil.ErrorOf(f.stream.ResetConsumer(f.ctx, "absent")))
	require.ErrorIs(t, testutil.ErrorOf(f.stream.ResetConsumerToSequence(f.ctx, "workers", 0)), jetstream.ErrInvalidOption)
	must(f.stream.CreateConsumer(f.ctx, jetstream.ConsumerConfig{Durable: "new", DeliverPolicy: jetstream.DeliverNewPolicy}))
	require.ErrorIs(t, testutil.ErrorOf(f.stream.ResetConsumerToSequence(f.ctx, "new", 1)), jetstream.ErrConsumerInvalidReset)
}

func TestConsumerFeaturesNameRequiredVersion(t *testing.T) {
	f := setup(t)
	f.createConsumer(jetstream.ConsumerConfig{})
	for _, c := range []struct {
		version string
		err     error
	}{
		{"2.11", testutil.ErrorOf(f.stream.CreateConsumer(f.ctx, newPriorityConfig(jetstream.PriorityPolicyPinned)))},
		{"2.11", testutil.ErrorOf(f.stream.CreateConsumer(f.ctx, jetstream.ConsumerConfig{PauseUntil: new(time.Now())}))},
		{"2.11", testutil.ErrorOf(f.stream.ResumeConsumer(f.ctx, "workers"))},
		{"2.12", testutil.ErrorOf(f.stream.CreateConsumer(f.ctx, newPriorityConfig(jetstream.PriorityPolicyPrioritized)))},
		{"2.14", testutil.ErrorOf(f.stream.ResetConsumer(f.ctx, "workers"))},
	} {
		if !testutil.IsServerOlderThan(c.version) {
			require.NoError(t, c.err)
			continue
		}
		require.ErrorIs(t, c.err, jetstream.ErrServerTooOld)
		require.ErrorContains(t, c.err, c.version)
	}
}
