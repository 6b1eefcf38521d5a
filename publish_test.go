package nats_test

import (
	"bytes"
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/natstest"
)

func TestPublishWithEveryPayloadSize(t *testing.T) {
	nc := connectToNewServer(t)
	sub := subscribeAndFlush(t, nc.Conn, "sizes.*")
	var sizes []int
	for size := range 520 {
		sizes = append(sizes, size)
	}
	sizes = append(sizes, 999, 1000, 4095, 32<<10, 64<<10+1, 128<<10, 128<<10+1, 300_001, 1<<20-100, 7, 900_000, 900_000)
	makeMsg := func(size int) *nats.Msg {
		m := &nats.Msg{Subject: "sizes.x", Data: bytes.Repeat([]byte("a\r\nb"), size/4+1)[:size]}
		if size%2 == 1 {
			m.Reply, m.Header = "reply.to", nats.Header{"K": {"v", "w"}}
		}
		return m
	}
	for _, size := range sizes {
		require.NoError(t, nc.PublishMsg(makeMsg(size)))
	}
	for _, size := range sizes {
		m := testutil.Must(sub.NextMsg(testutil.Timeout))
		require.True(t, makeMsg(size).Equal(m), "size %d", size)
		require.Equal(t, len(m.Data), cap(m.Data), "append must not reach other memory")
		require.Same(t, sub, m.Sub)
	}
}

func TestPublishKeepsOrderPerGoroutine(t *testing.T) {
	nc := connectToNewServer(t)
	var publishers sync.WaitGroup
	for _, subject := range []string{"a", "b", "c", "d"} {
		sub := subscribeAndFlush(t, nc.Conn, subject)
		defer expectNumbers(t, sub, 0, 5000)
		publishers.Go(func() { publishNumbers(t, nc.Conn, subject, 0, 5000) })
	}
	publishers.Wait()
}

// This test fails through the race detector, as an application's test would.
func TestPublishHappensBeforeDelivery(t *testing.T) {
	srv := natstest.Run(t)
	publisher, subscriber := srv.Connect(t), srv.Connect(t)
	var shared int
	seen := make(chan int)
	testutil.Must(subscriber.Subscribe("n", func(*nats.Msg) { seen <- shared }))
	serveEcho(t, subscriber, "echo")
	for i := range 100 {
		testutil.Must(publisher.Request("echo", nil, testutil.Timeout)) // The publish after a single reply takes the direct write path.
		shared = i
		require.NoError(t, publisher.Publish("n", make([]byte, i%2*100<<10)))
		require.Equal(t, i, testutil.Receive(t, seen))
	}
}

func TestInvalidArgumentsAreRejectedWithoutDisconnect(t *testing.T) {
	nc := connectToNewServer(t)
	sub := subscribeAndFlush(t, nc.Conn, ">")
	publishNumbers(t, nc.Conn, "ok", 0, 1)

	for _, bad := range []string{"", " ", "a b", "a\tb", "a\r\nPUB x 0", "a.", ".a", "a..b", "long.enough.for.words..x", "long.enough.for words"} {
		assert.Equal(t, nats.ErrBadSubject, nc.Publish(bad, nil), "%q", bad)
		_, err := nc.SubscribeSync(bad)
		assert.Equal(t, nats.ErrBadSubject, err, "%q", bad)
		_, err = nc.Request(bad, nil, testutil.Timeout)
		assert.Equal(t, nats.ErrBadSubject, err, "%q", bad)
		if bad != "" {
			assert.Equal(t, nats.ErrBadSubject, nc.PublishRequest("ok", bad, nil), "%q", bad)
		}
	}
	_, err := nc.SubscribeSync("a.>.b")
	assert.Equal(t, nats.ErrBadSubject, err)
	_, err = nc.QueueSubscribeSync("a", "two words")
	assert.Equal(t, nats.ErrBadQueueName, err)
	for _, name := range []string{"", "a b", "a:b", "a\r\nb", "é"} {
		assert.ErrorIs(t, nc.PublishMsg(&nats.Msg{Subject: "ok", Header: nats.Header{name: {"v"}}}), nats.ErrBadHeaderMsg)
	}
	assert.Equal(t, nats.ErrInvalidMsg, nc.PublishMsg(nil))
	assert.Equal(t, nats.ErrMaxPayload, nc.Publish("ok", make([]byte, nc.MaxPayload()+1)))
	assert.Equal(t, nats.ErrMaxPayload, nc.PublishMsg(&nats.Msg{Subject: "ok", Header: nats.Header{"a": {"b"}}, Data: make([]byte, nc.MaxPayload())}))
	assert.Equal(t, nats.ErrBadTimeout, nc.FlushTimeout(0))

	require.NoError(t, nc.PublishRequest("ok", "", []byte("1")))
	expectNumbers(t, sub, 0, 2)
	assert.Empty(t, nc.disconnected)
}

