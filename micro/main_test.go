package micro_test

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/micro"
	"github.com/mayfly-go/nats/natstest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var discardLog = nats.Logger(slog.New(slog.DiscardHandler))

var echoHandler = micro.HandlerFunc(func(req micro.Request) { _ = req.Respond(req.Data()) })

// fixture is a service called "test", and a client on another connection.
type fixture struct {
	*testing.T
	micro.Service
	serviceConn, client *nats.Conn
	errors              chan *micro.NATSError // from ErrorHandler
	done                chan struct{}         // closed by DoneHandler
}

func newFixture(t *testing.T, s *natstest.Server, opts ...nats.Option) *fixture {
	f := &fixture{
		T: t, serviceConn: s.Connect(t, append(opts, discardLog)...), client: s.Connect(t, discardLog),
		errors: make(chan *micro.NATSError, 100), done: make(chan struct{}),
	}
	var err error
	f.Service, err = micro.AddService(f.serviceConn, micro.Config{
		Name: "test", Version: "1.0.0",
		ErrorHandler: func(_ micro.Service, err *micro.NATSError) { f.errors <- err },
		DoneHandler:  func(micro.Service) { close(f.done) },
	})
	require.NoError(t, err)
	return f
}

// runWithFakeClock runs test in a synctest bubble, in which time.Sleep takes no
// real time and synctest.Wait waits until every message has been delivered.
func runWithFakeClock(t *testing.T, test func(*fixture), opts ...nats.Option) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) { test(newFixture(t, natstest.Run(t, natstest.InProcess()), opts...)) })
}

func (f *fixture) addEndpoint(name string, handler micro.Handler, opts ...nats.HandleOption) {
	f.Helper()
	require.NoError(f, f.AddEndpoint(name, handler, micro.WithEndpointHandleOptions(opts...)))
	require.NoError(f, f.serviceConn.Flush())
}

func (f *fixture) sendRequest(subject, data string) *nats.Msg {
	f.Helper()
	response, err := f.client.Request(subject, []byte(data), testutil.Timeout)
	require.NoError(f, err)
	return response
}

// startCall calls subject with a timeout, and returns once the request has gone
// as far as it can. It must run in a synctest bubble.
func (f *fixture) startCall(subject string, timeout time.Duration) <-chan error {
	result := make(chan error, 1)
	go func() {
		ctx, cancel := context.WithTimeout(f.Context(), timeout)
		defer cancel()
		_, err := micro.Call[struct{}](ctx, f.client, subject, struct{}{})
		result <- err
	}()
	time.Sleep(time.Millisecond) // Timers in the connections' writers expire meanwhile.
	synctest.Wait()
	return result
}

// requireCounts checks the statistics of the first endpoint.
func (f *fixture) requireCounts(requestCount, errorCount int) {
	f.Helper()
	stats := f.Stats().Endpoints[0]
	require.Equal(f, requestCount, stats.NumRequests, "NumRequests")
	require.Equal(f, errorCount, stats.NumErrors, "NumErrors")
}

// newActionHandler returns a JSON handler without a body that runs action.
func newActionHandler(action func(context.Context) error) micro.Handler {
	return micro.JSONHandler(func(ctx context.Context, _ struct{}) (struct{}, error) { return struct{}{}, action(ctx) })
}

// newSlowHandler returns a JSON handler without a body that succeeds after duration.
func newSlowHandler(duration time.Duration) micro.Handler {
	return newActionHandler(func(context.Context) error {
		time.Sleep(duration)
		return nil
	})
}

func getErrorCode(response *nats.Msg) string { return response.Header.Get(micro.ErrorCodeHeader) }
