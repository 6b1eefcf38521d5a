package otelnats

import (
	"context"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.uber.org/goleak"

	"github.com/mayfly-go/nats"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var discardLogs = nats.Logger(slog.New(slog.DiscardHandler))

// telemetry is the real SDK, exporting to memory.
type telemetry struct {
	t       *testing.T
	option  nats.Option
	tracers *sdktrace.TracerProvider
	spans   *tracetest.InMemoryExporter
	reader  *sdkmetric.ManualReader
}

func newTelemetry(t *testing.T, opts ...Option) *telemetry {
	tel := &telemetry{t: t, spans: tracetest.NewInMemoryExporter(), reader: sdkmetric.NewManualReader()}
	tel.tracers = sdktrace.NewTracerProvider(sdktrace.WithSyncer(tel.spans))
	meters := sdkmetric.NewMeterProvider(sdkmetric.WithReader(tel.reader))
	tel.option = Instrument(append([]Option{WithTracerProvider(tel.tracers), WithMeterProvider(meters)}, opts...)...)
	return tel
}

// findSpan returns the first ended span of that name.
func (tel *telemetry) findSpan(name string) tracetest.SpanStub {
	tel.t.Helper()
	var names []string
	for _, span := range tel.spans.GetSpans() {
		if span.Name == name {
			return span
		}
		names = append(names, span.Name)
	}
	require.FailNow(tel.t, "no such span", "%q is not among %q", name, names)
	return tracetest.SpanStub{}
}

type point struct {
	attrs map[string]any
	value float64 // for a histogram, its count
}

// collect returns every metric's points, by name.
func (tel *telemetry) collect() map[string][]point {
	var collected metricdata.ResourceMetrics
	require.NoError(tel.t, tel.reader.Collect(context.Background(), &collected))
	points := map[string][]point{}
	for _, scope := range collected.ScopeMetrics {
		for _, m := range scope.Metrics {
			add := func(attrs attribute.Set, value float64) {
				points[m.Name] = append(points[m.Name], point{attributesToMap(attrs.ToSlice()), value})
			}
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				for _, p := range data.DataPoints {
					add(p.Attributes, float64(p.Value))
				}
			case metricdata.Gauge[int64]:
				for _, p := range data.DataPoints {
					add(p.Attributes, float64(p.Value))
				}
			case metricdata.Gauge[float64]:
				for _, p := range data.DataPoints {
					add(p.Attributes, p.Value)
				}
			case metricdata.Histogram[float64]:
				for _, p := range data.DataPoints {
					add(p.Attributes, float64(p.Count))
				}
			}
		}
	}
	return points
}

// collectSinglePoint collects a metric that must have one series.
func (tel *telemetry) collectSinglePoint(name string) point {
	tel.t.Helper()
	points := tel.collect()[name]
	require.Len(tel.t, points, 1, name)
	return points[0]
}

func attributesToMap(attrs []attribute.KeyValue) map[string]any {
	m := map[string]any{}
	for _, attr := range attrs {
		m[string(attr.Key)] = attr.Value.AsInterface()
	}
	return m
}
