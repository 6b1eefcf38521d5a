package jetstream_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/jetstream"
)

func TestStopNaksPrefetch(t *testing.T) {
	runForEachMethod(t, func(t *testing.T, f *fixture, s readMethod) {
		f.publishNumbers(20)
		c := f.createConsumer(jetstream.ConsumerConfig{AckWait: time.Hour})
		received, work := captureMsgs()
		blocked, unblock := testutil.NewGate(t)
		reader := s.start(c, func(m jetstream.Msg) { work(m); <-blocked }, jetstream.PullMaxMessages(20))
		testutil.Receive(t, received)
		reader.Stop()
		for _, m := range testutil.ReceiveAll(t, must(c.Fetch(19)).Messages()) {
			require.LessOrEqual(t, getDeliveryCount(m), uint64(2))
			require.NoError(t, m.Ack())
		}
		unblock()
		testutil.Receive(t, reader.Closed())
		require.Empty(t, received)
		f.waitUntilAcked(c)
	})
}

func TestCloseLogsDiscardedPrefetch(t *testing.T) {
	for name, c := range map[string]struct {
		before func(jetstream.ConsumeContext)
		logged string
	}{
		"stopped": {jetstream.ConsumeContext.Stop, `^$`},
		"running": {func(jetstream.ConsumeContext) {}, `discarded=19\n$`},
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			f.publishNumbers(20)
			var log strings.Builder
			warnings := slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelWarn})
			worker := connect(t, f.server.URL(), nats.Logger(slog.New(warnings)))
			consumer := worker.createConsumer(jetstream.ConsumerConfig{AckWait: time.Hour})
			received, work := captureMsgs()
			blocked, _ := testutil.NewGate(t)
			reader := must(consumer.Consume(func(m jetstream.Msg) { work(m); <-blocked }, jetstream.PullMaxMessages(20)))
			testutil.Receive(t, received)
			worker.waitForDeliveries(consumer, 20)
			c.before(reader)
			worker.nc.Close()
			require.Regexp(t, c.logged, log.String())
		})
	}
}

func TestStopNaksDeliveriesInTransit(t *testing.T) {
	f := setup(t)
	c := f.createConsumer(jetstream.ConsumerConfig{AckWait: time.Hour})
	remote, link := f.connectThroughLink()
	reader := must(remote.createConsumer(jetstream.ConsumerConfig{AckWait: time.Hour}).Consume(func(jetstream.Msg) { t.Error("handled after Stop") }, jetstream.PullMaxMessages(5)))
	f.waitForPull(c)
	link.Stall() // The server does not receive the UNSUB, and delivers.
	reader.Stop()
	f.publishNumbers(5)
	f.waitForDeliveries(c, 5)
	link.Restore()
	require.Len(t, testutil.ReceiveAll(t, must(c.Fetch(5)).Messages()), 5)
}

func TestDrainHandlesPrefetch(t *testing.T) {
	runForEachMethod(t, func(t *testing.T, f *fixture, s readMethod) {
		f.publishNumbers(50)
		c := f.createConsumer(jetstream.ConsumerConfig{})
		received, work := captureMsgs()
		blocked, unblock := testutil.NewGate(t)
		reader := s.start(c, func(m jetstream.Msg) { <-blocked; work(m) }, jetstream.PullMaxMessages(20))
		f.waitForDeliveries(c, 20)
		reader.Drain()
		unblock()
		testutil.Receive(t, reader.Closed())
		require.Len(t, received, 20)
		require.EqualValues(t, 20, must(c.Info(f.ctx)).Delivered.Consumer)
	})
}

func TestConnDrainWaitsForHandlersAndAcks(t *testing.T) {
	runForEachMethod(t, func(t *testing.T, f *fixture, s readMethod) {
		f.publishNumbers(5)
		worker := connect(t, f.server.URL())
		c := worker.createConsumer(jetstream.ConsumerConfig{AckWait: time.Hour})
		var runs atomic.Int32
		errs, onError := captureErrors()
		reader := s.start(c, newSlowJob(&runs), onError, jetstream.PullMaxMessages(5))
		f.waitForDeliveries(c, 5)
		require.NoError(t, worker.nc.Drain())
		require.EqualValues(t, 5, runs.Load())
		f.waitUntilAcked(c)
		testutil.Receive(t, reader.Closed())
		require.Equal(t, jetstream.ErrConnectionClosed, reader.Err())
		if s.name != "Messages" { // Next ends with ErrMsgIteratorClosed alone.
			require.Equal(t, jetstream.ErrConnectionClosed, testutil.Receive(t, errs))
		}
		require.Empty(t, errs)
	})
}

