package micro

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"sync"

	"github.com/mayfly-go/nats"
)

// Request is a request to an endpoint. It is safe for concurrent use, and may be
// answered after the handler has returned.
type Request interface {
	// Respond sends data as the response. A failure matches [ErrRespond], and is
	// also counted and reported to the error handler.
	Respond(data []byte, opts ...RespondOpt) error
	// RespondJSON is Respond with value encoded as JSON. If encoding fails it
	// sends nothing, and the error matches [ErrMarshalResponse].
	RespondJSON(value any, opts ...RespondOpt) error
	// Error sends an error response, and counts it. The code and the description
	// are required; data may be nil.
	Error(code, description string, data []byte, opts ...RespondOpt) error

	// Data returns the request's body.
	Data() []byte
	// Headers returns the request's headers, or nil if it has none.
	Headers() Headers
	// Subject returns the subject that the request was sent to.
	Subject() string
	// Reply returns the subject for the response, or "" if none is expected.
	Reply() string
	// Context returns a context with the values that the connection's middleware
	// added, and the deadline that [TimeoutHeader] sets. One with a deadline also
	// ends once the request is answered and its handler has returned. Any ends
	// when the service has finished stopping, or the connection closes.
	Context() context.Context
}

// Headers are the headers of a request or a response. Names are case-sensitive.
type Headers nats.Header

// Get returns the first value of key, or "".
func (h Headers) Get(key string) string { return nats.Header(h).Get(key) }

// Values returns every value of key. The slice is not a copy.
func (h Headers) Values(key string) []string { return h[key] }

// RespondOpt changes a response before it is sent.
type RespondOpt func(*nats.Msg)

// WithHeaders sets headers on a response, replacing those of the same names.
func WithHeaders(headers Headers) RespondOpt {
	return func(m *nats.Msg) {
		if m.Header == nil {
			m.Header = make(nats.Header, len(headers))
		}
		for name, values := range headers {
			m.Header[name] = append([]string(nil), values...)
		}
	}
}

type request struct {
	msg      nats.Msg // a copy, because nats.Borrow reuses the original
	counters *counters
	ctx      requestContext
	cancel   context.CancelFunc // nil without a deadline

	mu           sync.Mutex
	isAnswered   bool  // a response was sent
	isFinished   bool  // the handler has returned or panicked
	isFailed     bool  // counted in errorCount
	handlerError error // what finish returns
}

// requestContext lets JSONHandler find its request behind an application's
// wrapper of the Request interface.
type requestContext struct {
	context.Context
	request *request
}

type requestKey struct{}

func (c *requestContext) Value(key any) any {
	if key == (requestKey{}) {
		return c.request
	}
	return c.Context.Value(key)
}

func newRequest(ctx context.Context, m *nats.Msg, counters *counters) *request {
	r := &request{msg: *m, counters: counters}
	r.ctx = requestContext{ctx, r}
	return r
}

func (r *request) Data() []byte             { return r.msg.Data }
func (r *request) Headers() Headers         { return Headers(r.msg.Header) }
func (r *request) Subject() string          { return r.msg.Subject }
func (r *request) Reply() string            { return r.msg.Reply }
func (r *request) Context() context.Context { return &r.ctx }

func (r *request) Respond(data []byte, opts ...RespondOpt) error {
	return r.sendResponse(&nats.Msg{Data: data}, opts)
}

func (r *request) RespondJSON(value any, opts ...RespondOpt) error {
	data, err := json.Marshal(value)
	if err != nil {
		return r.recordFailure(fmt.Errorf("%w: %w", ErrMarshalResponse, err))
	}
	return r.Respond(data, opts...)
}

func (r *request) Error(code, description string, data []byte, opts ...RespondOpt) error {
	switch {
	case code == "":
		return r.recordFailure(fmt.Errorf("%w: error code", ErrArgRequired))
	case description == "":
		return r.recordFailure(fmt.Errorf("%w: description", ErrArgRequired))
	}
	response := ServiceError{code, description, data}
	// Counting comes first, so that a caller that has the response finds it in the statistics.
	r.countError(response.formatLastError())
	return r.sendResponse(response.encodeMsg(), opts)
}

func wrapRespondError(err error) error { return fmt.Errorf("%w: %w", ErrRespond, err) }

func (r *request) sendResponse(response *nats.Msg, opts []RespondOpt) error {
	if len(opts) > 0 {
		changed := *response // Options get a copy, so that only their use moves a response to the heap.
		for _, opt := range opts {
			opt(&changed)
		}
		response = &changed
	}
	// Middleware needs the context's values. Its end must not discard a response
	// that is sent after the deadline or after Stop.
	if err := r.msg.RespondMsgWithContext(context.WithoutCancel(&r.ctx), response); err != nil {
		return r.recordFailure(wrapRespondError(err))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.isAnswered = true
	r.releaseDeadlineIfComplete()
	return nil
}

// countError counts the request as failed, at most once, and sets the last error.
func (r *request) countError(text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.isFailed {
		r.isFailed = true
		r.counters.errorCount.Add(1)
	}
	r.counters.setLastError(text)
}

// recordFailure counts and reports err, which prevented a response, and returns it.
func (r *request) recordFailure(err error) error {
	r.countError(err.Error())
	r.reportError(err)
	return err
}

// reportError sends err to the error handler: as the handler's result if it is
// the first, so that middleware sees it too, and otherwise directly.
func (r *request) reportError(err error) {
	r.mu.Lock()
	isResult := !r.isFinished && r.handlerError == nil
	if isResult {
		r.handlerError = err
	}
	r.mu.Unlock()
	if !isResult {
		r.msg.Sub.ReportError(err)
	}
}

// abort ends a request whose handler panicked or exited its goroutine.
func (r *request) abort() {
	r.mu.Lock()
	isAnswered := r.isAnswered
	r.mu.Unlock()
	if isAnswered {
		r.countError(errInternal.formatLastError())
	} else {
		sendError(r, errInternal)
	}
	if err := r.finish(); err != nil {
		r.msg.Sub.ReportError(err) // The panic takes the place of the result.
	}
}

// finish records that the handler has ended, and returns the error to report, if any.
func (r *request) finish() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.isFinished = true
	r.releaseDeadlineIfComplete()
	return r.handlerError
}

// releaseDeadlineIfComplete stops the deadline's timer. The caller holds r.mu.
func (r *request) releaseDeadlineIfComplete() {
	if r.cancel != nil && r.isFinished && (r.isAnswered || r.msg.Reply == "") {
		r.cancel()
	}
}

// findRequest returns the request behind req, or nil if req is a test double.
func findRequest(req Request) *request {
	r, _ := req.Context().Value(requestKey{}).(*request)
	return r
}

// sendError answers req with response, or only counts it if req expects no
// response. If response cannot be sent, errInternal is tried instead.
func sendError(req Request, response *ServiceError) {
	if req.Reply() == "" {
		if r := findRequest(req); r != nil {
			r.countError(response.formatLastError())
		}
		return
	}
	code, description := cmp.Or(response.Code, errInternal.Code), cmp.Or(response.Description, "no description")
	if req.Error(code, description, response.Data) != nil && response != errInternal {
		sendError(req, errInternal)
	}
}
