package core

import "github.com/mayfly-go/nats/internal/wire"

// Receiver is the destination of a subscription's messages. Its methods run on
// a read loop, never concurrently with those of another Receiver of the same
// Conn. They must not block or run user code.
type Receiver interface {
	// Receive gets a message, whose bytes are valid only during the call unless f.Owned.
	Receive(f *wire.Frame)
	// HandleRejection means that the server rejected the subscription, which has
	// been removed. Reporting err is left to the Receiver.
	HandleRejection(err error)
}

// Subscription is interest in a subject, which is restored on each server
// connection. It is safe for concurrent use. Until it is registered, only Drain
// is invalid, and the other methods do nothing.
type Subscription struct {
	// These are read-only once it is registered.
	registry       *registry
	receiver       Receiver
	subject, queue string
	sid            uint64

	receivedCount int64 // guarded by dispatcher.mu

	// registry.mu guards the rest.
	isActive  bool  // the server should have it
	maxMsgs   int   // from SetMaxMsgs; zero for no limit
	baseCount int64 // at most receivedCount as of the current server's SUB
}

// Subscribe passes the messages on subject to r. An empty queue means no queue group.
func (c *Conn) Subscribe(subject, queue string, r Receiver) (*Subscription, error) {
	s := new(Subscription)
	if err := c.Register(s, subject, queue, r); err != nil {
		return nil, err
	}
	return s, nil
}

// Register is Subscribe into a zero s, which r can therefore use from its first call.
func (c *Conn) Register(s *Subscription, subject, queue string, r Receiver) error {
	return c.subs.add(s, subject, queue, r)
}

// SubscriptionCount is the number of subscriptions that have not been removed.
func (c *Conn) SubscriptionCount() int { return c.subs.count() }

// AfterLastMessage calls done once no more messages can arrive for the
// subscriptions that are deactivated so far. Done may run on any goroutine,
// including the caller's, and must not block.
func (c *Conn) AfterLastMessage(done func()) { c.subs.afterLastMessage(done) }

// Deactivate sends UNSUB. Messages that are in transit are still received.
func (s *Subscription) Deactivate() {
	if s.registry != nil {
		s.registry.deactivate(s)
	}
}

// Unsubscribe sends UNSUB and removes s. The current socket read may still pass
// messages to its Receiver.
func (s *Subscription) Unsubscribe() {
	if s.registry != nil {
		s.registry.remove(s)
	}
}

// Drain sends UNSUB. After the last message has arrived, it removes s and calls
// done, as AfterLastMessage does.
func (s *Subscription) Drain(done func()) {
	s.Deactivate()
	s.registry.afterLastMessage(func() {
		s.Unsubscribe()
		done()
	})
}

// SetMaxMsgs asks servers to end s after total messages, counted from its first.
// The Receiver must enforce the limit too.
func (s *Subscription) SetMaxMsgs(total int) {
	if s.registry != nil {
		s.registry.setMaxMsgs(s, total)
	}
}

// toWire describes s to the current server. It needs registry.mu.
func (s *Subscription) toWire() wire.Sub {
	sub := wire.Sub{Subject: s.subject, Queue: s.queue, SID: s.sid}
	// A count that the protocol cannot carry is enforced by the Receiver alone.
	if remaining := int64(s.maxMsgs) - s.baseCount; remaining > 0 && remaining <= wire.MaxCount {
		sub.Max = int(remaining)
	}
	return sub
}

// canOverlap reports whether s may be on two servers at once. A queue member with
// a limit may not: it would take messages beyond the limit from its group. It
// needs registry.mu.
func (s *Subscription) canOverlap() bool { return s.queue == "" || s.maxMsgs == 0 }
