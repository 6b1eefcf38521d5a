package writer

import (
	"runtime"
	"time"

	"github.com/mayfly-go/nats/internal/wire"
)

const (
	// minZeroCopySize is the payload size from which a system call of its own
	// costs less than a copy into the buffer.
	minZeroCopySize = 64 << 10
	// After idleThreshold without a write, a publish is unlikely to be part of a batch.
	idleThreshold = 100 * time.Microsecond
	// The write loop yields at most maxYields times for a batch below minFullBatchBytes.
	maxYields         = 3
	minFullBatchBytes = 64 << 10
	// busyYieldDuration is how long it yields each time if publishes kept arriving
	// during its last write. It is about the cost of one more system call.
	busyYieldDuration = 8 * time.Microsecond
)

// ExpectSingleMsg hints that the next publish replies to a message that arrived
// alone, and so will not be part of a batch either.
func (w *Writer) ExpectSingleMsg(isSingle bool) {
	if w.expectSingleMsg.Load() != isSingle {
		w.expectSingleMsg.Store(isSingle)
	}
}

// isWriteDue reports whether there is a transport, and a frame for it that is
// neither delayed nor lingering.
func (w *Writer) isWriteDue() bool {
	return w.transport != nil && w.head != nil && !w.head.isDelayed && (w.lingerBytes == 0 || w.unsentBytes > w.lingerBytes)
}

func (w *Writer) canWriteDirectly() bool {
	return !w.isWriting && w.transport != nil && w.transport.CanTryWrite() && (w.head == nil || !w.head.isDelayed)
}

// startWrite takes the free write token for a new publish. If that is likely to
// be a single message, or follows minDirectLingerBytes, the caller writes it,
// which saves waking the write loop.
func (w *Writer) startWrite() {
	if !w.canWriteDirectly() || !w.isSingleMsg() && w.lingerBytes < minDirectLingerBytes {
		w.wakeWriteLoop()
		return
	}
	c, transport := w.beginWrite()
	w.mu.Unlock()
	n := transport.TryWrite(c.frames[c.sentBytes:], nil, nil)
	w.mu.Lock()
	c.sentBytes += n
	w.endDirectWrite(c.sentBytes == len(c.frames))
}

// isSingleMsg reports whether the newest publish replies to a single message, or
// follows an idle period as the one before it did. The first of a burst does neither.
func (w *Writer) isSingleMsg() bool {
	if w.expectSingleMsg.Swap(false) {
		return true
	}
	if w.getIdleTime() < idleThreshold {
		return false
	}
	previous := w.lastIdleIndex
	w.lastIdleIndex = w.stats.Msgs
	return previous == w.stats.Msgs-1
}

// writeZeroCopyAndUnlock writes a large payload from the caller's memory, and
// copies it only if the socket does not take it all.
func (w *Writer) writeZeroCopyAndUnlock(p *wire.Pub, header []byte) {
	c := w.appendChunk(p.MaxLen(header) - len(p.Data))
	w.commitFrames(c, p.AppendHead(c.frames, header))
	w.queuedCount++
	bodySize := len(p.Data) + len(crlf)
	w.unsentBytes += bodySize
	w.bytesSincePing += bodySize
	_, transport := w.beginWrite()
	w.mu.Unlock()

	var copied *chunk
	if n, size := transport.TryWrite(c.frames, p.Data, crlf), len(c.frames)+bodySize; n < size {
		copied = newChunk(size)
		copied.frames = append(append(append(copied.frames, c.frames...), p.Data...), crlf...)
		copied.sentBytes, copied.serial = n, c.serial
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	if copied == nil {
		w.unsentBytes -= bodySize
	} else {
		copied.next, w.head = c.next, copied
		if w.tail == c {
			w.tail = copied
		}
		c.release()
	}
	w.endDirectWrite(copied == nil)
}

var crlf = []byte(wire.CRLF)

// beginWrite takes the write token. It returns the oldest chunk, which nobody
// else modifies until the token is released, and the transport to write it to.
func (w *Writer) beginWrite() (*chunk, Transport) {
	w.isWriting, w.lingerBytes = true, 0
	if w.head == w.openChunk {
		w.sealChunk()
	}
	if w.recalled.count() > 0 { // That implies earlier chunks, so this is not a zero-copy write.
		w.removeRecalled(w.head)
	}
	return w.head, w.transport
}

func (w *Writer) endDirectWrite(isComplete bool) {
	if isComplete {
		w.removeHead()
	}
	w.releaseWriteToken()
	w.wakeWriteLoop()
}

// wakeWriteLoop passes the write token to the write loop, if it is free and a write is due.
func (w *Writer) wakeWriteLoop() {
	if !w.isWriting && w.isWriteDue() {
		w.isWriting = true
		w.writeToken <- struct{}{}
	}
}

// runWriteLoop flushes chunks for as long as there are any, so load creates
// batches and a single frame leaves at once.
func (w *Writer) runWriteLoop() {
	for range w.writeToken {
		w.mu.Lock()
		for w.yieldToPublishers(0); w.isWriteDue(); w.yieldToPublishers(busyYieldDuration) {
			c, transport := w.beginWrite()
			w.mu.Unlock()
			err := c.flush(transport)
			w.mu.Lock()
			if err != nil {
				w.transport = nil // The transport reports its own failure.
			} else {
				w.removeHead()
			}
		}
		w.releaseWriteToken()
		w.mu.Unlock()
	}
}

// yieldToPublishers lets runnable goroutines add to a small batch first. Woken by
// the first publisher, the write loop would otherwise run ahead of all the rest.
func (w *Writer) yieldToPublishers(duration time.Duration) {
	for yields, before := 0, w.lingerBytes; yields < maxYields && w.unsentBytes > before && w.unsentBytes < minFullBatchBytes; yields++ {
		before = w.unsentBytes
		w.mu.Unlock()
		yieldFor(duration)
		w.mu.Lock()
	}
}

// yieldFor yields at least once. It limits the count as well as the time, because
// the clock of a testing/synctest bubble does not advance while a goroutine runs.
func yieldFor(duration time.Duration) {
	const maxCount = 1000
	start := time.Now()
	for range maxCount {
		if runtime.Gosched(); time.Since(start) >= duration {
			return
		}
	}
}

// removeHead releases the oldest chunk, which is completely written.
func (w *Writer) removeHead() {
	c := w.head
	if w.head = c.next; w.head == nil {
		w.tail = nil
	}
	if c.isLast {
		w.transport = nil
	}
	w.unsentBytes -= len(c.frames)
	w.recalled.expire(c.serial)
	c.release()
	w.wakePublisher()
	w.scheduleConfirm()
}

func (w *Writer) releaseWriteToken() {
	w.isWriting = false
	w.lastWriteAt = time.Since(w.epoch)
	w.tokenReleased.Broadcast()
}

func (w *Writer) getIdleTime() time.Duration { return time.Since(w.epoch) - w.lastWriteAt }
