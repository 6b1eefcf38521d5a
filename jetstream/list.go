package jetstream

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/mayfly-go/nats"
)

// StreamInfoLister is a listing of streams. Once Info's channel is closed, Err
// says whether the listing was complete.
type StreamInfoLister interface {
	Info() <-chan *StreamInfo
	Err() error
}

// StreamNameLister is a listing of stream names, used like StreamInfoLister.
type StreamNameLister interface {
	Name() <-chan string
	Err() error
}

// ConsumerInfoLister is a listing of consumers, used like StreamInfoLister.
type ConsumerInfoLister interface {
	Info() <-chan *ConsumerInfo
	Err() error
}

// ConsumerNameLister is a listing of consumer names, used like StreamInfoLister.
type ConsumerNameLister interface {
	Name() <-chan string
	Err() error
}

// StreamListOpt is an option for ListStreams and StreamNames.
type StreamListOpt func(*listRequest) error

type listRequest struct {
	Offset  int    `json:"offset"`
	Subject string `json:"subject,omitempty"`
}

// WithStreamListSubject lists only streams that capture messages matching subject.
func WithStreamListSubject(subject string) StreamListOpt {
	return func(r *listRequest) error { r.Subject = subject; return nil }
}

func (js *client) ListStreams(ctx context.Context, opts ...StreamListOpt) StreamInfoLister {
	return js.startListing(ctx, "STREAM.LIST", opts, keepItem[*StreamInfo])
}

func (js *client) StreamNames(ctx context.Context, opts ...StreamListOpt) StreamNameLister {
	return js.startListing(ctx, "STREAM.NAMES", opts, keepItem[string])
}

func (s *stream) ListConsumers(ctx context.Context) ConsumerInfoLister {
	return s.js.startListing(ctx, "CONSUMER.LIST."+s.name, nil, keepItem[*ConsumerInfo])
}

func (s *stream) ConsumerNames(ctx context.Context) ConsumerNameLister {
	return s.js.startListing(ctx, "CONSUMER.NAMES."+s.name, nil, keepItem[string])
}

func (js *client) StreamNameBySubject(ctx context.Context, subject string) (string, error) {
	if err := checkFilters(subject); err != nil {
		return "", err
	}
	names, err := js.callAPI[page[string]](ctx, "STREAM.NAMES", listRequest{Subject: subject})
	if err != nil {
		return "", err
	}
	if len(names.Streams) == 0 {
		return "", ErrStreamNotFound
	}
	return names.Streams[0], nil
}

// page is one response of a listing, of either streams or consumers.
type page[T any] struct {
	Total     int      `json:"total"`
	Streams   []T      `json:"streams"`
	Consumers []T      `json:"consumers"`
	Missing   []string `json:"missing"` // those whose servers did not answer
}

// channelBuffer is how many items the channel of a listing holds.
const channelBuffer = 256

// lister is every kind of listing, each of which has its own name for the
// channel and the error.
type lister[T any] struct {
	items chan T
	err   atomic.Pointer[error]
}

func (l *lister[T]) Info() <-chan T   { return l.items }
func (l *lister[T]) Name() <-chan T   { return l.items }
func (l *lister[T]) Status() <-chan T { return l.items }
func (l *lister[T]) Error() error     { return l.Err() }

func (l *lister[T]) Err() error {
	if err := l.err.Load(); err != nil {
		return *err
	}
	return nil
}

func keepItem[T any](item T) (T, bool) { return item, true }

// startLister starts a goroutine that runs list. It exits after the last item, or when ctx ends.
func startLister[T any](ctx context.Context, list func(send func(T) error) error) *lister[T] {
	l := &lister[T]{items: make(chan T, channelBuffer)}
	go func() {
		defer close(l.items)
		l.err.Store(new(list(func(item T) error { return sendOrCancel(ctx, l.items, item) })))
	}()
	return l
}

// startListing lists the result of convert for each item of every page.
func (js *client) startListing[In, Out any](ctx context.Context, endpoint string, opts []StreamListOpt, convert func(In) (Out, bool)) *lister[Out] {
	return startLister(ctx, func(send func(Out) error) error {
		return js.visitItems(ctx, endpoint, opts, func(in In) error {
			if out, isIncluded := convert(in); isIncluded {
				return send(out)
			}
			return nil
		})
	})
}

func (js *client) visitItems[T any](ctx context.Context, endpoint string, opts []StreamListOpt, visit func(T) error) error {
	var (
		request listRequest
		missing []string
	)
	if err := applyOptions(&request, opts); err != nil {
		return err
	}
	for hasMore := true; hasMore; {
		p, err := js.callAPI[page[T]](ctx, endpoint, request)
		if err != nil {
			return err
		}
		items := append(p.Streams, p.Consumers...)
		for _, item := range items {
			if err := visit(item); err != nil {
				return err
			}
		}
		missing = append(missing, p.Missing...)
		request.Offset += len(items) + len(p.Missing)
		hasMore = request.Offset < p.Total && len(items)+len(p.Missing) > 0
	}
	if len(missing) > 0 {
		return fmt.Errorf("%w for %q, which the listing omits", nats.ErrNoResponders, missing)
	}
	return nil
}

// sendOrCancel sends item, unless ctx ends while ch is full.
func sendOrCancel[T any](ctx context.Context, ch chan<- T, item T) error {
	select {
	case ch <- item:
		return nil
	default: // A select with one case is several times cheaper.
	}
	select {
	case ch <- item:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
