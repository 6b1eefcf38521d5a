package consume

import (
	"maps"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestGapTrackerFirstSeq(t *testing.T) {
	const none = math.MaxUint64
	type step struct{ consumerSeq, streamSeq, deliveryCount, expectedFirstSeq uint64 }
	for name, steps := range map[string][]step{
		"filter":                  {{1, 5, 1, none}, {2, 9, 1, none}},
		"lost and redelivered":    {{1, 1, 1, none}, {4, 4, 1, 2}, {5, 3, 2, 2}, {6, 2, 2, none}},
		"lost behind a filter":    {{1, 10, 1, none}, {3, 30, 1, 11}, {4, 20, 2, none}},
		"tail partly redelivered": {{1, 1, 1, none}, {5, 2, 2, none}, {6, 5, 1, 3}, {7, 3, 2, 4}, {8, 4, 2, none}},
		"redelivery lost too":     {{1, 1, 1, none}, {5, 3, 2, 2}, {6, 2, 3, none}},
	} {
		var tracker gapTracker
		for i, s := range steps {
			tracker.noteArrival(&Metadata{Position: Position{s.consumerSeq, s.streamSeq}, DeliveryCount: s.deliveryCount})
			require.Equal(t, s.expectedFirstSeq, tracker.getFirstSeq(), "%s, step %d", name, i)
		}
	}
}

func TestGuardKeepsEarlierFailureWhenServerLosesState(t *testing.T) {
	var g ackAllGuard
	g.init(nil, &Settings{})
	arrive := func(seq uint64) { g.noteArrival(&Metadata{Position: Position{seq, seq}, DeliveryCount: 1}) }
	for seq := range uint64(3) {
		arrive(seq + 1)
	}
	g.expectRedelivery(&Delivery{streamSeq: 1}, time.Hour, true)
	g.expectRedelivery(&Delivery{streamSeq: 3}, time.Hour, true)
	arrive(2)
	require.Equal(t, []uint64{1}, slices.Collect(maps.Keys(g.unhandled)))
}
