package nats_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"strconv"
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

func TestAsyncErrorsAreLoggedWithoutErrorHandler(t *testing.T) {
	nc := connectToNewServer(t, nats.ErrorHandler(nil), nats.Name("svc"))
	testutil.Must(nc.ChanSubscribe("n", make(chan *nats.Msg)))
	publishAndFlush(t, nc.Conn, "n", 1)
	nc.log.WaitForText(t, `connection=svc error="nats: slow consumer, messages dropped" subject=n`)
}

func TestErrorHandlerKeepsLossCountsBehindBlockedCallback(t *testing.T) {
	const msgCount, disconnectCount = 5000, 3
	g := newGate(t)
	nc, link, _ := connectThroughLink(t, nats.ConnectHandler(func(*nats.Conn) { g.block(nil) }))
	callCount, unconfirmed := 0, 0
	nc.SetErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
		if loss := new(nats.UnconfirmedError); errors.As(err, &loss) {
			unconfirmed += loss.Count
		}
		callCount++
	})
	sub := testutil.Must(nc.Handle("n", func(context.Context, *nats.Msg) error { return errors.New("failed") }))
	publishAndFlush(t, nc.Conn, "n", msgCount)
	require.NoError(t, sub.DrainWithContext(t.Context()))
	connected := nc.StatusChanged(nats.CONNECTED)
	for range disconnectCount {
		link.BlackHole()
		publishNumbers(t, nc.Conn, "lost", 0, 10)
		waitForEmptyBuffer(t, nc.Conn)
		link.Cut()
		link.Restore()
		testutil.Receive(t, connected)
		for _, err := nc.RTT(); err != nil; _, err = nc.RTT() {
			testutil.Receive(t, connected)
		}
	}
	nc.Close()

	g.open()
	testutil.Receive(t, nc.closed)
	assert.Equal(t, 10*disconnectCount, unconfirmed)
	assert.Less(t, callCount, msgCount/4, "repeated errors must be coalesced")
}

func TestCallbacksContinueAfterPanic(t *testing.T) {
	nc := connectToNewServer(t, nats.ConnectHandler(func(*nats.Conn) { panic("boom") }))
	nc.Close()
	testutil.Receive(t, nc.closed)
	assert.Contains(t, nc.log.String(), "events_test.go")
}

func TestCallbacksMayCallConnMethods(t *testing.T) {
	for name, closeConn := range map[string]func(*nats.Conn){"Close": (*nats.Conn).Close, "Drain": func(nc *nats.Conn) { _ = nc.Drain() }} {
		callMethods := func(nc *nats.Conn) {
			_, _ = nc.SubscribeSync("n")
			_ = nc.Publish("other", nil)
			_ = nc.FlushTimeout(time.Millisecond)
			_ = nc.SetServerPool(nc.Servers())
			_ = nc.ForceReconnect()
			closeConn(nc)
		}
		for kind, install := range map[string]func(conn func() *nats.Conn) nats.Option{
			"disconnected": func(func() *nats.Conn) nats.Option {
				return nats.DisconnectErrHandler(func(nc *nats.Conn, _ error) { callMethods(nc) })
			},
			"reconnected": func(func() *nats.Conn) nats.Option { return nats.ReconnectHandler(callMethods) },
			"ReconnectToServer": func(conn func() *nats.Conn) nats.Option {
				return nats.ReconnectToServer(func([]nats.Server, nats.ServerInfo) (*nats.Server, time.Duration) {
					callMethods(conn())
					return nil, 0
				})
			},
		} {
			t.Run(name+" from "+kind, func(t *testing.T) {
				var self atomic.Pointer[nats.Conn]
				nc, link, _ := connectThroughLink(t, install(self.Load))
				self.Store(nc.Conn)
				link.Cut()
				testutil.Receive(t, nc.closed)
			})
		}
	}
}

func TestCallbackSettersAndNoCallbacksAfterClientClose(t *testing.T) {
	nc := connectToNewServer(t)
	order := make(chan string, 10)
	nc.SetDisconnectErrHandler(func(*nats.Conn, error) { order <- "disconnected" })
	nc.SetReconnectHandler(func(*nats.Conn) { order <- "reconnected" })
	nc.SetClosedHandler(func(*nats.Conn) { order <- "closed" })
	nc.SetDiscoveredServersHandler(nil)
	assert.Nil(t, nc.DiscoveredServersHandler())
	assert.True(t, nc.DisconnectErrHandler() != nil && nc.ReconnectHandler() != nil && nc.ClosedHandler() != nil)
	require.NoError(t, nc.ForceReconnect())
	assert.Equal(t, []string{"disconnected", "reconnected"}, []string{testutil.Receive(t, order), testutil.Receive(t, order)})
	nc.Close()
	nc.Close()
	assert.Equal(t, []string{"disconnected", "closed"}, []string{testutil.Receive(t, order), testutil.Receive(t, order)})

	suppressed := connectToNewServer(t, nats.NoCallbacksAfterClientClose())
	sub := subscribeAndFlush(t, suppressed.Conn, "n")
	suppressed.Close()
	sub.SetClosedHandler(func(string) { order <- "queued after any closed callback" })
	testutil.Receive(t, order)
	assert.Empty(t, suppressed.closed)
	assert.Empty(t, suppressed.disconnected)
}

