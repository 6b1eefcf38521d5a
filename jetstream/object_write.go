package jetstream

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nuid"

	"github.com/mayfly-go/nats/internal/timers"
)

// objectWrite replaces the record of one name by compare-and-swap. Exactly one
// writer therefore replaces each record, and that writer purges its chunks. One
// goroutine at a time uses an objectWrite.
type objectWrite struct {
	store *objectStore
	name  string
	// build returns the metadata that replaces current, or an error that ends the write.
	build func(current *objectRecord) (*ObjectInfo, error)

	// unanswered are the publishes that may have been stored. They share msgID,
	// so that the stream stores at most one.
	unanswered []objectSwap
	msgID      string
	stored     *objectSwap // nil until the write has succeeded
	// isTombstoneDeferred means that a full bucket rejected stored.info, and that
	// stored.previous was purged instead.
	isTombstoneDeferred bool
}

// objectSwap is one attempt of an objectWrite.
type objectSwap struct {
	previous *objectRecord
	info     *ObjectInfo
}

// encodeObjectJSON fails on text that is not UTF-8, which JSON cannot represent.
func encodeObjectJSON(value any) ([]byte, error) {
	data, err := json.Marshal(value, json.Deterministic(true))
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrBadObjectMeta, err)
	}
	return data, nil
}

// run commits w, and then calls finish by runCleanup, with w.stored nil if w was
// not stored. The error of finish is cleanupErr.
func (w *objectWrite) run(ctx context.Context, finish func(context.Context) error) (info *ObjectInfo, err, cleanupErr error) {
	defer w.store.js.conn.AddInflight()()
	if err = w.commit(ctx); err == nil {
		info = w.stored.info
	}
	if ctx == nil {
		return nil, err, nil
	}
	cleanupErr = w.store.runCleanup(ctx, w.name, func(ctx context.Context) error {
		if err := w.resolveUnanswered(ctx); err != nil {
			return err
		}
		return finish(ctx)
	})
	if cleanupErr != errObjectCleanupPending && w.stored != nil {
		return w.stored.info, nil, cleanupErr
	}
	return info, err, cleanupErr
}

// commit repeats the swap until no other write intervenes.
func (w *objectWrite) commit(ctx context.Context) error {
	deadline := time.Now().Add(w.store.stream.getStallTimeout())
	for conflictCount := 0; w.stored == nil; conflictCount++ {
		err := w.store.retryCommand(ctx, w.trySwap)
		if !hasErrorCode(err, JSErrCodeStreamWrongLastSequence, JSErrCodeStreamWrongLastSequenceConstant) {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("nats: object %q was written concurrently on each of %d attempts: %w", w.name, conflictCount+1, err)
		}
		if err := timers.Sleep(ctx, retryBackoff.Delay(min(conflictCount, 3))); err != nil {
			return err
		}
	}
	return nil
}

func (w *objectWrite) trySwap(ctx context.Context) error {
	current, err := w.store.requestRecord(ctx, w.name)
	if err != nil || w.recognizeStored(current) {
		return err
	}
	info, err := w.build(current)
	if err != nil {
		return err
	}
	if len(w.unanswered) == 0 { // Some servers record the ID of a message that they reject.
		w.msgID = nuid.Next()
	}
	swap := objectSwap{current, info}
	switch ack, err := w.publish(ctx, info, current.sequence); {
	case err == nil:
		w.unanswered = append(w.unanswered, swap)
		w.markStored(ack.Sequence)
		return nil
	case isBucketFull(err) && info.Deleted && current.sequence > 0:
		return w.purgeRecord(ctx, swap)
	case !isObjectRejection(err) && !errors.Is(err, ErrBadObjectMeta):
		w.unanswered = append(w.unanswered, swap)
		return err
	default:
		return err
	}
}

