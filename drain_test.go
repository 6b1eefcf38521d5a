package nats_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/natstest"
)

// startDrain starts a drain, and returns once subscriptions are draining.
func startDrain(t *testing.T, nc *nats.Conn, sub *nats.Subscription) <-chan error {
	draining := sub.StatusChanged(nats.SubscriptionDraining)
	result := testutil.RunAsync(nc.Drain)
	testutil.Receive(t, draining)
	return result
}

func TestDrainHandlesPendingMessagesAndSendsReplies(t *testing.T) {
	srv, g := natstest.Run(t), newGate(t)
	nc, other := connectRecorded(t, srv.URL()), srv.Connect(t)
	serveEcho(t, other, "echo")
	replies := subscribeAndFlush(t, other, "replies")
	statuses := nc.StatusChanged(nats.DRAINING_SUBS, nats.DRAINING_PUBS, nats.CLOSED)
	sub := testutil.Must(nc.Handle("work", func(ctx context.Context, m *nats.Msg) error {
		g.block(m)
		reply, err := nc.RequestWithContext(ctx, "echo", m.Data) // the connection's first request
		if err != nil {
			return err
		}
		return nc.Publish("replies", reply.Data)
	}))
	require.NoError(t, nc.Flush())
	publishAndFlush(t, other, "work", 500)

	drained := startDrain(t, nc.Conn, sub)
	assert.True(t, nc.IsDraining())
	assert.True(t, sub.IsDraining())
	_, err := nc.SubscribeSync("more")
	assert.Equal(t, nats.ErrConnectionDraining, err)
	assert.Equal(t, nats.ErrConnectionDraining, sub.Unsubscribe())
	secondDrain := testutil.RunAsync(nc.Drain)
	g.open()

	require.NoError(t, testutil.Receive(t, drained))
	assert.True(t, nc.IsClosed())
	require.NoError(t, other.Flush())
	assert.Equal(t, 500, replies.Stats().PendingMsgs, "all replies must arrive before Drain returns")
	assert.Equal(t, []nats.Status{nats.DRAINING_SUBS, nats.DRAINING_PUBS, nats.CLOSED}, []nats.Status{<-statuses, <-statuses, <-statuses})
	assert.Contains(t, []error{nil, nats.ErrConnectionClosed}, testutil.Receive(t, secondDrain))
	testutil.Receive(t, nc.closed)
	assert.Empty(t, nc.asyncErrors)
	assert.Empty(t, nc.log.String())
	assert.Equal(t, nats.ErrConnectionClosed, nc.Drain())
}

func TestDrainFromHandlerOrCallback(t *testing.T) {
	t.Run("a handler", func(t *testing.T) {
		nc := connectToNewServer(t)
		sub := testutil.Must(nc.Subscribe("n", func(*nats.Msg) { assert.NoError(t, nc.Drain()) }))
		publishNumbers(t, nc.Conn, "n", 0, 1)
		testutil.Receive(t, nc.closed)
		assert.NoError(t, nc.LastError())
		assert.EqualValues(t, 1, testutil.Must(sub.Delivered()))
	})
	t.Run("a connection callback", func(t *testing.T) {
		result := make(chan error, 1)
		connectToNewServer(t, nats.ConnectHandler(func(nc *nats.Conn) { result <- nc.Drain() }))
		assert.NoError(t, testutil.Receive(t, result))
	})
	t.Run("a subscription's own handler", func(t *testing.T) {
		nc, result := connectToNewServer(t), make(chan error, 1)
		testutil.Must(nc.Subscribe("n", func(m *nats.Msg) { result <- m.Sub.DrainWithContext(t.Context()) }))
		publishNumbers(t, nc.Conn, "n", 0, 1)
		assert.NoError(t, testutil.Receive(t, result))
	})
}

func TestDrainBlocksInHandlerOfAnotherConnection(t *testing.T) {
	a, b, g := connectToNewServer(t), connectToNewServer(t), newGate(t)
	busy := testutil.Must(b.Subscribe("n", g.block))
	g.blockHandler(t, b.Conn, "n")
	closedOnReturn := make(chan bool, 1)
	testutil.Must(a.Subscribe("n", func(*nats.Msg) { closedOnReturn <- b.Drain() == nil && b.IsClosed() }))
	draining := busy.StatusChanged(nats.SubscriptionDraining)
	publishNumbers(t, a.Conn, "n", 0, 1)
	testutil.Receive(t, draining)
	g.open()
	assert.True(t, testutil.Receive(t, closedOnReturn))
}

