package micro_test

import (
	"context"
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/micro"
)

func TestControlSubject(t *testing.T) {
	for _, test := range []struct {
		verb              micro.Verb
		name, id, subject string
		err               error
	}{
		{micro.PingVerb, "", "", "$SRV.PING", nil},
		{micro.StatsVerb, "orders", "", "$SRV.STATS.orders", nil},
		{micro.InfoVerb, "orders", "7", "$SRV.INFO.orders.7", nil},
		{micro.InfoVerb, "", "7", "", micro.ErrServiceNameRequired},
		{micro.InfoVerb, "a.b", "", "", micro.ErrConfigValidation},
		{micro.InfoVerb, "orders", "*", "", micro.ErrConfigValidation},
		{3, "", "", "", micro.ErrVerbNotSupported},
	} {
		subject, err := micro.ControlSubject(test.verb, test.name, test.id)
		assert.ErrorIs(t, err, test.err)
		assert.Equal(t, test.subject, subject)
	}
}

func TestControlResponses(t *testing.T) {
	runWithFakeClock(t, func(f *fixture) {
		require.NoError(f, f.Stop())
		service, err := micro.AddService(f.client, micro.Config{
			Name: "orders", Version: "1.2.3", Description: "takes orders", QueueGroup: "workers",
			Endpoint:     &micro.EndpointConfig{Subject: "create", Handler: newSlowHandler(time.Second)},
			StatsHandler: func(e *micro.Endpoint) any { return []string{e.Name, e.Subject} },
		})
		require.NoError(f, err)
		time.Sleep(time.Until(time.Date(2000, 1, 1, 0, 1, 0, 0, time.UTC)))
		service.Reset()
		f.sendRequest("create", "")
		f.sendRequest("create", "")
		time.Sleep(time.Second)

		id := service.Info().ID
		for verb, fields := range map[string]string{
			"PING": `"type": "io.nats.micro.v1.ping_response"`,
			"INFO": `"type": "io.nats.micro.v1.info_response", "description": "takes orders",
				"endpoints": [{"name": "default", "subject": "create", "queue_group": "workers", "metadata": null}]`,
			"STATS": `"type": "io.nats.micro.v1.stats_response", "started": "2000-01-01T00:01:00Z",
				"endpoints": [{"name": "default", "subject": "create", "queue_group": "workers", "num_requests": 2, "num_errors": 0,
				"last_error": "", "processing_time": 2000000000, "average_processing_time": 1000000000, "data": ["default", "create"]}]`,
		} {
			expected := fmt.Sprintf(`{"name": "orders", "id": %q, "version": "1.2.3", "metadata": {}, %s}`, id, fields)
			for _, scope := range []string{"", ".orders", ".orders." + id} {
				assert.JSONEq(f, expected, string(f.sendRequest("$SRV."+verb+scope, "").Data))
			}
		}
	})
}

func TestStatsHandlerWithUnencodableResult(t *testing.T) {
	runWithFakeClock(t, func(f *fixture) {
		service, err := micro.AddService(f.client, micro.Config{
			Name: "orders", Version: "1.0.0", Endpoint: &micro.EndpointConfig{Handler: echoHandler},
			StatsHandler: func(*micro.Endpoint) any { return math.NaN() },
			ErrorHandler: func(_ micro.Service, err *micro.NATSError) { f.errors <- err },
		})
		require.NoError(f, err)
		assert.Nil(f, service.Stats().Endpoints[0].Data)
		assert.ErrorIs(f, <-f.errors, micro.ErrMarshalResponse)
	})
}

func TestDiscover(t *testing.T) {
	runWithFakeClock(t, func(f *fixture) {
		var expected []micro.Info
		for range 3 {
			service, err := micro.AddService(f.serviceConn, micro.Config{
				Name: "orders", Version: "1.0.0", Metadata: map[string]string{"region": "eu"},
				Endpoint: &micro.EndpointConfig{Handler: echoHandler},
			})
			require.NoError(f, err)
			expected = append(expected, service.Info())
		}
		require.NoError(f, f.serviceConn.Flush())

		instances, err := micro.Discover(f.Context(), f.client, "orders")
		require.NoError(f, err)
		assert.ElementsMatch(f, expected, instances)
		all, err := micro.Discover(f.Context(), f.client, "")
		require.NoError(f, err)
		assert.Equal(f, slices.Concat(instances, []micro.Info{f.Info()}), all)

		absent, err := micro.Discover(f.Context(), f.client, "absent")
		assert.NoError(f, err)
		assert.Empty(f, absent)

		_, err = f.client.Subscribe("$SRV.INFO.orders", func(m *nats.Msg) { assert.NoError(f, m.Respond([]byte("{}"))) })
		require.NoError(f, err)
		valid, err := micro.Discover(f.Context(), f.client, "orders")
		assert.ErrorContains(f, err, "expected a response of type")
		assert.Equal(f, instances, valid)
	})
}

func TestDiscoverOfAbsentServiceWithWildcardSubscriber(t *testing.T) {
	runWithFakeClock(t, func(f *fixture) {
		_, err := f.client.SubscribeSync(">")
		require.NoError(f, err)
		instances, err := micro.Discover(f.Context(), f.client, "absent")
		assert.NoError(f, err)
		assert.Empty(f, instances)
	})
}

func TestCallWithDistantDeadlineAndMultilineError(t *testing.T) {
	runWithFakeClock(t, func(f *fixture) {
		failure := &micro.ServiceError{Code: "409", Description: " first line\nsecond line "}
		require.NoError(f, f.AddEndpoint("fail", micro.JSONHandler(func(context.Context, int) (int, error) { return 0, failure })))
		require.NoError(f, f.serviceConn.Flush())
		ctx, cancel := context.WithDeadline(f.Context(), time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC))
		defer cancel()
		_, err := micro.Call[int](ctx, f.client, "fail", 1)
		assert.ErrorIs(f, err, failure)
	})
}
