package natstest_test

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/jetstream"
	"github.com/mayfly-go/nats/natstest"
)

// These tests are not parallel: nats-server's file stores share one goroutine per
// process, which must start and stop in the same synctest bubble.

func TestInProcessRedeliveryBackoff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := natstest.Run(t, natstest.InProcess(), natstest.JetStream())
		js, err := jetstream.New(s.Connect(t, nats.Logger(slog.New(slog.DiscardHandler))))
		require.NoError(t, err)
		stream, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "jobs"})
		require.NoError(t, err)
		consumer, err := stream.CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "worker"})
		require.NoError(t, err)
		_, err = js.Publish(t.Context(), "jobs", nil)
		require.NoError(t, err)

		start, attempts := time.Now(), make(chan time.Duration, 1)
		reader, err := consumer.Handle(func(context.Context, jetstream.Msg) error {
			attempts <- time.Since(start)
			return errors.New("the database is down")
		}, jetstream.RetryBackoff(time.Minute, time.Hour))
		require.NoError(t, err)
		defer reader.Stop()

		for _, expected := range []time.Duration{0, time.Minute, 3 * time.Minute, 7 * time.Minute} {
			require.Equal(t, expected, (<-attempts).Round(time.Second))
		}
	})
}

func TestInProcessReconnectAfterRestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := natstest.Run(t, natstest.InProcess(), natstest.JetStream())
		require.Nil(t, s.NATS().Addr(), "listening address")
		nc := s.Connect(t, nats.Logger(slog.New(slog.DiscardHandler)))
		js, err := jetstream.New(nc)
		require.NoError(t, err)
		kv, err := js.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "config"})
		require.NoError(t, err)
		_, err = kv.PutString(t.Context(), "color", "blue")
		require.NoError(t, err)

		s.Stop()
		time.Sleep(time.Minute)
		require.True(t, nc.IsReconnecting())
		connected := nc.StatusChanged(nats.CONNECTED)
		require.NoError(t, s.Restart())
		<-connected

		entry, err := kv.Get(t.Context(), "color")
		require.NoError(t, err)
		require.Equal(t, "blue", string(entry.Value()))
	})
}

func TestInProcessLameDuckStopsServer(t *testing.T) {
	s := natstest.Run(t, natstest.InProcess())
	s.LameDuck()
	_, err := s.InProcessConn()
	require.Error(t, err)
}
