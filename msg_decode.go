package nats

import (
	"math"
	"strings"

	"github.com/mayfly-go/nats/internal/coalloc"
	"github.com/mayfly-go/nats/internal/msgbuffer"
	"github.com/mayfly-go/nats/internal/pending"
	"github.com/mayfly-go/nats/internal/wire"
)

// The memory that the parts of a received message take, in bytes, rounded up.
const (
	msgCost         = 104 // a Msg, and the slack in its size class
	headerCost      = 416 // a map of up to eight names
	headerFieldCost = 16
	largeHeaderCost = 112 // for each name in a larger map
)

// queuedMsg is a message in a pending queue: either a Msg already, or a record
// that is still to be decoded.
type queuedMsg struct {
	msg    *Msg
	record msgbuffer.Record
}

// splitBatch is pending.Group.SplitBatch. A batch is consecutive records of one block.
func splitBatch(batch *pending.Item[queuedMsg]) int32 { return batch.Msg.record.Advance() }

func fillItem(item *pending.Item[queuedMsg], queued queuedMsg, size, cost int) {
	item.Msg.msg, item.Msg.record = queued.msg, queued.record
	item.Size, item.Cost = int32(size), int32(min(cost, math.MaxInt32/2))+pending.ItemCost
}

// takeMsg returns the message of queued for the application to keep. Call it once.
func (s *Subscription) takeMsg(queued queuedMsg) *Msg {
	if queued.msg == nil {
		var f wire.Frame
		queued.msg, _ = s.decodeMsg(&f, queued.record.Load(&f))
		queued.record.Release()
	}
	return queued.msg
}

// decodeMsg returns a message that pins no other, and its memory cost. A small
// one without headers is a single allocation. If f's subject is empty or equals
// commonSubject, it shares that string.
func (s *Subscription) decodeMsg(f *wire.Frame, commonSubject string) (m *Msg, cost int) {
	subject := f.Subject
	if len(subject) > 0 && string(subject) == commonSubject {
		subject = nil
	}
	var text []byte // for the strings
	textSize := len(subject) + len(f.Reply) + len(f.Header)
	if size := textSize + len(f.Data); size <= coalloc.MaxBytes {
		m, text = coalloc.New[Msg](size)
		text, m.Data = text[:textSize], text[textSize:]
		copy(m.Data, f.Data)
		cost = msgCost + size
	} else {
		// The strings are separate, so that keeping one does not pin the payload.
		m, text = new(Msg), make([]byte, textSize)
		data := f.Data
		if f.Owned {
			cost = len(f.Header)
		} else {
			data = append([]byte{}, data...) // Unlike make, it does not clear first.
		}
		m.Data = data[:len(data):len(data)]
		cost += msgCost + textSize + cap(data)
	}

	m.Sub, m.Subject = s, commonSubject
	if textSize > 0 {
		if len(subject) > 0 {
			m.Subject, text = coalloc.CopyString(text, subject)
		}
		m.Reply, text = coalloc.CopyString(text, f.Reply)
		if block, _ := coalloc.CopyString(text, f.Header); block != "" {
			fieldCount := wire.CountHeaderFields(block)
			m.Header = s.decodeHeader(block, newHeader(fieldCount), make([]string, fieldCount))
			cost += estimateHeaderCost(fieldCount)
		}
	}
	return m, cost
}

func newHeader(fieldCount int) Header { return make(Header, min(fieldCount, 64)) }

// decodeHeader fills h from block, with values as the storage for its lists. If
// block is malformed, it reports that and returns nil.
func (s *Subscription) decodeHeader(block string, h Header, values []string) Header {
	if !wire.DecodeHeader(block, h, values) {
		s.nc.recordError(s, ErrBadHeaderMsg)
		return nil
	}
	return h
}

func estimateHeaderCost(fieldCount int) int {
	if fieldCount > 8 {
		return headerCost + min(fieldCount, 1<<22)*(headerFieldCost+largeHeaderCost)
	}
	return headerCost + fieldCount*headerFieldCost
}

// borrowedMsg is a Msg that is reused once user code has returned. It keeps its
// own reference to the header map, since that code may change Msg.Header.
type borrowedMsg struct {
	Msg
	header  Header
	values  []string
	strings stringArena
}

// borrowMsg returns a view of record, whose Data is the record's own bytes. Put
// it in nc.borrowedMsgs afterwards.
func (s *Subscription) borrowMsg(record msgbuffer.Record) *borrowedMsg {
	b, ok := s.nc.borrowedMsgs.Get().(*borrowedMsg)
	if !ok {
		b = new(borrowedMsg)
	}
	var f wire.Frame
	commonSubject := record.Load(&f)
	b.Subject, b.Reply, b.Header, b.Data, b.Sub = commonSubject, "", nil, f.Data, s
	if len(f.Subject) > 0 {
		b.Subject = b.strings.copy(f.Subject)
	}
	if len(f.Reply) > 0 {
		b.Reply = b.strings.copy(f.Reply)
	}
	if len(f.Header) > 0 {
		block := b.strings.copy(f.Header)
		fieldCount := wire.CountHeaderFields(block)
		if b.header == nil || len(b.values) < fieldCount {
			b.header, b.values = newHeader(fieldCount), make([]string, fieldCount)
		}
		clear(b.header)
		b.Header = s.decodeHeader(block, b.header, b.values)
	}
	return b
}

// stringChunkSize is the size of a stringArena's allocations, and so the most that
// a short string pins.
const stringChunkSize = 512

// stringArena converts bytes to strings that share allocations. A string's memory is
// never reused, so a handler may keep it.
type stringArena struct{ chunk strings.Builder }

func (a *stringArena) copy(b []byte) string {
	if len(b) > stringChunkSize/2 {
		return string(b)
	}
	if a.chunk.Cap()-a.chunk.Len() < len(b) {
		a.chunk.Reset()
		a.chunk.Grow(stringChunkSize)
	}
	start := a.chunk.Len()
	a.chunk.Write(b)
	return a.chunk.String()[start:]
}
