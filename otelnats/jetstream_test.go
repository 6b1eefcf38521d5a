package otelnats

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/jetstream"
	"github.com/mayfly-go/nats/micro"
	"github.com/mayfly-go/nats/natstest"
)

// streamFixture is an instrumented connection, with the stream ORDERS on orders.>.
type streamFixture struct {
	*telemetry
	nc     *nats.Conn
	js     jetstream.JetStream
	stream jetstream.Stream
}

func newStreamFixture(t *testing.T, maxMsgSize int32, opts ...natstest.Option) *streamFixture {
	tel := newTelemetry(t, WithSubjects("orders.*"))
	nc := natstest.Run(t, append(opts, natstest.JetStream())...).Connect(t, tel.option, discardLogs)
	js := testutil.Must(jetstream.New(nc))
	stream := testutil.Must(js.CreateStream(t.Context(), jetstream.StreamConfig{
		Name: "ORDERS", Subjects: []string{"orders.>"}, MaxMsgSize: maxMsgSize, AllowAtomicPublish: true,
	}))
	tel.spans.Reset()
	return &streamFixture{tel, nc, js, stream}
}

// streamPublishers are the ways to store a message. Each returns the stream's error.
var streamPublishers = map[string]func(context.Context, jetstream.JetStream, *nats.Msg) error{
	"sync": func(ctx context.Context, js jetstream.JetStream, m *nats.Msg) error {
		return testutil.ErrorOf(js.PublishMsg(ctx, m))
	},
	"atomic": func(ctx context.Context, js jetstream.JetStream, m *nats.Msg) error {
		return testutil.ErrorOf(js.PublishAtomic(ctx, m))
	},
	"async": func(ctx context.Context, js jetstream.JetStream, m *nats.Msg) error {
		future, err := js.PublishMsgAsyncWithContext(ctx, m)
		if err != nil {
			return err
		}
		select {
		case <-future.Ok():
		case err = <-future.Err():
		}
		return err
	},
}

func (f *streamFixture) createConsumer(cfg jetstream.ConsumerConfig) jetstream.Consumer {
	return testutil.Must(f.stream.CreateConsumer(f.t.Context(), cfg))
}

func TestTraceFromServiceCallToConsumer(t *testing.T) {
	for name, publish := range streamPublishers {
		t.Run(name, func(t *testing.T) {
			f := newStreamFixture(t, 0)
			inHandler := make(chan trace.SpanContext, 1)
			consumer := f.createConsumer(jetstream.ConsumerConfig{Durable: "shipping"})
			testutil.Must(consumer.Handle(func(ctx context.Context, _ jetstream.Msg) error {
				inHandler <- trace.SpanContextFromContext(ctx)
				return nil
			}))
			testutil.Must(micro.AddService(f.nc, micro.Config{Name: "shop", Version: "1.0.0", Endpoint: &micro.EndpointConfig{
				Subject: "shop.order",
				Handler: micro.JSONHandler(func(ctx context.Context, id int) (int, error) {
					return id, publish(ctx, f.js, nats.NewMsg("orders.1"))
				}),
			}}))
			f.spans.Reset()

			ctx, caller := f.tracers.Tracer("test").Start(t.Context(), "caller")
			require.Equal(t, 7, testutil.Must(micro.Call[int](ctx, f.nc, "shop.order", 7)))
			handlerSpan := testutil.Receive(t, inHandler)
			require.NoError(t, f.nc.Drain())

			parent := caller.SpanContext()
			for _, name := range []string{"request", "process shop.order", "publish orders.*", "process ORDERS"} {
				span := f.findSpan(name)
				require.Equal(t, parent.WithRemote(false), span.Parent.WithRemote(false), name)
				require.Equal(t, codes.Unset, span.Status.Code, name)
				parent = span.SpanContext
			}
			assert.Equal(t, parent, handlerSpan)
			stored := map[string]any{"nats.stream.name": "ORDERS", "nats.stream.sequence": int64(1)}
			assert.Subset(t, attributesToMap(f.findSpan("publish orders.*").Attributes), stored)
			stored["messaging.consumer.group.name"], stored["nats.delivery.count"] = "shipping", int64(1)
			assert.Subset(t, attributesToMap(f.findSpan("process ORDERS").Attributes), stored)
		})
	}
}

