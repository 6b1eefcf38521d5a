package msgbuffer

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats/internal/wire"
)

func newFrame(i int) *wire.Frame {
	part := func(letter byte, n int) []byte { return bytes.Repeat([]byte{letter + byte(i%20)}, n) }
	return &wire.Frame{Subject: part('a', 1+i%7), Reply: part('A', i%3), Header: part('0', i%5), Data: part('b', i*13%900)}
}

func TestRecordsStayIntactWhileOtherBlocksAreReused(t *testing.T) {
	var w Writer
	var kept []Record
	for i := range 2000 {
		f := newFrame(i)
		follows := w.Fits(RecordSize(f))
		if !follows {
			w.BeginBlock(4096, string(f.Subject))
		}
		kept = append(kept, w.Put(f))
		if follows {
			previous := kept[i-1]
			require.EqualValues(t, newFrame(i-1).Size(), previous.Advance())
			require.Equal(t, kept[i], previous)
		}
		NewRecord(&wire.Frame{Data: make([]byte, 4000)}).Release()
	}
	w.EndBlock()
	for i, r := range kept {
		var actual wire.Frame
		if commonSubject := r.Load(&actual); len(actual.Subject) == 0 {
			actual.Subject = []byte(commonSubject)
		}
		require.Equal(t, newFrame(i), &actual)
		require.Equal(t, len(actual.Data), cap(actual.Data))
		r.Release()
		NewRecord(&wire.Frame{Data: make([]byte, 4000)}).Release()
	}
}
