package jetstream

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/nats-io/nuid"

	"github.com/mayfly-go/nats"
)

const (
	// uploadWindowBytes limits the unacknowledged chunks of a client's puts
	// together. It is far below the 128 MiB at which a stream drops publishes.
	uploadWindowBytes = 8 << 20
	// uploadWindowChunks limits the unacknowledged chunks of one put.
	uploadWindowChunks = 512
)

// objectUpload stores the chunks of one Put, each once and in order, since a
// chunk's position is defined only by its stream sequence.
//
// Chunks are published asynchronously and confirmed oldest first. After a
// transient failure each unconfirmed chunk is resent synchronously under its
// message ID, so that the ack reveals where it is. One that was stored ahead of
// its predecessor is deleted, and stored again under a new ID.
type objectUpload struct {
	store      *objectStore
	info       *ObjectInfo // complete once run has succeeded
	subject    string
	bufferSize int
	publisher  *asyncPublisher

	window       []pendingChunk // oldest first
	freeBuffers  [][]byte
	lastSequence uint64 // of the latest confirmed chunk
	isRecovering bool   // no chunk is published until window is empty
	hasResent    bool
}

type pendingChunk struct {
	data   []byte
	msgID  string
	future *future // nil if the publish failed with err
	err    error
}

func (s *objectStore) newUpload(meta ObjectMeta, bufferSize int) *objectUpload {
	id := nuid.Next()
	return &objectUpload{
		store: s, info: &ObjectInfo{ObjectMeta: meta, NUID: id}, subject: s.chunkPrefix + id, bufferSize: bufferSize,
		// confirmOldest times each ack from the previous one, rather than from its publish.
		publisher: s.js.newAsyncPublisher(asyncOptions{maxPending: uploadWindowChunks, timeout: math.MaxInt64}),
	}
}

// run stores all of reader. If it fails or reader panics, it removes the chunks.
func (u *objectUpload) run(ctx context.Context, reader io.Reader) error {
	needsDiscard := true
	u.store.js.uploadCount.Add(1)
	defer func() {
		u.store.js.uploadCount.Add(-1)
		if needsDiscard {
			u.discardChunks(ctx)
		}
	}()
	if err := u.publishAll(ctx, reader); err != nil {
		// A read-only bucket has stored nothing, and would reject the purge too.
		const codeStreamSealed ErrorCode = 10109
		isReadOnly := hasErrorCode(err, codeStreamSealed) || errors.Is(err, nats.ErrPermissionViolation)
		needsDiscard = u.lastSequence > 0 || !isReadOnly
		return err
	}
	if err := u.checkChunkCount(ctx); err != nil {
		return err
	}
	needsDiscard = false
	return nil
}

func (u *objectUpload) publishAll(ctx context.Context, reader io.Reader) error {
	// Hashing takes more than half of the CPU time, so it runs beside the reads and publishes.
	digest := sha256.New()
	unhashed, hashed := make(chan []byte, uploadWindowChunks), make(chan struct{}, uploadWindowChunks)
	defer close(unhashed)
	go func() {
		for data := range unhashed {
			digest.Write(data)
			hashed <- struct{}{}
		}
	}()
	for isAtEOF := false; !isAtEOF; {
		data, err := fillChunk(ctx, reader, u.takeBuffer())
		if isAtEOF = err == io.EOF; err != nil && !isAtEOF {
			return err
		}
		if len(data) > 0 {
			if u.info.Chunks == math.MaxUint32 {
				return newOptionError("ChunkSize %d gives object %q more than %d chunks", u.bufferSize, u.info.Name, u.info.Chunks)
			}
			unhashed <- data
			u.publish(ctx, data)
		}
		for len(u.window) > 0 && (isAtEOF || u.mustConfirmOldest()) {
			if err := u.confirmOldest(ctx); err != nil {
				return err
			}
			<-hashed // The chunk's buffer is reused next.
		}
		u.isRecovering = false
	}
	u.info.Digest = GetObjectDigestValue(digest)
	return nil
}

func (u *objectUpload) takeBuffer() []byte {
	last := len(u.freeBuffers) - 1
	if last < 0 {
		return make([]byte, u.bufferSize)
	}
	buffer := u.freeBuffers[last]
	u.freeBuffers = u.freeBuffers[:last]
	return buffer[:u.bufferSize]
}

// fillChunk reads until buffer is full or reader fails. Unlike io.ReadFull, it
// distinguishes the end of reader from an io.ErrUnexpectedEOF that reader returns.
func fillChunk(ctx context.Context, reader io.Reader, buffer []byte) (_ []byte, err error) {
	size := 0
	for size < len(buffer) && err == nil {
		if err = ctx.Err(); err == nil {
			var n int
			n, err = reader.Read(buffer[size:])
			size += n
		}
	}
	return buffer[:size], err
}

