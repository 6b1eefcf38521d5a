package jetstream_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/jetstream"
	"github.com/mayfly-go/nats/natstest"
)

func TestObjectPutRejectedByBucket(t *testing.T) {
	f := setupObjects(t, jetstream.ObjectStoreConfig{MaxBytes: 1 << 20})
	previous := generateContent(300 << 10)
	must(f.store.PutBytes(f.ctx, "a", previous))
	require.ErrorContains(t, testutil.ErrorOf(f.store.PutBytes(f.ctx, "a", generateContent(2<<20))), "maximum bytes")
	// Here the chunk fits, and the metadata does not.
	meta := jetstream.ObjectMeta{Name: "a", Description: strings.Repeat("d", 800<<10)}
	require.ErrorContains(t, testutil.ErrorOf(f.store.Put(f.ctx, meta, strings.NewReader("x"))), "maximum bytes")
	f.requireContent("a", previous)
	f.requireNoOrphans()
}

func TestObjectPutInterruptedByReader(t *testing.T) {
	f := setupObjects(t, jetstream.ObjectStoreConfig{})
	previous, content := generateContent(1000), generateContent(2<<20)
	must(f.store.PutBytes(f.ctx, "a", previous))
	put := func(ctx context.Context, hook func() error) error {
		return testutil.ErrorOf(f.store.Put(ctx, newChunkedMeta("a", 2<<10), newHookedReader(content, 1<<20, hook)))
	}
	ctx, cancel := context.WithCancel(f.ctx)
	require.ErrorIs(t, put(ctx, func() error { cancel(); return nil }), context.Canceled)
	f.requireNoOrphans()

	// A truncated HTTP body ends with this error, which is not the end of the object.
	require.Equal(t, io.ErrUnexpectedEOF, put(f.ctx, func() error {
		f.requireContent("a", previous)
		return io.ErrUnexpectedEOF
	}))
	f.requireNoOrphans()

	require.PanicsWithValue(t, "reader", func() { _ = put(f.ctx, func() error { panic("reader") }) })
	f.requireNoOrphans()
	f.requireContent("a", previous)
}

func TestObjectPutCanceledDuringOutage(t *testing.T) {
	f := setupObjects(t, jetstream.ObjectStoreConfig{})
	link := natstest.NewLink(t, f.url)
	store := connect(t, link.URL(), nats.MaxReconnects(-1)).openStore(jetstream.WithDefaultTimeout(time.Second))
	ctx, cancel := context.WithCancel(f.ctx)
	_, err := store.Put(ctx, newChunkedMeta("a", 100), newHookedReader(generateContent(2000), 1000, func() error {
		testutil.WaitUntil(t, "stored chunks", func() bool { return len(f.countChunks()) > 0 })
		link.Refuse()
		cancel()
		return nil
	}))
	require.ErrorIs(t, err, context.Canceled)
	require.NotEmpty(t, f.countChunks())
	link.Restore()
	testutil.WaitUntil(t, "no chunks", func() bool { return len(f.countChunks()) == 0 })
}

func TestObjectPutDuringConnDrain(t *testing.T) {
	f := setupObjects(t, jetstream.ObjectStoreConfig{})
	c := connect(t, f.url)
	closed := c.nc.StatusChanged(nats.CLOSED)
	var isStarted atomic.Bool
	endless := readerFunc(func(p []byte) (int, error) { isStarted.Store(true); return len(p), nil })
	result := testutil.RunAsync(func() error { return testutil.ErrorOf(c.openStore().Put(f.ctx, newChunkedMeta("a", 100), endless)) })
	testutil.WaitUntil(t, "stored chunks", func() bool { return isStarted.Load() && len(f.countChunks()) > 0 })
	require.NoError(t, c.nc.Drain())
	require.ErrorIs(t, testutil.Receive(t, result), nats.ErrConnectionDraining)
	testutil.Receive(t, closed)
	assert.Empty(t, f.countChunks())
}

func TestObjectConcurrentPutsAndDeletes(t *testing.T) {
	f := setupObjects(t, jetstream.ObjectStoreConfig{})
	runConcurrentObjectWrites(f)
}

