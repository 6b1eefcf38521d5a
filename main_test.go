package nats_test

import (
	"bytes"
	"log/slog"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/natstest"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	goleak.VerifyTestMain(m)
}

// connect returns a connection that is closed when the test ends.
func connect(t testing.TB, url string, opts ...nats.Option) *nats.Conn {
	t.Helper()
	nc, err := nats.Connect(url, opts...)
	require.NoError(t, err)
	t.Cleanup(nc.Close)
	return nc
}

// asyncError is one call of an ErrorHandler.
type asyncError struct {
	sub *nats.Subscription
	err error
}

// recordedConn is a connection that records its callbacks in channels and its
// log in a buffer, so that a test can wait for them.
type recordedConn struct {
	*nats.Conn
	asyncErrors                                          chan asyncError
	disconnected, reconnectErrors                        chan error
	connected, reconnected, discovered, lameDuck, closed chan struct{}
	log                                                  *testutil.LogBuffer
}

func newRecordedConn() (*recordedConn, []nats.Option) {
	const capacity = 1 << 12
	nc := &recordedConn{asyncErrors: make(chan asyncError, capacity), log: new(testutil.LogBuffer)}
	newEventHandler := func(ch *chan struct{}) nats.ConnHandler {
		*ch = make(chan struct{}, capacity)
		return func(*nats.Conn) { testutil.TrySend(*ch, struct{}{}) }
	}
	newErrorHandler := func(ch *chan error) nats.ConnErrHandler {
		*ch = make(chan error, capacity)
		return func(_ *nats.Conn, err error) { testutil.TrySend(*ch, err) }
	}
	return nc, []nats.Option{
		nats.Logger(slog.New(slog.NewTextHandler(nc.log, nil))),
		nats.ReconnectWait(20 * time.Millisecond), nats.ReconnectJitter(time.Millisecond, time.Millisecond),
		nats.Timeout(testutil.Timeout),
		nats.ErrorHandler(func(_ *nats.Conn, sub *nats.Subscription, err error) {
			testutil.TrySend(nc.asyncErrors, asyncError{sub, err})
		}),
		nats.DisconnectErrHandler(newErrorHandler(&nc.disconnected)), nats.ReconnectErrHandler(newErrorHandler(&nc.reconnectErrors)),
		nats.ConnectHandler(newEventHandler(&nc.connected)), nats.ReconnectHandler(newEventHandler(&nc.reconnected)),
		nats.DiscoveredServersHandler(newEventHandler(&nc.discovered)), nats.LameDuckModeHandler(newEventHandler(&nc.lameDuck)),
		nats.ClosedHandler(newEventHandler(&nc.closed)),
	}
}

// connectRecorded returns a recordedConn to url. opts override the recording options.
func connectRecorded(t testing.TB, url string, opts ...nats.Option) *recordedConn {
	t.Helper()
	nc, recordingOpts := newRecordedConn()
	nc.Conn = connect(t, url, append(recordingOpts, opts...)...)
	return nc
}

// connectToNewServer starts a server and returns a recordedConn to it.
func connectToNewServer(t testing.TB, opts ...nats.Option) *recordedConn {
	t.Helper()
	return connectRecorded(t, natstest.Run(t).URL(), opts...)
}

// connectThroughLink starts a server and returns a recordedConn to it through
// a fault-injecting proxy.
func connectThroughLink(t testing.TB, opts ...nats.Option) (*recordedConn, *natstest.Link, *natstest.Server) {
	t.Helper()
	srv := natstest.Run(t)
	link := natstest.NewLink(t, srv.URL())
	return connectRecorded(t, link.URL(), opts...), link, srv
}

// disconnect flushes nc and closes its server connection. nc cannot reconnect
// until link.Restore.
func (nc *recordedConn) disconnect(t testing.TB, link *natstest.Link) {
	t.Helper()
	require.NoError(t, nc.Flush())
	link.Refuse()
	require.Error(t, testutil.Receive(t, nc.disconnected))
}

// publishNumbers publishes from, from+1, ... up to but not including to.
func publishNumbers(t testing.TB, nc *nats.Conn, subject string, from, to int) {
	t.Helper()
	for i := from; i < to; i++ {
		require.NoError(t, nc.Publish(subject, []byte(strconv.Itoa(i))))
	}
}

// publishAndFlush publishes 0 to n-1 and waits until the server has them.
func publishAndFlush(t testing.TB, nc *nats.Conn, subject string, n int) {
	t.Helper()
	publishNumbers(t, nc, subject, 0, n)
	require.NoError(t, nc.Flush())
}

func parseNumber(m *nats.Msg) int {
	return testutil.Must(strconv.Atoi(string(bytes.TrimSpace(m.Data))))
}

// expectNumbers requires that the next messages of sub are from, from+1, ... up
// to but not including to.
func expectNumbers(t testing.TB, sub *nats.Subscription, from, to int) {
	t.Helper()
	for i := from; i < to; i++ {
		m, err := sub.NextMsg(testutil.Timeout)
		require.NoError(t, err, "message %d", i)
		require.Equal(t, i, parseNumber(m))
	}
}

// subscribeAndFlush creates a sync subscription without pending limits, and waits
// until the server has registered it.
func subscribeAndFlush(t testing.TB, nc *nats.Conn, subject string) *nats.Subscription {
	t.Helper()
	sub := testutil.Must(nc.SubscribeSync(subject))
	require.NoError(t, sub.SetPendingLimits(-1, -1))
	require.NoError(t, nc.Flush())
	return sub
}

// serveEcho responds to each request on subject with its own data.
func serveEcho(t testing.TB, nc *nats.Conn, subject string) {
	t.Helper()
	testutil.Must(nc.Subscribe(subject, func(m *nats.Msg) { _ = m.Respond(m.Data) }))
	require.NoError(t, nc.Flush())
}

// gate blocks handlers until open is called or the test ends.
type gate struct {
	entered chan *nats.Msg
	opened  <-chan struct{}
	open    func()
}

func newGate(t testing.TB) *gate {
	g := &gate{entered: make(chan *nats.Msg, 1<<12)}
	g.opened, g.open = testutil.NewGate(t)
	return g
}

func (g *gate) block(m *nats.Msg) {
	testutil.TrySend(g.entered, m)
	<-g.opened
}

// blockHandler publishes the number -1 to subject, and waits until its handler is
// blocked in the gate.
func (g *gate) blockHandler(t testing.TB, nc *nats.Conn, subject string) {
	t.Helper()
	publishNumbers(t, nc, subject, -1, 0)
	testutil.Receive(t, g.entered)
}
