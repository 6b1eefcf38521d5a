package jetstream

import (
	"context"
	"errors"
	"fmt"

	"github.com/mayfly-go/nats/internal/core"
)

// watchBuffer is the capacity of a watcher's channel. It is small because each
// item can be as large as a message.
const watchBuffer = 16

// errWatcherStopped is the cause of a watcher's context after Stop.
var errWatcherStopped = errors.New("nats: watcher stopped")

// watcher implements KeyWatcher and ObjectWatcher.
type watcher[T any] struct {
	updates chan T
	cancel  context.CancelCauseFunc
	done    chan struct{}
	err     error // set before done is closed
}

// startWatcher sends the converted entries of s to the watcher's channel, on a
// goroutine that closes s and exits when s, ctx or the connection ends.
func startWatcher[T any](ctx context.Context, s *scan, convert func(*entry) (item T, isIncluded bool, err error)) *watcher[T] {
	conn := s.keys.stream.js.conn
	ctx, cancel := context.WithCancelCause(ctx)
	w := &watcher[T]{updates: make(chan T, watchBuffer), cancel: cancel, done: make(chan struct{})}
	unwatch := conn.Watch(func(e core.Event) {
		if e.Kind == core.Closed {
			cancel(ErrConnectionClosed)
		}
	})
	go func() {
		defer close(w.done)
		defer close(w.updates)
		defer cancel(nil)
		defer unwatch()
		defer s.close()
		w.err = s.watch(ctx, func(e *entry) (err error) {
			var item T
			isIncluded := true
			if e != nil {
				item, isIncluded, err = convert(e)
			}
			if !isIncluded {
				return err
			}
			return sendOrCancel(ctx, w.updates, item)
		})
		if ctx.Err() != nil {
			w.err = context.Cause(ctx)
		} else if !errors.Is(w.err, ErrConnectionClosed) {
			conn.ReportError(fmt.Errorf("%w (watching bucket %q)", w.err, s.keys.bucket))
		}
	}()
	return w
}

func (w *watcher[T]) Updates() <-chan T { return w.updates }

func (w *watcher[T]) Stop() error {
	w.cancel(errWatcherStopped)
	if <-w.done; w.err == errWatcherStopped {
		return nil
	}
	return w.err
}
