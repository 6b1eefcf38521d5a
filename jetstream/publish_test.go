package jetstream_test

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/jetstream"
)

type publishFunc func(*nats.Msg, ...jetstream.PublishOpt) (*jetstream.PubAck, error)

func runSyncAndAsync(t *testing.T, test func(*testing.T, *fixture, publishFunc)) {
	t.Parallel()
	t.Run("sync", func(t *testing.T) {
		f := setup(t)
		test(t, f, func(m *nats.Msg, opts ...jetstream.PublishOpt) (*jetstream.PubAck, error) {
			return f.js.PublishMsg(f.ctx, m, opts...)
		})
	})
	t.Run("async", func(t *testing.T) {
		f := setup(t)
		test(t, f, func(m *nats.Msg, opts ...jetstream.PublishOpt) (*jetstream.PubAck, error) {
			future, err := f.js.PublishMsgAsync(m, opts...)
			if err != nil {
				return nil, err
			}
			return waitForPubAck(t, future)
		})
	})
}

func TestPublishDeduplicationAndExpectations(t *testing.T) {
	runSyncAndAsync(t, func(t *testing.T, _ *fixture, publish publishFunc) {
		m := &nats.Msg{Subject: "jobs.a", Header: nats.Header{"Own": {"x"}}}
		require.Equal(t, &jetstream.PubAck{Stream: "JOBS", Sequence: 1}, must(publish(m, jetstream.WithMsgID("one"))))
		require.Equal(t, &jetstream.PubAck{Stream: "JOBS", Sequence: 1, Duplicate: true}, must(publish(m, jetstream.WithMsgID("one"))))
		require.Equal(t, nats.Header{"Own": {"x"}}, m.Header)

		cases := []struct {
			mismatch, match jetstream.PublishOpt
			code            jetstream.ErrorCode
		}{
			{jetstream.WithExpectLastMsgID("two"), jetstream.WithExpectLastMsgID("one"), 10070},
			{jetstream.WithExpectStream("OTHER"), jetstream.WithExpectStream("JOBS"), 10060},
			{jetstream.WithExpectLastSequence(0), jetstream.WithExpectLastSequence(3), 10071},
			{jetstream.WithExpectLastSequencePerSubject(0), jetstream.WithExpectLastSequencePerSubject(4), 10071},
			{jetstream.WithExpectLastSequenceForSubject(5, "jobs.b"), jetstream.WithExpectLastSequenceForSubject(0, "jobs.b"), 10071},
			{jetstream.WithMsgTTL(time.Minute), jetstream.WithMsgTTL(0), 10166},
		}
		if testutil.IsServerOlderThan("2.11") {
			cases = cases[:4]
		}
		for _, c := range cases {
			require.ErrorIs(t, testutil.ErrorOf(publish(m, c.mismatch)), &jetstream.APIError{ErrorCode: c.code})
			require.NoError(t, testutil.ErrorOf(publish(m, c.match)))
		}
	})
}

func TestPublishInvalidInput(t *testing.T) {
	runSyncAndAsync(t, func(t *testing.T, f *fixture, publish publishFunc) {
		for _, subject := range []string{"", "jobs.*", "jobs.>", "jobs. a", "jobs..a"} {
			require.ErrorIs(t, testutil.ErrorOf(publish(nats.NewMsg(subject))), nats.ErrBadSubject, "%q", subject)
		}
		require.Equal(t, nats.ErrInvalidMsg, testutil.ErrorOf(publish(nil)))
		require.ErrorIs(t, testutil.ErrorOf(publish(nats.NewMsg("jobs.a"), jetstream.WithMsgTTL(time.Millisecond))), jetstream.ErrInvalidOption)
		require.Zero(t, f.js.PublishAsyncPending())

		must(f.nc.Subscribe("responder", func(m *nats.Msg) { _ = m.Respond([]byte(`{"seq":1}`)) }))
		require.Equal(t, jetstream.ErrInvalidJSAck, testutil.ErrorOf(publish(nats.NewMsg("responder"))))
	})
}

func TestPublishRejectsAlteredHeaderValues(t *testing.T) {
	runSyncAndAsync(t, func(t *testing.T, f *fixture, publish publishFunc) {
		must(publish(nats.NewMsg("jobs.a"), jetstream.WithMsgID("order 1")))
		for _, value := range []string{"order 1 ", " order 1", "order 1\t", "order\n1", "order\r1", " "} {
			for _, option := range []func(string) jetstream.PublishOpt{
				jetstream.WithMsgID, jetstream.WithExpectLastMsgID, jetstream.WithExpectStream, jetstream.WithScheduleCron,
			} {
				require.ErrorIs(t, testutil.ErrorOf(publish(nats.NewMsg("jobs.a"), option(value))), jetstream.ErrInvalidOption, "%q", value)
			}
			for _, name := range []string{jetstream.MsgIDHeader, "Own"} {
				m := &nats.Msg{Subject: "jobs.a", Header: nats.Header{name: {value}}}
				require.ErrorIs(t, testutil.ErrorOf(publish(m)), nats.ErrBadHeaderMsg, "%q", value)
			}
		}
		require.EqualValues(t, 1, must(f.stream.Info(f.ctx)).State.Msgs)
	})
}

