package writer

import (
	"bufio"
	"math/bits"
	"sync"
)

// A chunk is one bufio.Writer and the complete frames encoded into its buffer.
// Publishers fill the newest chunk while the oldest is flushed.
type chunk struct {
	buffer    *bufio.Writer
	frames    []byte    // buffer's AvailableBuffer, appended to in place
	sentBytes int       // how much of frames may have reached the server
	serial    uint64    // increases along the queue
	isLast    bool      // nothing after it is for the current transport
	isDelayed bool      // it must not be written yet; see reorderDelay
	transport Transport // set during flush
	next      *chunk
}

// chunkPools[i] holds chunks of 1<<i bytes. Larger ones are not pooled.
var chunkPools [24]sync.Pool

// newChunk returns an empty chunk with a capacity of at least size bytes.
func newChunk(size int) *chunk {
	if class := bits.Len(uint(size - 1)); class < len(chunkPools) {
		if c, ok := chunkPools[class].Get().(*chunk); ok {
			return c
		}
		size = 1 << class
	}
	c := new(chunk)
	c.buffer = bufio.NewWriterSize(c, size)
	c.frames = c.buffer.AvailableBuffer()
	return c
}

func (c *chunk) release() {
	if class := bits.Len(uint(cap(c.frames) - 1)); class < len(chunkPools) {
		c.buffer.Reset(c)
		*c = chunk{buffer: c.buffer, frames: c.buffer.AvailableBuffer()}
		chunkPools[class].Put(c)
	}
}

// fits reports whether size more bytes can be appended to c, which may be nil.
func (c *chunk) fits(size int) bool { return c != nil && len(c.frames)+size <= cap(c.frames) }

// flush writes the unsent part of c to transport.
func (c *chunk) flush(transport Transport) error {
	c.transport = transport
	if _, err := c.buffer.Write(c.frames); err != nil {
		return err
	}
	return c.buffer.Flush()
}

// Write is the destination of c.buffer. A failure reports no progress, because
// bufio would shift the remainder over the start of a frame that must be resent.
func (c *chunk) Write(frames []byte) (int, error) {
	n, err := c.transport.Write(frames[c.sentBytes:])
	c.sentBytes += n
	if err != nil {
		return 0, err
	}
	return len(frames), nil
}
