package otelnats

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/semconv/v1.45.0/messagingconv"
	"go.opentelemetry.io/otel/trace"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/jetstream"
	"github.com/mayfly-go/nats/micro"
)

// An operation is a publish, a request or a handler call.
type operation struct {
	name     string
	typeAttr attribute.KeyValue
	kind     trace.SpanKind
}

var (
	publishOp = operation{"publish", semconv.MessagingOperationTypeSend, trace.SpanKindProducer}
	requestOp = operation{"request", semconv.MessagingOperationTypeSend, trace.SpanKindClient}
	processOp = operation{"process", semconv.MessagingOperationTypeProcess, trace.SpanKindConsumer}
)

func (op operation) attributes(dest destination) []attribute.KeyValue {
	return append(dest.attributes(), semconv.MessagingOperationName(op.name), op.typeAttr)
}

// activeOperation is an operation in progress, with its span.
type activeOperation struct {
	operation
	ctx     context.Context // contains span
	span    trace.Span
	attrs   []attribute.KeyValue // for metrics, so of low cardinality
	meters  *operationMeters
	start   time.Time
	isEnded atomic.Bool
}

func (in *instrumentation) startOperation(ctx context.Context, op operation, dest destination, m *nats.Msg,
	opts ...trace.SpanStartOption,
) *activeOperation {
	active := &activeOperation{operation: op, attrs: op.attributes(dest), meters: &in.meters, start: time.Now()}
	active.ctx, active.span = in.tracer.Start(ctx, dest.spanName(op.name), append(opts,
		trace.WithSpanKind(op.kind),
		trace.WithAttributes(active.attrs...),
		trace.WithAttributes(semconv.MessagingDestinationName(m.Subject), semconv.MessagingMessageBodySize(len(m.Data))))...)
	return active
}

// run calls next, and ends the operation if that fails or panics. The error or
// panic is propagated unchanged.
func (a *activeOperation) run(m *nats.Msg, next func(context.Context, *nats.Msg) error) error {
	defer func() {
		if value := recover(); value != nil {
			a.end(fmt.Errorf("%w: %v", errPanic, value))
			panic(value)
		}
	}()
	err := next(a.ctx, m)
	if err != nil {
		a.end(err)
	}
	return err
}

// end records the operation's duration and err. Only the first call has an effect.
func (a *activeOperation) end(err error) {
	if a.isEnded.Swap(true) {
		return
	}
	if err != nil {
		errorAttr := classifyError(err)
		a.attrs = append(a.attrs, errorAttr)
		a.span.SetAttributes(errorAttr)
		a.span.SetStatus(codes.Error, err.Error())
		a.span.RecordError(err, trace.WithStackTrace(errors.Is(err, errPanic)))
	}
	a.meters.record(a.ctx, a.operation, time.Since(a.start), a.attrs)
	a.span.End()
}

var errPanic = errors.New("panic")

// errorTypes names the sentinels, which their Go type does not distinguish.
var errorTypes = []struct {
	err  error
	name string
}{
	{errPanic, "panic"},
	{nats.ErrTimeout, "timeout"},
	{context.DeadlineExceeded, "timeout"},
	{context.Canceled, "canceled"},
	{nats.ErrNoResponders, "no_responders"},
	{nats.ErrPermissionViolation, "permission_violation"},
	{nats.ErrMaxPayload, "max_payload"},
	{nats.ErrBadSubject, "bad_subject"},
	{nats.ErrReconnectBufExceeded, "reconnect_buffer_exceeded"},
	{nats.ErrConnectionDraining, "connection_draining"},
	{nats.ErrConnectionClosed, "connection_closed"},
	{nats.ErrDisconnected, "disconnected"},
	{jetstream.ErrAsyncPublishTimeout, "timeout"},
	{jetstream.ErrNoStreamResponse, "no_responders"},
	{jetstream.ErrTooManyStalledMsgs, "stalled"},
}

func classifyError(err error) attribute.KeyValue {
	for _, known := range errorTypes {
		if errors.Is(err, known.err) {
			return semconv.ErrorTypeKey.String(known.name)
		}
	}
	if apiErr, ok := errors.AsType[*jetstream.APIError](err); ok {
		return semconv.ErrorTypeKey.String(strconv.Itoa(int(apiErr.ErrorCode)))
	}
	if serviceErr, ok := errors.AsType[*micro.ServiceError](err); ok {
		// The code is the responder's text, so only a status code may split a metric.
		if code, err := strconv.Atoi(serviceErr.Code); err == nil && code >= 100 && code <= 599 {
			return semconv.ErrorTypeKey.String(strconv.Itoa(code))
		}
	}
	return semconv.ErrorType(err)
}

// operationMeters are the instruments that each operation updates as it ends.
type operationMeters struct {
	sent                          metric.Int64Counter
	sendDuration, processDuration metric.Float64Histogram
}

func newOperationMeters(meter metric.Meter) (operationMeters, error) {
	// The conventions' boundaries start at 5 ms, which is slow for NATS.
	seconds := metric.WithExplicitBucketBoundaries(
		0.0001, 0.0005, 0.001, 0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10)
	sent, sentErr := messagingconv.NewClientSentMessages(meter)
	sendDuration, sendDurationErr := messagingconv.NewClientOperationDuration(meter, seconds)
	processDuration, processDurationErr := messagingconv.NewProcessDuration(meter, seconds)
	return operationMeters{sent.Inst(), sendDuration.Inst(), processDuration.Inst()}, errors.Join(sentErr, sendDurationErr, processDurationErr)
}

func (m operationMeters) record(ctx context.Context, op operation, duration time.Duration, attrs []attribute.KeyValue) {
	attrOption := metric.WithAttributes(attrs...)
	if op.kind == trace.SpanKindConsumer {
		m.processDuration.Record(ctx, duration.Seconds(), attrOption)
		return
	}
	m.sent.Add(ctx, 1, attrOption)
	m.sendDuration.Record(ctx, duration.Seconds(), attrOption)
}
