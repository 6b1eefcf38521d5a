package jetstream_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/jetstream"
	"github.com/mayfly-go/nats/natstest"
)

func TestMain(m *testing.M) {
	if config := os.Getenv(serverConfigVariable); config != "" {
		serve(config)
		return
	}
	goleak.VerifyTestMain(m)
}

// shortAckWait is for tests that let it pass. It leaves a margin for a busy machine.
const shortAckWait = 600 * time.Millisecond

// client is a connection whose asynchronous errors a test can wait for.
type client struct {
	t      *testing.T
	ctx    context.Context
	nc     *nats.Conn
	js     jetstream.JetStream
	errors chan error
}

func connect(t *testing.T, url string, opts ...nats.Option) *client {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 3*testutil.Timeout)
	t.Cleanup(cancel)
	c := &client{t: t, ctx: ctx, errors: make(chan error, 1000)}
	opts = append([]nats.Option{
		nats.ReconnectWait(20 * time.Millisecond), nats.ReconnectJitter(0, 0), nats.Logger(slog.New(slog.DiscardHandler)),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { testutil.TrySend(c.errors, err) }),
	}, opts...)
	c.nc = must(nats.Connect(url, opts...))
	t.Cleanup(c.nc.Close)
	c.js = must(jetstream.New(c.nc))
	return c
}

// fixture is a server with file storage, and a client with the stream JOBS on jobs.>.
type fixture struct {
	*client
	server *natstest.Server
	stream jetstream.Stream
}

func setup(t *testing.T, opts ...natstest.Option) *fixture {
	t.Helper()
	t.Parallel()
	s := natstest.Run(t, append(opts, natstest.JetStream())...)
	c := connect(t, s.URL())
	return &fixture{c, s, must(c.js.CreateStream(c.ctx, jetstream.StreamConfig{Name: "JOBS", Subjects: []string{"jobs.>"}}))}
}

// connectThroughLink returns another client, whose network the test controls.
func (f *fixture) connectThroughLink() (*client, *natstest.Link) {
	link := natstest.NewLink(f.t, f.server.URL())
	return connect(f.t, link.URL()), link
}

// restart restarts the server, and waits until the client has reconnected.
func (f *fixture) restart() {
	f.t.Helper()
	reconnected := f.nc.StatusChanged(nats.CONNECTED)
	require.NoError(f.t, f.server.Restart())
	testutil.Receive(f.t, reconnected)
}

// publishNumbers publishes the numbers from 1 to n.
func (c *client) publishNumbers(n int) {
	c.t.Helper()
	futures := make([]jetstream.PubAckFuture, n)
	for i := range futures {
		futures[i] = must(c.js.PublishAsync("jobs.a", []byte(strconv.Itoa(i+1)), jetstream.WithStallWait(testutil.Timeout)))
	}
	for _, future := range futures {
		_, err := waitForPubAck(c.t, future)
		require.NoError(c.t, err)
	}
}

func (c *client) publishString(subject, data string) uint64 {
	return must(c.js.Publish(c.ctx, subject, []byte(data))).Sequence
}

// createConsumer creates the durable consumer "workers".
func (c *client) createConsumer(cfg jetstream.ConsumerConfig) jetstream.Consumer {
	cfg.Durable = "workers"
	return must(c.js.CreateOrUpdateConsumer(c.ctx, "JOBS", cfg))
}

// waitForInfo waits for a consumer's state on the server, which raises no event.
func (c *client) waitForInfo(consumer jetstream.Consumer, description string, isReached func(*jetstream.ConsumerInfo) bool) {
	c.t.Helper()
	cached := consumer.CachedInfo()
	require.Eventually(c.t, func() bool {
		ctx, cancel := context.WithTimeout(c.ctx, time.Second)
		defer cancel()
		current, err := c.js.Consumer(ctx, cached.Stream, cached.Name)
		return err == nil && isReached(current.CachedInfo())
	}, testutil.Timeout, 5*time.Millisecond, description)
}

func (c *client) waitUntilAcked(consumer jetstream.Consumer) {
	c.t.Helper()
	c.waitForInfo(consumer, "everything acked", func(i *jetstream.ConsumerInfo) bool { return i.NumPending == 0 && i.NumAckPending == 0 })
}

func (c *client) waitForPull(consumer jetstream.Consumer) {
	c.t.Helper()
	c.waitForInfo(consumer, "a waiting pull", func(i *jetstream.ConsumerInfo) bool { return i.NumWaiting > 0 })
}

func (c *client) waitForDeliveries(consumer jetstream.Consumer, n uint64) {
	c.t.Helper()
	c.waitForInfo(consumer, "deliveries", func(i *jetstream.ConsumerInfo) bool { return i.Delivered.Consumer >= n })
	// The server counts a delivery as it queues it. A rejection by the stream
	// leaves by the same queue, so once one is here the deliveries have left too.
	_, err := c.js.Publish(c.ctx, "jobs.fence", nil, jetstream.WithExpectStream("ANOTHER"))
	require.ErrorAs(c.t, err, new(*jetstream.APIError))
}

// captureSubject returns the messages that any client publishes to subject from now on.
func (c *client) captureSubject(subject string) <-chan *nats.Msg {
	msgs := make(chan *nats.Msg, 10_000)
	must(c.nc.ChanSubscribe(subject, msgs))
	require.NoError(c.t, c.nc.Flush())
	return msgs
}