func TestDrainWithPendingSyncMessages(t *testing.T) {
	srv := natstest.Run(t)
	nc := connectRecorded(t, srv.URL())
	replies, sub := subscribeAndFlush(t, srv.Connect(t), "replies"), subscribeAndFlush(t, nc.Conn, "n")
	testutil.Must(nc.ChanSubscribe("n", make(chan *nats.Msg, 10))) // never read; Drain must not wait for it
	publishAndFlush(t, nc.Conn, "n", 5)

	require.NoError(t, nc.Drain())
	assert.False(t, nc.IsClosed())
	for m, err := range sub.Msgs() {
		if err == nil {
			require.NoError(t, nc.Publish("replies", m.Data))
		}
	}
	testutil.Receive(t, nc.closed)
	expectNumbers(t, replies, 0, 5)
	assert.NoError(t, nc.LastError())
}

func TestDrainDelaysCloseAfterLastNextMsg(t *testing.T) {
	nc := connectToNewServer(t)
	sub := subscribeAndFlush(t, nc.Conn, "n")
	publishAndFlush(t, nc.Conn, "n", 1)
	require.NoError(t, nc.Drain())

	taken := time.Now()
	expectNumbers(t, sub, 0, 1)
	testutil.Receive(t, nc.closed)
	assert.GreaterOrEqual(t, time.Since(taken), 250*time.Millisecond)
}

func TestDrainTimeoutWithUnreadSyncMessages(t *testing.T) {
	nc := connectToNewServer(t, nats.DrainTimeout(300*time.Millisecond))
	subscribeAndFlush(t, nc.Conn, "n")
	publishAndFlush(t, nc.Conn, "n", 5)
	_ = nc.Drain()
	assert.Equal(t, asyncError{nil, nats.ErrDrainTimeout}, testutil.Receive(t, nc.asyncErrors))
	assert.Contains(t, nc.log.String(), "abandoned 5 received messages")
}

func TestDrainErrorCountsAbandonedMessages(t *testing.T) {
	for name, cause := range map[string]error{"DrainTimeout": nats.ErrDrainTimeout, "deadline": context.DeadlineExceeded, "cancel": context.Canceled} {
		t.Run(name, func(t *testing.T) {
			const shortTimeout = 50 * time.Millisecond
			ctx, drainTimeout := t.Context(), time.Hour
			if cause == nats.ErrDrainTimeout {
				drainTimeout = shortTimeout
			}
			nc, link, _ := connectThroughLink(t, nats.DrainTimeout(drainTimeout))
			g, handlerReturned := newGate(t), make(chan struct{})
			testutil.Must(nc.Handle("n", func(ctx context.Context, m *nats.Msg) error {
				g.entered <- m
				<-ctx.Done()
				close(handlerReturned)
				return nil
			}))
			g.blockHandler(t, nc.Conn, "n")
			publishAndFlush(t, nc.Conn, "n", 9)
			nc.disconnect(t, link)
			publishNumbers(t, nc.Conn, "out", 0, 4)

			if cause != nats.ErrDrainTimeout {
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeout(ctx, shortTimeout)
				defer cancel()
				if cause == context.Canceled {
					cancel()
				}
			}
			err := nc.DrainWithContext(ctx)
			assert.ErrorIs(t, err, nats.ErrDrainTimeout)
			assert.ErrorIs(t, err, cause)
			var abandoned *nats.DrainError
			require.ErrorAs(t, err, &abandoned)
			assert.Equal(t, [2]int{9, 4}, [2]int{abandoned.Messages, abandoned.Publishes})
			assert.Contains(t, nc.log.String(), err.Error())
			assert.Equal(t, nats.ErrDrainTimeout, nc.LastError())
			assert.Equal(t, asyncError{nil, nats.ErrDrainTimeout}, testutil.Receive(t, nc.asyncErrors))
			testutil.Receive(t, handlerReturned)
		})
	}
}

