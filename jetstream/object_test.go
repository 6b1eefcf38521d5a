package jetstream_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/jetstream"
	"github.com/mayfly-go/nats/natstest"
)

func TestObjectStoreLifecycle(t *testing.T) {
	f := setup(t)
	cfg := jetstream.ObjectStoreConfig{
		Bucket: "FILES", Description: "uploads", Metadata: map[string]string{"team": "a"},
		TTL: time.Hour, MaxBytes: 1 << 20, Compression: true,
	}
	require.Equal(t, jetstream.ErrBucketNotFound, testutil.ErrorOf(f.js.ObjectStore(f.ctx, "FILES")))
	require.Equal(t, jetstream.ErrBucketNotFound, testutil.ErrorOf(f.js.UpdateObjectStore(f.ctx, cfg)))
	store := must(f.js.CreateOrUpdateObjectStore(f.ctx, cfg))
	must(f.js.CreateObjectStore(f.ctx, cfg))
	cfg.Description = "assets"
	require.ErrorIs(t, testutil.ErrorOf(f.js.CreateObjectStore(f.ctx, cfg)), jetstream.ErrBucketExists)
	must(f.js.UpdateObjectStore(f.ctx, cfg))
	must(store.PutString(f.ctx, "a", "content"))

	status := must(store.Status(f.ctx))
	assert.Equal(t,
		[]any{"FILES", "assets", "a", time.Hour, jetstream.FileStorage, true, 1, false, "JetStream"},
		[]any{
			status.Bucket(), status.Description(), status.Metadata()["team"], status.TTL(), status.Storage(),
			status.IsCompressed(), status.Replicas(), status.Sealed(), status.BackingStore(),
		})
	assert.Greater(t, status.Size(), uint64(len("content")))
	assert.EqualValues(t, 1<<20, status.(*jetstream.ObjectBucketStatus).StreamInfo().Config.MaxBytes)

	must(f.js.CreateStream(f.ctx, jetstream.StreamConfig{Name: "OBJ_UNRELATED"}))
	names, statuses := f.js.ObjectStoreNames(f.ctx), f.js.ObjectStores(f.ctx)
	assert.Equal(t, []string{"FILES"}, testutil.ReceiveAll(t, names.Name()))
	listed := testutil.ReceiveAll(t, statuses.Status())
	require.Len(t, listed, 1)
	assert.Equal(t, "assets", listed[0].Description())
	require.NoError(t, names.Error())
	require.NoError(t, statuses.Error())

	require.NoError(t, store.Seal(f.ctx))
	assert.True(t, must(store.Status(f.ctx)).Sealed())
	require.ErrorContains(t, testutil.ErrorOf(store.PutString(f.ctx, "a", "other")), "sealed")
	require.ErrorContains(t, store.Delete(f.ctx, "a"), "sealed")
	assert.Equal(t, "content", must(store.GetString(f.ctx, "a")))
	assert.Empty(t, f.errors)

	require.NoError(t, f.js.DeleteObjectStore(f.ctx, "FILES"))
	for _, err := range []error{
		f.js.DeleteObjectStore(f.ctx, "FILES"), store.Delete(f.ctx, "a"), store.Seal(f.ctx),
		testutil.ErrorOf(store.PutString(f.ctx, "a", "b")), testutil.ErrorOf(store.Get(f.ctx, "a")),
		testutil.ErrorOf(store.List(f.ctx)), testutil.ErrorOf(store.Watch(f.ctx)), testutil.ErrorOf(store.Status(f.ctx)),
	} {
		assert.ErrorIs(t, err, jetstream.ErrBucketNotFound)
	}
}

func TestObjectRoundTripAtChunkBoundaries(t *testing.T) {
	f := setupObjects(t, jetstream.ObjectStoreConfig{})
	const chunkSize = 128 << 10
	for _, size := range []int{0, 1, chunkSize - 1, chunkSize, chunkSize + 1, 40 * chunkSize} {
		name, content := fmt.Sprintf("a/b? *.> größe\r\n%d", size), generateContent(size)
		meta := jetstream.ObjectMeta{Name: name, Description: "d", Headers: nats.Header{"K": {"1", "2"}}, Metadata: map[string]string{"m": "v"}}
		written := must(f.store.Put(f.ctx, meta, iotest.DataErrReader(bytes.NewReader(content))))
		assert.EqualValues(t, (size+chunkSize-1)/chunkSize, written.Chunks, "short reads must give full chunks")
		sum := sha256.Sum256(content)
		assert.Equal(t, sum[:], must(jetstream.DecodeObjectDigest(written.Digest)))

		result := must(f.store.Get(f.ctx, name))
		stored := must(result.Info())
		assert.WithinDuration(t, written.ModTime, stored.ModTime, time.Minute)
		written.ModTime = stored.ModTime
		assert.Equal(t, written, stored)
		assert.Equal(t, stored, must(f.store.GetInfo(f.ctx, name)))
		assert.True(t, bytes.Equal(content, must(io.ReadAll(result))))
		require.NoError(t, result.Error())

		assert.Equal(t, written.Chunks, must(f.store.PutBytes(f.ctx, name, content)).Chunks)
		f.requireContent(name, content)
		assert.True(t, string(content) == must(f.store.GetString(f.ctx, name)))
	}
	f.requireNoOrphans()
	f.waitUntilNoConsumers()
}

