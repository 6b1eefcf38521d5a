package jetstream_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/jetstream"
)

func (c *client) createBucket(cfg jetstream.KeyValueConfig, pairs ...string) jetstream.KeyValue {
	cfg.Bucket = cmp.Or(cfg.Bucket, "b")
	kv := must(c.js.CreateKeyValue(c.ctx, cfg))
	for i := 0; i < len(pairs); i += 2 {
		must(kv.PutString(c.ctx, pairs[i], pairs[i+1]))
	}
	return kv
}

func describeEntry(e jetstream.KeyValueEntry) string {
	switch {
	case e == nil:
		return "loaded"
	case e.Operation() != jetstream.KeyValuePut:
		return fmt.Sprintf("%s@%d %v", e.Key(), e.Revision(), e.Operation())
	}
	return fmt.Sprintf("%s@%d=%s", e.Key(), e.Revision(), e.Value())
}

func expectUpdates(t *testing.T, w jetstream.KeyWatcher, expected ...string) {
	t.Helper()
	for _, next := range expected {
		require.Equal(t, next, describeEntry(testutil.Receive(t, w.Updates())))
	}
}

func TestBucketLifecycle(t *testing.T) {
	f := setup(t)
	cfg := jetstream.KeyValueConfig{
		Bucket: "b", Description: "d", History: 5, TTL: time.Hour, MaxValueSize: 100, MaxBytes: 10_000, Replicas: 1,
		Compression: true, RePublish: &jetstream.RePublish{Source: ">", Destination: "copy.>"},
	}
	if !testutil.IsServerOlderThan("2.11") {
		cfg.LimitMarkerTTL = time.Minute
	}
	require.Equal(t, jetstream.ErrBucketNotFound, testutil.ErrorOf(f.js.UpdateKeyValue(f.ctx, cfg)))
	require.Equal(t, jetstream.ErrBucketNotFound, testutil.ErrorOf(f.js.KeyValue(f.ctx, "b")))
	kv := must(f.js.CreateOrUpdateKeyValue(f.ctx, cfg))
	must(kv.Put(f.ctx, "k", nil))
	status := must(kv.Status(f.ctx))
	actual := status.Config()
	actual.Metadata = nil
	require.Equal(t, cfg, actual)
	require.Equal(t,
		[]any{"b", "b", uint64(1), int64(5), time.Hour, cfg.LimitMarkerTTL, true, "JetStream"},
		[]any{kv.Bucket(), status.Bucket(), status.Values(), status.History(), status.TTL(), status.LimitMarkerTTL(), status.IsCompressed(), status.BackingStore()})
	require.Positive(t, status.Bytes())
	require.Equal(t, "KV_b", status.(*jetstream.KeyValueBucketStatus).StreamInfo().Config.Name)

	cfg.Metadata = map[string]string{"owner": "tests"}
	require.ErrorIs(t, testutil.ErrorOf(f.js.CreateKeyValue(f.ctx, cfg)), jetstream.ErrBucketExists)
	require.Equal(t, "tests", must(must(f.js.UpdateKeyValue(f.ctx, cfg)).Status(f.ctx)).Metadata()["owner"])
	cfg.History = jetstream.KeyValueMaxHistory + 1
	require.Equal(t, jetstream.ErrHistoryTooLarge, testutil.ErrorOf(f.js.UpdateKeyValue(f.ctx, cfg)))

	require.NoError(t, f.js.DeleteKeyValue(f.ctx, "b"))
	require.Equal(t, jetstream.ErrBucketNotFound, f.js.DeleteKeyValue(f.ctx, "b"))
	require.ErrorIs(t, f.js.DeleteKeyValue(f.ctx, "b"), jetstream.ErrStreamNotFound)
	require.Equal(t, jetstream.ErrBucketNotFound, testutil.ErrorOf(kv.Get(f.ctx, "k")))
	must(f.js.CreateStream(f.ctx, jetstream.StreamConfig{Name: "KV_plain"}))
	require.Equal(t, jetstream.ErrBadBucket, testutil.ErrorOf(f.js.KeyValue(f.ctx, "plain")))
}

