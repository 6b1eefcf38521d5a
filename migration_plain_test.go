package nats_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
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

// sequenceChecker fails the test unless each subject's payloads count up from zero.
type sequenceChecker struct {
	t *testing.T

	mu     sync.Mutex
	counts map[string]int
}

func subscribeToSequences(t *testing.T, nc *nats.Conn, subject string) *sequenceChecker {
	c := &sequenceChecker{t: t, counts: make(map[string]int)}
	testutil.Must(nc.Subscribe(subject, func(m *nats.Msg) {
		c.mu.Lock()
		defer c.mu.Unlock()
		if !t.Failed() {
			assert.Equal(t, fmt.Sprint(c.counts[m.Subject]), string(m.Data), "a gap, a duplicate or a reordering on %s", m.Subject)
		}
		c.counts[m.Subject]++
	}))
	return c
}

func (c *sequenceChecker) waitForCount(subject string, expected int) {
	testutil.WaitUntil(c.t, "every message on "+subject+" arrives", func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return c.counts[subject] == expected || c.t.Failed()
	})
}

// waitForInterest waits until every server knows of all that nc has subscribed to.
func waitForInterest(t *testing.T, cluster *natstest.Cluster, nc *nats.Conn) {
	marker := testutil.Must(nc.SubscribeSync(nats.NewInbox()))
	for _, srv := range cluster.Servers {
		testutil.WaitUntil(t, "interest propagates", func() bool { return srv.NATS().GlobalAccount().SubscriptionInterest(marker.Subject) })
	}
	require.NoError(t, marker.Unsubscribe())
}

// publishUntilStopped publishes getPayload(0), getPayload(1), ... and returns a
// function that stops it and returns the count.
func publishUntilStopped(t *testing.T, nc *nats.Conn, subject string, getPayload func(index int) string) (stop func() int) {
	ctx, cancel := context.WithCancel(t.Context())
	result := testutil.RunAsync(func() (count int) {
		for tick := time.Tick(time.Millisecond); ctx.Err() == nil; <-tick {
			for range 10 {
				assert.NoError(t, nc.Publish(subject, []byte(getPayload(count))))
				count++
			}
			assert.NoError(t, nc.FlushTimeout(testutil.Timeout))
		}
		return count
	})
	stop = sync.OnceValue(func() int {
		cancel()
		return <-result
	})
	t.Cleanup(func() { stop() })
	return stop
}

func formatIndex(index int) string { return fmt.Sprint(index) }

func failOnError(t *testing.T) nats.Option {
	return nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { assert.NoError(t, err) })
}

// migrateConn puts only nc into lame duck mode, and waits until it has changed server.
func migrateConn(t *testing.T, cluster *natstest.Cluster, nc *nats.Conn) {
	srv := cluster.Servers[slices.IndexFunc(cluster.Servers, func(s *natstest.Server) bool { return s.NATS().ID() == nc.ConnectedServerId() })]
	before := nc.Stats().Reconnects
	require.NoError(t, srv.NATS().LDMClientByID(testutil.Must(nc.GetClientID())))
	testutil.WaitUntil(t, "the migration completes", func() bool { return nc.Stats().Reconnects > before })
}

func TestSubscribeMissesNothingInRollingRestart(t *testing.T) {
	cluster := natstest.RunCluster(t, func(o *server.Options) {
		o.LameDuckGracePeriod, o.LameDuckDuration = 2*time.Second, 2100*time.Millisecond
	})
	var conns []*nats.Conn
	var checkers []*sequenceChecker
	for _, srv := range cluster.Servers {
		nc := srv.Connect(t, failOnError(t))
		conns, checkers = append(conns, nc), append(checkers, subscribeToSequences(t, nc, "data.*"))
		waitForInterest(t, cluster, nc)
	}
	stops := map[string]func() int{}
	for index, nc := range conns {
		subject := fmt.Sprint("data.", index)
		stops[subject] = publishUntilStopped(t, nc, subject, formatIndex)
	}
	for _, srv := range cluster.Servers {
		srv.LameDuck()
		require.NoError(t, srv.Restart())
		cluster.WaitReady(t)
	}
	for subject, stop := range stops {
		count := stop()
		for _, checker := range checkers {
			checker.waitForCount(subject, count)
		}
	}
	for _, nc := range conns {
		assert.Positive(t, nc.Stats().Reconnects)
	}
}

