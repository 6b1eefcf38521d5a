package jetstream_test

import (
	"bytes"
	"context"
	"io"
	"io/fs"
	"math"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/jetstream"
	"github.com/mayfly-go/nats/natstest"
)

// readAllOpened reads a whole object through Open.
func (f *objectFixture) readAllOpened(name string) ([]byte, error) {
	reader, err := f.store.Open(f.ctx, name)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	return io.ReadAll(reader)
}

func TestObjectReadsDetectCorruption(t *testing.T) {
	f := setupObjects(t, jetstream.ObjectStoreConfig{})
	for name, stored := range map[string][]string{
		"absent":    nil,
		"missing":   {"aaaa", "cc"},
		"repeated":  {"aaaa", "bbbb", "cc", "cc"},
		"reordered": {"bbbb", "aaaa", "cc"},
		"altered":   {"aaaa", "bxbb", "cc"},
		"shorter":   {"aaaa", "bbb", "cc"},
		"longer":    {"aaaa", "bbbbbbbb", "cc"},
	} {
		info := describeChunks(name, 4, "aaaa", "bbbb", "cc")
		f.storeRaw(info, stored...)
		assert.ErrorIs(t, testutil.ErrorOf(f.store.GetBytes(f.ctx, name)), jetstream.ErrDigestMismatch, name)
		assert.ErrorIs(t, testutil.ErrorOf(f.readAllOpened(name)), jetstream.ErrDigestMismatch, name)
	}
	// A caller that reads exactly Size bytes never sees io.EOF, and must get the error too.
	result := must(f.store.Get(f.ctx, "altered"))
	assert.Equal(t, jetstream.ErrDigestMismatch, testutil.ErrorOf(io.ReadFull(result, make([]byte, 10))))
	assert.Equal(t, jetstream.ErrDigestMismatch, result.Error())
	f.waitUntilNoConsumers()
}

// It measures the process's allocations, and so is not parallel.
func TestObjectReadsIgnoreClaimedSizes(t *testing.T) {
	f := newObjectFixture(t, natstest.Run(t, natstest.JetStream()).URL(), jetstream.ObjectStoreConfig{Storage: jetstream.MemoryStorage})
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for i, size := range []uint64{1 << 30, 1 << 50, math.MaxUint64} {
		for j, chunkCount := range []uint32{0, 1, math.MaxUint32} {
			info := describeChunks(string(rune('a'+3*i+j)), math.MaxUint32, "x")
			info.Size, info.Chunks = size, chunkCount
			f.storeRaw(info, "x")
			assert.ErrorIs(t, testutil.ErrorOf(f.store.GetBytes(f.ctx, info.Name)), jetstream.ErrDigestMismatch)
			assert.ErrorIs(t, testutil.ErrorOf(f.store.GetString(f.ctx, info.Name)), jetstream.ErrDigestMismatch)
			assert.ErrorIs(t, testutil.ErrorOf(f.readAllOpened(info.Name)), jetstream.ErrDigestMismatch)
		}
	}
	runtime.ReadMemStats(&after)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(128<<20))
}

func TestObjectReadWhileObjectIsRemoved(t *testing.T) {
	t.Parallel()
	content := generateContent(8 << 20) // More than the server sends to an idle reader.
	for name, c := range map[string]struct {
		remove   func(*objectFixture) error
		expected error
	}{
		"deleted":        {func(f *objectFixture) error { return f.store.Delete(f.ctx, "a") }, jetstream.ErrObjectNotFound},
		"replaced":       {func(f *objectFixture) error { return testutil.ErrorOf(f.store.PutString(f.ctx, "a", "x")) }, jetstream.ErrObjectChanged},
		"bucket deleted": {func(f *objectFixture) error { return f.js.DeleteObjectStore(f.ctx, "FILES") }, jetstream.ErrBucketNotFound},
	} {
		t.Run(name, func(t *testing.T) {
			f := setupObjects(t, jetstream.ObjectStoreConfig{})
			must(f.store.PutBytes(f.ctx, "a", content))
			result, opened := must(f.store.Get(f.ctx, "a")), must(f.store.Open(f.ctx, "a"))
			defer opened.Close()
			require.NoError(t, c.remove(f))
			assert.ErrorIs(t, testutil.ErrorOf(io.Copy(io.Discard, result)), c.expected)
			assert.ErrorIs(t, testutil.ErrorOf(opened.ReadAt(make([]byte, 10), 4<<20)), c.expected)
		})
	}
}

func TestObjectGetBytesRestartsAfterReplacement(t *testing.T) {
	f := setupObjects(t, jetstream.ObjectStoreConfig{})
	must(f.store.PutString(f.ctx, "a", "old"))
	var once sync.Once
	store := f.openStore(jetstream.WithClientTrace(&jetstream.ClientTrace{RequestSent: func(subject string, _ []byte) {
		if strings.Contains(subject, "CONSUMER.CREATE") {
			once.Do(func() { must(f.store.PutString(f.ctx, "a", "new")) })
		}
	}}))
	assert.Equal(t, "new", must(store.GetString(f.ctx, "a")))
}

