package nats_test

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"weak"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/natstest"
)

func TestSubscribeWithWildcards(t *testing.T) {
	nc := connectToNewServer(t)
	one, rest := subscribeAndFlush(t, nc.Conn, "a.*.c"), subscribeAndFlush(t, nc.Conn, "a.>")
	for _, subject := range []string{"a", "a.b", "a.b.c", "a.b.c.d"} {
		publishAndFlush(t, nc.Conn, subject, 1)
	}
	assert.Equal(t, "a.b.c", testutil.Must(one.NextMsg(0)).Subject)
	assert.EqualValues(t, 1, one.Stats().Received)
	assert.EqualValues(t, 3, rest.Stats().Received)
}

func TestQueueGroupAcrossSubscriptionTypes(t *testing.T) {
	nc := connectToNewServer(t)
	ch := make(chan *nats.Msg, 1000)
	subs := map[*nats.Subscription]nats.SubscriptionType{
		testutil.Must(nc.QueueSubscribe("q", "g", func(*nats.Msg) {})): nats.AsyncSubscription,
		testutil.Must(nc.QueueSubscribeSync("q", "g")):                 nats.SyncSubscription,
		testutil.Must(nc.ChanQueueSubscribe("q", "g", ch)):             nats.ChanSubscription,
		testutil.Must(nc.QueueSubscribeSyncWithChan("q", "g", ch)):     nats.ChanSubscription,
		testutil.Must(nc.Handle("q", noopHandler, nats.Queue("g"))):    nats.AsyncSubscription,
	}
	publishAndFlush(t, nc.Conn, "q", 1000)
	var total int64
	for sub, kind := range subs {
		assert.Equal(t, kind, sub.Type())
		assert.Equal(t, "g", sub.Queue)
		assert.Positive(t, sub.Stats().Received)
		total += sub.Stats().Received
	}
	assert.EqualValues(t, 1000, total)
	assert.Equal(t, 5, nc.NumSubscriptions())
}

func TestSubscribeDeliversInOrder(t *testing.T) {
	nc := connectToNewServer(t)
	received := make(chan int, 20_000)
	testutil.Must(nc.Subscribe("n", func(m *nats.Msg) { received <- parseNumber(m) }))
	publishAndFlush(t, nc.Conn, "n", cap(received))
	for i := range cap(received) {
		require.Equal(t, i, testutil.Receive(t, received))
	}
}

func TestSubscribeIsolatesBlockedHandlers(t *testing.T) {
	nc, g := connectToNewServer(t), newGate(t)
	for range 200 {
		testutil.Must(nc.Subscribe("n", g.block))
	}
	publishAndFlush(t, nc.Conn, "n", 1)
	for range 200 {
		testutil.Receive(t, g.entered)
	}
}

func TestSubscribeUsesNoGoroutineWhenIdle(t *testing.T) {
	nc := connectToNewServer(t)
	before := runtime.NumGoroutine()
	var handled sync.WaitGroup
	for range 1000 {
		handled.Add(1)
		testutil.Must(nc.Subscribe("n", func(*nats.Msg) { handled.Done() }))
	}
	publishAndFlush(t, nc.Conn, "n", 1)
	handled.Wait()
	testutil.WaitUntil(t, "workers exit", func() bool { return runtime.NumGoroutine() < before+10 })
}

