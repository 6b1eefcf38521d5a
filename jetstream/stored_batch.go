package jetstream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/budget"
	"github.com/mayfly-go/nats/internal/wire"
)

const (
	// maxBatchBytes is the size at which the server ends a batch.
	maxBatchBytes = 4 << 20
	// maxBatchMsgs is the server's limit for a batch of last messages.
	maxBatchMsgs = 1024
	// singleReplyTimeout is the silence after a first reply which shows that the API is
	// imported as a service that allows only one.
	singleReplyTimeout = 500 * time.Millisecond
)

func (s *stream) supportsBatches() bool {
	config := &s.CachedInfo().Config
	return config.AllowDirect && parseAPILevel(config.Metadata) >= apiLevel211 && !s.isBatchDenied.Load()
}

// batchHeaders are the headers that a batchReply decodes, which costs less than a map of all.
var batchHeaders = [...]string{
	SubjectHeader, SequenceHeader, LastSequenceHeader, TimeStampHeaer,
	operationHeader, MarkerReasonHeader, wire.StatusHeader, wire.DescriptionHeader,
}

// batchReply is one message of a batch.
type batchReply struct {
	header string                    // the block
	values [len(batchHeaders)]string // parts of header
	data   []byte
}

func newBatchReply(f *wire.Frame) *batchReply {
	r := &batchReply{header: string(f.Header), data: f.Data}
	if !f.Owned {
		r.data = slices.Clone(f.Data)
	}
	for line := range strings.Lines(r.header) {
		name, value, _ := strings.Cut(line, ":")
		if i := slices.Index(batchHeaders[:], name); i >= 0 {
			r.values[i] = strings.TrimSpace(value)
		}
	}
	return r
}

func (r *batchReply) decode() (*RawStreamMsg, error) {
	header, err := nats.DecodeHeadersMsg([]byte(r.header))
	if err != nil {
		return nil, err
	}
	return parseDirectReply(header, r.data)
}

// getHeader returns the last value of one of the batchHeaders.
func (r *batchReply) getHeader(name string) string {
	return r.values[slices.Index(batchHeaders[:], name)]
}

// directBatch is the response to a batched direct get.
type directBatch struct {
	replies []*batchReply
	// isTruncated means that the server may have ended it before its last match.
	isTruncated bool
}

// errBatchGap means that a reply was lost between servers. A repeated request can succeed.
var errBatchGap = fmt.Errorf("%w: a batched direct get lost a message", ErrNoStreamResponse)

// errBatchUnavailable means that the caller must use single gets, which also tell why.
var errBatchUnavailable = errors.New("nats: batched direct get is unavailable")

// getBatch sends one batched direct get. Ctx must have a deadline.
func (s *stream) getBatch(ctx context.Context, request getRequest) (directBatch, error) {
	batch, err := s.requestBatch(ctx, request)
	if errors.Is(err, nats.ErrPermissionViolation) || err == errBatchUnavailable {
		s.isBatchDenied.Store(true)
	} else if !errors.Is(err, nats.ErrNoResponders) {
		return batch, err
	}
	return directBatch{}, errBatchUnavailable
}

func (s *stream) requestBatch(ctx context.Context, request getRequest) (directBatch, error) {
	js, subject := s.js, s.js.prefix+"DIRECT.GET."+s.name
	request.MaxBytes = maxBatchBytes
	body, err := json.Marshal(request)
	if err != nil {
		return directBatch{}, err
	}
	release, err := js.reserveReceiveBudget(ctx, maxBatchBytes+int(js.nc.MaxPayload()))
	if err != nil {
		return directBatch{}, err
	}
	defer release()
	ctx, stopWatch := js.watchMappedDenial(ctx, subject)
	defer stopWatch()

	receiver := &batchReceiver{result: make(chan batchResult, 1)}
	token, reply, err := js.conn.ExpectReplies(subject, receiver)
	if err != nil {
		return directBatch{}, err
	}
	defer js.conn.CancelRequest(token)
	if trace := js.opts.ClientTrace; trace != nil && trace.RequestSent != nil {
		trace.RequestSent(subject, body)
	}
	if err := js.nc.PublishRequest(subject, reply, body); err != nil {
		return directBatch{}, err
	}
	for hadOneReply := false; ; {
		select {
		case result := <-receiver.result:
			if result.err != nil {
				return directBatch{}, result.err
			}
			return result.directBatch, result.checkContinuity()
		case <-ctx.Done():
			return directBatch{}, getContextError(ctx)
		case <-time.After(singleReplyTimeout):
			hasOneReply := receiver.replyCount.Load() == 1
			if hasOneReply && hadOneReply {
				return directBatch{}, errBatchUnavailable
			}
			hadOneReply = hasOneReply
		}
	}
}

type batchResult struct {
	directBatch
	end *batchReply // the status message
	err error
}

// checkContinuity verifies that each reply names the sequence of the one before it.
func (r *batchResult) checkContinuity() error {
	previous := "0"
	for _, reply := range r.replies {
		if reply.getHeader(LastSequenceHeader) != previous {
			return errBatchGap
		}
		previous = reply.getHeader(SequenceHeader)
	}
	if last := r.end.getHeader(LastSequenceHeader); last != "" && last != previous {
		return errBatchGap
	}
	return nil
}

// batchReceiver collects the replies of one batch. It implements requestmux.Receiver.
type batchReceiver struct {
	result     chan batchResult // takes only the first
	replyCount atomic.Int64
	// Only the read loop uses these.
	replies []*batchReply
	size    int
}

func (r *batchReceiver) HandleReply(f *wire.Frame) {
	reply := newBatchReply(f)
	status := wire.Status(f.Header)
	if status == 0 || reply.getHeader(SequenceHeader) != "" {
		r.replies, r.size = append(r.replies, reply), r.size+f.Size()
		r.replyCount.Add(1)
		return
	}
	result := batchResult{directBatch: directBatch{r.replies, r.size >= maxBatchBytes}, end: reply}
	switch line, _, _ := strings.Cut(reply.header, "\r"); {
	case status == 204, strings.HasSuffix(line, "404 No Results"):
	case status == 404: // A message was removed while the server read the batch, or none matches.
		result.isTruncated = true
	case status == 503:
		result.err = nats.ErrNoResponders
	default:
		result.err = newResponseError("DIRECT.GET", strconv.Quote(line))
	}
	r.finish(result)
}

func (r *batchReceiver) Fail(err error) { r.finish(batchResult{err: err}) }

func (r *batchReceiver) finish(result batchResult) {
	select {
	case r.result <- result:
	default:
	}
}

// reserveReceiveBudget waits until the server may be asked for size more bytes,
// so that many concurrent reads cannot exceed its max_pending.
func (js *client) reserveReceiveBudget(ctx context.Context, size int) (release func(), err error) {
	shared, granted := &js.conn.ReceiveBudget, make(chan struct{})
	reservation := &budget.Reservation{OnGrant: func() { close(granted) }}
	release = func() { shared.Release(reservation) }
	if shared.Reserve(reservation, size) {
		return release, nil
	}
	select {
	case <-granted:
		return release, nil
	case <-ctx.Done():
		err = ctx.Err()
	case <-js.conn.Closing():
		err = ErrConnectionClosed
	}
	release()
	return nil, err
}
