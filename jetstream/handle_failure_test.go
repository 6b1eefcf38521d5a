package jetstream_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/jetstream"
)

var quickRetry = jetstream.RetryBackoff(time.Millisecond, time.Millisecond)

func (c *client) createDeadLetterStream() jetstream.Stream {
	return must(c.js.CreateStream(c.ctx, jetstream.StreamConfig{Name: "DEAD", Subjects: []string{"dead"}}))
}

func TestOrderByRetriesInKeyOrder(t *testing.T) {
	f := setup(t)
	f.publishNumbers(5)
	c := f.createConsumer(jetstream.ConsumerConfig{})
	attempts, capture := captureMsgs()
	var hasFailed atomic.Bool
	must(c.Handle(func(_ context.Context, m jetstream.Msg) error {
		if capture(m); !hasFailed.Swap(true) {
			return errJob
		}
		return nil
	}, nats.Workers(2), nats.OrderBy(nats.BySubject)))
	for _, expected := range []uint64{1, 1, 2, 3, 4, 5} {
		require.Equal(t, expected, getStreamSeq(testutil.Receive(t, attempts)))
	}
	f.waitUntilAcked(c)
	require.EqualValues(t, 5, must(c.Info(f.ctx)).Delivered.Consumer)
}

func TestOrderByRetryBlocksOnlyItsKey(t *testing.T) {
	f := setup(t)
	f.publishNumbers(50)
	f.publishString("jobs.other", "")
	c := f.createConsumer(jetstream.ConsumerConfig{AckWait: time.Hour})
	handled, capture := captureMsgs()
	reader := must(c.Handle(func(_ context.Context, m jetstream.Msg) error {
		if getStreamSeq(m) == 1 {
			return errJob
		}
		capture(m)
		return nil
	}, nats.OrderBy(nats.BySubject), jetstream.RetryBackoff(time.Hour, time.Hour)))
	require.Equal(t, "jobs.other", testutil.Receive(t, handled).Subject())

	reader.Drain() // It returns the blocked key, in order.
	testutil.Receive(t, reader.Closed())
	require.Empty(t, handled)
	f.waitForInfo(c, "the ack", func(i *jetstream.ConsumerInfo) bool { return i.NumAckPending == 50 })
	returned := f.readBatch(c.Fetch(50))
	require.Len(t, returned, 50)
	require.IsIncreasing(t, returned)
}

func TestOrderByKeepsKeyOrderAcrossStops(t *testing.T) {
	const keyCount, msgCount = 5, 300
	f := setup(t)
	for i := range msgCount {
		f.publishString(fmt.Sprint("jobs.", i%keyCount), strings.Repeat("x", i%7*20_000))
	}
	c := f.createConsumer(jetstream.ConsumerConfig{AckWait: time.Hour})
	var handledCounts [keyCount]atomic.Uint64
	for total := uint64(0); total < msgCount; {
		handled, capture := captureMsgs()
		reader := must(c.Handle(func(ctx context.Context, m jetstream.Msg) error {
			if index := getStreamSeq(m) - 1; ctx.Err() == nil {
				assert.Equal(t, index/keyCount, handledCounts[index%keyCount].Add(1)-1)
				capture(m)
				return nil
			}
			return ctx.Err()
		}, nats.Workers(3), nats.OrderBy(nats.BySubject)))
		for range min(25, msgCount-total) {
			testutil.Receive(t, handled)
		}
		reader.Stop()
		testutil.Receive(t, reader.Closed())
		total += reader.Stats().Acked
	}
}