func TestKeyOperations(t *testing.T) {
	f := setup(t)
	kv, ctx := f.createBucket(jetstream.KeyValueConfig{History: 10}, "a/b.c_D-9=", "other"), f.ctx
	getHistory := func() (entries []string) {
		for _, e := range must(kv.History(ctx, "k")) {
			entries = append(entries, describeEntry(e))
		}
		return entries
	}
	require.Equal(t, jetstream.ErrKeyNotFound, testutil.ErrorOf(kv.Get(ctx, "k")))
	require.Equal(t, jetstream.ErrKeyNotFound, testutil.ErrorOf(kv.History(ctx, "k")))
	require.EqualValues(t, 2, must(kv.Create(ctx, "k", []byte("one"))))
	var response *jetstream.APIError
	_, err := kv.Create(ctx, "k", nil)
	require.ErrorIs(t, err, jetstream.ErrKeyExists)
	require.ErrorAs(t, err, &response)
	require.Equal(t, "wrong last sequence: 2", response.Description)
	require.ErrorIs(t, testutil.ErrorOf(kv.Update(ctx, "k", nil, 1)), jetstream.ErrKeyRevisionMismatch)
	must(kv.Update(ctx, "k", []byte("two"), 2))

	e := must(kv.Get(ctx, "k"))
	require.Equal(t, "b k@3=two", e.Bucket()+" "+describeEntry(e))
	require.WithinDuration(t, time.Now(), e.Created(), testutil.Timeout)
	require.Equal(t, "k@2=one", describeEntry(must(kv.GetRevision(ctx, "k", 2))))
	require.Equal(t, jetstream.ErrKeyNotFound, testutil.ErrorOf(kv.GetRevision(ctx, "k", 1)))

	require.ErrorIs(t, kv.Delete(ctx, "k", jetstream.LastRevision(2)), jetstream.ErrKeyRevisionMismatch)
	require.Equal(t, jetstream.ErrTTLOnDeleteNotSupported, kv.Delete(ctx, "k", jetstream.PurgeTTL(time.Hour)))
	require.NoError(t, kv.Delete(ctx, "k", jetstream.LastRevision(3)))
	require.Equal(t, jetstream.ErrKeyNotFound, testutil.ErrorOf(kv.Get(ctx, "k")))
	must(kv.Create(ctx, "k", []byte("again")))
	require.Equal(t, []string{"k@2=one", "k@3=two", "k@4 KeyValueDeleteOp", "k@5=again"}, getHistory())
	require.EqualValues(t, 3, must(kv.History(ctx, "k"))[0].Delta())
	require.NoError(t, kv.Purge(ctx, "k"))
	require.Equal(t, []string{"k@6 KeyValuePurgeOp"}, getHistory())
}

func TestInvalidKeys(t *testing.T) {
	f := setup(t)
	kv := f.createBucket(jetstream.KeyValueConfig{})
	for _, key := range []string{"", ".a", "a.", "a..b", "a b", "a*", "é", "a@", ">.a", "a\r\n"} {
		require.Equal(t, jetstream.ErrInvalidKey, testutil.ErrorOf(kv.Put(f.ctx, key, nil)), "%q", key)
		require.Equal(t, jetstream.ErrInvalidKey, testutil.ErrorOf(kv.Get(f.ctx, key)), "%q", key)
		require.Equal(t, jetstream.ErrInvalidKey, testutil.ErrorOf(kv.Watch(f.ctx, key)), "%q", key)
	}
	require.Equal(t, jetstream.ErrInvalidKey, kv.Purge(f.ctx, ">"))
	require.ErrorIs(t, testutil.ErrorOf(kv.Keys(f.ctx, jetstream.UpdatesOnly())), jetstream.ErrInvalidOption)
	require.ErrorIs(t, testutil.ErrorOf(kv.WatchAll(f.ctx, jetstream.UpdatesOnly(), jetstream.IncludeHistory())), jetstream.ErrInvalidOption)
}