func (w *objectWrite) publish(ctx context.Context, info *ObjectInfo, expectedSequence uint64) (*PubAck, error) {
	info.Bucket, info.ModTime = w.store.bucket, time.Now().UTC()
	data, err := encodeObjectJSON(info)
	if err != nil {
		return nil, err
	}
	header := map[string][]string{MsgRollup: {MsgRollupSubject}}
	return w.store.publishOnce(ctx, w.store.formatMetaSubject(w.name), header, data,
		WithMsgID(w.msgID), WithExpectLastSequencePerSubject(expectedSequence))
}

// recognizeStored reports whether current is an unanswered publish of w, and if so marks it as stored.
func (w *objectWrite) recognizeStored(current *objectRecord) bool {
	if len(w.unanswered) > 0 && current.msgID == w.msgID {
		w.markStored(current.sequence)
	}
	return w.stored != nil
}

// markStored selects the swap that was stored at sequence: the last that expected an earlier one.
func (w *objectWrite) markStored(sequence uint64) {
	w.stored = &w.unanswered[0]
	for _, swap := range w.unanswered {
		if swap.previous.sequence < sequence {
			w.stored = &swap
		}
	}
	w.unanswered = nil
}

var errObjectWriteUnresolved = errors.New("nats: the write was not acknowledged and the object has been written again since, so no chunks were purged")

// resolveUnanswered finds out whether a failed commit was stored nevertheless. It
// does not publish the record again, which could overwrite the caller's next write.
func (w *objectWrite) resolveUnanswered(ctx context.Context) error {
	if len(w.unanswered) == 0 {
		return nil
	}
	s := w.store
	if err := s.flushPublishes(ctx, w.msgID); err != nil {
		return err
	}
	current, err := s.retry(ctx, func(ctx context.Context) (*objectRecord, error) {
		if s.isReplicated() {
			return s.newRecord(s.stream.getFromLeader(ctx, getRequest{LastFor: s.formatMetaSubject(w.name)}))
		}
		return s.requestRecord(ctx, w.name)
	})
	switch {
	case err != nil || w.recognizeStored(current):
		return err
	case current.sequence != w.unanswered[0].previous.sequence:
		return errObjectWriteUnresolved
	}
	w.unanswered = nil
	return nil
}

// isBucketFull reports whether a publish exceeded a limit of the stream, the account or the server.
func isBucketFull(err error) bool {
	const codeAccountLimit, codeServerLimit, codeStoreFailed ErrorCode = 10002, 10023, 10077
	return hasErrorCode(err, codeAccountLimit, codeServerLimit, codeStoreFailed)
}

// purgeRecord deletes an object from a bucket that has no space for the tombstone in swap.
func (w *objectWrite) purgeRecord(ctx context.Context, swap objectSwap) error {
	err := w.store.stream.Purge(ctx, WithPurgeSubject(w.store.formatMetaSubject(w.name)), WithPurgeSequence(swap.previous.sequence+1))
	if err == nil {
		w.stored, w.unanswered, w.isTombstoneDeferred = &swap, nil, true
	}
	return err
}

// publishDeferredTombstone informs watchers after purgeRecord. The object is
// deleted either way, so a rejection is not an error.
func (w *objectWrite) publishDeferredTombstone(ctx context.Context) error {
	if !w.isTombstoneDeferred {
		return nil
	}
	w.msgID = nuid.Next()
	return w.store.retryCommand(ctx, func(ctx context.Context) error {
		if _, err := w.publish(ctx, w.stored.info, 0); !isObjectRejection(err) {
			return err
		}
		return nil
	})
}

// publishOnce is a synchronous publish whose retries are left to objectStore.retry.
func (s *objectStore) publishOnce(ctx context.Context, subject string, header map[string][]string, data []byte, opts ...PublishOpt) (*PubAck, error) {
	ack, err := s.js.publish(ctx, subject, header, data, append(opts, WithRetryAttempts(0)))
	if err == nil && ack.Sequence == 0 { // From a 2.10 cluster, for a duplicate of a message that is still replicating.
		return nil, ErrNoStreamResponse
	}
	return ack, err
}
