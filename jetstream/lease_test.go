package jetstream_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/jetstream"
)

const leaseTTL = 2 * time.Second

// runForEachLeaseBucket runs test with each way in which a bucket can expire a lease.
func runForEachLeaseBucket(t *testing.T, test func(*testing.T, *fixture, jetstream.KeyValue)) {
	t.Parallel()
	for name, config := range map[string]jetstream.KeyValueConfig{"TTL": {TTL: leaseTTL}, "LimitMarkerTTL": {LimitMarkerTTL: time.Hour}} {
		t.Run(name, func(t *testing.T) {
			if config.LimitMarkerTTL > 0 {
				testutil.SkipIfServerOlderThan(t, "2.11")
			}
			f := setup(t)
			test(t, f, f.createBucket(config))
		})
	}
}

func TestLeaseIsRenewedUntilRelease(t *testing.T) {
	runForEachLeaseBucket(t, func(t *testing.T, f *fixture, kv jetstream.KeyValue) {
		waitCtx, cancelWait := context.WithCancel(f.ctx)
		first := must(jetstream.AcquireLease(waitCtx, kv, "leader", leaseTTL))
		cancelWait()

		waitCtx, cancelWait = context.WithTimeout(f.ctx, leaseTTL+time.Second)
		defer cancelWait()
		require.ErrorIs(t, testutil.ErrorOf(jetstream.AcquireLease(waitCtx, kv, "leader", leaseTTL)), context.DeadlineExceeded)
		require.NoError(t, first.Context().Err())

		require.NoError(t, first.Release(f.ctx))
		require.Equal(t, context.Canceled, context.Cause(first.Context()))
		require.Equal(t, jetstream.ErrKeyNotFound, testutil.ErrorOf(kv.Get(f.ctx, "leader")))
		second := must(jetstream.AcquireLease(f.ctx, kv, "leader", leaseTTL))
		require.Greater(t, second.Token(), first.Token())
		require.NoError(t, first.Release(f.ctx))
		must(kv.Get(f.ctx, "leader")) // A repeated Release leaves the next holder's key.
	})
}

func TestLeaseEndsBeforeNextHolderAcquires(t *testing.T) {
	runForEachLeaseBucket(t, func(t *testing.T, f *fixture, kv jetstream.KeyValue) {
		remote, link := f.connectThroughLink()
		first := must(jetstream.AcquireLease(f.ctx, must(remote.js.KeyValue(f.ctx, "b")), "leader", leaseTTL))
		link.Stall()
		second := must(jetstream.AcquireLease(f.ctx, kv, "leader", leaseTTL))
		require.ErrorIs(t, context.Cause(first.Context()), jetstream.ErrLeaseLost)
		require.Greater(t, second.Token(), first.Token())
		link.Restore()
		require.NoError(t, first.Release(f.ctx))
		must(kv.Get(f.ctx, "leader"))
		require.NoError(t, second.Context().Err())
	})
}

func TestLeaseSurvivesLostAck(t *testing.T) {
	f := setup(t)
	const ttl = 4 * time.Second
	kv := f.createBucket(jetstream.KeyValueConfig{TTL: ttl})
	remote, link := f.connectThroughLink()
	lease := must(jetstream.AcquireLease(f.ctx, must(remote.js.KeyValue(f.ctx, "b")), "leader", ttl))
	w := must(kv.Watch(f.ctx, "leader", jetstream.UpdatesOnly()))
	link.CutAfter(-1, 1)
	for range 3 {
		testutil.Receive(t, w.Updates())
	}
	require.Positive(t, remote.nc.Stats().Reconnects)
	require.NoError(t, lease.Context().Err())
}

func TestLeaseEndsIfKeyIsOverwritten(t *testing.T) {
	f := setup(t)
	kv := f.createBucket(jetstream.KeyValueConfig{TTL: leaseTTL})
	lease := must(jetstream.AcquireLease(f.ctx, struct{ jetstream.KeyValue }{kv}, "leader", leaseTTL))
	must(kv.Put(f.ctx, "leader", nil))
	<-lease.Context().Done()
	require.ErrorIs(t, context.Cause(lease.Context()), jetstream.ErrLeaseLost)
	require.ErrorIs(t, context.Cause(lease.Context()), jetstream.ErrKeyRevisionMismatch)
}

func TestAcquireLeaseRejectsInvalidArguments(t *testing.T) {
	f := setup(t)
	for bucket, ttl := range map[string]time.Duration{"unlimited": 0, "long": time.Hour} {
		_, err := jetstream.AcquireLease(f.ctx, f.createBucket(jetstream.KeyValueConfig{Bucket: bucket, TTL: ttl}), "k", leaseTTL)
		require.ErrorIs(t, err, jetstream.ErrLeaseNotSupported)
		require.ErrorContains(t, err, "LimitMarkerTTL")
	}
	inMemory := f.createBucket(jetstream.KeyValueConfig{Bucket: "memory", TTL: leaseTTL, Storage: jetstream.MemoryStorage})
	_, err := jetstream.AcquireLease(f.ctx, inMemory, "k", leaseTTL)
	require.ErrorIs(t, err, jetstream.ErrLeaseNotSupported)
	require.ErrorContains(t, err, "FileStorage")
	kv := f.createBucket(jetstream.KeyValueConfig{TTL: leaseTTL})
	require.ErrorIs(t, testutil.ErrorOf(jetstream.AcquireLease(f.ctx, kv, "k", time.Millisecond)), jetstream.ErrInvalidOption)
	require.Equal(t, jetstream.ErrInvalidKey, testutil.ErrorOf(jetstream.AcquireLease(f.ctx, kv, "a b", leaseTTL)))
}