func TestConsumerMetrics(t *testing.T) {
	f := newStreamFixture(t, 0)
	for _, data := range append([]string{"transient", "permanent"}, make([]string, 18)...) {
		testutil.Must(f.js.Publish(t.Context(), "orders.new", []byte(data)))
	}
	consumer := f.createConsumer(jetstream.ConsumerConfig{Durable: "shipping", FilterSubject: "orders.new"})
	started := make(chan struct{}, 1)
	opened, open := testutil.NewGate(t)
	reader := testutil.Must(consumer.Handle(func(_ context.Context, m jetstream.Msg) error {
		testutil.TrySend(started, struct{}{})
		<-opened
		switch data := string(m.Data()); {
		case data == "permanent":
			return jetstream.Permanent(errors.New(data))
		case data == "transient" && testutil.Must(m.Metadata()).NumDelivered == 1:
			return errors.New(data)
		}
		return nil
	}, jetstream.PullMaxMessages(1), jetstream.RetryBackoff(time.Millisecond, time.Millisecond), jetstream.DeadLetter("orders.dead.1")))

	testutil.Receive(t, started)
	pending := f.collectSinglePoint("nats.consumer.pending.messages")
	assert.EqualValues(t, 19, pending.value)
	assert.Subset(t, pending.attrs, map[string]any{"nats.stream.name": "ORDERS", "messaging.consumer.group.name": "shipping"})
	open()
	testutil.WaitUntil(t, "every message is finished", func() bool { s := reader.Stats(); return s.Acked+s.DeadLettered == 20 })
	reader.Drain()
	testutil.WaitUntil(t, "the reader is no longer tracked", func() bool { return len(f.collect()["nats.consumer.pending.messages"]) == 0 })

	for name, expected := range map[string]float64{
		"nats.consumer.acked": 19, "nats.consumer.nakked": 1, "nats.consumer.redelivered": 1,
		"nats.consumer.terminated": 1, "nats.consumer.dead_lettered": 1, "messaging.client.consumed.messages": 21,
	} {
		assert.Equal(t, expected, f.collectSinglePoint(name).value, name)
	}
	original, deadLetter := testutil.Must(f.stream.GetMsg(t.Context(), 2)), testutil.Must(f.stream.GetMsg(t.Context(), 21))
	getTraceID := func(m *jetstream.RawStreamMsg) trace.TraceID {
		return trace.SpanContextFromContext(Extract(t.Context(), m.Header)).TraceID()
	}
	assert.True(t, getTraceID(original).IsValid())
	assert.Equal(t, getTraceID(original), getTraceID(deadLetter))
}

func TestConsumeHasProcessSpans(t *testing.T) {
	f := newStreamFixture(t, 0)
	for range 20 {
		testutil.Must(f.js.Publish(t.Context(), "orders.new", nil))
	}
	consumer := f.createConsumer(jetstream.ConsumerConfig{FilterSubject: "orders.new"})
	f.spans.Reset()
	reader := testutil.Must(consumer.Consume(func(m jetstream.Msg) { assert.NoError(t, m.Ack()) }, jetstream.StopAfter(20)))
	testutil.Receive(t, reader.Closed())

	assert.Len(t, f.spans.GetSpans(), 20)
	assert.NotContains(t, attributesToMap(f.findSpan("process orders.*").Attributes), "messaging.consumer.group.name")
	assert.EqualValues(t, 20, f.collectSinglePoint("messaging.process.duration").value)
	assert.EqualValues(t, 20, f.collectSinglePoint("nats.consumer.acked").value)
}

func TestStreamPublishRejected(t *testing.T) {
	for name, publish := range streamPublishers {
		t.Run(name, func(t *testing.T) {
			f := newStreamFixture(t, 0)
			require.Error(t, publish(t.Context(), f.js, &nats.Msg{Subject: "orders.1", Header: nats.Header{jetstream.ExpectedLastSeqHeader: {"9"}}}))
			require.NoError(t, f.nc.Drain())

			require.Len(t, f.spans.GetSpans(), 1)
			span := f.findSpan("publish orders.*")
			assert.Equal(t, trace.SpanKindProducer, span.SpanKind)
			assert.Equal(t, codes.Error, span.Status.Code)
			assert.Equal(t, "10071", attributesToMap(span.Attributes)["error.type"])
		})
	}
}

