package jetstream_test

import (
	"context"
	"fmt"
	"log"
	"strings"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/jetstream"
	"github.com/mayfly-go/nats/natstest"
)

func ExampleObjectStore() {
	server := must(natstest.Start(natstest.JetStream()))
	defer server.Close()
	nc := must(nats.Connect(server.URL()))
	defer nc.Close()
	ctx, js, source := context.Background(), must(jetstream.New(nc)), strings.NewReader("id,total\n7,12.50\n")

	store, err := js.CreateOrUpdateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: "reports"})
	if err != nil {
		log.Fatal(err)
	}
	info, err := store.Put(ctx, jetstream.ObjectMeta{Name: "orders.csv"}, source)
	if err != nil {
		log.Fatal(err)
	}
	content, err := store.GetString(ctx, info.Name)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(content)
	// Output:
	// id,total
	// 7,12.50
}
