package jetstream

import (
	"fmt"
	"math"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/callback"
	"github.com/mayfly-go/nats/internal/core"
	"github.com/mayfly-go/nats/internal/timers"
	"github.com/mayfly-go/nats/internal/wire"
	"github.com/mayfly-go/nats/internal/writer"
)

// disconnectAckTimeout is how long a publish still waits for its ack after a disconnect.
const disconnectAckTimeout = 500 * time.Millisecond

// asyncOptions configures an asyncPublisher.
type asyncOptions struct {
	maxPending int
	timeout    time.Duration // for each ack
	stallWait  time.Duration // zero waits until the context ends
	onAck      MsgAckHandler
	onErr      MsgErrHandler
}

// asyncPublisher is a list of unresolved async publishes, oldest first. It
// bounds their number and resolves each one. While it is idle it has no timer
// running and the connection does not refer to it.
type asyncPublisher struct {
	js          *client
	opts        asyncOptions
	epoch       time.Time                     // the zero of its clock
	lastSuccess atomic.Pointer[publishResult] // shared with the next, if that is equal
	handlers    callback.Queue[struct{}]      // runs onAck and onErr
	observers   callback.Queue[struct{}]      // runs the functions given to PublishCall.OnResult

	mu             sync.Mutex
	oldest, newest *future
	lastIndex      uint64
	pendingCount   int
	handlerCount   int         // calls in handlers that have not returned
	spaceAvailable signal      // for stalled publishers
	complete       signal      // for PublishAsyncComplete
	observerCount  int         // calls in observers that have not returned
	timeoutTimer   *time.Timer // due no later than oldest.deadline
	detach         func()      // ends the event watch and releases Conn.Drain; nil while idle
	retries        retryState
	sizes          sizeProbes
}

// signal is a channel that exists only while something waits on it.
type signal struct{ ch chan struct{} }

func (s *signal) getChannel() <-chan struct{} {
	if s.ch == nil {
		s.ch = make(chan struct{})
	}
	return s.ch
}

func (s *signal) broadcast() {
	if s.ch != nil {
		close(s.ch)
		s.ch = nil
	}
}

func (js *client) newAsyncPublisher(opts asyncOptions) *asyncPublisher {
	p := &asyncPublisher{js: js, opts: opts, epoch: time.Now()}
	p.lastSuccess.Store(&publishResult{})
	p.handlers.OnPanic = func(value any) {
		js.conn.ReportError(fmt.Errorf("nats: async publish handler panicked: %v\n%s", value, debug.Stack()))
	}
	p.observers.OnPanic = p.handlers.OnPanic
	return p
}

// add appends f, waiting for a free slot until done is closed. Unless isQueued,
// the caller must then send f.
func (p *asyncPublisher) add(f *future, done <-chan struct{}) (isQueued bool, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for !p.hasFreeSlots(1) {
		if !p.waitForSignal(&p.spaceAvailable, done) && !p.hasFreeSlots(1) {
			return false, writer.ErrCanceled
		}
	}
	// Otherwise a continuous publisher would extend a drain indefinitely.
	if p.js.conn.HandlersDrained() {
		return false, nats.ErrConnectionDraining
	}
	if p.detach == nil {
		unwatch, release := p.js.conn.Watch(p.handleEvent), p.js.conn.AddInflight()
		p.detach = func() { unwatch(); release() }
	}
	p.lastIndex++
	f.index, f.deadline = p.lastIndex, addDurations(time.Since(p.epoch), p.opts.timeout)
	if p.pendingCount++; p.pendingCount == 1 {
		p.oldest = f
		timers.Rearm(&p.timeoutTimer, p.opts.timeout, p.failExpired)
	} else {
		f.older, p.newest.newer = p.newest, f
	}
	p.newest = f
	p.sizes.recordPublish(f)
	return p.queueBehindRetries(f), nil
}

func (p *asyncPublisher) hasFreeSlots(count int) bool {
	return p.pendingCount+count <= p.opts.maxPending && p.handlerCount <= p.opts.maxPending
}

// waitForSignal releases mu while it waits. It returns false if done was closed first.
func (p *asyncPublisher) waitForSignal(s *signal, done <-chan struct{}) bool {
	ch := s.getChannel()
	p.mu.Unlock()
	defer p.mu.Lock()
	select {
	case <-ch:
		return true
	case <-done:
		return false
	}
}

// withdraw removes a future that was not sent, unless it is resolved already.
func (p *asyncPublisher) withdraw(f *future) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	defer p.notifyWaiters()
	return p.remove(f, false)
}

