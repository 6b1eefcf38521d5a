package jetstream

import (
	"context"
	"fmt"
	"strconv"

	"github.com/nats-io/nuid"

	"github.com/mayfly-go/nats"
)

// The headers that make messages one atomic batch.
const (
	batchIDHeader       = "Nats-Batch-Id"
	batchSequenceHeader = "Nats-Batch-Sequence"
	batchCommitHeader   = "Nats-Batch-Commit"
)

func (js *client) PublishAtomic(ctx context.Context, msgs ...*nats.Msg) (ack *PubAck, err error) {
	switch {
	case ctx == nil:
		return nil, nats.ErrInvalidContext
	case len(msgs) == 0:
		return nil, fmt.Errorf("%w: PublishAtomic needs at least one message", nats.ErrInvalidArg)
	}
	ctx, cancel := js.withDefaultTimeout(ctx)
	defer cancel()
	if err := js.requireAPILevel(ctx, apiLevel212, "PublishAtomic"); err != nil {
		return nil, err
	}

	batch := make([]*outboundMsg, 0, len(msgs))
	defer func() {
		for _, m := range batch {
			if m.call != nil {
				m.call.notifyObservers(ack, err)
			}
		}
	}()
	for i, m := range msgs {
		prepared, err := js.prepareBatchMsg(ctx, m, i+1, len(msgs))
		if err != nil {
			return nil, newBatchMsgError(i, err)
		}
		batch = append(batch, prepared)
	}
	attempt := func() (*PubAck, error) { return js.storeBatch(ctx, batch) }
	return retryPublish(ctx, DefaultPubRetryAttempts, DefaultPubRetryWait, attempt, func() (isSmaller bool) {
		for _, m := range batch {
			isSmaller = m.removeOptionalHeaders() || isSmaller
		}
		return isSmaller
	})
}

// prepareBatchMsg numbers m, passes it through middleware and checks it.
// Middleware sees every batch header, so that it can tell the final size.
func (js *client) prepareBatchMsg(ctx context.Context, m *nats.Msg, sequence, batchSize int) (*outboundMsg, error) {
	if m == nil {
		return nil, nats.ErrInvalidMsg
	}
	header := cloneHeader(m.Header)
	header.Set(batchIDHeader, nuid.Next()) // Each attempt replaces it.
	header.Set(batchSequenceHeader, strconv.Itoa(sequence))
	header.Del(batchCommitHeader) // A message read from an earlier batch may have one.
	if sequence == batchSize {
		header.Set(batchCommitHeader, "1")
	}
	check := func(ctx context.Context, m outboundMsg) (*outboundMsg, error) {
		return &m, js.checkOutboundMsg(ctx, m)
	}
	outbound := outboundMsg{subject: m.Subject, header: header, data: m.Data}
	if js.middleware == nil {
		return check(ctx, outbound)
	}
	return js.callMiddleware(ctx, outbound, true, check)
}

// storeBatch makes one attempt to store batch, under a new batch ID.
func (js *client) storeBatch(ctx context.Context, batch []*outboundMsg) (*PubAck, error) {
	requests := make([]publishRequest, 0, len(batch))
	defer func() {
		for _, request := range requests {
			js.conn.CancelRequest(request.token)
		}
	}()
	batchID := nuid.Next()
	for i, m := range batch {
		m.header.Set(batchIDHeader, batchID)
		request, err := js.startPublishRequest(ctx, *m)
		if err != nil {
			return nil, newBatchMsgError(i, err)
		}
		requests = append(requests, request)
		if i > 0 || len(batch) == 1 {
			continue
		}
		// The first reply shows whether the stream stages messages or stores them.
		if reply := js.waitForReply(ctx, request); reply.err == nil {
			return nil, fmt.Errorf("%w; stream %s stored only the first message, at sequence %d",
				apiLevel211.require(apiLevel212, "PublishAtomic"), reply.ack.Stream, reply.ack.Sequence)
		} else if !reply.isEmpty {
			return nil, reply.err
		}
	}

	ack, err := js.waitForReply(ctx, requests[len(requests)-1]).getAck()
	if hasErrorCode(err, codeBatchIncomplete) {
		// The commit reports only a gap. The reply to the rejected message has the cause.
		for i, request := range requests {
			select {
			case reply := <-request.replies:
				if reply.err != nil && !reply.isEmpty {
					return nil, newBatchMsgError(i, reply.err)
				}
			default:
			}
		}
	}
	return ack, err
}

func newBatchMsgError(index int, err error) error {
	return fmt.Errorf("%w (message at index %d of the batch)", err, index)
}
