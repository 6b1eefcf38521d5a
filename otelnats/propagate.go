package otelnats

import (
	"context"
	"maps"
	"slices"
	"strings"

	"go.opentelemetry.io/otel/propagation"

	"github.com/mayfly-go/nats"
)

// Extract returns ctx with the sender's trace context from header, which may be
// nil. It is for messages that arrive without a context: from NextMsg, a channel,
// a Subscribe or Consume callback, Messages or Fetch.
// Of the options only [WithPropagator] matters.
func Extract(ctx context.Context, header nats.Header, opts ...Option) context.Context {
	return newConfig(opts).propagator.Extract(ctx, carrier(header))
}

// inject replaces the propagator's headers in m with those of ctx, and returns
// their names. If nc would then reject m, it changes nothing: delivery takes
// priority over tracing.
func inject(ctx context.Context, propagator propagation.TextMapPropagator, nc *nats.Conn, m *nats.Msg) (names []string) {
	if !nc.HeadersSupported() {
		return nil
	}
	header := carrier{}
	propagator.Inject(ctx, header)
	names = header.Keys()
	replaced := slices.Concat(propagator.Fields(), names)
	for name, values := range m.Header {
		if !slices.ContainsFunc(replaced, func(field string) bool { return strings.EqualFold(name, field) }) {
			header[name] = values
		}
	}

	payload := nats.Msg{Header: nats.Header(header), Data: m.Data}
	if int64(payload.Size()) > nc.MaxPayload() {
		return nil
	}
	m.Header = payload.Header
	return names
}

// carrier writes names in lower case and reads them case-insensitively. NATS
// headers are case-sensitive, but senders that use http.Header write "Traceparent".
type carrier nats.Header

func (c carrier) Get(key string) string {
	if values := c[key]; len(values) > 0 {
		return values[0]
	}
	for name, values := range c {
		if strings.EqualFold(name, key) && len(values) > 0 {
			return values[0]
		}
	}
	return ""
}

// Set omits a value that a JetStream publish would reject.
func (c carrier) Set(key, value string) {
	if !strings.ContainsAny(value, "\r\n") {
		c[strings.ToLower(key)] = []string{strings.TrimSpace(value)}
	}
}

func (c carrier) Keys() []string { return slices.Collect(maps.Keys(c)) }
