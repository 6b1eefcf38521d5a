package nats_test

import (
	"context"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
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

// msgCounter counts how often each numbered message is seen.
type msgCounter struct {
	mu   sync.Mutex
	seen map[int]int
}

func (c *msgCounter) add(m *nats.Msg) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.seen == nil {
		c.seen = make(map[int]int)
	}
	c.seen[parseNumber(m)]++
}

func (c *msgCounter) count() (distinct, duplicates int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, times := range c.seen {
		duplicates += times - 1
	}
	return len(c.seen), duplicates
}

// sendLameDuckNotice makes srv announce lame duck mode to nc only.
func sendLameDuckNotice(t *testing.T, srv *natstest.Server, nc *nats.Conn) {
	require.NoError(t, srv.NATS().LDMClientByID(testutil.Must(nc.GetClientID())))
}

// waitForResponder waits until requests from nc reach a responder on subject.
func waitForResponder(t *testing.T, nc *nats.Conn, subject string) {
	testutil.WaitUntil(t, "subscription interest propagates", func() bool {
		_, err := nc.Request(subject, []byte("0"), time.Second)
		return err == nil
	})
}

func TestMigrationDuringRollingRestartLosesNoMessages(t *testing.T) {
	t.Parallel()
	cluster := natstest.RunCluster(t, func(o *server.Options) {
		o.LameDuckGracePeriod, o.LameDuckDuration = time.Second, 1100*time.Millisecond
	})
	publisher := connectRecorded(t, cluster.Servers[0].URL())
	worker := connectRecorded(t, cluster.Servers[1].URL())
	var queued, plain msgCounter
	testutil.Must(worker.QueueSubscribe("n", "g", queued.add))
	testutil.Must(worker.Subscribe("n", plain.add))
	testutil.Must(worker.QueueSubscribe("echo", "g", func(m *nats.Msg) { assert.NoError(t, m.Respond(m.Data)) }))
	waitForResponder(t, publisher.Conn, "echo")

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	accepted := testutil.RunAsync(func() (n int) {
		for ; ctx.Err() == nil; n += 20 {
			publishNumbers(t, publisher.Conn, "n", n, n+20)
			if _, err := publisher.Request("echo", nil, testutil.Timeout); !assert.NoError(t, err) {
				return n + 20
			}
		}
		return n
	})
	for _, srv := range cluster.Servers {
		srv.LameDuck()
		require.NoError(t, srv.Restart())
		cluster.WaitReady(t)
	}
	stop()
	total := testutil.Receive(t, accepted)
	require.NoError(t, publisher.Drain())
	require.NoError(t, worker.Drain())

	distinct, duplicates := queued.count()
	assert.Equal(t, total, distinct)
	assert.Zero(t, duplicates)
	_, duplicates = plain.count()
	assert.Zero(t, duplicates)
	for _, nc := range []*recordedConn{publisher, worker} {
		testutil.Receive(t, nc.closed)
		assert.Empty(t, nc.asyncErrors)
		assert.NotEmpty(t, nc.lameDuck)
		assert.Len(t, nc.reconnected, len(nc.lameDuck))
		for len(nc.disconnected) > 0 {
			assert.NoError(t, <-nc.disconnected, "the client must migrate before the server disconnects it")
		}
	}
}

func TestRequestManyDeliversEachReplyOnceDuringMigration(t *testing.T) {
	cluster := natstest.RunCluster(t)
	// The handler's ForceReconnect must join the migration, not abort it.
	nc := connectRecorded(t, cluster.Servers[0].URL(), nats.LameDuckModeHandler(func(nc *nats.Conn) { assert.NoError(t, nc.ForceReconnect()) }))
	responder := cluster.Servers[1].Connect(t)
	var sent atomic.Int64
	testutil.Must(responder.Subscribe("stream", func(m *nats.Msg) {
		for i := 0; nc.Stats().Reconnects == 0; i++ {
			assert.NoError(t, responder.Publish(m.Reply, []byte(strconv.Itoa(i))))
			assert.NoError(t, responder.Flush())
			sent.Add(1)
		}
		assert.NoError(t, m.Respond([]byte("-1")))
	}))
	serveEcho(t, responder, "echo")
	waitForResponder(t, nc.Conn, "echo")

	var received []int
	for m, err := range nc.RequestMany(t.Context(), nats.NewMsg("stream"), nats.ReplyGap(testutil.Timeout)) {
		require.NoError(t, err)
		if parseNumber(m) == 0 {
			sendLameDuckNotice(t, cluster.Servers[0], nc.Conn)
		}
		if parseNumber(m) < 0 {
			break
		}
		received = append(received, parseNumber(m))
	}
	slices.Sort(received)
	assert.Len(t, received, int(sent.Load()))
	assert.IsIncreasing(t, received)
	assert.NotEqual(t, cluster.Servers[0].URL(), nc.ConnectedUrl())
	assert.EqualValues(t, 1, nc.Stats().Reconnects)
}

