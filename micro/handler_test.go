package micro_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/micro"
	"github.com/mayfly-go/nats/natstest"
)

type operands struct{ A, B int }

var addHandler = micro.JSONHandler(func(_ context.Context, in *operands) (int, error) { return in.A + in.B, nil })

func TestCallFromManyGoroutines(t *testing.T) {
	t.Parallel()
	f := newFixture(t, natstest.Run(t))
	f.addEndpoint("add", addHandler, nats.Workers(4))
	ctx, cancel := context.WithTimeout(t.Context(), testutil.Timeout)
	defer cancel()
	var group sync.WaitGroup
	for a := range 16 {
		group.Go(func() {
			for b := range 50 {
				sum, err := micro.Call[int](ctx, f.client, "add", operands{a * 1000, b})
				assert.NoError(t, err)
				assert.Equal(t, a*1000+b, sum)
			}
		})
	}
	group.Wait()
	f.requireCounts(16*50, 0)
}

func TestJSONHandlerRejectsUndecodableBody(t *testing.T) {
	runWithFakeClock(t, func(f *fixture) {
		f.addEndpoint("add", addHandler)
		bodies := []string{"", " null\n", "{", `{"A": "1"}`, `{} {}`, `{"A": ` + strings.Repeat("9", 900_000) + "}"}
		for _, body := range bodies {
			response := f.sendRequest("add", body)
			assert.Equal(f, "400", getErrorCode(response), "%.20s", body)
			assert.Less(f, response.Size(), 500)
		}
		f.requireCounts(len(bodies), len(bodies))
		assert.Empty(f, f.errors)

		f.addEndpoint("empty", newSlowHandler(0))
		assert.Equal(f, "{}", string(f.sendRequest("empty", "").Data))
	})
}

func TestJSONHandlerErrors(t *testing.T) {
	runWithFakeClock(t, func(f *fixture) {
		notFound := &micro.ServiceError{Code: "404", Description: "not found", Data: []byte(`{"id":7}`)}
		internal := &micro.ServiceError{Code: "500", Description: "internal error"}
		private, oversized := errors.New("password=secret"), make([]byte, f.client.MaxPayload())
		for name, test := range map[string]struct {
			result             any
			err                error
			expected, reported error
		}{
			"wrapped":        {err: fmt.Errorf("loading: %w", notFound), expected: notFound},
			"empty":          {err: &micro.ServiceError{}, expected: &micro.ServiceError{Code: "500", Description: "no description"}},
			"private":        {err: private, expected: internal, reported: private},
			"unencodable":    {result: math.NaN(), expected: internal, reported: micro.ErrMarshalResponse},
			"oversized":      {result: oversized, expected: internal, reported: nats.ErrMaxPayload},
			"oversizedError": {err: &micro.ServiceError{Data: oversized}, expected: internal, reported: nats.ErrMaxPayload},
		} {
			f.addEndpoint(name, micro.JSONHandler(func(context.Context, struct{}) (any, error) { return test.result, test.err }))
			err := <-f.startCall(name, time.Minute)
			assert.Equal(f, test.expected, err, name)
			assert.ErrorIs(f, err, test.expected, name)
			if test.reported != nil {
				reported := <-f.errors
				assert.ErrorIs(f, reported, test.reported, name)
				assert.ErrorIs(f, reported, &micro.NATSError{Subject: name, Description: reported.Description})
			}
			assert.Empty(f, f.errors, name)
		}
		for _, stats := range f.Stats().Endpoints {
			assert.Equal(f, 1, stats.NumErrors, stats.Name)
		}
		assert.NotContains(f, string(f.sendRequest("$SRV.STATS", "").Data), "secret")
		assert.NotErrorIs(f, notFound, &micro.ServiceError{Code: "404", Description: "other"})
	})
}

func TestJSONHandlerWithoutReplySubject(t *testing.T) {
	runWithFakeClock(t, func(f *fixture) {
		f.addEndpoint("add", addHandler)
		require.NoError(f, f.client.Publish("add", []byte("{}")))
		require.NoError(f, f.client.Publish("add", []byte("{")))
		f.sendRequest("add", "{}")
		f.requireCounts(3, 1)
		synctest.Wait()
		assert.Empty(f, f.errors)
	})
}

func TestJSONHandlerBehindAsynchronousWrapper(t *testing.T) {
	runWithFakeClock(t, func(f *fixture) {
		type wrappedRequest struct{ micro.Request }
		handler := newActionHandler(func(ctx context.Context) error {
			time.Sleep(time.Second)
			return errors.Join(errors.ErrUnsupported, ctx.Err())
		})
		f.addEndpoint("wrapped", micro.HandlerFunc(func(req micro.Request) { go handler.Handle(wrappedRequest{req}) }))
		assert.ErrorIs(f, <-f.startCall("wrapped", time.Minute), &micro.ServiceError{Code: "500"})
		assert.Equal(f, errors.ErrUnsupported.Error(), (<-f.errors).Description)
		f.requireCounts(1, 1)
	})
}

func TestErrorsGoToConnectionWithoutErrorHandler(t *testing.T) {
	t.Parallel()
	reported := make(chan error, 1)
	nc := natstest.Connect(t, nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { reported <- err }))
	_, err := micro.AddService(nc, micro.Config{Name: "test", Version: "1.0.0", Endpoint: &micro.EndpointConfig{
		Handler: newActionHandler(func(context.Context) error { return errors.ErrUnsupported }),
	}})
	require.NoError(t, err)
	_, err = micro.Call[struct{}](t.Context(), nc, "default", nil)
	assert.EqualError(t, err, "service error 500: internal error")
	assert.Equal(t, errors.ErrUnsupported, <-reported)
}

func TestCallEncodingErrors(t *testing.T) {
	runWithFakeClock(t, func(f *fixture) {
		f.addEndpoint("echo", echoHandler)
		_, err := micro.Call[int](f.Context(), f.client, "echo", math.NaN())
		assert.ErrorContains(f, err, `encoding the request to "echo"`)
		partial, err := micro.Call[operands](f.Context(), f.client, "echo", map[string]any{"A": 1, "B": "text"})
		assert.ErrorContains(f, err, `decoding the response from "echo"`)
		assert.Zero(f, partial)
	})
}
