package core

import (
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/mayfly-go/nats/internal/writer"
)

// Observer is notified of changes in a connection's lifecycle. Its methods run
// on the connection's own goroutines, so they must not block or run user code.
type Observer interface {
	// OnStatusChange is called in order, under a lock: it must not call the Conn.
	OnStatusChange(Status)
	OnConnect(isReconnect bool)
	// OnDisconnect gets a nil cause if the client closed the socket by choice.
	OnDisconnect(cause error)
	OnReconnectError(err error)
	OnServersDiscovered()
	OnLameDuck()
	// OnPublishLoss returns false if closing has begun; Stop then returns the loss.
	OnPublishLoss(writer.Loss) (isReported bool)
	// OnFatalError means that the connection will not reconnect, and must be
	// closed. It alone may block.
	OnFatalError(err error)
}

// Reporter passes errors, log records and calls to the application. Only
// CallWithRecover may block.
type Reporter interface {
	// ReportError queues err for the ErrorHandler, or else for the log.
	ReportError(err error)
	// Log queues a log record.
	Log(level slog.Level, message string, attrs ...any)
	// RunCallback queues user code among the connection's ordered callbacks.
	RunCallback(f func())
	// CallWithRecover runs user code now. It logs a panic and returns it as an error.
	CallWithRecover(f func()) error
}

// EventKind identifies an [Event].
type EventKind uint8

// The kinds of event.
const (
	// Disconnected means that nothing more arrives until Connected.
	Disconnected EventKind = iota
	// Connected means that a server connection is active, with all subscriptions restored.
	Connected
	// Migrated replaces Disconnected and Connected after a lame duck migration
	// in which subscriptions were not interrupted.
	Migrated
	// PublishDenied means that the server discarded a publish to Subject, with Err.
	PublishDenied
	// Draining means that a drain of the connection has begun.
	Draining
	// DrainingPublishes means that the drain's handlers have finished. A watcher can still publish.
	DrainingPublishes
	// Closing precedes Closed. A watcher can still publish, unless a drain forbids that.
	Closing
	// Closed means that the connection accepts no more publishes or subscriptions.
	Closed
)

// Event is a change that packages built on a Conn may need to act on.
type Event struct {
	Kind    EventKind
	Subject string
	Err     error
}

// Watch calls f, which must not block, with each Event until cancel is called.
func (c *Conn) Watch(f func(Event)) (cancel func()) {
	e := c.events
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.watchers == nil {
		e.watchers = make(map[*func(Event)]struct{})
	}
	e.watchers[&f] = struct{}{}
	return func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		delete(e.watchers, &f)
	}
}

// ReportError queues err for the ErrorHandler, or else for the log.
func (c *Conn) ReportError(err error) { c.events.ReportError(err) }

// Log queues a log record.
func (c *Conn) Log(level slog.Level, message string, attrs ...any) {
	c.events.Log(level, message, attrs...)
}

// RunCallback queues f among the connection's ordered callbacks. The caller
// must bound how many it has queued.
func (c *Conn) RunCallback(f func()) { c.events.RunCallback(f) }

// events is how the components of a Conn notify the layers above it.
type events struct {
	Observer
	Reporter
	state *state

	mu       sync.Mutex
	watchers map[*func(Event)]struct{}
}

// recordError reports err and makes it the connection's last error.
func (e *events) recordError(err error) {
	e.state.setLastError(err)
	e.ReportError(err)
}

func (e *events) notifyWatchers(event Event) {
	e.mu.Lock()
	watchers := slices.Collect(maps.Keys(e.watchers))
	e.mu.Unlock()
	for _, watcher := range watchers {
		(*watcher)(event)
	}
}
