package main

import (
	"context"
	"encoding/json"
	"testing"

	natsgo "github.com/nats-io/nats.go"
	natsgomicro "github.com/nats-io/nats.go/micro"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/micro"
	"github.com/mayfly-go/nats/natstest"
)

var errNegativeInput = &micro.ServiceError{Code: "400", Description: "negative input", Data: []byte("details")}

// serviceClients are a connection of each library to one server.
type serviceClients struct {
	natsgo *natsgo.Conn
	mayfly *nats.Conn
}

// startDoublingServices starts the same service, which doubles a number, with each
// library. Each is named after its library, and serves NAME.double.
func startDoublingServices(t *testing.T) serviceClients {
	s := natstest.Run(t)
	natsgoConn, err := natsgo.Connect(s.URL())
	require.NoError(t, err)
	t.Cleanup(natsgoConn.Close)
	mayflyConn, metadata := s.Connect(t), map[string]string{"region": "eu"}

	mayflyService, err := micro.AddService(mayflyConn, micro.Config{Name: "mayfly", Version: "1.2.3", Description: "doubles", Metadata: metadata})
	require.NoError(t, err)
	require.NoError(t, mayflyService.AddGroup("mayfly").AddEndpoint("double", micro.JSONHandler(func(_ context.Context, number int) (int, error) {
		if number < 0 {
			return 0, errNegativeInput
		}
		return 2 * number, nil
	}), micro.WithEndpointMetadata(metadata)))

	natsgoService, err := natsgomicro.AddService(natsgoConn, natsgomicro.Config{Name: "natsgo", Version: "1.2.3", Description: "doubles", Metadata: metadata})
	require.NoError(t, err)
	require.NoError(t, natsgoService.AddGroup("natsgo").AddEndpoint("double", natsgomicro.HandlerFunc(func(req natsgomicro.Request) {
		var number int
		assert.NoError(t, json.Unmarshal(req.Data(), &number))
		if number < 0 {
			assert.NoError(t, req.Error(errNegativeInput.Code, errNegativeInput.Description, errNegativeInput.Data))
		} else {
			assert.NoError(t, req.RespondJSON(2*number))
		}
	}), natsgomicro.WithEndpointMetadata(metadata)))

	require.NoError(t, mayflyConn.Flush())
	require.NoError(t, natsgoConn.Flush())
	return serviceClients{natsgoConn, mayflyConn}
}

// requestControl sends verb to the Mayfly service from nats.go, and decodes the
// response as that library's type T, which must have every field.
func requestControl[T any](t *testing.T, nc *natsgo.Conn, verb natsgomicro.Verb, id string) T {
	subject, err := natsgomicro.ControlSubject(verb, "mayfly", id)
	require.NoError(t, err)
	response, err := nc.Request(subject, nil, testutil.Timeout)
	require.NoError(t, err)
	var decoded T
	require.NoError(t, json.Unmarshal(response.Data, &decoded))
	encoded, err := json.Marshal(decoded)
	require.NoError(t, err)
	assert.JSONEq(t, string(encoded), string(response.Data))
	return decoded
}

func TestMicroNatsgoClientWithMayflyService(t *testing.T) {
	t.Parallel()
	nc := startDoublingServices(t).natsgo
	for _, body := range []string{"21", "-1"} {
		expected, err := nc.Request("natsgo.double", []byte(body), testutil.Timeout)
		require.NoError(t, err)
		actual, err := nc.Request("mayfly.double", []byte(body), testutil.Timeout)
		require.NoError(t, err)
		assert.Equal(t, expected.Header, actual.Header)
		assert.Equal(t, expected.Data, actual.Data)
	}

	ping := requestControl[natsgomicro.Ping](t, nc, natsgomicro.PingVerb, "")
	assert.Equal(t, natsgomicro.PingResponseType, ping.Type)
	metadata := map[string]string{"region": "eu"}
	assert.Equal(t, natsgomicro.Info{
		ServiceIdentity: natsgomicro.ServiceIdentity{Name: "mayfly", ID: ping.ID, Version: "1.2.3", Metadata: metadata},
		Type:            natsgomicro.InfoResponseType, Description: "doubles",
		Endpoints: []natsgomicro.EndpointInfo{{Name: "double", Subject: "mayfly.double", QueueGroup: "q", Metadata: metadata}},
	}, requestControl[natsgomicro.Info](t, nc, natsgomicro.InfoVerb, ping.ID))

	stats := requestControl[natsgomicro.Stats](t, nc, natsgomicro.StatsVerb, ping.ID)
	assert.Equal(t, natsgomicro.StatsResponseType, stats.Type)
	require.Len(t, stats.Endpoints, 1)
	assert.Equal(t, 2, stats.Endpoints[0].NumRequests)
	assert.Equal(t, 1, stats.Endpoints[0].NumErrors)
	assert.Equal(t, "400:negative input", stats.Endpoints[0].LastError)
}

func TestMicroMayflyClientWithNatsgoService(t *testing.T) {
	t.Parallel()
	nc := startDoublingServices(t).mayfly
	ctx, cancel := context.WithTimeout(t.Context(), testutil.Timeout)
	defer cancel()
	doubled, err := micro.Call[int](ctx, nc, "natsgo.double", 21)
	require.NoError(t, err)
	assert.Equal(t, 42, doubled)
	_, err = micro.Call[int](ctx, nc, "natsgo.double", -1)
	assert.Equal(t, errNegativeInput, err)

	instances, err := micro.Discover(ctx, nc, "natsgo")
	require.NoError(t, err)
	require.Len(t, instances, 1)
	metadata := map[string]string{"region": "eu"}
	assert.NotEmpty(t, instances[0].ID)
	assert.Equal(t, micro.Info{
		ServiceIdentity: micro.ServiceIdentity{Name: "natsgo", ID: instances[0].ID, Version: "1.2.3", Metadata: metadata},
		Type:            micro.InfoResponseType, Description: "doubles",
		Endpoints: []micro.EndpointInfo{{Name: "double", Subject: "natsgo.double", QueueGroup: "q", Metadata: metadata}},
	}, instances[0])
}