func TestNextMsg(t *testing.T) {
	nc := connectToNewServer(t, nats.SyncQueueLen(2))
	sub := testutil.Must(nc.SubscribeSync("n"))
	_, err := sub.NextMsg(time.Millisecond)
	assert.Equal(t, nats.ErrTimeout, err)
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	_, err = sub.NextMsgWithContext(ctx)
	assert.Equal(t, context.DeadlineExceeded, err)

	publishAndFlush(t, nc.Conn, "n", 3)
	_, err = sub.NextMsg(0)
	assert.Equal(t, nats.ErrSlowConsumer, err, "a drop is reported once")
	expectNumbers(t, sub, 0, 2)

	require.NoError(t, nc.PublishRequest("nobody", "n", nil))
	_, err = sub.NextMsg(testutil.Timeout)
	assert.Equal(t, nats.ErrNoResponders, err)

	_, err = testutil.Must(nc.Subscribe("n", func(*nats.Msg) {})).NextMsg(0)
	assert.Equal(t, nats.ErrSyncSubRequired, err)

	byChannel := testutil.Must(nc.ChanSubscribe("c", make(chan *nats.Msg, 1)))
	publishNumbers(t, nc.Conn, "c", 0, 1)
	expectNumbers(t, byChannel, 0, 1)
}

func TestNextMsgUnblocksOnUnsubscribeAndClose(t *testing.T) {
	nc := connectToNewServer(t)
	for _, c := range []struct {
		end      func(*nats.Subscription)
		expected error
	}{
		{func(sub *nats.Subscription) { require.NoError(t, sub.Unsubscribe()) }, nats.ErrBadSubscription},
		{func(*nats.Subscription) { nc.Close() }, nats.ErrConnectionClosed},
	} {
		sub := subscribeAndFlush(t, nc.Conn, "n")
		results := make(chan error, 4)
		for range 4 {
			go func() {
				_, err := sub.NextMsg(time.Hour)
				results <- err
			}()
		}
		publishAndFlush(t, nc.Conn, "n", 1)
		require.NoError(t, testutil.Receive(t, results))
		c.end(sub)
		for range 3 {
			assert.Equal(t, c.expected, testutil.Receive(t, results))
		}
	}
}

func TestMsgsAndMsgsTimeout(t *testing.T) {
	nc := connectToNewServer(t)
	sub := subscribeAndFlush(t, nc.Conn, "n")
	require.NoError(t, sub.AutoUnsubscribe(3))
	timeouts := 0
	for m, err := range sub.MsgsTimeout(time.Millisecond) {
		if err == nil {
			assert.Equal(t, 0, parseNumber(m))
			break
		}
		require.Equal(t, nats.ErrTimeout, err)
		if timeouts++; timeouts == 2 {
			publishAndFlush(t, nc.Conn, "n", 5)
		}
	}
	var seen []string
	for m, err := range sub.Msgs() {
		if err != nil {
			seen = append(seen, err.Error())
		} else {
			seen = append(seen, string(m.Data))
		}
	}
	assert.Equal(t, []string{"1", "2", nats.ErrMaxMessages.Error()}, seen)
}

func TestAutoUnsubscribe(t *testing.T) {
	srv := natstest.Run(t)
	nc := srv.Connect(t)
	before := srv.NATS().NumSubscriptions()

	var handled atomic.Int32
	limitedEarly := testutil.Must(nc.Subscribe("n", func(*nats.Msg) { handled.Add(1) }))
	require.NoError(t, limitedEarly.AutoUnsubscribe(5))
	ended := make(chan string, 1)
	limitedEarly.SetClosedHandler(func(subject string) { ended <- subject })
	limitedLate, raised := subscribeAndFlush(t, nc, "n"), subscribeAndFlush(t, nc, "n")
	require.NoError(t, raised.AutoUnsubscribe(1))
	require.NoError(t, raised.AutoUnsubscribe(2_000_000_000)) // above the protocol's maximum
	publishAndFlush(t, nc, "n", 10)

	assert.Equal(t, "n", testutil.Receive(t, ended))
	assert.EqualValues(t, 5, handled.Load())
	assert.False(t, limitedEarly.IsValid())

	require.NoError(t, limitedLate.AutoUnsubscribe(3))
	expectNumbers(t, limitedLate, 0, 3)
	_, err := limitedLate.NextMsg(0)
	assert.Equal(t, nats.ErrMaxMessages, err)

	expectNumbers(t, raised, 0, 10)
	require.NoError(t, raised.AutoUnsubscribe(0))
	require.NoError(t, nc.Flush())
	assert.Zero(t, nc.NumSubscriptions())
	assert.Equal(t, before, srv.NATS().NumSubscriptions())
}

