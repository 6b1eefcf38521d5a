package nats_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/natstest"
)

// newStoppedServer returns a loopback URL on which nothing listens, and the
// server that Restart starts there.
func newStoppedServer(t *testing.T) (string, *natstest.Server) {
	srv := natstest.Run(t)
	srv.Stop()
	return srv.URL(), srv
}

func TestReconnectRestoresSubscriptionsAndEmitsEvents(t *testing.T) {
	srv := natstest.Run(t)
	nc := connectRecorded(t, srv.URL())
	statuses := nc.StatusChanged()
	plain, unsubscribed, limited := subscribeAndFlush(t, nc.Conn, "n"), subscribeAndFlush(t, nc.Conn, "n"), subscribeAndFlush(t, nc.Conn, "n")
	queued := testutil.Must(nc.QueueSubscribeSync("n", "g"))
	require.NoError(t, limited.AutoUnsubscribe(5))
	publishAndFlush(t, nc.Conn, "n", 3)
	subsBefore := srv.NATS().NumSubscriptions()

	srv.Stop()
	assert.Error(t, testutil.Receive(t, nc.disconnected))
	assert.Equal(t, nats.RECONNECTING, testutil.Receive(t, statuses))
	assert.True(t, nc.IsReconnecting())
	assert.Empty(t, nc.ConnectedUrl())
	assert.Error(t, testutil.Receive(t, nc.reconnectErrors))
	require.NoError(t, unsubscribed.Unsubscribe())
	offline := testutil.Must(nc.SubscribeSync("n"))
	publishNumbers(t, nc.Conn, "n", 3, 10)

	require.NoError(t, srv.Restart())
	testutil.Receive(t, nc.reconnected)
	assert.Equal(t, nats.CONNECTED, testutil.Receive(t, statuses))
	expectNumbers(t, plain, 0, 10)
	expectNumbers(t, queued, 0, 10)
	expectNumbers(t, offline, 3, 10)
	expectNumbers(t, limited, 0, 5)
	require.NoError(t, nc.Flush())
	assert.EqualValues(t, 4*3+3*7+2, nc.Stats().InMsgs, "the resubscription must carry the remaining AutoUnsubscribe count")
	assert.Equal(t, subsBefore-1, srv.NATS().NumSubscriptions())
	assert.EqualValues(t, 1, nc.Stats().Reconnects)
	assert.NoError(t, nc.LastError())
	nc.log.WaitForText(t, `level=WARN msg="nats: disconnected"`)
	nc.log.WaitForText(t, `level=INFO msg="nats: reconnected"`)

	nc.Close()
	assert.Equal(t, nats.CLOSED, testutil.Receive(t, statuses))
	nc.RemoveStatusListener(statuses)
	_, open := <-statuses
	assert.False(t, open)
	assert.Len(t, nc.connected, 1)
}

func TestReconnectToDiscoveredServer(t *testing.T) {
	cluster := natstest.RunCluster(t)
	first, late := cluster.Servers[0], cluster.Servers[2]
	late.Stop()
	// A client that has seen a server does not discover it again.
	probe := connect(t, first.URL())
	testutil.WaitUntil(t, "one other server is advertised", func() bool { return len(probe.DiscoveredServers()) == 1 })
	nc := connectRecorded(t, first.URL())
	staticPool := connectRecorded(t, first.URL(), nats.IgnoreDiscoveredServers())
	require.NoError(t, late.Restart())
	testutil.Receive(t, nc.discovered)
	assert.ElementsMatch(t, strings.Split(cluster.URL(), ","), nc.Servers())
	assert.Equal(t, []string{first.URL()}, staticPool.Servers())

	sub := subscribeAndFlush(t, nc.Conn, "n")
	first.Stop()
	testutil.Receive(t, nc.reconnected)
	assert.NotEqual(t, first.URL(), nc.ConnectedUrl())
	assert.NotEmpty(t, nc.ConnectedClusterName())
	publishAndFlush(t, nc.Conn, "n", 1)
	expectNumbers(t, sub, 0, 1)
}

