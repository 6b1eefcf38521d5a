// Package handleopt holds the options of Conn.Handle in a form that package
// jetstream can read too. The type parameter M is the public message type.
package handleopt

import (
	"fmt"
	"slices"

	"github.com/mayfly-go/nats/internal/pending"
)

// Seal is the parameter of the method that marks an option. Being internal, it
// lets only this module's packages define options.
type Seal struct{}

// Config is the result of applying options.
type Config[M any] struct {
	Names               []string // of the options that were given
	Queue               string
	Workers             int
	Limits              pending.Limits // zero unless given
	DropOldest, Borrow  bool
	RecordArrival       bool
	OnError             func(error)
	OrderBy, KeepLatest func(*M) string
	OnDrop              func(*M)
}

// Option is an option of the root package.
type Option[M any] struct {
	Name string
	// Apply returns an error if the option's arguments are invalid.
	Apply func(*Config[M]) error
}

// HandleOption marks the type as an option.
func (Option[M]) HandleOption(Seal) {}

// Parse applies the root package's options among opts, and ignores the others.
// Its error names the option, and wraps no sentinel.
func Parse[M any, O any](opts []O) (*Config[M], error) {
	config := &Config[M]{Workers: 1}
	for _, opt := range opts {
		option, ok := any(opt).(Option[M])
		if !ok {
			continue
		}
		if err := option.Apply(config); err != nil {
			return nil, fmt.Errorf("%s: %w", option.Name, err)
		}
		if slices.Contains(config.Names, option.Name) {
			return nil, fmt.Errorf("%s is given twice", option.Name)
		}
		config.Names = append(config.Names, option.Name)
	}
	return config, nil
}
