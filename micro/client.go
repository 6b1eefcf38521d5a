package micro

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/mayfly-go/nats"
)

// discoveryGap is the silence after a response that ends Discover. The protocol
// has no count of instances, so it is longer than an intercontinental round trip.
const discoveryGap = 500 * time.Millisecond

// Call sends request to subject as JSON, and decodes the response. It waits for
// as long as ctx lasts, and sends the time left in ctx as [TimeoutHeader].
//
// An error response is returned as a [*ServiceError]. Errors of
// [nats.Conn.RequestMsgWithContext], such as [nats.ErrNoResponders], are returned
// unchanged. An empty response is valid only if Resp is struct{}.
func Call[Resp any](ctx context.Context, nc *nats.Conn, subject string, request any) (Resp, error) {
	var zero Resp
	if ctx == nil {
		return zero, nats.ErrInvalidContext
	}
	data, err := json.Marshal(request)
	if err != nil {
		return zero, fmt.Errorf("micro: encoding the request to %q: %w", subject, err)
	}
	m := &nats.Msg{Subject: subject, Data: data}
	if deadline, ok := ctx.Deadline(); ok {
		// Duration.String is not ASCII below a millisecond. Rounding up keeps the
		// handler's deadline from preceding the caller's, and the bound prevents overflow.
		m.Header = nats.Header{TimeoutHeader: {strconv.FormatInt(min(time.Until(deadline), math.MaxInt64/2).Microseconds()+1, 10) + "us"}}
	}
	response, err := nc.RequestMsgWithContext(ctx, m)
	if err != nil {
		return zero, err
	}
	if serviceError := decodeServiceError(response); serviceError != nil {
		return zero, serviceError
	}
	result, err := decodeJSON[Resp](response.Data)
	if err != nil {
		return zero, fmt.Errorf("micro: decoding the response from %q: %w", subject, err)
	}
	return result, nil
}

// Discover returns the running instances of the service name, or of every service
// if name is empty, sorted by name and ID. If none runs the result is empty.
//
// It collects responses until none has come for half a second, or until ctx's
// deadline. If some cannot be decoded, it returns the others and an error.
func Discover(ctx context.Context, nc *nats.Conn, name string) ([]Info, error) {
	subject, err := ControlSubject(InfoVerb, name, "")
	if err != nil {
		return nil, err
	}
	if ctx == nil {
		return nil, nats.ErrInvalidContext
	}
	// ReplyGap starts with the first response, and a wildcard subscriber prevents ErrNoResponders.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	firstResponseTimer := time.AfterFunc(discoveryGap, func() { cancel(nats.ErrNoResponders) })
	var instances []Info
	var failures []error
	for response, err := range nc.RequestMany(ctx, &nats.Msg{Subject: subject}, nats.ReplyGap(discoveryGap)) {
		firstResponseTimer.Stop()
		var info Info
		if errors.Is(err, context.Canceled) && len(instances) == 0 {
			err = context.Cause(ctx)
		} else if err == nil {
			info, err = decodeInfo(response.Data)
		}
		if err == nil {
			instances = append(instances, info)
		} else if !errors.Is(err, nats.ErrNoResponders) {
			failures = append(failures, fmt.Errorf("micro: discovery on %q: %w", subject, err))
		}
	}
	slices.SortFunc(instances, func(a, b Info) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
	return instances, errors.Join(failures...)
}

func decodeInfo(data []byte) (Info, error) {
	info, err := decodeJSON[Info](data)
	if err == nil && info.Type != InfoResponseType {
		err = fmt.Errorf("expected a response of type %q, got %q", InfoResponseType, info.Type)
	}
	return info, err
}
