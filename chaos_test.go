package nats_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/natstest"
)

var (
	chaosDuration = flag.Duration("chaos", 3*time.Second, "how long each chaos test starts new rounds")
	chaosSeed     = flag.Uint64("chaos-seed", 1, "the seed of the first chaos round")
)

// TestChaos runs rounds, each with its own seed, in which one connection
// publishes, requests, subscribes and flushes concurrently while it is
// disconnected and its server restarts.
func TestChaos(t *testing.T) { runChaosRounds(t, runChaosRound) }

func runChaosRounds(t *testing.T, runRound func(t *testing.T, seed uint64)) {
	for seed, end := *chaosSeed, time.Now().Add(*chaosDuration); time.Now().Before(end) && !t.Failed(); seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { runRound(t, seed) })
	}
}

// deadlineTolerance is how late a call may return, on a loaded machine, before
// it counts as having missed its deadline.
const deadlineTolerance = 5 * time.Second

type chaosRound struct {
	*testing.T
	seed    uint64
	nc      *nats.Conn
	dialer  outageDialer
	flushMu sync.RWMutex // keeps one Flush from taking the error that another expects

	serverInMsgs  int64        // publishes received by the server instances stopped so far
	reportedLost  atomic.Int64 // sum of UnconfirmedError.Count
	timedOutCount atomic.Int64 // requests that the client may have recalled
	neverSent     sync.Map     // the payloads of requests that began and timed out during one outage
	executed      sync.Map     // the payloads of requests that the responder received
}

// makePayload encodes publisher, sequence and size, followed by size bytes that
// reveal corruption.
func makePayload(publisher, sequence, size int) []byte {
	return append(fmt.Appendf(nil, "%d %d %d ", publisher, sequence, size), bytes.Repeat([]byte{byte(sequence)}, size)...)
}

// payloadChecker verifies the integrity and order of one subscription's payloads.
type payloadChecker struct {
	t            *testing.T
	mu           sync.Mutex
	lastSequence map[int]int
}

func newPayloadChecker(t *testing.T) *payloadChecker {
	return &payloadChecker{t: t, lastSequence: map[int]int{}}
}