func TestDrainAcrossReconnect(t *testing.T) {
	nc, link, srv := connectThroughLink(t)
	g := newGate(t)
	replies := subscribeAndFlush(t, srv.Connect(t), "replies")
	sub := testutil.Must(nc.Subscribe("n", func(m *nats.Msg) {
		g.block(m)
		assert.NoError(t, nc.Publish("replies", m.Data))
	}))
	publishAndFlush(t, nc.Conn, "n", 100)
	nc.disconnect(t, link)

	flushing := nc.StatusChanged(nats.DRAINING_PUBS)
	drained := startDrain(t, nc.Conn, sub)
	g.open()
	testutil.Receive(t, flushing)
	assert.Equal(t, nats.ErrConnectionDraining, nc.Publish("late", nil))
	link.Restore()
	require.NoError(t, testutil.Receive(t, drained))
	expectNumbers(t, replies, 0, 100)
}

func TestDrainWhileDisconnectedWithEmptyBuffer(t *testing.T) {
	nc, link, _ := connectThroughLink(t)
	testutil.Must(nc.Subscribe("n", func(*nats.Msg) {}))
	nc.disconnect(t, link)
	assert.NoError(t, nc.Drain())
}

func TestDrainReturnsUnconfirmedErrorAfterDisconnect(t *testing.T) {
	nc, link, _ := connectThroughLink(t)
	sub := subscribeAndFlush(t, nc.Conn, "n")
	link.BlackHole()
	publishNumbers(t, nc.Conn, "out", 0, 3)
	waitForEmptyBuffer(t, nc.Conn)
	drained := startDrain(t, nc.Conn, sub)
	link.Cut()
	link.Restore()
	assert.Equal(t, &nats.UnconfirmedError{Count: 3}, testutil.Receive(t, drained))
}

func TestCloseDuringDrain(t *testing.T) {
	nc, g := connectToNewServer(t), newGate(t)
	sub := testutil.Must(nc.Subscribe("n", g.block))
	g.blockHandler(t, nc.Conn, "n")
	drained := startDrain(t, nc.Conn, sub)
	nc.Close()
	assert.Equal(t, nats.ErrConnectionClosed, testutil.Receive(t, drained))
}

func TestSubscriptionDrain(t *testing.T) {
	nc, g := connectToNewServer(t), newGate(t)
	var handled atomic.Int32
	sub := testutil.Must(nc.Subscribe("n", func(m *nats.Msg) {
		g.block(m)
		handled.Add(1)
	}))
	publishNumbers(t, nc.Conn, "n", 0, 1000) // still in flight when the drain begins
	require.NoError(t, sub.Drain())
	assert.True(t, sub.IsValid())
	publishAndFlush(t, nc.Conn, "n", 10)
	g.open()
	require.NoError(t, sub.DrainWithContext(t.Context()))
	assert.EqualValues(t, 1000, handled.Load())
	assert.False(t, sub.IsValid())
	assert.False(t, sub.IsDraining())
	assert.True(t, nc.IsConnected())
}

func TestSubscriptionDrainAfterDeadline(t *testing.T) {
	nc, g := connectToNewServer(t), newGate(t)
	sub := testutil.Must(nc.Subscribe("n", g.block))
	g.blockHandler(t, nc.Conn, "n")
	publishAndFlush(t, nc.Conn, "n", 6)
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	var abandoned *nats.DrainError
	require.ErrorAs(t, sub.DrainWithContext(ctx), &abandoned)
	assert.Equal(t, 6, abandoned.Messages)
	assert.Equal(t, asyncError{sub, nats.ErrDrainTimeout}, testutil.Receive(t, nc.asyncErrors))
	assert.False(t, sub.IsValid())
}

func TestDrainAfterDisconnectWithNoReconnect(t *testing.T) {
	nc, link, _ := connectThroughLink(t, nats.NoReconnect())
	g := newGate(t)
	sub := testutil.Must(nc.Subscribe("n", func(m *nats.Msg) {
		g.block(m)
		assert.NoError(t, nc.Publish("replies", m.Data))
	}))
	publishAndFlush(t, nc.Conn, "n", 20)
	drained := startDrain(t, nc.Conn, sub)
	link.Cut()
	assert.Error(t, testutil.Receive(t, nc.disconnected))
	g.open()
	assert.Equal(t, &nats.UnsentError{Count: 20, Cause: nats.ErrConnectionClosed}, testutil.Receive(t, drained))
	assert.EqualValues(t, 20, testutil.Must(sub.Delivered()))
}