func (u *objectUpload) publish(ctx context.Context, data []byte) {
	chunk := pendingChunk{data: data, msgID: nuid.Next()}
	chunk.future, chunk.err = u.publisher.publish(ctx, u.subject, nil, data,
		[]PublishOpt{WithMsgID(chunk.msgID), WithRetryAttempts(0), WithStallWait(u.store.js.opts.DefaultTimeout)})
	u.isRecovering = chunk.err != nil
	u.window = append(u.window, chunk)
	u.info.Chunks++
	u.info.Size += uint64(len(data))
}

// mustConfirmOldest reports whether confirmOldest precedes the next publish.
func (u *objectUpload) mustConfirmOldest() bool {
	windowBytes := uploadWindowBytes / int(u.store.js.uploadCount.Load())
	return u.isRecovering || u.window[0].future.isResolved.Load() ||
		len(u.window) >= min(uploadWindowChunks, windowBytes/u.bufferSize)
}

// confirmOldest returns once the oldest chunk of the window is stored after its predecessor.
func (u *objectUpload) confirmOldest(ctx context.Context) error {
	chunk := &u.window[0]
	ack, err := u.waitForAck(ctx, chunk)
	if isTransientError(err) && ctx.Err() == nil {
		u.publisher.failAll(err)
		ack, err = u.resend(ctx, chunk)
	}
	if err == nil && ack.Sequence <= u.lastSequence {
		ack, err = u.moveToEnd(ctx, chunk, ack.Sequence)
	}
	if err != nil {
		return err
	}
	u.lastSequence = ack.Sequence
	u.freeBuffers = append(u.freeBuffers, chunk.data)
	u.window = slices.Delete(u.window, 0, 1)
	return nil
}

func (u *objectUpload) waitForAck(ctx context.Context, chunk *pendingChunk) (*PubAck, error) {
	if chunk.err != nil {
		return nil, chunk.err
	}
	ctx, cancel := context.WithTimeout(ctx, u.store.js.opts.DefaultTimeout)
	defer cancel()
	return chunk.future.wait(ctx)
}

func (u *objectUpload) resend(ctx context.Context, chunk *pendingChunk) (*PubAck, error) {
	u.isRecovering, u.hasResent = true, true
	return u.store.retry(ctx, func(ctx context.Context) (*PubAck, error) {
		return u.store.publishOnce(ctx, u.subject, nil, chunk.data, WithMsgID(chunk.msgID))
	})
}

// moveToEnd deletes chunk from sequence, which is ahead of its predecessor, and stores it again.
func (u *objectUpload) moveToEnd(ctx context.Context, chunk *pendingChunk, sequence uint64) (*PubAck, error) {
	s := u.store
	err := s.retryCommand(ctx, func(ctx context.Context) error { return s.stream.DeleteMsg(ctx, sequence) })
	// A repeated deletion finds no message. checkChunkCount detects one that was refused.
	if _, isResponse := errors.AsType[*APIError](err); err != nil && !isResponse {
		return nil, fmt.Errorf("nats: deleting a chunk of object %q that was stored out of order: %w", u.info.Name, err)
	}
	chunk.msgID = nuid.Next()
	ack, err := u.resend(ctx, chunk)
	if err == nil && ack.Sequence <= u.lastSequence {
		return nil, fmt.Errorf("%w: the sequence of bucket %q fell from %d to %d during the put of %q",
			ErrDigestMismatch, s.bucket, u.lastSequence, ack.Sequence, u.info.Name)
	}
	return ack, err
}

// checkChunkCount detects chunks that expired or were lost since their acks, and
// chunks that were resent after the stream's duplicate window.
func (u *objectUpload) checkChunkCount(ctx context.Context) error {
	if u.info.Chunks <= 1 && !u.hasResent {
		return nil
	}
	count, err := u.store.countChunks(ctx, u.info.NUID)
	if err == nil && count != uint64(u.info.Chunks) {
		return newChunkCountError(u.info, count)
	}
	return err
}

func newChunkCountError(info *ObjectInfo, count uint64) error {
	return fmt.Errorf("%w: the bucket has %d chunks of object %q, expected %d", ErrDigestMismatch, count, info.Name, info.Chunks)
}

// discardChunks removes every chunk that was sent, including those still in transit.
func (u *objectUpload) discardChunks(ctx context.Context) {
	if u.info.Chunks == 0 {
		return
	}
	u.publisher.failAll(context.Canceled)
	s, id, isInTransit := u.store, u.info.NUID, len(u.window) > 0
	s.reportCleanupError(u.info.Name, s.runCleanup(ctx, u.info.Name, func(ctx context.Context) error {
		if isInTransit {
			// Middleware can fail the flush, as it may have failed the put. The purge must still run.
			if err := s.flushPublishes(ctx, id); isTransientError(err) {
				return err
			}
		}
		return s.purgeChunks(ctx, id)
	}))
}