func TestPublishRejectsStallWait(t *testing.T) {
	f := setup(t)
	require.ErrorIs(t, testutil.ErrorOf(f.js.Publish(f.ctx, "jobs.a", nil, jetstream.WithStallWait(time.Second))), jetstream.ErrInvalidOption)
}

func TestPublishRetriesWhileNoStreamAnswers(t *testing.T) {
	runSyncAndAsync(t, func(t *testing.T, f *fixture, publish publishFunc) {
		shortWait, before := jetstream.WithRetryWait(time.Millisecond), f.nc.Stats().OutMsgs
		require.Equal(t, jetstream.ErrNoStreamResponse, testutil.ErrorOf(publish(nats.NewMsg("late"), shortWait)))
		require.EqualValues(t, 1+jetstream.DefaultPubRetryAttempts, f.nc.Stats().OutMsgs-before)

		done := make(chan error)
		go func() {
			done <- testutil.ErrorOf(publish(nats.NewMsg("late"), shortWait, jetstream.WithRetryAttempts(-1)))
		}()
		require.Eventually(t, func() bool { return f.nc.Stats().OutMsgs-before > 10 }, testutil.Timeout, time.Millisecond)
		must(f.js.CreateStream(f.ctx, jetstream.StreamConfig{Name: "late"}))
		require.NoError(t, testutil.Receive(t, done))
	})
}

func TestPublishCounterValue(t *testing.T) {
	testutil.SkipIfServerOlderThan(t, "2.12")
	f := setup(t)
	must(f.js.CreateStream(f.ctx, jetstream.StreamConfig{Name: "hits", AllowMsgCounter: true}))
	require.Equal(t, "5", must(f.js.PublishMsg(f.ctx, &nats.Msg{Subject: "hits", Header: nats.Header{"Nats-Incr": {"+5"}}})).Value)
}

func TestPublishAsyncMaxPending(t *testing.T) {
	f := setup(t)
	unanswered := f.captureSubject("unanswered")
	js := must(jetstream.New(f.nc, jetstream.WithPublishAsyncMaxPending(2)))
	first := must(js.PublishAsync("unanswered", nil))
	must(js.PublishAsync("unanswered", nil))
	require.Equal(t, jetstream.ErrTooManyStalledMsgs, testutil.ErrorOf(js.PublishAsync("unanswered", nil, jetstream.WithStallWait(time.Millisecond))))
	require.Equal(t, 2, js.PublishAsyncPending())

	admitted := make(chan error)
	go func() {
		admitted <- testutil.ErrorOf(js.PublishAsync("unanswered", nil, jetstream.WithStallWait(time.Hour)))
	}()
	require.NoError(t, testutil.Receive(t, unanswered).Respond([]byte(`{"stream":"S","seq":7}`)))
	require.NoError(t, testutil.Receive(t, admitted))
	require.EqualValues(t, 7, must(waitForPubAck(t, first)).Sequence)
}

func TestPublishAsyncFailureCauses(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		timeout  time.Duration
		trigger  func(*fixture, jetstream.JetStream)
		expected error
	}{
		"timeout":    {50 * time.Millisecond, func(*fixture, jetstream.JetStream) {}, jetstream.ErrAsyncPublishTimeout},
		"disconnect": {time.Hour, func(f *fixture, _ jetstream.JetStream) { f.server.Stop() }, nats.ErrDisconnected},
		"Close":      {time.Hour, func(f *fixture, _ jetstream.JetStream) { f.nc.Close() }, nats.ErrConnectionClosed},
		"cleanup":    {time.Hour, func(_ *fixture, js jetstream.JetStream) { js.CleanupPublisher() }, jetstream.ErrJetStreamPublisherClosed},
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			f.captureSubject("unanswered")
			handled := make(chan error, 10)
			js := must(jetstream.New(f.nc, jetstream.WithPublishAsyncTimeout(c.timeout),
				jetstream.WithPublishAsyncErrHandler(func(_ jetstream.JetStream, _ *nats.Msg, err error) { handled <- err })))
			early, late := must(js.PublishAsync("unanswered", nil)), must(js.PublishAsync("unanswered", []byte("x")))
			earlyErr, complete := early.Err(), js.PublishAsyncComplete()
			c.trigger(f, js)
			testutil.Receive(t, complete)
			require.Len(t, handled, 2)
			require.Equal(t, c.expected, <-handled)
			require.Equal(t, c.expected, testutil.Receive(t, earlyErr))
			require.Equal(t, c.expected, testutil.ErrorOf(waitForPubAck(t, late)))
			require.Equal(t, "x", string(late.Msg().Data))
			require.Zero(t, js.PublishAsyncPending())
		})
	}
}

