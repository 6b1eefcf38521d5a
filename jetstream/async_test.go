package jetstream_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/core"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/jetstream"
	"github.com/mayfly-go/nats/natstest"
)

// requireAckedInOrder fails unless the sequences of the successful futures rise
// for each subject. It returns how many succeeded.
func requireAckedInOrder(t *testing.T, futures []jetstream.PubAckFuture) (ackedCount int) {
	t.Helper()
	lastSequence := map[string]uint64{}
	for i, future := range futures {
		ack, err := waitForPubAck(t, future)
		if err != nil {
			continue
		}
		subject := future.Msg().Subject
		require.Greater(t, ack.Sequence, lastSequence[subject], "publish %d", i)
		lastSequence[subject] = ack.Sequence
		ackedCount++
	}
	return ackedCount
}

func TestPublishAsyncOrderAcrossStepDown(t *testing.T) {
	t.Parallel()
	c := connect(t, natstest.RunCluster(t, natstest.JetStream()).URL())
	must(c.js.CreateStream(c.ctx, jetstream.StreamConfig{Name: "JOBS", Subjects: []string{"jobs.>"}, Replicas: 3, Storage: jetstream.MemoryStorage}))
	js := must(jetstream.New(c.nc, jetstream.WithPublishAsyncTimeout(3*time.Second)))

	var futures []jetstream.PubAckFuture
	// The server drops some publishes during a step-down, so only the order is certain.
	for i := range 3000 {
		if i%1000 == 200 {
			require.NoError(t, c.nc.PublishRequest(jetstream.DefaultAPIPrefix+"STREAM.LEADER.STEPDOWN.JOBS", c.nc.NewInbox(), nil))
		}
		futures = append(futures, must(js.PublishAsync("jobs."+strconv.Itoa(i%2), nil, jetstream.WithRetryWait(20*time.Millisecond), jetstream.WithRetryAttempts(-1))))
		if i%5 == 0 {
			must(c.nc.RTT())
		}
	}
	require.Positive(t, requireAckedInOrder(t, futures))
}

func TestPublishAsyncOrderWhileStreamIsCreated(t *testing.T) {
	f := setup(t)
	var futures []jetstream.PubAckFuture
	publish := func() {
		futures = append(futures, must(f.js.PublishAsync("late", nil, jetstream.WithRetryWait(50*time.Millisecond), jetstream.WithRetryAttempts(-1))))
	}
	for range 10 {
		publish()
	}
	must(f.nc.RTT()) // Each has been rejected, and waits for its retry.
	must(f.js.CreateStream(f.ctx, jetstream.StreamConfig{Name: "late"}))
	for range 10 {
		publish()
	}
	require.GreaterOrEqual(t, requireAckedInOrder(t, futures), 10)
}

const (
	retryableReply = `{"error":{"code":409,"err_code":10158}}`
	successReply   = `{"stream":"S","seq":1}`
)

func TestPublishAsyncRetryOvertaken(t *testing.T) {
	f := setup(t)
	requests := f.captureSubject("scripted")
	first := must(f.js.PublishAsync("scripted", []byte("1"), jetstream.WithRetryWait(time.Nanosecond)))
	second := must(f.js.PublishAsync("scripted", []byte("2")))
	firstRequest, secondRequest := testutil.Receive(t, requests), testutil.Receive(t, requests)
	require.NoError(t, firstRequest.Respond([]byte(retryableReply)))
	must(f.nc.RTT())

	// A publish to the same subject queues, and one to another subject does not.
	third := must(f.js.PublishAsync("scripted", []byte("3")))
	must(waitForPubAck(t, must(f.js.PublishAsync("jobs.a", nil))))
	require.Empty(t, requests)

	require.NoError(t, secondRequest.Respond([]byte(successReply)))
	must(waitForPubAck(t, second))
	require.ErrorIs(t, testutil.ErrorOf(waitForPubAck(t, first)), &jetstream.APIError{ErrorCode: 10158})
	thirdRequest := testutil.Receive(t, requests)
	require.Equal(t, "3", string(thirdRequest.Data))
	require.NoError(t, thirdRequest.Respond([]byte(successReply)))
	must(waitForPubAck(t, third))
}

