package consume

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestWindowHoldsOneSecondOfWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var w window
		handle := func(msgCount int, duration time.Duration) (extraMsgs int) {
			w.setBusy(true)
			for range msgCount {
				time.Sleep(duration)
				w.noteFinished()
				extraMsgs = w.measure()
			}
			w.setBusy(false)
			return extraMsgs
		}
		require.Zero(t, w.measure())
		require.Equal(t, growthFactor, handle(1, time.Microsecond))
		require.Equal(t, maxPrefetchMsgs, handle(2000, time.Microsecond))
		time.Sleep(time.Hour)
		require.Equal(t, maxPrefetchMsgs, w.measure(), "idle time must not count")
		require.Equal(t, 100, handle(100, 10*time.Millisecond))
		require.Zero(t, handle(2, 5*time.Second))
	})
}
