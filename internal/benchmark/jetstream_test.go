package main

import (
	"context"
	"encoding/json"
	"fmt"
	"testing"
	"time"

	natsgo "github.com/nats-io/nats.go"
	natsgojs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	mayfly "github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	mayflyjs "github.com/mayfly-go/nats/jetstream"
	"github.com/mayfly-go/nats/natstest"
)

// connectBothJetStreams connects each library to one server.
func connectBothJetStreams(t *testing.T) (mayflyjs.JetStream, natsgojs.JetStream) {
	url := natstest.Run(t, natstest.JetStream()).URL()
	mayflyConn, natsgoConn := testutil.Must(mayfly.Connect(url)), testutil.Must(natsgo.Connect(url))
	t.Cleanup(mayflyConn.Close)
	t.Cleanup(natsgoConn.Close)
	return testutil.Must(mayflyjs.New(mayflyConn)), testutil.Must(natsgojs.New(natsgoConn))
}

// sharedEntry and sharedBucket are what the two libraries' types have in
// common. Type parameters that end in O are option types.
type sharedEntry[Op any] interface {
	Bucket() string
	Key() string
	Value() []byte
	Revision() uint64
	Delta() uint64
	Created() time.Time
	Operation() Op
}

type sharedBucket[Entry, Watcher, CreateO, DeleteO, WatchO any] interface {
	Put(context.Context, string, []byte) (uint64, error)
	Create(context.Context, string, []byte, ...CreateO) (uint64, error)
	Update(context.Context, string, []byte, uint64) (uint64, error)
	Delete(context.Context, string, ...DeleteO) error
	Purge(context.Context, string, ...DeleteO) error
	Get(context.Context, string) (Entry, error)
	GetRevision(context.Context, string, uint64) (Entry, error)
	History(context.Context, string, ...WatchO) ([]Entry, error)
	Keys(context.Context, ...WatchO) ([]string, error)
	WatchAll(context.Context, ...WatchO) (Watcher, error)
}

// writeBucket leaves a key in each state that a key can be in.
func writeBucket[Entry, Watcher, CreateO, DeleteO, WatchO any](
	ctx context.Context, kv sharedBucket[Entry, Watcher, CreateO, DeleteO, WatchO], keyTTL CreateO, purgeTTL DeleteO,
) {
	testutil.Must(kv.Update(ctx, "updated", []byte("two"), testutil.Must(kv.Create(ctx, "updated", []byte("one"), keyTTL))))
	testutil.Must(kv.Put(ctx, "a/b.c_D-9=", []byte{0, '\r', '\n', 255}))
	testutil.Must(kv.Put(ctx, "empty", nil))
	for _, key := range []string{"deleted", "purged", "revived"} {
		testutil.Must(kv.Put(ctx, key, []byte("old")))
	}
	exitOnError(kv.Delete(ctx, "deleted"))
	exitOnError(kv.Purge(ctx, "purged", purgeTTL))
	exitOnError(kv.Delete(ctx, "revived"))
	testutil.Must(kv.Create(ctx, "revived", []byte("new")))
}

// readBucket describes all that can be read of what writeBucket wrote.
func readBucket[Entry sharedEntry[Op], Watcher interface {
	Updates() <-chan Entry
	Stop() error
}, Op, CreateO, DeleteO, WatchO any](ctx context.Context, kv sharedBucket[Entry, Watcher, CreateO, DeleteO, WatchO]) (lines []string) {
	describe := func(e Entry, err error) {
		if err != nil {
			lines = append(lines, err.Error())
			return
		}
		lines = append(lines, fmt.Sprintf("%s %s %q %v revision %d delta %d at %d",
			e.Bucket(), e.Key(), e.Value(), e.Operation(), e.Revision(), e.Delta(), e.Created().UnixNano()))
	}
	lines = testutil.Must(kv.Keys(ctx))
	for _, key := range []string{"updated", "a/b.c_D-9=", "empty", "deleted", "purged", "revived"} {
		describe(kv.Get(ctx, key))
		for _, e := range testutil.Must(kv.History(ctx, key)) {
			describe(e, nil)
			describe(kv.GetRevision(ctx, key, e.Revision()))
		}
	}
	watcher := testutil.Must(kv.WatchAll(ctx))
	defer func() { _ = watcher.Stop() }()
	for e := <-watcher.Updates(); any(e) != nil; e = <-watcher.Updates() {
		describe(e, nil)
	}
	return lines
}

