package otelnats

import (
	"sync"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
)

// trackedSet is the subscriptions or readers that a metric callback reads. The
// callback is registered only while there are some, since the provider would
// retain it indefinitely.
type trackedSet[K comparable, V any] struct {
	register func() (metric.Registration, error)

	// registrationMu is locked before mu and is separate, because registering
	// waits for a collection, which locks mu.
	registrationMu sync.Mutex
	registration   metric.Registration

	mu      sync.Mutex
	members map[K]V
}

// update runs edit under mu, and then registers the callback if members is not
// empty, or unregisters it otherwise.
func (s *trackedSet[K, V]) update(edit func()) {
	s.registrationMu.Lock()
	defer s.registrationMu.Unlock()
	s.mu.Lock()
	if s.members == nil {
		s.members = make(map[K]V)
	}
	edit()
	isNeeded := len(s.members) > 0
	s.mu.Unlock()

	var err error
	switch {
	case isNeeded && s.registration == nil:
		s.registration, err = s.register()
	case !isNeeded && s.registration != nil:
		s.registration, err = nil, s.registration.Unregister()
	}
	if err != nil {
		otel.Handle(err)
	}
}
