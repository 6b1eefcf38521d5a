package otelnats_test

import (
	"context"
	"fmt"
	"log"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/natstest"
	"github.com/mayfly-go/nats/otelnats"
)

func Example() {
	server, err := natstest.Start()
	check(err)
	defer server.Close()
	spans := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))

	nc, err := nats.Connect(server.URL(), otelnats.Instrument(
		otelnats.WithTracerProvider(provider),
		otelnats.WithSubjects("orders.*"),
	))
	check(err)

	_, err = nc.Handle("orders.*", func(ctx context.Context, m *nats.Msg) error {
		// Passing ctx on keeps the reply in the request's trace.
		return m.RespondWithContext(ctx, []byte("accepted"))
	})
	check(err)
	_, err = nc.Request("orders.1042", nil, 10*time.Second)
	check(err)
	check(nc.Drain())

	for _, span := range spans.Started() {
		fmt.Printf("%s: %s\n", span.SpanKind(), span.Name())
	}
	// Output:
	// client: request orders.*
	// consumer: process orders.*
	// producer: publish
}

func ExampleExtract() {
	m := nats.NewMsg("orders.1042") // as NextMsg would return it
	m.Header.Set("Traceparent", "00-0123456789abcdef0123456789abcdef-0123456789abcdef-01")

	ctx := otelnats.Extract(context.Background(), m.Header)

	fmt.Println(trace.SpanContextFromContext(ctx).TraceID())
	// Output: 0123456789abcdef0123456789abcdef
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