func TestConnectFailsWithoutRetrying(t *testing.T) {
	stoppedURL, _ := newStoppedServer(t)
	_, err := nats.Connect(stoppedURL)
	assert.Equal(t, nats.ErrNoServers, err)

	live := natstest.Run(t).URL()
	assert.Equal(t, live, connect(t, stoppedURL+","+live, nats.DontRandomize()).ConnectedUrl())

	_, err = nats.Connect(runFakeServerWithGreeting(t, "HTTP/1.1 400 Bad Request\r\n").url)
	assert.ErrorIs(t, err, nats.ErrNoInfoReceived)
	_, err = nats.Connect(runFakeServerWithGreeting(t, "INFO {oops\r\n").url)
	assert.ErrorIs(t, err, nats.ErrJsonParse)
	_, err = nats.Connect(runFakeServer(t, `{"proto":0}`).url, nats.NoEcho())
	assert.Equal(t, nats.ErrNoEchoNotSupported, err)

	silentURL := runFakeServerWithGreeting(t, "").url
	_, err = nats.Connect(silentURL, nats.Timeout(50*time.Millisecond))
	assert.ErrorIs(t, err, nats.ErrTimeout)
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	_, err = nats.ConnectWithContext(ctx, silentURL, nats.Timeout(time.Hour), nats.RetryOnFailedConnect(true))
	assert.Equal(t, context.DeadlineExceeded, err)

	full := natstest.Run(t, func(o *server.Options) { o.MaxConn = 1 })
	full.Connect(t)
	_, err = nats.Connect(full.URL())
	assert.ErrorIs(t, err, nats.ErrMaxConnectionsExceeded)
}

func TestRetryOnFailedConnect(t *testing.T) {
	stoppedURL, srv := newStoppedServer(t)
	nc := connectRecorded(t, stoppedURL, nats.RetryOnFailedConnect(true))
	assert.Equal(t, nats.RECONNECTING, nc.Status())
	sub := testutil.Must(nc.SubscribeSync("n"))
	m := &nats.Msg{Subject: "n", Header: nats.Header{"H": {"v"}}, Data: []byte("early")}
	require.NoError(t, nc.PublishMsg(m))
	require.NoError(t, srv.Restart())
	testutil.Receive(t, nc.connected)
	assert.True(t, m.Equal(testutil.Must(sub.NextMsg(testutil.Timeout))))
	nc.Close()
	testutil.Receive(t, nc.closed)
	assert.Empty(t, nc.reconnected, "the first connect is not a reconnect")
}

func TestMaxReconnectsWaitsFullReconnectWait(t *testing.T) {
	const wait = 50 * time.Millisecond
	srv := natstest.Run(t)
	nc := connectRecorded(t, srv.URL(), nats.MaxReconnects(3), nats.ReconnectWait(wait))
	statuses := nc.StatusChanged()
	start := time.Now()
	srv.Stop()
	testutil.Receive(t, nc.closed)
	assert.GreaterOrEqual(t, time.Since(start), 3*wait)
	assert.Len(t, nc.reconnectErrors, 3)
	assert.Equal(t, nats.ErrNoServers, nc.LastError())
	assert.Equal(t, "RECONNECTING DISCONNECTED CLOSED", fmt.Sprint(<-statuses, <-statuses, <-statuses))
}

func TestReconnectBacksOffAfterShortSessions(t *testing.T) {
	const shortSessionCount, wait = 10, 10 * time.Millisecond
	nc, link, _ := connectThroughLink(t, nats.ReconnectWait(wait))
	start := time.Now()
	for range 1 + shortSessionCount { // The first reconnect has no backoff.
		link.Cut()
		testutil.Receive(t, nc.reconnected)
	}
	assert.GreaterOrEqual(t, time.Since(start), shortSessionCount*wait)
}

func TestMultipathTCPSetsSocketOption(t *testing.T) {
	fake := runFakeServer(t, defaultInfo)
	isMultipath := func() bool { return testutil.Must(testutil.Receive(t, fake.conns).Conn.(*net.TCPConn).MultipathTCP()) }
	var dialer net.Dialer
	dialer.SetMultipathTCP(true)
	defer testutil.Must(dialer.Dial("tcp", strings.TrimPrefix(fake.url, "nats://"))).Close()
	if !isMultipath() {
		t.Skip("this system has no MPTCP")
	}
	for _, enabled := range []bool{true, false} {
		connect(t, fake.url, nats.MultipathTCP(enabled))
		assert.Equal(t, enabled, isMultipath())
	}
}

func TestNoReconnect(t *testing.T) {
	nc, link, _ := connectThroughLink(t, nats.NoReconnect())
	require.NoError(t, nc.ForceReconnect())
	testutil.Receive(t, nc.reconnected)
	assert.NoError(t, testutil.Receive(t, nc.disconnected))
	link.Cut()
	testutil.Receive(t, nc.closed)
	assert.Equal(t, testutil.Receive(t, nc.disconnected), nc.LastError())
	assert.Error(t, nc.LastError())
	assert.Equal(t, nats.ErrConnectionClosed, nc.ForceReconnect())
}