func TestPublishMsgReplacesLineBreaksInHeaderValues(t *testing.T) {
	nc := connectToNewServer(t)
	sub := subscribeAndFlush(t, nc.Conn, "h")
	require.NoError(t, nc.PublishMsg(&nats.Msg{Subject: "h", Header: nats.Header{"A": {" x\r\nEvil: 1\n", "a\nb"}, "a": {""}}}))
	assert.Equal(t, nats.Header{"A": {"x  Evil: 1", "a b"}, "a": {""}}, testutil.Must(sub.NextMsg(testutil.Timeout)).Header)
}

func TestMaxControlLineMatchesServerLimit(t *testing.T) {
	nc := connectToNewServer(t)
	longestSubject := strings.Repeat("s", 4096-len(" 0"))
	sub := subscribeAndFlush(t, nc.Conn, longestSubject)
	require.NoError(t, nc.Publish(longestSubject, nil))
	testutil.Must(sub.NextMsg(testutil.Timeout))

	err := nc.Publish(longestSubject+"s", nil)
	assert.ErrorIs(t, err, nats.ErrMaxControlLine)
	assert.ErrorContains(t, err, "MaxControlLine(n)")
	_, err = nc.SubscribeSync(longestSubject + "s")
	assert.ErrorIs(t, err, nats.ErrMaxControlLine)
	_, err = nc.Request(longestSubject, nil, testutil.Timeout)
	assert.ErrorIs(t, err, nats.ErrMaxControlLine)

	largeLimitConn := natstest.Run(t, func(o *server.Options) { o.MaxControlLine = 10_000 }).Connect(t, nats.MaxControlLine(10_000))
	sub = subscribeAndFlush(t, largeLimitConn, longestSubject+longestSubject)
	publishAndFlush(t, largeLimitConn, longestSubject+longestSubject, 1)
	expectNumbers(t, sub, 0, 1)
}

// fillWriteBuffer publishes to a stalled server until Publish blocks.
func fillWriteBuffer(t *testing.T, nc *nats.Conn) (accepted int) {
	for data := make([]byte, 32<<10); ; accepted++ {
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		err := nc.PublishMsgWithContext(ctx, &nats.Msg{Subject: "fill", Data: data})
		cancel()
		if err != nil {
			require.Equal(t, context.DeadlineExceeded, err)
			return accepted
		}
		require.Less(t, testutil.Must(nc.Buffered()), 1<<20, "memory is bounded")
	}
}

func TestStalledServerBlocksOnlyPublish(t *testing.T) {
	nc, link, srv := connectThroughLink(t)
	inbound := subscribeAndFlush(t, nc.Conn, "in")
	other := srv.Connect(t)
	received := subscribeAndFlush(t, other, "fill")
	link.Stall()
	accepted := fillWriteBuffer(t, nc.Conn)

	assert.Equal(t, nats.CONNECTED, nc.Status())
	assert.EqualValues(t, accepted, nc.Stats().OutMsgs)
	testutil.Must(nc.SubscribeSync("another"))
	publishAndFlush(t, other, "in", 10)
	expectNumbers(t, inbound, 0, 10)
	assert.Equal(t, nats.ErrTimeout, nc.FlushTimeout(10*time.Millisecond))
	_, err := nc.Request("x", nil, 10*time.Millisecond)
	assert.Equal(t, nats.ErrTimeout, err)

	blockedPublish := testutil.RunAsync(func() error { return nc.Publish("fill", nil) })
	link.Restore()
	require.NoError(t, testutil.Receive(t, blockedPublish))
	require.NoError(t, nc.Flush())
	require.NoError(t, other.Flush())
	assert.Equal(t, accepted+1, received.Stats().PendingMsgs)
}