func TestPendingLimitsDropAndCountNewMessages(t *testing.T) {
	for name, limits := range map[string][2]int{"messages": {10, -1}, "bytes": {-1, 10}} {
		t.Run(name, func(t *testing.T) {
			nc, g := connectToNewServer(t), newGate(t)
			sub := testutil.Must(nc.Subscribe("n", g.block))
			statuses := sub.StatusChanged()
			require.NoError(t, sub.SetPendingLimits(limits[0], limits[1]))
			g.blockHandler(t, nc.Conn, "n")
			publishAndFlush(t, nc.Conn, "n", 1000)

			reported := testutil.Receive(t, nc.asyncErrors)
			assert.True(t, reported.err == nats.ErrSlowConsumer, "the sentinel must not be wrapped")
			assert.Same(t, sub, reported.sub)
			assert.Equal(t, nats.ErrSlowConsumer, nc.LastError())
			msgs, size, err := sub.Pending()
			require.NoError(t, err)
			assert.Equal(t, [2]int{10, 10}, [2]int{msgs, size})

			g.open()
			for i := range 10 {
				assert.Equal(t, i, parseNumber(testutil.Receive(t, g.entered)))
			}
			publishAndFlush(t, nc.Conn, "n", 1)
			require.NoError(t, sub.DrainWithContext(t.Context()))
			assert.EqualValues(t, 12, testutil.Must(sub.Delivered()))
			assert.Equal(t, 990, testutil.Must(sub.Dropped()))
			var seen []nats.SubStatus
			for status := range statuses {
				seen = append(seen, status)
			}
			assert.Equal(t, "[Active SlowConsumer Active Draining Closed]", fmt.Sprint(seen))
		})
	}
}

func TestSlowConsumerErrorsAreRateLimitedAndCoverLastDrop(t *testing.T) {
	nc := connectToNewServer(t)
	testutil.Must(nc.ChanSubscribe("n", make(chan *nats.Msg)))
	start := time.Now()
	for range 50 {
		publishAndFlush(t, nc.Conn, "n", 1)
	}
	testutil.Receive(t, nc.asyncErrors)
	testutil.Receive(t, nc.asyncErrors)
	assert.LessOrEqual(t, 2+len(nc.asyncErrors), 1+int(time.Since(start)/time.Second))
}

func TestPendingLimitsAndMaxPending(t *testing.T) {
	nc := connectToNewServer(t)
	toPair := func(a, b int, err error) [2]int { return testutil.Must([2]int{a, b}, err) }
	sub := testutil.Must(nc.SubscribeSync("n"))
	assert.Equal(t, [2]int{nats.DefaultMaxChanLen, nats.DefaultSubPendingBytesLimit}, toPair(sub.PendingLimits()))
	assert.Equal(t, nats.ErrInvalidArg, sub.SetPendingLimits(0, 1))
	publishAndFlush(t, nc.Conn, "n", 11)
	assert.Positive(t, sub.Stats().Lag)
	expectNumbers(t, sub, 0, 11)
	assert.Zero(t, sub.Stats().Lag)
	assert.Equal(t, [2]int{11, 12}, toPair(sub.MaxPending()))
	require.NoError(t, sub.ClearMaxPending())
	assert.Equal(t, [2]int{}, toPair(sub.MaxPending()))
}

func TestPendingLimitsLogWarningAtHalf(t *testing.T) {
	nc := connectToNewServer(t, nats.SyncQueueLen(10))
	sub := testutil.Must(nc.SubscribeSync("filling"))
	publishAndFlush(t, nc.Conn, "filling", 4)
	assert.Empty(t, nc.log.String(), "nothing is logged below half of the limit")
	publishAndFlush(t, nc.Conn, "filling", 1)
	nc.log.WaitForText(t, `level=WARN msg="nats: subscription reached half of its pending limit" subject=filling pending=5`)
	assert.Zero(t, testutil.Must(sub.Dropped()))
}

