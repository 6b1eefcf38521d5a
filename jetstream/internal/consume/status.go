package consume

import (
	"strconv"
	"strings"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/wire"
)

// status is a message from a consumer that is not a delivery. It borrows frame.
type status struct {
	code   int
	frame  *wire.Frame
	header nats.Header // nil until getHeader
}

// statusKind is what a status means for a pull. All but alive end the pull.
type statusKind uint8

const (
	alive       statusKind = iota // it is waiting, with nothing to deliver
	exhausted                     // it has expired, or found no message
	tooLarge                      // the next message exceeds its remaining bytes
	unpinned                      // its pin ID is no longer valid
	interrupted                   // its leader or its server is gone
	unanswered                    // no consumer received it
	overLimit                     // it was rejected at this time or size
	deleted                       // its consumer is gone
	invalid                       // it will always be rejected
)

func (s *status) getHeader(name string) string {
	if s.header == nil {
		s.header, _ = nats.DecodeHeadersMsg(s.frame.Header) // Without headers, the code still applies.
	}
	return s.header.Get(name)
}

// getDeliveryCount returns the consumer sequence that a heartbeat reports.
func (s *status) getDeliveryCount() uint64 {
	count, _ := strconv.ParseUint(s.getHeader("Nats-Last-Consumer"), 10, 64)
	return count
}

// hasFewerPending reports whether s says that its pull had fewer than msgCount
// messages left, which means that deliveries were lost.
func (s *status) hasFewerPending(msgCount int) bool {
	pendingCount, err := strconv.Atoi(s.getHeader("Nats-Pending-Messages"))
	return err == nil && pendingCount < msgCount
}

// classify returns the kind of s, and the error that describes it, if any.
func (s *status) classify() (statusKind, error) {
	description := s.getHeader(wire.DescriptionHeader)
	isConflict := func(prefix string) bool { return s.code == 409 && strings.HasPrefix(description, prefix) }
	switch {
	case s.code == 100:
		return alive, nil
	case description == "Interest Expired":
		return interrupted, nil
	case isConflict("Leadership Change"):
		return interrupted, ErrLeadershipChanged
	case isConflict("Server Shutdown"):
		return interrupted, ErrServerShutdown
	case s.code == 404, s.code == 408:
		return exhausted, nil
	case isConflict("Message Size Exceeds"):
		return tooLarge, ErrMaxBytesExceeded
	case isConflict("Batch Completed"): // The client missed some of its deliveries.
		return interrupted, nil
	case s.code == 423:
		return unpinned, ErrPinMismatch
	case s.code == wire.StatusNoResponders:
		return unanswered, nats.ErrNoResponders
	case isConflict("Consumer Deleted"):
		return deleted, ErrConsumerDeleted
	case isConflict("Consumer is push based"):
		return invalid, ErrNotPullConsumer
	}
	err := &RejectedError{Code: s.code, Description: description}
	if err.IsInvalid() {
		return invalid, err
	}
	return overLimit, err
}
