package otelnats

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/semconv/v1.45.0/messagingconv"

	"github.com/mayfly-go/nats"
)

// subscriptionMetrics converts subscription statistics to metrics, at each
// collection and when a subscription closes.
//
// The totals are synchronous counters that get each increase. The SDK then owns
// the sums, which outlive the subscriptions and connections that fed them.
type subscriptionMetrics struct {
	trackedSet[*nats.Subscription, *trackedSubscription]
	consumed, dropped, discarded metric.Int64Counter
	pendingMsgs, pendingBytes    metric.Int64ObservableUpDownCounter
	lag                          metric.Float64ObservableGauge
}

type trackedSubscription struct {
	dest     destination
	recorded nats.SubscriptionStats // the totals already added to the counters
}

func newSubscriptionMetrics(meter metric.Meter) (*subscriptionMetrics, error) {
	sm := new(subscriptionMetrics)
	sm.register = func() (metric.Registration, error) {
		return meter.RegisterCallback(sm.collect, sm.pendingMsgs, sm.pendingBytes, sm.lag)
	}
	messages := metric.WithUnit("{message}")
	var errs [5]error
	sm.dropped, errs[0] = meter.Int64Counter("nats.subscription.dropped", messages,
		metric.WithDescription("Messages lost to a pending limit, or replaced by a later one."))
	sm.discarded, errs[1] = meter.Int64Counter("nats.subscription.discarded", messages,
		metric.WithDescription("Messages that were pending when their subscription ended."))
	sm.pendingMsgs, errs[2] = meter.Int64ObservableUpDownCounter("nats.subscription.pending.messages", messages,
		metric.WithDescription("Messages received and not yet delivered."))
	sm.pendingBytes, errs[3] = meter.Int64ObservableUpDownCounter("nats.subscription.pending.size", metric.WithUnit("By"),
		metric.WithDescription("Headers and data received and not yet delivered."))
	sm.lag, errs[4] = meter.Float64ObservableGauge("nats.subscription.lag", metric.WithUnit("s"),
		metric.WithDescription("Age of the oldest pending message."))
	consumed, err := messagingconv.NewClientConsumedMessages(meter)
	sm.consumed = consumed.Inst()
	return sm, errors.Join(append(errs[:], err)...)
}

// track reports the metrics of sub until untrack is called.
func (sm *subscriptionMetrics) track(sub *nats.Subscription, dest destination) (untrack func()) {
	sm.update(func() { sm.members[sub] = &trackedSubscription{dest: dest} })
	return func() {
		sm.update(func() {
			sm.recordCounters(context.Background(), sm.members[sub], sub.Stats())
			delete(sm.members, sub)
		})
	}
}

func (sm *subscriptionMetrics) collect(ctx context.Context, observer metric.Observer) error {
	for dest, total := range sm.aggregateStats(ctx) {
		attrs := metric.WithAttributes(dest.attributes()...)
		observer.ObserveInt64(sm.pendingMsgs, int64(total.PendingMsgs), attrs)
		observer.ObserveInt64(sm.pendingBytes, int64(total.PendingBytes), attrs)
		observer.ObserveFloat64(sm.lag, total.Lag.Seconds(), attrs)
	}
	return nil
}

// aggregateStats updates the counters, and returns each destination's pending
// totals and maximum lag.
func (sm *subscriptionMetrics) aggregateStats(ctx context.Context) map[destination]nats.SubscriptionStats {
	sm.mu.Lock()
	defer sm.mu.Unlock()
	totals := make(map[destination]nats.SubscriptionStats)
	for sub, tracked := range sm.members {
		stats, total := sub.Stats(), totals[tracked.dest]
		sm.recordCounters(ctx, tracked, stats)
		total.PendingMsgs += stats.PendingMsgs
		total.PendingBytes += stats.PendingBytes
		total.Lag = max(total.Lag, stats.Lag)
		totals[tracked.dest] = total
	}
	return totals
}

// recordCounters adds the difference between stats and tracked.recorded to the
// counters. The caller holds mu.
func (sm *subscriptionMetrics) recordCounters(ctx context.Context, tracked *trackedSubscription, stats nats.SubscriptionStats) {
	attrs := metric.WithAttributes(tracked.dest.attributes()...)
	sm.dropped.Add(ctx, stats.Dropped-tracked.recorded.Dropped, attrs)
	sm.discarded.Add(ctx, stats.Discarded-tracked.recorded.Discarded, attrs)
	sm.consumed.Add(ctx, stats.Delivered-tracked.recorded.Delivered, metric.WithAttributes(processOp.attributes(tracked.dest)...))
	tracked.recorded = stats
}