// It is not parallel: all servers of a process share a goroutine, which must exit within the bubble.
func TestObjectTransfersOutlastDefaultTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nc := natstest.Run(t, natstest.InProcess(), natstest.JetStream()).Connect(t)
		store := must(must(jetstream.New(nc)).CreateObjectStore(t.Context(), jetstream.ObjectStoreConfig{Bucket: "FILES", Storage: jetstream.MemoryStorage}))
		content := generateContent(6 << 20)
		must(store.Put(t.Context(), jetstream.ObjectMeta{Name: "a"}, newHookedReader(content, 1<<20, func() error {
			time.Sleep(5 * time.Minute)
			return nil
		})))
		result := must(store.Get(t.Context(), "a"))
		var actual bytes.Buffer
		for actual.Len() < len(content) {
			time.Sleep(time.Minute)
			must(io.CopyN(&actual, result, 1<<20))
		}
		assert.True(t, bytes.Equal(content, actual.Bytes()))
	})
}

func TestObjectReadsAcrossReconnects(t *testing.T) {
	f := setupObjects(t, jetstream.ObjectStoreConfig{})
	content := generateContent(3 << 20)
	must(f.store.PutBytes(f.ctx, "a", content))
	link := natstest.NewLink(t, f.url)
	c := connect(t, link.URL())
	f.store = c.openStore(jetstream.WithDefaultTimeout(2 * time.Second))
	link.CutAfter(-1, 1<<20)
	f.requireContent("a", content)
	link.CutAfter(-1, 1<<20)
	assert.True(t, bytes.Equal(content, must(f.readAllOpened("a"))))
	assert.EqualValues(t, 2, c.nc.Stats().Reconnects)
}

func TestObjectReadersEndWithCloseOrContext(t *testing.T) {
	f := setupObjects(t, jetstream.ObjectStoreConfig{})
	must(f.store.PutBytes(f.ctx, "a", generateContent(1<<20)))
	ctx, cancel := context.WithCancel(f.ctx)
	closed := []io.ReadCloser{must(f.store.Get(f.ctx, "a")), must(f.store.Open(f.ctx, "a"))}
	canceled := []io.Reader{must(f.store.Get(ctx, "a")), must(f.store.Open(ctx, "a"))}
	cancel()
	for _, reader := range closed {
		require.NoError(t, reader.Close())
		assert.ErrorIs(t, testutil.ErrorOf(io.ReadAll(reader)), fs.ErrClosed)
	}
	f.waitUntilNoConsumers()
	for _, reader := range canceled {
		assert.ErrorIs(t, testutil.ErrorOf(io.ReadAll(reader)), context.Canceled)
	}
}

func TestObjectStoreInHandlerDuringConnDrain(t *testing.T) {
	f := setupObjects(t, jetstream.ObjectStoreConfig{})
	c := connect(t, f.url)
	store, content := c.openStore(), generateContent(300<<10)
	entered, done := make(chan struct{}), make(chan struct{})
	must(c.nc.Subscribe("work", func(*nats.Msg) {
		defer close(done)
		close(entered)
		assert.Eventually(t, c.nc.IsDraining, testutil.Timeout, time.Millisecond)
		must(store.PutBytes(f.ctx, "a", content))
		assert.True(t, bytes.Equal(content, must(store.GetBytes(f.ctx, "a"))))
		assert.Len(t, must(store.List(f.ctx)), 1)
	}))
	require.NoError(t, c.nc.Publish("work", nil))
	testutil.Receive(t, entered)
	require.NoError(t, c.nc.Drain())
	testutil.Receive(t, done)
}

func TestObjectGetFile(t *testing.T) {
	f := setupObjects(t, jetstream.ObjectStoreConfig{})
	directory := t.TempDir()
	source, destination, symlink := filepath.Join(directory, "source"), filepath.Join(directory, "destination"), filepath.Join(directory, "symlink")
	require.NoError(t, os.WriteFile(source, []byte("content"), 0o600))
	assert.Equal(t, source, must(f.store.PutFile(f.ctx, source)).Name)
	require.ErrorIs(t, testutil.ErrorOf(f.store.PutFile(f.ctx, destination)), fs.ErrNotExist)
	f.storeRaw(describeChunks("corrupt", 4, "aaaa", "bb"), "aaaa", "xx")

	require.ErrorIs(t, f.store.GetFile(f.ctx, "corrupt", destination), jetstream.ErrDigestMismatch)
	assert.NoFileExists(t, destination)
	require.NoError(t, f.store.GetFile(f.ctx, source, destination))
	require.ErrorIs(t, f.store.GetFile(f.ctx, "corrupt", destination), jetstream.ErrDigestMismatch)
	require.ErrorIs(t, f.store.GetFile(f.ctx, "absent", destination), jetstream.ErrObjectNotFound)
	require.Error(t, f.store.GetFile(f.ctx, source, directory))
	assert.Equal(t, "content", string(must(os.ReadFile(destination))))
	assert.Len(t, must(os.ReadDir(directory)), 2, "a temporary file remains")

	if runtime.GOOS == "windows" {
		return
	}
	require.NoError(t, os.Chmod(destination, 0o660))
	require.NoError(t, os.Symlink(destination, symlink))
	must(f.store.PutString(f.ctx, "short", "new"))
	require.NoError(t, f.store.GetFile(f.ctx, "short", symlink))
	assert.Equal(t, "new", string(must(os.ReadFile(destination))))
	assert.Equal(t, fs.FileMode(0o660), must(os.Stat(destination)).Mode())
}

