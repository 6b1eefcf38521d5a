package micro_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/micro"
)

func TestDeadlineCountsFromArrival(t *testing.T) {
	runWithFakeClock(t, func(f *fixture) {
		var remaining []time.Duration
		f.addEndpoint("slow", newActionHandler(func(ctx context.Context) error {
			deadline, _ := ctx.Deadline()
			remaining = append(remaining, time.Until(deadline).Round(time.Second))
			time.Sleep(time.Minute)
			return nil
		}))
		first, expired, last := f.startCall("slow", time.Hour), f.startCall("slow", time.Second), f.startCall("slow", time.Hour)
		assert.ErrorIs(f, <-expired, context.DeadlineExceeded)
		require.NoError(f, errors.Join(<-first, <-last))
		assert.Equal(f, []time.Duration{time.Hour, 59 * time.Minute}, remaining)
		f.requireCounts(3, 1)
		assert.True(f, strings.HasPrefix(f.Stats().Endpoints[0].LastError, "504:"))
	})
}

func TestTimeoutHeaderValues(t *testing.T) {
	runWithFakeClock(t, func(f *fixture) {
		f.addEndpoint("echo", echoHandler)
		for value, expected := range map[string]string{"1.5s": "", "2562047h": "", "0s": "504", "-1s": "504", "30": "400", "9999999h": "400"} {
			response, err := f.client.RequestMsg(&nats.Msg{Subject: "echo", Header: nats.Header{micro.TimeoutHeader: {value}}}, testutil.Timeout)
			require.NoError(f, err)
			assert.Equal(f, expected, getErrorCode(response), value)
		}
	})
}

func TestContextHandlerMergesContexts(t *testing.T) {
	addValue := nats.Middleware{Handle: func(_ *nats.Subscription, next nats.HandlerFunc) nats.HandlerFunc {
		return func(ctx context.Context, m *nats.Msg) error {
			return next(context.WithValue(ctx, testKey("trace"), 1), m)
		}
	}}
	runWithFakeClock(t, func(f *fixture) {
		base, cancel := context.WithCancelCause(context.WithValue(f.Context(), testKey("application"), 2))
		var ctx context.Context
		var req micro.Request
		f.addEndpoint("keep", micro.ContextHandler(base, func(c context.Context, r micro.Request) { ctx, req = c, r }))

		result := f.startCall("keep", time.Minute)
		assert.Equal(f, []any{1, 2}, []any{ctx.Value(testKey("trace")), ctx.Value(testKey("application"))})
		<-ctx.Done()
		assert.Equal(f, context.DeadlineExceeded, ctx.Err())
		assert.ErrorIs(f, <-result, context.DeadlineExceeded)

		result = f.startCall("keep", time.Minute)
		require.NoError(f, req.Respond(nil))
		require.NoError(f, <-result)
		<-ctx.Done()
		assert.Equal(f, context.Canceled, ctx.Err(), "the response releases the deadline's timer")

		require.NoError(f, f.client.Publish("keep", nil))
		require.NoError(f, f.client.Flush())
		require.NoError(f, f.Stop())
		require.NoError(f, ctx.Err(), "without a deadline, only base ends the context")
		cancel(errors.ErrUnsupported)
		assert.Equal(f, errors.ErrUnsupported, context.Cause(ctx))
	}, nats.Use(addValue))
}
