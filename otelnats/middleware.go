package otelnats

import (
	"context"
	"net/netip"
	"net/url"
	"strconv"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/jetstream"
	"github.com/mayfly-go/nats/micro"
)

// instrumentation supplies the functions of a [nats.Middleware].
type instrumentation struct {
	tracer          trace.Tracer
	propagator      propagation.TextMapPropagator
	meters          operationMeters
	subMetrics      *subscriptionMetrics
	consumerMetrics *consumerMetrics
	resolver        destinationResolver
}

// The attributes of a stored message, for which the conventions have no names.
const (
	streamNameKey     = attribute.Key("nats.stream.name")
	streamSequenceKey = attribute.Key("nats.stream.sequence")
	deliveryCountKey  = attribute.Key("nats.delivery.count")
)

func (in *instrumentation) wrapPublish(nc *nats.Conn, next nats.PublishFunc) nats.PublishFunc {
	in.resolver.setInboxPrefix(nc) // The hooks for subscriptions run later, and get no Conn.
	return func(ctx context.Context, m *nats.Msg) error {
		op, injected := in.startSend(ctx, publishOp, nc, m)
		call, isStreamPublish := jetstream.PublishCallFromContext(ctx)
		if !isStreamPublish {
			defer op.end(nil)
			return op.run(m, next)
		}
		call.MarkHeadersOptional(injected...)
		call.OnResult(func(ack *jetstream.PubAck, err error) {
			if err == nil {
				op.span.SetAttributes(streamNameKey.String(ack.Stream), streamSequenceKey.Int64(int64(ack.Sequence)))
			}
			op.end(err)
		})
		if !call.IsAsync() {
			defer op.end(nil)
		}
		return op.run(m, next)
	}
}

func (in *instrumentation) wrapRequest(nc *nats.Conn, next nats.RequestFunc) nats.RequestFunc {
	return func(ctx context.Context, m *nats.Msg) (reply *nats.Msg, err error) {
		op, _ := in.startSend(ctx, requestOp, nc, m)
		defer func() { op.end(getServiceError(reply)) }()
		err = op.run(m, func(ctx context.Context, m *nats.Msg) (err error) {
			reply, err = next(ctx, m)
			return err
		})
		return reply, err
	}
}

// startSend starts op, and returns the names of the headers that it adds to m.
func (in *instrumentation) startSend(ctx context.Context, op operation, nc *nats.Conn, m *nats.Msg) (_ *activeOperation, injected []string) {
	if !trace.SpanContextFromContext(ctx).IsValid() {
		// A message that is being forwarded stays in its trace.
		ctx = in.propagator.Extract(ctx, carrier(m.Header))
	}
	active := in.startOperation(ctx, op, in.resolver.resolveSubject(m.Subject), m, trace.WithAttributes(getServerAttributes(nc)...))
	return active, inject(active.ctx, in.propagator, nc, m)
}

func (in *instrumentation) wrapHandler(sub *nats.Subscription, next nats.HandlerFunc) nats.HandlerFunc {
	dest := in.resolver.resolveSubscription(sub)
	var (
		trackOnce sync.Once // A consumer's reader is known only from its first delivery.
		reader    *trackedReader
	)
	return func(ctx context.Context, m *nats.Msg) error {
		ctx = in.propagator.Extract(ctx, carrier(m.Header))
		dest, opts := dest, []trace.SpanStartOption{trace.WithLinks(trace.LinkFromContext(ctx))}
		if consumeCtx, meta := getDelivery(ctx); meta != nil {
			dest.stream = meta.Stream
			trackOnce.Do(func() { reader = in.consumerMetrics.track(consumeCtx, dest) })
			in.consumerMetrics.recordHandlerCall(ctx, reader)
			opts = append(opts, trace.WithAttributes(
				streamSequenceKey.Int64(int64(meta.Sequence.Stream)), deliveryCountKey.Int64(int64(meta.NumDelivered))))
		}
		op := in.startOperation(ctx, processOp, dest, m, opts...)
		defer op.end(nil)
		return op.run(m, next)
	}
}

func (in *instrumentation) trackSubscription(sub *nats.Subscription) (untrack func()) {
	return in.subMetrics.track(sub, in.resolver.resolveSubscription(sub))
}

// getDelivery returns nil metadata unless ctx is that of a JetStream consumer's handler.
func getDelivery(ctx context.Context) (jetstream.ConsumeContext, *jetstream.MsgMetadata) {
	delivery, ok := jetstream.DeliveryFromContext(ctx)
	if !ok {
		return nil, nil
	}
	meta, _ := delivery.Msg.Metadata() // A failure leaves the span without these attributes.
	return delivery.Reader, meta
}

// getServiceError returns nil unless reply is the error response of a service.
func getServiceError(reply *nats.Msg) error {
	if reply == nil || reply.Header.Get(micro.ErrorCodeHeader) == "" {
		return nil
	}
	return &micro.ServiceError{Code: reply.Header.Get(micro.ErrorCodeHeader), Description: reply.Header.Get(micro.ErrorHeader)}
}

// getServerAttributes returns nil if nc has no TCP connection to a server.
func getServerAttributes(nc *nats.Conn) []attribute.KeyValue {
	peer, peerErr := netip.ParseAddrPort(nc.ConnectedAddr())
	server, serverErr := url.Parse(nc.ConnectedUrlRedacted())
	if peerErr != nil || serverErr != nil {
		return nil
	}
	attrs := []attribute.KeyValue{
		semconv.ServerAddress(server.Hostname()),
		semconv.NetworkPeerAddress(peer.Addr().String()), semconv.NetworkPeerPort(int(peer.Port())),
	}
	if port, err := strconv.Atoi(server.Port()); err == nil {
		attrs = append(attrs, semconv.ServerPort(port))
	}
	return attrs
}