func TestPendingLimitsBoundMemoryOfStalledSubscription(t *testing.T) {
	const limit = 1 << 20
	manyNames := nats.Header{}
	for i := range 40 {
		manyNames.Set(fmt.Sprint(i), "")
	}
	for name, m := range map[string]*nats.Msg{
		"empty":         {Subject: "s.x"},
		"long subjects": {Subject: "s." + strings.Repeat("x", 600), Reply: strings.Repeat("y", 600)},
		"one header":    {Subject: "s.x", Header: nats.Header{"a": {""}}},
		"many headers":  {Subject: "s.x", Header: manyNames},
	} {
		t.Run(name, func(t *testing.T) {
			nc := connectToNewServer(t)
			sub := testutil.Must(nc.SubscribeSync("s.*"))
			require.NoError(t, sub.SetPendingLimits(-1, limit))
			for testutil.Must(sub.Dropped()) == 0 {
				for range 500 {
					require.NoError(t, nc.PublishMsg(m))
				}
				require.NoError(t, nc.Flush())
			}
			full := testutil.MeasureLiveHeap()
			require.NoError(t, sub.Unsubscribe())
			assert.Less(t, full-testutil.MeasureLiveHeap(), 4*limit)
		})
	}
}

func TestPendingLimitsBoundMemoryUnderSustainedOverflow(t *testing.T) {
	const limit = 1 << 20
	nc := connectToNewServer(t)
	sub := testutil.Must(nc.SubscribeSync("n"))
	require.NoError(t, sub.SetPendingLimits(100, limit))
	for range 150 { // One message of each burst fits, and must not pin the rest.
		for range 200 {
			require.NoError(t, nc.Publish("n", make([]byte, 400)))
		}
		require.NoError(t, nc.Flush())
		for _, err := sub.NextMsg(0); err != nil; {
			_, err = sub.NextMsg(0)
		}
	}
	full := testutil.MeasureLiveHeap()
	require.NoError(t, sub.Unsubscribe())
	assert.Less(t, full-testutil.MeasureLiveHeap(), limit)
}

func TestChanSubscribeDropsWhenChannelIsFull(t *testing.T) {
	nc := connectToNewServer(t)
	ch := make(chan *nats.Msg, 3)
	sub := testutil.Must(nc.ChanSubscribe("n", ch))
	publishAndFlush(t, nc.Conn, "n", 10)
	assert.Equal(t, asyncError{sub, nats.ErrSlowConsumer}, testutil.Receive(t, nc.asyncErrors))
	assert.Equal(t, nats.SubscriptionStats{Received: 10, Delivered: 3, Dropped: 7}, sub.Stats())
	assert.Equal(t, nats.ErrTypeSubscription, sub.SetPendingLimits(1, 1))
	assert.Equal(t, 0, parseNumber(<-ch))
}

func TestRetainedMsgPinsNoOtherMsg(t *testing.T) {
	nc := connectToNewServer(t)
	sub := subscribeAndFlush(t, nc.Conn, "s.*")
	publishAndFlush(t, nc.Conn, "s.x", 100)
	require.NoError(t, nc.Publish("s.large", make([]byte, 10_000)))
	var kept *nats.Msg
	var others []weak.Pointer[nats.Msg]
	for i := range 100 {
		if m := testutil.Must(sub.NextMsg(0)); i == 50 {
			kept = m
		} else {
			others = append(others, weak.Make(m))
		}
	}
	large := testutil.Must(sub.NextMsg(testutil.Timeout))
	subject, payload := large.Subject, weak.Make(&large.Data[0])
	require.NoError(t, nc.Flush())
	runtime.GC()
	for _, other := range others {
		require.Nil(t, other.Value())
	}
	assert.Nil(t, payload.Value(), "a subject does not pin a large payload")
	assert.Equal(t, 50, parseNumber(kept))
	assert.Equal(t, "s.large", subject)
}

