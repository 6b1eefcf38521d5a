package micro

import "cmp"

// Group is a subject prefix and a queue group that endpoints share. It is safe
// for concurrent use.
type Group interface {
	// AddGroup returns a nested group, whose prefix is this group's followed by
	// name. An empty name adds nothing to the prefix.
	AddGroup(name string, opts ...GroupOpt) Group
	// AddEndpoint subscribes handler to the group's prefix followed by name,
	// which consists of ASCII letters, digits, "-" and "_". Like any subscription
	// it reaches the server asynchronously; [nats.Conn.Flush] waits for that.
	AddEndpoint(name string, handler Handler, opts ...EndpointOpt) error
}

// A group is immutable.
type group struct {
	service    *service
	prefix     string // empty, or ends with "."
	queueGroup string // empty if disabled
}

func (g group) AddGroup(name string, opts ...GroupOpt) Group {
	var o groupOptions
	for _, opt := range opts {
		opt(&o)
	}
	if name != "" {
		g.prefix += name + "."
	}
	g.queueGroup = resolveQueueGroup(g.queueGroup, o.queueGroup, o.queueGroupDisabled)
	return g
}

func (g group) AddEndpoint(name string, handler Handler, opts ...EndpointOpt) error {
	o := endpointOptions{EndpointConfig: EndpointConfig{Handler: handler}}
	for _, opt := range opts {
		if err := opt(&o); err != nil {
			return err
		}
	}
	return g.addEndpoint(name, o)
}

func (g group) addEndpoint(name string, o endpointOptions) error {
	if err := validateName("endpoint name", name); err != nil {
		return err
	}
	if o.Handler == nil {
		return newValidationError("endpoint %q: handler is nil", name)
	}
	o.Subject = g.prefix + cmp.Or(o.Subject, name)
	o.QueueGroup = resolveQueueGroup(g.queueGroup, o.QueueGroup, o.QueueGroupDisabled)
	o.QueueGroupDisabled = o.QueueGroup == ""
	return g.service.startEndpoint(Endpoint{EndpointConfig: o.EndpointConfig, Name: name}, o.handleOptions)
}

// resolveQueueGroup returns the queue group in force, or "" for none.
func resolveQueueGroup(inherited, own string, disabled bool) string {
	if disabled {
		return ""
	}
	return cmp.Or(own, inherited)
}
