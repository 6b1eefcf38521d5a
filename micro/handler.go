package micro

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"reflect"
)

// Handler answers an endpoint's requests. If it panics, a caller that has no
// response yet gets error 500, and the panic is reported to the error handler.
type Handler interface {
	// Handle answers req, before or after it returns.
	Handle(req Request)
}

// HandlerFunc is a function that implements [Handler].
type HandlerFunc func(Request)

// Handle calls f.
func (f HandlerFunc) Handle(req Request) { f(req) }

// ContextHandler returns a Handler that passes handler a context derived from
// ctx, with the values and the deadline of [Request.Context].
func ContextHandler(ctx context.Context, handler func(context.Context, Request)) Handler {
	return HandlerFunc(func(req Request) { handler(mergeContexts(ctx, req.Context()), req) })
}

// mergeContexts does not end its result when the handler returns, because the
// handler may pass it to a goroutine that responds later.
func mergeContexts(base, requestCtx context.Context) context.Context {
	merged := &mergedContext{base, context.WithoutCancel(requestCtx)}
	deadline, ok := requestCtx.Deadline()
	if !ok {
		return merged
	}
	limited, cancel := context.WithDeadline(merged, deadline)
	context.AfterFunc(requestCtx, func() {
		if requestCtx.Err() == context.Canceled { // At the deadline, limited ends with its own error.
			cancel()
		}
	})
	return limited
}

// mergedContext prefers the values of overlay to those of its Context.
type mergedContext struct {
	context.Context
	overlay context.Context
}

func (c *mergedContext) Value(key any) any {
	if value := c.overlay.Value(key); value != nil {
		return value
	}
	return c.Context.Value(key)
}

// JSONHandler returns a Handler that decodes each request from JSON, calls f with
// [Request.Context], and encodes f's result as the response.
//
// A body that cannot be decoded gets error 400. An empty body is valid only if Req
// is struct{}, and "null" is invalid if Req is a pointer. If f's error is or wraps
// a [*ServiceError], that is the response. For any other error the caller gets
// error 500 without details, and the error goes to the error handler.
func JSONHandler[Req, Resp any](f func(context.Context, Req) (Resp, error)) Handler {
	isPointer := reflect.TypeFor[Req]().Kind() == reflect.Pointer
	return HandlerFunc(func(req Request) {
		input, err := decodeJSON[Req](req.Data())
		if isPointer && string(bytes.TrimSpace(req.Data())) == "null" {
			err = errors.New("the body is null")
		}
		if err != nil {
			sendError(req, newBadRequestError("invalid JSON request: %.200v", err))
			return
		}
		output, err := f(req.Context(), input)
		switch {
		case err != nil:
			sendHandlerError(req, err)
		case req.Reply() != "" && req.RespondJSON(output) != nil:
			sendError(req, errInternal) // RespondJSON has reported the cause.
		}
	})
}

func sendHandlerError(req Request, err error) {
	response, _ := errors.AsType[*ServiceError](err)
	if response == nil {
		response = errInternal
		if r := findRequest(req); r != nil {
			r.reportError(err)
		}
	}
	sendError(req, response)
}

// decodeJSON accepts empty data for struct{}, the type of a body without content.
func decodeJSON[T any](data []byte) (T, error) {
	var value T
	if _, isEmptyStruct := any(&value).(*struct{}); isEmptyStruct && len(data) == 0 {
		return value, nil
	}
	err := json.Unmarshal(data, &value)
	return value, err
}
