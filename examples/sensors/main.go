// Sensors simulates a slow consumer, and compares four strategies that fix it.
//
// Readings on Sensors.<region>.<id> arrive faster than one handler can process
// them. Each strategy receives the same traffic on an embedded server, and gets a
// row in a table. SIGTERM or an interrupt stops the traffic and drains the
// pending messages.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/mayfly-go/nats/natstest"
)

func main() {
	if err := run(os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(out io.Writer) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	server, err := natstest.Start()
	if err != nil {
		return err
	}
	defer server.Close()

	fmt.Fprintf(out, "%d sensors send %d readings a second. Each takes %v to handle, and %d may be pending.\n\n",
		len(regions)*sensorsPerRegion, len(regions)*readingsPerTick*int(time.Second/tickInterval), handlerDuration, pendingLimit)
	const rowFormat = "%-26s %6v %8v %8v %10v\n"
	fmt.Fprintf(out, rowFormat, "strategy", "sent", "handled", "dropped", "max lag")
	for _, strategy := range strategies {
		stats, err := runSimulation(ctx, server.URL(), strategy.subscribe)
		if err != nil {
			return fmt.Errorf("%s: %w", strategy.name, err)
		}
		fmt.Fprintf(out, rowFormat, strategy.name, stats.sent, stats.handled, stats.dropped, stats.maxLag.Round(time.Millisecond))
		if ctx.Err() != nil {
			fmt.Fprintln(out, "\nStopped by a signal, after draining the pending messages.")
			return nil
		}
	}
	fmt.Fprintln(out, "\nKeeping the latest drops only readings that a newer one has replaced.")
	return nil
}
