package jetstream_test

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/jetstream"
)

func TestGetManyOmitsAbsentAndDeletedKeys(t *testing.T) {
	f := setup(t)
	kv := f.createBucket(jetstream.KeyValueConfig{History: 3}, "a", "1", "a", "2", "empty", "", "deleted", "4", "purged", "5")
	require.NoError(t, kv.Delete(f.ctx, "deleted"))
	require.NoError(t, kv.Purge(f.ctx, "purged"))
	entries := must(kv.GetMany(f.ctx, "a", "a", "empty", "deleted", "purged", "absent"))
	require.Len(t, entries, 2)
	require.Equal(t, "a@2=2 empty@3=", describeEntry(entries["a"])+" "+describeEntry(entries["empty"]))
	require.Equal(t, must(kv.Get(f.ctx, "a")).Created(), entries["a"].Created())
	require.Empty(t, must(kv.GetMany(f.ctx)))
	require.Empty(t, must(kv.GetMany(f.ctx, "absent")))
	require.Equal(t, jetstream.ErrInvalidKey, testutil.ErrorOf(kv.GetMany(f.ctx, "a", ">")))
	require.NoError(t, f.js.DeleteKeyValue(f.ctx, "b"))
	require.ErrorIs(t, testutil.ErrorOf(kv.GetMany(f.ctx, "a")), jetstream.ErrBucketNotFound)
}

func TestGetManyBeyondBatchLimits(t *testing.T) {
	t.Parallel()
	for name, size := range map[string]struct{ keyCount, valueSize int }{"count": {2500, 8}, "bytes": {90, 900 << 10}} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			kv := f.createBucket(jetstream.KeyValueConfig{})
			keys := f.fillBucket(size.keyCount, size.valueSize)
			requested := slices.Clone(keys)
			for i := range 1000 { // Their names exceed the size of one request.
				requested = append(requested, strings.Repeat("x", 2000)+strconv.Itoa(i))
			}
			entries := must(kv.GetMany(f.ctx, requested...))
			require.Equal(t, keys, slices.Sorted(maps.Keys(entries)))
			require.Len(t, entries[keys[size.keyCount-1]].Value(), size.valueSize)
			require.Zero(t, f.nc.Stats().Reconnects)
		})
	}
}

func TestGetManyRepeatsLostRequest(t *testing.T) {
	t.Parallel()
	for name, allowDirect := range map[string]bool{"batch": true, "single gets": false} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			f.createBucket(jetstream.KeyValueConfig{}, "a", "1", "b", "2")
			config := must(f.js.Stream(f.ctx, "KV_b")).CachedInfo().Config
			config.AllowDirect = allowDirect
			must(f.js.UpdateStream(f.ctx, config))
			remote, link := f.connectThroughLink()
			kv := must(must(jetstream.New(remote.nc, jetstream.WithDefaultTimeout(2*time.Second))).KeyValue(f.ctx, "b"))
			link.CutAfter(-1, 1)
			require.Len(t, must(kv.GetMany(f.ctx, "a", "b")), 2)
			require.Positive(t, remote.nc.Stats().Reconnects)
		})
	}
}

func TestGetMsgs(t *testing.T) {
	t.Parallel()
	for _, allowDirect := range []bool{true, false} {
		t.Run(strconv.FormatBool(allowDirect), func(t *testing.T) {
			f := setup(t)
			const total = 1100
			config := f.stream.CachedInfo().Config
			config.AllowDirect = allowDirect
			s := must(f.js.UpdateStream(f.ctx, config))
			f.publishNumbers(total)
			must(f.js.PublishMsg(f.ctx, &nats.Msg{Subject: "jobs.b", Header: nats.Header{"Color": {"red"}, jetstream.SequenceHeader: {"7"}}}))
			require.NoError(t, s.DeleteMsg(f.ctx, 500))

			var seqs []uint64
			for m, err := range s.GetMsgs(f.ctx, 3, "jobs.a") {
				require.NoError(t, err)
				require.Equal(t, strconv.FormatUint(m.Sequence, 10), string(m.Data))
				if seqs = append(seqs, m.Sequence); len(seqs) == 1 {
					f.publishString("jobs.a", "after the start")
				}
			}
			require.Len(t, seqs, total-3)
			require.IsIncreasing(t, seqs)

			var first *jetstream.RawStreamMsg
			for m, err := range s.GetMsgs(f.ctx, total+1, "") {
				first = must(m, err)
				break
			}
			require.Equal(t, []any{"jobs.b", uint64(total + 1), "red"}, []any{first.Subject, first.Sequence, first.Header.Get("Color")})
			require.Empty(t, maps.Collect(s.GetMsgs(f.ctx, 0, "jobs.none")))
			require.ErrorIs(t, maps.Collect(s.GetMsgs(f.ctx, 0, "a..b"))[nil], jetstream.ErrInvalidSubject)
			require.ErrorIs(t, s.DeleteMsg(f.ctx, 500), jetstream.ErrMsgDeleteUnsuccessful)
		})
	}
}
