package nats_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/natstest"
)

func TestDrainWithHandlerContextOnAnotherGoroutine(t *testing.T) {
	for name, drain := range map[string]func(context.Context, *nats.Conn, *nats.Subscription) error{
		"Conn":         func(ctx context.Context, nc *nats.Conn, _ *nats.Subscription) error { return nc.DrainWithContext(ctx) },
		"Subscription": func(ctx context.Context, _ *nats.Conn, s *nats.Subscription) error { return s.DrainWithContext(ctx) },
	} {
		t.Run(name, func(t *testing.T) {
			nc := natstest.Connect(t)
			published, start := testutil.NewGate(t)
			var handledCount atomic.Int32
			sub := testutil.Must(nc.Handle("work", func(ctx context.Context, m *nats.Msg) error {
				if <-published; handledCount.Add(1) == 1 {
					assert.NoError(t, <-testutil.RunAsync(func() error { return drain(ctx, nc, m.Sub) }))
				}
				return nil
			}))
			closed := sub.StatusChanged(nats.SubscriptionClosed)
			for range 100 {
				require.NoError(t, nc.Publish("work", nil))
			}
			require.NoError(t, nc.Flush())
			start()
			testutil.Receive(t, closed)
			assert.EqualValues(t, 100, handledCount.Load())
		})
	}
}

// takeRequests returns count requests that nc has sent itself, and their subscription.
func takeRequests(t *testing.T, nc *nats.Conn, count int) (sub *nats.Subscription, requests []*nats.Msg) {
	sub = testutil.Must(nc.SubscribeSync("work"))
	results := make(chan *nats.Msg)
	for range count { // One goroutine each, as in a worker pool.
		go func() { results <- testutil.Must(sub.NextMsg(time.Hour)) }()
	}
	for range count {
		require.NoError(t, nc.PublishRequest("work", nats.NewInbox(), nil))
		requests = append(requests, testutil.Receive(t, results))
	}
	return sub, requests
}

func TestDrainWaitsForRequestFromNextMsg(t *testing.T) {
	for name, finish := range map[string]func(*testing.T, *nats.Conn, *nats.Msg){
		"Respond": func(t *testing.T, _ *nats.Conn, m *nats.Msg) { assert.NoError(t, m.Respond(nil)) },
		"Publish": func(t *testing.T, nc *nats.Conn, m *nats.Msg) { assert.NoError(t, nc.Publish(m.Reply, nil)) },
		"NextMsg": func(t *testing.T, _ *nats.Conn, m *nats.Msg) {
			assert.Equal(t, nats.ErrBadSubscription, testutil.ErrorOf(m.Sub.NextMsg(0)))
			time.Sleep(5 * time.Second)
		},
		"timeout": func(*testing.T, *nats.Conn, *nats.Msg) { time.Sleep(nats.DefaultDrainTimeout) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				nc := natstest.Connect(t)
				_, requests := takeRequests(t, nc, 1)
				require.NoError(t, nc.Drain())
				time.Sleep(10 * time.Second)
				require.False(t, nc.IsClosed())
				finish(t, nc, requests[0])
				time.Sleep(time.Second)
				assert.True(t, nc.IsClosed())
				assert.NoError(t, nc.LastError())
			})
		})
	}
}

func TestDrainWaitsForEachWorkerOfSyncSubscription(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nc := natstest.Connect(t)
		sub, requests := takeRequests(t, nc, 2)
		require.NoError(t, nc.Drain())
		require.NoError(t, requests[1].Respond(nil))
		assert.Equal(t, nats.ErrBadSubscription, testutil.ErrorOf(sub.NextMsg(0)))
		time.Sleep(10 * time.Second)
		assert.NoError(t, requests[0].Respond(nil))
		time.Sleep(time.Second)
		assert.True(t, nc.IsClosed())
	})
}

func TestDrainClosesAfterAnsweredRequest(t *testing.T) {
	nc := natstest.Connect(t)
	_, requests := takeRequests(t, nc, 1)
	require.NoError(t, nc.Publish(requests[0].Reply, nil))
	require.NoError(t, nc.Drain())
	assert.True(t, nc.IsClosed())
}

func TestDrainSubscriptionsSharesOneDeadline(t *testing.T) {
	nc := natstest.Connect(t, nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	opened, _ := testutil.NewGate(t)
	entered := make(chan struct{}, 2)
	block := func(*nats.Msg) {
		entered <- struct{}{}
		<-opened
	}
	first, second := testutil.Must(nc.Subscribe("work", block)), testutil.Must(nc.Subscribe("work", block))
	for range 5 {
		require.NoError(t, nc.Publish("work", nil))
	}
	require.NoError(t, nc.Flush())
	testutil.Receive(t, entered)
	testutil.Receive(t, entered)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()

	err := nc.DrainSubscriptions(ctx, first, second)
	var drainErr *nats.DrainError
	require.ErrorAs(t, err, &drainErr)
	assert.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, 8, drainErr.Messages)
	assert.Equal(t, nats.ErrBadSubscription, natstest.Connect(t).DrainSubscriptions(t.Context(), first))
}

// Each request is released, by the next call or by the end of the subscription.
func TestDrainWaitsForRequestsPassedToOtherGoroutines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const count = 4
		nc, results := natstest.Connect(t), make(chan error, count)
		sub := testutil.Must(nc.SubscribeSync("work"))
		require.NoError(t, sub.AutoUnsubscribe(count))
		for range count {
			require.NoError(t, nc.PublishRequest("work", nats.NewInbox(), nil))
			request := testutil.Must(sub.NextMsg(time.Hour))
			time.AfterFunc(3*time.Second, func() { results <- request.Respond(nil) })
		}
		require.NoError(t, nc.Drain())
		for range count {
			assert.NoError(t, <-results)
		}
	})
}
