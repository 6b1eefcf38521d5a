package micro

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/mayfly-go/nats"
)

// The headers of an error response.
const (
	// ErrorHeader holds the error's description.
	ErrorHeader = "Nats-Service-Error"
	// ErrorCodeHeader holds the error's code.
	ErrorCodeHeader = "Nats-Service-Error-Code"
)

var (
	// ErrConfigValidation is matched when a [Config], an endpoint or one of its
	// options is invalid.
	ErrConfigValidation = errors.New("validation")
	// ErrServiceStopped means that an endpoint was added to a stopped service.
	ErrServiceStopped = errors.New("service is stopped")
	// ErrVerbNotSupported is matched when a [Verb] is none of the constants.
	ErrVerbNotSupported = errors.New("unsupported verb")
	// ErrServiceNameRequired means that [ControlSubject] got an id without a name.
	ErrServiceNameRequired = errors.New("service name is required to generate ID control subject")
	// ErrArgRequired is matched when [Request.Error] lacks a code or a description.
	ErrArgRequired = errors.New("argument required")
	// ErrMarshalResponse is matched when a response cannot be encoded as JSON.
	ErrMarshalResponse = errors.New("marshaling response")
	// ErrRespond is matched, together with the cause, when a response cannot be published.
	ErrRespond = errors.New("NATS error when sending response")
)

// The error responses that this package sends by itself.
var (
	errInternal   = &ServiceError{Code: "500", Description: "internal error"}
	errOverloaded = &ServiceError{Code: "503", Description: "endpoint is at its pending limit"}
	errExpired    = &ServiceError{Code: "504", Description: "deadline exceeded before the handler started"}
)

func newBadRequestError(format string, args ...any) *ServiceError {
	return &ServiceError{Code: "400", Description: fmt.Sprintf(format, args...)}
}

func newValidationError(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrConfigValidation, fmt.Errorf(format, args...))
}

// ServiceError is an error response. A [JSONHandler] function returns one to send
// it, and [Call] returns the one that it receives.
type ServiceError struct {
	// Code classifies the error. Other clients expect a decimal number, which by
	// convention is an HTTP status code.
	Code string
	// Description is one line of text for the caller.
	Description string
	// Data is the response's body, and may be empty.
	Data []byte
}

// Error returns the code and the description.
func (e *ServiceError) Error() string {
	return fmt.Sprintf("service error %s: %s", e.Code, e.Description)
}

// Is matches a *ServiceError that has the same Code, and either the same
// Description or none. A package-level error value therefore matches on both
// ends of a call. Whitespace is ignored, since a header cannot preserve it.
func (e *ServiceError) Is(target error) bool {
	other, ok := target.(*ServiceError)
	return ok && e != nil && other != nil && other.Code == e.Code &&
		(other.Description == "" || slices.Equal(strings.Fields(other.Description), strings.Fields(e.Description)))
}

// formatLastError returns e in the form of [EndpointStats.LastError].
func (e *ServiceError) formatLastError() string { return e.Code + ":" + e.Description }

func (e *ServiceError) encodeMsg() *nats.Msg {
	return &nats.Msg{Header: nats.Header{ErrorCodeHeader: {e.Code}, ErrorHeader: {e.Description}}, Data: e.Data}
}

// decodeServiceError returns the error in response, or nil if it has neither error header.
func decodeServiceError(response *nats.Msg) *ServiceError {
	code, description := response.Header.Get(ErrorCodeHeader), response.Header.Get(ErrorHeader)
	if code == "" && description == "" {
		return nil
	}
	e := &ServiceError{Code: code, Description: description}
	if len(response.Data) > 0 {
		e.Data = response.Data
	}
	return e
}

// NATSError is what [Config.ErrorHandler] receives: an error on one of a
// service's subscriptions that no caller is told the details of.
type NATSError struct {
	// Subject is the subscription's subject.
	Subject string
	// Description is the text of the cause.
	Description string

	cause error
}

// Error returns the subject and the description.
func (e *NATSError) Error() string { return fmt.Sprintf("%q: %s", e.Subject, e.Description) }

// Unwrap returns the cause.
func (e *NATSError) Unwrap() error {
	if e == nil {
		return nil
	}
	return e.cause
}

// Is matches a *NATSError that has the same Subject and Description.
func (e *NATSError) Is(target error) bool {
	other, ok := target.(*NATSError)
	return ok && e != nil && other != nil && other.Subject == e.Subject && other.Description == e.Description
}
