package jetstream_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/jetstream"
	"github.com/mayfly-go/nats/natstest"
)

// connectToEmbedded connects to a server of its own.
func connectToEmbedded() (nc *nats.Conn, stop func()) {
	server := must(natstest.Start(natstest.JetStream()))
	nc = must(nats.Connect(server.URL()))
	return nc, func() {
		nc.Close()
		server.Close()
	}
}

// createOrders creates the stream ORDERS with some messages, and a consumer of it.
func createOrders(orders ...string) (js jetstream.JetStream, consumer jetstream.Consumer, stop func()) {
	ctx := context.Background()
	nc, stop := connectToEmbedded()
	js = must(jetstream.New(nc))
	stream := must(js.CreateStream(ctx, jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}}))
	for _, order := range orders {
		must(js.Publish(ctx, "orders.ada", []byte(order)))
	}
	return js, must(stream.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: "shipping"})), stop
}

func shipOrder(_ context.Context, order []byte) error {
	_, err := fmt.Printf("shipped %s\n", order)
	return err
}

func Example() {
	ctx := context.Background()
	nc, stop := connectToEmbedded()
	defer stop()

	js, err := jetstream.New(nc)
	if err != nil {
		log.Fatal(err)
	}
	stream, err := js.CreateOrUpdateStream(ctx, jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}})
	if err != nil {
		log.Fatal(err)
	}
	consumer, err := stream.CreateOrUpdateConsumer(ctx, jetstream.ConsumerConfig{Durable: "shipping"})
	if err != nil {
		log.Fatal(err)
	}
	ack, err := js.Publish(ctx, "orders.ada", []byte("tea"), jetstream.WithMsgID("order-1"))
	if err != nil {
		log.Fatal(err)
	}

	m, err := consumer.Next()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(ack.Stream, ack.Sequence, string(m.Data()), m.Ack())
	// Output: ORDERS 1 tea <nil>
}

func ExampleConsumer_handle() {
	_, consumer, stop := createOrders("tea", "milk")
	defer stop()

	running, err := consumer.Handle(func(ctx context.Context, m jetstream.Msg) error {
		return shipOrder(ctx, m.Data())
	}, nats.Workers(8), nats.OrderBy(nats.BySubject), jetstream.StopAfter(2))
	if err != nil {
		log.Fatal(err)
	}
	<-running.Closed()
	// Output:
	// shipped tea
	// shipped milk
}

func ExampleDeadLetter() {
	ctx := context.Background()
	js, consumer, stop := createOrders("", "tea")
	defer stop()
	dead := must(js.CreateStream(ctx, jetstream.StreamConfig{Name: "DEAD", Subjects: []string{"dead.>"}}))

	handler := func(ctx context.Context, m jetstream.Msg) error {
		if len(m.Data()) == 0 {
			return jetstream.Permanent(errors.New("empty order")) // No retry can fix it.
		}
		return shipOrder(ctx, m.Data()) // An error here is retried.
	}
	running, err := consumer.Handle(handler, jetstream.DeadLetter("dead.orders"), jetstream.StopAfter(2))
	if err != nil {
		log.Fatal(err)
	}
	<-running.Closed()
	fmt.Println(must(dead.GetMsg(ctx, 1)).Header.Get(jetstream.DeadLetterErrorHeader))
	// Output:
	// shipped tea
	// empty order
}

func ExampleConsumer_messages() {
	_, consumer, stop := createOrders("tea", "milk")
	defer stop()

	messages, err := consumer.Messages(jetstream.StopAfter(2))
	if err != nil {
		log.Fatal(err)
	}
	defer messages.Stop()
	for {
		m, err := messages.Next()
		if errors.Is(err, jetstream.ErrMsgIteratorClosed) {
			break
		}
		if err != nil {
			log.Print(err)
			continue
		}
		fmt.Println(string(m.Data()), m.Ack())
	}
	// Output:
	// tea <nil>
	// milk <nil>
}

func ExampleConsumer_fetch() {
	_, consumer, stop := createOrders("tea", "milk", "bread")
	defer stop()

	batch, err := consumer.Fetch(2, jetstream.FetchMaxWait(5*time.Second))
	if err != nil {
		log.Fatal(err)
	}
	for m := range batch.Messages() {
		fmt.Println(string(m.Data()), m.Ack())
	}
	if err := batch.Error(); err != nil {
		log.Fatal(err)
	}
	// Output:
	// tea <nil>
	// milk <nil>
}

func ExampleKeyValue() {
	ctx := context.Background()
	js, _, stop := createOrders()
	defer stop()

	kv, err := js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "settings"})
	if err != nil {
		log.Fatal(err)
	}
	if _, err := kv.PutString(ctx, "ui.theme", "dark"); err != nil {
		log.Fatal(err)
	}
	watcher, err := kv.Watch(ctx, "ui.*")
	if err != nil {
		log.Fatal(err)
	}
	for entry := range watcher.Updates() {
		if entry == nil {
			break // The initial entries are complete. Later ones are changes.
		}
		fmt.Println(entry.Key(), string(entry.Value()))
	}
	if err := watcher.Stop(); err != nil {
		log.Fatal(err)
	}
	// Output: ui.theme dark
}
