package jetstream_test

import (
	"bytes"
	"context"
	"io"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/jetstream"
	"github.com/mayfly-go/nats/natstest"
)

func TestObjectPutAcrossServerRestart(t *testing.T) {
	base := setup(t)
	f := newObjectFixture(t, base.server.URL(), jetstream.ObjectStoreConfig{})
	content := generateContent(1 << 20)
	must(f.store.Put(f.ctx, newChunkedMeta("a", 8<<10), newHookedReader(content, 512<<10, base.server.Restart)))
	f.requireContent("a", content)
	f.requireNoOrphans()
}

func TestObjectConcurrentPutsAcrossReconnects(t *testing.T) {
	f := setupObjects(t, jetstream.ObjectStoreConfig{})
	link := natstest.NewLink(t, f.url)
	store := connect(t, link.URL()).openStore(jetstream.WithDefaultTimeout(2 * time.Second))
	content := generateContent(256 << 10)
	var puts sync.WaitGroup
	for i := range 4 {
		puts.Go(func() {
			reader := newHookedReader(content, i*(64<<10), func() error { link.CutAfter(rand.Int64N(60_000), -1); return nil })
			assert.NoError(t, testutil.ErrorOf(store.Put(f.ctx, newChunkedMeta(strconv.Itoa(i%2), 4<<10), reader)))
		})
	}
	puts.Wait()
	f.requireContent("0", content)
	f.requireContent("1", content)
	// A purge that meets a cut can finish after its Put has returned.
	testutil.WaitUntil(t, "the chunks of two objects", func() bool { return len(f.countChunks()) == 2 })
	f.requireNoOrphans()
}

func TestObjectTransfersTimeOutWithoutProgress(t *testing.T) {
	f := setupObjects(t, jetstream.ObjectStoreConfig{})
	content := generateContent(4 << 20)
	must(f.store.PutBytes(f.ctx, "a", content))
	link := natstest.NewLink(t, f.url)
	c := connect(t, link.URL(), nats.MaxReconnects(-1))
	store := must(must(jetstream.New(c.nc, jetstream.WithDefaultTimeout(time.Second))).ObjectStore(f.ctx, "FILES"))
	result, opened := must(store.Get(f.ctx, "a")), must(store.Open(f.ctx, "a"))
	defer opened.Close()
	link.Refuse()
	for _, failure := range []<-chan error{
		testutil.RunAsync(func() error { return testutil.ErrorOf(io.Copy(io.Discard, result)) }),
		testutil.RunAsync(func() error { return testutil.ErrorOf(opened.ReadAt(make([]byte, 1), 1<<20)) }),
		testutil.RunAsync(func() error { return testutil.ErrorOf(store.PutString(f.ctx, "a", "new")) }),
	} {
		assert.ErrorIs(t, testutil.Receive(t, failure), nats.ErrTimeout)
	}
	f.requireContent("a", content)
}

func TestObjectReplicatedBucketWithoutLeaderGetPermission(t *testing.T) {
	t.Parallel()
	cluster := natstest.RunCluster(t, natstest.JetStream(), testutil.ServerConfig(
		`authorization { users = [{user: u, password: p, permissions: {publish: {deny: "$JS.API.STREAM.MSG.GET.>"}}}] }`))
	f := newObjectFixture(t, cluster.URL(), jetstream.ObjectStoreConfig{Replicas: 3}, nats.UserInfo("u", "p"))
	for i := range 10 {
		must(f.store.PutString(f.ctx, "a", strconv.Itoa(i)))
	}
	assert.Len(t, f.countChunks(), 1)
	testutil.WaitUntil(t, "the latest version", func() bool {
		content, _ := f.store.GetBytes(f.ctx, "a")
		return bytes.Equal(content, []byte("9"))
	})
	require.ErrorIs(t, testutil.Receive(t, f.errors), nats.ErrPermissionViolation)
	assert.Empty(t, f.errors)
}

func TestObjectStoreInDomain(t *testing.T) {
	f := setupObjects(t, jetstream.ObjectStoreConfig{}, func(o *server.Options) { o.JetStreamDomain = "hub" })
	f.store = must(must(jetstream.NewWithDomain(f.nc, "hub")).ObjectStore(f.ctx, "FILES"))
	content := generateContent(300 << 10)
	must(f.store.PutBytes(f.ctx, "a", content))
	f.requireContent("a", content)
	assert.True(t, bytes.Equal(content, must(f.readAllOpened("a"))))
}

func TestObjectPutCanceledInCluster(t *testing.T) {
	t.Parallel()
	f := newObjectFixture(t, natstest.RunCluster(t, natstest.JetStream()).URL(), jetstream.ObjectStoreConfig{Replicas: 3})
	content := generateContent(256 << 10)
	for range 15 { // Each put ends while its chunks are being replicated.
		ctx, cancel := context.WithCancel(f.ctx)
		_, err := f.store.Put(ctx, newChunkedMeta("a", 4<<10), newHookedReader(content, 128<<10, func() error { cancel(); return nil }))
		require.ErrorIs(t, err, context.Canceled)
	}
	must(f.store.PutString(f.ctx, "a", "")) // It is applied after every earlier chunk.
	testutil.WaitUntil(t, "no chunks", func() bool { return len(f.countChunks()) == 0 })
}