func TestConnDrainWithAbandonedIterator(t *testing.T) {
	f := setup(t)
	f.publishNumbers(5)
	worker := connect(t, f.server.URL())
	it := must(worker.createConsumer(jetstream.ConsumerConfig{AckWait: shortAckWait}).Messages())
	require.NoError(t, must(it.Next()).Ack())
	require.NoError(t, worker.nc.Drain())
	require.Equal(t, jetstream.ErrMsgIteratorClosed, testutil.ErrorOf(it.Next()))
}

func TestReaderReportsEnd(t *testing.T) {
	t.Parallel()
	deleteConsumer := func(f *fixture) { require.NoError(f.t, f.stream.DeleteConsumer(f.ctx, "workers")) }
	for name, c := range map[string]struct {
		after    func(*fixture)
		expected error
	}{
		"consumer deleted": {deleteConsumer, jetstream.ErrConsumerDeleted},
		"stream deleted":   {func(f *fixture) { require.NoError(f.t, f.js.DeleteStream(f.ctx, "JOBS")) }, jetstream.ErrConsumerDeleted},
		"closed":           {func(f *fixture) { f.nc.Close() }, nats.ErrConnectionClosed},
	} {
		t.Run(name, func(t *testing.T) {
			runForEachMethod(t, func(t *testing.T, f *fixture, s readMethod) {
				consumer := f.createConsumer(jetstream.ConsumerConfig{})
				errs, onError := captureErrors()
				reader := s.start(consumer, func(jetstream.Msg) {}, onError)
				f.waitForPull(consumer)
				c.after(f)
				require.ErrorIs(t, testutil.Receive(t, errs), c.expected)
				testutil.Receive(t, reader.Closed())
				require.ErrorIs(t, reader.Err(), c.expected)
			})
		})
	}
}

func TestConsumeWarnsErrorHandlerByDefault(t *testing.T) {
	f := setup(t)
	c := f.createConsumer(jetstream.ConsumerConfig{})
	f.captureSubject("$JS.API.CONSUMER.MSG.NEXT.>") // An observer turns "no responders" into silence.
	require.NoError(t, f.stream.DeleteConsumer(f.ctx, "workers"))
	reader := must(c.Consume(func(jetstream.Msg) {}, jetstream.PullHeartbeat(20*time.Millisecond)))
	require.ErrorIs(t, testutil.Receive(t, f.errors), jetstream.ErrNoHeartbeat)
	err := testutil.Receive(t, f.errors)
	require.ErrorIs(t, err, jetstream.ErrConsumerNotFound)
	require.ErrorContains(t, err, "workers")
	require.NoError(t, reader.Err())
}

func TestDeniedInboxIsReported(t *testing.T) {
	var denied atomic.Bool
	f := setup(t, func(o *server.Options) {
		o.NoAuthUser, o.Users = "u", []*server.User{{Username: "u", Password: "p"}}
		if denied.Load() {
			o.Users[0].Permissions = &server.Permissions{Subscribe: &server.SubjectPermission{Deny: []string{">"}}}
		}
	})
	errs, onError := captureErrors()
	reader := must(f.createConsumer(jetstream.ConsumerConfig{}).Consume(func(jetstream.Msg) {}, onError))
	denied.Store(true)
	f.restart()
	testutil.Receive(t, reader.Closed())
	for err := error(nil); !errors.Is(err, nats.ErrPermissionViolation); {
		err = testutil.Receive(t, errs) // The restart itself may have been trouble.
	}
}

func TestConnDrainTimeoutCountsPrefetch(t *testing.T) {
	t.Parallel()
	for _, s := range readMethods[:2] { // those with a handler
		t.Run(s.name, func(t *testing.T) {
			f := setup(t)
			f.publishNumbers(100)
			c := f.createConsumer(jetstream.ConsumerConfig{})
			worker := connect(t, f.server.URL())
			hung, _ := testutil.NewGate(t)
			received, work := captureMsgs()
			s.start(must(worker.js.Consumer(f.ctx, "JOBS", "workers")), func(m jetstream.Msg) {
				if getStreamSeq(m) == 30 {
					work(m)
					<-hung
				}
			}, jetstream.PullMaxMessages(100))
			testutil.Receive(t, received)
			f.waitForDeliveries(c, 100)
			require.NoError(t, worker.nc.Flush())

			canceled, cancel := context.WithCancel(f.ctx)
			cancel()
			var drainErr *nats.DrainError
			require.ErrorAs(t, worker.nc.DrainWithContext(canceled), &drainErr)
			require.Equal(t, 70, drainErr.Messages)
		})
	}
}