func (a *payloadChecker) check(m *nats.Msg) {
	var publisher, sequence, size int
	_, err := fmt.Sscanf(string(m.Data[:min(len(m.Data), 30)]), "%d %d %d", &publisher, &sequence, &size)
	if !assert.NoError(a.t, err) || !assert.True(a.t, bytes.Equal(makePayload(publisher, sequence, size), m.Data), "corrupt payload") {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	assert.Greater(a.t, sequence, a.lastSequence[publisher], "publisher %d: a duplicate, or out of order", publisher)
	a.lastSequence[publisher] = sequence
}

func runChaosRound(t *testing.T, seed uint64) {
	srv := natstest.Run(t, testutil.ServerConfig(denySecretConfig))
	link := natstest.NewLink(t, srv.URL())
	c, closed := &chaosRound{T: t, seed: seed}, make(chan struct{})

	// The observer bypasses the proxy, so it keeps receiving while the publisher is disconnected.
	observer := connectRecorded(t, srv.URL())
	testutil.Must(observer.Subscribe("data.*", newPayloadChecker(t).check))
	require.NoError(t, observer.Flush())

	c.nc = connect(t, link.URL(), nats.ReconnectWait(10*time.Millisecond), nats.ReconnectJitter(0, 0), nats.DrainTimeout(testutil.Timeout),
		nats.SetCustomDialer(&c.dialer), nats.ErrorHandler(c.onError), nats.ClosedHandler(func(*nats.Conn) { close(closed) }))
	ownSub := testutil.Must(c.nc.Subscribe("data.*", newPayloadChecker(t).check))
	// The responder is the same connection, so that every publish the server counts is its own.
	testutil.Must(c.nc.Subscribe("echo", func(m *nats.Msg) {
		c.executed.Store(string(m.Data), true)
		_ = m.Respond(m.Data)
	}))
	require.NoError(t, c.nc.Flush())

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var workers sync.WaitGroup
	for id, operation := range []func(id, step int, r *rand.Rand){c.publish, c.publish, c.publish, c.request, c.request, c.cycleSubscription, c.flush, c.closeChannels} {
		workers.Go(func() {
			r := rand.New(rand.NewPCG(seed, uint64(id)))
			for step := 1; ctx.Err() == nil; step++ {
				operation(id, step, r)
			}
		})
	}
	c.injectFaults(link, srv)
	stop()
	workers.Wait()

	c.assertReturnsWithin(testutil.Timeout, func() {
		if err := c.nc.Drain(); err != nil {
			assert.True(t, isPublishLoss(err), "Drain returned %v", err)
		}
	})
	testutil.Receive(t, closed)
	require.NoError(t, observer.Drain())
	stats := ownSub.Stats()
	assert.Equal(t, stats.Received, stats.Delivered+stats.Dropped)
	assert.Zero(t, nats.CountWaitingRequests(c.nc))
	c.stopServer(srv)
	accepted := int64(c.nc.Stats().OutMsgs)
	assert.LessOrEqual(t, c.serverInMsgs, accepted, "publishes were sent twice")
	assert.LessOrEqual(t, accepted-c.serverInMsgs, c.reportedLost.Load()+c.timedOutCount.Load(), "publishes were lost without a report")
	for payload := range c.neverSent.Range {
		_, wasExecuted := c.executed.Load(payload)
		assert.False(t, wasExecuted, "a request was sent after it had timed out")
	}
}

// denySecretConfig makes the server deny publishes to "secret".
const denySecretConfig = `no_auth_user: u
authorization { users [{user: u, password: p, permissions: {publish: {deny: [secret]}}}] }`

func isPublishLoss(err error) bool {
	return errors.Is(err, nats.ErrUnconfirmed) || errors.Is(err, nats.ErrPermissionViolation)
}

func (c *chaosRound) stopServer(srv *natstest.Server) {
	srv.Stop()
	c.serverInMsgs += testutil.Must(srv.NATS().Varz(nil)).InMsgs
}

func (c *chaosRound) onError(_ *nats.Conn, _ *nats.Subscription, err error) {
	if loss := new(nats.UnconfirmedError); errors.As(err, &loss) {
		c.reportedLost.Add(int64(loss.Count))
	} else if !errors.Is(err, nats.ErrPermissionViolation) && !errors.Is(err, nats.ErrBadSubscription) {
		assert.Equal(c, nats.ErrSlowConsumer, err)
	}
}

// injectFaults forces 12 disconnects, and waits for the reconnect after each.
func (c *chaosRound) injectFaults(link *natstest.Link, srv *natstest.Server) {
	r := rand.New(rand.NewPCG(c.seed, 1<<32))
	for range 12 {
		before := c.nc.Stats().Reconnects
		switch r.IntN(8) {
		case 0:
			c.stopServer(srv)
			require.NoError(c, srv.Restart())
		case 1:
			require.NoError(c, c.nc.ForceReconnect())
		case 2, 3:
			link.CutAfter(-1, 1+r.Int64N(200_000))
		default:
			link.CutAfter(1+r.Int64N(200_000), -1)
		}
		testutil.WaitUntil(c, "the client reconnects", func() bool { return c.nc.Stats().Reconnects > before })
	}
	link.Restore()
}

func (c *chaosRound) assertReturnsWithin(timeout time.Duration, call func()) {
	start := time.Now()
	call()
	assert.Less(c, time.Since(start), timeout+deadlineTolerance, "a call missed its deadline")
}

func (c *chaosRound) publish(id, step int, r *rand.Rand) {
	m := &nats.Msg{Subject: fmt.Sprint("data.", id), Data: makePayload(id, step, r.IntN(300))}
	switch r.IntN(200) {
	case 0:
		m.Data = makePayload(id, step, r.IntN(200_000))
	case 1, 2, 3, 4:
		_, _ = c.nc.RTT() // This paces the publisher.
	case 5, 6, 7, 8:
		m.Header = nats.Header{"Step": {fmt.Sprint(step)}}
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	c.assertReturnsWithin(time.Second, func() {
		switch err := c.nc.PublishMsgWithContext(ctx, m); err {
		case nil:
		case nats.ErrReconnectBufExceeded:
			c.flushUnchecked(time.Second)
		default:
			assert.Equal(c, context.DeadlineExceeded, err)
		}
	})
}

func (c *chaosRound) request(id, step int, r *rand.Rand) {
	timeout, data := time.Duration(r.IntN(50))*time.Millisecond, makePayload(id, step, r.IntN(100))
	c.assertReturnsWithin(timeout, func() {
		dialCount := c.dialer.connectCount.Load()
		wasOffline := c.dialer.isOffline.Load()
		reply, err := c.nc.Request("echo", data, timeout)
		if err == nil {
			assert.Equal(c, data, reply.Data)
			return
		}
		assert.Contains(c, []error{nats.ErrTimeout, nats.ErrReconnectBufExceeded}, err)
		c.timedOutCount.Add(1)
		if wasOffline && c.dialer.connectCount.Load() == dialCount {
			c.neverSent.Store(string(data), true)
		}
	})
}

// cycleSubscription subscribes with random options, flushes, and then
// unsubscribes or drains.
func (c *chaosRound) cycleSubscription(_, _ int, r *rand.Rand) {
	opts := [][]nats.HandleOption{
		nil,
		{nats.Borrow(), nats.Queue("g")},
		{nats.Workers(4), nats.OrderBy(nats.BySubject)},
		{nats.Workers(2), nats.KeepLatest(nats.BySubject), nats.Borrow()},
		{nats.Limits(5, -1), nats.DropOldest()},
	}[r.IntN(5)]
	sub := testutil.Must(c.nc.Handle("data.*", toHandlerFunc(newPayloadChecker(c.T).check), opts...))
	subClosed := make(chan string, 1)
	sub.SetClosedHandler(func(subject string) { subClosed <- subject })
	if r.IntN(3) == 0 {
		_ = sub.AutoUnsubscribe(1 + r.IntN(100))
	}
	c.flushUnchecked(20 * time.Millisecond)
	c.assertReturnsWithin(0, func() {
		if r.IntN(2) == 0 {
			_ = sub.Unsubscribe()
		} else {
			assert.NoError(c, sub.Drain())
		}
	})
	testutil.Receive(c, subClosed)
	stats := sub.Stats()
	assert.Equal(c, stats.Received, stats.Delivered+stats.Dropped+stats.Discarded)
}

// flush sometimes follows a publish that the server denies, and must then fail.
func (c *chaosRound) flush(_, _ int, r *rand.Rand) {
	c.flushMu.Lock()
	defer c.flushMu.Unlock()
	timeout := time.Duration(1+r.IntN(100)) * time.Millisecond
	isDiscarded := r.IntN(4) == 0 && c.nc.Publish("secret", nil) == nil
	c.assertReturnsWithin(timeout, func() {
		err := c.nc.FlushTimeout(timeout)
		assert.True(c, err == nil && !isDiscarded || err == nats.ErrTimeout || isPublishLoss(err), "Flush returned %v", err)
	})
}

func (c *chaosRound) flushUnchecked(timeout time.Duration) {
	c.flushMu.RLock()
	defer c.flushMu.RUnlock()
	_ = c.nc.FlushTimeout(timeout)
}

// closeChannels closes channels that the connection still sends on.
func (c *chaosRound) closeChannels(_, _ int, _ *rand.Rand) {
	close(c.nc.StatusChanged(nats.CLOSED))
	msgs := make(chan *nats.Msg, 1)
	close(msgs)
	sub := testutil.Must(c.nc.ChanSubscribe("echo.unused", msgs))
	_ = c.nc.Publish("echo.unused", nil)
	c.flushUnchecked(20 * time.Millisecond)
	_ = sub.Unsubscribe()
}

// outageDialer lets a test know that the client has no socket.
type outageDialer struct {
	isOffline    atomic.Bool // a dial is being delayed
	connectCount atomic.Int64
}

// Dial delays every third call, so that requests time out during an outage.
func (d *outageDialer) Dial(network, address string) (net.Conn, error) {
	if d.connectCount.Load()%3 == 2 {
		d.isOffline.Store(true)
		time.Sleep(30 * time.Millisecond)
		d.isOffline.Store(false)
	}
	d.connectCount.Add(1)
	return net.Dial(network, address)
}
