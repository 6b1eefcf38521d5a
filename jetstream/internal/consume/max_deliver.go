package consume

import (
	"context"
	"errors"
	"time"

	"github.com/mayfly-go/nats"
)

const (
	// maxDeliverRefreshInterval is the minimum time between two requests for MaxDeliver.
	maxDeliverRefreshInterval = time.Second
	// maxDeliverRefreshTimeout limits how long a request that an election leaves unanswered delays workers.
	maxDeliverRefreshTimeout = time.Second
)

// maxDeliverRefresh is the state of refreshMaxDeliver. Reader.mu guards it.
type maxDeliverRefresh struct {
	done     chan struct{} // closed when the request in flight ends; nil if there is none
	endedAt  time.Time
	isDenied bool
}

// refreshMaxDeliver updates r.maxDeliver before a failure is judged by it, since the
// server does not announce an update, and a stale limit would skip the dead letter.
// It releases the lock meanwhile. If the request fails, the known limit stays.
func (r *Reader) refreshMaxDeliver() {
	state := &r.refresh
	if done := state.done; done != nil {
		r.mu.Unlock()
		defer r.mu.Lock()
		<-done
		return
	}
	if r.config.StoreDeadLetter == nil || !r.needsAcks || r.recovery.isOffline || state.isDenied ||
		time.Since(state.endedAt) < maxDeliverRefreshInterval {
		return
	}
	done := make(chan struct{})
	defer close(done)
	state.done = done
	r.mu.Unlock()
	ctx, cancel := context.WithTimeout(r.stopCtx, maxDeliverRefreshTimeout)
	_, err := r.consumer.API.Check(ctx)
	cancel()
	r.mu.Lock()
	*state = maxDeliverRefresh{endedAt: time.Now(), isDenied: errors.Is(err, nats.ErrPermissionViolation)}
	r.maxDeliver = r.consumer.API.Settings().MaxDeliver
}
