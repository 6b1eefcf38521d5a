package budget

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats/internal/testutil"
)

func TestReserveUpToLeavesSpaceForOthers(t *testing.T) {
	var b Budget
	reservations, total := make([]Reservation, 100), 0
	for i := range reservations {
		total += b.ReserveUpTo(&reservations[i], 8<<20)
	}
	require.LessOrEqual(t, total, idleLimit)
	require.True(t, b.Reserve(new(Reservation), Limit-idleLimit))
}

func TestReserveGrantsInOrder(t *testing.T) {
	var b Budget
	granted := make(chan string, 3)
	newReservation := func(name string) *Reservation { return &Reservation{OnGrant: func() { granted <- name }} }
	first, large, canceled, small := newReservation("first"), newReservation("large"), newReservation("canceled"), newReservation("small")
	require.True(t, b.Reserve(first, Limit-1))
	require.False(t, b.Reserve(large, 2*Limit))
	require.False(t, b.Reserve(canceled, 1))
	require.False(t, b.Reserve(small, 1), "it fits, but must not overtake")
	require.False(t, b.Reserve(first, 1), "a holder must not renew while others wait")
	b.Release(canceled)

	b.Release(first)
	require.Equal(t, "large", testutil.Receive(t, granted))
	require.True(t, b.Reserve(large, 2*Limit))
	require.False(t, b.Reserve(small, 1))
	b.Release(large)
	require.Equal(t, "small", testutil.Receive(t, granted))
	b.Release(small)
	require.Equal(t, []int{0, 0}, []int{b.reservedSize, b.activeCount})
}