func TestConnAccessorsReturnServerInfo(t *testing.T) {
	srv := natstest.Run(t, natstest.JetStream(), func(o *server.Options) { o.ServerName, o.JetStreamDomain = "one", "hub" })
	options := nats.GetDefaultOptions()
	options.Servers, options.Name = []string{srv.URL()}, "svc"
	nc := testutil.Must(options.Connect())
	defer nc.Close()

	client := testutil.Must(srv.NATS().Connz(nil)).Conns[0]
	assert.Equal(t, []string{"svc", "go", nats.Version}, []string{client.Name, client.Lang, client.Version})
	assert.Equal(t, client.Cid, testutil.Must(nc.GetClientID()))
	assert.True(t, testutil.Must(nc.GetClientIP()).IsLoopback())
	assert.Equal(t, net.JoinHostPort(client.IP, strconv.Itoa(client.Port)), nc.LocalAddr())
	assert.Equal(t, srv.NATS().Addr().String(), nc.ConnectedAddr())
	assert.Equal(t, []string{srv.NATS().ID(), "one", server.VERSION, "hub", "$G"},
		[]string{nc.ConnectedServerId(), nc.ConnectedServerName(), nc.ConnectedServerVersion(), nc.ConnectedDomain(), nc.RemoteAccount()})
	enabled, level := nc.ConnectedServerJetStream()
	assert.True(t, enabled && level > 0)
	assert.False(t, nc.IsSystemAccount() || nc.AuthRequired() || nc.TLSRequired())
	_, err := nc.TLSConnectionState()
	assert.Equal(t, nats.ErrConnectionNotTLS, err)

	nc.Opts.MaxControlLine = 1
	assert.NoError(t, nc.Publish("only.a.copy", nil))
}

func TestPublishEnforcesAccountMaxPayload(t *testing.T) {
	srv := natstest.Run(t, testutil.ServerConfig(`accounts { A { users [{user: u, password: p}], limits { max_payload: 100 } } }`))
	nc := srv.Connect(t, nats.UserInfo("u", "p"))
	assert.Equal(t, nats.ErrMaxPayload, nc.Publish("n", make([]byte, 101)))
}

func TestConnectRejectsInvalidOptions(t *testing.T) {
	sign := func([]byte) ([]byte, error) { return nil, nil }
	jwt := func() (string, error) { return "", nil }
	url := natstest.Run(t).URL()
	for _, c := range []struct {
		expected error
		opts     []nats.Option
	}{
		{nats.ErrNkeyAndUser, []nats.Option{nats.Nkey("U", sign), nats.UserJWT(jwt, sign)}},
		{nats.ErrNkeyButNoSigCB, []nats.Option{nats.Nkey("U", nil)}},
		{nats.ErrNkeysNotSupported, []nats.Option{nats.Nkey("U", sign)}},
		{nats.ErrUserButNoSigCB, []nats.Option{nats.UserJWT(jwt, nil)}},
		{nats.ErrNoUserCB, []nats.Option{nats.UserJWT(nil, sign)}},
		{nats.ErrTokenAlreadySet, []nats.Option{nats.Token("t"), nats.TokenHandler(func() string { return "" })}},
		{nats.ErrUserInfoAlreadySet, []nats.Option{nats.UserInfo("u", "p"), nats.UserInfoHandler(func() (string, string) { return "", "" })}},
		{nats.ErrMultipleTLSConfigs, []nats.Option{nats.Secure(nil, nil)}},
		{nats.ErrClientCertOrRootCAsRequired, []nats.Option{nats.ClientTLSConfig(nil, nil)}},
		{nats.ErrWebSocketHeadersAlreadySet, []nats.Option{
			nats.WebSocketConnectionHeaders(http.Header{"A": {"b"}}),
			nats.WebSocketConnectionHeadersHandler(func() (http.Header, error) { return nil, nil }),
		}},
		{nats.ErrInvalidArg, []nats.Option{nats.CustomInboxPrefix("")}},
		{nats.ErrInvalidArg, []nats.Option{nats.CustomInboxPrefix("a.*")}},
		{nats.ErrInvalidArg, []nats.Option{nats.CustomInboxPrefix("a b")}},
		{nats.ErrInvalidArg, []nats.Option{nats.Timeout(-1)}},
		{nats.ErrInvalidArg, []nats.Option{nats.WriteBufferSize(-1)}},
	} {
		_, err := nats.Connect(url, c.opts...)
		assert.ErrorIs(t, err, c.expected)
	}
}

func TestWriteBufferSizeLimitsBufferedBytes(t *testing.T) {
	nc, link, _ := connectThroughLink(t, nats.WriteBufferSize(4096))
	link.Stall()
	fillWriteBuffer(t, nc.Conn)
	assert.Less(t, testutil.Must(nc.Buffered()), 16*4096+33<<10+1000)
	link.Restore()
}