func TestForceReconnectSkipsCustomReconnectDelay(t *testing.T) {
	passes := make(chan int, 10)
	nc, link, _ := connectThroughLink(t, nats.CustomReconnectDelay(func(pass int) time.Duration {
		passes <- pass
		return time.Hour
	}))
	nc.disconnect(t, link)
	assert.Equal(t, 1, testutil.Receive(t, passes))
	assert.Equal(t, 1, nc.ServerPool()[0].Reconnects)
	link.Restore()
	require.NoError(t, nc.ForceReconnect())
	testutil.Receive(t, nc.reconnected)
}

func TestForceReconnectDeliversOwnPublishes(t *testing.T) {
	nc := connectToNewServer(t)
	var subs []*nats.Subscription
	for i := range 2000 { // enough to make unsubscribing on the old server connection slow
		subs = append(subs, testutil.Must(nc.SubscribeSync("own."+strconv.Itoa(i))))
	}
	for range 5 {
		require.NoError(t, nc.Flush())
		forced, sent := testutil.RunAsync(nc.ForceReconnect), 0
		for ; len(forced) == 0 && sent < 5000; sent++ {
			require.NoError(t, nc.Publish(subs[sent%len(subs)].Subject, nil))
		}
		require.NoError(t, testutil.Receive(t, forced))
		require.NoError(t, nc.Flush())
		require.Equal(t, nc.Stats().OutMsgs, nc.Stats().InMsgs)
	}
}

func TestReconnectToServerWithSetServerPool(t *testing.T) {
	a, b, c := natstest.Run(t), natstest.Run(t), natstest.Run(t)
	var callCount atomic.Int32
	nc := connectRecorded(t, a.URL(), nats.DontRandomize(), nats.ReconnectToServer(func(pool []nats.Server, last nats.ServerInfo) (*nats.Server, time.Duration) {
		assert.NotEmpty(t, last.ID)
		if callCount.Add(1) == 1 {
			return &pool[len(pool)-1], time.Millisecond
		}
		return &nats.Server{URL: &url.URL{Host: "not.in.the.pool:1"}}, 0
	}))
	assert.Equal(t, nats.ErrMixingWebsocketSchemes, nc.SetServerPool([]string{"ws://127.0.0.1:1"}))
	assert.Error(t, nc.SetServerPool([]string{"ftp://x"}))
	require.NoError(t, nc.SetServerPool([]string{b.URL(), c.URL()}))

	require.NoError(t, nc.ForceReconnect())
	assert.True(t, nc.IsReconnecting() || nc.Stats().Reconnects == 1)
	testutil.Receive(t, nc.reconnected)
	assert.Equal(t, c.URL(), nc.ConnectedUrl())

	require.NoError(t, nc.ForceReconnect())
	assert.Equal(t, nats.ErrServerNotInPool, testutil.Receive(t, nc.reconnectErrors))
	testutil.Receive(t, nc.reconnected)
	assert.Equal(t, b.URL(), nc.ConnectedUrl())
}

func TestPingIntervalDetectsStaleConnection(t *testing.T) {
	t.Run("idle", func(t *testing.T) {
		nc, link, _ := connectThroughLink(t, nats.PingInterval(100*time.Millisecond))
		link.BlackHole()
		assert.Equal(t, nats.ErrStaleConnection, testutil.Receive(t, nc.disconnected))
	})
	t.Run("after MaxPingsOutstanding", func(t *testing.T) {
		var pings atomic.Int32
		nc, link, _ := connectThroughLink(t, nats.PingInterval(50*time.Millisecond), nats.MaxPingsOutstanding(12), nats.NoReconnect(),
			nats.SetCustomDialer(writeHookDialer(func(frames string) { pings.Add(int32(strings.Count(frames, "PING"))) })))
		link.BlackHole()
		assert.Equal(t, nats.ErrStaleConnection, testutil.Receive(t, nc.disconnected))
		assert.GreaterOrEqual(t, pings.Load(), int32(12))
	})
	t.Run("with a blocked write", func(t *testing.T) {
		nc, link, _ := connectThroughLink(t, nats.PingInterval(100*time.Millisecond))
		link.Stall()
		for data := make([]byte, 32<<10); nc.IsConnected(); {
			_ = nc.Publish("fill", data)
		}
		assert.Equal(t, nats.ErrStaleConnection, testutil.Receive(t, nc.disconnected))
	})
}

