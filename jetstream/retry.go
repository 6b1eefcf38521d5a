package jetstream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/timers"
)

var retryBackoff = timers.Backoff{Initial: 10 * time.Millisecond, Max: time.Second, Jitter: 100 * time.Millisecond}

// getStallTimeout returns how long a transfer may make no progress. With the
// default settings it covers a reconnect followed by a leader election.
func (s *stream) getStallTimeout() time.Duration {
	const factor = 6
	return factor * min(s.js.opts.DefaultTimeout, 24*time.Hour) // The bound prevents overflow.
}

// isTransientError reports whether repeating the failed request could succeed.
func isTransientError(err error) bool {
	const codeUnavailable, codeStreamOffline, codeIngestQueueFull ErrorCode = 10008, 10118, 10167
	return hasErrorCode(err, codeUnavailable, codeStreamOffline, codeIngestQueueFull, codeDuplicateInFlight) || isLeadershipLost(err) ||
		slices.ContainsFunc([]error{
			context.DeadlineExceeded, nats.ErrTimeout, nats.ErrDisconnected, nats.ErrReconnectBufExceeded,
			nats.ErrNoResponders, ErrNoStreamResponse, ErrTooManyStalledMsgs,
		}, func(target error) bool { return errors.Is(err, target) })
}

// retry repeats an idempotent attempt while its error is transient, until ctx
// ends or the stall timeout passes. An attempt's timeout starts at the default
// timeout and doubles each time it expires, so that a slow link still progresses.
func (s *stream) retry[R any](ctx context.Context, attempt func(context.Context) (R, error)) (result R, err error) {
	if ctx == nil {
		return result, nats.ErrInvalidContext
	}
	timeout, deadline := s.js.opts.DefaultTimeout, time.Now().Add(s.getStallTimeout())
	for failureCount := 1; ; failureCount++ {
		attemptCtx, cancel := context.WithTimeout(ctx, min(timeout, time.Until(deadline)))
		result, err = attempt(attemptCtx)
		// A stream that does not respond is either electing a leader or deleted.
		if errors.Is(err, ErrNoStreamResponse) {
			if _, infoErr := s.Info(attemptCtx); errors.Is(infoErr, ErrStreamNotFound) {
				err = infoErr
			}
		}
		cancel()
		if !isTransientError(err) {
			return result, err
		}
		if errors.Is(err, context.DeadlineExceeded) {
			timeout = addDurations(timeout, timeout)
		}
		if ctxErr := timers.Sleep(ctx, retryBackoff.Delay(failureCount)); ctxErr != nil {
			if errors.Is(err, ctxErr) {
				return result, err
			}
			return result, fmt.Errorf("%w: %w", err, ctxErr)
		}
		if time.Until(deadline) <= 0 {
			return result, fmt.Errorf("%w: %w", s.newStallError(), err)
		}
	}
}

func (s *stream) newStallError() error {
	return fmt.Errorf("%w: no progress in stream %s for %v", nats.ErrTimeout, s.name, s.getStallTimeout())
}

// isLeaderless reports whether a follower sent info during an election, so that it may be stale.
func (info *StreamInfo) isLeaderless() bool {
	return info.Cluster != nil && len(info.Cluster.Replicas) > 0 && info.Cluster.Leader == ""
}
