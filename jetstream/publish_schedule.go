package jetstream

import (
	"fmt"
	"time"

	"github.com/mayfly-go/nats/internal/wire"
)

// Headers that make a message a schedule, in a stream with AllowMsgSchedules.
// Each has a PublishOpt.
const (
	ScheduleHeader         = "Nats-Schedule"
	ScheduleTargetHeader   = "Nats-Schedule-Target"
	ScheduleSourceHeader   = "Nats-Schedule-Source"
	ScheduleTTLHeader      = "Nats-Schedule-TTL"
	ScheduleTimeZoneHeader = "Nats-Schedule-Time-Zone"
	ScheduleRollupHeader   = "Nats-Schedule-Rollup"
)

// Headers of a message that a schedule has produced.
const (
	// SchedulerHeader is the subject of the schedule.
	SchedulerHeader = "Nats-Scheduler"
	// ScheduleNextHeader is the time of the next message, or "purge" if there is none.
	ScheduleNextHeader = "Nats-Schedule-Next"
)

// Predefined expressions for WithScheduleCron. Each fires at the start of its period.
const (
	ScheduleYearly  = "@yearly"
	ScheduleMonthly = "@monthly"
	ScheduleWeekly  = "@weekly"
	ScheduleDaily   = "@daily"
	ScheduleHourly  = "@hourly"
)

const scheduleAtPrefix = "@at "

// Error responses about schedules.
var (
	// ErrMessageSchedulesDisabled means that the stream lacks AllowMsgSchedules.
	ErrMessageSchedulesDisabled = newServerError(400, JSErrCodeMessageSchedulesDisabled, "message schedules is disabled")
	// ErrMirrorWithMsgSchedules rejects a stream with both Mirror and AllowMsgSchedules.
	ErrMirrorWithMsgSchedules = newServerError(400, JSErrCodeMirrorWithMsgSchedules, "stream mirrors can not also schedule messages")
	// ErrSourceWithMsgSchedules rejects a stream with both Sources and AllowMsgSchedules.
	ErrSourceWithMsgSchedules = newServerError(400, JSErrCodeSourceWithMsgSchedules, "stream source can not also schedule messages")
	// ErrSchedulePatternInvalid rejects a malformed time, interval or cron expression.
	ErrSchedulePatternInvalid = newServerError(400, JSErrCodeSchedulePatternInvalid, "message schedules pattern is invalid")
	// ErrScheduleRollupInvalid rejects a rollup other than MsgRollupSubject.
	ErrScheduleRollupInvalid = newServerError(400, JSErrCodeScheduleRollupInvalid, "message schedules invalid rollup")
	// ErrScheduleSourceInvalid rejects the subject given to WithScheduleSource.
	ErrScheduleSourceInvalid = newServerError(400, JSErrCodeScheduleSourceInvalid, "message schedules source is invalid")
	// ErrScheduleTargetInvalid rejects a target that is absent, or is not another
	// literal subject of the same stream.
	ErrScheduleTargetInvalid = newServerError(400, JSErrCodeScheduleTargetInvalid, "message schedules target is invalid")
	// ErrScheduleTTLInvalid rejects a malformed ScheduleTTLHeader.
	ErrScheduleTTLInvalid = newServerError(400, JSErrCodeScheduleTTLInvalid, "message schedules invalid per-message TTL")
)

// WithScheduleAt makes the message a schedule: at t, the stream stores a copy
// under the subject of WithScheduleTarget. A past time fires at once. A subject
// holds one schedule, so another publish to it replaces this one.
func WithScheduleAt(t time.Time) PublishOpt {
	return func(c *publishConfig) error {
		if t.IsZero() {
			return newOptionError("WithScheduleAt: t must not be the zero time")
		}
		return c.setHeader(ScheduleHeader, scheduleAtPrefix+t.UTC().Format(time.RFC3339Nano))
	}
}

// WithScheduleEvery is WithScheduleAt for a copy at every interval, which is at
// least a second.
func WithScheduleEvery(interval time.Duration) PublishOpt {
	return func(c *publishConfig) error {
		if interval < time.Second {
			return fmt.Errorf("%w: %w", newOptionError("WithScheduleEvery: interval must be at least 1s, got %v", interval), ErrSchedulePatternInvalid)
		}
		return c.setHeader(ScheduleHeader, "@every "+interval.String())
	}
}

// WithScheduleCron is WithScheduleAt for a copy at each time that matches
// expression: six cron fields with the seconds first, or a constant such as
// ScheduleDaily.
func WithScheduleCron(expression string) PublishOpt {
	return func(c *publishConfig) error {
		if expression == "" {
			return newOptionError("WithScheduleCron: expression must not be empty")
		}
		return c.setHeader(ScheduleHeader, expression)
	}
}

// WithScheduleTimeZone interprets WithScheduleCron in an IANA time zone, such
// as "Europe/Lisbon". The default is UTC.
func WithScheduleTimeZone(zone string) PublishOpt {
	return func(c *publishConfig) error { return c.setHeader(ScheduleTimeZoneHeader, zone) }
}

// WithScheduleTarget sets the subject of a schedule's copies, and is required.
// It must be another literal subject of the same stream.
func WithScheduleTarget(subject string) PublishOpt {
	return func(c *publishConfig) error {
		return c.setSubjectHeader(ScheduleTargetHeader, subject, ErrScheduleTargetInvalid)
	}
}

// WithScheduleSource makes a schedule copy the latest message of subject, if
// there is one, instead of its own data.
func WithScheduleSource(subject string) PublishOpt {
	return func(c *publishConfig) error {
		return c.setSubjectHeader(ScheduleSourceHeader, subject, ErrScheduleSourceInvalid)
	}
}

// WithScheduleTTL is WithMsgTTL for a schedule's copies.
func WithScheduleTTL(ttl time.Duration) PublishOpt {
	return func(c *publishConfig) error { return c.setTTLHeader(ScheduleTTLHeader, ttl) }
}

// WithScheduleTTLNever exempts a schedule's copies from the stream's MaxAge. The
// stream needs AllowMsgTTL.
func WithScheduleTTLNever() PublishOpt {
	return func(c *publishConfig) error { return c.setHeader(ScheduleTTLHeader, "never") }
}

// WithScheduleRollup makes each copy replace the target subject's earlier messages.
func WithScheduleRollup() PublishOpt {
	return func(c *publishConfig) error { return c.setHeader(ScheduleRollupHeader, MsgRollupSubject) }
}

// setSubjectHeader rejects a subject that is not literal with the error that the server would return.
func (c *publishConfig) setSubjectHeader(name, subject string, invalid error) error {
	if !wire.ValidLiteral(subject) {
		return fmt.Errorf("%w: %w", newOptionError("%s must be a subject without wildcards, got %q", name, subject), invalid)
	}
	return c.setHeader(name, subject)
}

// checkSchedule rejects schedule options without a schedule, since the server
// would store the message as an ordinary one.
func (c *publishConfig) checkSchedule() error {
	if c.header[ScheduleHeader] != nil {
		return nil
	}
	for _, name := range [...]string{ScheduleTargetHeader, ScheduleSourceHeader, ScheduleTTLHeader, ScheduleTimeZoneHeader, ScheduleRollupHeader} {
		if c.header[name] != nil {
			return newOptionError("%s needs WithScheduleAt, WithScheduleEvery or WithScheduleCron", name)
		}
	}
	return nil
}
