package writer

import "cmp"

// Loss counts accepted publishes that did not reach their subscribers, or may not have.
type Loss struct {
	UnconfirmedCount int   // written to a transport that failed before a PONG covered them
	OverLimitCount   int   // dropped because they exceed the next server's limits
	DeniedCount      int   // discarded by a server
	LastDenial       error // its reason; nil if DeniedCount is zero
}

func (Loss) Error() string { return "writer: publishes lost" }

// Add includes other in l.
func (l *Loss) Add(other Loss) {
	l.UnconfirmedCount += other.UnconfirmedCount
	l.OverLimitCount += other.OverLimitCount
	l.DeniedCount += other.DeniedCount
	l.LastDenial = cmp.Or(other.LastDenial, l.LastDenial)
}

// Since returns how much the total l has grown from an earlier one.
func (l Loss) Since(earlier Loss) Loss {
	l.UnconfirmedCount -= earlier.UnconfirmedCount
	l.OverLimitCount -= earlier.OverLimitCount
	if l.DeniedCount -= earlier.DeniedCount; l.DeniedCount == 0 {
		l.LastDenial = nil
	}
	return l
}

// TotalLoss is the sum of every Loss so far.
func (w *Writer) TotalLoss() Loss {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.totalLoss
}

// LossBaseline is TotalLoss, less the publishes that are known to be discarded
// and that no PingFlush has returned yet.
func (w *Writer) LossBaseline() Loss {
	w.mu.Lock()
	defer w.mu.Unlock()
	discarded := w.unreportedLoss
	discarded.UnconfirmedCount = 0
	return w.totalLoss.Since(discarded)
}

// RecordDenial counts a publish that the server discarded with err.
func (w *Writer) RecordDenial(err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.recordLoss(Loss{DeniedCount: 1, LastDenial: err})
}

func (w *Writer) recordLoss(loss Loss) {
	w.unreportedLoss.Add(loss)
	w.totalLoss.Add(loss)
}

// takeDenials returns the denials during the wait of a PingFlush as a Loss, or nil.
func (w *Writer) takeDenials(waiter *PingWaiter) error {
	count := w.totalLoss.DeniedCount - waiter.initialDeniedCount
	if waiter.kind != PingFlush || waiter.isCanceled || count == 0 {
		return nil
	}
	w.unreportedLoss.DeniedCount, w.unreportedLoss.LastDenial = 0, nil
	return Loss{DeniedCount: count, LastDenial: w.totalLoss.LastDenial}
}
