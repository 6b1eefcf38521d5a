package core

import (
	"errors"
	"io"
	"log/slog"
	"net"
	"time"

	"github.com/mayfly-go/nats/internal/natserr"
	"github.com/mayfly-go/nats/internal/timers"
	"github.com/mayfly-go/nats/internal/wire"
)

const (
	// maxDistinctErrors bounds the warnings and the error reports of one outage.
	maxDistinctErrors = 16
	// longOutageDuration is how long network errors are expected to last while a
	// server restarts. After it they are reported like any other failure.
	longOutageDuration = 10 * time.Second
)

// reportBackoff spaces the reports of an error that persists.
var reportBackoff = timers.Backoff{Initial: time.Second, Max: 10 * time.Minute}

// failureLog reports the failed attempts of one outage without flooding the
// ErrorHandler or the log.
type failureLog struct {
	events    *events
	startedAt time.Time
	byText    map[string]*errorHistory
}

type errorHistory struct {
	reportCount  int
	nextReportAt time.Time
}

func newFailureLog(e *events) *failureLog {
	return &failureLog{events: e, startedAt: time.Now(), byText: make(map[string]*errorHistory)}
}

func (f *failureLog) report(err error) {
	publicErr := err
	if serverErr, ok := errors.AsType[*wire.ServerError](err); ok {
		publicErr = serverErr.Public()
	}
	f.events.state.setLastError(publicErr)
	history, isNew := f.findHistory(err)
	isExpected := isNetworkError(err) && time.Since(f.startedAt) < longOutageDuration
	if history != nil && !isExpected && time.Now().After(history.nextReportAt) {
		history.reportCount++
		history.nextReportAt = time.Now().Add(reportBackoff.Delay(history.reportCount))
		f.events.ReportError(publicErr)
	}
	f.events.OnReconnectError(err)

	level := slog.LevelDebug
	if isNew {
		level = slog.LevelWarn
	}
	f.events.Log(level, "nats: reconnect attempt failed", "error", err)
}

// isNetworkError reports whether err is what a stopped or unreachable server
// causes, rather than a rejection or a fault in the client's configuration.
func isNetworkError(err error) bool {
	opErr, isOpErr := errors.AsType[*net.OpError](err)
	if isOpErr {
		return opErr.Op != "remote error" // That is a TLS alert.
	}
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, natserr.ErrTimeout) || err == ErrNoServers
}

// findHistory returns nil if err is new and maxDistinctErrors have been seen.
func (f *failureLog) findHistory(err error) (history *errorHistory, isNew bool) {
	if opErr, ok := errors.AsType[*net.OpError](err); ok && opErr.Err != nil {
		err = opErr.Err // The rest has the local port, which differs for each attempt.
	}
	history = f.byText[err.Error()]
	if isNew = history == nil && len(f.byText) < maxDistinctErrors; isNew {
		history = new(errorHistory)
		f.byText[err.Error()] = history
	}
	return history, isNew
}
