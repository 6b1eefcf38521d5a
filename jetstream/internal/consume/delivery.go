package consume

import (
	"bytes"
	"math"
	"sync"
	"sync/atomic"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/coalloc"
	"github.com/mayfly-go/nats/internal/wire"
)

// Delivery is one delivery of a stored message. It is safe for concurrent use. A
// small one shares a single allocation with its bytes, and none refers to another.
type Delivery struct {
	Content

	reader    *Reader
	header    *lazyHeader // nil without a header block
	streamSeq uint64
	state     atomic.Uint32 // an ackState

	// Reader.mu guards these.
	deliveryCount uint32
	extendedAt    instant // when its ack deadline last started
}

// Content is the read-only part of a Delivery.
type Content struct {
	Subject, Reply string
	Data           []byte
}

// lazyHeader decodes a header block only for handlers that use it.
type lazyHeader struct {
	block   []byte
	once    sync.Once
	decoded nats.Header
}

// newDelivery copies f, and parses its ack subject into meta. It needs no lock.
func (r *Reader) newDelivery(f *wire.Frame, meta *Metadata) *Delivery {
	var d *Delivery
	header, data := f.Header, f.Data
	if size := len(f.Subject) + len(f.Reply) + f.Size(); size <= coalloc.MaxBytes {
		var space []byte
		d, space = coalloc.New[Delivery](size)
		d.Subject, space = coalloc.CopyString(space, f.Subject)
		d.Reply, space = coalloc.CopyString(space, f.Reply)
		header = append(space[:0:len(header)], header...)
		data = append(space[len(header):len(header)], data...)
	} else {
		d = &Delivery{Subject: string(f.Subject), Reply: string(f.Reply)}
		if !f.Owned {
			header, data = bytes.Clone(header), bytes.Clone(data)
		}
	}
	if len(header) > 0 {
		d.header = &lazyHeader{block: header}
	}
	if !meta.Parse(d.Reply) {
		*meta = Metadata{}
	}
	d.reader, d.Data = r, data
	d.streamSeq, d.deliveryCount = meta.StreamSeq, uint32(min(meta.DeliveryCount, math.MaxUint32))
	return d
}

// Header returns the same map on each call. It is nil if there are no headers, or
// if they cannot be decoded, which is reported to the connection.
func (d *Delivery) Header() nats.Header {
	h := d.header
	if h == nil {
		return nil
	}
	h.once.Do(func() {
		var err error
		if h.decoded, err = nats.DecodeHeadersMsg(h.block); err != nil {
			d.reader.conn.ReportError(err)
		}
	})
	return h.decoded
}

// size is the size of d as the server counts it.
func (d *Delivery) size() int {
	size := len(d.Subject) + len(d.Reply) + len(d.Data)
	if d.header != nil {
		size += len(d.header.block)
	}
	return size
}
