package jetstream_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/jetstream"
	"github.com/mayfly-go/nats/natstest"
)

const (
	testChunkPrefix = "$O.FILES.C."
	testMetaPrefix  = "$O.FILES.M."
)

// objectFixture is a client with the bucket FILES.
type objectFixture struct {
	*client
	url    string
	store  jetstream.ObjectStore
	stream jetstream.Stream
}

func setupObjects(t *testing.T, cfg jetstream.ObjectStoreConfig, opts ...natstest.Option) *objectFixture {
	t.Helper()
	t.Parallel()
	return newObjectFixture(t, natstest.Run(t, append(opts, natstest.JetStream())...).URL(), cfg)
}

func newObjectFixture(t *testing.T, url string, cfg jetstream.ObjectStoreConfig, opts ...nats.Option) *objectFixture {
	t.Helper()
	c := connect(t, url, opts...)
	cfg.Bucket = "FILES"
	store := must(c.js.CreateObjectStore(c.ctx, cfg))
	return &objectFixture{c, url, store, must(c.js.Stream(c.ctx, "OBJ_FILES"))}
}

// openStore returns c's handle on FILES.
func (c *client) openStore(opts ...jetstream.JetStreamOpt) jetstream.ObjectStore {
	return must(must(jetstream.New(c.nc, opts...)).ObjectStore(c.ctx, "FILES"))
}

// interceptPublishes passes a connection's publishes to subjects with prefix through intercept.
func interceptPublishes(prefix string, intercept func(ctx context.Context, m *nats.Msg, next nats.PublishFunc) error) nats.Option {
	return nats.Use(nats.Middleware{Publish: func(_ *nats.Conn, next nats.PublishFunc) nats.PublishFunc {
		return func(ctx context.Context, m *nats.Msg) error {
			if !strings.HasPrefix(m.Subject, prefix) {
				return next(ctx, m)
			}
			return intercept(ctx, m, next)
		}
	}})
}

func generateContent(size int) []byte {
	content := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(rand.Uint()), byte(rand.Uint()), byte(rand.Uint())}).Read(content)
	return content
}

func newChunkedMeta(name string, chunkSize uint32) jetstream.ObjectMeta {
	return jetstream.ObjectMeta{Name: name, Opts: &jetstream.ObjectMetaOptions{ChunkSize: chunkSize}}
}

// readerFunc is an io.Reader.
type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// newHookedReader reads content, and calls hook once offset bytes have been read.
// The error of hook, if any, ends the reader.
func newHookedReader(content []byte, offset int, hook func() error) io.Reader {
	call := readerFunc(func([]byte) (int, error) {
		if err := hook(); err != nil {
			return 0, err
		}
		return 0, io.EOF
	})
	return io.MultiReader(bytes.NewReader(content[:offset]), call, bytes.NewReader(content[offset:]))
}

func (f *objectFixture) requireContent(name string, expected []byte) {
	f.t.Helper()
	actual, err := f.store.GetBytes(f.ctx, name)
	require.NoError(f.t, err)
	require.True(f.t, bytes.Equal(expected, actual), "content of %q differs", name)
}

// countChunks returns the number of chunks for each NUID.
func (f *objectFixture) countChunks() map[string]uint64 {
	counts := map[string]uint64{}
	for subject, count := range must(f.stream.Info(f.ctx, jetstream.WithSubjectFilter(testChunkPrefix+">"))).State.Subjects {
		counts[strings.TrimPrefix(subject, testChunkPrefix)] = count
	}
	return counts
}

// requireNoOrphans checks that the bucket has exactly the chunks of its live objects.
func (f *objectFixture) requireNoOrphans() {
	f.t.Helper()
	infos, err := f.store.List(f.ctx)
	if !errors.Is(err, jetstream.ErrNoObjectsFound) {
		require.NoError(f.t, err)
	}
	expected := map[string]uint64{}
	for _, info := range infos {
		if info.Chunks > 0 {
			require.NotContains(f.t, expected, info.NUID, "two names share their chunks")
			expected[info.NUID] = uint64(info.Chunks)
		}
	}
	require.Equal(f.t, expected, f.countChunks())
}

func (f *objectFixture) waitUntilNoConsumers() {
	f.t.Helper()
	testutil.WaitUntil(f.t, "no consumers", func() bool { return must(f.stream.Info(f.ctx)).State.Consumers == 0 })
}

// describeChunks returns the metadata of an object that consists of chunks.
func describeChunks(name string, maxChunkSize uint32, chunks ...string) jetstream.ObjectInfo {
	content, digest := strings.Join(chunks, ""), sha256.New()
	digest.Write([]byte(content))
	return jetstream.ObjectInfo{
		ObjectMeta: newChunkedMeta(name, maxChunkSize), Bucket: "FILES", NUID: "ID" + name,
		Size: uint64(len(content)), Chunks: uint32(len(chunks)), Digest: jetstream.GetObjectDigestValue(digest),
	}
}

// storeRaw writes chunks and info as another client would, without comparing them.
func (f *objectFixture) storeRaw(info jetstream.ObjectInfo, chunks ...string) {
	for _, chunk := range chunks {
		f.publishString(testChunkPrefix+info.NUID, chunk)
	}
	f.storeRawMeta(info.Name, must(json.Marshal(info)))
}

func (f *objectFixture) storeRawMeta(name string, data []byte) {
	must(f.js.PublishMsg(f.ctx, &nats.Msg{
		Subject: testMetaPrefix + base64.URLEncoding.EncodeToString([]byte(name)),
		Header:  nats.Header{jetstream.MsgRollup: {jetstream.MsgRollupSubject}}, Data: data,
	}))
}

func (f *objectFixture) listNames(opts ...jetstream.ListObjectsOpt) (names []string) {
	for _, info := range must(f.store.List(f.ctx, opts...)) {
		names = append(names, info.Name)
	}
	return names
}