func TestObjectInvalidArguments(t *testing.T) {
	f := setupObjects(t, jetstream.ObjectStoreConfig{})
	target := must(f.store.PutString(f.ctx, "a", "content"))
	put := func(meta jetstream.ObjectMeta) error {
		return testutil.ErrorOf(f.store.Put(f.ctx, meta, strings.NewReader("x")))
	}
	link := func(name string, target *jetstream.ObjectInfo) error {
		return testutil.ErrorOf(f.store.AddLink(f.ctx, name, target))
	}
	linkOpts := &jetstream.ObjectMetaOptions{Link: &jetstream.ObjectLink{Bucket: "FILES"}}
	var nilContext context.Context
	for i, c := range []struct{ actual, expected error }{
		{testutil.ErrorOf(f.js.CreateObjectStore(f.ctx, jetstream.ObjectStoreConfig{})), jetstream.ErrInvalidStoreName},
		{testutil.ErrorOf(f.js.ObjectStore(f.ctx, "a.b")), jetstream.ErrInvalidStoreName},
		{f.js.DeleteObjectStore(f.ctx, "*"), jetstream.ErrInvalidStoreName},
		{put(jetstream.ObjectMeta{}), jetstream.ErrBadObjectMeta},
		{put(jetstream.ObjectMeta{Name: "\xff"}), jetstream.ErrBadObjectMeta},
		{put(jetstream.ObjectMeta{Name: "b", Opts: linkOpts}), jetstream.ErrLinkNotAllowed},
		{put(jetstream.ObjectMeta{Name: "a", Description: strings.Repeat("d", 2<<20)}), nats.ErrMaxPayload},
		{put(jetstream.ObjectMeta{Name: strings.Repeat("n", 5000)}), nats.ErrMaxControlLine},
		{testutil.ErrorOf(f.store.Put(f.ctx, jetstream.ObjectMeta{Name: "b"}, nil)), nats.ErrInvalidArg},
		{testutil.ErrorOf(f.store.PutString(nilContext, "b", "")), nats.ErrInvalidContext},
		{testutil.ErrorOf(f.store.Open(nilContext, "a")), nats.ErrInvalidContext},
		{f.store.Delete(nilContext, "a"), nats.ErrInvalidContext},
		{testutil.ErrorOf(f.store.Get(f.ctx, "")), jetstream.ErrNameRequired},
		{testutil.ErrorOf(f.store.GetInfo(f.ctx, "absent")), jetstream.ErrObjectNotFound},
		{f.store.Delete(f.ctx, ""), jetstream.ErrNameRequired},
		{f.store.Delete(f.ctx, "absent"), jetstream.ErrObjectNotFound},
		{f.store.UpdateMeta(f.ctx, "a", jetstream.ObjectMeta{}), jetstream.ErrBadObjectMeta},
		{f.store.UpdateMeta(f.ctx, "a", jetstream.ObjectMeta{Name: "a", Description: "\xff"}), jetstream.ErrBadObjectMeta},
		{f.store.UpdateMeta(f.ctx, "absent", jetstream.ObjectMeta{Name: "b"}), jetstream.ErrUpdateMetaDeleted},
		{link("", target), jetstream.ErrNameRequired},
		{link("a", target), jetstream.ErrObjectAlreadyExists},
		{link("b", nil), jetstream.ErrObjectRequired},
		{link("b", &jetstream.ObjectInfo{Name: "a"}), jetstream.ErrBucketMalformed},
		{link("b", &jetstream.ObjectInfo{Name: "a", Deleted: true}), jetstream.ErrNoLinkToDeleted},
		{link("b", &jetstream.ObjectInfo{Name: "a", Opts: linkOpts}), jetstream.ErrNoLinkToLink},
		{testutil.ErrorOf(f.store.AddBucketLink(f.ctx, "b", nil)), jetstream.ErrBucketRequired},
		{testutil.ErrorOf(jetstream.DecodeObjectDigest("SHA-256=AAAA")), jetstream.ErrInvalidDigestFormat},
	} {
		assert.ErrorIs(t, c.actual, c.expected, "case %d", i)
	}
	f.requireContent("a", []byte("content"))
	f.requireNoOrphans()
}