func TestFlusherTimeoutDisconnectsStalledServer(t *testing.T) {
	nc, link, _ := connectThroughLink(t, nats.FlusherTimeout(200*time.Millisecond), nats.ReconnectBufSize(1<<30))
	link.Stall()
	var err error
	for data := make([]byte, 32<<10); err == nil && nc.IsConnected(); {
		err = nc.Publish("fill", data)
	}
	if err != nil { // nil if the disconnect came first
		assert.Equal(t, nats.ErrTimeout, err)
	}
	assert.ErrorIs(t, testutil.Receive(t, nc.disconnected), nats.ErrTimeout)
	assert.ErrorIs(t, testutil.Receive(t, nc.asyncErrors).err, nats.ErrUnconfirmed)
}

func TestDisconnectDiscardsSocketSendBuffer(t *testing.T) {
	publishUntilDisconnected := func(_ *testing.T, nc *nats.Conn) {
		for data := make([]byte, 32<<10); nc.IsConnected(); {
			_ = nc.Publish("fill", data)
		}
	}
	forceReconnect := func(t *testing.T, nc *nats.Conn) {
		fillWriteBuffer(t, nc)
		require.NoError(t, nc.ForceReconnect())
	}
	for name, c := range map[string]struct {
		option     nats.Option
		disconnect func(*testing.T, *nats.Conn)
	}{
		"no progress": {nats.FlusherTimeout(time.Second), publishUntilDisconnected},
		"no pongs":    {nats.PingInterval(500 * time.Millisecond), publishUntilDisconnected},
		"forced":      {nats.FlusherTimeout(time.Hour), forceReconnect},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			nc, link, srv := connectThroughLink(t, c.option)
			other := connect(t, srv.URL())
			received := subscribeAndFlush(t, other, "fill")
			id := testutil.Must(nc.GetClientID())
			link.Stall()
			c.disconnect(t, nc.Conn)
			var unconfirmed *nats.UnconfirmedError
			require.ErrorAs(t, testutil.Receive(t, nc.asyncErrors).err, &unconfirmed)
			nc.Close()

			link.Restore()
			testutil.WaitUntil(t, "the server removes the client", func() bool { return srv.NATS().GetClient(id) == nil })
			require.NoError(t, other.Flush())
			assert.Less(t, received.Stats().PendingMsgs, unconfirmed.Count, "the socket send buffer must be discarded")
		})
	}
}

func TestCloseUnblocksPublishAndReportsLoss(t *testing.T) {
	nc, link, _ := connectThroughLink(t)
	link.Stall()
	accepted := fillWriteBuffer(t, nc.Conn)
	blockedPublish := testutil.RunAsync(func() error { return nc.Publish("fill", nil) })
	nc.Close()
	assert.Equal(t, nats.ErrConnectionClosed, testutil.Receive(t, blockedPublish))

	var unconfirmed *nats.UnconfirmedError
	var unsent *nats.UnsentError
	require.ErrorAs(t, nc.LastError(), &unconfirmed)
	require.ErrorAs(t, nc.LastError(), &unsent)
	assert.Equal(t, accepted, unconfirmed.Count+unsent.Count)
	assert.Contains(t, nc.log.String(), unsent.Error())
}

