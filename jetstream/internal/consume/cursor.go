package consume

import (
	"context"
	"slices"
	"strconv"
	"sync"
)

// Cursor is an ordered consumer's position in its stream. It outlives both its
// readers and its successive consumers on the server. It is safe for concurrent use.
type Cursor struct {
	namePrefix     string
	deleteConsumer func(name string)

	mu           sync.Mutex
	serial       int
	name         string // of the latest consumer, whose creation may have failed; empty once deleted
	isUsable     bool   // that consumer exists, and all its deliveries have been accepted
	consumerSeq  uint64 // of its last accepted delivery
	nextSeq      uint64 // the stream sequence after the last accepted; zero until it is known
	returnedSeqs []uint64
	reader       *Reader // the latest
	isReading    bool
	// predecessor, unless nil, is an earlier reader whose handlers still get messages.
	// The latest reader waits for it.
	predecessor *Reader
}

// NewCursor returns a Cursor whose consumers are named namePrefix_1, namePrefix_2
// and so on. DeleteConsumer must not block.
func NewCursor(namePrefix string, deleteConsumer func(name string)) *Cursor {
	return &Cursor{namePrefix: namePrefix, deleteConsumer: deleteConsumer}
}

// Prepare deletes the current consumer, and returns the name and the start
// sequence of the next. StartSeq is zero while the original deliver policy applies.
func (c *Cursor) Prepare() (name string, startSeq uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.discard()
	c.serial++
	c.name = c.namePrefix + "_" + strconv.Itoa(c.serial)
	if len(c.returnedSeqs) > 0 {
		return c.name, c.returnedSeqs[0]
	}
	return c.name, c.nextSeq
}

// Activate starts to follow the consumer that Prepare named, and calls onActive
// under the lock. StartSeq, unless zero, fixes a start that depends on the time of
// creation. If that consumer is no longer needed, Activate deletes it and reports false.
func (c *Cursor) Activate(name string, startSeq uint64, onActive func()) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if name != c.name {
		c.deleteConsumer(name)
		return false
	}
	c.isUsable, c.consumerSeq, c.nextSeq = true, 0, max(c.nextSeq, startSeq)
	onActive()
	return true
}

// Abandon gives up the name from Prepare. If isOwn, it deletes any consumer of that name.
func (c *Cursor) Abandon(name string, isOwn bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if name == c.name {
		c.name = ""
	}
	if isOwn {
		c.deleteConsumer(name)
	}
}

// IsDormant reports whether there is neither a reader nor a consumer on the server.
func (c *Cursor) IsDormant() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !c.isReading && c.name == ""
}

func (c *Cursor) discard() {
	if c.name != "" {
		c.deleteConsumer(c.name)
	}
	c.name, c.isUsable = "", false
}

// advance accepts a delivery. IsNew is false for one that the application has had.
func (c *Cursor) advance(p Position) (isNew, isInOrder bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.isUsable || p.ConsumerSeq != c.consumerSeq+1 {
		return false, false
	}
	c.consumerSeq++
	for len(c.returnedSeqs) > 0 && c.returnedSeqs[0] <= p.StreamSeq { // Lower ones have left the stream.
		isNew, c.returnedSeqs = c.returnedSeqs[0] == p.StreamSeq, c.returnedSeqs[1:]
	}
	if p.StreamSeq >= c.nextSeq {
		isNew, c.nextSeq = true, p.StreamSeq+1
	}
	return isNew, true
}

func (c *Cursor) hasMissed(deliveryCount uint64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return deliveryCount > c.consumerSeq
}

func (c *Cursor) isBroken() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !c.isUsable
}

// invalidate makes the current consumer unusable, unless another reader has followed r.
func (c *Cursor) invalidate(r *Reader) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.isUsable = c.isUsable && c.reader != r
}

// acquire makes r the only reader.
func (c *Cursor) acquire(r *Reader) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isReading {
		return ErrCursorInUse
	}
	if p := c.reader; c.predecessor == nil && p != nil && p.config.Handler != nil && p.stopCtx.Err() == nil {
		c.predecessor = p
		context.AfterFunc(p.stopCtx, func() { c.releasePredecessor(p) }) // p is stopped or finished.
	}
	c.reader, c.isReading = r, true
	return nil
}

func (c *Cursor) releasePredecessor(p *Reader) {
	p.onAdvance() // After this, a Stop of p has rewound c.
	c.mu.Lock()
	c.predecessor = nil
	latest := c.reader
	c.mu.Unlock()
	latest.onAdvance()
}

func (c *Cursor) hasPredecessor() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.predecessor != nil
}

// release lets another reader follow r, and deletes the consumer unless keepConsumer.
func (c *Cursor) release(r *Reader, keepConsumer bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.reader == r {
		if c.isReading = false; !keepConsumer || !c.isUsable {
			c.discard()
		}
	}
}

// rewind makes the next reader start with messages that r accepted and did not
// handle. It reports false if that reader has started already.
func (c *Cursor) rewind(r *Reader, streamSeqs []uint64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.reader != r && c.predecessor != r {
		return false
	}
	c.returnedSeqs = slices.Sorted(slices.Values(slices.Concat(c.returnedSeqs, streamSeqs)))
	c.discard()
	return true
}
