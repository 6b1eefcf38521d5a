package jetstream_test

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/jetstream"
	"github.com/mayfly-go/nats/natstest"
)

// cacheFixture is a cache of "color.*" in a bucket where color.sky is "blue".
type cacheFixture struct {
	server *natstest.Server
	js     jetstream.JetStream
	kv     jetstream.KeyValue
	cache  *jetstream.KeyValueCache
}

func newCacheFixture(t *testing.T, opts ...natstest.Option) cacheFixture {
	f := cacheFixture{server: natstest.Run(t, append(opts, natstest.JetStream())...)}
	f.js = testutil.Must(jetstream.New(f.server.Connect(t, nats.Logger(slog.New(slog.DiscardHandler)))))
	f.kv = testutil.Must(f.js.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "config"}))
	for _, key := range []string{"color.sky", "color.deleted", "other"} {
		testutil.Must(f.kv.PutString(t.Context(), key, "blue"))
	}
	require.NoError(t, f.kv.Delete(t.Context(), "color.deleted"))

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel() // The cache outlives ctx.
	f.cache = testutil.Must(jetstream.NewKeyValueCache(ctx, f.kv, "color.*"))
	t.Cleanup(f.cache.Stop)
	return f
}

// getText returns the value of key, or the text of the error.
func (f cacheFixture) getText(key string) string {
	entry, err := f.cache.Get(key)
	if err != nil {
		return err.Error()
	}
	return string(entry.Value())
}

func TestKeyValueCacheFollowsChanges(t *testing.T) {
	t.Parallel()
	f := newCacheFixture(t)
	assert.Equal(t, "blue", f.getText("color.sky"))
	for _, key := range []string{"color.deleted", "color.absent", "other"} {
		assert.Equal(t, jetstream.ErrKeyNotFound, testutil.ErrorOf(f.cache.Get(key)), key)
	}

	require.NoError(t, f.kv.Purge(t.Context(), "color.sky"))
	testutil.Must(f.kv.PutString(t.Context(), "color.grass", "green"))
	testutil.WaitUntil(t, "the put is cached", func() bool { return f.getText("color.grass") == "green" })
	assert.Equal(t, jetstream.ErrKeyNotFound, testutil.ErrorOf(f.cache.Get("color.sky")))

	f.cache.Stop()
	assert.Equal(t, jetstream.ErrCacheStopped, testutil.ErrorOf(f.cache.Get("color.grass")))
}

func TestKeyValueCacheAcrossRestart(t *testing.T) {
	t.Parallel()
	f := newCacheFixture(t)
	f.server.Stop()
	assert.Equal(t, "blue", f.getText("color.sky"))
	require.NoError(t, f.server.Restart())
	writer := testutil.Must(testutil.Must(jetstream.New(f.server.Connect(t))).KeyValue(t.Context(), "config"))
	testutil.Must(writer.PutString(t.Context(), "color.sky", "gray"))
	testutil.WaitUntil(t, "the put is cached", func() bool { return f.getText("color.sky") == "gray" })
}

// A watch finds a deletion by its missed heartbeats, so the test uses a fake clock.
func TestKeyValueCacheAfterBucketDeletion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newCacheFixture(t, natstest.InProcess())
		require.NoError(t, f.js.DeleteKeyValue(t.Context(), "config"))
		time.Sleep(time.Minute)
		_, err := f.cache.Get("color.sky")
		require.Error(t, err)
		assert.NotErrorIs(t, err, jetstream.ErrKeyNotFound)
	})
}

func TestKeyValueCacheDuringConnDrain(t *testing.T) {
	t.Parallel()
	f := newCacheFixture(t)
	nc, values := f.js.Conn(), make(chan string, 1)
	testutil.Must(nc.Handle("drain", func(ctx context.Context, _ *nats.Msg) error {
		defer func() { values <- f.getText("color.sky") }()
		// The round trips give a watch that ends at the start of a drain time to do so.
		return errors.Join(nc.Drain(), testutil.ErrorOf(f.kv.Get(ctx, "other")), nc.Flush())
	}))
	require.NoError(t, nc.Publish("drain", nil))
	assert.Equal(t, "blue", testutil.Receive(t, values))
	testutil.WaitUntil(t, "Get fails", func() bool { return f.getText("color.sky") != "blue" })
	assert.ErrorIs(t, testutil.ErrorOf(f.cache.Get("color.sky")), jetstream.ErrConnectionClosed)
}

func TestNewKeyValueCacheErrors(t *testing.T) {
	t.Parallel()
	f := newCacheFixture(t)
	canceled, cancel := context.WithCancel(t.Context())
	cancel()
	assert.ErrorIs(t, testutil.ErrorOf(jetstream.NewKeyValueCache(canceled, f.kv)), context.Canceled)
	assert.ErrorIs(t, testutil.ErrorOf(jetstream.NewKeyValueCache(t.Context(), f.kv, "a b")), jetstream.ErrInvalidKey)

	expiring := testutil.Must(f.js.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "expiring", TTL: time.Minute}))
	assert.ErrorContains(t, testutil.ErrorOf(jetstream.NewKeyValueCache(t.Context(), expiring)), "no LimitMarkerTTL")
}
