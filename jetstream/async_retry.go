package jetstream

import (
	"time"

	"github.com/mayfly-go/nats/internal/timers"
)

// retryState keeps the async publishes of each subject in order while some of
// them are retried. It follows three rules:
//
//   - New publishes to the subject queue behind those that wait for a retry.
//   - A retry waits until every later publish that was already sent is answered.
//   - If one of those was stored, the retry is abandoned and its future fails.
//
// The replies for one subject arrive in order, so a subject needs no state
// before its first rejection. asyncPublisher.mu guards all fields.
type retryState struct {
	subjects map[string]*subjectRetry // only those with queued futures
	timer    *time.Timer
	timerDue time.Duration // since asyncPublisher.epoch; zero while timer is stopped
}

type subjectRetry struct {
	queuedCount     int
	lastStoredIndex uint64
	due             time.Duration // since asyncPublisher.epoch
}

// queueRetry queues f for another attempt, if its rejection allows one.
func (p *asyncPublisher) queueRetry(f *future, rejection *publishResult) bool {
	var wait time.Duration
	switch {
	case f.isResolved.Load():
		return false
	case isTooLarge(rejection.err) && f.removeOptionalHeaders():
	case isRetryable(rejection.err) && f.retries != 0:
		f.retries, wait = max(f.retries-1, -1), f.retryWait
	default:
		return false
	}
	f.result = rejection
	retry := p.retries.subjects[f.subject]
	if retry == nil {
		if p.retries.subjects == nil {
			p.retries.subjects = make(map[string]*subjectRetry)
		}
		retry = &subjectRetry{due: addDurations(time.Since(p.epoch), wait)}
		p.retries.subjects[f.subject] = retry
	}
	p.queueBehindRetries(f)
	p.scheduleResend(retry.due)
	return true
}

// queueBehindRetries queues f if its subject has queued futures.
func (p *asyncPublisher) queueBehindRetries(f *future) (isQueued bool) {
	if retry := p.retries.subjects[f.subject]; retry != nil {
		f.isQueued = true
		retry.queuedCount++
	}
	return f.isQueued
}

// updateRetries records that f has been resolved.
func (p *asyncPublisher) updateRetries(f *future, isStored bool) {
	retry := p.retries.subjects[f.subject]
	if retry == nil {
		return
	}
	if isStored {
		retry.lastStoredIndex = max(retry.lastStoredIndex, f.index)
	}
	p.scheduleResend(retry.due) // The retry may have been waiting for f.
	if f.isQueued {
		p.dequeue(f, retry)
	}
}

func (p *asyncPublisher) dequeue(f *future, retry *subjectRetry) {
	f.isQueued = false
	if retry.queuedCount--; retry.queuedCount > 0 {
		return
	}
	if delete(p.retries.subjects, f.subject); len(p.retries.subjects) == 0 {
		p.retries.timer.Stop()
		p.retries.timerDue = 0
	}
}

// scheduleResend makes resendQueued run no later than due.
func (p *asyncPublisher) scheduleResend(due time.Duration) {
	if p.retries.timerDue == 0 || due < p.retries.timerDue {
		p.retries.timerDue = due
		timers.Rearm(&p.retries.timer, due-time.Since(p.epoch), p.resendQueued)
	}
}

// resendQueued sends, in publish order, the queued futures whose subject is due.
func (p *asyncPublisher) resendQueued() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.retries.timerDue = 0

	var queued []*future
	// A subject is present from its first queued future, and true if one in flight follows that.
	isBlocked := make(map[string]bool)
	for f := p.oldest; f != nil; f = f.newer {
		if f.isQueued {
			queued = append(queued, f)
		}
		if wasBlocked, followsQueued := isBlocked[f.subject]; followsQueued || f.isQueued {
			isBlocked[f.subject] = wasBlocked || !f.isQueued
		}
	}

	now := time.Since(p.epoch)
	for _, f := range queued {
		switch retry := p.retries.subjects[f.subject]; {
		case f.index < retry.lastStoredIndex:
			p.resolve(f, f.result, 0)
		case retry.due > now:
			p.scheduleResend(retry.due)
		case !isBlocked[f.subject]:
			p.dequeue(f, retry)
			if err := f.sendQueued(); err != nil {
				p.resolve(f, &publishResult{err: err}, 0)
			}
		}
	}
}