// runConcurrentObjectWrites writes one name from several connections. Each
// version repeats one byte, so a read can detect a mixture.
func runConcurrentObjectWrites(f *objectFixture) {
	var writers sync.WaitGroup
	for writer := range 6 {
		store := connect(f.t, f.url).openStore()
		writers.Go(func() {
			for round := range 6 {
				content := bytes.Repeat([]byte{byte(writer*10 + round)}, 4000)
				assert.NoError(f.t, testutil.ErrorOf(store.Put(f.ctx, newChunkedMeta("a", 500), bytes.NewReader(content))))
				if writer == 0 {
					assert.NoError(f.t, store.Delete(f.ctx, "a"))
				}
			}
		})
	}
	writers.Wait()
	f.requireNoOrphans()
	if content, err := f.store.GetBytes(f.ctx, "a"); !errors.Is(err, jetstream.ErrObjectNotFound) {
		require.NoError(f.t, err)
		require.Equal(f.t, 4000, bytes.Count(content, content[:1]))
	}
}

func TestObjectPutAcrossReconnects(t *testing.T) {
	f := setupObjects(t, jetstream.ObjectStoreConfig{})
	link := natstest.NewLink(t, f.url)
	c := connect(t, link.URL())
	store, content := c.openStore(), generateContent(1<<20)
	for i, cut := range [][2]int64{{300_000, -1}, {-1, 500}} { // Chunks are lost, and then acks.
		link.CutAfter(cut[0], cut[1])
		must(store.Put(f.ctx, newChunkedMeta("a", 16<<10), bytes.NewReader(content)))
		assert.EqualValues(t, i+1, c.nc.Stats().Reconnects)
		f.requireContent("a", content)
		f.requireNoOrphans()
	}
}

func TestObjectPutWithOvertakenChunk(t *testing.T) {
	f := setupObjects(t, jetstream.ObjectStoreConfig{})
	lost := f.captureSubject("lost")
	var publishCount atomic.Int32
	store := connect(t, f.url, interceptPublishes(testChunkPrefix, func(ctx context.Context, m *nats.Msg, next nats.PublishFunc) error {
		if publishCount.Add(1) == 3 {
			m.Subject = "lost" // The stream stores the later chunks first.
		}
		return next(ctx, m)
	})).openStore(jetstream.WithDefaultTimeout(2 * time.Second))
	content := generateContent(1000)
	must(store.Put(f.ctx, newChunkedMeta("a", 100), bytes.NewReader(content)))
	assert.Equal(t, content[200:300], testutil.Receive(t, lost).Data)
	f.requireContent("a", content)
	f.requireNoOrphans()
}

func TestObjectPutWhenChunksDisappear(t *testing.T) {
	f := setupObjects(t, jetstream.ObjectStoreConfig{})
	must(f.store.PutString(f.ctx, "a", ""))
	_, err := f.store.Put(f.ctx, newChunkedMeta("a", 100), newHookedReader(generateContent(1000), 500, func() error {
		testutil.WaitUntil(t, "stored chunks", func() bool { return len(f.countChunks()) > 0 })
		return f.stream.Purge(f.ctx, jetstream.WithPurgeSubject(testChunkPrefix+">"))
	}))
	require.ErrorIs(t, err, jetstream.ErrDigestMismatch)
	f.requireContent("a", nil)
	f.requireNoOrphans()
}

