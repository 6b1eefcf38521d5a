// Orders is an order-processing service, which is in service.go: typed RPC, a
// durable work queue with a dead letter, a price cache, a leader lease and
// attachments.
//
// This file runs it on an embedded server, places three orders, shuts down, and
// prints the first order's trace.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"strings"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/jetstream"
	"github.com/mayfly-go/nats/micro"
	"github.com/mayfly-go/nats/natstest"
	"github.com/mayfly-go/nats/otelnats"
)

func main() {
	if err := run(os.Stdout, slog.Default()); err != nil {
		log.Fatal(err)
	}
}

func run(out io.Writer, logger *slog.Logger) error {
	// A deployed service uses signal.NotifyContext, and an exporter for its spans.
	ctx, shutDown := context.WithTimeout(context.Background(), time.Minute)
	defer shutDown()
	spans := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))

	server, err := natstest.Start(natstest.JetStream())
	if err != nil {
		return err
	}
	defer server.Close()
	nc, err := nats.Connect(server.URL(), nats.Logger(logger), otelnats.Instrument(
		otelnats.WithTracerProvider(provider),
		otelnats.WithSubjects("orders.create", "jobs.shipping", "$O.attachments.>", "$JS.API.>"),
	))
	if err != nil {
		return err
	}
	defer nc.Close()
	js, err := jetstream.New(nc)
	if err != nil {
		return err
	}
	if err := createResources(ctx, js); err != nil {
		return err
	}
	if err := setPrice(ctx, js, "tea", 350); err != nil {
		return err
	}

	shipments := make(chan string, 1)
	s := &service{ship: func(_ context.Context, job Job, attachment []byte) error {
		if job.Quantity > 100 {
			return jetstream.Permanent(errors.New("out of stock"))
		}
		shipments <- fmt.Sprintf("shipped order %s with the note %q", job.ID, attachment)
		return nil
	}}
	if err := s.start(ctx, nc); err != nil {
		return err
	}
	leaderResult := make(chan error, 1)
	go func() { leaderResult <- s.reportAsLeader(ctx, logger) }()

	orderCtx, root := provider.Tracer("orders").Start(ctx, "checkout")
	placeOrder(orderCtx, out, nc, Order{ID: "1", Item: "tea", Quantity: 2, Attachment: []byte("a gift")})
	root.End()
	select {
	case shipment := <-shipments:
		fmt.Fprintln(out, shipment)
	case <-ctx.Done():
		return ctx.Err()
	}
	placeOrder(ctx, out, nc, Order{ID: "2", Item: "coffee", Quantity: 1})
	placeOrder(ctx, out, nc, Order{ID: "3", Item: "tea", Quantity: 500})
	if err := printDeadLetter(ctx, out, js); err != nil {
		return err
	}

	// Shutdown: release the lease, then finish the requests and jobs in progress.
	shutDown()
	if err := <-leaderResult; !errors.Is(err, context.Canceled) {
		return err
	}
	if err := nc.Drain(); err != nil {
		return err
	}
	printTrace(out, spans.Started(), root.SpanContext().SpanID(), 0)
	return nil
}

func setPrice(ctx context.Context, js jetstream.JetStream, item string, cents int) error {
	prices, err := js.KeyValue(ctx, "prices")
	if err != nil {
		return err
	}
	_, err = prices.PutString(ctx, item, fmt.Sprint(cents))
	return err
}

func placeOrder(ctx context.Context, out io.Writer, nc *nats.Conn, order Order) {
	if job, err := micro.Call[Job](ctx, nc, "orders.create", order); err != nil {
		fmt.Fprintf(out, "order %s: %v\n", order.ID, err)
	} else {
		fmt.Fprintf(out, "order %s: accepted, %d cents\n", job.ID, job.TotalCents)
	}
}

// printDeadLetter waits for the first job that failed permanently.
func printDeadLetter(ctx context.Context, out io.Writer, js jetstream.JetStream) error {
	failed, err := js.OrderedConsumer(ctx, "FAILED", jetstream.OrderedConsumerConfig{})
	if err != nil {
		return err
	}
	m, err := failed.Next(jetstream.FetchContext(ctx))
	if err != nil {
		return err
	}
	fmt.Fprintln(out, "dead letter:", m.Headers().Get(jetstream.DeadLetterErrorHeader))
	return nil
}

// printTrace prints the spans under parent as a tree.
func printTrace(out io.Writer, spans []sdktrace.ReadWriteSpan, parent trace.SpanID, depth int) {
	for _, span := range spans {
		if span.Parent().SpanID() == parent {
			fmt.Fprintf(out, "%s%s\n", strings.Repeat("  ", depth), span.Name())
			printTrace(out, spans, span.SpanContext().SpanID(), depth+1)
		}
	}
}
