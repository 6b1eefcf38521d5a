package micro_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/micro"
)

func TestRespondWithHeaders(t *testing.T) {
	runWithFakeClock(t, func(f *fixture) {
		f.addEndpoint("echo", micro.HandlerFunc(func(req micro.Request) {
			assert.NoError(f, req.RespondJSON([]string{req.Subject(), req.Headers().Get("Name")}, micro.WithHeaders(req.Headers())))
		}))
		header := nats.Header{"Name": {"first", "second"}}
		response, err := f.client.RequestMsg(&nats.Msg{Subject: "echo", Header: header}, testutil.Timeout)
		require.NoError(f, err)
		assert.Equal(f, header, response.Header)
		assert.JSONEq(f, `["echo", "first"]`, string(response.Data))
	})
}

func TestErrorFromAnotherGoroutineAfterStop(t *testing.T) {
	runWithFakeClock(t, func(f *fixture) {
		requests := make(chan micro.Request, 1)
		f.addEndpoint("later", micro.HandlerFunc(func(req micro.Request) { requests <- req }), nats.Borrow())
		result := f.startCall("later", time.Minute)
		req := <-requests
		require.NoError(f, req.Context().Err(), "the context outlives the handler")
		require.NoError(f, f.Stop())

		require.NoError(f, req.Error("409", "two\r\nlines", []byte("details")))
		assert.Equal(f, &micro.ServiceError{Code: "409", Description: "two  lines", Data: []byte("details")}, <-result)
		f.requireCounts(1, 1)
	})
}

func TestFailedResponsesAreCountedAndReported(t *testing.T) {
	runWithFakeClock(t, func(f *fixture) {
		requests := make(chan micro.Request, 1)
		f.addEndpoint("fail", micro.HandlerFunc(func(req micro.Request) { requests <- req }))
		require.NoError(f, f.client.Publish("fail", nil))
		req := <-requests
		for _, test := range []struct{ actual, expected error }{
			{req.Error("", "description", nil), micro.ErrArgRequired},
			{req.Error("400", "", nil), micro.ErrArgRequired},
			{req.RespondJSON(math.NaN()), micro.ErrMarshalResponse},
			{req.Respond(nil), micro.ErrRespond},
			{req.Respond(nil), nats.ErrMsgNoReply},
		} {
			assert.ErrorIs(f, test.actual, test.expected)
		}
		synctest.Wait()
		assert.Len(f, f.errors, 5)
		f.requireCounts(1, 1)
	})
}

func TestPanicInHandler(t *testing.T) {
	runWithFakeClock(t, func(f *fixture) {
		f.addEndpoint("panic", micro.HandlerFunc(func(req micro.Request) {
			if len(req.Data()) > 0 {
				assert.NoError(f, req.Respond(req.Data()))
			}
			panic("secret")
		}))
		response := f.sendRequest("panic", "")
		assert.Equal(f, nats.Header{micro.ErrorCodeHeader: {"500"}, micro.ErrorHeader: {"internal error"}}, response.Header)
		assert.ErrorContains(f, <-f.errors, "secret")

		var responses []string
		for response, err := range f.client.RequestMany(f.Context(), &nats.Msg{Subject: "panic", Data: []byte("ok")}, nats.ReplyGap(time.Second)) {
			require.NoError(f, err)
			responses = append(responses, string(response.Data))
		}
		assert.Equal(f, []string{"ok"}, responses, "an answered request gets no second response")
		f.requireCounts(2, 2)
		assert.Equal(f, "500:internal error", f.Stats().Endpoints[0].LastError)
	})
}

func TestFullQueueRejectsAtOnce(t *testing.T) {
	runWithFakeClock(t, func(f *fixture) {
		f.addEndpoint("slow", newSlowHandler(time.Minute), nats.Workers(2), nats.Limits(1, -1))
		start := time.Now()
		accepted := []<-chan error{f.startCall("slow", time.Hour), f.startCall("slow", time.Hour), f.startCall("slow", time.Hour)}
		assert.ErrorIs(f, <-f.startCall("slow", time.Hour), &micro.ServiceError{Code: "503"})
		assert.Less(f, time.Since(start), time.Second)
		assert.ErrorIs(f, <-f.errors, nats.ErrSlowConsumer)

		for _, result := range accepted {
			assert.NoError(f, <-result)
		}
		synctest.Wait()
		assert.Equal(f, 2*time.Minute, time.Since(start).Round(time.Second))
		f.requireCounts(4, 1)
		assert.Equal(f, time.Minute, f.Stats().Endpoints[0].AverageProcessingTime)
		f.Reset()
		f.requireCounts(0, 0)
	})
}

func TestOrderBySerializesEachKey(t *testing.T) {
	runWithFakeClock(t, func(f *fixture) {
		require.NoError(f, f.AddEndpoint("slow", newSlowHandler(time.Minute), micro.WithEndpointSubject("slow.*"),
			micro.WithEndpointHandleOptions(nats.Workers(8), nats.OrderBy(nats.BySubject))))
		require.NoError(f, f.serviceConn.Flush())
		start := time.Now()
		first, second, other := f.startCall("slow.a", time.Hour), f.startCall("slow.a", time.Hour), f.startCall("slow.b", time.Hour)
		require.NoError(f, errors.Join(<-first, <-other))
		assert.Equal(f, time.Minute, time.Since(start).Round(time.Second))
		require.NoError(f, <-second)
		assert.Equal(f, 2*time.Minute, time.Since(start).Round(time.Second))
	})
}

type testKey string

func TestContextReachesMiddlewareOnBothEnds(t *testing.T) {
	key := testKey("trace")
	inject := func(ctx context.Context, m *nats.Msg) { m.Header.Set("Trace", fmt.Sprint(ctx.Value(key))) }
	var responseTrace string
	tracing := nats.Middleware{
		Request: func(_ *nats.Conn, next nats.RequestFunc) nats.RequestFunc {
			return func(ctx context.Context, m *nats.Msg) (*nats.Msg, error) {
				inject(ctx, m)
				response, err := next(ctx, m)
				responseTrace = response.Header.Get("Trace")
				return response, err
			}
		},
		Handle: func(_ *nats.Subscription, next nats.HandlerFunc) nats.HandlerFunc {
			return func(ctx context.Context, m *nats.Msg) error {
				return next(context.WithValue(ctx, key, m.Header.Get("Trace")+" handler"), m)
			}
		},
		Publish: func(_ *nats.Conn, next nats.PublishFunc) nats.PublishFunc {
			return func(ctx context.Context, m *nats.Msg) error {
				inject(ctx, m)
				return next(ctx, m)
			}
		},
	}
	runWithFakeClock(t, func(f *fixture) {
		f.addEndpoint("trace", micro.JSONHandler(func(ctx context.Context, _ struct{}) (any, error) { return ctx.Value(key), nil }))
		handlerTrace, err := micro.Call[string](context.WithValue(f.Context(), key, "caller"), f.serviceConn, "trace", nil)
		require.NoError(f, err)
		assert.Equal(f, "caller handler", handlerTrace)
		assert.Equal(f, "caller handler", responseTrace)
	}, nats.Use(tracing))
}
