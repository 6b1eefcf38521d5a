package timers

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestBackoffDoublesUpToMax(t *testing.T) {
	backoff := Backoff{Initial: 20 * time.Millisecond, Max: 2 * time.Second}
	for failureCount, expected := range map[int]time.Duration{
		0: 0, 1: 20 * time.Millisecond, 2: 40 * time.Millisecond, 7: 1280 * time.Millisecond, 8: 2 * time.Second, math.MaxInt: 2 * time.Second,
	} {
		assert.Equal(t, expected, backoff.Delay(failureCount), "failureCount %d", failureCount)
	}
	assert.Equal(t, time.Second, Backoff{Initial: time.Second, Max: time.Second}.Delay(1))
	assert.Zero(t, Backoff{Initial: time.Second}.Delay(1))
}

func TestBackoffJitterAtMostDoublesGrowingDelay(t *testing.T) {
	backoff := Backoff{Initial: 20 * time.Millisecond, Max: 2 * time.Second, Jitter: time.Second}
	for range 100 {
		assert.InDelta(t, 30*time.Millisecond, backoff.Delay(1), float64(10*time.Millisecond))
		assert.InDelta(t, 2500*time.Millisecond, backoff.Delay(1000), float64(500*time.Millisecond))
	}
}