// callRawAPI calls the API without this package.
func (c *client) callRawAPI(endpoint, body string) (response map[string]any) {
	c.t.Helper()
	reply := must(c.nc.Request(jetstream.DefaultAPIPrefix+endpoint, []byte(body), testutil.Timeout))
	require.NoError(c.t, json.Unmarshal(reply.Data, &response))
	require.Nil(c.t, response["error"])
	return response
}

func must[T any](value T, err error) T { return testutil.Must(value, err) }

func waitForPubAck(t *testing.T, future jetstream.PubAckFuture) (*jetstream.PubAck, error) {
	t.Helper()
	select {
	case ack := <-future.Ok():
		return ack, nil
	case err := <-future.Err():
		return nil, err
	case <-time.After(testutil.Timeout):
		require.FailNow(t, "the future was not resolved")
		panic("unreachable")
	}
}

func getStreamSeq(m jetstream.Msg) uint64 { return must(m.Metadata()).Sequence.Stream }

func getDeliveryCount(m jetstream.Msg) uint64 { return must(m.Metadata()).NumDelivered }

// readMethod is one way to read a consumer continuously. It gives each message to
// work and then acks it.
type readMethod struct {
	name  string
	start func(c jetstream.Consumer, work func(jetstream.Msg), opts ...jetstream.PullConsumeOpt) jetstream.ConsumeContext
}

var readMethods = []readMethod{
	{"Consume", func(c jetstream.Consumer, work func(jetstream.Msg), opts ...jetstream.PullConsumeOpt) jetstream.ConsumeContext {
		return must(c.Consume(func(m jetstream.Msg) { work(m); _ = m.Ack() }, opts...))
	}},
	{"Handle", func(c jetstream.Consumer, work func(jetstream.Msg), opts ...jetstream.PullConsumeOpt) jetstream.ConsumeContext {
		handleOpts := []nats.HandleOption{jetstream.MaxExtension(shortAckWait)}
		for _, opt := range opts {
			handleOpts = append(handleOpts, opt)
		}
		return must(c.Handle(func(_ context.Context, m jetstream.Msg) error { work(m); return nil }, handleOpts...))
	}},
	{"Messages", func(c jetstream.Consumer, work func(jetstream.Msg), opts ...jetstream.PullConsumeOpt) jetstream.ConsumeContext {
		l := &iteratorLoop{closed: make(chan struct{}), onError: func(jetstream.ConsumeContext, error) {}}
		var messagesOpts []jetstream.PullMessagesOpt
		for _, opt := range opts {
			if onError, ok := opt.(jetstream.ConsumeErrHandler); ok {
				l.onError = onError
			} else {
				messagesOpts = append(messagesOpts, opt.(jetstream.PullMessagesOpt))
			}
		}
		l.MessagesContext = must(c.Messages(messagesOpts...))
		go l.run(func(m jetstream.Msg) { work(m); _ = m.Ack() })
		return l
	}},
}

// iteratorLoop makes an iterator look like a ConsumeContext.
type iteratorLoop struct {
	jetstream.MessagesContext
	closed  chan struct{}
	onError jetstream.ConsumeErrHandler
}

func (l *iteratorLoop) Closed() <-chan struct{} { return l.closed }

func (l *iteratorLoop) run(work func(jetstream.Msg)) {
	defer close(l.closed)
	for {
		m, err := l.Next()
		if err == nil {
			work(m)
			continue
		}
		if err != jetstream.ErrMsgIteratorClosed {
			l.onError(l, err)
		}
		if errors.Is(err, jetstream.ErrMsgIteratorClosed) {
			return
		}
	}
}

func runForEachMethod(t *testing.T, test func(*testing.T, *fixture, readMethod)) {
	t.Parallel()
	for _, s := range readMethods {
		t.Run(s.name, func(t *testing.T) { test(t, setup(t), s) })
	}
}

// captureMsgs returns a handler that sends each message to the channel.
func captureMsgs() (<-chan jetstream.Msg, func(jetstream.Msg)) {
	got := make(chan jetstream.Msg, 10_000)
	return got, func(m jetstream.Msg) { got <- m }
}

func captureErrors() (<-chan error, jetstream.ConsumeErrHandler) {
	errs := make(chan error, 100)
	return errs, func(_ jetstream.ConsumeContext, err error) { errs <- err }
}

// cutAndReconnect breaks the client's connection, and waits until it has reconnected.
func (c *client) cutAndReconnect(link *natstest.Link) {
	c.t.Helper()
	reconnected := c.nc.StatusChanged(nats.CONNECTED)
	require.NoError(c.t, c.nc.Flush())
	link.Cut()
	testutil.Receive(c.t, reconnected)
	require.NoError(c.t, c.nc.Flush())
}

// receiveError returns the next error of type E that the ErrorHandler gets.
func receiveError[E error](c *client) E {
	c.t.Helper()
	for {
		if err, ok := errors.AsType[E](testutil.Receive(c.t, c.errors)); ok {
			return err
		}
	}
}

// publishRaw publishes a header block that the client would not encode.
func (f *fixture) publishRaw(subject, header, data string) {
	socket := must(new(net.Dialer).DialContext(f.ctx, "tcp", strings.TrimPrefix(f.server.URL(), "nats://")))
	f.t.Cleanup(func() { _ = socket.Close() })
	must(fmt.Fprintf(socket, "CONNECT {\"headers\":true}\r\nHPUB %s %d %d\r\n%s%s\r\n", subject, len(header), len(header+data), header, data))
}
