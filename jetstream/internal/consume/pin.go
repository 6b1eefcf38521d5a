package consume

import (
	"bytes"
	"time"

	"github.com/mayfly-go/nats/internal/timers"
)

// PinHeader is the header in which a pinning consumer sends the pin ID.
const PinHeader = "Nats-Pin-Id"

// pinState is when a source last renewed its pin, which only a pull does.
type pinState struct {
	renewedAt time.Time
	timer     *time.Timer
}

// notePin stores the pin ID of d. It returns the number of bytes that the server
// added for it, after it counted d against the pull.
func (s *pullSource) notePin(d *Delivery) (addedSize int) {
	if d.header == nil {
		return 0
	}
	const prefix, emptyBlock = "\r\n" + PinHeader + ": ", "NATS/1.0\r\n\r\n"
	_, value, found := bytes.CutLast(d.header.block, []byte(prefix))
	if !found {
		return 0
	}
	value, _, _ = bytes.Cut(value, []byte("\r\n"))
	if pinID := &s.reader.consumer.pinID; pinID.Load() == nil || *pinID.Load() != string(value) {
		pinID.Store(new(string(value)))
	}
	if addedSize = len(prefix) + len(value); addedSize+len(emptyBlock) == len(d.header.block) {
		return len(d.header.block)
	}
	return addedSize
}

// usePin returns the pin ID for a pull that is about to be sent, or "".
func (s *pullSource) usePin() string {
	r := s.reader
	if r.settings.PinTimeout == 0 {
		return ""
	}
	s.pin.renewedAt = time.Now()
	if r.config.Batch == nil {
		timers.Rearm(&s.pin.timer, r.settings.PinTimeout/3, r.onAdvance)
	}
	if pinID := r.consumer.pinID.Load(); pinID != nil {
		return *pinID
	}
	return ""
}

// renewPin keeps the pin while the prefetch is full, with a pull that no message
// fits in. Its ID is zero, so its status is ignored.
func (s *pullSource) renewPin() {
	r := s.reader
	if r.settings.PinTimeout == 0 || time.Since(s.pin.renewedAt) < r.settings.PinTimeout/3 ||
		r.consumer.pinID.Load() == nil || r.inboxes.current == nil || r.settings.IsLastPerSubject && !s.hasCaughtUp {
		return
	}
	_ = s.send(&pullRequest{Batch: 1, MaxBytes: 1, NoWait: true}, 0) // If it fails, the pin expires.
}