func TestObjectDelete(t *testing.T) {
	f := setupObjects(t, jetstream.ObjectStoreConfig{})
	must(f.store.PutString(f.ctx, "a", "content"))
	for range 2 {
		require.NoError(t, f.store.Delete(f.ctx, "a"))
	}
	assert.Equal(t, jetstream.ErrObjectNotFound, testutil.ErrorOf(f.store.Get(f.ctx, "a")))
	assert.Equal(t, jetstream.ErrNoObjectsFound, testutil.ErrorOf(f.store.List(f.ctx)))
	assert.Equal(t, []string{"a"}, f.listNames(jetstream.ListObjectsShowDeleted()))
	info := must(f.store.GetInfo(f.ctx, "a", jetstream.GetObjectInfoShowDeleted()))
	assert.Equal(t, []any{true, uint64(0), uint32(0), ""}, []any{info.Deleted, info.Size, info.Chunks, info.Digest})
	assert.Empty(t, must(f.store.GetBytes(f.ctx, "a", jetstream.GetObjectShowDeleted())))
	assert.Empty(t, f.countChunks())
}

func TestObjectDeleteInFullBucket(t *testing.T) {
	f := setupObjects(t, jetstream.ObjectStoreConfig{MaxBytes: 64 << 10})
	must(f.store.PutBytes(f.ctx, "a", generateContent(32<<10)))
	for err := error(nil); err == nil; {
		_, err = f.js.Publish(f.ctx, testChunkPrefix+"filler", make([]byte, 64))
	}
	require.NoError(t, f.store.Delete(f.ctx, "a"))
	assert.True(t, must(f.store.GetInfo(f.ctx, "a", jetstream.GetObjectInfoShowDeleted())).Deleted)
	must(f.store.PutBytes(f.ctx, "b", generateContent(30<<10)))
}

func TestObjectUpdateMetaAndRename(t *testing.T) {
	f := setupObjects(t, jetstream.ObjectStoreConfig{})
	content := generateContent(1000)
	original := must(f.store.Put(f.ctx, newChunkedMeta("a", 100), bytes.NewReader(content)))
	must(f.store.PutString(f.ctx, "taken", "x"))
	require.NoError(t, f.store.UpdateMeta(f.ctx, "a", jetstream.ObjectMeta{Name: "a", Description: "first"}))
	assert.Equal(t, "first", must(f.store.GetInfo(f.ctx, "a")).Description)
	assert.Equal(t, jetstream.ErrObjectAlreadyExists, f.store.UpdateMeta(f.ctx, "a", jetstream.ObjectMeta{Name: "taken"}))

	require.NoError(t, f.store.UpdateMeta(f.ctx, "a", newChunkedMeta("b", 7)))
	renamed := must(f.store.GetInfo(f.ctx, "b"))
	assert.Equal(t, []any{original.NUID, original.Opts, ""}, []any{renamed.NUID, renamed.Opts, renamed.Description})
	assert.Equal(t, []string{"b", "taken"}, f.listNames())

	// Neither may purge the chunks that the old name had.
	require.NoError(t, f.store.Delete(f.ctx, "a"))
	must(f.store.PutString(f.ctx, "a", "new"))
	f.requireContent("b", content)
	f.requireNoOrphans()
}

func TestObjectRenameDuringPutOfSource(t *testing.T) {
	f := setupObjects(t, jetstream.ObjectStoreConfig{})
	must(f.store.PutString(f.ctx, "a", "old"))
	var once sync.Once
	store := connect(t, f.url, interceptPublishes(testMetaPrefix, func(ctx context.Context, m *nats.Msg, next nats.PublishFunc) error {
		once.Do(func() { must(f.store.PutString(f.ctx, "a", "new")) })
		return next(ctx, m)
	})).openStore()
	require.ErrorIs(t, store.UpdateMeta(f.ctx, "a", jetstream.ObjectMeta{Name: "b"}), jetstream.ErrObjectChanged)
	assert.Equal(t, []string{"a"}, f.listNames())
	f.requireContent("a", []byte("new"))
	f.requireNoOrphans()
}