// remove takes f off the list, and returns false if it was not on it.
func (p *asyncPublisher) remove(f *future, isStored bool) bool {
	if f.isResolved.Swap(true) {
		return false
	}
	if f.older != nil {
		f.older.newer = f.newer
	} else {
		p.oldest = f.newer
	}
	if f.newer != nil {
		f.newer.older = f.older
	} else {
		p.newest = f.older
	}
	f.older, f.newer = nil, nil
	if p.pendingCount--; p.pendingCount == 0 {
		p.timeoutTimer.Stop()
	}
	p.updateRetries(f, isStored)
	p.sizes.recordResult(f, isStored)
	return true
}

// notifyWaiters follows any decrease in a count. Stalled publishers wait until a
// quarter of the slots are free, so that they do not wake for every ack.
func (p *asyncPublisher) notifyWaiters() {
	if p.hasFreeSlots(p.opts.maxPending/4 + 1) {
		p.spaceAvailable.broadcast()
	}
	if p.pendingCount+p.observerCount > 0 {
		return
	}
	// A drain does not wait for handlers, since one of them may be its caller.
	if p.detach != nil {
		p.detach()
		p.detach = nil
	}
	if p.handlerCount == 0 {
		p.complete.broadcast()
	}
}

// parseReply allocates nothing if the reply differs from the previous ack only
// in its sequence.
func (p *asyncPublisher) parseReply(reply *wire.Frame) (result *publishResult, sequence uint64) {
	result = p.lastSuccess.Load()
	ack, err := parsePublishReply(reply, &result.ack)
	if err != nil {
		return &publishResult{err: err}, 0
	}
	if sequence, ack.Sequence = ack.Sequence, 0; ack != result.ack {
		result = &publishResult{ack: ack}
		p.lastSuccess.Store(result)
	}
	return result, sequence
}

// resolve gives f its final result, unless it has one. The caller holds mu.
func (p *asyncPublisher) resolve(f *future, result *publishResult, sequence uint64) {
	if !p.remove(f, result.err == nil) {
		return
	}
	f.result, f.sequence = result, sequence
	f.sendResult()
	if f.call != nil && len(f.call.observers) > 0 {
		p.post(&p.observers, &p.observerCount, func() { f.call.notifyObservers(f.getResult()) })
	}
	if result.err == nil && p.opts.onAck != nil || result.err != nil && p.opts.onErr != nil {
		p.post(&p.handlers, &p.handlerCount, func() { p.callHandler(f) })
	}
	p.notifyWaiters()
}

// post queues call, and includes it in count until it returns. The caller holds mu.
func (p *asyncPublisher) post(queue *callback.Queue[struct{}], count *int, call func()) {
	*count++
	queue.Post(callback.Key[struct{}]{}, 1, func(int) {
		defer func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			*count--
			p.notifyWaiters()
		}()
		call()
	})
}

func (p *asyncPublisher) callHandler(f *future) {
	if ack, err := f.getResult(); err != nil {
		p.opts.onErr(p.js, f.Msg(), err)
	} else {
		p.opts.onAck(p.js, f.Msg(), ack)
	}
}

// failOldest cancels the oldest request, which recalls it if it is still
// unsent. The caller holds mu.
func (p *asyncPublisher) failOldest(err error) {
	f := p.oldest
	p.resolve(f, &publishResult{err: err}, 0)
	p.js.conn.CancelRequest(f.token.Load())
}

// failAll resolves every pending future with err.
func (p *asyncPublisher) failAll(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.oldest != nil {
		p.failOldest(err)
	}
}

func (p *asyncPublisher) failExpired() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for now := time.Since(p.epoch); p.oldest != nil; {
		switch remaining := p.oldest.deadline - now; {
		case remaining > 0:
			p.timeoutTimer.Reset(remaining)
			return
		case p.oldest.isDisconnected:
			p.failOldest(nats.ErrDisconnected)
		default:
			p.failOldest(ErrAsyncPublishTimeout)
		}
	}
}

// shortenDeadlines follows a disconnect. It fails nothing yet, since unsent
// publishes go to the next server, and the acks of sent ones can arrive there.
func (p *asyncPublisher) shortenDeadlines() {
	p.mu.Lock()
	latest := time.Since(p.epoch) + disconnectAckTimeout
	for f := p.oldest; f != nil; f = f.newer {
		f.deadline, f.isDisconnected = min(f.deadline, latest), true
	}
	p.mu.Unlock()
	p.failExpired()
}

func (p *asyncPublisher) handleEvent(e core.Event) {
	switch e.Kind {
	case core.Disconnected:
		p.shortenDeadlines()
	case core.Closed:
		p.failAll(nats.ErrConnectionClosed)
	}
}

// addDurations returns a + b, which are not negative, saturating on overflow.
func addDurations(a, b time.Duration) time.Duration { return a + min(b, math.MaxInt64-a) }