func TestWatchOptions(t *testing.T) {
	f := setup(t)
	kv := f.createBucket(jetstream.KeyValueConfig{History: 5}, "a.x", "1", "a.x", "2", "b", "3", "c", "4")
	require.NoError(t, kv.Delete(f.ctx, "c"))
	const deleted, live = "c@5 KeyValueDeleteOp", "a.y@6=new"
	watchers := map[jetstream.KeyWatcher][]string{
		must(kv.WatchAll(f.ctx)):                                  {"a.x@2=2", "b@3=3", deleted, "loaded", live},
		must(kv.WatchAll(f.ctx, jetstream.IgnoreDeletes())):       {"a.x@2=2", "b@3=3", "loaded", live},
		must(kv.WatchAll(f.ctx, jetstream.UpdatesOnly())):         {live},
		must(kv.WatchAll(f.ctx, jetstream.ResumeFromRevision(4))): {"c@4=4", deleted, "loaded", live},
		must(kv.Watch(f.ctx, "a.*", jetstream.IncludeHistory())):  {"a.x@1=1", "a.x@2=2", "loaded", live},
		must(kv.Watch(f.ctx, "a.>", jetstream.MetaOnly())):        {"a.x@2=", "loaded", "a.y@6="},
		must(kv.Watch(f.ctx, "a.y")):                              {"loaded", live},
		must(kv.WatchFiltered(f.ctx, []string{"b", "a.y"})):       {"b@3=3", "loaded", live},
	}
	for w, expected := range watchers {
		expectUpdates(t, w, expected[:len(expected)-1]...)
	}
	must(kv.PutString(f.ctx, "a.y", "new"))
	for w, expected := range watchers {
		expectUpdates(t, w, expected[len(expected)-1])
		require.NoError(t, w.Stop())
		require.Empty(t, testutil.ReceiveAll(t, w.Updates()))
	}
	f.waitForNoBucketConsumers()
}

func TestWatchContinuesThroughRestart(t *testing.T) {
	f := setup(t)
	kv := f.createBucket(jetstream.KeyValueConfig{History: 5})
	remote, link := f.connectThroughLink()
	w := must(must(remote.js.KeyValue(f.ctx, "b")).WatchAll(f.ctx))
	expectUpdates(t, w, "loaded")
	link.Refuse()
	f.restart()
	must(kv.PutString(f.ctx, "k", "1"))
	must(kv.PutString(f.ctx, "k", "2"))
	link.Restore()
	expectUpdates(t, w, "k@1=1", "k@2=2")
}

// No entry has a pending count of zero, since the later ones still existed when it was sent.
func TestWatchSendsNilAfterLastEntriesArePurged(t *testing.T) {
	f := setup(t)
	const keys = 600 // of 16 KiB, which is more than a watch prefetches
	kv, value := f.createBucket(jetstream.KeyValueConfig{Storage: jetstream.MemoryStorage}), make([]byte, 16<<10)
	for i := range keys {
		must(kv.Put(f.ctx, fmt.Sprint(i), value))
	}
	w := must(kv.WatchAll(f.ctx))
	testutil.Receive(t, w.Updates())
	require.NoError(t, must(f.js.Stream(f.ctx, "KV_b")).Purge(f.ctx))
	seen := 1
	for testutil.Receive(t, w.Updates()) != nil {
		seen++
	}
	require.Less(t, seen, keys)
	require.NoError(t, w.Stop())
}

func TestWatchEnds(t *testing.T) {
	f := setup(t)
	kv := f.createBucket(jetstream.KeyValueConfig{})
	for i := range 300 { // more than the capacity of its channel
		must(f.js.PublishAsync(fmt.Sprint("$KV.b.k", i), nil))
	}
	testutil.Receive(t, f.js.PublishAsyncComplete())

	ctx, cancel := context.WithCancel(f.ctx)
	w := must(kv.WatchAll(ctx))
	cancel()
	testutil.ReceiveAll(t, w.Updates())
	require.Equal(t, context.Canceled, w.Stop())

	other := connect(t, f.server.URL())
	w = must(must(other.js.KeyValue(f.ctx, "b")).WatchAll(f.ctx))
	require.NoError(t, other.nc.Drain())
	testutil.ReceiveAll(t, w.Updates())
	require.Equal(t, jetstream.ErrConnectionClosed, w.Stop())

	w = must(kv.WatchAll(f.ctx))
	testutil.Receive(t, w.Updates())
	require.NoError(t, f.js.DeleteKeyValue(f.ctx, "b"))
	testutil.ReceiveAll(t, w.Updates())
	require.Equal(t, jetstream.ErrBucketNotFound, w.Stop())
	require.ErrorIs(t, testutil.Receive(t, f.errors), jetstream.ErrBucketNotFound)
}

