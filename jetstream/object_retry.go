package jetstream

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/core"
)

// retry is stream.retry with errors that name the bucket.
func (s *objectStore) retry[R any](ctx context.Context, attempt func(context.Context) (R, error)) (R, error) {
	result, err := s.stream.retry(ctx, attempt)
	return result, toBucketError(err)
}

// retryCommand is retry for an attempt that has no result.
func (s *objectStore) retryCommand(ctx context.Context, attempt func(context.Context) error) error {
	_, err := s.retry(ctx, func(ctx context.Context) (struct{}, error) { return struct{}{}, attempt(ctx) })
	return err
}

// errObjectCleanupPending means that runCleanup stopped waiting.
var errObjectCleanupPending = fmt.Errorf("%w: the object store operation continues in the background", nats.ErrTimeout)

// runCleanup runs the idempotent steps that make the bucket consistent after a
// write of name. They must outlast ctx and any outage, so they run on a goroutine
// that exits when they succeed or fail permanently, or the connection closes.
// After the default timeout, runCleanup returns errObjectCleanupPending, and a
// later failure goes to the connection's ErrorHandler.
func (s *objectStore) runCleanup(ctx context.Context, name string, cleanup func(context.Context) error) error {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	result, abandoned := make(chan error), make(chan struct{})
	releaseDrain := s.js.conn.AddInflight()
	go func() {
		defer releaseDrain()
		err := cleanup(ctx)
		// Each step that fails in this way has been retried for the stall timeout.
		for isTransientError(err) && ctx.Err() == nil {
			err = cleanup(ctx)
		}
		cancel()
		select {
		case result <- err:
		case <-abandoned:
			s.reportCleanupError(name, err)
		}
	}()
	context.AfterFunc(ctx, s.js.conn.Watch(func(e core.Event) {
		if e.Kind == core.Closed {
			cancel()
		}
	}))
	select {
	case err := <-result:
		return err
	case <-time.After(s.js.opts.DefaultTimeout):
		close(abandoned)
		return errObjectCleanupPending
	}
}

// reportCleanupError passes a failure that may have left chunks to the connection's ErrorHandler.
func (s *objectStore) reportCleanupError(name string, err error) {
	if err != nil && err != errObjectCleanupPending && !errors.Is(err, ErrBucketNotFound) {
		s.js.conn.ReportError(fmt.Errorf("nats: cleanup after a write of object %q in bucket %q: %w", name, s.bucket, err))
	}
}

// purgeChunks removes the content with a NUID.
func (s *objectStore) purgeChunks(ctx context.Context, id string) error {
	return s.retryCommand(ctx, func(ctx context.Context) error { return s.stream.Purge(ctx, WithPurgeSubject(s.chunkPrefix+id)) })
}

// countChunks returns how many chunks with a NUID the stream's leader has.
func (s *objectStore) countChunks(ctx context.Context, id string) (uint64, error) {
	return s.retry(ctx, func(ctx context.Context) (uint64, error) {
		info, err := s.stream.Info(ctx, WithSubjectFilter(s.chunkPrefix+id))
		switch {
		case err != nil:
			return 0, err
		case info.isLeaderless():
			return 0, ErrNoStreamResponse
		}
		return info.State.Subjects[s.chunkPrefix+id], nil
	})
}

// flushPublishes returns once the stream has applied this connection's earlier
// publishes. An API request could overtake them, so it sends another publish,
// with a precondition that is always false. It may purge chunks with the NUID id.
func (s *objectStore) flushPublishes(ctx context.Context, id string) error {
	err := s.retryCommand(ctx, func(ctx context.Context) error {
		_, err := s.publishOnce(ctx, s.chunkPrefix+id, nil, nil, WithExpectStream(objectStreamPrefix))
		if isObjectRejection(err) {
			return nil
		}
		return err
	})
	if err != nil {
		return err
	}
	// In a cluster the rejection can precede their replication, but the response to
	// a purge follows it. That purge removes only what was applied when it arrived.
	return s.purgeChunks(ctx, id)
}

// isObjectRejection reports whether a request certainly had no effect, and would have none if repeated.
func isObjectRejection(err error) bool {
	_, isResponse := errors.AsType[*APIError](err)
	return isResponse && !isTransientError(err) || errors.Is(err, nats.ErrPermissionViolation) ||
		errors.Is(err, nats.ErrMaxPayload) || errors.Is(err, nats.ErrMaxControlLine)
}