func TestObjectOpenWithEachChunkLayout(t *testing.T) {
	f := setupObjects(t, jetstream.ObjectStoreConfig{})
	for name, chunks := range map[string][]string{
		"empty":        nil,
		"single":       {"abc"},
		"uniform":      {"abcd", "efgh", "ij"},
		"full":         {"abcd", "efgh"},
		"short-first":  {"a", "bcde", "fghi"},
		"short-middle": {"abcd", "e", "", "fghi", "jk"},
		"no-maximum":   {"abc", "d", "efghi", "jkl"}, // Its size equals that of uniform chunks.
		"interleaved":  {"abcd", "efgh", "ij"},
	} {
		info := describeChunks(name, 4, chunks...)
		if name == "no-maximum" {
			info.Opts = nil
		}
		for _, chunk := range chunks {
			f.publishString(testChunkPrefix+info.NUID, chunk)
			if name == "interleaved" {
				f.publishString(testChunkPrefix+"other", "XXXX")
			}
		}
		f.storeRaw(info)
		content := []byte(strings.Join(chunks, ""))
		f.requireContent(name, content)
		reader := must(f.store.Open(f.ctx, name))
		assert.Equal(t, info.Size, must(reader.Info()).Size)
		assert.NoError(t, iotest.TestReader(reader, content), name)
		assert.ErrorIs(t, testutil.ErrorOf(reader.Seek(-1, io.SeekStart)), nats.ErrInvalidArg)
		assert.ErrorIs(t, testutil.ErrorOf(reader.ReadAt(nil, -1)), nats.ErrInvalidArg)
		assert.Equal(t, io.EOF, testutil.ErrorOf(reader.ReadAt(make([]byte, 1), math.MaxInt64)))
		require.NoError(t, reader.Close())
	}
	f.waitUntilNoConsumers()
}

func TestObjectOpenConcurrentReadAt(t *testing.T) {
	f := setupObjects(t, jetstream.ObjectStoreConfig{})
	content := generateContent(1 << 20)
	must(f.store.Put(f.ctx, newChunkedMeta("even", 3000), bytes.NewReader(content)))
	var chunks []string
	for rest := string(content); rest != ""; {
		size := min(1+rand.N(8000), len(rest))
		chunks, rest = append(chunks, rest[:size]), rest[size:]
	}
	f.storeRaw(describeChunks("uneven", 8000, chunks...), chunks...)
	var readers sync.WaitGroup
	for _, name := range []string{"even", "uneven"} {
		reader := must(f.store.Open(f.ctx, name))
		defer reader.Close()
		for range 6 {
			readers.Go(func() {
				for range 10 {
					offset, buffer := rand.N(len(content)), make([]byte, 1+rand.N(100_000))
					n, err := reader.ReadAt(buffer, int64(offset))
					assert.True(t, bytes.Equal(content[offset:min(offset+len(buffer), len(content))], buffer[:n]))
					assert.True(t, n == len(buffer) && err == nil || n < len(buffer) && err == io.EOF, "%d of %d bytes: %v", n, len(buffer), err)
				}
			})
		}
	}
	readers.Wait()
}

func TestObjectOpenTransfersOnlyTheRange(t *testing.T) {
	f := setupObjects(t, jetstream.ObjectStoreConfig{})
	content := generateContent(8 << 20)
	must(f.store.PutBytes(f.ctx, "a", content))
	bytesBefore := f.nc.Stats().InBytes
	reader := must(f.store.Open(f.ctx, "a"))
	defer reader.Close()
	request, response := httptest.NewRequest(http.MethodGet, "/a", nil), httptest.NewRecorder()
	request.Header.Set("Range", "bytes=5000000-5099999")
	http.ServeContent(response, request, "a", time.Time{}, reader)
	assert.Equal(t, http.StatusPartialContent, response.Code)
	assert.True(t, bytes.Equal(content[5_000_000:5_100_000], response.Body.Bytes()))
	assert.InDelta(t, 512<<10, f.nc.Stats().InBytes-bytesBefore, 256<<10)
}
