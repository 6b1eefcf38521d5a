// Package otelnats traces and measures NATS connections with OpenTelemetry, by
// the semantic conventions for messaging.
//
// Pass [Instrument] to [nats.Connect]. Publishes, requests and handlers then
// have spans, including those of JetStream and of services, and trace context is
// propagated in message headers. Each subscription reports its deliveries, drops,
// pending messages and lag, and each JetStream consumer its acks, redeliveries,
// dead letters and pending messages. For a message that arrives without a
// context, use [Extract].
package otelnats

import (
	"errors"
	"fmt"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/mayfly-go/nats"
)

const scope = "github.com/mayfly-go/nats/otelnats"

// Instrument returns the option that instruments a connection.
//
// One result may serve many connections, and should where they subscribe to the
// same subjects: it then reports the maximum lag among them.
func Instrument(opts ...Option) nats.Option {
	c := newConfig(opts)
	tracer := c.tracers.Tracer(scope, trace.WithInstrumentationVersion(nats.Version), trace.WithSchemaURL(semconv.SchemaURL))
	meter := c.meters.Meter(scope, metric.WithInstrumentationVersion(nats.Version), metric.WithSchemaURL(semconv.SchemaURL))
	meters, metersErr := newOperationMeters(meter)
	subMetrics, subMetricsErr := newSubscriptionMetrics(meter)
	consumerMetrics, consumerMetricsErr := newConsumerMetrics(meter)

	return func(o *nats.Options) error {
		if err := errors.Join(metersErr, subMetricsErr, consumerMetricsErr); err != nil {
			return fmt.Errorf("otelnats: creating instruments: %w", err)
		}
		in := &instrumentation{
			tracer:          tracer,
			propagator:      c.propagator,
			meters:          meters,
			subMetrics:      subMetrics,
			consumerMetrics: consumerMetrics,
			resolver:        destinationResolver{templates: c.templates},
		}
		return nats.Use(nats.Middleware{
			Publish:    in.wrapPublish,
			Request:    in.wrapRequest,
			Handle:     in.wrapHandler,
			Subscribed: in.trackSubscription,
		})(o)
	}
}

// Option changes a default of [Instrument].
type Option func(*config)

// WithTracerProvider replaces the global tracer provider.
func WithTracerProvider(provider trace.TracerProvider) Option {
	return func(c *config) { c.tracers = provider }
}

// WithMeterProvider replaces the global meter provider.
func WithMeterProvider(provider metric.MeterProvider) Option {
	return func(c *config) { c.meters = provider }
}

// WithPropagator replaces the default, which is W3C trace context together with
// the global propagator.
func WithPropagator(propagator propagation.TextMapPropagator) Option {
	return func(c *config) { c.propagator = propagator }
}

// WithSubjects lists the subjects, with or without wildcards, by which spans are
// named and metrics split. The first that matches is used.
//
// Subjects often contain identifiers, so a publish or request that matches none
// has its subject only as an attribute of its span. A subscription that matches
// none uses its own subject.
func WithSubjects(templates ...string) Option {
	return func(c *config) { c.templates = append(c.templates, templates...) }
}

type config struct {
	tracers    trace.TracerProvider
	meters     metric.MeterProvider
	propagator propagation.TextMapPropagator
	templates  []string
}

func newConfig(opts []Option) config {
	c := config{
		tracers:    otel.GetTracerProvider(),
		meters:     otel.GetMeterProvider(),
		propagator: propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, otel.GetTextMapPropagator()),
	}
	for _, opt := range opts {
		opt(&c)
	}
	return c
}
