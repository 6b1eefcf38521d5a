package core

import (
	"context"
	"log/slog"
	"net/url"
	"slices"
	"time"

	"github.com/mayfly-go/nats/internal/serverpool"
	"github.com/mayfly-go/nats/internal/timers"
	"github.com/mayfly-go/nats/internal/wire"
)

const initialReconnectDelay = 20 * time.Millisecond

// newBackoff returns the delays between passes. Last is the last server's INFO.
func (c *Config) newBackoff(last *wire.Info) timers.Backoff {
	backoff := timers.Backoff{Initial: initialReconnectDelay, Max: c.Reconnect.MaxWait, Jitter: c.Reconnect.Jitter}
	if c.Reconnect.UsesTLS || c.Pool.RequiresTLS() || last.TLSRequired {
		backoff.Jitter = c.Reconnect.JitterTLS
	}
	return backoff
}

// reconnectReason says why a new session is needed.
type reconnectReason struct {
	failed       *session      // it has failed
	initialDelay time.Duration // before the first attempt after that
	lameDuck     *session      // its server is in lame duck mode
	isForced     bool          // by ForceReconnect
	dialErr      error         // of the pass that Dial made
}

type reconnectResult struct {
	session *session
	err     error
}

// reconnectLoop obtains a new session for the supervisor. It dials and runs user
// code, so it has a goroutine of its own, which exits when the supervisor
// receives its result or cancels it.
type reconnectLoop struct {
	config           *Config
	state            *state
	events           *events
	prepareMigration func(ctx context.Context, old, next *session) error
	reason           reconnectReason

	ctx         context.Context
	cancel      context.CancelFunc
	results     chan reconnectResult
	skipSignals chan struct{}

	// Only its goroutine uses these.
	untried   []serverpool.Server // the rest of the current pass
	passCount int                 // passes begun
	failures  *failureLog
}

func (l *reconnectLoop) start() {
	l.ctx, l.cancel = context.WithCancel(context.Background())
	l.results, l.skipSignals = make(chan reconnectResult), make(chan struct{}, 1)
	l.failures = newFailureLog(l.events)
	// On the worker pool, a hook that calls Drain does not wait for itself.
	l.config.Workers.Submit(l)
}

// skipBackoff ends the current or next delay.
func (l *reconnectLoop) skipBackoff() {
	select {
	case l.skipSignals <- struct{}{}:
	default:
	}
}

// Run is the loop's goroutine.
func (l *reconnectLoop) Run() {
	s, err := l.connect()
	select {
	case l.results <- reconnectResult{s, err}:
	case <-l.ctx.Done():
		if s != nil {
			s.transport.Close(errClosedByClient)
		}
	}
}

func (l *reconnectLoop) connect() (*session, error) {
	if l.reason.dialErr != nil {
		l.passCount = 1
		l.failures.report(l.reason.dialErr)
	}
	l.sleep(l.reason.initialDelay)
	for {
		server, ok := l.waitForNextServer()
		if !ok || l.ctx.Err() != nil {
			return nil, ErrNoServers
		}
		s, err := l.tryServer(server)
		switch {
		case err == nil:
			return s, nil
		case l.ctx.Err() != nil:
		case l.isMigrating(): // The current session still works.
			l.events.Log(slog.LevelDebug, "nats: lame duck migration failed", "error", err)
		default:
			l.config.Pool.RecordFailure(server)
			l.failures.report(err)
		}
	}
}

func (l *reconnectLoop) tryServer(server serverpool.Server) (s *session, err error) {
	if panicErr := l.events.CallWithRecover(func() { s, err = dialServer(l.ctx, l.config, server) }); panicErr != nil {
		return nil, panicErr
	}
	if err == nil && l.isMigrating() {
		err = l.prepareMigration(l.ctx, l.reason.lameDuck, s)
	}
	return s, err
}

// isMigrating reports whether the session to be replaced still works.
func (l *reconnectLoop) isMigrating() bool {
	return l.reason.lameDuck != nil && l.reason.lameDuck.transport.Err() == nil
}

// waitForNextServer waits until the next attempt is due, and returns its server.
// It returns false if every server has reached its attempt limit.
func (l *reconnectLoop) waitForNextServer() (serverpool.Server, bool) {
	if server, ok := l.waitForChosenServer(); ok {
		return server, true
	}
	for len(l.untried) == 0 {
		if l.passCount > 0 {
			if len(l.listCandidates()) == 0 || l.ctx.Err() != nil {
				return serverpool.Server{}, false
			}
			l.sleep(l.computePassDelay())
		}
		l.untried = l.listCandidates()
		if l.passCount++; l.passCount == 1 && l.reason.failed != nil && l.config.Reconnect.HasAttemptLimit {
			// Under a limit, attempts on one server are always MaxWait apart.
			l.untried = slices.DeleteFunc(l.untried, hasHostOf(l.reason.failed.server.URL))
		}
	}
	server := l.untried[0]
	l.untried = l.untried[1:]
	return server, true
}

func hasHostOf(u *url.URL) func(serverpool.Server) bool {
	return func(server serverpool.Server) bool { return server.URL.Host == u.Host }
}

func (l *reconnectLoop) listCandidates() []serverpool.Server {
	switch {
	case l.isMigrating() || l.reason.isForced && l.passCount == 0:
		return l.config.Pool.All()
	case l.reason.isForced && !l.config.Reconnect.Enabled:
		return nil
	}
	return l.config.Pool.Candidates()
}

// waitForChosenServer applies ReconnectConfig.ChooseServer. It returns false if
// that selects no usable server.
func (l *reconnectLoop) waitForChosenServer() (server serverpool.Server, ok bool) {
	choose, candidates := l.config.Reconnect.ChooseServer, l.listCandidates()
	if choose == nil || len(candidates) == 0 {
		return server, false
	}
	var choice *url.URL
	var delay time.Duration
	// A panic is logged, and selects nothing.
	_ = l.events.CallWithRecover(func() { choice, delay = choose(candidates, l.state.takeSnapshot().Info) })
	if choice == nil {
		return server, false
	}
	index := slices.IndexFunc(candidates, hasHostOf(choice))
	switch {
	case index < 0:
		l.failures.report(ErrServerNotInPool)
		return server, false
	case l.isMigrating() && choice.Host == l.reason.lameDuck.server.URL.Host:
		return server, false
	}
	l.sleep(delay)
	return candidates[index], true
}

func (l *reconnectLoop) computePassDelay() time.Duration {
	backoff := l.config.newBackoff(l.state.takeSnapshot().Info)
	if l.isMigrating() {
		return backoff.Delay(l.passCount)
	}
	if l.config.Reconnect.HasAttemptLimit {
		backoff.Initial = backoff.Max
	}
	delay := backoff.Delay(l.passCount)
	if custom := l.config.Reconnect.Delay; custom != nil {
		_ = l.events.CallWithRecover(func() { delay = custom(l.passCount) }) // A panic is logged, and keeps the default.
	}
	return delay
}

func (l *reconnectLoop) sleep(delay time.Duration) {
	_ = timers.SleepUntilSignal(l.ctx, delay, l.skipSignals) // The caller checks ctx.
}
