package otelnats

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/natstest"
)

func TestInstrumentPropagatesTraceToHandler(t *testing.T) {
	tel := newTelemetry(t)
	nc := natstest.Run(t).Connect(t, tel.option)
	inHandler := make(chan trace.SpanContext, 1)
	testutil.Must(nc.Handle("orders.*", func(ctx context.Context, _ *nats.Msg) error {
		inHandler <- trace.SpanContextFromContext(ctx)
		return nil
	}, nats.Queue("billing"), nats.Borrow()))

	ctx, caller := tel.tracers.Tracer("test").Start(t.Context(), "caller")
	require.NoError(t, nc.PublishMsgWithContext(ctx, &nats.Msg{Subject: "orders.7", Data: []byte("abc")}))
	require.NoError(t, nc.Drain())

	producer, consumer := tel.findSpan("publish"), tel.findSpan("process orders.*")
	assert.Equal(t, trace.SpanKindProducer, producer.SpanKind)
	assert.Equal(t, caller.SpanContext(), producer.Parent)
	assert.Subset(t, attributesToMap(producer.Attributes), map[string]any{
		"messaging.operation.type":   "send",
		"messaging.destination.name": "orders.7",
		"server.address":             "127.0.0.1",
	})
	assert.Equal(t, trace.SpanKindConsumer, consumer.SpanKind)
	assert.Equal(t, producer.SpanContext.WithRemote(true), consumer.Parent)
	require.Len(t, consumer.Links, 1)
	assert.Equal(t, consumer.Parent, consumer.Links[0].SpanContext)
	assert.Equal(t, consumer.SpanContext, testutil.Receive(t, inHandler))
	assert.Equal(t, map[string]any{
		"messaging.system":               "nats",
		"messaging.operation.name":       "process",
		"messaging.operation.type":       "process",
		"messaging.destination.name":     "orders.7",
		"messaging.destination.template": "orders.*",
		"messaging.consumer.group.name":  "billing",
		"messaging.message.body.size":    int64(3),
	}, attributesToMap(consumer.Attributes))
}

func TestRequestSpanIsParentOfProcessSpan(t *testing.T) {
	tel := newTelemetry(t, WithSubjects("echo"))
	nc := natstest.Connect(t, tel.option)
	testutil.Must(nc.Subscribe("echo", func(m *nats.Msg) { assert.NoError(t, m.Respond(m.Data)) }))

	assert.Equal(t, "hi", string(testutil.Must(nc.Request("echo", []byte("hi"), testutil.Timeout)).Data))
	require.NoError(t, nc.Drain())

	request := tel.findSpan("request echo")
	assert.Equal(t, trace.SpanKindClient, request.SpanKind)
	assert.Equal(t, request.SpanContext.SpanID(), tel.findSpan("process echo").Parent.SpanID())
	assert.Equal(t, true, attributesToMap(tel.findSpan("publish").Attributes)["messaging.destination.temporary"])
}

func TestInstrumentRecordsAndReturnsCallErrors(t *testing.T) {
	s := natstest.Run(t, func(o *server.Options) {
		o.Users = []*server.User{{Username: "u", Password: "p", Permissions: &server.Permissions{
			Publish: &server.SubjectPermission{Deny: []string{"secret"}},
		}}}
	})
	request := func(subject string, timeout time.Duration) func(*nats.Conn) error {
		return func(nc *nats.Conn) error {
			testutil.Must(nc.SubscribeSync("silent"))
			_, err := nc.Request(subject, nil, timeout)
			return err
		}
	}
	for errorType, call := range map[string]func(*nats.Conn) error{
		"no_responders":        request("nobody", testutil.Timeout),
		"permission_violation": request("secret", testutil.Timeout),
		"timeout":              request("silent", time.Millisecond),
		"bad_subject":          func(nc *nats.Conn) error { return nc.Publish("a b", nil) },
		"max_payload":          func(nc *nats.Conn) error { return nc.Publish("a", make([]byte, nc.MaxPayload()+1)) },
		"connection_closed":    func(nc *nats.Conn) error { nc.Close(); return nc.Publish("a", nil) },
	} {
		t.Run(errorType, func(t *testing.T) {
			tel, login := newTelemetry(t), nats.UserInfo("u", "p")
			expected := call(s.Connect(t, login, discardLogs))
			require.Error(t, expected)
			assert.Equal(t, expected, call(s.Connect(t, login, discardLogs, tel.option)))

			spans := tel.spans.GetSpans()
			require.Len(t, spans, 1)
			assert.Equal(t, codes.Error, spans[0].Status.Code)
			assert.Equal(t, errorType, attributesToMap(spans[0].Attributes)["error.type"])
			assert.Equal(t, errorType, tel.collectSinglePoint("messaging.client.sent.messages").attrs["error.type"])
		})
	}
}

func TestInstrumentRecordsAndReportsHandlerErrors(t *testing.T) {
	handlerErr := errors.New("boom")
	for errorType, handler := range map[string]nats.HandlerFunc{
		"*errors.errorString": func(context.Context, *nats.Msg) error { return handlerErr },
		"panic":               func(context.Context, *nats.Msg) error { panic(handlerErr) },
	} {
		t.Run(errorType, func(t *testing.T) {
			tel, reported := newTelemetry(t), make(chan error, 1)
			nc := natstest.Connect(t, tel.option, discardLogs,
				nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { reported <- err }))
			testutil.Must(nc.Handle("work", handler))
			require.NoError(t, nc.Publish("work", nil))

			require.ErrorIs(t, testutil.Receive(t, reported), handlerErr)
			span := tel.findSpan("process work")
			assert.Equal(t, codes.Error, span.Status.Code)
			require.Len(t, span.Events, 1)
			assert.Contains(t, attributesToMap(span.Events[0].Attributes)["exception.message"], "boom")
			assert.Equal(t, errorType, tel.collectSinglePoint("messaging.process.duration").attrs["error.type"])
		})
	}
}
