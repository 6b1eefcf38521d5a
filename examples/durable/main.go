// Durable is a work queue with retries, a dead letter stream and a clean shutdown.
//
// It starts an embedded server and queues jobs, of which one fails twice and one
// can never succeed. The server restarts while the workers run. The program then
// waits for SIGTERM or Ctrl-C, and finishes the jobs in progress before it exits.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/jetstream"
	"github.com/mayfly-go/nats/natstest"
)

const (
	jobCount             = 40
	flakyJob, corruptJob = "photo-3", "photo-7"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, log.New(os.Stdout, "", 0))
	if stop(); err != nil {
		log.Fatal(err)
	}
}

// run works on the queue until ctx ends.
func run(ctx context.Context, out *log.Logger) error {
	server, err := natstest.Start(natstest.JetStream())
	if err != nil {
		return err
	}
	defer server.Close()
	nc, err := nats.Connect(server.URL(), nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
		if failure, ok := errors.AsType[*jetstream.HandlerError](err); ok {
			out.Printf("job %d failed, attempt %d, final %t: %v", failure.Sequence, failure.Attempts, failure.Final, failure.Err)
		} else {
			out.Print(err)
		}
	}))
	if err != nil {
		return err
	}
	defer nc.Close()
	js, err := jetstream.New(nc)
	if err != nil {
		return err
	}
	jobs, err := createQueue(ctx, js)
	if err != nil {
		return err
	}
	out.Printf("queued %d jobs", jobCount)

	workers, err := jobs.Handle(resizePhoto, nats.Workers(4), jetstream.DeadLetter("dead.resize"))
	if err != nil {
		return err
	}
	if err := printDeadLetter(ctx, js, out); err != nil {
		return err
	}
	out.Print("restarting the server")
	if err := server.Restart(); err != nil {
		return err
	}
	if waitUntilEmpty(ctx, jobs) {
		out.Print("the queue is empty; press Ctrl-C or send SIGTERM")
	}

	select {
	case <-workers.Closed():
		return workers.Err()
	case <-ctx.Done():
	}
	if err := nc.Drain(); err != nil { // It waits for the handlers and their acks.
		return err
	}
	out.Printf("drained with %d jobs in progress", workers.Stats().InHandlers)
	return nil
}

// resizePhoto acks its job by returning nil. A job whose ack is lost in the
// restart runs again, so it must be safe to repeat.
func resizePhoto(_ context.Context, m jetstream.Msg) error {
	meta, err := m.Metadata()
	if err != nil {
		return err
	}
	time.Sleep(20 * time.Millisecond) // the work
	switch job := string(m.Data()); {
	case job == corruptJob:
		return jetstream.Permanent(errors.New("not an image")) // goes to the dead letter stream
	case job == flakyJob && meta.NumDelivered < 3:
		return errors.New("storage is busy") // is retried with backoff
	}
	return nil
}

// createQueue stores the jobs on disk, and returns the consumer that delivers them.
func createQueue(ctx context.Context, js jetstream.JetStream) (jetstream.Consumer, error) {
	if _, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: "DEAD", Subjects: []string{"dead.>"}}); err != nil {
		return nil, err
	}
	stream, err := js.CreateStream(ctx, jetstream.StreamConfig{
		Name:      "JOBS",
		Subjects:  []string{"jobs.>"},
		Retention: jetstream.WorkQueuePolicy, // An ack removes the job.
	})
	if err != nil {
		return nil, err
	}
	for n := range jobCount {
		id := fmt.Sprint("photo-", n+1)
		if _, err := js.Publish(ctx, "jobs.resize", []byte(id), jetstream.WithMsgID(id)); err != nil {
			return nil, err
		}
	}
	return stream.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: "workers", AckWait: time.Second, MaxDeliver: 10})
}

// printDeadLetter waits for the first dead letter, and prints it.
func printDeadLetter(ctx context.Context, js jetstream.JetStream, out *log.Logger) error {
	deadLetters, err := js.OrderedConsumer(ctx, "DEAD", jetstream.OrderedConsumerConfig{})
	if err != nil {
		return err
	}
	m, err := deadLetters.Next()
	if err == nil {
		out.Printf("dead letter %s: %s", m.Data(), m.Headers().Get(jetstream.DeadLetterErrorHeader))
	}
	return err
}

// waitUntilEmpty reports false if ctx ends first.
func waitUntilEmpty(ctx context.Context, jobs jetstream.Consumer) bool {
	for tick := time.Tick(100 * time.Millisecond); ; {
		if info, err := jobs.Info(ctx); err == nil && info.NumPending == 0 && info.NumAckPending == 0 {
			return true
		}
		select {
		case <-tick:
		case <-ctx.Done():
			return false
		}
	}
}