func TestSubscribeContinuesAfterHandlerPanicOrGoexit(t *testing.T) {
	nc := connectToNewServer(t)
	received := make(chan int, 1)
	sub := testutil.Must(nc.Subscribe("n", func(m *nats.Msg) {
		switch parseNumber(m) {
		case 0:
			panic("boom")
		case 1:
			runtime.Goexit()
		}
		received <- parseNumber(m)
	}))
	publishAndFlush(t, nc.Conn, "n", 3)
	assert.Equal(t, 2, testutil.Receive(t, received))
	reported := testutil.Receive(t, nc.asyncErrors)
	assert.Same(t, sub, reported.sub)
	assert.ErrorContains(t, reported.err, "boom")
	assert.Contains(t, nc.log.String(), "sub_test.go", "the log has the stack")
}

func TestUnsubscribeAndCloseDiscardPendingMessages(t *testing.T) {
	for name, end := range map[string]func(*recordedConn, *nats.Subscription){
		"Unsubscribe": func(_ *recordedConn, sub *nats.Subscription) { require.NoError(t, sub.Unsubscribe()) },
		"Close": func(nc *recordedConn, _ *nats.Subscription) {
			nc.Close()
			assert.Contains(t, nc.log.String(), "discarded=10")
		},
	} {
		t.Run(name, func(t *testing.T) {
			nc, g := connectToNewServer(t), newGate(t)
			sub := testutil.Must(nc.Subscribe("n", g.block))
			closed, closedHandlerCalled := sub.StatusChanged(nats.SubscriptionClosed), make(chan string, 1)
			sub.SetClosedHandler(func(subject string) { closedHandlerCalled <- subject })
			g.blockHandler(t, nc.Conn, "n")
			publishAndFlush(t, nc.Conn, "n", 10)

			end(nc, sub)
			assert.Equal(t, nats.SubscriptionClosed, testutil.Receive(t, closed))
			assert.False(t, sub.IsValid())
			assert.Error(t, sub.Unsubscribe())
			assert.Empty(t, closedHandlerCalled)
			g.open()
			testutil.Receive(t, closedHandlerCalled)
			assert.Empty(t, g.entered)
			assert.EqualValues(t, 10, sub.Stats().Discarded)
		})
	}
}

func TestBarrierWaitsForAllPendingMessages(t *testing.T) {
	nc, g := connectToNewServer(t), newGate(t)
	ran := false
	require.NoError(t, nc.Barrier(func() { ran = true }))
	assert.True(t, ran, "without pending messages the function runs immediately")

	var handled atomic.Int32
	count := func(m *nats.Msg) {
		g.block(m)
		handled.Add(1)
	}
	testutil.Must(nc.Subscribe("n.*", count))
	testutil.Must(nc.Handle("n.*", toHandlerFunc(count), nats.Workers(4), nats.OrderBy(nats.BySubject)))
	subscribeAndFlush(t, nc.Conn, "n.*")
	for i := range 10 {
		publishAndFlush(t, nc.Conn, fmt.Sprint("n.", i), 10)
	}
	atBarrier := make(chan int32, 2)
	require.NoError(t, nc.Barrier(func() { atBarrier <- handled.Load() }))
	g.open()
	assert.EqualValues(t, 200, testutil.Receive(t, atBarrier))
	nc.Close()
	assert.Equal(t, nats.ErrConnectionClosed, nc.Barrier(func() {}))
}

