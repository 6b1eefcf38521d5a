package jetstream_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/jetstream"
	"github.com/mayfly-go/nats/natstest"
)

func formatKey(index int) string { return fmt.Sprintf("k.%06d", index) }

// fillBucket puts keyCount keys in the bucket "b", and returns them sorted.
func (c *client) fillBucket(keyCount, valueSize int) []string {
	c.t.Helper()
	keys, futures, value := make([]string, keyCount), make([]jetstream.PubAckFuture, keyCount), make([]byte, valueSize)
	for i := range keys {
		keys[i] = formatKey(i)
		futures[i] = must(c.js.PublishAsync("$KV.b."+keys[i], value, jetstream.WithStallWait(testutil.Timeout)))
	}
	for _, future := range futures {
		must(waitForPubAck(c.t, future))
	}
	return keys
}

// repeatUntilCleanup calls step in a loop on another goroutine.
func repeatUntilCleanup(t *testing.T, step func(ctx context.Context) error) {
	ctx := t.Context()
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		for ctx.Err() == nil {
			if err := step(ctx); ctx.Err() == nil && !assert.NoError(t, err) {
				return
			}
		}
	})
}

// receiveInitial returns a watcher's entries before nil.
func receiveInitial(t *testing.T, w jetstream.KeyWatcher) (entries []jetstream.KeyValueEntry) {
	t.Helper()
	for e := testutil.Receive(t, w.Updates()); e != nil; e = testutil.Receive(t, w.Updates()) {
		entries = append(entries, e)
	}
	return entries
}

func getSortedKeys(entries []jetstream.KeyValueEntry) (keys []string) {
	for _, e := range entries {
		keys = append(keys, e.Key())
	}
	slices.Sort(keys)
	return keys
}

func (c *client) waitForNoBucketConsumers() {
	c.t.Helper()
	testutil.WaitUntil(c.t, "no consumers", func() bool { return must(c.js.Stream(c.ctx, "KV_b")).CachedInfo().State.Consumers == 0 })
}

func TestScanOfBucketWithHistoryIsComplete(t *testing.T) {
	t.Parallel()
	for _, size := range []struct{ keyCount, valueSize int }{{100, 256 << 10}, {40_000, 8}} {
		t.Run(fmt.Sprint(size.keyCount), func(t *testing.T) {
			f := setup(t)
			kv := f.createBucket(jetstream.KeyValueConfig{History: 5, Storage: jetstream.MemoryStorage})
			keys := f.fillBucket(size.keyCount, size.valueSize)
			require.Equal(t, keys, must(kv.Keys(f.ctx)))
			require.Equal(t, keys, getSortedKeys(receiveInitial(t, must(kv.WatchAll(f.ctx)))))
		})
	}
}

func TestScansAreCompleteDuringOverwrites(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		history                          uint8
		keyCount, hotKeyCount, scanCount int
	}{{1, 2000, 2000, 10}, {2, 2000, 5, 10}, {1, 50, 1, 100}, {1, 12_000, 12_000, 2}, {1, 12_000, 1, 2}} {
		t.Run(fmt.Sprintf("%+v", test), func(t *testing.T) {
			f := setup(t)
			kv := f.createBucket(jetstream.KeyValueConfig{History: test.history})
			keys := f.fillBucket(test.keyCount, 8)
			other, random := must(connect(t, f.server.URL()).js.KeyValue(f.ctx, "b")), rand.New(rand.NewPCG(1, 1))
			require.NoError(t, other.Delete(f.ctx, "k.deleted"))
			repeatUntilCleanup(t, func(ctx context.Context) error {
				if random.IntN(4) == 0 {
					return other.Delete(ctx, "k.deleted")
				}
				return testutil.ErrorOf(other.Put(ctx, keys[random.IntN(test.hotKeyCount)], nil))
			})
			for range test.scanCount {
				require.Equal(t, keys, must(kv.Keys(t.Context())))
				listed := testutil.ReceiveAll(t, must(kv.ListKeysFiltered(t.Context(), "k.*")).Keys())
				require.Equal(t, keys, slices.Sorted(slices.Values(listed)))
				require.NotEmpty(t, must(kv.History(t.Context(), keys[0])))
				w := must(kv.WatchAll(t.Context(), jetstream.IgnoreDeletes()))
				require.Equal(t, keys, slices.Compact(getSortedKeys(receiveInitial(t, w))))
				require.NoError(t, w.Stop())
			}
		})
	}
}

func TestWatchSendsNilWhileWritesKeepUp(t *testing.T) {
	f := setup(t)
	const keyCount = 200
	kv, value := f.createBucket(jetstream.KeyValueConfig{Storage: jetstream.MemoryStorage}), make([]byte, 64<<10)
	keys := f.fillBucket(keyCount, len(value))
	w := must(kv.WatchAll(f.ctx))
	for count := 0; testutil.Receive(t, w.Updates()) != nil; count++ {
		require.Less(t, count, 10*keyCount)
		must(kv.Put(f.ctx, keys[keyCount-1], value)) // It stays ahead of the watcher.
		must(kv.Put(f.ctx, fmt.Sprint("new.", count), value))
	}
}

