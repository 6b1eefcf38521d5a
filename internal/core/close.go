package core

import (
	"time"

	"github.com/mayfly-go/nats/internal/natserr"
	"github.com/mayfly-go/nats/internal/writer"
)

// CloseTimeout is how long a server has to confirm publishes when the client
// closes its socket by choice.
const CloseTimeout = time.Second

// CloseResult is what a connection had not finished when it stopped.
type CloseResult struct {
	// Loss covers the publishes that were written since the last reported loss.
	Loss         writer.Loss
	UnsentCount  int // publishes that were never written
	WasConnected bool
}

// BeginClose rejects all further publishes, requests and subscriptions, and
// returns the number of messages that readers had not handled. Only the first
// call has an effect; its caller must then call Stop and FinishClose.
func (c *Conn) BeginClose(cause error) (unhandledCount int, isFirst bool) {
	if !c.state.beginClose(cause) {
		return 0, false
	}
	unhandledCount = c.readers.countUnhandled()
	c.events.notifyWatchers(Event{Kind: Closing})
	c.writer.RejectPublishes(natserr.ErrConnectionClosed)
	c.inbox.requests.Close(natserr.ErrConnectionClosed)
	c.subs.close()
	c.events.notifyWatchers(Event{Kind: Closed})
	return unhandledCount, true
}

// Stop gives the server up to timeout to confirm publishes, then closes the
// socket and ends the connection's goroutines.
func (c *Conn) Stop(timeout time.Duration) CloseResult {
	result := c.supervisor.stop(timeout)
	result.UnsentCount = c.writer.Close()
	c.workers.Close()
	return result
}

// FinishClose makes lastErr, unless it is nil, the last error. Only then is the
// Observer notified of StatusClosed, because applications exit on that.
func (c *Conn) FinishClose(lastErr error) { c.state.finishClose(lastErr) }

// Closing returns a channel that BeginClose closes.
func (c *Conn) Closing() <-chan struct{} { return c.state.closing }