func TestMigrationDropsCopiesReroutedFromQueueMember(t *testing.T) {
	cluster := natstest.RunCluster(t)
	nc, publisher := cluster.Servers[0].Connect(t, failOnError(t)), cluster.Servers[2].Connect(t)
	checker := subscribeToSequences(t, nc, "data")
	testutil.Must(nc.QueueSubscribe("data", "group", func(*nats.Msg) {}))
	waitForInterest(t, cluster, nc)
	stop := publishUntilStopped(t, publisher, "data", formatIndex)
	for range 8 {
		migrateConn(t, cluster, nc)
	}
	checker.waitForCount("data", stop())
}

func TestMigrationNeverDuplicatesIdenticalMessages(t *testing.T) {
	cluster := natstest.RunCluster(t)
	nc, publisher := cluster.Servers[0].Connect(t, failOnError(t)), cluster.Servers[1].Connect(t)
	sub := testutil.Must(nc.SubscribeSync("tick"))
	waitForInterest(t, cluster, nc)
	stop := publishUntilStopped(t, publisher, "tick", func(int) string { return "same" })
	migrateConn(t, cluster, nc)
	publishedCount := stop()
	require.NoError(t, publisher.Publish("tick", []byte("end")))

	receivedCount := 0
	for string(testutil.Must(sub.NextMsg(testutil.Timeout)).Data) != "end" {
		receivedCount++
	}
	assert.LessOrEqual(t, receivedCount, publishedCount)
	assert.Positive(t, receivedCount)
}

func TestMigrationKeepsNoEcho(t *testing.T) {
	cluster := natstest.RunCluster(t)
	nc, other := cluster.Servers[0].Connect(t, nats.NoEcho(), failOnError(t)), cluster.Servers[1].Connect(t)
	checker := subscribeToSequences(t, nc, "data.*")
	waitForInterest(t, cluster, nc)
	stopOwn := publishUntilStopped(t, nc, "data.own", func(int) string { return "an echo" })
	stopOther := publishUntilStopped(t, other, "data.other", formatIndex)
	migrateConn(t, cluster, nc)
	stopOwn()
	checker.waitForCount("data.other", stopOther())
}

func TestMigrationKeepsAutoUnsubscribeCount(t *testing.T) {
	cluster := natstest.RunCluster(t)
	nc, publisher := cluster.Servers[0].Connect(t, failOnError(t)), cluster.Servers[1].Connect(t)
	const limit = 8000
	sub := testutil.Must(nc.SubscribeSync("data"))
	require.NoError(t, sub.AutoUnsubscribe(limit))
	waitForInterest(t, cluster, nc)
	publishUntilStopped(t, publisher, "data", formatIndex)
	migrateConn(t, cluster, nc)
	for index := range limit {
		require.Equal(t, formatIndex(index), string(testutil.Must(sub.NextMsg(testutil.Timeout)).Data))
	}
	assert.Equal(t, nats.ErrMaxMessages, testutil.ErrorOf(sub.NextMsg(testutil.Timeout)))
}

// unsubBlocker is a dialer whose sockets block a write of UNSUB until released is closed.
type unsubBlocker struct {
	isBlocked atomic.Bool
	released  <-chan struct{}
}

func (b *unsubBlocker) Dial(network, address string) (net.Conn, error) {
	socket, err := net.Dial(network, address)
	return unsubBlockingConn{socket, b}, err
}

type unsubBlockingConn struct {
	net.Conn
	blocker *unsubBlocker
}

