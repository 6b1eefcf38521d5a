package nats_test

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/natstest"
)

func collectErrors() (<-chan error, nats.Option) {
	errs := make(chan error, 1024)
	return errs, nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { testutil.TrySend(errs, err) })
}

func TestChanSubscribeEndsWhenApplicationClosesChannel(t *testing.T) {
	errs, option := collectErrors()
	nc, ch := natstest.Connect(t, option), make(chan *nats.Msg, 1)
	sub := testutil.Must(nc.ChanSubscribe("data", ch))
	closed := sub.StatusChanged(nats.SubscriptionClosed)
	close(ch)
	require.NoError(t, nc.Publish("data", nil))
	testutil.Receive(t, closed)
	testutil.WaitUntil(t, "the cause is reported", func() bool { return errors.Is(testutil.Receive(t, errs), nats.ErrBadSubscription) })
	assert.EqualValues(t, 1, sub.Stats().Dropped)
	assert.NoError(t, nc.Flush())
}

// blockedWriter blocks every write until the channel is closed.
type blockedWriter <-chan struct{}

func (w blockedWriter) Write(p []byte) (int, error) {
	<-w
	return len(p), nil
}

func TestBlockedLoggerBlocksNoHandlerAndNotClose(t *testing.T) {
	opened, _ := testutil.NewGate(t)
	nc := natstest.Connect(t, nats.Logger(slog.New(slog.NewTextHandler(blockedWriter(opened), nil))))
	handled := make(chan struct{}, 2)
	testutil.Must(nc.Subscribe("data", func(*nats.Msg) {
		handled <- struct{}{}
		panic("logged")
	}))
	testutil.Must(nc.SubscribeSync("data")) // Close logs its pending messages.
	for range 2 {
		require.NoError(t, nc.Publish("data", nil))
		testutil.Receive(t, handled)
	}
	testutil.Receive(t, testutil.RunAsync(func() bool {
		nc.Close()
		return true
	}))
}

func TestNextMsgWithContextPrefersCancellationToUnsubscribe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nc := natstest.Connect(t)
		for range 50 {
			sub := testutil.Must(nc.SubscribeSync("data"))
			ctx, cancel := context.WithCancel(t.Context())
			result := testutil.RunAsync(func() error { return testutil.ErrorOf(sub.NextMsgWithContext(ctx)) })
			synctest.Wait()
			cancel()
			require.NoError(t, sub.Unsubscribe())
			require.Equal(t, context.Canceled, <-result)
		}
	})
}

func TestEndedStateTakesPrecedenceOverArgumentErrors(t *testing.T) {
	nc := natstest.Connect(t)
	sub := testutil.Must(nc.Subscribe("data", func(*nats.Msg) {}))
	assert.Equal(t, nats.ErrSyncSubRequired, testutil.ErrorOf(sub.NextMsgWithContext(t.Context())))
	require.NoError(t, sub.Unsubscribe())
	assert.Equal(t, nats.ErrBadSubscription, testutil.ErrorOf(sub.NextMsgWithContext(t.Context())))
	assert.Equal(t, nats.ErrBadSubscription, testutil.ErrorOf(sub.NextMsg(0)))
	nc.Close()
	assert.Equal(t, nats.ErrConnectionClosed, testutil.ErrorOf(nc.Subscribe("data", nil)))
	assert.Equal(t, nats.ErrConnectionClosed, testutil.ErrorOf(nc.ChanSubscribe("data", nil)))
	assert.Equal(t, nats.ErrConnectionClosed, testutil.ErrorOf(nc.Handle("data", nil)))
}

func TestOptionsAcceptNegativeMaxPingsOutAndRejectBadInboxPrefix(t *testing.T) {
	assert.Equal(t, nats.DefaultMaxPingOut, natstest.Connect(t, nats.MaxPingsOutstanding(-1)).Opts.MaxPingsOut)
	for _, prefix := range []string{"", "a.*", "a.>", "a.", "a b"} {
		assert.ErrorIs(t, nats.CustomInboxPrefix(prefix)(new(nats.Options)), nats.ErrInvalidArg, "prefix %q", prefix)
	}
}