func TestListingKeys(t *testing.T) {
	f := setup(t)
	require.Equal(t, jetstream.ErrNoKeysFound, testutil.ErrorOf(f.createBucket(jetstream.KeyValueConfig{Bucket: "empty"}).Keys(f.ctx)))
	kv := f.createBucket(jetstream.KeyValueConfig{History: 2}, "z", "", "a.1", "", "a.2", "", "z", "", "gone", "")
	require.NoError(t, kv.Delete(f.ctx, "gone"))
	require.Equal(t, []string{"a.1", "a.2", "z"}, must(kv.Keys(f.ctx)))
	lister := must(kv.ListKeys(f.ctx))
	require.Equal(t, []string{"a.1", "a.2", "z"}, testutil.ReceiveAll(t, lister.Keys()))
	require.NoError(t, lister.Stop())
	require.Equal(t, []string{"a.2", "z"}, testutil.ReceiveAll(t, must(kv.ListKeysFiltered(f.ctx, "z", "*.2")).Keys()))
}

func TestPurgeDeletes(t *testing.T) {
	f := setup(t)
	kv := f.createBucket(jetstream.KeyValueConfig{History: 5}, "kept", "1", "gone", "2", "gone", "3")
	require.NoError(t, kv.Delete(f.ctx, "gone"))
	require.NoError(t, kv.PurgeDeletes(f.ctx))
	require.EqualValues(t, 2, must(kv.Status(f.ctx)).Values())
	require.NoError(t, kv.PurgeDeletes(f.ctx, jetstream.DeleteMarkersOlderThan(-1)))
	require.EqualValues(t, 1, must(kv.Status(f.ctx)).Values())
}

func TestKeysExpire(t *testing.T) {
	f := setup(t)
	if testutil.IsServerOlderThan("2.11") {
		_, err := f.js.CreateKeyValue(f.ctx, jetstream.KeyValueConfig{Bucket: "b", LimitMarkerTTL: time.Minute})
		require.ErrorIs(t, err, jetstream.ErrLimitMarkerTTLNotSupported)
		_, err = f.createBucket(jetstream.KeyValueConfig{}).Create(f.ctx, "k", nil, jetstream.KeyTTL(time.Second))
		require.ErrorIs(t, err, jetstream.ErrLimitMarkerTTLNotSupported)
		require.ErrorContains(t, err, "2.11")
		return
	}
	kv := f.createBucket(jetstream.KeyValueConfig{LimitMarkerTTL: time.Minute})
	w := must(kv.Watch(f.ctx, "lease", jetstream.UpdatesOnly()))
	require.NoError(t, kv.Purge(f.ctx, "marker", jetstream.PurgeTTL(time.Second)))
	must(kv.Create(f.ctx, "lease", []byte("mine"), jetstream.KeyTTL(time.Second)))
	expectUpdates(t, w, "lease@2=mine", "lease@3 KeyValuePurgeOp")
	require.Equal(t, jetstream.ErrKeyNotFound, testutil.ErrorOf(kv.Get(f.ctx, "lease")))
	require.Equal(t, jetstream.ErrKeyNotFound, testutil.ErrorOf(kv.History(f.ctx, "marker")))
	must(kv.Create(f.ctx, "lease", []byte("yours")))
}

func TestMirrorsAndSources(t *testing.T) {
	f := setup(t)
	origin := f.createBucket(jetstream.KeyValueConfig{Bucket: "origin"}, "k", "1")
	from := &jetstream.StreamSource{Name: "origin"}
	mirror := f.createBucket(jetstream.KeyValueConfig{Bucket: "mirror", Mirror: from})
	merged := f.createBucket(jetstream.KeyValueConfig{Bucket: "merged", Sources: []*jetstream.StreamSource{from}})
	require.Equal(t, &jetstream.StreamSource{Name: "origin"}, from)

	must(mirror.PutString(f.ctx, "via", "2"))
	require.Equal(t, "via@2=2", describeEntry(must(origin.Get(f.ctx, "via"))))
	for _, kv := range []jetstream.KeyValue{mirror, merged} {
		w := must(kv.Watch(f.ctx, "via"))
		if testutil.Receive(t, w.Updates()) == nil { // It has not been copied yet.
			testutil.Receive(t, w.Updates())
		}
		require.Equal(t, "k@1=1", describeEntry(must(kv.Get(f.ctx, "k"))))
	}
}

