package jetstream

import (
	"errors"
	"fmt"
	"slices"
)

// JetStreamError is an error of this package.
type JetStreamError interface { //nolint:revive // The name is nats.go's.
	error
	// APIError is the server's error response, or nil if the client raised the error.
	APIError() *APIError
}

// ErrorCode is the server's number for a kind of failure.
type ErrorCode uint16

// The error codes that have a name. The server defines more.
const (
	JSErrCodeBadRequest                      ErrorCode = 10003
	JSErrCodeConsumerCreate                  ErrorCode = 10012
	JSErrCodeConsumerNameExists              ErrorCode = 10013
	JSErrCodeConsumerNotFound                ErrorCode = 10014
	JSErrCodeMaximumConsumersLimit           ErrorCode = 10026
	JSErrCodeMessageNotFound                 ErrorCode = 10037
	JSErrCodeJetStreamNotEnabledForAccount   ErrorCode = 10039
	JSErrCodeStreamMessageExceedsMaximum     ErrorCode = 10054
	JSErrCodeStreamNameInUse                 ErrorCode = 10058
	JSErrCodeStreamNotFound                  ErrorCode = 10059
	JSErrCodeStreamWrongLastSequence         ErrorCode = 10071
	JSErrCodeJetStreamNotEnabled             ErrorCode = 10076
	JSErrCodeConsumerAlreadyExists           ErrorCode = 10105
	JSErrCodeDuplicateFilterSubjects         ErrorCode = 10136
	JSErrCodeOverlappingFilterSubjects       ErrorCode = 10138
	JSErrCodeConsumerEmptyFilter             ErrorCode = 10139
	JSErrCodeConsumerExists                  ErrorCode = 10148
	JSErrCodeConsumerDoesNotExist            ErrorCode = 10149
	JSErrCodeStreamWrongLastSequenceConstant ErrorCode = 10164
	JSErrCodeMirrorWithMsgSchedules          ErrorCode = 10186
	JSErrCodeSourceWithMsgSchedules          ErrorCode = 10187
	JSErrCodeMessageSchedulesDisabled        ErrorCode = 10188
	JSErrCodeSchedulePatternInvalid          ErrorCode = 10189
	JSErrCodeScheduleTargetInvalid           ErrorCode = 10190
	JSErrCodeScheduleTTLInvalid              ErrorCode = 10191
	JSErrCodeScheduleRollupInvalid           ErrorCode = 10192
	JSErrCodeScheduleSourceInvalid           ErrorCode = 10203
	JSErrCodeConsumerInvalidReset            ErrorCode = 10204

	codeHeaderExceedsMaximum ErrorCode = 10097
	codeDuplicateInFlight    ErrorCode = 10158
	codeBatchIncomplete      ErrorCode = 10176
)

// APIError is an error response from the server. Under [errors.Is] it matches any
// error with the same ErrorCode.
type APIError struct {
	Code        int       `json:"code"` // an HTTP-style status code
	ErrorCode   ErrorCode `json:"err_code"`
	Description string    `json:"description,omitempty"`
}

// Error returns both codes and the description.
func (e *APIError) Error() string {
	return fmt.Sprintf("nats: API error: code=%d err_code=%d description=%s", e.Code, e.ErrorCode, e.Description)
}

// APIError returns e.
func (e *APIError) APIError() *APIError { return e }

// Is reports whether err carries the same ErrorCode.
func (e *APIError) Is(err error) bool {
	other, ok := errors.AsType[*APIError](err)
	return ok && e != nil && other != nil && other.ErrorCode == e.ErrorCode
}

// Error responses from the server.
var (
	// ErrBadRequest means that the server could not parse or validate a request.
	ErrBadRequest = newServerError(400, JSErrCodeBadRequest, "bad request")
	// ErrConsumerCreate means that the server could not create or update a
	// consumer. The Description of the returned APIError has the reason.
	ErrConsumerCreate = newServerError(500, JSErrCodeConsumerCreate, "could not create consumer")
	// ErrConsumerDoesNotExist means that there is no consumer to update.
	ErrConsumerDoesNotExist = newServerError(400, JSErrCodeConsumerDoesNotExist, "consumer does not exist")
	// ErrConsumerExists means that a consumer has that name and a different configuration.
	ErrConsumerExists = newServerError(400, JSErrCodeConsumerExists, "consumer already exists")
	// ErrConsumerInvalidReset means that the consumer's deliver policy does not
	// allow a reset to that sequence.
	ErrConsumerInvalidReset = newServerError(400, JSErrCodeConsumerInvalidReset, "invalid reset")
	// ErrConsumerNotFound means that the stream has no such consumer.
	ErrConsumerNotFound = newServerError(404, JSErrCodeConsumerNotFound, "consumer not found")
	// ErrDuplicateFilterSubjects means that FilterSubject and FilterSubjects are both set.
	ErrDuplicateFilterSubjects = newServerError(500, JSErrCodeDuplicateFilterSubjects, "consumer cannot have both FilterSubject and FilterSubjects specified")
	// ErrEmptyFilter means that FilterSubjects contains an empty string.
	ErrEmptyFilter = newServerError(500, JSErrCodeConsumerEmptyFilter, "consumer filter in FilterSubjects cannot be empty")
	// ErrJetStreamNotEnabled means that nothing serves the JetStream API, or
	// nothing does under the chosen domain or prefix.
	ErrJetStreamNotEnabled = newServerError(503, JSErrCodeJetStreamNotEnabled, "jetstream not enabled")
	// ErrJetStreamNotEnabledForAccount means that the account may not use JetStream.
	ErrJetStreamNotEnabledForAccount = newServerError(503, JSErrCodeJetStreamNotEnabledForAccount, "jetstream not enabled for account")
	// ErrMaximumConsumersLimit means that the stream or account is at MaxConsumers.
	ErrMaximumConsumersLimit = newServerError(400, JSErrCodeMaximumConsumersLimit, "maximum consumers limit reached")
	// ErrMsgNotFound means that the stream holds no such message.
	ErrMsgNotFound = newServerError(404, JSErrCodeMessageNotFound, "message not found")
	// ErrOverlappingFilterSubjects means that one of FilterSubjects includes another.
	ErrOverlappingFilterSubjects = newServerError(500, JSErrCodeOverlappingFilterSubjects, "consumer subject filters cannot overlap")
	// ErrStreamMessageExceedsMaximum means that headers and data together exceed
	// the stream's MaxMsgSize.
	ErrStreamMessageExceedsMaximum = newServerError(400, JSErrCodeStreamMessageExceedsMaximum, "message size exceeds maximum allowed")
	// ErrStreamNameAlreadyInUse means that a stream has that name and a different configuration.
	ErrStreamNameAlreadyInUse = newServerError(400, JSErrCodeStreamNameInUse, "stream name already in use")
	// ErrStreamNotFound means that there is no such stream.
	ErrStreamNotFound = newServerError(404, JSErrCodeStreamNotFound, "stream not found")
)

