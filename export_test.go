package nats

// CountUnconfirmed returns the number of publishes that no server has confirmed.
func CountUnconfirmed(nc *Conn) int { return nc.core.UnconfirmedCount() }

// CountWaitingRequests returns the number of requests that wait for a reply.
func CountWaitingRequests(nc *Conn) int { return nc.core.RequestCount() }

// IsMigrating reports whether a migration has subscriptions on two servers.
func IsMigrating(nc *Conn) bool { return nc.core.IsMigrating() }
