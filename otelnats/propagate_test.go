package otelnats

import (
	"fmt"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/natstest"
)

const (
	remoteTraceID     = "0123456789abcdef0123456789abcdef"
	remoteTraceparent = "00-" + remoteTraceID + "-0123456789abcdef-01"
)

func TestPublishInjectsHeadersIntoCopy(t *testing.T) {
	tel := newTelemetry(t)
	nc := natstest.Connect(t, tel.option)
	sub := testutil.Must(nc.SubscribeSync("a"))
	m := &nats.Msg{Subject: "a", Header: nats.Header{"Traceparent": {remoteTraceparent}, "TraceState": {"old=1"}, "Id": {"7"}}}
	before := m.Clone()

	ctx, _ := tel.tracers.Tracer("test").Start(t.Context(), "caller")
	require.NoError(t, nc.PublishMsgWithContext(ctx, m))

	sent, actual := tel.findSpan("publish").SpanContext, testutil.Must(sub.NextMsg(testutil.Timeout))
	assert.Equal(t, nats.Header{"traceparent": {fmt.Sprintf("00-%s-%s-01", sent.TraceID(), sent.SpanID())}, "Id": {"7"}}, actual.Header)
	assert.NotEqual(t, remoteTraceID, sent.TraceID().String())
	assert.Equal(t, sent.WithRemote(true), trace.SpanContextFromContext(Extract(t.Context(), actual.Header)))
	assert.Equal(t, before, m)
}

func TestPublishContinuesTraceOfForwardedMessage(t *testing.T) {
	tel := newTelemetry(t)
	nc := natstest.Connect(t, tel.option)
	require.NoError(t, nc.PublishMsg(&nats.Msg{Subject: "a", Header: nats.Header{"traceparent": {remoteTraceparent}}}))
	assert.Equal(t, remoteTraceID, tel.findSpan("publish").SpanContext.TraceID().String())
}

func TestSubscribeExtractsHeadersCaseInsensitively(t *testing.T) {
	s := natstest.Run(t)
	for _, name := range []string{"traceparent", "Traceparent", "TRACEPARENT"} {
		tel := newTelemetry(t)
		nc, plain := s.Connect(t, tel.option), s.Connect(t)
		testutil.Must(nc.Subscribe("a", func(*nats.Msg) {}))
		require.NoError(t, nc.Flush())
		require.NoError(t, plain.PublishMsg(&nats.Msg{Subject: "a", Header: nats.Header{name: {remoteTraceparent}}}))
		require.NoError(t, plain.Flush())
		require.NoError(t, nc.Drain())
		assert.Equal(t, remoteTraceID, tel.findSpan("process a").Parent.TraceID().String(), name)
	}
}

func TestExtractWithoutValidTraceparent(t *testing.T) {
	for _, header := range []nats.Header{nil, {"traceparent": {}}, {"traceparent": {"nonsense"}}} {
		assert.False(t, trace.SpanContextFromContext(Extract(t.Context(), header)).IsValid())
	}
}

func TestWithPropagator(t *testing.T) {
	onlyBaggage := WithPropagator(propagation.Baggage{})
	nc := natstest.Connect(t, newTelemetry(t, onlyBaggage).option)
	sub := testutil.Must(nc.SubscribeSync("a"))
	ctx := baggage.ContextWithBaggage(t.Context(), testutil.Must(baggage.Parse("tenant=7")))
	require.NoError(t, nc.PublishMsgWithContext(ctx, &nats.Msg{Subject: "a"}))

	actual := testutil.Must(sub.NextMsg(testutil.Timeout))
	assert.Equal(t, nats.Header{"baggage": {"tenant=7"}}, actual.Header)
	assert.Equal(t, "tenant=7", baggage.FromContext(Extract(t.Context(), actual.Header, onlyBaggage)).String())
}

func TestPublishOmitsHeadersThatServerWouldReject(t *testing.T) {
	const size = 1000
	for name, limit := range map[string]natstest.Option{
		"no header support":   func(o *server.Options) { o.NoHeaderSupport = true },
		"max_payload reached": func(o *server.Options) { o.MaxPayload = size },
	} {
		t.Run(name, func(t *testing.T) {
			tel := newTelemetry(t)
			nc := natstest.Run(t, limit).Connect(t, tel.option)
			sub := testutil.Must(nc.SubscribeSync("a"))
			require.NoError(t, nc.Publish("a", make([]byte, size)))

			actual := testutil.Must(sub.NextMsg(testutil.Timeout))
			assert.Len(t, actual.Data, size)
			assert.Empty(t, actual.Header)
			assert.Len(t, tel.spans.GetSpans(), 1)
		})
	}
}
