package micro

import (
	"maps"

	"github.com/mayfly-go/nats"
)

// EndpointOpt is an option of [Group.AddEndpoint].
type EndpointOpt func(*endpointOptions) error

type endpointOptions struct {
	EndpointConfig
	handleOptions []nats.HandleOption
}

// WithEndpointSubject sets the endpoint's subject within its group, instead of
// the endpoint's name. It may contain wildcards.
func WithEndpointSubject(subject string) EndpointOpt {
	return func(o *endpointOptions) error {
		o.Subject = subject
		return nil
	}
}

// WithEndpointMetadata replaces the endpoint's metadata with a copy of metadata.
func WithEndpointMetadata(metadata map[string]string) EndpointOpt {
	return func(o *endpointOptions) error {
		o.Metadata = maps.Clone(metadata)
		return nil
	}
}

// WithEndpointMetadataKey sets one entry of the endpoint's metadata.
func WithEndpointMetadataKey(key, value string) EndpointOpt {
	return func(o *endpointOptions) error {
		if o.Metadata == nil {
			o.Metadata = map[string]string{}
		}
		o.Metadata[key] = value
		return nil
	}
}

// WithEndpointQueueGroup overrides the queue group that the endpoint inherits.
func WithEndpointQueueGroup(queueGroup string) EndpointOpt {
	return func(o *endpointOptions) error {
		o.QueueGroup = queueGroup
		return nil
	}
}

// WithEndpointQueueGroupDisabled makes every instance receive each of the
// endpoint's requests.
func WithEndpointQueueGroupDisabled() EndpointOpt {
	return func(o *endpointOptions) error {
		o.QueueGroupDisabled = true
		return nil
	}
}

// WithEndpointPendingLimits limits the requests, and their bytes, that wait for a
// handler. Further requests get error 503. A negative limit is none, and zero is
// invalid.
func WithEndpointPendingLimits(msgLimit, bytesLimit int) EndpointOpt {
	return WithEndpointHandleOptions(nats.Limits(msgLimit, bytesLimit))
}

// WithEndpointHandleOptions passes opts, such as [nats.Workers], [nats.OrderBy]
// and [nats.Limits], to the endpoint's subscription. Without [nats.Workers] an
// endpoint handles one request at a time.
//
// The service sets [nats.Queue], [nats.OnDrop], [nats.OnError] and
// [nats.RecordArrival] itself, so they are invalid here.
func WithEndpointHandleOptions(opts ...nats.HandleOption) EndpointOpt {
	return func(o *endpointOptions) error {
		o.handleOptions = append(o.handleOptions, opts...)
		return nil
	}
}

// GroupOpt is an option of [Group.AddGroup].
type GroupOpt func(*groupOptions)

type groupOptions struct {
	queueGroup         string
	queueGroupDisabled bool
}

// WithGroupQueueGroup overrides the queue group that the group inherits.
func WithGroupQueueGroup(queueGroup string) GroupOpt {
	return func(o *groupOptions) { o.queueGroup = queueGroup }
}

// WithGroupQueueGroupDisabled makes every instance receive each request of the
// group, except where a nested group or an endpoint sets a queue group.
func WithGroupQueueGroupDisabled() GroupOpt {
	return func(o *groupOptions) { o.queueGroupDisabled = true }
}