func TestPingIntervalToleratesThrottledConnection(t *testing.T) {
	t.Parallel()
	nc, link, _ := connectThroughLink(t, nats.PingInterval(250*time.Millisecond), nats.FlusherTimeout(time.Second))
	link.Throttle(400_000)
	for range 800 { // two seconds of data, which would delay a PING queued after it
		require.NoError(t, nc.Publish("n", make([]byte, 1000)))
	}
	require.NoError(t, nc.FlushTimeout(testutil.Timeout))
	assert.Empty(t, nc.disconnected)
}

func TestServerPingGetsPong(t *testing.T) {
	fake := runFakeServer(t, defaultInfo)
	connectRecorded(t, fake.url)
	conn := testutil.Receive(t, fake.conns)
	conn.writeFrame(t, "PING\r\n")
	conn.waitForLine(t, "PONG")
}

// pausingDialer is a dialer whose sockets, once resumed is set, block in Read
// until that channel is closed.
type pausingDialer struct{ resumed atomic.Pointer[chan struct{}] }

type pausableConn struct {
	net.Conn
	dialer *pausingDialer
}

func (d *pausingDialer) Dial(network, address string) (net.Conn, error) {
	socket, err := net.Dial(network, address)
	return pausableConn{socket, d}, err
}

func (c pausableConn) Read(b []byte) (int, error) {
	if resumed := c.dialer.resumed.Load(); resumed != nil {
		<-*resumed
	}
	return c.Conn.Read(b)
}

func TestReconnectAfterServerSlowConsumerDisconnect(t *testing.T) {
	srv := natstest.Run(t, func(o *server.Options) { o.MaxPending = 2 << 20 })
	dialer, resumed := new(pausingDialer), make(chan struct{})
	nc := connectRecorded(t, srv.URL(), nats.SetCustomDialer(dialer))
	testutil.Must(nc.Subscribe("flood", func(*nats.Msg) {}))
	sub := subscribeAndFlush(t, nc.Conn, "n")
	dialer.resumed.Store(&resumed)
	publisher := srv.Connect(t)
	for data := make([]byte, 100_000); srv.NATS().NumSlowConsumers() == 0; {
		require.NoError(t, publisher.Publish("flood", data))
	}
	close(resumed)
	assert.Error(t, testutil.Receive(t, nc.disconnected))
	testutil.Receive(t, nc.reconnected)
	publisher.Close()
	testutil.WaitUntil(t, "the subscription receives again", func() bool {
		return nc.Publish("n", nil) == nil && nc.Flush() == nil && sub.Stats().Received > 0
	})
}

func TestReconnectAfterMalformedFrame(t *testing.T) {
	for cause, frame := range map[string]string{
		"impossible message size": "MSG n 1 99999999999999999999\r\n",
		`size in "n 1 -1"`:        "MSG n 1 -1\r\n",
		`size in "n 1 9 3"`:       "HMSG n 1 9 3\r\nabc\r\n",
		"missing CRLF":            "MSG n 1 1\r\nabc\r\n",
		"without CRLF":            "PING\n",
		"bad INFO":                "INFO {\r\n",
		"unknown operation":       "HELLO\r\n",
		"line over 1 MiB":         "MSG " + strings.Repeat("x", 1<<20),
	} {
		t.Run(cause, func(t *testing.T) {
			fake := runFakeServer(t, defaultInfo)
			nc := connectRecorded(t, fake.url)
			sub := subscribeAndFlush(t, nc.Conn, "n")
			_, _ = io.WriteString(testutil.Receive(t, fake.conns), "MSG n 1 1\r\n0\r\n"+frame)
			assert.ErrorContains(t, testutil.Receive(t, nc.asyncErrors).err, cause)
			assert.ErrorContains(t, testutil.Receive(t, nc.disconnected), cause)
			second := testutil.Receive(t, fake.conns)
			second.waitForLine(t, "SUB n 1")
			second.writeFrame(t, "MSG n 1 1\r\n1\r\n")
			expectNumbers(t, sub, 0, 2)
		})
	}
}

