package main

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/jetstream"
	"github.com/mayfly-go/nats/micro"
	"github.com/mayfly-go/nats/natstest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var discardLogger = slog.New(slog.DiscardHandler)

func TestRun(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(&out, discardLogger))
	results, trace, _ := strings.Cut(out.String(), "request orders.create\n")
	assert.Equal(t, `order 1: accepted, 700 cents
shipped order 1 with the note "a gift"
order 2: service error 404: unknown item
order 3: accepted, 175000 cents
dead letter: out of stock
`, results)
	assert.Regexp(t, `(?ms)^  process orders.create$.*^    publish jobs.shipping$.*^      process JOBS$`, trace)
}

// deployment is a server with the service's resources, and tea at 350 cents.
type deployment struct {
	*testing.T
	server *natstest.Server
	js     jetstream.JetStream
}

// runWithFakeClock runs test in a synctest bubble, where sleeping takes no real time.
func runWithFakeClock(t *testing.T, test func(deployment)) {
	synctest.Test(t, func(t *testing.T) {
		server := natstest.Run(t, natstest.InProcess(), natstest.JetStream())
		js, err := jetstream.New(server.Connect(t))
		require.NoError(t, err)
		require.NoError(t, createResources(t.Context(), js))
		require.NoError(t, setPrice(t.Context(), js, "tea", 350))
		test(deployment{t, server, js})
	})
}

func (d deployment) startInstance(ship shipFunc) *service {
	s, nc := &service{ship: ship}, d.server.Connect(d, nats.Logger(discardLogger))
	require.NoError(d, s.start(d.Context(), nc))
	require.NoError(d, nc.Flush())
	return s
}

func (d deployment) createOrder(order Order) (Job, error) {
	return micro.Call[Job](d.Context(), d.js.Conn(), "orders.create", order)
}

func (d deployment) countMessages(name string) int {
	stream, err := d.js.Stream(d.Context(), name)
	require.NoError(d, err)
	return int(stream.CachedInfo().State.Msgs)
}

func TestCreateOrder(t *testing.T) {
	runWithFakeClock(t, func(d deployment) {
		shipped := make(chan string, 10)
		d.startInstance(func(_ context.Context, job Job, attachment []byte) error {
			shipped <- job.ID + ":" + string(attachment)
			return nil
		})
		_, err := d.createOrder(Order{ID: "1", Item: "tea", Quantity: -1})
		assert.ErrorIs(d, err, errInvalidOrder)
		_, err = d.createOrder(Order{ID: "1", Item: "tea", Quantity: 1, Attachment: []byte("first")})
		require.NoError(d, err)
		_, err = d.createOrder(Order{ID: "1", Item: "tea", Quantity: 1, Attachment: []byte("second")})
		assert.ErrorIs(d, err, errDuplicateID)

		require.NoError(d, setPrice(d.Context(), d.js, "tea", 400))
		time.Sleep(time.Second)
		job, err := d.createOrder(Order{ID: "2", Item: "tea", Quantity: 3})
		require.NoError(d, err)
		assert.Equal(d, 1200, job.TotalCents)
		assert.Equal(d, []string{"1:first", "2:"}, []string{<-shipped, <-shipped})
	})
}

func TestFailingJobIsRetriedThenDeadLettered(t *testing.T) {
	runWithFakeClock(t, func(d deployment) {
		attempts := make(chan struct{}, 100)
		d.startInstance(func(context.Context, Job, []byte) error {
			attempts <- struct{}{}
			return errors.New("the warehouse is unreachable")
		})
		_, err := d.createOrder(Order{ID: "1", Item: "tea", Quantity: 1})
		require.NoError(d, err)
		time.Sleep(10 * time.Minute)
		assert.Len(d, attempts, 10)
		assert.Equal(d, 1, d.countMessages("FAILED"))
		assert.Zero(d, d.countMessages("JOBS"))
	})
}

func TestDrainFinishesJobInProgress(t *testing.T) {
	runWithFakeClock(t, func(d deployment) {
		started := make(chan struct{})
		s := d.startInstance(func(ctx context.Context, _ Job, _ []byte) error {
			close(started)
			time.Sleep(5 * time.Second)
			return ctx.Err()
		})
		_, err := d.createOrder(Order{ID: "1", Item: "tea", Quantity: 1})
		require.NoError(d, err)
		<-started
		require.NoError(d, s.js.Conn().Drain())
		time.Sleep(time.Second) // The server removes an acked job asynchronously.
		assert.Zero(d, d.countMessages("JOBS"))
	})
}

// reportCounter counts the records that a slog handler writes to it.
type reportCounter chan struct{}

func (c reportCounter) Write(record []byte) (int, error) {
	c <- struct{}{}
	return len(record), nil
}

func TestOneInstanceReportsAtATime(t *testing.T) {
	runWithFakeClock(t, func(d deployment) {
		startReporter := func() (reports reportCounter, stop func()) {
			ctx, cancel := context.WithCancel(d.Context())
			s, reports, result := d.startInstance(nil), make(reportCounter, 100), make(chan error)
			go func() { result <- s.reportAsLeader(ctx, slog.New(slog.NewTextHandler(reports, nil))) }()
			time.Sleep(150 * time.Second)
			return reports, func() {
				cancel()
				assert.ErrorIs(d, <-result, context.Canceled)
			}
		}
		first, stopFirst := startReporter()
		assert.Len(d, first, 3)
		second, stopSecond := startReporter()
		defer stopSecond()
		assert.Empty(d, second)

		stopFirst()
		time.Sleep(time.Second)
		assert.Len(d, second, 1, "the released lease passes on before it expires")
	})
}