func TestKeyValueReadsMatchNatsgo(t *testing.T) {
	ctx := t.Context()
	mayflyJS, natsgoJS := connectBothJetStreams(t)
	writeBucket(ctx, testutil.Must(mayflyJS.CreateKeyValue(ctx, mayflyjs.KeyValueConfig{Bucket: "by-mayfly", History: 5, LimitMarkerTTL: time.Hour})),
		mayflyjs.KeyTTL(time.Hour), mayflyjs.PurgeTTL(time.Hour))
	writeBucket(ctx, testutil.Must(natsgoJS.CreateKeyValue(ctx, natsgojs.KeyValueConfig{Bucket: "by-natsgo", History: 5, LimitMarkerTTL: time.Hour})),
		natsgojs.KeyTTL(time.Hour), natsgojs.PurgeTTL(time.Hour))

	for _, name := range []string{"by-mayfly", "by-natsgo"} {
		mayflyKV, natsgoKV := testutil.Must(mayflyJS.KeyValue(ctx, name)), testutil.Must(natsgoJS.KeyValue(ctx, name))
		expected := readBucket(ctx, natsgoKV)
		require.Equal(t, []string{"a/b.c_D-9=", "empty", "revived", "updated"}, expected[:4])
		require.Equal(t, expected, readBucket(ctx, mayflyKV))
		require.JSONEq(t, encodeJSON(testutil.Must(natsgoKV.Status(ctx)).Config()), encodeJSON(testutil.Must(mayflyKV.Status(ctx)).Config()))
	}

	// Both libraries stored the same number of bytes.
	mayflyStream, natsgoStream := testutil.Must(natsgoJS.Stream(ctx, "KV_by-mayfly")), testutil.Must(natsgoJS.Stream(ctx, "KV_by-natsgo"))
	require.Equal(t, natsgoStream.CachedInfo().State.Bytes, mayflyStream.CachedInfo().State.Bytes)
}

func encodeJSON(v any) string { return string(testutil.Must(json.Marshal(v))) }

// The server accepts a second creation only if the streams would be identical.
func TestCreateKeyValueAfterNatsgo(t *testing.T) {
	ctx := t.Context()
	mayflyJS, natsgoJS := connectBothJetStreams(t)
	for _, config := range []string{
		`{"bucket":"plain"}`,
		`{"bucket":"brief","ttl":10000000000,"storage":"memory"}`,
		`{"bucket":"full","description":"d","max_value_size":99,"history":7,"ttl":3600000000000,"max_bytes":99999,
			"republish":{"src":">","dest":"copy.>"},"compression":true,"limit_marker_ttl":60000000000,"metadata":{"a":"b"}}`,
		`{"bucket":"mirror","mirror":{"name":"plain"}}`,
		`{"bucket":"merged","sources":[{"name":"plain"},{"name":"KV_brief"}]}`,
	} {
		var mayflyConfig mayflyjs.KeyValueConfig
		var natsgoConfig natsgojs.KeyValueConfig
		exitOnError(json.Unmarshal([]byte(config), &mayflyConfig))
		exitOnError(json.Unmarshal([]byte(config), &natsgoConfig))
		testutil.Must(natsgoJS.CreateKeyValue(ctx, natsgoConfig))
		_, err := mayflyJS.CreateKeyValue(ctx, mayflyConfig)
		require.NoError(t, err, config)
	}
}

