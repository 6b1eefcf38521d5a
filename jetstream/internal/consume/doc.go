// Package consume reads JetStream consumers. One type, [Reader], serves every way
// of reading:
//
//	source (pull.go, push.go) -> inbox -> queue -> workers, Next or a Batch
//
// A source asks the server for as much as the prefetch window (window.go) and the
// connection's byte budget allow. The ack tracker (tracker.go) extends the ack
// deadlines of what the reader holds. Recovery (recovery.go) restarts the source
// after a fault. A [Consumer] holds what outlives a reader: the position of an
// ordered consumer (cursor.go) and the acks that AckAll makes unsafe (ack_all.go).
//
// # Locking
//
// Reader.mu guards a reader and all its parts. Exported methods, and methods whose
// names start with "on", acquire it; the others need it held. Each change of state
// ends with a call of Reader.advance. No user code runs under the lock. The locks
// of Cursor and ackAllGuard are acquired after it.
package consume
