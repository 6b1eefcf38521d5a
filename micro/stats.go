package micro

import (
	"encoding/json"
	"fmt"
	"sync/atomic"
	"time"
)

// Stats is the response to [StatsVerb].
type Stats struct {
	ServiceIdentity
	// Type is [StatsResponseType].
	Type string `json:"type"`
	// Started is when the service was added or last reset, in UTC.
	Started   time.Time        `json:"started"`
	Endpoints []*EndpointStats `json:"endpoints"`
}

// EndpointStats is one endpoint's statistics since [Stats.Started].
type EndpointStats struct {
	Name       string `json:"name"`
	Subject    string `json:"subject"`
	QueueGroup string `json:"queue_group"`
	// NumRequests counts the requests that reached the handler, expired while
	// pending, or were rejected at a pending limit.
	NumRequests int `json:"num_requests"`
	// NumErrors counts the requests that got an error response, from whichever
	// goroutine, whose response failed, or whose handler panicked.
	NumErrors int `json:"num_errors"`
	// LastError is "code:description" for an error response, or why a response failed.
	LastError string `json:"last_error"`
	// ProcessingTime is the total duration of the handler calls that have ended,
	// and AverageProcessingTime their mean.
	ProcessingTime        time.Duration `json:"processing_time"`
	AverageProcessingTime time.Duration `json:"average_processing_time"`
	// Data is the result of [Config.StatsHandler].
	Data json.RawMessage `json:"data,omitempty"`
}

// counters are an endpoint's statistics between two resets. A request keeps the
// counters that it started with, so errorCount never exceeds requestCount.
type counters struct {
	requestCount, errorCount atomic.Int64 // without the subscription's dropped messages
	callCount, callDuration  atomic.Int64 // of handler calls that have ended
	lastError                atomic.Pointer[string]
	droppedAtReset           int64
}

func (c *counters) addHandlerCall(duration time.Duration) {
	c.callCount.Add(1)
	c.callDuration.Add(int64(duration))
}

func (c *counters) setLastError(text string) { c.lastError.Store(&text) }

func (e *endpoint) collectStats() *EndpointStats {
	c := e.counters.Load()
	// The subscription's count is exact even if rejectRequest falls behind.
	dropped := e.subscription.Stats().Dropped - c.droppedAtReset
	stats := &EndpointStats{Name: e.Name, Subject: e.Subject, QueueGroup: e.QueueGroup}
	stats.NumErrors = int(c.errorCount.Load() + dropped)
	stats.NumRequests = int(c.requestCount.Load() + dropped)
	stats.ProcessingTime = time.Duration(c.callDuration.Load())
	stats.AverageProcessingTime = stats.ProcessingTime / time.Duration(max(c.callCount.Load(), 1))
	if text := c.lastError.Load(); text != nil {
		stats.LastError = *text
	}
	return stats
}

func (s *service) Stats() Stats {
	endpoints, started := s.takeSnapshot()
	stats := Stats{s.getIdentity(), StatsResponseType, started, make([]*EndpointStats, len(endpoints))}
	for i, e := range endpoints {
		stats.Endpoints[i] = e.collectStats()
		if s.config.StatsHandler == nil {
			continue
		}
		data, err := json.Marshal(s.config.StatsHandler(&e.Endpoint))
		if err != nil {
			e.subscription.ReportError(fmt.Errorf("%w: result of StatsHandler: %w", ErrMarshalResponse, err))
		}
		stats.Endpoints[i].Data = data
	}
	return stats
}

func (s *service) Reset() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.started = time.Now().UTC()
	for _, e := range s.endpoints {
		e.counters.Store(&counters{droppedAtReset: e.subscription.Stats().Dropped})
	}
}
