package nats

// ConnHandler is notified of an event in a connection's lifecycle.
//
// A connection's callbacks run one at a time, in order, and may call any of its
// methods. When over a thousand are queued, repeats are merged.
type ConnHandler func(*Conn)

// ConnErrHandler is a [ConnHandler] for an event that has a cause.
type ConnErrHandler func(*Conn, error)

// ErrHandler is notified of an error that no call could return. The subscription
// is nil unless the error concerns one. It runs as a [ConnHandler] does.
type ErrHandler func(*Conn, *Subscription, error)

// ErrorHandler receives slow consumers, lost publishes, the server's denials,
// and handlers' errors and panics. Without one they are logged.
func ErrorHandler(h ErrHandler) Option { return newOption(func(o *Options) { o.AsyncErrorCB = h }) }

// ConnectHandler is called after the first successful connect.
func ConnectHandler(h ConnHandler) Option { return newOption(func(o *Options) { o.ConnectedCB = h }) }

// DisconnectErrHandler is called when a server connection ends. The error is nil
// if the client ended it: by closing, by ForceReconnect, or in a lame duck migration.
func DisconnectErrHandler(h ConnErrHandler) Option {
	return newOption(func(o *Options) { o.DisconnectedErrCB = h })
}

// ReconnectErrHandler is called for each failed attempt to reconnect.
func ReconnectErrHandler(h ConnErrHandler) Option {
	return newOption(func(o *Options) { o.ReconnectErrCB = h })
}

// ReconnectHandler is called after each successful reconnect.
func ReconnectHandler(h ConnHandler) Option {
	return newOption(func(o *Options) { o.ReconnectedCB = h })
}

// DiscoveredServersHandler is called when a server joins the cluster.
func DiscoveredServersHandler(h ConnHandler) Option {
	return newOption(func(o *Options) { o.DiscoveredServersCB = h })
}

// LameDuckModeHandler is called when the server announces that it will shut down.
// The connection has by then started to migrate to another server.
func LameDuckModeHandler(h ConnHandler) Option {
	return newOption(func(o *Options) { o.LameDuckModeHandler = h })
}

// ClosedHandler is called once, after every other connection callback, when the
// connection has ended.
func ClosedHandler(h ConnHandler) Option { return newOption(func(o *Options) { o.ClosedCB = h }) }

// NoCallbacksAfterClientClose starts no connection callback once the application
// has called [Conn.Close].
func NoCallbacksAfterClientClose() Option {
	return newOption(func(o *Options) { o.NoCallbacksAfterClientClose = true })
}

// SetErrorHandler replaces the [ErrorHandler].
func (nc *Conn) SetErrorHandler(h ErrHandler) {
	nc.events.updateCallbacks(func(c *callbacks) { c.onError = h })
}

// ErrorHandler returns the current [ErrorHandler].
func (nc *Conn) ErrorHandler() ErrHandler { return nc.events.getCallbacks().onError }

// SetDisconnectErrHandler replaces the [DisconnectErrHandler].
func (nc *Conn) SetDisconnectErrHandler(h ConnErrHandler) {
	nc.events.updateCallbacks(func(c *callbacks) { c.onDisconnect = h })
}

// DisconnectErrHandler returns the current [DisconnectErrHandler].
func (nc *Conn) DisconnectErrHandler() ConnErrHandler { return nc.events.getCallbacks().onDisconnect }

// SetReconnectHandler replaces the [ReconnectHandler].
func (nc *Conn) SetReconnectHandler(h ConnHandler) {
	nc.events.updateCallbacks(func(c *callbacks) { c.onReconnect = h })
}

// ReconnectHandler returns the current [ReconnectHandler].
func (nc *Conn) ReconnectHandler() ConnHandler { return nc.events.getCallbacks().onReconnect }

// SetDiscoveredServersHandler replaces the [DiscoveredServersHandler].
func (nc *Conn) SetDiscoveredServersHandler(h ConnHandler) {
	nc.events.updateCallbacks(func(c *callbacks) { c.onDiscovered = h })
}

// DiscoveredServersHandler returns the current [DiscoveredServersHandler].
func (nc *Conn) DiscoveredServersHandler() ConnHandler { return nc.events.getCallbacks().onDiscovered }

// SetClosedHandler replaces the [ClosedHandler].
func (nc *Conn) SetClosedHandler(h ConnHandler) {
	nc.events.updateCallbacks(func(c *callbacks) { c.onClosed = h })
}

// ClosedHandler returns the current [ClosedHandler].
func (nc *Conn) ClosedHandler() ConnHandler { return nc.events.getCallbacks().onClosed }