func TestTraceHeadersWithinMaxMsgSize(t *testing.T) {
	const maxMsgSize = 256
	f := newStreamFixture(t, maxMsgSize)
	var futures []jetstream.PubAckFuture
	for i := range 100 {
		data := make([]byte, maxMsgSize-i%4*40)
		testutil.Must(f.js.Publish(t.Context(), "orders.sync", data))
		futures = append(futures, testutil.Must(f.js.PublishAsync("orders.async", data)))
	}
	testutil.Receive(t, f.js.PublishAsyncComplete())
	var lastSequence uint64
	for i, future := range futures {
		require.Empty(t, future.Err(), "publish %d", i)
		sequence := (<-future.Ok()).Sequence
		require.Greater(t, sequence, lastSequence)
		lastSequence = sequence
		isTraced := testutil.Must(f.stream.GetMsg(t.Context(), sequence)).Header.Get("traceparent") != ""
		require.Equal(t, i%4 == 3, isTraced, "publish %d", i) // The header takes 82 bytes.
	}
	for _, span := range f.spans.GetSpans() {
		require.NotEqual(t, codes.Error, span.Status.Code)
	}
}

func TestTraceHeadersWithinMaxValueSize(t *testing.T) {
	f := newStreamFixture(t, 0)
	kv := testutil.Must(f.js.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "b", MaxValueSize: 64}))
	testutil.Must(kv.PutString(t.Context(), "k", "four"))
	require.Equal(t, "four", string(testutil.Must(kv.Get(t.Context(), "k")).Value()))
	require.NoError(t, kv.Delete(t.Context(), "k"))
}

func TestTraceHeadersWithinMaxPayload(t *testing.T) {
	const maxPayload = 4096
	f := newStreamFixture(t, 0, func(o *server.Options) { o.MaxPayload = maxPayload })
	for name, publish := range streamPublishers {
		size := maxPayload
		if name == "atomic" {
			size -= 100 // for the batch headers
		}
		require.NoError(t, publish(t.Context(), f.js, &nats.Msg{Subject: "orders.1", Data: make([]byte, size)}), name)
	}
}

func TestTraceHeadersOnObjectChunks(t *testing.T) {
	const maxPayload, maxMsgSize = 8192, 2048
	f := newStreamFixture(t, 0, func(o *server.Options) { o.MaxPayload = maxPayload })
	store := testutil.Must(f.js.CreateObjectStore(t.Context(), jetstream.ObjectStoreConfig{Bucket: "b"}))
	data := bytes.Repeat([]byte("0123456789"), 10_000)
	requireRoundTrip := func(chunkSize uint32) {
		t.Helper()
		meta := jetstream.ObjectMeta{Name: "o", Opts: &jetstream.ObjectMetaOptions{ChunkSize: chunkSize}}
		require.NoError(t, testutil.ErrorOf(store.Put(t.Context(), meta, bytes.NewReader(data))))
		require.Equal(t, data, testutil.Must(store.GetBytes(t.Context(), "o")))
	}
	requireRoundTrip(0)
	requireRoundTrip(maxPayload)

	cfg := testutil.Must(f.js.Stream(t.Context(), "OBJ_b")).CachedInfo().Config
	cfg.MaxMsgSize = maxMsgSize
	testutil.Must(f.js.UpdateStream(t.Context(), cfg))
	requireRoundTrip(maxMsgSize - 64) // Each chunk's ID fits, and its trace header does not.
}

func TestServerAddressIsHostName(t *testing.T) {
	tel := newTelemetry(t)
	nc := testutil.Must(nats.Connect(strings.Replace(natstest.Run(t).URL(), "127.0.0.1", "localhost", 1), tel.option))
	defer nc.Close()
	require.NoError(t, nc.Publish("a", nil))
	assert.Subset(t, attributesToMap(tel.findSpan("publish").Attributes), map[string]any{"server.address": "localhost", "network.peer.address": "127.0.0.1"})
}

func TestServiceErrorAndControlSubjects(t *testing.T) {
	tel := newTelemetry(t, WithSubjects("orders.*"))
	nc := natstest.Connect(t, tel.option)
	service := testutil.Must(micro.AddService(nc, micro.Config{Name: "shop", Version: "1.0.0", Endpoint: &micro.EndpointConfig{
		Subject: "orders.get",
		Handler: micro.JSONHandler(func(context.Context, int) (int, error) {
			return 0, &micro.ServiceError{Code: "404", Description: "no such order"}
		}),
	}}))
	require.Error(t, testutil.ErrorOf(micro.Call[int](t.Context(), nc, "orders.get", 1)))

	span := tel.findSpan("request orders.*")
	assert.Equal(t, codes.Error, span.Status.Code)
	assert.Equal(t, "404", attributesToMap(span.Attributes)["error.type"])
	points := tel.collect()["nats.subscription.pending.messages"]
	require.NotEmpty(t, points)
	for _, p := range points {
		name, _ := p.attrs["messaging.destination.name"].(string)
		assert.NotContains(t, name, service.Info().ID)
	}
}
