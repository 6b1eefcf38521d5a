package jetstream_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/mayfly-go/nats/jetstream"
)

func ExampleAcquireLease() {
	ctx := context.Background()
	js, _, stop := createOrders()
	defer stop()
	lead := func(_ context.Context, token uint64) { fmt.Println("leading with token", token) }

	leases, err := js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "leases", TTL: 10 * time.Second})
	if err != nil {
		log.Fatal(err)
	}
	lease, err := jetstream.AcquireLease(ctx, leases, "leader", 10*time.Second)
	if err != nil {
		log.Fatal(err)
	}
	lead(lease.Context(), lease.Token()) // It must return when that context ends.
	if err := lease.Release(ctx); err != nil {
		log.Fatal(err)
	}
	// Output: leading with token 1
}