func TestWatchOmitsSupersededRevisionsAfterReconnect(t *testing.T) {
	f := setup(t)
	const keyCount = 300
	kv := f.createBucket(jetstream.KeyValueConfig{History: 5, Storage: jetstream.MemoryStorage})
	f.fillBucket(keyCount, 32<<10)
	keys := f.fillBucket(keyCount, 32<<10)
	must(kv.Put(f.ctx, "deleted", nil))
	require.NoError(t, kv.Delete(f.ctx, "deleted"))
	for _, key := range keys[keyCount-10:] {
		must(kv.Put(f.ctx, key, nil))
	}
	remote, link := f.connectThroughLink()
	w := must(must(remote.js.KeyValue(f.ctx, "b")).WatchAll(f.ctx, jetstream.IgnoreDeletes()))
	first := testutil.Receive(t, w.Updates())
	revision := must(kv.PutString(f.ctx, "later", "1"))
	must(kv.PutString(f.ctx, "later", "2"))
	remote.cutAndReconnect(link)
	require.Equal(t, keys, getSortedKeys(append(receiveInitial(t, w), first)))
	expectUpdates(t, w, fmt.Sprintf("later@%d=1", revision), fmt.Sprintf("later@%d=2", revision+1))
}

func TestKeysOmitsDeletedKeysAfterReconnect(t *testing.T) {
	f := setup(t)
	kv := f.createBucket(jetstream.KeyValueConfig{History: 5})
	keys := f.fillBucket(3000, 8)
	for _, key := range keys[2900:] {
		require.NoError(t, kv.Delete(f.ctx, key))
	}
	remote, link := f.connectThroughLink()
	kv = must(remote.js.KeyValue(f.ctx, "b"))
	link.CutAfter(-1, 100<<10)
	require.Equal(t, keys[:2900], testutil.ReceiveAll(t, must(kv.ListKeys(f.ctx)).Keys()))
	require.Positive(t, remote.nc.Stats().Reconnects)
}

func TestWatchEndsIfBucketIsRecreated(t *testing.T) {
	f := setup(t)
	f.createBucket(jetstream.KeyValueConfig{}, "a", "1", "b", "2")
	remote, link := f.connectThroughLink()
	w := must(must(remote.js.KeyValue(f.ctx, "b")).WatchAll(f.ctx))
	receiveInitial(t, w)
	link.Refuse()
	require.NoError(t, f.js.DeleteKeyValue(f.ctx, "b"))
	f.createBucket(jetstream.KeyValueConfig{}, "c", "3")
	link.Restore()
	require.Empty(t, testutil.ReceiveAll(t, w.Updates()))
	require.ErrorIs(t, w.Stop(), jetstream.ErrBucketNotFound)
}

func TestScansLeaveNoConsumer(t *testing.T) {
	f := setup(t)
	f.createBucket(jetstream.KeyValueConfig{}, "k", "1")
	config := must(f.js.Stream(f.ctx, "KV_b")).CachedInfo().Config
	config.ConsumerLimits.InactiveThreshold = time.Minute
	must(f.js.UpdateStream(f.ctx, config))
	for _, end := range []func(*nats.Conn){(*nats.Conn).Close, func(nc *nats.Conn) { require.NoError(t, nc.Drain()) }} {
		c := connect(t, f.server.URL())
		kv := must(c.js.KeyValue(c.ctx, "b"))
		require.Equal(t, []string{"k"}, must(kv.Keys(c.ctx)))
		receiveInitial(t, must(kv.WatchAll(c.ctx)))
		end(c.nc)
		f.waitForNoBucketConsumers()
	}
}

func TestScansWorkInHandlerDuringDrain(t *testing.T) {
	f := setup(t)
	kv := f.createBucket(jetstream.KeyValueConfig{}, "k", "1")
	draining, results := f.nc.StatusChanged(nats.DRAINING_SUBS), make(chan error, 3)
	must(f.nc.Subscribe("work", func(*nats.Msg) {
		<-draining
		results <- testutil.ErrorOf(kv.Keys(f.ctx))
		results <- testutil.ErrorOf(kv.History(f.ctx, "k"))
		results <- testutil.ErrorOf(kv.GetMany(f.ctx, "k"))
	}))
	require.NoError(t, f.nc.Publish("work", nil))
	require.NoError(t, f.nc.Flush())
	require.NoError(t, f.nc.Drain())
	for range cap(results) {
		require.NoError(t, testutil.Receive(t, results))
	}
}