func TestObjectRenameCanceledBetweenSteps(t *testing.T) {
	f := setupObjects(t, jetstream.ObjectStoreConfig{})
	must(f.store.PutString(f.ctx, "a", "content"))
	renameCtx, cancel := context.WithCancel(f.ctx)
	store := connect(t, f.url, interceptPublishes(testMetaPrefix, func(ctx context.Context, m *nats.Msg, next nats.PublishFunc) error {
		defer cancel()
		return next(ctx, m)
	})).openStore()
	require.NoError(t, store.UpdateMeta(renameCtx, "a", jetstream.ObjectMeta{Name: "b"}))
	assert.Equal(t, []string{"b"}, f.listNames())
}

func TestObjectLinks(t *testing.T) {
	f := setupObjects(t, jetstream.ObjectStoreConfig{})
	other := must(f.js.CreateObjectStore(f.ctx, jetstream.ObjectStoreConfig{Bucket: "OTHER"}))
	local := must(f.store.PutString(f.ctx, "a", "local"))
	must(f.store.AddLink(f.ctx, "link", local))
	f.requireContent("link", []byte("local"))

	must(f.store.AddLink(f.ctx, "link", must(other.PutString(f.ctx, "b", "remote"))))
	assert.Equal(t, &jetstream.ObjectLink{Bucket: "OTHER", Name: "b"}, must(f.store.GetInfo(f.ctx, "link")).Opts.Link)
	reader := must(f.store.Open(f.ctx, "link"))
	defer reader.Close()
	assert.Equal(t, "remote", string(must(io.ReadAll(reader))))
	require.NoError(t, f.store.Delete(f.ctx, "link"))
	assert.Equal(t, "remote", must(other.GetString(f.ctx, "b")))

	must(f.store.AddBucketLink(f.ctx, "directory", other))
	assert.Equal(t, jetstream.ErrCantGetBucket, testutil.ErrorOf(f.store.Get(f.ctx, "directory")))

	must(f.store.AddLink(f.ctx, "link", local))
	require.NoError(t, f.store.Delete(f.ctx, "a"))
	assert.Equal(t, jetstream.ErrObjectNotFound, testutil.ErrorOf(f.store.Get(f.ctx, "link")))
	must(f.store.AddLink(f.ctx, "a", local)) // A cycle.
	assert.Equal(t, jetstream.ErrNoLinkToLink, testutil.ErrorOf(f.store.Get(f.ctx, "link")))
}

func TestObjectWatch(t *testing.T) {
	f := setupObjects(t, jetstream.ObjectStoreConfig{})
	must(f.store.PutString(f.ctx, "a", "1"))
	must(f.store.PutString(f.ctx, "gone", "1"))
	require.NoError(t, f.store.Delete(f.ctx, "gone"))
	cases := []struct {
		opt      jetstream.WatchOpt
		expected string
		watcher  jetstream.ObjectWatcher
	}{
		{opt: nil, expected: "a -gone nil b -a"},
		{opt: jetstream.MetaOnly(), expected: "a -gone nil b -a"},
		{opt: jetstream.IgnoreDeletes(), expected: "a nil b"},
		{opt: jetstream.UpdatesOnly(), expected: "b -a"},
	}
	actual := make([][]string, len(cases))
	receive := func(i int) {
		switch info := testutil.Receive(t, cases[i].watcher.Updates()); {
		case info == nil:
			actual[i] = append(actual[i], "nil")
		case info.Deleted:
			actual[i] = append(actual[i], "-"+info.Name)
		default:
			assert.False(t, info.ModTime.IsZero())
			actual[i] = append(actual[i], info.Name)
		}
	}
	for i, c := range cases {
		cases[i].watcher = must(f.store.Watch(f.ctx, c.opt))
		initial, _, _ := strings.Cut(c.expected, "b")
		for range strings.Fields(initial) {
			receive(i)
		}
	}
	require.NoError(t, f.store.UpdateMeta(f.ctx, "a", jetstream.ObjectMeta{Name: "b"}))
	for i, c := range cases {
		for len(actual[i]) < len(strings.Fields(c.expected)) {
			receive(i)
		}
		assert.Equal(t, c.expected, strings.Join(actual[i], " "))
		require.NoError(t, c.watcher.Stop())
		assert.Empty(t, testutil.ReceiveAll(t, c.watcher.Updates()))
	}
	f.waitUntilNoConsumers()
}