func TestPublishAsyncRetryKeepsOriginalHeader(t *testing.T) {
	f := setup(t)
	requests := f.captureSubject("scripted")
	m := &nats.Msg{Subject: "scripted", Header: nats.Header{jetstream.MsgIDHeader: {"first"}}}
	must(f.js.PublishMsgAsync(m))
	m.Header.Set(jetstream.MsgIDHeader, "second")
	require.NoError(t, testutil.Receive(t, requests).Respond([]byte(retryableReply)))
	require.Equal(t, "first", testutil.Receive(t, requests).Header.Get(jetstream.MsgIDHeader))
}

func TestPublishAsyncOnStalledConnection(t *testing.T) {
	f := setup(t)
	c, link := f.connectThroughLink()
	js := must(jetstream.New(c.nc, jetstream.WithPublishAsyncTimeout(time.Hour)))
	link.Stall()
	data, acceptedCount := make([]byte, 512<<10), 0
	err := testutil.Receive(t, testutil.RunAsync(func() error {
		for ; ; acceptedCount++ {
			if _, err := js.PublishAsync("jobs.a", data); err != nil {
				return err
			}
		}
	}))
	require.Equal(t, jetstream.ErrTooManyStalledMsgs, err)
	require.Less(t, acceptedCount, 4000)
	require.Equal(t, acceptedCount, js.PublishAsyncPending())

	link.Restore()
	testutil.Receive(t, js.PublishAsyncComplete())
	require.EqualValues(t, acceptedCount, must(f.stream.Info(f.ctx)).State.Msgs)
}

func TestPublishMsgAsyncWithContext(t *testing.T) {
	f := setup(t)
	requests := f.captureSubject("scripted")
	js := must(jetstream.New(f.nc, jetstream.WithPublishAsyncMaxPending(1)))
	m := nats.NewMsg("scripted")
	ctx, cancel := context.WithCancel(f.ctx)
	future := must(js.PublishMsgAsyncWithContext(ctx, m))
	cancel()
	require.Equal(t, context.Canceled, testutil.ErrorOf(js.PublishMsgAsyncWithContext(ctx, m)))

	// The deadline, which is after the default stall wait, ends the wait.
	ctx, cancel = context.WithTimeout(f.ctx, 300*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, testutil.ErrorOf(js.PublishMsgAsyncWithContext(ctx, m)), context.DeadlineExceeded)

	require.NoError(t, testutil.Receive(t, requests).Respond([]byte(successReply)))
	must(waitForPubAck(t, future))
}

func TestPublishAsyncFromSecondClientDuringDrain(t *testing.T) {
	f := setup(t)
	f.publishNumbers(1)
	c := connect(t, f.server.URL())
	messages := must(c.createConsumer(jetstream.ConsumerConfig{}).Messages())
	m := must(messages.Next()) // The drain waits for its ack.
	drained := testutil.RunAsync(c.nc.Drain)
	testutil.WaitUntil(t, "the drain starts", c.nc.IsDraining)

	second := must(jetstream.New(c.nc))
	for range 20 { // These round trips let the drain advance as far as it can.
		must(waitForPubAck(t, must(second.PublishAsync("jobs.b", nil))))
	}
	require.NoError(t, m.Ack())
	messages.Stop()
	require.NoError(t, testutil.Receive(t, drained))
}

func TestAbandonedPublishesCancelTheirRequests(t *testing.T) {
	f := setup(t)
	f.captureSubject("unanswered")
	js := must(jetstream.New(f.nc, jetstream.WithDefaultTimeout(10*time.Millisecond), jetstream.WithPublishAsyncTimeout(10*time.Millisecond)))
	require.Equal(t, context.DeadlineExceeded, testutil.ErrorOf(js.Publish(t.Context(), "unanswered", nil)))
	require.Equal(t, jetstream.ErrAsyncPublishTimeout, testutil.ErrorOf(waitForPubAck(t, must(js.PublishAsync("unanswered", nil)))))
	must(f.js.PublishAsync("unanswered", nil))
	f.js.CleanupPublisher()
	require.Zero(t, js.PublishAsyncPending())
	require.Zero(t, core.From(f.nc).RequestCount())
}
