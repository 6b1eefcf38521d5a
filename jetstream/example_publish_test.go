package jetstream_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/jetstream"
	"github.com/mayfly-go/nats/natstest"
)

// startOrdersStream runs an embedded server with the stream ORDERS.
func startOrdersStream() (js jetstream.JetStream, stream jetstream.Stream, stop func()) {
	ctx := context.Background()
	server := testutil.Must(natstest.Start(natstest.JetStream(), natstest.InProcess()))
	nc := testutil.Must(nats.Connect("", nats.InProcessServer(server)))

	js, err := jetstream.New(nc)
	if err != nil {
		log.Fatal(err)
	}
	stream, err = js.CreateOrUpdateStream(ctx, jetstream.StreamConfig{
		Name:               "ORDERS",
		Subjects:           []string{"orders.>"},
		AllowAtomicPublish: true,
		AllowMsgSchedules:  true,
	})
	if err != nil {
		log.Fatal(err)
	}
	return js, stream, func() {
		nc.Close()
		server.Close()
	}
}

func ExamplePublisher_publish() {
	ctx := context.Background()
	js, _, stop := startOrdersStream()
	defer stop()

	for range 2 {
		ack, err := js.Publish(ctx, "orders.created", []byte("tea"), jetstream.WithMsgID("order-1"))
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(ack.Stream, ack.Sequence, ack.Duplicate)
	}
	// Output:
	// ORDERS 1 false
	// ORDERS 1 true
}

func ExamplePublisher_async() {
	js, _, stop := startOrdersStream()
	defer stop()

	future, err := js.PublishAsync("orders.created", []byte("tea"), jetstream.WithMsgID("order-1"))
	if err != nil {
		log.Fatal(err)
	}
	select {
	case ack := <-future.Ok():
		fmt.Println("stored as", ack.Sequence)
	case err := <-future.Err():
		fmt.Println("publish future.Msg() again:", err)
	}
	// Output: stored as 1
}

func ExamplePublisher_atomic() {
	ctx := context.Background()
	js, _, stop := startOrdersStream()
	defer stop()

	ack, err := js.PublishAtomic(ctx,
		&nats.Msg{Subject: "orders.created", Data: []byte("tea")},
		&nats.Msg{Subject: "orders.paid", Data: []byte("tea")},
	)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("last sequence", ack.Sequence)
	// Output: last sequence 2
}

func ExampleWithScheduleAt() {
	ctx := context.Background()
	js, stream, stop := startOrdersStream()
	defer stop()
	dueTime := time.Now()

	_, err := js.Publish(ctx, "orders.schedule.1042", []byte("remind the customer"),
		jetstream.WithScheduleAt(dueTime), jetstream.WithScheduleTarget("orders.reminders"))
	if err != nil {
		log.Fatal(err)
	}

	consumer := testutil.Must(stream.CreateConsumer(ctx, jetstream.ConsumerConfig{FilterSubject: "orders.reminders"}))
	fmt.Println(string(testutil.Must(consumer.Next()).Data()))
	// Output: remind the customer
}
