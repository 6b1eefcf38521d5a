package core

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/mayfly-go/nats/internal/wire"
)

// The old session gets a prefix of one stream, and the next session an
// overlapping suffix, in any interleaving.
func TestDeduplicatorMergesOverlappingStreams(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		payloads := rapid.SliceOfN(rapid.StringMatching(`[abc]`), 0, 30).Draw(t, "payloads")
		isUnique := rapid.Bool().Draw(t, "isUnique")
		for index := range payloads {
			if isUnique {
				payloads[index] = fmt.Sprint(index)
			}
		}
		oldEnd := rapid.IntRange(0, len(payloads)).Draw(t, "oldEnd")
		nextStart := rapid.IntRange(0, oldEnd).Draw(t, "nextStart")
		old, next := payloads[:oldEnd], payloads[nextStart:]

		d, delivered := newDeduplicator(), []string{}
		deliver := func(f *wire.Frame) { delivered = append(delivered, string(f.Data)) }
		receiveNext := func() {
			if f := (&wire.Frame{SID: 1, Data: []byte(next[0])}); d.admit(f) {
				deliver(f)
			}
			next = next[1:]
		}
		for len(old) > 0 {
			if len(next) > 0 && rapid.Bool().Draw(t, "fromNext") {
				receiveNext()
				continue
			}
			f := &wire.Frame{SID: 1, Data: []byte(old[0])}
			d.recordDelivered(f)
			deliver(f)
			old = old[1:]
		}
		require.NoError(t, d.release(deliver))
		for len(next) > 0 {
			receiveNext()
		}

		if isUnique {
			require.Equal(t, append([]string{}, payloads...), delivered)
		}
		// Only the messages that precede the overlap can hide later identical ones.
		require.LessOrEqual(t, len(delivered), len(payloads))
		require.GreaterOrEqual(t, len(delivered), len(payloads)-nextStart)
	})
}

func TestDeduplicatorDropsExtraCopiesOnlyWithinOverlap(t *testing.T) {
	d, f := newDeduplicator(), &wire.Frame{SID: 1, Data: []byte("a")}
	d.recordDelivered(f)
	require.False(t, d.admit(f)) // its copy
	require.False(t, d.admit(f)) // a rerouted copy
	d.endOverlap()
	require.False(t, d.admit(f)) // a new message
	deliveredCount := 0
	require.NoError(t, d.release(func(*wire.Frame) { deliveredCount++ }))
	require.Equal(t, 1, deliveredCount)
}

func TestDeduplicatorSeparatesSubscriptionsAndFields(t *testing.T) {
	d := newDeduplicator()
	require.NoError(t, d.release(nil))
	d.recordDelivered(&wire.Frame{SID: 1, Subject: []byte("a"), Data: []byte("b")})
	require.True(t, d.admit(&wire.Frame{SID: 2, Subject: []byte("a"), Data: []byte("b")}))
	require.True(t, d.admit(&wire.Frame{SID: 1, Subject: []byte("ab")}))
	require.False(t, d.admit(&wire.Frame{SID: 1, Subject: []byte("a"), Data: []byte("b")}))
	require.True(t, d.admit(&wire.Frame{SID: 1, Subject: []byte("a"), Data: []byte("b")}))
}
