package writer

import (
	"time"

	"github.com/mayfly-go/nats/internal/timers"
	"github.com/mayfly-go/nats/internal/wire"
)

const (
	// maxLingerTime is the longest that a publish with PublishOptions.Linger waits to share a write.
	maxLingerTime = 5 * time.Millisecond
	// minDirectLingerBytes is how many lingering bytes justify a publisher's own system call.
	minDirectLingerBytes = 4 << 10
)

// getMaxLingerBytes is well below the blocking limit, so that no publisher
// blocks behind lingering frames.
func (w *Writer) getMaxLingerBytes() int { return w.getBlockingLimit() / 8 }

// getLingerChunkSize returns the chunk size at which lingering frames take one write.
func (w *Writer) getLingerChunkSize() int {
	return min(w.getMaxLingerBytes(), w.config.PingSpacingBytes) - len(wire.Ping)
}

// tryLinger reports whether the newest frame, of size bytes, is left for a later
// write. After maxLingerTime without a write it is not, since none is likely to follow.
func (w *Writer) tryLinger(size int) bool {
	if w.lingerBytes == 0 {
		if !w.isWriting && w.getIdleTime() >= maxLingerTime {
			return false
		}
		timers.Rearm(&w.lingerTimer, maxLingerTime, w.onLingerTimer)
	}
	if w.lingerBytes += size; w.lingerBytes >= w.getMaxLingerBytes() {
		w.lingerBytes = 0
	}
	return w.lingerBytes > 0
}

func (w *Writer) onLingerTimer() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lingerBytes = 0
	w.wakeWriteLoop()
}
