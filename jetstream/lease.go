package jetstream

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/nats-io/nuid"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/timers"
)

// Failures of leases.
var (
	// ErrLeaseLost is the cause of a lease's context if the lease was not renewed
	// in time, or its key was changed.
	ErrLeaseLost = newClientError("lease lost")
	// ErrLeaseNotSupported rejects a bucket that could expire a lease late, or lose it early.
	ErrLeaseNotSupported = newClientError("bucket cannot expire the lease")
)

const (
	// A holder renews after 1/renewalDivisor of the ttl. It gives up 1/marginDivisor
	// of the ttl before the key can expire, which covers scheduling delays and the
	// clock differences between servers.
	renewalDivisor, marginDivisor = 4, 5
	// maxLeasePollInterval is the longest time between two attempts to acquire a lease.
	maxLeasePollInterval = 250 * time.Millisecond
)

// Lease is the exclusive ownership of a key, for leader election or as a lock. It
// is safe for concurrent use.
type Lease struct {
	bucket *bucket
	key    string
	holder []byte // the key's value, unique to this lease
	// ttl is the shortest time for which the bucket keeps a write. Unless keyTTL is
	// zero, each write carries that.
	ttl, keyTTL time.Duration
	token       uint64

	ctx    context.Context
	cancel context.CancelCauseFunc
	done   chan struct{} // closed when the renewals have ended
	// revision is the latest known write of the holder. It is constant once done is closed.
	revision uint64
}

// AcquireLease waits until it holds key, and then renews the lease until Release.
// Ctx limits only the wait. If the holder stops, another can acquire the lease
// after ttl, which must be at least one second.
//
// The bucket must be able to expire the key: it needs a LimitMarkerTTL, or a TTL of
// at most ttl. It also needs FileStorage, so that a restart keeps the key. Otherwise
// the error matches ErrLeaseNotSupported. Only leases may write the key.
func AcquireLease(ctx context.Context, kv KeyValue, key string, ttl time.Duration) (*Lease, error) {
	l, err := newLease(ctx, kv, key, ttl)
	if err != nil {
		return nil, err
	}
	for {
		sentAt := time.Now()
		err := l.tryAcquire(ctx)
		if err == nil && time.Now().Before(l.getDeadline(sentAt)) {
			l.token = l.revision
			l.ctx, l.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
			go l.renewUntilCanceled(sentAt)
			return l, nil
		}
		if err != nil && !errors.Is(err, ErrKeyExists) && !errors.Is(err, ErrKeyRevisionMismatch) && !isTransientError(err) {
			return nil, err
		}
		interval := min(l.ttl/10, maxLeasePollInterval)
		if err := timers.Sleep(ctx, interval/2+rand.N(interval/2)); err != nil {
			return nil, err
		}
	}
}

func newLease(ctx context.Context, kv KeyValue, key string, ttl time.Duration) (*Lease, error) {
	if kv == nil || ttl < time.Second {
		return nil, newOptionError("AcquireLease needs a bucket and a ttl of at least 1s, got %v", ttl)
	}
	if err := checkKey(key); err != nil {
		return nil, err
	}
	// Status gives the current settings, and the handle itself if kv wraps it.
	anyStatus, err := kv.Status(ctx)
	if err != nil {
		return nil, err
	}
	status, isOwn := anyStatus.(*KeyValueBucketStatus)
	if !isOwn || status.bucket == nil || status.bucket.isMirror {
		return nil, fmt.Errorf("%w: %q is a mirror, or was not opened by this package", ErrLeaseNotSupported, kv.Bucket())
	}
	l := &Lease{bucket: status.bucket, key: key, holder: []byte(nuid.Next()), ttl: ttl, done: make(chan struct{})}
	switch config := &status.info.Config; {
	case config.Storage == MemoryStorage:
		return nil, fmt.Errorf("%w: create bucket %q with FileStorage: a restart empties MemoryStorage, which frees the key early and resets the tokens",
			ErrLeaseNotSupported, kv.Bucket())
	case config.MaxAge > 0 && config.MaxAge <= ttl:
		l.ttl = config.MaxAge
	// With more history, the server raises a key's TTL to that of the markers.
	case config.AllowMsgTTL && (config.MaxMsgsPerSubject == 1 || config.SubjectDeleteMarkerTTL <= ttl):
		l.ttl = ttl.Truncate(time.Second) // the server's resolution
		l.keyTTL = l.ttl
	default:
		return nil, fmt.Errorf("%w: create bucket %q with a LimitMarkerTTL (nats-server 2.11 or later) or a TTL, of at most %v",
			ErrLeaseNotSupported, kv.Bucket(), ttl)
	}
	return l, nil
}

// getDeadline returns how long the holder may rely on a write that it sent at sentAt.
func (l *Lease) getDeadline(sentAt time.Time) time.Time {
	return sentAt.Add(l.ttl - l.ttl/marginDivisor)
}

