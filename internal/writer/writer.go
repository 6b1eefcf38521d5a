// Package writer buffers a connection's outbound frames. It batches writes,
// blocks publishers when the server reads slowly, keeps unsent publishes for the
// next transport, and tracks which publishes a server has confirmed.
package writer

import (
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mayfly-go/nats/internal/natserr"
	"github.com/mayfly-go/nats/internal/ring"
	"github.com/mayfly-go/nats/internal/timers"
	"github.com/mayfly-go/nats/internal/wire"
)

// Transport is the server connection that a Writer writes to, one call at a time.
type Transport interface {
	// Write blocks until b is written. On failure the count is the most that
	// can have reached the server.
	Write(b []byte) (int, error)
	// TryWrite writes as much of head, then body, then tail as it can without
	// blocking. It writes nothing unless CanTryWrite.
	TryWrite(head, body, tail []byte) int
	CanTryWrite() bool
	// HandshakeDuration is how long the server took to accept the connection.
	HandshakeDuration() time.Duration
}

// Config sizes a Writer.
type Config struct {
	// BufferSize is the size of a buffer at low load. Under load, buffers double up
	// to eight times that, and publishers block once two of those are unsent.
	BufferSize int
	// ReconnectBufSize is the most bytes that are buffered without a transport.
	ReconnectBufSize int
	// PublishTimeout limits how long Publish blocks on a full buffer. Zero disables the limit.
	PublishTimeout time.Duration
	// PingSpacingBytes is roughly the most that is written between two PINGs, so
	// that PONGs show a slow connection to be alive.
	PingSpacingBytes int
}

const (
	maxBufferGrowth  = 8
	maxUnsentBuffers = 2
)

// Writer is safe for concurrent use. It never holds its lock while it writes.
// Instead one goroutine at a time holds the write token: either the write loop,
// or a publisher whose write cannot block.
type Writer struct {
	mu sync.Mutex // guards all fields but the last group

	openChunk     *chunk // tail, while frames may still be appended to it
	unsentBytes   int    // in all chunks
	fastPathLimit int    // below this many unsent bytes, a publish needs no admission check
	maxPayload    int
	queuedCount   uint64 // publishes queued for this transport, written or not
	stats         Stats
	isWriting     bool      // a goroutine holds the write token
	transport     Transport // nil unless writing may continue
	rejectHeaders bool

	head, tail    *chunk
	lastSerial    uint64
	serverID      string // of the attached transport, or else the last one
	reorder       reorderDelay
	recalled      recallSet
	isAttached    bool  // frames that are queued now belong to a transport
	blockWhenFull bool  // a transport is attached or imminent, so a full buffer is not an error
	rejectErr     error // why publishes are no longer accepted
	isClosed      bool
	blockedCount  int           // publishers waiting for buffer space
	lastWriteAt   time.Duration // when the write token was last released, since epoch
	lastIdleIndex uint64        // stats.Msgs at the last publish that followed idleThreshold
	lingerBytes   int           // the part of unsentBytes that needs no write yet
	lingerTimer   *time.Timer
	tokenReleased sync.Cond

	pings              ring.Ring[ping]          // unanswered, oldest first
	detachedWaiters    map[*PingWaiter]struct{} // these wait for the next transport
	pingedCount        uint64                   // queuedCount as of the newest PING
	confirmedCount     uint64                   // queuedCount as of the newest answered PING
	bytesSincePing     int
	confirmTimer       *time.Timer
	isConfirmScheduled bool
	unreportedLoss     Loss // not yet returned by a PingFlush
	totalLoss          Loss

	// These need no lock.
	config          Config
	epoch           time.Time
	writeToken      chan struct{} // passes the token to the write loop
	spaceAvailable  chan struct{} // wakes one blocked publisher, which wakes the next
	contentionSlot  chan struct{} // see lockContended
	expectSingleMsg atomic.Bool
	timers          timers.Pool
}

// Stats counts the publishes that a Writer has accepted.
type Stats struct{ Msgs, Bytes uint64 }