func TestFinalFailureIsDeadLettered(t *testing.T) {
	for name, c := range map[string]struct {
		cfg              jetstream.ConsumerConfig
		opts             []nats.HandleOption
		err              error
		expectedAttempts uint64
	}{
		"Permanent":  {jetstream.ConsumerConfig{}, nil, fmt.Errorf("wrapped: %w", jetstream.Permanent(errJob)), 1},
		"MaxDeliver": {jetstream.ConsumerConfig{MaxDeliver: 3}, nil, errJob, 3},
		"OrderBy":    {jetstream.ConsumerConfig{MaxDeliver: 3}, []nats.HandleOption{nats.OrderBy(nats.BySubject)}, errJob, 3},
		"AckAll":     {jetstream.ConsumerConfig{MaxDeliver: 2, AckPolicy: jetstream.AckAllPolicy}, nil, errJob, 2},
		"AckNone":    {jetstream.ConsumerConfig{AckPolicy: jetstream.AckNonePolicy}, nil, errJob, 1},
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			f.publishNumbers(1)
			dead, consumer := f.createDeadLetterStream(), f.createConsumer(c.cfg)
			reader := must(consumer.Handle(func(context.Context, jetstream.Msg) error { return c.err },
				append(c.opts, quickRetry, jetstream.DeadLetter("dead"))...))
			for attempt := uint64(1); attempt <= c.expectedAttempts; attempt++ {
				require.Equal(t, &jetstream.HandlerError{
					Stream: "JOBS", Consumer: "workers", Subject: "jobs.a", Sequence: 1,
					Attempts: attempt, Final: attempt == c.expectedAttempts, Err: c.err,
				}, testutil.Receive(t, f.errors))
			}
			testutil.WaitUntil(t, "the dead letter is stored", func() bool { return reader.Stats().DeadLettered == 1 })
			f.waitUntilAcked(consumer)
			require.Equal(t, fmt.Sprint(c.expectedAttempts), must(dead.GetMsg(f.ctx, 1)).Header.Get(jetstream.DeadLetterAttemptsHeader))
			require.EqualValues(t, 1, reader.Stats().Terminated)
		})
	}
}

func TestDeadLetterHeaders(t *testing.T) {
	f := setup(t)
	dead := f.createDeadLetterStream()
	must(f.js.Publish(f.ctx, "dead", nil, jetstream.WithMsgID("id")))
	must(f.js.PublishMsg(f.ctx, &nats.Msg{Subject: "jobs.a", Header: nats.Header{"User": {"1", "2"}}, Data: []byte("data")},
		jetstream.WithMsgID("id"), jetstream.WithExpectStream("JOBS"), jetstream.WithExpectLastSequence(0)))
	c := f.createConsumer(jetstream.ConsumerConfig{})
	must(c.Handle(func(context.Context, jetstream.Msg) error {
		return jetstream.Permanent(errors.New(" one\r\nNats-Rollup: all\n" + strings.Repeat("x", 100_000)))
	}, jetstream.DeadLetter("dead")))
	f.waitUntilAcked(c)

	stored, original := must(dead.GetMsg(f.ctx, 2)), must(f.stream.GetMsg(f.ctx, 1))
	require.Equal(t, "data", string(stored.Data))
	require.Equal(t, nats.Header{
		"User":                             {"1", "2"},
		jetstream.MsgIDHeader:              {fmt.Sprint("JOBS.workers.1.", original.Time.UnixNano())},
		jetstream.DeadLetterStreamHeader:   {"JOBS"},
		jetstream.DeadLetterConsumerHeader: {"workers"},
		jetstream.DeadLetterSubjectHeader:  {"jobs.a"},
		jetstream.DeadLetterSequenceHeader: {"1"},
		jetstream.DeadLetterTimeHeader:     {original.Time.UTC().Format(time.RFC3339Nano)},
		jetstream.DeadLetterAttemptsHeader: {"1"},
		jetstream.DeadLetterErrorHeader:    {"one Nats-Rollup: all " + strings.Repeat("x", 1001)},
	}, stored.Header)
}

func TestDeadLetterWithoutStreamKeepsMessage(t *testing.T) {
	f := setup(t)
	f.publishNumbers(2)
	c := f.createConsumer(jetstream.ConsumerConfig{MaxDeliver: 1})
	var callCount atomic.Int32
	reader := must(c.Handle(func(_ context.Context, m jetstream.Msg) error {
		if callCount.Add(1); getStreamSeq(m) == 1 {
			return errJob
		}
		return nil
	}, quickRetry, jetstream.DeadLetter("dead")))
	require.ErrorIs(t, testutil.Receive(t, f.errors), errJob)
	for range 2 {
		require.ErrorIs(t, testutil.Receive(t, f.errors), jetstream.ErrNoStreamResponse)
	}
	require.Equal(t, []uint64{1, 0}, []uint64{reader.Stats().Acked, reader.Stats().Terminated})

	dead := f.createDeadLetterStream()
	f.waitUntilAcked(c)
	require.Equal(t, "1", string(must(dead.GetMsg(f.ctx, 1)).Data))
	require.EqualValues(t, 2, callCount.Load())
}

