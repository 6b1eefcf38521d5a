package micro_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/micro"
	"github.com/mayfly-go/nats/natstest"
)

type Query struct{ Item string }

type Price struct{ Cents int }

var ErrUnknownItem = &micro.ServiceError{Code: "404", Description: "unknown item"}

func getPrice(_ context.Context, query Query) (Price, error) {
	if query.Item != "tea" {
		return Price{}, ErrUnknownItem
	}
	return Price{Cents: 350}, nil
}

func startCatalog(nc *nats.Conn) error {
	service, err := micro.AddService(nc, micro.Config{Name: "catalog", Version: "1.0.0"})
	if err != nil {
		return err
	}
	return service.AddGroup("catalog").AddEndpoint("price", micro.JSONHandler(getPrice),
		micro.WithEndpointHandleOptions(nats.Workers(16), nats.Limits(1000, 8<<20)))
}

func printPrice(ctx context.Context, nc *nats.Conn, item string) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	price, err := micro.Call[Price](ctx, nc, "catalog.price", Query{Item: item})
	switch {
	case errors.Is(err, ErrUnknownItem):
		fmt.Println(item, "is not for sale")
	case err != nil:
		return err
	default:
		fmt.Println(item, "costs", price.Cents, "cents")
	}
	return nil
}

func printEndpoints(ctx context.Context, nc *nats.Conn) error {
	instances, err := micro.Discover(ctx, nc, "catalog")
	for _, instance := range instances {
		for _, endpoint := range instance.Endpoints {
			fmt.Println(instance.Name, instance.Version, "serves", endpoint.Subject)
		}
	}
	return err
}

func Example() {
	s, err := natstest.Start()
	if err != nil {
		log.Fatal(err)
	}
	defer s.Close()
	nc, err := nats.Connect(s.URL())
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	err = errors.Join(startCatalog(nc), printPrice(ctx, nc, "tea"), printPrice(ctx, nc, "coffee"), printEndpoints(ctx, nc), nc.Drain())
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// tea costs 350 cents
	// coffee is not for sale
	// catalog 1.0.0 serves catalog.price
}
