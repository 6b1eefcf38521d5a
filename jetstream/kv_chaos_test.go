package jetstream_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/internal/timers"
	"github.com/mayfly-go/nats/jetstream"
	"github.com/mayfly-go/nats/natstest"
)

// keyModel is what the test knows about one key. Each write is conditional and is
// repeated until stored, so the key takes exactly the versions in isLive, in order.
type keyModel struct {
	isLive []bool // of each version; the last may be in flight
	// storedVersion is the last version that the leader is known to have, at storedRevision.
	storedVersion  int
	storedRevision uint64
	ackedVersion   int // the last version whose write succeeded through the handle
}

// wasAlways reports whether every version from first on has the given liveness.
func (k keyModel) wasAlways(isLive bool, first int) bool {
	return !slices.Contains(k.isLive[first:], !isLive)
}

// bucketChaos runs writers and readers on one handle, whose connection the test breaks.
type bucketChaos struct {
	t     *testing.T
	admin *client // connected without faults
	kv    jetstream.KeyValue
	keys  []string

	mu          sync.Mutex
	model       map[string]keyModel
	checkCounts map[string]int // of the calls that succeeded and were compared with the model
}

func (c *bucketChaos) takeSnapshot() map[string]keyModel {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.model)
}

func (c *bucketChaos) updateModel(key string, update func(*keyModel)) keyModel {
	c.mu.Lock()
	defer c.mu.Unlock()
	k := c.model[key]
	update(&k)
	c.model[key] = k
	return k
}

func (c *bucketChaos) countCheck(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.checkCounts[name]++
}

// encodeVersion returns the value of a version of key. One version in 16 is large.
func encodeVersion(key string, version int) []byte {
	value := fmt.Appendf(nil, "%d %s ", version, key)
	if (version+int(key[len(key)-1]))%16 == 0 {
		value = append(value, make([]byte, 128<<10)...)
	}
	return value
}

// checkValue returns the version in e, which must not be a marker.
func (c *bucketChaos) checkValue(e jetstream.KeyValueEntry) int {
	text, _, _ := bytes.Cut(e.Value(), []byte(" "))
	version, err := strconv.Atoi(string(text))
	assert.True(c.t, err == nil && bytes.Equal(e.Value(), encodeVersion(e.Key(), version)), "wrong value in %s@%d", e.Key(), e.Revision())
	return version
}

// getLeaderRevision returns the revision of key without the package under test, or zero.
func (c *bucketChaos) getLeaderRevision(key string) uint64 {
	var response struct{ Message struct{ Seq uint64 } }
	body := fmt.Appendf(nil, `{"last_by_subj":"$KV.b.%s"}`, key)
	if reply, err := c.admin.nc.Request("$JS.API.STREAM.MSG.GET.KV_b", body, time.Second); err == nil {
		assert.NoError(c.t, json.Unmarshal(reply.Data, &response))
	}
	return response.Message.Seq
}

// writeVersion stores the next version of key. Only one goroutine may write a key.
func (c *bucketChaos) writeVersion(key string, isLive bool) {
	k := c.updateModel(key, func(k *keyModel) { k.isLive = append(k.isLive, isLive) })
	version := len(k.isLive) - 1
	for deadline := time.Now().Add(3 * testutil.Timeout); assert.True(c.t, time.Now().Before(deadline), "%s was not stored", key); {
		var (
			revision uint64
			err      error
		)
		ctx, cancel := context.WithTimeout(c.t.Context(), time.Second)
		if isLive {
			revision, err = c.kv.Update(ctx, key, encodeVersion(key, version), k.storedRevision)
		} else {
			err = c.kv.Delete(ctx, key, jetstream.LastRevision(k.storedRevision))
		}
		cancel()
		if err == nil {
			c.updateModel(key, func(k *keyModel) { k.ackedVersion = version })
		}
		if revision == 0 {
			revision = c.getLeaderRevision(key)
		}
		if revision > k.storedRevision {
			c.updateModel(key, func(k *keyModel) { k.storedVersion, k.storedRevision = version, revision })
			return
		}
		_ = timers.Sleep(c.t.Context(), 10*time.Millisecond)
	}
}