func TestJetStreamConstantsMatchNatsgo(t *testing.T) {
	for _, pair := range [][2]any{
		{natsgojs.AckAllPolicy, mayflyjs.AckAllPolicy},
		{natsgojs.AckExplicitPolicy, mayflyjs.AckExplicitPolicy},
		{natsgojs.AckNonePolicy, mayflyjs.AckNonePolicy},
		{natsgojs.AllKeys, mayflyjs.AllKeys},
		{natsgojs.AsyncPersistMode, mayflyjs.AsyncPersistMode},
		{natsgojs.DefaultAPIPrefix, mayflyjs.DefaultAPIPrefix},
		{natsgojs.DefaultExpires, mayflyjs.DefaultExpires},
		{natsgojs.DefaultMaxMessages, mayflyjs.DefaultMaxMessages},
		{natsgojs.DefaultPersistMode, mayflyjs.DefaultPersistMode},
		{natsgojs.DefaultPubRetryAttempts, mayflyjs.DefaultPubRetryAttempts},
		{natsgojs.DefaultPubRetryWait, mayflyjs.DefaultPubRetryWait},
		{natsgojs.DeliverAllPolicy, mayflyjs.DeliverAllPolicy},
		{natsgojs.DeliverByStartSequencePolicy, mayflyjs.DeliverByStartSequencePolicy},
		{natsgojs.DeliverByStartTimePolicy, mayflyjs.DeliverByStartTimePolicy},
		{natsgojs.DeliverLastPerSubjectPolicy, mayflyjs.DeliverLastPerSubjectPolicy},
		{natsgojs.DeliverLastPolicy, mayflyjs.DeliverLastPolicy},
		{natsgojs.DeliverNewPolicy, mayflyjs.DeliverNewPolicy},
		{natsgojs.DiscardNew, mayflyjs.DiscardNew},
		{natsgojs.DiscardOld, mayflyjs.DiscardOld},
		{natsgojs.ErrAsyncPublishTimeout, mayflyjs.ErrAsyncPublishTimeout},
		{natsgojs.ErrBadRequest, mayflyjs.ErrBadRequest},
		{natsgojs.ErrBucketExists, mayflyjs.ErrBucketExists},
		{natsgojs.ErrBucketNotFound, mayflyjs.ErrBucketNotFound},
		{natsgojs.ErrConsumerDeleted, mayflyjs.ErrConsumerDeleted},
		{natsgojs.ErrConsumerDoesNotExist, mayflyjs.ErrConsumerDoesNotExist},
		{natsgojs.ErrConsumerExists, mayflyjs.ErrConsumerExists},
		{natsgojs.ErrConsumerNotFound, mayflyjs.ErrConsumerNotFound},
		{natsgojs.ErrHistoryTooLarge, mayflyjs.ErrHistoryTooLarge},
		{natsgojs.ErrInvalidBucketName, mayflyjs.ErrInvalidBucketName},
		{natsgojs.ErrInvalidConsumerName, mayflyjs.ErrInvalidConsumerName},
		{natsgojs.ErrInvalidJSAck, mayflyjs.ErrInvalidJSAck},
		{natsgojs.ErrInvalidKey, mayflyjs.ErrInvalidKey},
		{natsgojs.ErrInvalidOption, mayflyjs.ErrInvalidOption},
		{natsgojs.ErrInvalidStreamName, mayflyjs.ErrInvalidStreamName},
		{natsgojs.ErrJetStreamNotEnabled, mayflyjs.ErrJetStreamNotEnabled},
		{natsgojs.ErrJetStreamNotEnabledForAccount, mayflyjs.ErrJetStreamNotEnabledForAccount},
		{natsgojs.ErrKeyDeleted, mayflyjs.ErrKeyDeleted},
		{natsgojs.ErrKeyExists, mayflyjs.ErrKeyExists},
		{natsgojs.ErrKeyNotFound, mayflyjs.ErrKeyNotFound},
		{natsgojs.ErrKeyRevisionMismatch, mayflyjs.ErrKeyRevisionMismatch},
		{natsgojs.ErrMsgAlreadyAckd, mayflyjs.ErrMsgAlreadyAckd},
		{natsgojs.ErrMsgIteratorClosed, mayflyjs.ErrMsgIteratorClosed},
		{natsgojs.ErrMsgNotFound, mayflyjs.ErrMsgNotFound},
		{natsgojs.ErrNoHeartbeat, mayflyjs.ErrNoHeartbeat},
		{natsgojs.ErrNoKeysFound, mayflyjs.ErrNoKeysFound},
		{natsgojs.ErrNoMessages, mayflyjs.ErrNoMessages},
		{natsgojs.ErrNoStreamResponse, mayflyjs.ErrNoStreamResponse},
		{natsgojs.ErrNotJSMessage, mayflyjs.ErrNotJSMessage},
		{natsgojs.ErrStreamNameAlreadyInUse, mayflyjs.ErrStreamNameAlreadyInUse},
		{natsgojs.ErrStreamNameRequired, mayflyjs.ErrStreamNameRequired},
		{natsgojs.ErrStreamNotFound, mayflyjs.ErrStreamNotFound},
		{natsgojs.ErrTooManyStalledMsgs, mayflyjs.ErrTooManyStalledMsgs},
		{natsgojs.FileStorage, mayflyjs.FileStorage},
		{natsgojs.InterestPolicy, mayflyjs.InterestPolicy},
		{natsgojs.KeyValueDelete, mayflyjs.KeyValueDelete},
		{natsgojs.KeyValueMaxHistory, mayflyjs.KeyValueMaxHistory},
		{natsgojs.KeyValuePurge, mayflyjs.KeyValuePurge},
		{natsgojs.KeyValuePut, mayflyjs.KeyValuePut},
		{natsgojs.LimitsPolicy, mayflyjs.LimitsPolicy},
		{natsgojs.MemoryStorage, mayflyjs.MemoryStorage},
		{natsgojs.MsgRollup, mayflyjs.MsgRollup},
		{natsgojs.MsgRollupAll, mayflyjs.MsgRollupAll},
		{natsgojs.MsgRollupSubject, mayflyjs.MsgRollupSubject},
		{natsgojs.NoCompression, mayflyjs.NoCompression},
		{natsgojs.ReplayInstantPolicy, mayflyjs.ReplayInstantPolicy},
		{natsgojs.ReplayOriginalPolicy, mayflyjs.ReplayOriginalPolicy},
		{natsgojs.S2Compression, mayflyjs.S2Compression},
		{natsgojs.WorkQueuePolicy, mayflyjs.WorkQueuePolicy},
	} {
		require.Equal(t, fmt.Sprint(pair[0]), fmt.Sprint(pair[1]))
	}
}
