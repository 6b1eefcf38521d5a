package nats

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mayfly-go/nats/internal/ring"
	"github.com/mayfly-go/nats/internal/timers"
)

// A released request stays open for releasedTimeout, unless maxReleasedCount newer ones follow it.
const releasedTimeout, maxReleasedCount = 5 * time.Second, 4096

// openRequests tracks the requests that NextMsg has returned, so that a drain
// can wait for their replies. A request is open until something is published to
// its reply subject.
//
// Some requests never get a reply. So a request is released, which limits how long
// it stays open, when its subscription ends or its goroutine seems to call NextMsg
// again. A call does not identify its goroutine, so it releases the oldest request
// only if every known caller has one. The zero value is ready.
type openRequests struct {
	// lengthMask has bit n%64 set if a reply subject of length n may be open. It
	// keeps other publishes from taking mu.
	lengthMask atomic.Uint64

	mu      sync.Mutex
	bySub   map[*Subscription]*subRequests
	byReply map[string]*subRequests
	empty   chan struct{} // closed when byReply empties; nil if nobody waits

	released    ring.Ring[releasedRequest] // oldest first; some may be answered
	expiryTimer *time.Timer                // armed while released is not empty
}

type releasedRequest struct {
	reply     string
	expiresAt time.Time
}

// subRequests is the part of openRequests for one subscription.
type subRequests struct {
	replies         []string // of the open requests that are not released, oldest first
	idleCallerCount int      // goroutines that are outside NextMsg and have no open request
}

func getLengthBit(subject string) uint64 { return 1 << (len(subject) % 64) }

// mayContain reports false only if no open request has the reply subject.
func (o *openRequests) mayContain(reply string) bool {
	return o.lengthMask.Load()&getLengthBit(reply) != 0
}

func (o *openRequests) beginNextMsg(s *Subscription) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch requests := o.bySub[s]; {
	case requests == nil:
	case requests.idleCallerCount > 0:
		requests.idleCallerCount--
	case len(requests.replies) > 0:
		o.releaseOldest(requests)
	}
}

// finishNextMsg records the return of a call. Reply is empty unless it returned a request.
func (o *openRequests) finishNextMsg(s *Subscription, reply string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.bySub == nil {
		o.bySub, o.byReply = make(map[*Subscription]*subRequests), make(map[string]*subRequests)
	}
	requests := o.bySub[s]
	if requests == nil {
		requests = new(subRequests)
		o.bySub[s] = requests
	}
	if owner := o.byReply[reply]; reply == "" || owner != nil && slices.Contains(owner.replies, reply) {
		requests.idleCallerCount++
		return
	}
	requests.replies, o.byReply[reply] = append(requests.replies, reply), requests
	o.lengthMask.Or(getLengthBit(reply))
}

func (o *openRequests) markAnswered(reply string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if requests := o.byReply[reply]; requests != nil {
		requests.idleCallerCount++
		if index := slices.Index(requests.replies, reply); index >= 0 {
			requests.replies = slices.Delete(requests.replies, index, index+1)
		}
		o.removeRequest(reply)
	}
}

func (o *openRequests) removeSub(s *Subscription) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for requests := o.bySub[s]; requests != nil && len(requests.replies) > 0; {
		o.releaseOldest(requests)
	}
	delete(o.bySub, s)
}

func (o *openRequests) releaseOldest(requests *subRequests) {
	o.released.Push(releasedRequest{requests.replies[0], time.Now().Add(releasedTimeout)})
	requests.replies = slices.Delete(requests.replies, 0, 1)
	switch o.released.Len() {
	case 1:
		timers.Rearm(&o.expiryTimer, releasedTimeout, o.onExpiryTimer)
	case maxReleasedCount + 1:
		o.expireOldest()
	}
}

func (o *openRequests) onExpiryTimer() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.released.Len() > 0 {
		if delay := time.Until(o.released.Front().expiresAt); delay > 0 {
			o.expiryTimer.Reset(delay)
			return
		}
		o.expireOldest()
	}
}

func (o *openRequests) expireOldest() {
	// A later request may have the same reply subject.
	reply := o.released.Pop().reply
	if requests := o.byReply[reply]; requests != nil && !slices.Contains(requests.replies, reply) {
		o.removeRequest(reply)
	}
}

func (o *openRequests) removeRequest(reply string) {
	delete(o.byReply, reply)
	if len(o.byReply) > 0 {
		return
	}
	o.lengthMask.Store(0)
	if o.empty != nil {
		close(o.empty)
		o.empty = nil
	}
}

// notifyWhenEmpty returns a channel that is closed when no request is open, or
// nil if none is open now.
func (o *openRequests) notifyWhenEmpty() <-chan struct{} {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.byReply) > 0 && o.empty == nil {
		o.empty = make(chan struct{})
	}
	return o.empty
}