func TestServerErrorClassification(t *testing.T) {
	for text, c := range map[string]struct {
		expected error // nil if the error carries the server's text
		closes   bool
	}{
		"Authorization Violation":                     {nats.ErrAuthorization, true},
		"User Authentication Expired":                 {nats.ErrAuthExpired, true},
		"User Authentication Revoked":                 {nats.ErrAuthRevoked, true},
		"Account Authentication Expired":              {nats.ErrAccountAuthExpired, true},
		"Authentication Timeout":                      {nil, true},
		"Failed Account Registration":                 {nil, true},
		"maximum connections exceeded":                {nats.ErrMaxConnectionsExceeded, true},
		"maximum account active connections exceeded": {nats.ErrMaxAccountConnectionsExceeded, true},
		"Connection throttling is active. Please try": {nil, true},
		"Secure Connection - TLS Required":            {nats.ErrSecureConnRequired, true},
		"STALE CONNECTION":                            {nats.ErrStaleConnection, true},
		"Maximum Payload Violation":                   {nats.ErrMaxPayload, true},
		"maximum control line exceeded":               {nil, true},
		"Unknown Protocol Operation":                  {nil, true},
		"invalid client protocol":                     {nil, true},
		"no responders requires headers support":      {nil, true},
		"attempted to connect to route port":          {nil, true},
		"maximum subscriptions exceeded":              {nats.ErrMaxSubscriptionsExceeded, false},
		"Invalid Subject":                             {nats.ErrBadSubject, false},
		"Invalid Publish Subject":                     {nats.ErrBadSubject, false},
		`Permissions Violation for Publish to "x"`:    {nil, false},
		"Something New":                               {nil, false},
	} {
		t.Run(text, func(t *testing.T) {
			fake := runFakeServer(t, defaultInfo)
			nc := connectRecorded(t, fake.url)
			testutil.Receive(t, fake.conns).writeFrame(t, "-ERR '"+text+"'\r\n")
			var actual error
			if c.closes {
				actual = testutil.Receive(t, nc.disconnected)
				testutil.Receive(t, nc.reconnected)
			} else {
				actual = testutil.Receive(t, nc.asyncErrors).err
				if strings.Contains(text, "Publish") {
					require.Equal(t, actual, nc.Flush())
				}
				require.NoError(t, nc.Flush())
				assert.Zero(t, nc.Stats().Reconnects)
			}
			if c.expected != nil {
				assert.Equal(t, c.expected, actual)
			} else {
				assert.ErrorContains(t, actual, text)
			}
		})
	}
}

func TestRequestWithDeniedReplySubject(t *testing.T) {
	fake := runFakeServer(t, defaultInfo)
	nc := connectRecorded(t, fake.url)
	failed := testutil.RunAsync(func() error {
		_, err := nc.Request("n", nil, time.Hour)
		return err
	})
	conn := testutil.Receive(t, fake.conns)
	conn.writeFrame(t, fmt.Sprintf("-ERR 'Permissions Violation for Publish with Reply of %q'\r\n", strings.Fields(conn.waitForLine(t, "PUB"))[2]))
	assert.ErrorIs(t, testutil.Receive(t, failed), nats.ErrPermissionViolation)
}

func TestReconnectDoesNotReplayFatalFrame(t *testing.T) {
	nc := connectRecorded(t, natstest.Run(t, func(o *server.Options) { o.MaxControlLine = 400 }).URL())
	valid := subscribeAndFlush(t, nc.Conn, "n")
	long := testutil.Must(nc.SubscribeSync(strings.Repeat("s", 500)))
	testutil.Receive(t, nc.reconnected)
	assert.False(t, long.IsValid())
	assert.Same(t, long, testutil.Receive(t, nc.asyncErrors).sub)

	require.NoError(t, nc.Publish(long.Subject, nil))
	testutil.Receive(t, nc.reconnected)
	assert.ErrorIs(t, nc.Flush(), nats.ErrUnconfirmed)
	publishAndFlush(t, nc.Conn, "n", 1)
	expectNumbers(t, valid, 0, 1)
	assert.EqualValues(t, 2, nc.Stats().Reconnects)
}

// miscountingDialer is a dialer whose sockets, when failNextWrite is set,
// complete a write and then return an error with a count of zero.
type miscountingDialer struct{ failNextWrite atomic.Bool }

func (d *miscountingDialer) Dial(network, address string) (net.Conn, error) {
	return dialWithWriteHook(network, address, func(socket net.Conn, b []byte) (int, error) {
		n, err := socket.Write(b)
		if d.failNextWrite.Swap(false) {
			return 0, errors.New("no count")
		}
		return n, err
	})
}

func TestReconnectDoesNotResendWriteWithUnknownByteCount(t *testing.T) {
	srv, dialer := natstest.Run(t), new(miscountingDialer)
	sub := subscribeAndFlush(t, srv.Connect(t), "n")
	nc := connectRecorded(t, srv.URL(), nats.SetCustomDialer(dialer))
	dialer.failNextWrite.Store(true)
	publishNumbers(t, nc.Conn, "n", 0, 1)
	assert.Equal(t, &nats.UnconfirmedError{Count: 1}, testutil.Receive(t, nc.asyncErrors).err)
	publishNumbers(t, nc.Conn, "n", 1, 2)
	expectNumbers(t, sub, 0, 2)
}
