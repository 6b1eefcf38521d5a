// Package jetstream is durable messaging on a NATS connection: streams store
// messages, consumers deliver them until they are acknowledged, and key-value
// buckets and object stores are built from both.
//
// Its names are those of github.com/nats-io/nats.go/jetstream. Start with [New].
//
// Everything here is safe for concurrent use. A call whose context has no
// deadline gets the one set by [WithDefaultTimeout]. A feature that needs a
// newer server fails with [ErrServerTooOld].
package jetstream