func TestKeyValueReadsNeedFewPermissions(t *testing.T) {
	t.Parallel()
	s := natstest.Run(t, natstest.JetStream(), testutil.ServerConfig(`accounts {
		HOST { jetstream: enabled, exports: [{service: "$JS.API.>"}, {service: "$JS.FC.>"}, {stream: "_INBOX.>"}], users: [
			{user: admin, password: admin}
			{user: reader, password: reader, permissions: {subscribe: "_INBOX.>", publish: [
				"$JS.API.STREAM.INFO.KV_b", "$JS.API.DIRECT.GET.KV_b.>", "$JS.API.CONSUMER.CREATE.KV_b.>", "$JS.API.CONSUMER.DELETE.KV_b.*", "$JS.FC.>"]}}
		]}
		GUEST { users: [{user: guest, password: guest}], imports: [
			{service: {account: HOST, subject: "$JS.API.>"}, to: "host.>"}
			{service: {account: HOST, subject: "$JS.FC.>"}}
			{stream: {account: HOST, subject: "_INBOX.>"}}
		]}
	}`))
	admin := connect(t, s.URL(), nats.UserInfo("admin", "admin"))
	admin.createBucket(jetstream.KeyValueConfig{Storage: jetstream.MemoryStorage})
	keys := admin.fillBucket(100, 64<<10) // enough for flow control
	for user, prefix := range map[string]string{"reader": jetstream.DefaultAPIPrefix, "guest": "host"} {
		c := connect(t, s.URL(), nats.UserInfo(user, user))
		kv := must(must(jetstream.NewWithAPIPrefix(c.nc, prefix)).KeyValue(c.ctx, "b"))
		require.Equal(t, keys, must(kv.Keys(c.ctx)), user)
		require.Equal(t, keys, getSortedKeys(receiveInitial(t, must(kv.WatchAll(c.ctx)))), user)
		require.Len(t, must(kv.History(c.ctx, keys[0])), 1, user)
		require.Empty(t, c.errors, user)
		require.Len(t, must(kv.GetMany(c.ctx, keys...)), len(keys), user)
	}
}

func TestUnreadWatcherHoldsBoundedBytes(t *testing.T) {
	f := setup(t)
	const keyCount, valueSize = 100, 512 << 10
	kv := f.createBucket(jetstream.KeyValueConfig{})
	f.fillBucket(keyCount, valueSize)
	stalled := f.captureSubject("_INBOX.*")
	w := must(kv.WatchAll(f.ctx))
	var sentCount int
	for m := testutil.Receive(t, stalled); m.Header.Get("Nats-Consumer-Stalled") == ""; m = testutil.Receive(t, stalled) {
		sentCount += len(m.Data) / valueSize
	}
	require.LessOrEqual(t, sentCount*valueSize, 32<<20)
	require.Len(t, receiveInitial(t, w), keyCount)
}

func TestManyWatchersKeepConnection(t *testing.T) {
	f := setup(t)
	const watcherCount, keyCount = 60, 8
	kv := f.createBucket(jetstream.KeyValueConfig{Storage: jetstream.MemoryStorage})
	f.fillBucket(keyCount, 512<<10)
	var watchers sync.WaitGroup
	for range watcherCount {
		watchers.Go(func() {
			w, count := must(kv.WatchAll(t.Context())), 0
			for <-w.Updates() != nil {
				count++
			}
			assert.Equal(t, keyCount, count)
			assert.NoError(t, w.Stop())
		})
	}
	watchers.Wait()
	require.Zero(t, f.nc.Stats().Reconnects)
}

func TestReadsSeeOwnWritesInCluster(t *testing.T) {
	t.Parallel()
	cluster := natstest.RunCluster(t, natstest.JetStream())
	c := connect(t, cluster.URL())
	kv, ctx := c.createBucket(jetstream.KeyValueConfig{Replicas: 3, History: 3}), t.Context()
	for i := range 200 {
		revision := must(kv.PutString(ctx, "k", fmt.Sprint(i)))
		expected := fmt.Sprintf("k@%d=%d", revision, i)
		switch i % 20 {
		case 0:
			history := must(kv.History(ctx, "k"))
			require.Equal(t, expected, describeEntry(history[len(history)-1]))
		case 1:
			w := must(kv.Watch(ctx, "k"))
			expectUpdates(t, w, expected, "loaded")
			require.NoError(t, w.Stop())
		case 2, 3, 4, 5:
			require.Equal(t, expected, describeEntry(must(kv.GetRevision(ctx, "k", revision))))
		case 6, 7, 8, 9:
			require.Equal(t, expected, describeEntry(must(kv.GetMany(ctx, "k"))["k"]))
		default:
			require.Equal(t, expected, describeEntry(must(kv.Get(ctx, "k"))))
		}
		require.NoError(t, kv.Delete(ctx, "k"))
		if i%20 == 0 {
			require.Equal(t, jetstream.ErrNoKeysFound, testutil.ErrorOf(kv.Keys(ctx)))
		}
		must(kv.Create(ctx, "k", nil))
	}
}