func TestPublishAsyncAckAfterReconnect(t *testing.T) {
	f := setup(t)
	requests := f.captureSubject("slow")
	proxied, link := f.connectThroughLink()
	future := must(proxied.js.PublishAsync("slow", nil))
	request, reconnected := testutil.Receive(t, requests), proxied.nc.StatusChanged(nats.CONNECTED)
	link.Cut()
	testutil.Receive(t, reconnected)
	must(proxied.nc.RTT())
	require.NoError(t, request.Respond([]byte(`{"stream":"S","seq":1}`)))
	require.NoError(t, testutil.ErrorOf(waitForPubAck(t, future)))
}

func TestPublishAsyncHandlersPublishAndPanic(t *testing.T) {
	f := setup(t)
	stored := make(chan string, 1)
	js := must(jetstream.New(f.nc, jetstream.WithPublishAsyncMaxPending(1),
		jetstream.WithPublishAsyncErrHandler(func(js jetstream.JetStream, m *nats.Msg, _ error) {
			m.Subject = "jobs.retry"
			must(js.PublishMsgAsync(m))
		}),
		jetstream.WithPublishAsyncAckHandler(func(_ jetstream.JetStream, m *nats.Msg, ack *jetstream.PubAck) {
			stored <- ack.Stream + " " + string(m.Data)
			panic("in the handler")
		})))
	must(js.PublishAsync("nowhere", []byte("x"), jetstream.WithRetryAttempts(0)))
	testutil.Receive(t, js.PublishAsyncComplete())
	require.Equal(t, "JOBS x", testutil.Receive(t, stored))
	require.ErrorContains(t, testutil.Receive(t, f.errors), "in the handler")
}

func TestPublishAsyncConcurrentMaxPending(t *testing.T) {
	f := setup(t)
	js := must(jetstream.New(f.nc, jetstream.WithPublishAsyncMaxPending(16)))
	var publishers sync.WaitGroup
	for range 4 {
		publishers.Go(func() {
			for range 500 {
				must(js.PublishAsync("jobs.a", nil, jetstream.WithStallWait(testutil.Timeout)))
				assert.LessOrEqual(t, js.PublishAsyncPending(), 16)
			}
		})
	}
	publishers.Wait()
	testutil.Receive(t, js.PublishAsyncComplete())
	require.EqualValues(t, 2000, must(f.stream.Info(f.ctx)).State.Msgs)
}

func TestDrainWaitsForAsyncAcks(t *testing.T) {
	f := setup(t)
	requests, c := f.captureSubject("slow"), connect(t, f.server.URL())
	future := must(c.js.PublishAsync("slow", nil))
	request := testutil.Receive(t, requests)
	time.AfterFunc(100*time.Millisecond, func() { _ = request.Respond([]byte(`{"stream":"S","seq":1}`)) })
	require.NoError(t, c.nc.Drain())
	require.NoError(t, testutil.ErrorOf(waitForPubAck(t, future)))
}

func TestDrainWithContinuousPublisher(t *testing.T) {
	f := setup(t)
	requests, c := f.captureSubject("slow"), connect(t, f.server.URL())
	go func() { // It answers each once the next has come, so one is always outstanding.
		var last *nats.Msg
		for {
			var m *nats.Msg
			select {
			case m = <-requests:
			case <-time.After(200 * time.Millisecond):
			case <-t.Context().Done():
				return
			}
			if last != nil {
				_ = last.Respond([]byte(`{"stream":"S","seq":1}`))
			}
			last = m
		}
	}()
	js := must(jetstream.New(c.nc, jetstream.WithPublishAsyncMaxPending(8)))
	must(js.PublishAsync("slow", nil))
	rejected := make(chan error)
	go func() {
		var err error
		for err == nil {
			_, err = js.PublishAsync("slow", nil, jetstream.WithStallWait(testutil.Timeout))
		}
		rejected <- err
	}()
	drained := make(chan error, 1)
	go func() { drained <- c.nc.Drain() }()
	require.NoError(t, testutil.Receive(t, drained))
	require.Equal(t, nats.ErrConnectionDraining, testutil.Receive(t, rejected))
}

// A real leader gives this response only in a race with its step-down.
func TestPublishIsRetriedAfterLeadershipIsLost(t *testing.T) {
	f := setup(t)
	responses := make(chan string, 4)
	must(f.nc.Subscribe("scripted", func(m *nats.Msg) { _ = m.Respond([]byte(<-responses)) }))
	for range 2 {
		responses <- `{"error":{"code":503,"description":"raft: not leader"},"stream":"JOBS","seq":0}`
		responses <- `{"stream":"JOBS","seq":7}`
	}
	require.EqualValues(t, 7, must(f.js.Publish(f.ctx, "scripted", nil)).Sequence)
	require.EqualValues(t, 7, must(waitForPubAck(t, must(f.js.PublishAsync("scripted", nil)))).Sequence)
}