// withAttemptTimeout leaves time to repeat a request whose response is lost.
func (l *Lease) withAttemptTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, min(l.ttl/renewalDivisor, l.bucket.keys.stream.js.opts.DefaultTimeout))
}

func (l *Lease) tryAcquire(ctx context.Context) (err error) {
	ctx, cancel := l.withAttemptTimeout(ctx)
	defer cancel()
	// Reading first spares the stream's leader, and finds an earlier attempt whose ack was lost.
	switch e, err := l.bucket.readLatest(ctx, l.key, 0); {
	case err != nil:
		return err
	case !e.isLive():
		l.revision, err = l.bucket.Create(ctx, l.key, l.holder, KeyTTL(l.keyTTL))
		return err
	case bytes.Equal(e.value, l.holder):
		l.revision = e.revision
		return l.renew(ctx)
	}
	return ErrKeyExists
}

func (l *Lease) renew(ctx context.Context) error {
	revision, err := l.writeIfHeld(ctx, l.revision, l.holder, writeConfig{ttl: l.keyTTL})
	l.revision = max(l.revision, revision)
	return err
}

// writeIfHeld writes the key if its latest entry is the holder's, which has reached revision.
// Otherwise the error matches ErrKeyRevisionMismatch.
func (l *Lease) writeIfHeld(ctx context.Context, revision uint64, value []byte, config writeConfig) (uint64, error) {
	for config.isConditional = true; ; {
		config.expectedRevision = revision
		written, err := l.bucket.write(ctx, l.key, value, config)
		conflict, isResponse := errors.AsType[*APIError](err)
		if !isResponse || !errors.Is(err, ErrKeyRevisionMismatch) {
			return written, err
		}
		// A renewal whose ack was lost may have been stored, or may still be replicating.
		e, readErr := l.bucket.readLatest(ctx, l.key, max(revision, parseConflictRevision(conflict)))
		switch {
		case readErr != nil:
			return 0, readErr
		case !e.isLive() || !bytes.Equal(e.value, l.holder):
			return 0, err
		case e.revision == revision:
			if err := timers.Sleep(ctx, retryBackoff.Initial); err != nil {
				return 0, err
			}
		}
		revision = e.revision
	}
}

// renewUntilCanceled runs on its own goroutine, and exits when l.ctx ends.
func (l *Lease) renewUntilCanceled(sentAt time.Time) {
	defer close(l.done)
	// A timer ends the lease, so that it does not depend on a request returning.
	expiry := time.AfterFunc(time.Until(l.getDeadline(sentAt)), func() {
		l.cancel(fmt.Errorf("%w: key %q was not renewed in time", ErrLeaseLost, l.key))
	})
	defer expiry.Stop()
	for delay := time.Until(sentAt.Add(l.ttl / renewalDivisor)); ; {
		select {
		case <-time.After(delay):
		case <-l.bucket.keys.stream.js.conn.Closing():
			l.cancel(fmt.Errorf("%w: %w", ErrLeaseLost, nats.ErrConnectionClosed))
			return
		case <-l.ctx.Done():
			return
		}
		sentAt = time.Now()
		ctx, cancel := l.withAttemptTimeout(l.ctx)
		err := l.renew(ctx)
		cancel()
		switch {
		case err == nil:
			expiry.Reset(time.Until(l.getDeadline(sentAt)))
			delay = time.Until(sentAt.Add(l.ttl / renewalDivisor))
		case isTransientError(err):
			delay = min(l.ttl/20, maxLeasePollInterval)
		default:
			l.cancel(fmt.Errorf("%w: %w", ErrLeaseLost, err))
			return
		}
	}
}

// Context returns a context that ends before another holder can acquire the lease,
// even if this one is disconnected. [context.Cause] then matches ErrLeaseLost, or is
// [context.Canceled] after Release. It has the values of the context of AcquireLease.
func (l *Lease) Context() context.Context { return l.ctx }

// Token returns a fencing token, which is higher than that of every earlier holder
// of the key. A resource that rejects lower tokens is safe from a paused holder.
func (l *Lease) Token() uint64 { return l.token }

// Release ends the lease's context, and then lets another holder acquire the key.
// It succeeds if the lease was already lost or released. If it fails, the key
// expires after its ttl.
func (l *Lease) Release(ctx context.Context) error {
	l.cancel(nil)
	<-l.done
	ctx, cancel := l.bucket.keys.stream.js.withDefaultTimeout(ctx)
	defer cancel()
	_, err := l.bucket.keys.stream.retry(ctx, func(ctx context.Context) (uint64, error) {
		return l.writeIfHeld(ctx, l.revision, nil, writeConfig{op: KeyValueDelete})
	})
	if errors.Is(err, ErrKeyRevisionMismatch) {
		return nil
	}
	return toBucketError(err)
}
