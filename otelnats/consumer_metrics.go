package otelnats

import (
	"context"
	"errors"
	"sync/atomic"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/semconv/v1.45.0/messagingconv"

	"github.com/mayfly-go/nats/jetstream"
)

// consumerMetrics is subscriptionMetrics for the readers of JetStream consumers.
type consumerMetrics struct {
	trackedSet[jetstream.ConsumeContext, *trackedReader]
	consumed, acked, nakked, terminated, deadLettered, redelivered metric.Int64Counter
	pending                                                        metric.Int64ObservableGauge
	prefetched                                                     metric.Int64ObservableUpDownCounter

	callCount atomic.Uint64 // of all readers' handlers
}

type trackedReader struct {
	dest           destination
	consumedOption metric.AddOption
	lastCall       atomic.Uint64          // the callCount of its latest handler call
	recorded       jetstream.ConsumeStats // the totals already added to the counters; guarded by mu
}

func newConsumerMetrics(meter metric.Meter) (*consumerMetrics, error) {
	cm := new(consumerMetrics)
	cm.register = func() (metric.Registration, error) {
		return meter.RegisterCallback(cm.collect, cm.pending, cm.prefetched)
	}
	messages := metric.WithUnit("{message}")
	var errs [7]error
	cm.acked, errs[0] = meter.Int64Counter("nats.consumer.acked", messages,
		metric.WithDescription("Messages acknowledged."))
	cm.nakked, errs[1] = meter.Int64Counter("nats.consumer.nakked", messages,
		metric.WithDescription("Messages returned to the server for redelivery."))
	cm.terminated, errs[2] = meter.Int64Counter("nats.consumer.terminated", messages,
		metric.WithDescription("Messages terminated, including dead letters."))
	cm.deadLettered, errs[3] = meter.Int64Counter("nats.consumer.dead_lettered", messages,
		metric.WithDescription("Messages stored at the dead letter subject."))
	cm.redelivered, errs[4] = meter.Int64Counter("nats.consumer.redelivered", messages,
		metric.WithDescription("Deliveries that were not a message's first."))
	cm.pending, errs[5] = meter.Int64ObservableGauge("nats.consumer.pending.messages", messages,
		metric.WithDescription("Messages that the server had not delivered, as of its latest delivery."))
	cm.prefetched, errs[6] = meter.Int64ObservableUpDownCounter("nats.consumer.prefetched.messages", messages,
		metric.WithDescription("Messages received and not yet in a handler."))
	consumed, err := messagingconv.NewClientConsumedMessages(meter)
	cm.consumed = consumed.Inst()
	return cm, errors.Join(append(errs[:], err)...)
}

// track reports the metrics of reader. It starts a goroutine, which exits when reader closes.
func (cm *consumerMetrics) track(reader jetstream.ConsumeContext, dest destination) *trackedReader {
	tracked := &trackedReader{dest: dest, consumedOption: metric.WithAttributes(processOp.attributes(dest)...)}
	cm.update(func() { cm.members[reader] = tracked })
	go func() {
		<-reader.Closed()
		cm.update(func() {
			cm.recordCounters(context.Background(), tracked, reader.Stats())
			delete(cm.members, reader)
		})
	}()
	return tracked
}

func (cm *consumerMetrics) recordHandlerCall(ctx context.Context, tracked *trackedReader) {
	tracked.lastCall.Store(cm.callCount.Add(1))
	cm.consumed.Add(ctx, 1, tracked.consumedOption)
}

func (cm *consumerMetrics) collect(ctx context.Context, observer metric.Observer) error {
	for dest, total := range cm.aggregateStats(ctx) {
		attrs := metric.WithAttributes(dest.attributes()...)
		observer.ObserveInt64(cm.pending, int64(total.Pending), attrs)
		observer.ObserveInt64(cm.prefetched, int64(total.Prefetched), attrs)
	}
	return nil
}

// aggregateStats updates the counters, and returns each destination's Pending and Prefetched.
func (cm *consumerMetrics) aggregateStats(ctx context.Context) map[destination]jetstream.ConsumeStats {
	cm.mu.Lock()
	defer cm.mu.Unlock()
	totals := make(map[destination]jetstream.ConsumeStats)
	lastCalls := make(map[destination]uint64)
	for reader, tracked := range cm.members {
		stats, total := reader.Stats(), totals[tracked.dest]
		cm.recordCounters(ctx, tracked, stats)
		total.Prefetched += stats.Prefetched
		// The readers of a durable share one backlog, of which the latest has the current size.
		if lastCall := tracked.lastCall.Load(); tracked.dest.queue == "" {
			total.Pending += stats.Pending
		} else if lastCall >= lastCalls[tracked.dest] {
			total.Pending, lastCalls[tracked.dest] = stats.Pending, lastCall
		}
		totals[tracked.dest] = total
	}
	return totals
}

// recordCounters adds the difference between stats and tracked.recorded to the
// counters. The caller holds mu.
func (cm *consumerMetrics) recordCounters(ctx context.Context, tracked *trackedReader, stats jetstream.ConsumeStats) {
	attrs, previous := metric.WithAttributes(tracked.dest.attributes()...), tracked.recorded
	cm.acked.Add(ctx, int64(stats.Acked-previous.Acked), attrs)
	cm.nakked.Add(ctx, int64(stats.Nakked-previous.Nakked), attrs)
	cm.terminated.Add(ctx, int64(stats.Terminated-previous.Terminated), attrs)
	cm.deadLettered.Add(ctx, int64(stats.DeadLettered-previous.DeadLettered), attrs)
	cm.redelivered.Add(ctx, int64(stats.Redelivered-previous.Redelivered), attrs)
	tracked.recorded = stats
}