func TestMigrationWithoutAnotherServer(t *testing.T) {
	srv := natstest.Run(t)
	nc := connectRecorded(t, srv.URL())
	sub := subscribeAndFlush(t, nc.Conn, "n")
	sendLameDuckNotice(t, srv, nc.Conn)
	testutil.Receive(t, nc.lameDuck)
	publishAndFlush(t, nc.Conn, "n", 1)
	assert.Zero(t, nc.Stats().Reconnects)

	require.NoError(t, srv.Restart())
	testutil.Receive(t, nc.reconnected)
	publishNumbers(t, nc.Conn, "n", 1, 2)
	expectNumbers(t, sub, 0, 2)
}

func TestQueueSubscriptionDrainDuringMigration(t *testing.T) {
	cluster := natstest.RunCluster(t)
	nc, publisher := connectRecorded(t, cluster.Servers[0].URL()), cluster.Servers[1].Connect(t)
	var seen msgCounter
	testutil.Must(publisher.QueueSubscribe("n", "g", seen.add))
	drained := testutil.Must(nc.QueueSubscribe("n", "g", seen.add))
	require.NoError(t, nc.Flush())

	sendLameDuckNotice(t, cluster.Servers[0], nc.Conn)
	total := 0
	for ; nc.Stats().Reconnects == 0 || drained.IsValid(); total += 10 {
		publishNumbers(t, publisher, "n", total, total+10)
		require.NoError(t, publisher.Flush())
		if nats.IsMigrating(nc.Conn) || nc.Stats().Reconnects > 0 {
			require.NoError(t, drained.Drain())
		}
	}
	testutil.WaitUntil(t, "all messages are handled", func() bool {
		distinct, _ := seen.count()
		return distinct == total
	})
}

// writeHookDialer is a dialer that calls the function before each socket write.
type writeHookDialer func(frames string)

func (hook writeHookDialer) Dial(network, address string) (net.Conn, error) {
	return dialWithWriteHook(network, address, func(socket net.Conn, b []byte) (int, error) {
		hook(string(b))
		return socket.Write(b)
	})
}

func TestQueueSubscribeDuringMigration(t *testing.T) {
	from, to := natstest.Run(t), natstest.Run(t)
	var conn atomic.Pointer[nats.Conn]
	var joined atomic.Bool
	onOldServer := make(chan bool, 4) // one value for each SUB of queue group "late"
	nc := connectRecorded(t, from.URL()+","+to.URL(), nats.DontRandomize(), nats.SetCustomDialer(writeHookDialer(func(frames string) {
		switch nc := conn.Load(); {
		case nc == nil:
		case strings.Contains(frames, "SUB n early") && !joined.Swap(true):
			testutil.Must(nc.QueueSubscribeSync("n", "late"))
		case strings.Contains(frames, "SUB n late"):
			onOldServer <- nc.ConnectedUrl() == from.URL()
		}
	})))
	testutil.Must(nc.QueueSubscribeSync("n", "early"))
	require.NoError(t, nc.Flush())
	conn.Store(nc.Conn)

	sendLameDuckNotice(t, from, nc.Conn)
	for range 2 { // once on each server connection
		assert.True(t, testutil.Receive(t, onOldServer))
	}
	testutil.Receive(t, nc.reconnected)
}

func TestQueueSubscriptionRejectedDuringMigration(t *testing.T) {
	from, to := natstest.Run(t), natstest.Run(t, func(o *server.Options) { o.MaxSubs = 1 })
	nc := connectRecorded(t, from.URL()+","+to.URL(), nats.DontRandomize())
	kept, rejected := testutil.Must(nc.QueueSubscribeSync("n", "a")), testutil.Must(nc.QueueSubscribeSync("n", "b"))
	sendLameDuckNotice(t, from, nc.Conn)
	assert.Equal(t, asyncError{rejected, nats.ErrMaxSubscriptionsExceeded}, testutil.Receive(t, nc.asyncErrors))
	publishAndFlush(t, nc.Conn, "n", 1)
	expectNumbers(t, kept, 0, 1)
}

func TestDrainAfterFailedMigration(t *testing.T) {
	from, to := natstest.Run(t), natstest.Run(t)
	var member atomic.Pointer[nats.Subscription]
	nc := connectRecorded(t, from.URL()+","+to.URL(), nats.DontRandomize(), nats.SetCustomDialer(writeHookDialer(func(frames string) {
		if sub := member.Load(); sub != nil && strings.HasPrefix(frames, "SUB n g") { // on the new server connection
			assert.NoError(t, sub.Drain())
			to.Stop()
		}
	})))
	sub := testutil.Must(nc.QueueSubscribe("n", "g", func(*nats.Msg) {}))
	closed := sub.StatusChanged(nats.SubscriptionClosed)
	require.NoError(t, nc.Flush())
	member.Store(sub)

	sendLameDuckNotice(t, from, nc.Conn)
	testutil.Receive(t, closed)
	require.NoError(t, nc.Flush())
	assert.Equal(t, from.URL(), nc.ConnectedUrl())
	assert.Empty(t, nc.asyncErrors)
}