// New returns a Writer with no transport. It starts the write loop, which Close ends.
func New(config Config) *Writer {
	w := &Writer{
		config:         config,
		maxPayload:     wire.MaxCount,
		epoch:          time.Now(),
		writeToken:     make(chan struct{}, 1),
		spaceAvailable: make(chan struct{}, 1),
		contentionSlot: make(chan struct{}, 1),
	}
	w.tokenReleased.L = &w.mu
	go w.runWriteLoop()
	return w
}

// PublishOptions limits how long one publish waits for buffer space, besides
// Config.PublishTimeout, and says whether its write may be deferred.
type PublishOptions struct {
	Done        <-chan struct{}  // causes ErrCanceled
	Timeout     <-chan time.Time // causes natserr.ErrTimeout
	IgnoreLimit bool             // queue the publish even if the buffer is full
	Linger      bool             // more publishes will follow, so it need not be written at once
}

// ErrCanceled means that PublishOptions.Done was closed first.
var ErrCanceled = errors.New("writer: publish canceled")

// Publish queues p with the given header block, and retains neither. Opts may be nil.
func (w *Writer) Publish(p *wire.Pub, header []byte, opts *PublishOptions) error {
	bodySize, size := len(header)+len(p.Data), p.MaxLen(header)
	if !w.mu.TryLock() {
		w.lockContended()
	}
	if w.unsentBytes >= w.fastPathLimit || bodySize > w.maxPayload || w.rejectHeaders {
		if err := w.admit(p, header, opts); err != nil {
			w.mu.Unlock()
			return err
		}
	}
	w.stats.Msgs++
	w.stats.Bytes += uint64(bodySize)
	c, mayLinger := w.openChunk, opts != nil && opts.Linger
	if !c.fits(size) {
		if len(p.Data) >= minZeroCopySize && w.head == nil && w.canWriteDirectly() {
			w.writeZeroCopyAndUnlock(p, header)
			return nil
		}
		if mayLinger {
			size = max(size, w.getLingerChunkSize())
		}
		c = w.appendChunk(size)
	}
	start := len(c.frames)
	w.commitFrames(c, append(append(p.AppendHead(c.frames, header), p.Data...), wire.CRLF...))
	w.queuedCount++
	isLingering := mayLinger && w.tryLinger(len(c.frames)-start)
	if !isLingering && !w.isWriting && w.transport != nil {
		w.startWrite()
	}
	w.mu.Unlock()
	return nil
}

// lockContended lets one publisher at a time compete for the lock. The rest
// sleep, instead of each spinning and taking the lock's cache line from its holder.
func (w *Writer) lockContended() {
	w.contentionSlot <- struct{}{}
	w.mu.Lock()
	<-w.contentionSlot
}

// admit decides whether a publish is accepted, releasing the lock while it waits.
func (w *Writer) admit(p *wire.Pub, header []byte, opts *PublishOptions) error {
	if opts == nil {
		opts = new(PublishOptions)
	}
	var publishTimeout <-chan time.Time
	for {
		switch {
		case w.rejectErr != nil:
			return w.rejectErr
		case len(header)+len(p.Data) > w.maxPayload:
			return natserr.ErrMaxPayload
		case len(header) > 0 && w.rejectHeaders:
			return natserr.ErrHeadersNotSupported
		case !w.blockWhenFull:
			return w.checkReconnectBuffer(p, header)
		case w.unsentBytes < w.getBlockingLimit() || opts.IgnoreLimit:
			return nil
		}
		if publishTimeout == nil && w.config.PublishTimeout > 0 {
			timer := w.timers.Get(w.config.PublishTimeout)
			defer w.timers.Put(timer)
			publishTimeout = timer.C
		}
		if err := w.waitForSpace(opts, publishTimeout); err != nil {
			return err
		}
	}
}