func TestObjectListDuringOverwrites(t *testing.T) {
	f := setupObjects(t, jetstream.ObjectStoreConfig{})
	var expected []string
	for i := range 100 {
		expected = append(expected, fmt.Sprintf("object-%03d", i))
		must(f.store.PutString(f.ctx, expected[i], "x"))
	}
	ctx, stop := context.WithCancel(f.ctx)
	var writers sync.WaitGroup
	defer writers.Wait()
	defer stop()
	for writer := range 3 {
		writers.Go(func() {
			for i := writer; ctx.Err() == nil; i += 7 {
				must(f.store.PutString(f.ctx, expected[i%len(expected)], "y"))
			}
		})
	}
	for range 12 {
		require.Equal(t, expected, f.listNames())
	}
}

func TestObjectMalformedMetadata(t *testing.T) {
	f := setupObjects(t, jetstream.ObjectStoreConfig{})
	must(f.store.PutString(f.ctx, "bystander", "content"))
	for _, data := range []string{`{`, `null`, `{"name":"a","nuid":">","chunks":1}`, `{"name":"a","chunks":1}`, `{"name":"a","size":-1}`} {
		f.storeRawMeta("a", []byte(data))
		require.ErrorIs(t, testutil.ErrorOf(f.store.Get(f.ctx, "a")), jetstream.ErrBadObjectMeta)
		require.ErrorIs(t, testutil.ErrorOf(f.store.List(f.ctx)), jetstream.ErrBadObjectMeta)
		require.NoError(t, f.store.Delete(f.ctx, "a"))
		f.storeRawMeta("a", []byte(data))
		must(f.store.PutString(f.ctx, "a", ""))
		f.requireContent("bystander", []byte("content"))
	}
}

// The permissions are those in docs/objects.md.
func TestObjectMinimalPermissions(t *testing.T) {
	t.Parallel()
	s := natstest.Run(t, natstest.JetStream(), testutil.ServerConfig(`authorization { users = [
		{user: admin, password: p}
		{user: reader, password: p, permissions: {subscribe: "_INBOX.>", publish: [%[1]s,
			"$JS.API.CONSUMER.CREATE.OBJ_FILES.>", "$JS.API.CONSUMER.DELETE.OBJ_FILES.*", "$JS.FC.>", "$JS.API.DIRECT.GET.OBJ_FILES"]}}
		{user: writer, password: p, permissions: {subscribe: "_INBOX.>", publish: [%[1]s,
			"$O.FILES.>", "$JS.API.STREAM.PURGE.OBJ_FILES"]}}
	]}`, `"$JS.API.STREAM.INFO.OBJ_FILES", "$JS.API.DIRECT.GET.OBJ_FILES.>"`))
	f := newObjectFixture(t, s.URL(), jetstream.ObjectStoreConfig{}, nats.UserInfo("admin", "p"))
	readerClient, writerClient := connect(t, s.URL(), nats.UserInfo("reader", "p")), connect(t, s.URL(), nats.UserInfo("writer", "p"))
	reader, writer := readerClient.openStore(), writerClient.openStore()

	content := generateContent(5 << 20) // Enough for flow control.
	must(writer.PutString(f.ctx, "a", "old"))
	must(writer.PutBytes(f.ctx, "a", content))
	require.NoError(t, writer.UpdateMeta(f.ctx, "a", jetstream.ObjectMeta{Name: "b"}))
	assert.True(t, bytes.Equal(content, must(reader.GetBytes(f.ctx, "b"))))
	opened := must(reader.Open(f.ctx, "b"))
	defer opened.Close()
	assert.True(t, bytes.Equal(content, must(io.ReadAll(opened))))
	assert.Len(t, must(reader.List(f.ctx)), 1)
	require.NoError(t, writer.Delete(f.ctx, "b"))
	f.requireNoOrphans()
	assert.Empty(t, readerClient.errors)
	assert.Empty(t, writerClient.errors)

	require.ErrorIs(t, testutil.ErrorOf(reader.PutBytes(f.ctx, "a", content)), nats.ErrPermissionViolation)
}

func FuzzDecodeObjectDigest(f *testing.F) {
	f.Add(jetstream.GetObjectDigestValue(sha256.New()))
	f.Add("SHA-256=")
	f.Fuzz(func(t *testing.T, digest string) {
		if sum, err := jetstream.DecodeObjectDigest(digest); err == nil {
			require.Len(t, sum, sha256.Size)
		} else {
			require.Equal(t, jetstream.ErrInvalidDigestFormat, err)
		}
	})
}