func TestSubscribeDeliversPayloadWithMalformedHeader(t *testing.T) {
	fake := runFakeServer(t, defaultInfo)
	nc := connectRecorded(t, fake.url)
	sub, conn := subscribeAndFlush(t, nc.Conn, "n"), testutil.Receive(t, fake.conns)
	for _, block := range []string{"garbage", "NATS/1.0 5\r\n\r\n", "NATS/1.0 5030\r\n\r\n", "NATS/1.0\r\nno colon\r\n\r\n"} {
		conn.writeFrame(t, fmt.Sprintf("HMSG n 1 %d %d\r\n%s7\r\n", len(block), len(block)+1, block))
		expectNumbers(t, sub, 7, 8)
		assert.Equal(t, asyncError{sub, nats.ErrBadHeaderMsg}, testutil.Receive(t, nc.asyncErrors))
	}
}

const denyListConfig = `authorization { users [{user: u, password: p, permissions: {
	publish: {deny: ["secret.>"]}, subscribe: {deny: [%s]}}}] }`

func TestSubscribeWithPermissionViolation(t *testing.T) {
	srv := natstest.Run(t, testutil.ServerConfig(denyListConfig, `"secret.>", "jobs denied"`))
	nc := connectRecorded(t, srv.URL(), nats.UserInfo("u", "p"))
	allowed := testutil.Must(nc.QueueSubscribeSync("jobs", "allowed"))
	for _, denied := range []*nats.Subscription{testutil.Must(nc.SubscribeSync(`secret."x"`)), testutil.Must(nc.QueueSubscribeSync("jobs", "denied"))} {
		reported := testutil.Receive(t, nc.asyncErrors)
		assert.Same(t, denied, reported.sub)
		assert.ErrorIs(t, reported.err, nats.ErrPermissionViolation)
		assert.False(t, denied.IsValid())
		_, err := denied.NextMsg(testutil.Timeout)
		assert.ErrorIs(t, err, nats.ErrPermissionViolation)
	}
	require.NoError(t, nc.Publish("secret.x", nil))
	assert.ErrorContains(t, testutil.Receive(t, nc.asyncErrors).err, `Publish to "secret.x"`)
	assert.ErrorIs(t, nc.Flush(), nats.ErrPermissionViolation)
	publishAndFlush(t, nc.Conn, "jobs", 1)
	expectNumbers(t, allowed, 0, 1)
}

func TestSubscribeOverServerMaxSubscriptions(t *testing.T) {
	nc := connectRecorded(t, natstest.Run(t, func(o *server.Options) { o.MaxSubs = 2 }).URL())
	first, second, third := testutil.Must(nc.SubscribeSync("n")), testutil.Must(nc.SubscribeSync("n")), testutil.Must(nc.SubscribeSync("n"))
	assert.Equal(t, asyncError{third, nats.ErrMaxSubscriptionsExceeded}, testutil.Receive(t, nc.asyncErrors))
	assert.Equal(t, []bool{true, true, false}, []bool{first.IsValid(), second.IsValid(), third.IsValid()})
}

func TestMethodsOnNilAndUnboundValues(t *testing.T) {
	var nc *nats.Conn
	var sub *nats.Subscription
	nc.Close()
	assert.Equal(t, nats.ErrInvalidConnection, nc.Publish("n", nil))
	assert.Equal(t, nats.ErrInvalidConnection, nc.Flush())
	assert.Equal(t, nats.ErrInvalidConnection, nc.Drain())
	_, err := nc.Request("n", nil, testutil.Timeout)
	assert.Equal(t, nats.ErrInvalidConnection, err)
	assert.Empty(t, nc.ConnectedUrl())
	assert.Equal(t, nats.NilSubscription, sub.Type())
	assert.Equal(t, nats.ErrBadSubscription, sub.Unsubscribe())
	assert.Equal(t, nats.ErrBadSubscription, sub.Drain())
	assert.Equal(t, nats.ErrMsgNotBound, (&nats.Msg{Reply: "r"}).Respond(nil))
	_, err = natstest.Connect(t).Subscribe("n", nil)
	assert.Equal(t, nats.ErrBadSubscription, err)
}