func TestErrorHandlerGetsCredentialFailureOnReconnect(t *testing.T) {
	srv := natstest.Run(t)
	errs, option := collectErrors()
	var isMissing atomic.Bool
	var attemptCount atomic.Int32
	getJWT := func() (string, error) {
		if isMissing.Load() {
			attemptCount.Add(1)
			return "", os.ErrNotExist
		}
		return "jwt", nil
	}
	nc := srv.Connect(t, option, nats.ReconnectWait(time.Millisecond), nats.ReconnectJitter(0, 0),
		nats.UserJWT(getJWT, func([]byte) ([]byte, error) { return nil, nil }))
	isMissing.Store(true)
	require.NoError(t, nc.ForceReconnect())
	assert.ErrorIs(t, testutil.Receive(t, errs), os.ErrNotExist)
	testutil.WaitUntil(t, "it retries", func() bool { return attemptCount.Load() >= 100 })
	assert.Less(t, len(errs), 10)
}

// refusingDialer is a network on which nothing listens.
type refusingDialer struct{}

func (refusingDialer) Dial(network, _ string) (net.Conn, error) {
	return nil, &net.OpError{Op: "dial", Net: network, Err: syscall.ECONNREFUSED}
}

func TestErrorHandlerGetsLongOutageWithoutFlood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		errs, option := collectErrors()
		nc := testutil.Must(nats.Connect("nats://server.invalid", option, nats.RetryOnFailedConnect(true),
			nats.SetCustomDialer(refusingDialer{}), nats.SkipHostLookup()))
		defer nc.Close()
		time.Sleep(5 * time.Second)
		assert.Empty(t, errs, "a server restart is not an error")
		time.Sleep(time.Hour)
		assert.InDelta(t, 15, len(errs), 3)
		assert.ErrorIs(t, <-errs, syscall.ECONNREFUSED)
	})
}

func TestOnErrorReplacesErrorHandlerForOneSubscription(t *testing.T) {
	connErrs, option := collectErrors()
	nc, subErrs := natstest.Connect(t, option), make(chan error, 1)
	sub := testutil.Must(nc.Handle("data", func(context.Context, *nats.Msg) error { return os.ErrInvalid },
		nats.OnError(func(err error) { subErrs <- err })))
	require.NoError(t, nc.Publish("data", nil))
	assert.Equal(t, os.ErrInvalid, testutil.Receive(t, subErrs))
	sub.ReportError(os.ErrClosed)
	assert.Equal(t, os.ErrClosed, testutil.Receive(t, subErrs))
	assert.Empty(t, connErrs)
}

func TestArrivalTimeIncludesTimeInQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nc, ages := natstest.Connect(t), make(chan time.Duration, 2)
		testutil.Must(nc.Handle("data", func(ctx context.Context, _ *nats.Msg) error {
			arrivedAt, ok := nats.ArrivalTime(ctx)
			assert.True(t, ok)
			ages <- time.Since(arrivedAt)
			time.Sleep(time.Second)
			return nil
		}, nats.RecordArrival()))
		for range 2 {
			require.NoError(t, nc.Publish("data", nil))
		}
		assert.Equal(t, []time.Duration{0, time.Second}, []time.Duration{<-ages, <-ages})
		require.NoError(t, nc.Drain())
		_, ok := nats.ArrivalTime(t.Context())
		assert.False(t, ok)
	})
}

func TestStatusChangedToleratesClosedChannel(t *testing.T) {
	nc, link, _ := connectThroughLink(t)
	removed := nc.StatusChanged()
	close(removed)
	nc.RemoveStatusListener(removed)
	close(nc.StatusChanged())
	open := nc.StatusChanged(nats.RECONNECTING)
	link.Cut()
	assert.Equal(t, nats.RECONNECTING, testutil.Receive(t, open))
	testutil.Receive(t, nc.reconnected)
}
