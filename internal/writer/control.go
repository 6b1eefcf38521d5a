package writer

import "github.com/mayfly-go/nats/internal/wire"

// Control frames keep their order among the publishes and never wait for buffer
// space. They concern one transport, so without one they are not queued at all.

// controlOverhead bounds the size of a SUB and an UNSUB frame, less subject and queue.
const controlOverhead = 96

// Subscribe queues a SUB. A PING follows it, so that OldestUnconfirmedSub can
// identify the SUB that an error refers to.
func (w *Writer) Subscribe(sub wire.Sub) {
	w.queueControlFrames(func() { w.appendSub(sub) })
}

// Unsubscribe queues an UNSUB, which takes effect at once if maxMsgs is zero.
func (w *Writer) Unsubscribe(sid uint64, maxMsgs int) {
	w.queueControlFrames(func() { w.appendUnsub(sid, maxMsgs) })
}

// SendPong queues a PONG.
func (w *Writer) SendPong() {
	w.queueControlFrames(func() { w.appendFrame(wire.Pong) })
}

// SendKeepalive queues a PING that nobody waits for.
func (w *Writer) SendKeepalive() {
	w.queueControlFrames(func() { w.appendPing(ping{}) })
}

func (w *Writer) queueControlFrames(appendFrames func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.isAttached {
		appendFrames()
		w.wakeWriteLoop()
	}
}

func (w *Writer) appendSub(sub wire.Sub) {
	c := w.reserveSpace(len(sub.Subject) + len(sub.Queue) + controlOverhead + len(wire.Ping))
	w.commitFrames(c, sub.Append(c.frames))
	w.appendPing(ping{sid: sub.SID})
}

func (w *Writer) appendUnsub(sid uint64, maxMsgs int) {
	c := w.reserveSpace(controlOverhead)
	w.commitFrames(c, wire.AppendUnsub(c.frames, sid, maxMsgs))
}

func (w *Writer) appendFrame(frame string) {
	c := w.reserveSpace(len(frame))
	w.commitFrames(c, append(c.frames, frame...))
}
