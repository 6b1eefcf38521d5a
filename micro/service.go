package micro

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nuid"

	"github.com/mayfly-go/nats"
)

// Service is one running instance of a service, and the root of its groups. It is
// safe for concurrent use.
type Service interface {
	Group

	// Info returns what the instance answers to an INFO request.
	Info() Info
	// Stats returns what the instance answers to a STATS request.
	Stats() Stats
	// Reset zeroes the statistics and sets [Stats.Started] to the current time.
	Reset()
	// Stop unsubscribes, and waits until handlers have returned for the requests
	// already received. Called from one of the service's handlers, it does not
	// wait. At the connection's [nats.DrainTimeout] it discards the remaining
	// requests and returns a [*nats.DrainError]. It may be called repeatedly.
	//
	// Draining or closing the connection also stops the service.
	Stop() error
	// Stopped reports whether the service has begun to stop.
	Stopped() bool
}

type service struct {
	group
	nc       *nats.Conn
	config   Config
	id       string
	doneOnce sync.Once

	mu            sync.Mutex
	started       time.Time
	endpoints     []*endpoint          // append-only
	subscriptions []*nats.Subscription // append-only; those of endpoints and of control subjects
	activeCount   int                  // subscriptions that have not finished
	stopCalled    bool
}

// AddService starts an instance of a service on nc. It answers discovery
// requests at once, and other requests as endpoints are added.
func AddService(nc *nats.Conn, config Config) (Service, error) {
	if nc == nil {
		return nil, nats.ErrInvalidConnection
	}
	if err := config.validate(); err != nil {
		return nil, err
	}
	config.Metadata = maps.Clone(config.Metadata)
	s := &service{nc: nc, config: config, id: nuid.Next(), started: time.Now().UTC()}
	s.group = group{service: s, queueGroup: resolveQueueGroup(DefaultQueueGroup, config.QueueGroup, config.QueueGroupDisabled)}
	if err := s.start(); err != nil {
		s.doneOnce.Do(func() {}) // DoneHandler is only for a service that the caller received.
		_ = s.Stop()             // The cause of the failure is the more useful error.
		return nil, err
	}
	return s, nil
}

func (s *service) start() error {
	if s.config.Endpoint != nil {
		o := endpointOptions{EndpointConfig: *s.config.Endpoint}
		o.Metadata = maps.Clone(o.Metadata)
		if err := s.addEndpoint("default", o); err != nil {
			return err
		}
	}
	return s.subscribeControlSubjects()
}

func (s *service) startEndpoint(description Endpoint, opts []nats.HandleOption) error {
	e := newEndpoint(description)
	opts = append(opts, nats.Queue(e.QueueGroup), nats.OnDrop(e.rejectRequest), nats.RecordArrival())
	sub, err := s.subscribe(e.Subject, e.serveRequest, opts...)
	if errors.Is(err, nats.ErrBadSubject) || errors.Is(err, nats.ErrBadQueueName) || errors.Is(err, nats.ErrInvalidArg) {
		return newValidationError("endpoint %q (subject %q, queue group %q): %w", e.Name, e.Subject, e.QueueGroup, err)
	} else if err != nil {
		return err
	}
	e.subscription = sub
	s.mu.Lock()
	defer s.mu.Unlock()
	s.endpoints = append(s.endpoints, e)
	return nil
}

// subscribe makes a subscription that reports to the service and stops with it.
func (s *service) subscribe(subject string, handler nats.HandlerFunc, opts ...nats.HandleOption) (*nats.Subscription, error) {
	if s.isStopCalled() {
		return nil, ErrServiceStopped
	}
	if handleError := s.config.ErrorHandler; handleError != nil {
		opts = append(opts, nats.OnError(func(err error) {
			handleError(s, &NATSError{Subject: subject, Description: err.Error(), cause: err})
		}))
	}
	sub, err := s.nc.Handle(subject, handler, opts...)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	s.subscriptions = append(s.subscriptions, sub)
	s.activeCount++
	missedByStop := s.stopCalled
	s.mu.Unlock()

	sub.SetClosedHandler(func(string) {
		s.mu.Lock()
		s.activeCount--
		s.mu.Unlock()
		s.notifyIfDone()
	})
	if missedByStop {
		_ = sub.Drain() // It fails only if the connection is closed, which has ended sub.
		return nil, ErrServiceStopped
	}
	return sub, nil
}

// notifyIfDone calls DoneHandler if the service has stopped and no subscription
// is active. A subscription that the server denies finishes without a stop.
func (s *service) notifyIfDone() {
	s.mu.Lock()
	isIdle := s.activeCount == 0
	s.mu.Unlock()
	if isIdle && s.Stopped() && s.config.DoneHandler != nil {
		s.doneOnce.Do(func() { s.config.DoneHandler(s) })
	}
}

func (s *service) Stop() error {
	s.mu.Lock()
	s.stopCalled = true
	subscriptions, isIdle := slices.Clip(s.subscriptions), s.activeCount == 0
	s.mu.Unlock()

	if isIdle && len(subscriptions) > 0 {
		// No subscription is left to finish. The closed handler of a finished one
		// is queued at once, which keeps DoneHandler among the connection's callbacks.
		subscriptions[0].SetClosedHandler(func(string) { s.notifyIfDone() })
	}
	if isIdle || s.nc.IsClosed() {
		return nil
	}
	return s.nc.DrainSubscriptions(context.Background(), subscriptions...)
}

func (s *service) Stopped() bool { return s.isStopCalled() || s.nc.IsDraining() || s.nc.IsClosed() }

func (s *service) isStopCalled() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stopCalled
}

// takeSnapshot returns the endpoints, in the order added, and when their
// statistics began.
func (s *service) takeSnapshot() (endpoints []*endpoint, started time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clip(s.endpoints), s.started
}
