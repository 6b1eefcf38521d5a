package jetstream

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/core"
)

// withDefaultTimeout gives ctx the default timeout if it has no deadline.
func (js *client) withDefaultTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	if ctx == nil { // The connection rejects it.
		return nil, func() {}
	}
	if _, hasDeadline := ctx.Deadline(); hasDeadline {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, js.opts.DefaultTimeout)
}

// sendRequest sends request, as JSON unless it is nil, to a subject that includes its prefix.
func (js *client) sendRequest(ctx context.Context, subject string, request any) (reply *nats.Msg, err error) {
	if ctx == nil {
		return nil, nats.ErrInvalidContext
	}
	var body []byte
	if request != nil {
		if body, err = json.Marshal(request); err != nil {
			return nil, fmt.Errorf("nats: encoding a request to %s: %w", subject, err)
		}
	}
	ctx, cancel := js.withDefaultTimeout(ctx)
	defer cancel()
	ctx, stopWatch := js.watchMappedDenial(ctx, subject)
	defer stopWatch()

	trace := js.opts.ClientTrace
	if trace != nil && trace.RequestSent != nil {
		trace.RequestSent(subject, body)
	}
	switch reply, err = js.nc.RequestWithContext(ctx, subject, body); {
	case errors.Is(err, context.Canceled):
		err = cmp.Or(getContextError(ctx), err)
	case err == nil && trace != nil && trace.ResponseReceived != nil:
		trace.ResponseReceived(subject, reply.Data, reply.Header)
	}
	return reply, err
}

// watchMappedDenial returns a context that is canceled if the server denies
// subject under its mapped name, which the connection cannot match to a request.
func (js *client) watchMappedDenial(ctx context.Context, subject string) (_ context.Context, stop func()) {
	mapped := js.mapDomainSubject(subject)
	if mapped == subject {
		return ctx, func() {}
	}
	watchCtx, cancel := context.WithCancelCause(ctx)
	unwatch := js.conn.Watch(func(e core.Event) {
		if e.Kind == core.PublishDenied && e.Subject == mapped {
			cancel(e.Err)
		}
	})
	return watchCtx, func() { unwatch(); cancel(nil) }
}

// getContextError returns ctx.Err(), or the denial that watchMappedDenial saw.
func getContextError(ctx context.Context) error {
	if cause := context.Cause(ctx); errors.Is(cause, nats.ErrPermissionViolation) {
		return cause
	}
	return ctx.Err()
}

// mapDomainSubject returns subject as the connected server names it in a
// permissions violation. The server first maps its own domain's API prefix away.
func (js *client) mapDomainSubject(subject string) string {
	if js.prefix == DefaultAPIPrefix || !js.isLocalDomain(js.conn.TakeSnapshot().Info) {
		return subject
	}
	endpoint, isAPI := strings.CutPrefix(subject, js.prefix)
	switch {
	case !isAPI:
		return subject
	case strings.HasPrefix(endpoint, "$"): // $KV and $OBJ
		return endpoint
	}
	return DefaultAPIPrefix + endpoint
}

// callAPI makes a request to an endpoint of the API, and decodes the response.
func (js *client) callAPI[R any](ctx context.Context, endpoint string, request any) (*R, error) {
	reply, err := js.sendRequest(ctx, js.prefix+endpoint, request)
	if errors.Is(err, nats.ErrNoResponders) {
		return nil, fmt.Errorf("%w: %w", ErrJetStreamNotEnabled, err)
	}
	if err != nil {
		return nil, err
	}
	var envelope struct {
		Error *APIError `json:"error"`
	}
	if json.Unmarshal(reply.Data, &envelope) == nil && envelope.Error != nil {
		return nil, toSentinel(envelope.Error)
	}
	response := new(R)
	if err := json.Unmarshal(reply.Data, response); err != nil {
		return nil, newResponseError(endpoint, err.Error())
	}
	return response, nil
}

// callOptionalAPI is callAPI for an endpoint that the caller can do without. It
// returns nil and no error if the user lacks the permission or import for it.
// A leaf node's hub can discard such a request silently, so it waits for at
// most half of the time left in ctx.
func (js *client) callOptionalAPI[R any](ctx context.Context, endpoint string) (*R, error) {
	if ctx == nil {
		return nil, nats.ErrInvalidContext
	}
	timeout := js.opts.DefaultTimeout
	if deadline, hasDeadline := ctx.Deadline(); hasDeadline {
		timeout = min(timeout, time.Until(deadline)/2)
	}
	callCtx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	response, err := js.callAPI[R](callCtx, endpoint, nil)
	if errors.Is(err, nats.ErrPermissionViolation) || errors.Is(err, nats.ErrNoResponders) ||
		errors.Is(err, ErrJetStreamNotEnabledForAccount) || errors.Is(err, context.DeadlineExceeded) {
		return nil, ctx.Err()
	}
	return response, err
}

// callCommand is callAPI for endpoints whose response has only a success flag.
func (js *client) callCommand(ctx context.Context, endpoint string, request any) error {
	response, err := js.callAPI[struct {
		Success bool `json:"success"`
	}](ctx, endpoint, request)
	if err == nil && !response.Success {
		return newResponseError(endpoint, "neither success nor an error")
	}
	return err
}

func newResponseError(endpoint, reason string) error {
	return fmt.Errorf("%w to %s: %s", ErrInvalidJetStreamResponse, endpoint, reason)
}