// Responses that the client cannot accept.
var (
	// ErrInvalidJetStreamResponse means that an API response is malformed.
	ErrInvalidJetStreamResponse = newClientError("invalid jetstream api response")
	// ErrMsgDeleteUnsuccessful means that the server did not delete a message.
	ErrMsgDeleteUnsuccessful = newClientError("message deletion unsuccessful")
	// ErrServerTooOld means that a feature needs a newer nats-server. The
	// returned error names the feature and the required version.
	ErrServerTooOld = newClientError("server is too old")
)

// Invalid arguments, which are rejected before anything is sent.
var (
	// ErrAsyncPublishReplySubjectSet rejects a message with a Reply, since the
	// ack needs the reply subject.
	ErrAsyncPublishReplySubjectSet = newClientError("reply subject should be empty")
	// ErrHandlerRequired rejects a nil handler.
	ErrHandlerRequired = newClientError("handler cannot be empty")
	// ErrInvalidConsumerName rejects a name that breaks the rule for streams.
	ErrInvalidConsumerName = newClientError("invalid consumer name")
	// ErrInvalidOption rejects a value out of range, or options that conflict.
	ErrInvalidOption = newClientError("invalid jetstream option")
	// ErrInvalidStreamName rejects a name over 255 bytes, or one with
	// whitespace, a control character or any of . * > / \.
	ErrInvalidStreamName = newClientError("invalid stream name")
	// ErrInvalidSubject rejects a malformed subject filter.
	ErrInvalidSubject = newClientError("invalid subject name")
	// ErrStreamNameRequired rejects an empty stream name.
	ErrStreamNameRequired = newClientError("stream name is required")
)

// Failures of a publish. Only ErrNoStreamResponse and ErrTooManyStalledMsgs
// show that the message was not stored.
var (
	// ErrAsyncPublishTimeout means that no ack came in time.
	ErrAsyncPublishTimeout = newClientError("timeout waiting for ack")
	// ErrInvalidJSAck means that the reply was not a publish ack.
	ErrInvalidJSAck = newClientError("invalid jetstream publish response")
	// ErrJetStreamPublisherClosed means that CleanupPublisher canceled the wait for the ack.
	ErrJetStreamPublisherClosed = newClientError("jetstream context closed")
	// ErrNoStreamResponse means that no stream captures the subject.
	ErrNoStreamResponse = newClientError("no response from stream")
	// ErrTooManyStalledMsgs means that the stall wait passed with too many acks
	// outstanding, or with the write buffer full.
	ErrTooManyStalledMsgs = newClientError("stalled with too many outstanding async published messages")
)

// sentinelError is the type of the Err variables.
type sentinelError struct {
	text  string
	cause error // may be nil
	alias error // another sentinel that this one matches; may be nil
}

func newClientError(text string) JetStreamError { return &sentinelError{text: "nats: " + text} }

func newServerError(status int, code ErrorCode, description string) JetStreamError {
	cause := &APIError{Code: status, ErrorCode: code, Description: description}
	return &sentinelError{text: cause.Error(), cause: cause}
}

func (s *sentinelError) Error() string { return s.text }

func (s *sentinelError) Unwrap() error { return s.cause }

func (s *sentinelError) Is(target error) bool { return target == s.alias }

func (s *sentinelError) APIError() *APIError {
	e, _ := s.cause.(*APIError)
	return e
}

// toSentinel returns the sentinel for e, so that == works, unless e has none or
// its description says more.
func toSentinel(e *APIError) error {
	for _, s := range []JetStreamError{
		ErrConsumerDoesNotExist, ErrConsumerExists, ErrConsumerNotFound,
		ErrJetStreamNotEnabled, ErrJetStreamNotEnabledForAccount,
		ErrMsgNotFound, ErrStreamNameAlreadyInUse, ErrStreamNotFound,
		ErrDuplicateFilterSubjects, ErrEmptyFilter, ErrOverlappingFilterSubjects,
	} {
		if e.Is(s) {
			return s
		}
	}
	return e
}

// hasErrorCode reports whether err is an APIError with one of the codes.
func hasErrorCode(err error, codes ...ErrorCode) bool {
	e, ok := errors.AsType[*APIError](err)
	return ok && slices.Contains(codes, e.ErrorCode)
}

func newOptionError(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalidOption, fmt.Sprintf(format, args...))
}