func TestObjectPutWithUnansweredMetadata(t *testing.T) {
	f := setupObjects(t, jetstream.ObjectStoreConfig{})
	for _, c := range []struct {
		name                             string
		isStored, isReplaced, isCanceled bool
		expected                         string
	}{
		{name: "message lost", expected: "new"},
		{name: "message lost, then replaced", isReplaced: true, expected: "new"},
		{name: "message lost, then canceled", isCanceled: true, expected: "old"},
		{name: "ack lost", isStored: true, expected: "new"},
		{name: "ack lost, then replaced", isStored: true, isReplaced: true, expected: "other"},
		{name: "ack lost, then canceled", isStored: true, isCanceled: true, expected: "new"},
	} {
		must(f.store.PutString(f.ctx, c.name, "old"))
		putCtx, cancel := context.WithCancel(f.ctx)
		var hasFailed atomic.Bool
		store := connect(t, f.url, interceptPublishes(testMetaPrefix, func(ctx context.Context, m *nats.Msg, next nats.PublishFunc) error {
			if hasFailed.Swap(true) {
				return next(ctx, m)
			}
			if c.isStored {
				assert.NoError(t, next(ctx, m))
			}
			if c.isReplaced {
				must(f.store.PutString(f.ctx, c.name, "other"))
			}
			if c.isCanceled {
				cancel()
			}
			return nats.ErrDisconnected
		})).openStore()
		if _, err := store.PutString(putCtx, c.name, "new"); c.expected == "old" {
			require.ErrorIs(t, err, context.Canceled, c.name)
		} else {
			require.NoError(t, err, c.name)
		}
		cancel()
		f.requireContent(c.name, []byte(c.expected))
		f.requireNoOrphans()
	}
}

func TestObjectPutBoundsUnacknowledgedBytes(t *testing.T) {
	f := setupObjects(t, jetstream.ObjectStoreConfig{})
	must(f.nc.Subscribe("unanswered", func(*nats.Msg) {}))
	require.NoError(t, f.nc.Flush())
	const putCount, chunkSize = 8, 128 << 10
	var sentBytes atomic.Int64
	var resending sync.WaitGroup
	resending.Add(putCount)
	store := connect(t, f.url, interceptPublishes(testChunkPrefix, func(ctx context.Context, m *nats.Msg, next nats.PublishFunc) error {
		switch call, _ := jetstream.PublishCallFromContext(ctx); {
		case call.IsAsync():
			sentBytes.Add(int64(len(m.Data)))
			m.Subject = "unanswered"
		case len(m.Data) > 0: // The put has timed out waiting for an ack.
			resending.Done()
			resending.Wait()
			return errors.New("ended by the test")
		}
		return next(ctx, m)
	})).openStore(jetstream.WithDefaultTimeout(2 * time.Second))

	var started, puts sync.WaitGroup
	started.Add(putCount)
	content := make([]byte, 16<<20)
	for i := range putCount {
		puts.Go(func() {
			reader := newHookedReader(content, 0, func() error { started.Done(); started.Wait(); return nil })
			assert.ErrorContains(t, testutil.ErrorOf(store.Put(f.ctx, newChunkedMeta(strconv.Itoa(i), chunkSize), reader)), "ended by the test")
		})
	}
	puts.Wait()
	assert.LessOrEqual(t, sentBytes.Load(), int64(8<<20))
}

func TestObjectPutFitsChunksToServerLimits(t *testing.T) {
	f := setupObjects(t, jetstream.ObjectStoreConfig{}, testutil.ServerConfig("max_payload: 8192"))
	content := generateContent(50_000)
	for _, chunkSize := range []uint32{0, 8192, 1 << 31} {
		info := must(f.store.Put(f.ctx, newChunkedMeta("a", chunkSize), bytes.NewReader(content)))
		assert.EqualValues(t, 7168, info.Opts.ChunkSize)
		f.requireContent("a", content)
	}
}

func TestObjectStoreInCluster(t *testing.T) {
	t.Parallel()
	cluster := natstest.RunCluster(t, natstest.JetStream())
	f := newObjectFixture(t, cluster.URL(), jetstream.ObjectStoreConfig{Replicas: 3})
	for i := range 20 { // Each read sees the write before it.
		content := []byte(strconv.Itoa(i))
		must(f.store.PutBytes(f.ctx, "counter", content))
		reader := must(f.store.Open(f.ctx, "counter"))
		require.Equal(t, content, must(io.ReadAll(reader)))
		require.NoError(t, reader.Close())
	}
	runConcurrentObjectWrites(f)

	content := generateContent(1 << 20)
	must(f.store.Put(f.ctx, newChunkedMeta("large", 16<<10), newHookedReader(content, 512<<10, func() error {
		f.callRawAPI("STREAM.LEADER.STEPDOWN.OBJ_FILES", "")
		return nil
	})))
	f.requireContent("large", content)
	f.requireNoOrphans()
}
