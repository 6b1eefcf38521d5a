// Package msgbuffer keeps received messages as undecoded bytes, in pooled blocks, until
// they are delivered.
//
// The read loop then only copies, and the goroutine that takes a message does the allocating
// and decoding. That splits the work between two cores, and leaves the garbage
// collector no pending messages to scan.
package msgbuffer

import (
	"encoding/binary"
	"math/bits"
	"sync"
	"sync/atomic"

	"github.com/mayfly-go/nats/internal/wire"
)

const (
	// A record is four lengths, and then the subject, reply, header block and
	// data. The subject is omitted if it is the block's commonSubject.
	prefixLen = 16

	minClass = 7
	maxClass = 18
	// MaxRecordSize is the largest record that a block can hold.
	MaxRecordSize = 1 << maxClass
	// BlockCost bounds the memory of a block beyond twice the size given to BeginBlock.
	BlockCost = 160

	// openBlockRefs keeps the refCount of a block that is being filled above zero.
	openBlockRefs = 1 << 30
)

type block struct {
	refCount      atomic.Int32 // records not yet released, plus openBlockRefs
	commonSubject string       // the subject that its records need not repeat
	bytes         []byte       // a power of two long
}

// pools[i] holds blocks of 1<<i bytes.
var pools [maxClass + 1]sync.Pool

func getSizeClass(size int) int { return max(bits.Len(uint(size-1)), minClass) }

func (b *block) release(records int32) {
	if b.refCount.Add(-records) == 0 {
		pools[getSizeClass(len(b.bytes))].Put(b)
	}
}

// Record is a buffered message. The zero value is none.
type Record struct {
	block  *block
	offset int32
}

// Load points f at the record's bytes, which are valid until Release. If that
// leaves f.Subject empty, the subject is the string returned.
func (r Record) Load(f *wire.Frame) (commonSubject string) {
	b := r.block.bytes[r.offset:]
	reply := prefixLen + binary.LittleEndian.Uint32(b[0:])
	header := reply + binary.LittleEndian.Uint32(b[4:])
	data := header + binary.LittleEndian.Uint32(b[8:])
	end := data + binary.LittleEndian.Uint32(b[12:])
	f.Subject, f.Reply, f.Header, f.Data = b[prefixLen:reply], b[reply:header], b[header:data], b[data:end:end]
	return r.block.commonSubject
}

// Advance moves r to the next record of its block, and returns the size of the
// header block and data of the one it was at.
func (r *Record) Advance() int32 {
	b := r.block.bytes[r.offset:][:prefixLen]
	body := int32(binary.LittleEndian.Uint32(b[8:]) + binary.LittleEndian.Uint32(b[12:]))
	r.offset += prefixLen + int32(binary.LittleEndian.Uint32(b[0:])+binary.LittleEndian.Uint32(b[4:])) + body
	return body
}

// Release frees the record's space. A block whose records are not all
// released is left to the garbage collector.
func (r Record) Release() { r.block.release(1) }

// RecordSize is the most that f's record takes.
func RecordSize(f *wire.Frame) int { return prefixLen + len(f.Subject) + len(f.Reply) + f.Size() }

// NewRecord copies f, whose RecordSize is at most MaxRecordSize, in a block of its own.
func NewRecord(f *wire.Frame) Record {
	var w Writer
	w.BeginBlock(RecordSize(f), "")
	r := w.Put(f)
	w.EndBlock()
	return r
}

// Writer buffers messages consecutively. It is for one goroutine, and the
// zero value is ready.
type Writer struct {
	block       *block
	usedBytes   int
	recordCount int32
	// These duplicate block's, whose cache line another core takes with each Release.
	commonSubject string
	bytes         []byte
}

// Put copies f, which must fit, into the current block.
func (w *Writer) Put(f *wire.Frame) Record {
	r, b := Record{w.block, int32(w.usedBytes)}, w.bytes[w.usedBytes:]
	n := prefixLen
	if string(f.Subject) != w.commonSubject {
		n += copy(b[n:], f.Subject)
	}
	binary.LittleEndian.PutUint64(b[0:], uint64(n-prefixLen)|uint64(len(f.Reply))<<32)
	binary.LittleEndian.PutUint64(b[8:], uint64(len(f.Header))|uint64(len(f.Data))<<32)
	if len(f.Reply)+len(f.Header) > 0 {
		n += copy(b[n:], f.Reply)
		n += copy(b[n:], f.Header)
	}
	w.usedBytes += n + copy(b[n:], f.Data)
	w.recordCount++
	return r
}

// Fits reports whether a record of that size would join the current block.
func (w *Writer) Fits(size int) bool { return len(w.bytes)-w.usedBytes >= size }

// BeginBlock starts a block for size bytes, at most MaxRecordSize. Most of its
// messages are expected to have commonSubject.
func (w *Writer) BeginBlock(size int, commonSubject string) {
	w.EndBlock()
	class := getSizeClass(size)
	b, ok := pools[class].Get().(*block)
	if !ok {
		b = &block{bytes: make([]byte, 1<<class)}
	}
	b.refCount.Store(openBlockRefs)
	b.commonSubject = commonSubject
	*w = Writer{block: b, commonSubject: commonSubject, bytes: b.bytes}
}

// EndBlock closes the current block, so that later records do not share it.
func (w *Writer) EndBlock() {
	if w.block != nil {
		w.block.release(openBlockRefs - w.recordCount)
		*w = Writer{}
	}
}
