package consume

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"
)

var (
	errGoexit   = errors.New("nats: handler ended its goroutine")
	errFinalNak = errors.New("nats: handler nakked a message that the server will not redeliver")
)

// workerSet is the workers of a reader with a Handler. None exists while there
// is nothing to handle.
type workerSet struct {
	active     []*worker
	busyCount  int  // of those, with a delivery
	isStarting bool // one has been submitted and has not looked at the queue
	isKeying   bool // one is calling OrderBy, which must see arrivals in order
}

// worker is a task on the connection's pool. It holds Reader.mu except while it
// runs user code or publishes.
type worker struct {
	reader    *Reader
	delivery  *Delivery // nil between two
	key       *keyQueue // of delivery; nil if it has none
	startedAt instant
}

// startWorker starts one worker if one is needed. That one starts the next.
func (r *Reader) startWorker() {
	if s := &r.workers; !s.isStarting && len(s.active) < r.config.Workers && r.hasWork() {
		w := &worker{reader: r}
		s.active, s.isStarting = append(s.active, w), true
		r.conn.Submit(w)
	}
}

func (r *Reader) hasWork() bool {
	return r.queue.readyKeys.len() > 0 || r.queue.arrivals.len() > 0 && !r.workers.isKeying
}

// Run implements workerpool.Task.
func (w *worker) Run() {
	r := w.reader
	r.mu.Lock()
	defer r.mu.Unlock()
	defer w.exit()
	r.workers.isStarting = false
	for r.hasWork() {
		if w.take() {
			r.advance()
			w.handle()
		}
		w.release()
	}
}

func (w *worker) exit() {
	r := w.reader
	if w.delivery != nil {
		w.handleFailure(errGoexit, false)
		w.release()
	}
	r.workers.active = slices.DeleteFunc(r.workers.active, func(other *worker) bool { return other == w })
	r.advance()
}

// take removes a delivery from the queue, and reports whether to handle it now.
func (w *worker) take() bool {
	r := w.reader
	if r.queue.readyKeys.len() > 0 {
		w.key, w.delivery = r.queue.popReadyKey()
	} else {
		w.delivery = r.queue.pop()
	}
	r.workers.busyCount++
	w.startedAt = r.tracker.now
	r.noteTaken(w.delivery)
	return w.key != nil || r.config.OrderBy == nil || w.acquireKey()
}

// acquireKey calls OrderBy, and reports whether the key was free. If it was not,
// the delivery joins its keyQueue.
func (w *worker) acquireKey() bool {
	r, d := w.reader, w.delivery
	name, err := w.callOrderBy()
	if err != nil {
		w.handleFailure(err, false)
		return false
	}
	kq := r.queue.keys[key{name: name}]
	isStopped := r.stopCtx.Err() != nil
	switch {
	case r.isConnClosed, r.isReturnable(d) && (isStopped || kq != nil && kq.isClosed):
		r.addReturned(d)
	case kq == nil:
		w.key = r.queue.addKey(key{name: name})
		return true
	case kq.isClosed && !r.isKeyInUse(kq):
		w.key = kq
		return true
	default:
		r.holdInKey(kq, len(kq.waiting), d)
	}
	w.delivery = nil
	return false
}

func (r *Reader) isKeyInUse(kq *keyQueue) bool {
	return len(kq.waiting) > 0 || slices.ContainsFunc(r.workers.active, func(w *worker) bool { return w.key == kq })
}

// holdInKey puts d back in the queue, where later deliveries can overtake it.
func (r *Reader) holdInKey(kq *keyQueue, index int, d *Delivery) {
	r.queue.insertInKey(kq, index, d)
	if r.ackAll != nil {
		r.ackAll.hold(d)
	}
}

func (w *worker) callOrderBy() (name string, err error) {
	r := w.reader
	r.workers.isKeying = true
	defer func() { r.workers.isKeying = false }()
	r.mu.Unlock()
	defer r.mu.Lock()
	defer r.recoverPanic(&err)
	return r.config.OrderBy(w.delivery), nil
}

func (w *worker) handle() {
	r := w.reader
	if w.key != nil && w.key.finalFailure != nil {
		w.terminate(*w.key.finalFailure)
		return
	}
	ctx := r.stopCtx
	if !r.isReturnable(w.delivery) {
		ctx = r.closeCtx
	}
	if err := w.callHandler(ctx); err != nil {
		w.handleFailure(err, ctx.Err() != nil)
	} else if r.config.AutoAck && w.delivery.state.Load() == nakked {
		if r.refreshMaxDeliver(); !r.canRedeliver(w.delivery) {
			w.handleFailure(errFinalNak, false)
		}
	}
	r.window.noteFinished()
}

func (w *worker) callHandler(ctx context.Context) (err error) {
	r := w.reader
	r.mu.Unlock()
	defer r.mu.Lock()
	defer r.recoverPanic(&err)
	if err = r.config.Handler(ctx, w.delivery); err == nil && r.config.AutoAck {
		r.reportAckError(w.delivery.Ack())
	}
	return err
}

// release ends the work on the delivery that take removed.
func (w *worker) release() {
	r := w.reader
	if kq := w.key; kq != nil {
		kq.retryCount, kq.finalFailure = 0, nil
		r.queue.releaseKey(kq)
	}
	w.delivery, w.key = nil, nil
	r.workers.busyCount--
	r.noteProgress()
}

// recoverPanic, when deferred, logs a panic and stores it in err.
func (r *Reader) recoverPanic(err *error) {
	value := recover()
	if value == nil {
		return
	}
	r.conn.Log(slog.LevelError, "nats: handler panicked", "panic", value, "stack", string(debug.Stack()))
	if cause, ok := value.(error); ok {
		*err = fmt.Errorf("nats: handler panicked: %w", cause)
	} else {
		*err = fmt.Errorf("nats: handler panicked: %v", value)
	}
}
