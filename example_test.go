package nats_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"time"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/natstest"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// startServer runs an embedded server for an example.
func startServer() (url string, stop func()) {
	srv, err := natstest.Start()
	check(err)
	return srv.URL(), srv.Close
}

// startConn is startServer with a connection to it.
func startConn(opts ...nats.Option) (nc *nats.Conn, stop func()) {
	url, stopServer := startServer()
	nc, err := nats.Connect(url, opts...)
	check(err)
	return nc, func() {
		nc.Close()
		stopServer()
	}
}

func greet(url string) error {
	nc, err := nats.Connect(url)
	if err != nil {
		return err
	}
	defer nc.Drain() // returns once every received message is handled

	_, err = nc.Subscribe("greet.*", func(m *nats.Msg) {
		m.Respond([]byte("hello, " + string(m.Data)))
	})
	if err != nil {
		return err
	}
	reply, err := nc.Request("greet.en", []byte("world"), 2*time.Second)
	if err != nil {
		return err
	}
	fmt.Println(string(reply.Data))
	return nil
}

func Example() {
	url, stop := startServer()
	defer stop()
	check(greet(url))
	// Output: hello, world
}

func ExampleConnect() {
	nc, err := nats.Connect("tls://a.example.com, tls://b.example.com",
		nats.Name("billing"),
		nats.RootCAs("ca.pem"),
		nats.UserCredentials("billing.creds"),
		nats.RetryOnFailedConnect(true),
	)
	check(err)
	defer nc.Close()
}

func ExampleConn_PublishMsg() {
	nc, stop := startConn()
	defer stop()
	sub, err := nc.SubscribeSync("orders.>")
	check(err)

	m := nats.NewMsg("orders.eu.new")
	m.Header.Set("Content-Type", "text/plain")
	m.Data = []byte("tea")
	check(nc.PublishMsg(m))

	received, err := sub.NextMsg(5 * time.Second)
	check(err)
	fmt.Println(received.Subject, received.Header.Get("Content-Type"), string(received.Data))
	// Output: orders.eu.new text/plain tea
}

func ExampleConn_Flush() {
	nc, stop := startConn()
	defer stop()
	check(nc.Publish("audit", []byte("logged in")))

	var lost *nats.UnconfirmedError
	switch err := nc.Flush(); {
	case err == nil:
		fmt.Println("a server has processed every publish so far")
	case errors.As(err, &lost):
		fmt.Println(lost.Count, "publishes may not have arrived")
	default:
		fmt.Println("not known yet:", err)
	}
	// Output: a server has processed every publish so far
}

func ExampleConn_QueueSubscribe() {
	nc, stop := startConn()
	defer stop()
	done := make(chan string, 6)
	for range 3 {
		_, err := nc.QueueSubscribe("jobs", "workers", func(m *nats.Msg) { done <- string(m.Data) })
		check(err)
	}
	check(nc.Publish("jobs", []byte("a")))
	check(nc.Publish("jobs", []byte("b")))
	check(nc.Drain())
	fmt.Println(len(done), "jobs, each done once")
	// Output: 2 jobs, each done once
}

func ExampleSubscription_Msgs() {
	nc, stop := startConn()
	defer stop()
	sub, err := nc.SubscribeSync("ticks")
	check(err)
	check(sub.AutoUnsubscribe(2))
	for _, tick := range []string{"one", "two", "three"} {
		check(nc.Publish("ticks", []byte(tick)))
	}
	for m, err := range sub.Msgs() {
		if err != nil {
			fmt.Println(err)
			break
		}
		fmt.Println(string(m.Data))
	}
	// Output:
	// one
	// two
	// nats: maximum messages delivered
}

func ExampleConn_Request() {
	nc, stop := startConn()
	defer stop()
	_, err := nc.Request("no.subscribers", nil, time.Minute)
	fmt.Println(err)
	// Output: nats: no responders available for request
}

func ExampleConn_RequestMany() {
	nc, stop := startConn()
	defer stop()
	for _, region := range []string{"eu", "us"} {
		_, err := nc.Subscribe("who", func(m *nats.Msg) { check(m.Respond([]byte(region))) })
		check(err)
	}

	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	var regions []string
	for reply, err := range nc.RequestMany(ctx, nats.NewMsg("who"), nats.MaxReplies(2)) {
		check(err)
		regions = append(regions, string(reply.Data))
	}
	slices.Sort(regions)
	fmt.Println(regions)
	// Output: [eu us]
}

func ExampleConn_Handle() {
	nc, stop := startConn()
	defer stop()
	_, err := nc.Handle("accounts.*", func(_ context.Context, m *nats.Msg) error {
		fmt.Println(m.Subject, string(m.Data))
		return nil
	}, nats.Workers(32), nats.OrderBy(nats.BySubject))
	check(err)

	check(nc.Publish("accounts.7", []byte("opened")))
	check(nc.Publish("accounts.7", []byte("closed")))
	check(nc.Drain())
	// Output:
	// accounts.7 opened
	// accounts.7 closed
}

func ExampleErrorHandler() {
	reports := make(chan string, 2)
	nc, stop := startConn(nats.ErrorHandler(func(_ *nats.Conn, sub *nats.Subscription, err error) {
		if err == nats.ErrSlowConsumer {
			pending, _, _ := sub.Pending()
			reports <- fmt.Sprintf("%s is dropping, with %d pending", sub.Subject, pending)
		}
	}))
	defer stop()
	sub, err := nc.SubscribeSync("firehose")
	check(err)
	check(sub.SetPendingLimits(2, -1))
	for range 3 {
		check(nc.Publish("firehose", nil))
	}
	fmt.Println(<-reports)
	// Output: firehose is dropping, with 2 pending
}

func ExampleConn_Drain() {
	nc, stop := startConn()
	defer stop()
	handled := 0
	_, err := nc.Subscribe("work", func(*nats.Msg) { handled++ })
	check(err)
	for range 5000 {
		check(nc.Publish("work", nil))
	}
	fmt.Println(nc.Drain(), handled)
	// Output: <nil> 5000
}
