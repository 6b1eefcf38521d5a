package jetstream

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/wire"
	"github.com/mayfly-go/nats/jetstream/internal/consume"
)

// The headers that [DeadLetter] adds.
const (
	DeadLetterStreamHeader   = "Dead-Letter-Stream"
	DeadLetterConsumerHeader = "Dead-Letter-Consumer"
	DeadLetterSubjectHeader  = "Dead-Letter-Subject"
	DeadLetterSequenceHeader = "Dead-Letter-Sequence"
	DeadLetterTimeHeader     = "Dead-Letter-Time" // when the original was stored, in RFC 3339 format
	DeadLetterAttemptsHeader = "Dead-Letter-Attempts"
	DeadLetterErrorHeader    = "Dead-Letter-Error" // on one line, and at most 1,024 characters
)

// deadLetterHeaders is the added headers, in the order in which a copy that is too large omits them.
var deadLetterHeaders = []string{
	DeadLetterErrorHeader, DeadLetterTimeHeader, DeadLetterAttemptsHeader, DeadLetterConsumerHeader,
	MsgIDHeader, DeadLetterSubjectHeader, DeadLetterStreamHeader, DeadLetterSequenceHeader,
}

// DeadLetter makes a consumer's Handle publish a message to subject when it has
// failed with a [Permanent] error or for the last time that MaxDeliver allows. A
// stream must store subject. The original is terminated only after that; if
// storing fails, this is reported and retried.
//
// The copy has the original's data and headers, except those that start with
// "Nats-", on which the stream would act. It also has the DeadLetter headers, as
// far as they fit within the server's and the stream's size limits.
func DeadLetter(subject string) nats.HandleOption {
	return handleOption(func(c *readerConfig) error {
		if !wire.ValidLiteral(subject) {
			return newOptionError("DeadLetter: subject must be valid and have no wildcard, got %q", subject)
		}
		c.deadLetterSubject = subject
		return nil
	})
}

type deadLetterStore struct {
	js      *client
	subject string
}

func (s *deadLetterStore) store(ctx context.Context, d *consume.Delivery, f consume.Failure) error {
	m := (*msg)(d)
	if m.Subject() == s.subject { // Each copy would fail too, and be copied again.
		return fmt.Errorf("%w: the consumer reads its own DeadLetter subject %q", ErrInvalidOption, s.subject)
	}
	handlerCtx, cause := splitHandlerContext(f.Err)
	if handlerCtx != nil {
		ctx = context.WithoutCancel(handlerCtx)
	}
	header := make(nats.Header)
	for name, values := range m.Headers() {
		if _, err := wire.AppendHeader(nil, nats.Header{name: nil}); err == nil && !strings.HasPrefix(name, "Nats-") {
			for _, value := range values {
				header.Add(name, toHeaderValue(value))
			}
		}
	}
	meta := m.meta()
	header.Set(DeadLetterStreamHeader, meta.Stream)
	header.Set(DeadLetterConsumerHeader, meta.Consumer)
	header.Set(DeadLetterSubjectHeader, m.Subject())
	header.Set(DeadLetterSequenceHeader, strconv.FormatUint(meta.Sequence.Stream, 10))
	header.Set(DeadLetterTimeHeader, meta.Timestamp.UTC().Format(time.RFC3339Nano))
	header.Set(DeadLetterAttemptsHeader, strconv.FormatUint(f.Attempts, 10))
	header.Set(DeadLetterErrorHeader, toHeaderValue(fmt.Sprintf("%.1024s", cause)))
	// A repeated attempt stores one copy. The time tells recreated streams apart.
	header.Set(MsgIDHeader, fmt.Sprintf("%s.%s.%d.%d", meta.Stream, meta.Consumer, meta.Sequence.Stream, meta.Timestamp.UnixNano()))
	for index := 0; ; index++ {
		_, err := s.js.publish(ctx, s.subject, header, m.Data(), nil)
		if index == len(deadLetterHeaders) || !isTooLarge(err) && !errors.Is(err, nats.ErrMaxPayload) {
			return err
		}
		header.Del(deadLetterHeaders[index])
	}
}

// toHeaderValue puts text on one line, without leading or trailing whitespace.
func toHeaderValue(text string) string { return strings.TrimSpace(lineBreaks.Replace(text)) }

var lineBreaks = strings.NewReplacer("\r\n", " ", "\r", " ", "\n", " ")