func (c *bucketChaos) checkListKeys(ctx context.Context) error {
	before := c.takeSnapshot()
	lister, err := c.kv.ListKeys(ctx)
	if err != nil {
		return err
	}
	counts := map[string]int{}
	for key := range lister.Keys() {
		counts[key]++
	}
	c.compareKeys("ListKeys", before, counts)
	return lister.Stop()
}

func (c *bucketChaos) checkKeys(ctx context.Context) error {
	before := c.takeSnapshot()
	keys, err := c.kv.Keys(ctx)
	if err != nil && !errors.Is(err, jetstream.ErrNoKeysFound) {
		return err
	}
	counts := map[string]int{}
	for _, key := range keys {
		counts[key]++
	}
	c.compareKeys("Keys", before, counts)
	return nil
}

func (c *bucketChaos) compareKeys(call string, before map[string]keyModel, counts map[string]int) {
	for key, k := range c.takeSnapshot() {
		first := before[key].storedVersion
		assert.LessOrEqual(c.t, counts[key], 1, "%s repeated %s", call, key)
		assert.False(c.t, counts[key] == 0 && k.wasAlways(true, first), "%s omitted the live key %s", call, key)
		assert.False(c.t, counts[key] > 0 && k.wasAlways(false, first), "%s listed the deleted key %s", call, key)
	}
}

func (c *bucketChaos) checkGetMany(ctx context.Context) error {
	before := c.takeSnapshot()
	entries, err := c.kv.GetMany(ctx, c.keys...)
	if err != nil {
		return err
	}
	for key, k := range c.takeSnapshot() {
		if e, first := entries[key], before[key].ackedVersion; e == nil {
			assert.False(c.t, k.wasAlways(true, first), "GetMany omitted the live key %s", key)
		} else {
			assert.GreaterOrEqual(c.t, c.checkValue(e), first, "GetMany missed a write of %s", key)
		}
	}
	return nil
}

func (c *bucketChaos) checkHistory(ctx context.Context, key string) error {
	before := c.takeSnapshot()[key]
	entries, err := c.kv.History(ctx, key)
	if err != nil {
		assert.NotErrorIs(c.t, err, jetstream.ErrKeyNotFound, "History of %s", key)
		return err
	}
	var last uint64
	for _, e := range entries {
		assert.Greater(c.t, e.Revision(), last, "History of %s is out of order", key)
		if last = e.Revision(); e.Operation() == jetstream.KeyValuePut {
			c.checkValue(e)
		}
	}
	assert.GreaterOrEqual(c.t, last, before.storedRevision, "History of %s missed a write", key)
	return nil
}

// watchCache is the entries that one watch has sent.
type watchCache struct {
	watcher      jetstream.KeyWatcher
	latest       map[string]uint64
	received     map[uint64]bool
	lastRevision uint64
}

