package micro

import (
	"regexp"
	"strings"
)

// DefaultQueueGroup is the queue group of an endpoint for which none is set or disabled.
const DefaultQueueGroup = "q"

// Config describes a service. Name and Version are required.
type Config struct {
	// Name is shared by all instances of the service. It consists of ASCII
	// letters, digits, "-" and "_".
	Name string `json:"name"`
	// Endpoint, if not nil, is added under the name "default".
	Endpoint *EndpointConfig `json:"endpoint"`
	// Version is a semantic version without a leading "v", such as "1.2.0".
	Version string `json:"version"`
	// Description is shown by discovery.
	Description string `json:"description"`
	// Metadata is shown by discovery.
	Metadata map[string]string `json:"metadata,omitempty"`
	// QueueGroup replaces [DefaultQueueGroup] for the service's endpoints.
	QueueGroup string `json:"queue_group"`
	// QueueGroupDisabled makes every instance receive every request, except at
	// groups and endpoints that set a queue group. It overrides QueueGroup.
	QueueGroupDisabled bool `json:"queue_group_disabled"`

	// StatsHandler, if not nil, supplies [EndpointStats.Data].
	StatsHandler StatsHandler `json:"-"`
	// DoneHandler, if not nil, is called once the service has stopped and its
	// last handler has returned.
	DoneHandler DoneHandler `json:"-"`
	// ErrorHandler receives handlers' errors and panics, failed responses,
	// overload and subscriptions that the server denies. None of them stops the
	// service. If it is nil they go to the connection's error handler or log.
	ErrorHandler ErrHandler `json:"-"`
}

// StatsHandler returns an endpoint's own statistics, to be encoded as JSON. It
// may be called concurrently with handlers and with itself.
type StatsHandler func(*Endpoint) any

// DoneHandler is told that a service has stopped. It runs among the connection's
// callbacks, which are called one at a time.
type DoneHandler func(Service)

// ErrHandler receives a service's asynchronous errors. It runs among the
// connection's callbacks, which are called one at a time.
type ErrHandler func(Service, *NATSError)

// The grammar of Semantic Versioning 2.0.0.
const (
	versionNumber     = `(0|[1-9]\d*)`
	versionPrerelease = `(` + versionNumber + `|\d*[A-Za-z-][\dA-Za-z-]*)`
	versionBuild      = `[\dA-Za-z-]+`
)

var (
	namePattern    = regexp.MustCompile(`^[\w-]+$`)
	versionPattern = regexp.MustCompile(`^` + versionNumber + `(\.` + versionNumber + `){2}` +
		`(-` + versionPrerelease + `(\.` + versionPrerelease + `)*)?` +
		`(\+` + versionBuild + `(\.` + versionBuild + `)*)?$`)
)

func (c *Config) validate() error {
	if err := validateName("service name", c.Name); err != nil {
		return err
	}
	if !versionPattern.MatchString(c.Version) {
		return newValidationError(`version: must be a semantic version such as "1.2.0", got %q`, c.Version)
	}
	if strings.ContainsAny(c.QueueGroup, " \t\r\n") {
		return newValidationError("queue group: must not contain whitespace, got %q", c.QueueGroup)
	}
	return nil
}

// validateName checks name, which the error message calls label.
func validateName(label, name string) error {
	if !namePattern.MatchString(name) {
		return newValidationError(`%s: must be one or more ASCII letters, digits, "-" or "_", got %q`, label, name)
	}
	return nil
}