func TestCloseAndForceReconnectSendBufferedPublishes(t *testing.T) {
	const total = 8000 // few enough for a CPU-starved server to read within the close timeout
	for name, end := range map[string]func(*nats.Conn){
		"Close":          (*nats.Conn).Close,
		"ForceReconnect": func(nc *nats.Conn) { require.NoError(t, nc.ForceReconnect()) },
	} {
		t.Run(name, func(t *testing.T) {
			srv := natstest.Run(t)
			sub := subscribeAndFlush(t, srv.Connect(t), "n")
			nc := connectRecorded(t, srv.URL())
			subscribeAndFlush(t, nc.Conn, "n") // so that it has unread input
			publishNumbers(t, nc.Conn, "n", 0, total)
			end(nc.Conn)
			expectNumbers(t, sub, 0, total)
			assert.NoError(t, testutil.Receive(t, nc.disconnected))
		})
	}
}

func TestPublishBuffersInOrderWhileDisconnected(t *testing.T) {
	nc, link, _ := connectThroughLink(t, nats.ReconnectBufSize(10_000))
	sub := subscribeAndFlush(t, nc.Conn, "n")
	nc.disconnect(t, link)

	accepted := 0
	for ; ; accepted++ {
		m := &nats.Msg{Subject: "n", Header: nats.Header{"H": {"v"}}, Data: []byte(strconv.Itoa(accepted))}
		if err := nc.PublishMsg(m); err != nil {
			require.Equal(t, nats.ErrReconnectBufExceeded, err)
			break
		}
	}
	assert.InDelta(t, 9950, testutil.Must(nc.Buffered()), 50)
	_, err := nc.RTT()
	assert.Equal(t, nats.ErrDisconnected, err)
	flushed := testutil.RunAsync(nc.Flush)

	link.Restore()
	require.NoError(t, testutil.Receive(t, flushed))
	assert.Equal(t, accepted, sub.Stats().PendingMsgs)
	expectNumbers(t, sub, 0, accepted)
}

func TestReconnectBufSizeNegativeDisablesBuffering(t *testing.T) {
	nc, link, _ := connectThroughLink(t, nats.ReconnectBufSize(-1))
	nc.disconnect(t, link)
	assert.Equal(t, nats.ErrReconnectBufExceeded, nc.Publish("n", nil))
}

func TestCloseWhileDisconnectedReportsUnsentPublishes(t *testing.T) {
	nc, link, _ := connectThroughLink(t)
	nc.disconnect(t, link)
	publishNumbers(t, nc.Conn, "n", 0, 7)
	flushed := testutil.RunAsync(nc.Flush)
	nc.Close()
	assert.Equal(t, &nats.UnsentError{Count: 7, Cause: nats.ErrConnectionClosed}, nc.LastError())
	assert.Contains(t, nc.log.String(), "7 accepted publishes were never sent")
	assert.Equal(t, nc.LastError(), testutil.Receive(t, nc.asyncErrors).err)
	assert.Equal(t, nats.ErrConnectionClosed, testutil.Receive(t, flushed))
}

func TestReconnectDropsPublishOverNewMaxPayload(t *testing.T) {
	maxPayload := int32(1000)
	srv := natstest.Run(t, func(o *server.Options) { o.MaxPayload = maxPayload })
	nc := connectRecorded(t, srv.URL())
	sub := subscribeAndFlush(t, nc.Conn, "n")
	srv.Stop()
	assert.Error(t, testutil.Receive(t, nc.disconnected))
	publishNumbers(t, nc.Conn, "n", 0, 1)
	require.NoError(t, nc.Publish("n", make([]byte, 1000)))
	publishNumbers(t, nc.Conn, "n", 1, 2)

	maxPayload = 100
	require.NoError(t, srv.Restart())
	expectNumbers(t, sub, 0, 2)
	assert.Equal(t, &nats.UnsentError{Count: 1, Cause: nats.ErrMaxPayload}, testutil.Receive(t, nc.asyncErrors).err)
	assert.ErrorIs(t, nc.Flush(), nats.ErrMaxPayload)
	assert.EqualValues(t, 100, nc.MaxPayload())
}

