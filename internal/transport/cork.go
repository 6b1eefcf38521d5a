package transport

import (
	"bufio"
	"io"
	"net"
	"sync"
)

// corkedConn is the layer under TLS and WebSocket, which write in records of 16 and
// 4 KiB. It turns all the records of one write into one system call, and reads
// several with one.
type corkedConn struct {
	net.Conn
	reader *bufio.Reader

	mu      sync.Mutex
	pending *[]byte // records not yet written; nil unless corked
}

const (
	readBufferSize = 128 << 10
	// maxRecordSize is more than the longest TLS record.
	maxRecordSize = 19 << 10
)

func newCorkedConn(socket net.Conn) *corkedConn {
	return &corkedConn{Conn: socket, reader: bufio.NewReaderSize(socket, readBufferSize)}
}

func (c *corkedConn) Read(b []byte) (int, error) { return c.reader.Read(b) }

var corkBuffers = sync.Pool{New: func() any { return new([]byte) }}

// Write buffers b while corked. The reading goroutine writes too, to reply
// to control records, and so never has to wait behind a blocked write.
func (c *corkedConn) Write(b []byte) (int, error) {
	c.mu.Lock()
	if c.pending == nil {
		c.mu.Unlock()
		return c.Conn.Write(b)
	}
	*c.pending = append(*c.pending, b...)
	c.mu.Unlock()
	return len(b), nil
}

func (c *corkedConn) cork() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pending = corkBuffers.Get().(*[]byte)
}

// uncork writes the pending records, and any that are added meanwhile.
func (c *corkedConn) uncork() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	var err error
	for written := 0; written < len(*c.pending) && err == nil; {
		records := (*c.pending)[written:]
		c.mu.Unlock()
		_, err = c.Conn.Write(records)
		c.mu.Lock()
		written += len(records)
	}
	*c.pending = (*c.pending)[:0]
	corkBuffers.Put(c.pending)
	c.pending = nil
	return err
}

// batchReader reads the top layer over a corkedConn. That returns a record at a
// time, so it continues while another has completely arrived.
type batchReader struct {
	top  io.Reader
	cork *corkedConn
}

func (r batchReader) Read(b []byte) (int, error) {
	n, err := r.top.Read(b)
	for err == nil && n < len(b) && r.cork.reader.Buffered() >= maxRecordSize {
		var more int
		more, err = r.top.Read(b[n:])
		n += more
	}
	return n, err
}
