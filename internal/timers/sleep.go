package timers

import (
	"context"
	"time"
)

// Sleep waits for d. If ctx ends first, it returns ctx.Err().
func Sleep(ctx context.Context, d time.Duration) error { return SleepUntilSignal(ctx, d, nil) }

// SleepUntilSignal is [Sleep], and also returns nil when it receives from signal.
func SleepUntilSignal(ctx context.Context, d time.Duration, signal <-chan struct{}) error {
	if d <= 0 {
		return ctx.Err()
	}
	select {
	case <-time.After(d):
	case <-signal:
	case <-ctx.Done():
		return ctx.Err()
	}
	return nil
}
