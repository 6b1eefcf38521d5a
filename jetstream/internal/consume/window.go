package consume

import "time"

const (
	// prefetchDuration is how much work an adaptive window holds beyond one message
	// for each worker.
	prefetchDuration = time.Second
	// growthFactor limits the window to a multiple of the messages measured, so
	// that a few quick ones do not attract many slow ones.
	growthFactor = 7
	// maxPrefetchMsgs limits an adaptive window, and the deliveries of blocked keys.
	maxPrefetchMsgs = 4096
	// defaultPrefetchBytes limits the queue unless Prefetch.MaxBytes does.
	defaultPrefetchBytes = 8 << 20
)

// window estimates how many messages the application finishes in prefetchDuration.
// It measures only time in which the application has work, so the window of a
// fast application stays large while its stream is idle.
type window struct {
	previous, current sample
	busySince         time.Time // zero while the application has no work
}

type sample struct {
	msgCount int
	busyTime time.Duration
}

func (w *window) noteFinished() { w.current.msgCount++ }

// setBusy reads the clock only when isBusy changes.
func (w *window) setBusy(isBusy bool) {
	switch {
	case isBusy == !w.busySince.IsZero():
	case isBusy:
		w.busySince = time.Now()
	default:
		w.current.busyTime += time.Since(w.busySince)
		w.busySince = time.Time{}
	}
}

// measure returns the number of messages to hold beyond one for each worker.
func (w *window) measure() int {
	if !w.busySince.IsZero() {
		w.setBusy(false)
		w.setBusy(true)
	}
	if w.current.busyTime >= prefetchDuration/2 && w.current.msgCount > 0 {
		w.previous, w.current = w.current, sample{}
	}
	msgCount := float64(w.previous.msgCount + w.current.msgCount)
	busyTime := max(w.previous.busyTime+w.current.busyTime, 1)
	return int(min(msgCount*float64(prefetchDuration)/float64(busyTime), msgCount*growthFactor, maxPrefetchMsgs))
}
