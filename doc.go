// Package nats is Mayfly, a client for the NATS messaging system. It has the
// API of github.com/nats-io/nats.go, and reports the messages that it loses.
//
// [Connect] returns a [Conn], which is safe for concurrent use and reconnects
// automatically.
//
//   - Send with [Conn.Publish], and confirm that the server has it with [Conn.Flush].
//   - Receive with [Conn.Subscribe] and its queue, sync and channel forms, or with
//     [Conn.Handle] for workers, per-key order and overflow policies.
//   - Send requests with [Conn.Request] or [Conn.RequestMany], and reply with [Msg.Respond].
//   - Register an [ErrorHandler] to be notified of loss; without one it is logged.
//   - Stop with [Conn.Drain], which handles pending messages. [Conn.Close] does not.
//
// Core NATS delivers at most once. For messages that must survive, see package
// [github.com/mayfly-go/nats/jetstream].
package nats
