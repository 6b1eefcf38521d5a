package jetstream

import (
	"fmt"
	"slices"
)

// Errors for a stream that a server older than 2.10 created without a setting.
// The returned error also matches ErrServerTooOld.
var (
	// ErrStreamSubjectTransformNotSupported means that SubjectTransform was ignored.
	ErrStreamSubjectTransformNotSupported = newClientError("stream subject transformation not supported by nats-server")
	// ErrStreamSourceNotSupported means that Sources was ignored.
	ErrStreamSourceNotSupported = newClientError("stream sourcing is not supported by nats-server")
	// ErrStreamSourceSubjectTransformNotSupported means that a source's one
	// element of SubjectTransforms was ignored.
	ErrStreamSourceSubjectTransformNotSupported = newClientError("stream subject transformation not supported by nats-server")
	// ErrStreamSourceMultipleFilterSubjectsNotSupported means that a source's
	// several SubjectTransforms were ignored.
	ErrStreamSourceMultipleFilterSubjectsNotSupported = newClientError("stream sourcing with multiple subject filters not supported by nats-server")
)

// getRequiredAPILevel returns the highest level that c needs, and the setting that needs it.
func (c *StreamConfig) getRequiredAPILevel() (level apiLevel, setting string) {
	switch {
	case c.AllowBatchPublish:
		return apiLevel214, "AllowBatchPublish"
	case slices.ContainsFunc(c.getOrigins(), func(s *StreamSource) bool { return s.Consumer != nil }):
		return apiLevel214, "StreamSource.Consumer"
	case c.AllowAtomicPublish:
		return apiLevel212, "AllowAtomicPublish"
	case c.AllowMsgCounter:
		return apiLevel212, "AllowMsgCounter"
	case c.AllowMsgSchedules:
		return apiLevel212, "AllowMsgSchedules"
	case c.PersistMode != DefaultPersistMode:
		return apiLevel212, "PersistMode"
	case c.AllowMsgTTL:
		return apiLevel211, "AllowMsgTTL"
	case c.SubjectDeleteMarkerTTL != 0:
		return apiLevel211, "SubjectDeleteMarkerTTL"
	}
	return 0, ""
}

// getOrigins returns the sources and the mirror.
func (c *StreamConfig) getOrigins() []*StreamSource {
	if c.Mirror == nil {
		return c.Sources
	}
	return append(slices.Clip(c.Sources), c.Mirror)
}

func (c *StreamConfig) countSourceTransforms() (count int) {
	for _, source := range c.getOrigins() {
		if source != nil {
			count += len(source.SubjectTransforms)
		}
	}
	return count
}

// checkApplied returns an error if the server that responded to c with applied
// has ignored a setting. Only the response can show that for a mixed cluster, or
// for a user who may not request account info.
func (c *StreamConfig) checkApplied(applied *StreamConfig) error {
	var ignored error
	switch transformCount := c.countSourceTransforms(); {
	case c.SubjectTransform != nil && *c.SubjectTransform != (SubjectTransformConfig{}) && applied.SubjectTransform == nil:
		ignored = ErrStreamSubjectTransformNotSupported
	case len(c.Sources) > 0 && len(applied.Sources) == 0:
		ignored = ErrStreamSourceNotSupported
	case transformCount == 0 || applied.countSourceTransforms() > 0:
		return parseAPILevel(applied.Metadata).require(c.getRequiredAPILevel())
	case transformCount == 1:
		ignored = ErrStreamSourceSubjectTransformNotSupported
	default:
		ignored = ErrStreamSourceMultipleFilterSubjectsNotSupported
	}
	return fmt.Errorf("%w: nats-server 2.10 or later is required: %w", ErrServerTooOld, ignored)
}
