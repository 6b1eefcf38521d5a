package main

import (
	"bytes"
	"encoding/json"
	"io"
	"math/rand/v2"
	"testing"
	"time"

	natsgo "github.com/nats-io/nats.go"
	natsgojs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/jetstream"
	"github.com/mayfly-go/nats/natstest"
)

// objectPeers is each library's handle on one bucket.
type objectPeers struct {
	t      *testing.T
	mayfly jetstream.ObjectStore
	natsgo natsgojs.ObjectStore
}

// createObjectPeers creates the bucket with both libraries, which succeeds only
// if they describe the same stream.
func createObjectPeers(t *testing.T) *objectPeers {
	s := natstest.Run(t, natstest.JetStream())
	nc := testutil.Must(natsgo.Connect(s.URL()))
	t.Cleanup(nc.Close)
	return &objectPeers{
		t: t,
		mayfly: testutil.Must(testutil.Must(jetstream.New(s.Connect(t))).CreateObjectStore(t.Context(),
			jetstream.ObjectStoreConfig{Bucket: "files", Description: "d", TTL: time.Hour, Compression: true})),
		natsgo: testutil.Must(testutil.Must(natsgojs.New(nc)).CreateObjectStore(t.Context(),
			natsgojs.ObjectStoreConfig{Bucket: "files", Description: "d", TTL: time.Hour, Compression: true})),
	}
}

// requireObject checks that both libraries read expected and the same metadata.
func (p *objectPeers) requireObject(name string, expected []byte) {
	p.t.Helper()
	ctx := p.t.Context()
	require.True(p.t, bytes.Equal(expected, testutil.Must(p.natsgo.GetBytes(ctx, name))), "nats.go's GetBytes of %q", name)
	require.True(p.t, bytes.Equal(expected, testutil.Must(p.mayfly.GetBytes(ctx, name))), "GetBytes of %q", name)
	reader := testutil.Must(p.mayfly.Open(ctx, name))
	defer reader.Close()
	offset := testutil.Must(reader.Seek(int64(len(expected)/2), io.SeekStart))
	require.True(p.t, bytes.Equal(expected[offset:], testutil.Must(io.ReadAll(reader))), "Open of %q", name)
	require.JSONEq(p.t,
		string(testutil.Must(json.Marshal(testutil.Must(p.natsgo.GetInfo(ctx, name))))),
		string(testutil.Must(json.Marshal(testutil.Must(p.mayfly.GetInfo(ctx, name))))))
}

// unevenReader returns a random number of bytes from each Read.
type unevenReader struct{ io.Reader }

func (r unevenReader) Read(p []byte) (int, error) { return r.Reader.Read(p[:1+rand.N(len(p))]) }

func TestObjectContentInteroperates(t *testing.T) {
	p, ctx := createObjectPeers(t), t.Context()
	const name = "a/b? größe"
	header, metadata := map[string][]string{"K": {"1", "2"}}, map[string]string{"m": "<v>"}
	for _, size := range []int{0, 1, 128 << 10, 3<<20 + 1} {
		content := make([]byte, size)
		_, _ = rand.NewChaCha8([32]byte{}).Read(content)

		written := testutil.Must(p.mayfly.Put(ctx,
			jetstream.ObjectMeta{Name: name, Description: "d", Headers: nats.Header(header), Metadata: metadata}, bytes.NewReader(content)))
		p.requireObject(name, content)
		read := testutil.Must(p.natsgo.GetInfo(ctx, name))
		assert.Equal(t, []any{"d", natsgo.Header(header), metadata}, []any{read.Description, read.Headers, read.Metadata})

		// nats.go stores one chunk for each Read, so these chunks are uneven.
		replaced := testutil.Must(p.natsgo.Put(ctx,
			natsgojs.ObjectMeta{Name: name, Description: "d", Headers: header, Metadata: metadata}, unevenReader{bytes.NewReader(content)}))
		p.requireObject(name, content)
		assert.Equal(t, replaced.Digest, written.Digest)
		assert.Less(t, testutil.Must(p.mayfly.Status(ctx)).Size(), uint64(size+16<<10), "a replaced version's chunks remain")
	}
}

func TestObjectLinksRenamesAndDeletesInteroperate(t *testing.T) {
	p, ctx := createObjectPeers(t), t.Context()
	testutil.Must(p.mayfly.PutString(ctx, "m", "from Mayfly"))
	testutil.Must(p.natsgo.PutString(ctx, "n", "from nats.go"))
	require.NoError(t, p.natsgo.UpdateMeta(ctx, "m", natsgojs.ObjectMeta{Name: "m2"}))
	require.NoError(t, p.mayfly.UpdateMeta(ctx, "n", jetstream.ObjectMeta{Name: "n2"}))
	require.NoError(t, p.natsgo.Delete(ctx, "n"), "the old name's tombstone must not refer to the chunks")
	testutil.Must(p.mayfly.AddLink(ctx, "to-m2", testutil.Must(p.mayfly.GetInfo(ctx, "m2"))))
	testutil.Must(p.natsgo.AddLink(ctx, "to-n2", testutil.Must(p.natsgo.GetInfo(ctx, "n2"))))
	p.requireObject("to-m2", []byte("from Mayfly"))
	p.requireObject("to-n2", []byte("from nats.go"))

	testutil.Must(p.mayfly.AddBucketLink(ctx, "bucket-m", p.mayfly))
	testutil.Must(p.natsgo.AddBucketLink(ctx, "bucket-n", p.natsgo))
	assert.ErrorIs(t, testutil.ErrorOf(p.natsgo.Get(ctx, "bucket-m")), natsgojs.ErrCantGetBucket)
	assert.ErrorIs(t, testutil.ErrorOf(p.mayfly.Get(ctx, "bucket-n")), jetstream.ErrCantGetBucket)

	require.NoError(t, p.natsgo.Delete(ctx, "m2"))
	require.NoError(t, p.mayfly.Delete(ctx, "n2"))
	assert.ErrorIs(t, testutil.ErrorOf(p.mayfly.Get(ctx, "m2")), jetstream.ErrObjectNotFound)
	assert.ErrorIs(t, testutil.ErrorOf(p.natsgo.Get(ctx, "n2")), natsgojs.ErrObjectNotFound)

	var mayflyNames, natsgoNames []string
	for _, info := range testutil.Must(p.mayfly.List(ctx)) {
		mayflyNames = append(mayflyNames, info.Name)
	}
	for _, info := range testutil.Must(p.natsgo.List(ctx)) {
		natsgoNames = append(natsgoNames, info.Name)
	}
	assert.Equal(t, []string{"bucket-m", "bucket-n", "to-m2", "to-n2"}, mayflyNames)
	assert.ElementsMatch(t, mayflyNames, natsgoNames)
}