// receiveEntry adds the next entry to cache. It returns nil for the nil entry.
func (c *bucketChaos) receiveEntry(ctx context.Context, cache *watchCache) (jetstream.KeyValueEntry, error) {
	select {
	case e, isOpen := <-cache.watcher.Updates():
		if !isOpen {
			return nil, fmt.Errorf("the watch ended: %w", cache.watcher.Stop())
		}
		if e != nil {
			assert.Greater(c.t, e.Revision(), cache.lastRevision, "Watch sent %s out of order", e.Key())
			cache.lastRevision, cache.latest[e.Key()], cache.received[e.Revision()] = e.Revision(), e.Revision(), true
			if e.Operation() == jetstream.KeyValuePut {
				c.checkValue(e)
			}
		}
		return e, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// loadCache starts a watch, and compares its initial entries with the model.
func (c *bucketChaos) loadCache(ctx context.Context) (*watchCache, error) {
	before := c.takeSnapshot()
	watcher, err := c.kv.WatchAll(ctx)
	if err != nil {
		return nil, err
	}
	cache := &watchCache{watcher: watcher, latest: map[string]uint64{}, received: map[uint64]bool{}}
	for {
		e, err := c.receiveEntry(ctx, cache)
		if !assert.NoError(c.t, err) {
			return nil, errors.Join(err, watcher.Stop())
		}
		if e == nil {
			break
		}
		assert.GreaterOrEqual(c.t, e.Revision(), before[e.Key()].storedRevision, "Watch sent a superseded revision of %s", e.Key())
	}
	for key, k := range c.takeSnapshot() {
		// A key that has been overwritten since may follow the nil entry.
		if k.wasAlways(true, before[key].storedVersion) && len(k.isLive) == before[key].storedVersion+1 {
			assert.Contains(c.t, cache.latest, key, "Watch sent nil before a key")
		}
	}
	return cache, nil
}

// compareCache reads cache up to the end of the bucket, which no longer changes.
func (c *bucketChaos) compareCache(ctx context.Context, cache *watchCache, firstUpdate uint64) {
	expected := map[string]uint64{}
	for key, k := range c.takeSnapshot() {
		expected[key] = k.storedRevision
	}
	for end := slices.Max(slices.Collect(maps.Values(expected))); cache.lastRevision < end; {
		require.NotNil(c.t, must(c.receiveEntry(ctx, cache)), "Watch sent a second nil entry")
	}
	require.Equal(c.t, expected, cache.latest)
	for _, e := range must(c.kv.History(ctx, jetstream.AllKeys)) {
		require.True(c.t, e.Revision() < firstUpdate || cache.received[e.Revision()], "Watch skipped %s@%d", e.Key(), e.Revision())
	}
	require.NoError(c.t, cache.watcher.Stop())
}

// competeForLease acquires and releases a lease until ctx ends. Holder is the latest lease of any client.
func (c *bucketChaos) competeForLease(ctx context.Context, kv jetstream.KeyValue, holder *atomic.Pointer[jetstream.Lease], random *rand.Rand) {
	for ctx.Err() == nil {
		lease, err := jetstream.AcquireLease(ctx, kv, "lock", leaseTTL)
		if err != nil {
			continue
		}
		if previous := holder.Swap(lease); previous != nil && lease.Context().Err() == nil {
			assert.Error(c.t, previous.Context().Err(), "leases %d and %d overlap", previous.Token(), lease.Token())
			assert.Greater(c.t, lease.Token(), previous.Token())
		}
		c.countCheck("AcquireLease")
		_ = timers.Sleep(lease.Context(), time.Duration(random.IntN(700))*time.Millisecond)
		releaseCtx, cancel := context.WithTimeout(ctx, time.Second)
		_ = lease.Release(releaseCtx) // If this fails, the key expires.
		cancel()
	}
}

func TestChaosKeyValue(t *testing.T) {
	runChaosRounds(t, func(t *testing.T, seed uint64) {
		for _, history := range []uint8{1, 5} {
			t.Run(fmt.Sprint("history ", history), func(t *testing.T) { runBucketChaos(t, seed, history) })
		}
	})
}

// injectBucketFaults breaks links and elects leaders until ctx ends. The last link is that of c.kv.
func (c *bucketChaos) injectBucketFaults(ctx context.Context, links []*natstest.Link, random *rand.Rand) {
	for timers.Sleep(ctx, time.Duration(100+random.IntN(500))*time.Millisecond) == nil {
		switch link := links[random.IntN(len(links))]; random.IntN(6) {
		case 0, 1:
			links[len(links)-1].CutAfter(-1, random.Int64N(1<<20))
		case 2:
			link.Cut()
		case 3:
			link.BlackHole()
			_ = timers.Sleep(ctx, time.Duration(random.Int64N(int64(leaseTTL))))
			link.Restore()
		default:
			stream := []string{"KV_b", "KV_b", "KV_leases"}[random.IntN(3)]
			_, _ = c.admin.nc.Request("$JS.API.STREAM.LEADER.STEPDOWN."+stream, nil, time.Second) // It fails during an election.
		}
	}
	for _, link := range links {
		link.Restore()
	}
}

func runBucketChaos(t *testing.T, seed uint64, history uint8) {
	const keyCount, writerCount, faultDuration = 200, 4, 2500 * time.Millisecond
	newRandom := func(stream int) *rand.Rand { return rand.New(rand.NewPCG(seed, uint64(stream))) }
	cluster := natstest.RunCluster(t, natstest.JetStream())
	c := &bucketChaos{t: t, admin: connect(t, cluster.URL()), model: map[string]keyModel{}, checkCounts: map[string]int{}}
	must(c.admin.js.CreateKeyValue(c.admin.ctx, jetstream.KeyValueConfig{Bucket: "b", History: history, Replicas: 3}))
	must(c.admin.js.CreateKeyValue(c.admin.ctx, jetstream.KeyValueConfig{Bucket: "leases", TTL: leaseTTL, Replicas: 3}))
	var (
		links        []*natstest.Link
		leaseBuckets []jetstream.KeyValue
	)
	for _, s := range cluster.Servers {
		link := natstest.NewLink(t, s.URL())
		linked := connect(t, link.URL(), nats.IgnoreDiscoveredServers(), nats.MaxReconnects(-1))
		links, leaseBuckets = append(links, link), append(leaseBuckets, must(linked.js.KeyValue(linked.ctx, "leases")))
		c.kv = must(linked.js.KeyValue(linked.ctx, "b"))
	}
	for i := range keyCount {
		key := fmt.Sprint("k.", i)
		c.keys = append(c.keys, key)
		c.writeVersion(key, true)
	}
	// No model allows an absent key, so every replica must have the first versions.
	testutil.WaitUntil(t, "current replicas", func() bool {
		replicas := must(c.admin.js.Stream(c.admin.ctx, "KV_b")).CachedInfo().Cluster.Replicas
		return !slices.ContainsFunc(replicas, func(p *jetstream.PeerInfo) bool { return !p.Current || p.Lag > 0 })
	})
	callCtx, cancelCalls := context.WithTimeout(t.Context(), 4*testutil.Timeout)
	defer cancelCalls()
	cache := must(c.loadCache(callCtx))
	firstUpdate := cache.lastRevision + 1

	ctx, cancel := context.WithTimeout(t.Context(), faultDuration)
	defer cancel()
	var (
		workers sync.WaitGroup
		holder  atomic.Pointer[jetstream.Lease]
	)
	for i, share := range slices.Collect(slices.Chunk(c.keys, keyCount/writerCount)) {
		workers.Go(func() {
			for random := newRandom(i); ctx.Err() == nil; {
				c.writeVersion(share[random.IntN(1+random.IntN(len(share)))], random.IntN(5) > 0)
			}
		})
	}
	for i, kv := range leaseBuckets {
		workers.Go(func() { c.competeForLease(ctx, kv, &holder, newRandom(100+i)) })
	}
	historyRandom := newRandom(200)
	checks := map[string]func(context.Context) error{
		"Keys": c.checkKeys, "ListKeys": c.checkListKeys, "GetMany": c.checkGetMany,
		"History": func(ctx context.Context) error { return c.checkHistory(ctx, c.keys[historyRandom.IntN(10)]) },
		"Watch": func(ctx context.Context) error {
			cache, err := c.loadCache(ctx)
			if err != nil {
				return err
			}
			return cache.watcher.Stop()
		},
	}
	for name, check := range checks {
		workers.Go(func() {
			for timers.Sleep(ctx, 20*time.Millisecond) == nil {
				if err := check(callCtx); err == nil {
					c.countCheck(name)
				} else {
					t.Logf("%s failed: %v", name, err) // A call may fail, but not give a wrong result.
				}
			}
		})
	}
	workers.Go(func() {
		for ctx.Err() == nil {
			if e, err := c.receiveEntry(ctx, cache); ctx.Err() == nil && !assert.NotNil(t, e, "an update, but got error %v", err) {
				return
			}
		}
	})
	c.injectBucketFaults(ctx, links, newRandom(300))
	workers.Wait()

	for name, check := range checks {
		require.NoError(t, check(callCtx), "%s after the last fault", name)
	}
	c.compareCache(callCtx, cache, firstUpdate)
	t.Logf("%d revisions; checked %v", cache.lastRevision, c.checkCounts)
}
