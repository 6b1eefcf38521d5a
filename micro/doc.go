// Package micro runs and calls request-reply services that follow the NATS
// service protocol, so the nats command and other clients can discover them and
// read their statistics.
//
// [AddService] starts a service, and [Group.AddEndpoint] gives it handlers.
// [JSONHandler] and [Call] are the two ends of a typed call: the caller's
// deadline reaches the handler, and a [ServiceError] reaches the caller.
// [Discover] lists the running instances.
//
// Each endpoint is a subscription made by [nats.Conn.Handle], so it takes that
// method's options, runs inside the connection's middleware, and is finished by
// [nats.Conn.Drain].
package micro