func TestStopWithUnstorableDeadLetter(t *testing.T) {
	f := setup(t)
	f.publishNumbers(1)
	// This subject would loop: each dead letter would be read, fail and be stored again.
	reader := must(f.createConsumer(jetstream.ConsumerConfig{MaxDeliver: 1}).Handle(func(context.Context, jetstream.Msg) error { return errJob },
		jetstream.DeadLetter("jobs.a"), jetstream.RetryBackoff(time.Hour, time.Hour)))
	require.ErrorIs(t, testutil.Receive(t, f.errors), errJob)
	require.ErrorContains(t, testutil.Receive(t, f.errors), "its own DeadLetter subject")
	reader.Stop()
	testutil.Receive(t, reader.Closed())
	require.Equal(t, []uint64{1}, receiveError[*jetstream.AbandonedError](f.client).Sequences)
}

func TestDeadLetterWithInvalidConfig(t *testing.T) {
	f := setup(t)
	for subject, cfg := range map[string]jetstream.ConsumerConfig{"": {}, "dead.*": {}, "dead\r\n": {}, "dead": {HeadersOnly: true}} {
		_, err := must(f.stream.CreateConsumer(f.ctx, cfg)).Handle(func(context.Context, jetstream.Msg) error { return nil }, jetstream.DeadLetter(subject))
		require.ErrorIs(t, err, jetstream.ErrInvalidOption, subject)
	}
	require.NoError(t, jetstream.Permanent(nil))
}

func TestHandleAfterGoexit(t *testing.T) {
	f := setup(t)
	f.publishNumbers(3)
	c := f.createConsumer(jetstream.ConsumerConfig{AckWait: time.Hour})
	var callCount atomic.Int32
	exitTwice := func() {
		if count := callCount.Add(1); count == 1 || count == 3 {
			runtime.Goexit()
		}
	}
	must(c.Handle(func(context.Context, jetstream.Msg) error { exitTwice(); return nil },
		quickRetry, nats.OrderBy(func(*nats.Msg) string { exitTwice(); return "" })))
	f.waitUntilAcked(c)
	require.ErrorContains(t, receiveError[*jetstream.HandlerError](f.client), "ended its goroutine")
}

func TestHandleMiddleware(t *testing.T) {
	type traceKey struct{}
	f := setup(t)
	f.publishNumbers(1)
	f.createDeadLetterStream()
	subs, readers, traces := make(chan *nats.Subscription, 2), make(chan jetstream.ConsumeContext, 2), make(chan any, 1)
	worker := connect(t, f.server.URL(), nats.Use(nats.Middleware{
		Handle: func(sub *nats.Subscription, next nats.HandlerFunc) nats.HandlerFunc {
			subs <- sub
			return func(ctx context.Context, m *nats.Msg) error {
				delivery, _ := jetstream.DeliveryFromContext(ctx)
				assert.Equal(t, m.Reply, delivery.Msg.Reply())
				readers <- delivery.Reader
				m.Data = []byte("decoded")
				return next(context.WithValue(ctx, traceKey{}, "trace"), m)
			}
		},
		Publish: func(_ *nats.Conn, next nats.PublishFunc) nats.PublishFunc {
			return func(ctx context.Context, m *nats.Msg) error { traces <- ctx.Value(traceKey{}); return next(ctx, m) }
		},
	}))
	failure := jetstream.Permanent(errJob)
	reader := must(worker.createConsumer(jetstream.ConsumerConfig{FilterSubject: "jobs.a"}).Handle(func(_ context.Context, m jetstream.Msg) error {
		assert.Equal(t, "decoded", string(m.Data()))
		return failure
	}, jetstream.DeadLetter("dead")))
	sub := testutil.Receive(t, subs)
	require.Equal(t, []string{"jobs.a", "workers"}, []string{sub.Subject, sub.Queue})
	require.Same(t, reader, testutil.Receive(t, readers))
	require.Equal(t, failure, receiveError[*jetstream.HandlerError](worker).Err)
	require.Equal(t, "trace", testutil.Receive(t, traces))

	received, capture := captureMsgs()
	must(worker.createOrdered(jetstream.OrderedConsumerConfig{}).Consume(capture))
	require.Equal(t, "decoded", string(testutil.Receive(t, received).Data()))
	_, isDelivery := jetstream.DeliveryFromContext(f.ctx)
	require.False(t, isDelivery)
}
