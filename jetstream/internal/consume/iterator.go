package consume

import (
	"context"
	"time"

	"github.com/mayfly-go/nats"
)

// iterator is the state of Reader.Next.
type iterator struct {
	changed chan struct{} // closed to wake the callers; nil if none waits
	// isBusy means that the application has a delivery, and has not asked for the next.
	isBusy bool
	// Next returns ErrRecreated before any delivery, and idleNotice after all.
	isRecreated bool
	idleNotice  error
}

func (it *iterator) hasNotice() bool { return it.isRecreated || it.idleNotice != nil }

func (it *iterator) wake() {
	if it.changed != nil {
		close(it.changed)
		it.changed = nil
	}
}

// Next waits for a delivery, for at most timeout unless that is zero. Once r has
// ended and its queue is empty, it returns ErrEnded.
func (r *Reader) Next(ctx context.Context, timeout time.Duration) (*Delivery, error) {
	var timedOut <-chan time.Time
	for {
		d, changed, err := r.onPoll()
		if changed == nil {
			return d, err
		}
		if timeout > 0 && timedOut == nil {
			timedOut = time.After(timeout)
		}
		select {
		case <-changed:
		case <-timedOut:
			return nil, nats.ErrTimeout
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// onPoll returns a delivery, an error, or a channel to wait on.
func (r *Reader) onPoll() (d *Delivery, changed <-chan struct{}, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	it := &r.iterator
	if it.isBusy {
		it.isBusy = false
		r.window.noteFinished()
	}
	r.noteProgress()
	switch {
	case it.isRecreated:
		it.isRecreated, err = false, ErrRecreated
	case r.queue.msgCount > 0:
		d, it.isBusy = r.queue.pop(), true
		r.noteTaken(d)
	case it.idleNotice != nil && r.phase == running:
		it.idleNotice, err = nil, it.idleNotice
	}
	r.advance()
	switch {
	case d != nil || err != nil:
		return d, nil, err
	case r.isSourceClosed():
		return nil, nil, ErrEnded
	case it.changed == nil:
		it.changed = make(chan struct{})
	}
	return nil, it.changed, nil
}