// checkReconnectBuffer returns an error unless p's frame fits while detached.
func (w *Writer) checkReconnectBuffer(p *wire.Pub, header []byte) error {
	if p.MaxLen(header) <= w.config.ReconnectBufSize-w.unsentBytes {
		return nil
	}
	// Compacting copies the whole buffer, so it must free a fair part of it.
	if w.recalled.count() > int(w.queuedCount/16) {
		w.requeuePublishes(w.takeChunks())
	}
	if p.Len(header) > w.config.ReconnectBufSize-w.unsentBytes {
		return natserr.ErrReconnectBufExceeded
	}
	return nil
}

func (w *Writer) waitForSpace(opts *PublishOptions, publishTimeout <-chan time.Time) (err error) {
	w.blockedCount++
	w.mu.Unlock()
	select {
	case <-w.spaceAvailable:
	case <-opts.Done:
		err = ErrCanceled
	case <-opts.Timeout:
		err = natserr.ErrTimeout
	case <-publishTimeout:
		err = natserr.ErrTimeout
	}
	w.mu.Lock()
	w.blockedCount--
	w.wakePublisher()
	return err
}

// wakePublisher wakes a blocked publisher if it would no longer have to wait.
func (w *Writer) wakePublisher() {
	if w.blockedCount > 0 && (w.unsentBytes < w.getBlockingLimit() || !w.blockWhenFull || w.rejectErr != nil) {
		select {
		case w.spaceAvailable <- struct{}{}:
		default:
		}
	}
}

// getBlockingLimit returns how many unsent bytes make a publisher wait.
func (w *Writer) getBlockingLimit() int {
	return maxUnsentBuffers * maxBufferGrowth * w.config.BufferSize
}

// updateAdmission must follow any change to what admit decides.
func (w *Writer) updateAdmission() {
	w.fastPathLimit = math.MinInt
	if w.blockWhenFull && w.rejectErr == nil {
		w.fastPathLimit = w.getBlockingLimit()
	}
	w.wakePublisher()
}

// reserveSpace returns the open chunk, with capacity for size more bytes.
func (w *Writer) reserveSpace(size int) *chunk {
	if w.openChunk.fits(size) {
		return w.openChunk
	}
	return w.appendChunk(size)
}

// appendChunk opens a new chunk with capacity for size bytes.
func (w *Writer) appendChunk(size int) *chunk {
	w.sealChunk()
	defaultSize := w.config.BufferSize
	if w.head != nil {
		defaultSize = min(2*cap(w.tail.frames), maxBufferGrowth*defaultSize)
	}
	c := newChunk(max(min(defaultSize, w.config.PingSpacingBytes), size+len(wire.Ping)))
	w.lastSerial++
	c.serial = w.lastSerial
	if w.head == nil {
		w.head = c
	} else {
		w.tail.next = c
	}
	w.tail, w.openChunk = c, c
	if w.isAttached && w.bytesSincePing >= w.config.PingSpacingBytes {
		w.appendPing(ping{})
	}
	return c
}

// sealChunk closes the open chunk to further frames.
func (w *Writer) sealChunk() {
	if w.openChunk != nil {
		w.bytesSincePing += len(w.openChunk.frames)
		w.openChunk = nil
	}
}

// commitFrames makes frames, which is c.frames modified in place, the content of c.
func (w *Writer) commitFrames(c *chunk, frames []byte) {
	w.unsentBytes += len(frames) - len(c.frames)
	c.frames = c.frames[:len(frames)]
}

// Stats returns the counts of accepted publishes.
func (w *Writer) Stats() Stats {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.stats
}

// Buffered is the number of bytes not yet written.
func (w *Writer) Buffered() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.unsentBytes
}

// RejectPublishes makes every later Publish, and those that are blocked, return err.
func (w *Writer) RejectPublishes(err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.rejectErr != natserr.ErrConnectionClosed {
		w.rejectErr = err
	}
	w.updateAdmission()
}

// SetServerInfo applies the limits of the attached transport's server.
func (w *Writer) SetServerInfo(info *wire.Info) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.maxPayload, w.rejectHeaders = info.PayloadLimit(), !info.Headers
}
