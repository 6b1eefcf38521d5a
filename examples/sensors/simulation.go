package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"math/rand/v2"
	"os"
	"sync/atomic"
	"time"

	"github.com/mayfly-go/nats"
)

var regions = []string{"north", "south", "east", "west"}

const (
	sensorsPerRegion = 10
	readingsPerTick  = 3 // in each region
	tickInterval     = 10 * time.Millisecond
	tickCount        = 100
	handlerDuration  = 2 * time.Millisecond
)

type simulationStats struct {
	sent, handled, dropped int64
	maxLag                 time.Duration // sampled while readings arrived
}

// runSimulation runs the service until the traffic or ctx ends, and then drains it.
func runSimulation(ctx context.Context, url string, subscribe func(handleFunc)) (stats simulationStats, err error) {
	// The table shows the overload, so its warnings and reports are suppressed.
	onlyErrors := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))
	nc, err := nats.Connect(url, nats.Logger(onlyErrors),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			if !errors.Is(err, nats.ErrSlowConsumer) {
				log.Print(err)
			}
		}))
	if err != nil {
		return stats, err
	}
	defer nc.Close()

	var handled atomic.Int64
	storeReading := func(context.Context, *nats.Msg) error {
		time.Sleep(handlerDuration) // as a write to a database would
		handled.Add(1)
		return nil
	}
	var subs []*nats.Subscription
	subscribe(func(subject string, opts ...nats.HandleOption) {
		sub, handleErr := nc.Handle(subject, storeReading, append(opts, nats.Limits(pendingLimit, 1<<20))...)
		subs, err = append(subs, sub), errors.Join(err, handleErr)
	})
	if err != nil {
		return stats, err
	}

	ticker := time.NewTicker(tickInterval)
	defer ticker.Stop()
	for n := 0; n < tickCount*readingsPerTick && ctx.Err() == nil; n++ {
		if n%readingsPerTick == 0 {
			<-ticker.C
		}
		for _, region := range regions {
			subject := fmt.Sprintf("Sensors.%s.%d", region, n%sensorsPerRegion)
			if err := nc.Publish(subject, fmt.Appendf(nil, "%.1f", 15+10*rand.Float64())); err != nil {
				return stats, err
			}
			stats.sent++
		}
		for _, sub := range subs {
			stats.maxLag = max(stats.maxLag, sub.Stats().Lag)
		}
	}

	err = nc.Drain() // returns once every reading received has been handled
	stats.handled = handled.Load()
	for _, sub := range subs {
		stats.dropped += sub.Stats().Dropped
	}
	return stats, err
}
