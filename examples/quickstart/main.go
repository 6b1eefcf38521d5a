// Quickstart demonstrates the client: wildcards, a queue group, a request, a
// slow consumer and a drain.
//
// It starts an embedded server, unless -server gives the URL of one.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/natstest"
)

const timeout = 10 * time.Second

func main() {
	url := flag.String("server", "", "`URL` of a NATS server; by default one is embedded")
	flag.Parse()
	slog.SetLogLoggerLevel(slog.LevelError) // showSlowConsumer causes an expected warning.
	if err := run(os.Stdout, *url); err != nil {
		log.Fatal(err)
	}
}

func run(out io.Writer, url string) error {
	if url == "" {
		server, err := natstest.Start()
		if err != nil {
			return err
		}
		defer server.Close()
		url = server.URL()
	}
	nc, err := nats.Connect(url)
	if err != nil {
		return err
	}
	defer nc.Close()

	for _, step := range []func(io.Writer, *nats.Conn) error{showWildcards, showQueueGroup, showRequest, showSlowConsumer, showDrain} {
		if err := step(out, nc); err != nil {
			return err
		}
	}
	return nil
}

// showWildcards shows that "*" matches one token and ">" all remaining tokens.
func showWildcards(out io.Writer, nc *nats.Conn) error {
	for _, filter := range []string{"orders.*", "orders.>"} {
		var subjects []string
		sub, err := nc.Subscribe(filter, func(m *nats.Msg) { subjects = append(subjects, m.Subject) })
		if err != nil {
			return err
		}
		if err := errors.Join(nc.Publish("orders.new", nil), nc.Publish("orders.eu.paid", nil)); err != nil {
			return err
		}
		if err := sub.DrainWithContext(context.Background()); err != nil {
			return err
		}
		fmt.Fprintf(out, "wildcard       %s got %s\n", filter, strings.Join(subjects, " and "))
	}
	return nil
}

// showQueueGroup shows that each message goes to one member of a group.
func showQueueGroup(out io.Writer, nc *nats.Conn) error {
	const jobCount, workerCount = 300, 3
	var handled [workerCount]int
	var members [workerCount]*nats.Subscription
	for i := range workerCount {
		var err error
		if members[i], err = nc.QueueSubscribe("jobs", "workers", func(*nats.Msg) { handled[i]++ }); err != nil {
			return err
		}
	}
	if err := publishAndFlush(nc, "jobs", jobCount); err != nil {
		return err
	}
	for _, member := range members {
		if err := member.DrainWithContext(context.Background()); err != nil {
			return err
		}
	}
	fmt.Fprintf(out, "queue group    %d workers shared %d jobs: %v\n", workerCount, jobCount, handled)
	return nil
}

// showRequest sends a request and waits for the first reply.
func showRequest(out io.Writer, nc *nats.Conn) error {
	_, err := nc.Handle("greet", func(_ context.Context, m *nats.Msg) error {
		return m.Respond(fmt.Appendf(nil, "hello, %s", m.Data))
	})
	if err != nil {
		return err
	}
	reply, err := nc.Request("greet", []byte("world"), timeout)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "request        greet answered %q\n", reply.Data)
	return nil
}

// showSlowConsumer exceeds the pending limit of an unread subscription, and
// receives the error that reports the drops.
func showSlowConsumer(out io.Writer, nc *nats.Conn) error {
	reports := make(chan string, 1)
	nc.SetErrorHandler(func(_ *nats.Conn, sub *nats.Subscription, err error) {
		if !errors.Is(err, nats.ErrSlowConsumer) {
			slog.Error("unexpected", "error", err)
			return
		}
		select {
		case reports <- fmt.Sprintf("%q on %s", err, sub.Subject):
		default: // One report is enough.
		}
	})
	sub, err := nc.SubscribeSync("ticks")
	if err != nil {
		return err
	}
	if err := sub.SetPendingLimits(10, -1); err != nil {
		return err
	}
	if err := publishAndFlush(nc, "ticks", 100); err != nil {
		return err
	}
	select {
	case report := <-reports:
		stats := sub.Stats()
		fmt.Fprintf(out, "slow consumer  %s: %d pending, %d dropped\n", report, stats.PendingMsgs, stats.Dropped)
		return sub.Unsubscribe()
	case <-time.After(timeout):
		return errors.New("no slow consumer was reported")
	}
}

// showDrain drains the connection while messages are pending, and loses none.
func showDrain(out io.Writer, nc *nats.Conn) error {
	const emailCount = 200
	var handled atomic.Int64
	_, err := nc.Subscribe("emails", func(*nats.Msg) {
		time.Sleep(time.Millisecond) // simulated work
		handled.Add(1)
	})
	if err != nil {
		return err
	}
	if err := publishAndFlush(nc, "emails", emailCount); err != nil {
		return err
	}
	before := handled.Load()
	if err := nc.Drain(); err != nil {
		return err
	}
	fmt.Fprintf(out, "drain          %d of %d handled before it, %d when it returned\n", before, emailCount, handled.Load())
	return nil
}

// publishAndFlush returns once the server has all n messages.
func publishAndFlush(nc *nats.Conn, subject string, n int) error {
	for range n {
		if err := nc.Publish(subject, nil); err != nil {
			return err
		}
	}
	return nc.Flush()
}