// waitForEmptyBuffer waits until nc has written every accepted publish to its socket.
func waitForEmptyBuffer(t *testing.T, nc *nats.Conn) {
	testutil.WaitUntil(t, "the buffer empties", func() bool { return testutil.Must(nc.Buffered()) == 0 })
}

func TestFlushAndErrorHandlerReportUnconfirmedPublishes(t *testing.T) {
	nc, link, _ := connectThroughLink(t)
	sub := subscribeAndFlush(t, nc.Conn, "n")
	link.BlackHole()
	publishNumbers(t, nc.Conn, "n", 0, 100)
	waitForEmptyBuffer(t, nc.Conn)
	link.Cut()
	link.Restore()

	expected := &nats.UnconfirmedError{Count: 100}
	assert.Equal(t, asyncError{nil, expected}, testutil.Receive(t, nc.asyncErrors))
	assert.True(t, errors.Is(expected, nats.ErrUnconfirmed))
	testutil.Receive(t, nc.reconnected)
	testutil.Must(nc.RTT()) // must not consume the error
	assert.Equal(t, expected, nc.Flush())
	assert.NoError(t, nc.Flush())
	assert.Zero(t, sub.Stats().Received, "unconfirmed publishes must not be resent")
}

func TestPublishIsConfirmedWithoutFlush(t *testing.T) {
	nc, link, _ := connectThroughLink(t)
	publishNumbers(t, nc.Conn, "n", 0, 100)
	testutil.WaitUntil(t, "the publishes are confirmed in the background", func() bool { return nats.CountUnconfirmed(nc.Conn) == 0 })
	link.Cut()
	testutil.Receive(t, nc.reconnected)
	assert.NoError(t, nc.Flush())
	assert.Empty(t, nc.asyncErrors)
}

func TestStatsCountMessagesAndBytes(t *testing.T) {
	nc := connectToNewServer(t)
	sub := subscribeAndFlush(t, nc.Conn, "n")
	m := &nats.Msg{Subject: "n", Header: nats.Header{"k": {"v"}}, Data: []byte("x")}
	require.NoError(t, nc.PublishMsg(m))
	require.NoError(t, nc.Flush())
	assert.Equal(t, nats.Statistics{InMsgs: 1, OutMsgs: 1, InBytes: 19, OutBytes: 19}, nc.Stats())
	assert.Equal(t, 19, sub.Stats().PendingBytes)
	assert.Equal(t, 20, m.Size())
	assert.Positive(t, testutil.Must(nc.RTT()))
}

func TestPublishMsgWithoutServerHeaderSupport(t *testing.T) {
	nc := natstest.Run(t, func(o *server.Options) { o.NoHeaderSupport = true }).Connect(t)
	assert.False(t, nc.HeadersSupported())
	assert.Equal(t, nats.ErrHeadersNotSupported, nc.PublishMsg(&nats.Msg{Subject: "n", Header: nats.Header{"k": {"v"}}}))
	assert.NoError(t, nc.PublishMsg(nats.NewMsg("n")))
}

func TestNoEchoSuppressesOwnPublishes(t *testing.T) {
	nc := connectToNewServer(t, nats.NoEcho())
	sub := subscribeAndFlush(t, nc.Conn, "n")
	publishAndFlush(t, nc.Conn, "n", 1)
	assert.Zero(t, sub.Stats().Received)
}

func TestCloseDuringForceReconnectReportsUnconfirmedPublishes(t *testing.T) {
	nc, link, _ := connectThroughLink(t)
	link.BlackHole()
	publishNumbers(t, nc.Conn, "n", 0, 5)
	waitForEmptyBuffer(t, nc.Conn)
	require.NoError(t, nc.ForceReconnect())
	nc.Close()
	assert.Equal(t, &nats.UnconfirmedError{Count: 5}, nc.LastError())
}

func TestHeaderDelRemovesOneCaseSensitiveName(t *testing.T) {
	header := nats.Header{"Via": {"a", "b"}, "via": {"c"}}
	header.Del("Via")
	assert.Equal(t, nats.Header{"via": {"c"}}, header)
}
