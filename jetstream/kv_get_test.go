package jetstream_test

import (
	"errors"
	"maps"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/jetstream"
	"github.com/mayfly-go/nats/natstest"
)

// connectWithoutLeaderGet returns an unrestricted client, and one that may not use STREAM.MSG.GET.
func connectWithoutLeaderGet(t *testing.T) (admin, restricted *client) {
	t.Helper()
	t.Parallel()
	s := natstest.Run(t, natstest.JetStream(), testutil.ServerConfig(`authorization { users: [
		{user: admin, password: admin}
		{user: restricted, password: restricted, permissions: {publish: {deny: "$JS.API.STREAM.MSG.GET.>"}}}
	]}`))
	return connect(t, s.URL(), nats.UserInfo("admin", "admin")), connect(t, s.URL(), nats.UserInfo("restricted", "restricted"))
}

func TestGetAfterBucketIsRecreated(t *testing.T) {
	admin, restricted := connectWithoutLeaderGet(t)
	admin.createBucket(jetstream.KeyValueConfig{})
	kv, ctx := must(restricted.js.KeyValue(restricted.ctx, "b")), restricted.ctx
	// The new bucket's last revision is first below the one that kv wrote, and then above it.
	for _, otherCount := range []int{0, 10} {
		for range 3 {
			must(kv.PutString(ctx, "k", "old"))
		}
		require.NoError(t, admin.js.DeleteKeyValue(ctx, "b"))
		admin.createBucket(jetstream.KeyValueConfig{}, "k", "new")
		admin.fillBucket(otherCount, 0)
		require.Equal(t, "k@1=new", describeEntry(must(kv.Get(ctx, "k"))))
		require.ErrorIs(t, testutil.ErrorOf(kv.Create(ctx, "k", nil)), jetstream.ErrKeyExists)
	}
	require.Empty(t, restricted.errors)
}

func TestGetOfOwnWriteAfterExpiry(t *testing.T) {
	admin, restricted := connectWithoutLeaderGet(t)
	other := admin.createBucket(jetstream.KeyValueConfig{TTL: 100 * time.Millisecond})
	kv := must(restricted.js.KeyValue(restricted.ctx, "b"))
	must(kv.Put(restricted.ctx, "k", nil))
	testutil.WaitUntil(t, "the expiry", func() bool { return must(other.Status(admin.ctx)).Values() == 0 })

	requests := admin.captureSubject("$JS.API.DIRECT.GET.>")
	require.Equal(t, jetstream.ErrKeyNotFound, testutil.ErrorOf(kv.Get(restricted.ctx, "k")))
	require.NoError(t, admin.nc.Flush())
	require.LessOrEqual(t, len(requests), 3, "Get must not wait for a replica")
	require.Empty(t, restricted.errors)
}

func TestGetAfterKeyTTLExposesMarker(t *testing.T) {
	testutil.SkipIfServerOlderThan(t, "2.11")
	admin, restricted := connectWithoutLeaderGet(t)
	other := admin.createBucket(jetstream.KeyValueConfig{History: 5, LimitMarkerTTL: time.Second})
	kv, ctx := must(restricted.js.KeyValue(restricted.ctx, "b")), restricted.ctx
	require.NoError(t, kv.Delete(ctx, "k"))
	must(kv.Create(ctx, "k", nil, jetstream.KeyTTL(time.Second)))
	testutil.WaitUntil(t, "the expiry", func() bool { return testutil.ErrorOf(other.Get(ctx, "k")) != nil })
	require.Equal(t, jetstream.ErrKeyNotFound, testutil.ErrorOf(kv.Get(ctx, "k")))
	must(kv.Create(ctx, "k", nil))
}

func TestGetMsgsWithMirrorThatLacksMessages(t *testing.T) {
	f := setup(t)
	config := f.stream.CachedInfo().Config
	config.AllowDirect = true
	s := must(f.js.UpdateStream(f.ctx, config))
	// The filter stands in for a lag that never ends.
	must(f.js.CreateStream(f.ctx, jetstream.StreamConfig{
		Name: "MIRROR", Mirror: &jetstream.StreamSource{Name: "JOBS", FilterSubject: "jobs.b"}, AllowDirect: true, MirrorDirect: true,
	}))
	f.publishString("jobs.b", "")
	f.publishNumbers(2)
	testutil.WaitUntil(t, "an answer from the mirror", func() bool {
		return errors.Is(testutil.ErrorOf(s.GetMsg(f.ctx, 2)), jetstream.ErrMsgNotFound)
	})
	for range 50 {
		msgs := maps.Collect(s.GetMsgs(f.ctx, 2, ""))
		require.NoError(t, msgs[nil])
		require.Len(t, msgs, 2)
	}
}
