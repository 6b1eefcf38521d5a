package nats_test

import (
	"bufio"
	"context"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/natstest"
)

func TestRequestThatEndsDuringOutageIsNeverSent(t *testing.T) {
	nc, link, srv := connectThroughLink(t)
	responder := subscribeAndFlush(t, srv.Connect(t), "work")
	nc.disconnect(t, link)

	assert.Equal(t, nats.ErrTimeout, testutil.ErrorOf(nc.Request("work", []byte("-1"), time.Millisecond)))
	withHeader := &nats.Msg{Subject: "work", Header: nats.Header{"A": {"b"}}, Data: []byte("-2")}
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	assert.Equal(t, context.DeadlineExceeded, testutil.ErrorOf(nc.RequestMsgWithContext(ctx, withHeader)))
	ctx, cancel = context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	for _, err := range nc.RequestMany(ctx, withHeader) {
		assert.Equal(t, context.DeadlineExceeded, err)
	}
	publishNumbers(t, nc.Conn, "work", 0, 1)

	link.Restore()
	require.NoError(t, nc.Flush())
	expectNumbers(t, responder, 0, 1)
	assert.Empty(t, nc.asyncErrors)
}

func TestFlushAndDrainFailAfterDeniedPublish(t *testing.T) {
	srv := natstest.Run(t, testutil.ServerConfig(denySecretConfig))
	for name, confirm := range map[string]func(*nats.Conn) error{"Flush": (*nats.Conn).Flush, "Drain": (*nats.Conn).Drain} {
		for _, isDeniedFirst := range []bool{false, true} {
			nc := connectRecorded(t, srv.URL())
			require.NoError(t, nc.Publish("secret", nil))
			if isDeniedFirst {
				testutil.Receive(t, nc.asyncErrors)
			}
			assert.ErrorIs(t, confirm(nc.Conn), nats.ErrPermissionViolation, name)
			if name == "Flush" {
				assert.NoError(t, nc.Flush(), "a denial is returned once")
				assert.NoError(t, nc.Drain())
			}
		}
	}
}

func TestFlushIgnoresDeniedRequests(t *testing.T) {
	nc := connectRecorded(t, natstest.Run(t, testutil.ServerConfig(denySecretConfig)).URL())
	var requests sync.WaitGroup
	for range 20 {
		requests.Go(func() {
			assert.ErrorIs(t, testutil.ErrorOf(nc.Request("secret", nil, testutil.Timeout)), nats.ErrPermissionViolation)
		})
	}
	requests.Wait()
	require.NoError(t, nc.Flush())
	require.NoError(t, nc.Publish("secret", nil))
	assert.ErrorIs(t, nc.Flush(), nats.ErrPermissionViolation)
}

// serveOnce runs serve on the first socket of a new listener, and returns its address.
func serveOnce(t *testing.T, serve func(net.Conn)) string {
	listener := testutil.Must(net.Listen("tcp", "127.0.0.1:0"))
	var server sync.WaitGroup
	server.Go(func() {
		if socket, err := listener.Accept(); err == nil {
			defer socket.Close()
			serve(socket)
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		server.Wait()
	})
	return listener.Addr().String()
}

func TestConnectToMockThatAnswersOnePing(t *testing.T) {
	connect(t, serveOnce(t, func(socket net.Conn) {
		_, _ = io.WriteString(socket, "INFO {\"server_id\":\"mock\",\"max_payload\":1048576}\r\n")
		lines := bufio.NewScanner(socket)
		for lines.Scan() && !strings.HasPrefix(lines.Text(), "PING") {
			continue
		}
		_, _ = io.WriteString(socket, "PONG\r\n")
		_, _ = io.Copy(io.Discard, socket)
	}))
}

func TestLastErrorAfterCloseHasDeniedPublish(t *testing.T) {
	nc := connectRecorded(t, natstest.Run(t, testutil.ServerConfig(denySecretConfig)).URL())
	require.NoError(t, nc.Publish("secret", nil))
	nc.Close()
	assert.ErrorIs(t, nc.LastError(), nats.ErrPermissionViolation)
}

func TestDrainDuringOutageIgnoresTimedOutRequest(t *testing.T) {
	nc, link, _ := connectThroughLink(t)
	nc.disconnect(t, link)
	assert.Equal(t, nats.ErrTimeout, testutil.ErrorOf(nc.Request("work", nil, time.Millisecond)))
	assert.NoError(t, nc.Drain())
}

// The first denial fails both requests, and the server never reads the second.
func TestFlushFailsAfterDeniedPublishFollowingReconnect(t *testing.T) {
	link := natstest.NewLink(t, natstest.Run(t, testutil.ServerConfig(denySecretConfig)).URL())
	nc := connectRecorded(t, link.URL())
	link.Stall()
	var results []<-chan error
	for _, size := range []int{0, 500_000} {
		results = append(results, testutil.RunAsync(func() error {
			return testutil.ErrorOf(nc.Request("secret", make([]byte, size), testutil.Timeout))
		}))
		testutil.WaitUntil(t, "the request is queued", func() bool { return int(nc.Stats().OutMsgs) == len(results) })
	}
	link.Restore()
	link.Throttle(20_000)
	for _, result := range results {
		assert.ErrorIs(t, testutil.Receive(t, result), nats.ErrPermissionViolation)
	}
	link.Cut()
	link.Restore()
	testutil.Receive(t, nc.reconnected)
	_ = nc.Flush() // It reports the second request as unconfirmed.

	require.NoError(t, nc.Publish("secret", nil))
	assert.ErrorIs(t, nc.Flush(), nats.ErrPermissionViolation)
}