func (c unsubBlockingConn) Write(frames []byte) (int, error) {
	if strings.HasPrefix(string(frames), "UNSUB") {
		c.blocker.isBlocked.Store(true)
		<-c.blocker.released
	}
	return c.Conn.Write(frames)
}

func TestMigrationReportsExceededBuffer(t *testing.T) {
	// The servers are not clustered, so nothing on the second is a copy.
	from, to := natstest.Run(t), natstest.Run(t, func(o *server.Options) { o.MaxPending = 1 << 30 })
	released, release := testutil.NewGate(t)
	blocker, errs := &unsubBlocker{released: released}, make(chan error, 1)
	nc := testutil.Must(nats.Connect(from.URL()+","+to.URL(), nats.DontRandomize(), nats.SetCustomDialer(blocker),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { testutil.TrySend(errs, err) })))
	defer nc.Close()
	sub, publisher := testutil.Must(nc.SubscribeSync("data")), to.Connect(t)
	require.NoError(t, sub.SetPendingLimits(-1, -1))
	clientID := testutil.Must(nc.GetClientID())
	require.NoError(t, from.NATS().LDMClientByID(clientID))
	testutil.WaitUntil(t, "the migration reaches its last step", blocker.isBlocked.Load)

	const msgCount = 96 // The socket may still hold some when the migration ends.
	for range msgCount {
		require.NoError(t, publisher.Publish("data", make([]byte, 1<<20)))
	}
	require.NoError(t, publisher.Flush())
	testutil.WaitUntil(t, "the server has sent them", func() bool {
		return testutil.Must(to.NATS().Connz(&server.ConnzOptions{Sort: server.ByPending})).Conns[0].Pending == 0
	})
	release()
	err := testutil.Receive(t, errs)
	assert.ErrorIs(t, err, nats.ErrSlowConsumer)
	assert.ErrorContains(t, err, "lame duck migration exceeded its 64 MiB buffer")
}

// TestChaosMigration runs rounds in which three connections, each a publisher, a
// plain subscriber, a queue member and a requester, migrate at random.
func TestChaosMigration(t *testing.T) {
	runChaosRounds(t, func(t *testing.T, seed uint64) {
		cluster := natstest.RunCluster(t)
		var conns []*nats.Conn
		var checkers []*sequenceChecker
		var workCount, queuedCount atomic.Int64
		for _, srv := range cluster.Servers {
			nc := srv.Connect(t, failOnError(t))
			conns, checkers = append(conns, nc), append(checkers, subscribeToSequences(t, nc, "data.*"))
			testutil.Must(nc.QueueSubscribe("work", "group", func(*nats.Msg) { queuedCount.Add(1) }))
			testutil.Must(nc.QueueSubscribe("echo", "group", func(m *nats.Msg) { assert.NoError(t, m.Respond(m.Data)) }))
			waitForInterest(t, cluster, nc)
		}
		counts := make([]int, len(conns))
		var migrations, clients sync.WaitGroup
		migrations.Add(len(conns))
		for index, nc := range conns {
			clients.Go(func() {
				r := rand.New(rand.NewPCG(seed, uint64(index)))
				stop := publishUntilStopped(t, nc, fmt.Sprint("data.", index), formatIndex)
				for range 3 {
					for range r.IntN(100) {
						assert.NoError(t, nc.Publish("work", nil))
						workCount.Add(1)
						assert.NoError(t, testutil.ErrorOf(nc.Request("echo", nil, testutil.Timeout)))
					}
					migrateConn(t, cluster, nc)
				}
				migrations.Done()
				migrations.Wait()
				counts[index] = stop()
			})
		}
		clients.Wait()
		for index, count := range counts {
			for _, checker := range checkers {
				checker.waitForCount(fmt.Sprint("data.", index), count)
			}
		}
		testutil.WaitUntil(t, "the queue group gets each message once", func() bool { return queuedCount.Load() == workCount.Load() })
	})
}
