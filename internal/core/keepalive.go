package core

import (
	"fmt"
	"time"

	"github.com/mayfly-go/nats/internal/natserr"
)

// writeChecksPerTimeout is how many times per FlusherTimeout a blocked write is checked.
const writeChecksPerTimeout = 4

// keepalive detects a session whose server is unreachable or has stopped
// reading. It samples counters, so it adds nothing to the cost of a message. The
// zero value is ready for a new session.
type keepalive struct {
	atLastPing, atLastWriteCheck activity
	// Consecutive samples that showed no progress.
	unansweredPingCount, stalledCheckCount int
}

// activity is a session's counters at one moment.
type activity struct{ readCount, pongCount, writeCount uint64 }

func sampleActivity(s *session) activity {
	return activity{s.readCount.Load(), s.pongCount.Load(), s.transport.WriteCount()}
}

func (a activity) isWriting() bool { return a.writeCount%2 == 1 }

// checkPings is called before each PING. It returns an error if more than
// maxPingsOut intervals in a row have shown no activity.
func (k *keepalive) checkPings(s *session, maxPingsOut int) error {
	before, now := k.atLastPing, sampleActivity(s)
	k.atLastPing = now
	// A write that fits in the socket's buffer proves nothing. One that blocked
	// and then completed shows that the server is reading.
	if now.readCount != before.readCount || before.isWriting() && now.writeCount != before.writeCount {
		k.unansweredPingCount = 0
	}
	if k.unansweredPingCount++; k.unansweredPingCount > maxPingsOut {
		return natserr.ErrStaleConnection
	}
	return nil
}

// checkWrite returns an error if one write has made no progress for timeout.
func (k *keepalive) checkWrite(s *session, timeout time.Duration) error {
	before, now := k.atLastWriteCheck, sampleActivity(s)
	k.atLastWriteCheck = now
	if !now.isWriting() || now.writeCount != before.writeCount || now.pongCount != before.pongCount {
		k.stalledCheckCount = 0
	} else if k.stalledCheckCount++; k.stalledCheckCount >= writeChecksPerTimeout {
		return fmt.Errorf("%w: write made no progress within FlusherTimeout (%v)", natserr.ErrTimeout, timeout)
	}
	return nil
}