func TestBucketListingOmitsOtherStreams(t *testing.T) {
	f := setup(t)
	f.createBucket(jetstream.KeyValueConfig{Bucket: "origin"})
	f.createBucket(jetstream.KeyValueConfig{Bucket: "mirror", Mirror: &jetstream.StreamSource{Name: "origin"}})
	must(f.js.CreateStream(f.ctx, jetstream.StreamConfig{Name: "KV_X", Subjects: []string{"x.>"}, MaxMsgsPerSubject: 1}))
	names := f.js.KeyValueStoreNames(f.ctx)
	require.Equal(t, []string{"mirror", "origin"}, testutil.ReceiveAll(t, names.Name()))
	require.NoError(t, names.Error())
	require.Len(t, testutil.ReceiveAll(t, f.js.KeyValueStores(f.ctx).Status()), 2)
}

func TestCreateKeyValueUpgradesBucketWithoutAllowDirect(t *testing.T) {
	f := setup(t)
	f.createBucket(jetstream.KeyValueConfig{}, "k", "1")
	config := must(f.js.Stream(f.ctx, "KV_b")).CachedInfo().Config
	config.AllowDirect = false
	must(f.js.UpdateStream(f.ctx, config))
	require.ErrorIs(t, testutil.ErrorOf(f.js.CreateKeyValue(f.ctx, jetstream.KeyValueConfig{Bucket: "b", History: 2})), jetstream.ErrBucketExists)
	require.Equal(t, "k@1=1", describeEntry(must(f.createBucket(jetstream.KeyValueConfig{}).Get(f.ctx, "k"))))
	require.True(t, must(f.js.Stream(f.ctx, "KV_b")).CachedInfo().Config.AllowDirect)
}

// The requests are those that release 0.1.0 sends.
func TestBucketOfFirstReleaseOpens(t *testing.T) {
	f := setup(t)
	f.callRawAPI("STREAM.CREATE.KV_b", `{"name":"KV_b","subjects":["$KV.b.>"],"retention":"limits","discard":"new","storage":"file",
		"max_msgs_per_subject":5,"num_replicas":1,"duplicate_window":120000000000,"deny_delete":true,"allow_rollup_hdrs":true,"allow_direct":true}`)
	for _, m := range []*nats.Msg{
		{Subject: "$KV.b.a.b", Data: []byte("1")}, {Subject: "$KV.b.a.b", Data: []byte("2")},
		{Subject: "$KV.b.deleted", Data: []byte("3")}, {Subject: "$KV.b.deleted", Header: nats.Header{"KV-Operation": {"DEL"}}},
		{Subject: "$KV.b.purged", Data: []byte("5")}, {Subject: "$KV.b.purged", Header: nats.Header{"KV-Operation": {"PURGE"}, "Nats-Rollup": {"sub"}}},
	} {
		must(f.js.PublishMsg(f.ctx, m))
	}
	kv := f.createBucket(jetstream.KeyValueConfig{History: 5})
	require.Equal(t, []string{"a.b"}, must(kv.Keys(f.ctx)))
	expectUpdates(t, must(kv.WatchAll(f.ctx, jetstream.IncludeHistory())),
		"a.b@1=1", "a.b@2=2", "deleted@3=3", "deleted@4 KeyValueDeleteOp", "purged@6 KeyValuePurgeOp", "loaded")
}

func TestCreateSucceedsWhileMarkerIsReplaced(t *testing.T) {
	f := setup(t)
	kv := f.createBucket(jetstream.KeyValueConfig{})
	other := must(connect(t, f.server.URL()).js.KeyValue(f.ctx, "b"))
	for i := range 200 {
		key := fmt.Sprint(i)
		require.NoError(t, kv.Delete(f.ctx, key))
		deleted := testutil.RunAsync(func() error { return errors.Join(other.Delete(f.ctx, key), other.Delete(f.ctx, key)) })
		must(kv.Create(f.ctx, key, nil))
		require.NoError(t, testutil.Receive(t, deleted))
	}
}
