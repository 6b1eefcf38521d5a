package coalloc

import (
	"bytes"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
)

// message has the layout of the root package's Msg.
type message struct {
	subject, _ string
	_          map[string][]string
	data       []byte
	_          *int
}

func newMessage(subject, data []byte) *message {
	m, buffer := New[message](len(subject) + len(data))
	m.subject, m.data = CopyString(buffer, subject)
	copy(m.data, data)
	return m
}

func TestNewIsOneAllocationThatSurvivesCollection(t *testing.T) {
	text := bytes.Repeat([]byte("0123456789"), MaxBytes)
	for size := range MaxBytes + 1 {
		subject, data := text[:size/3], text[size/3:size]
		var m *message
		require.EqualValues(t, 1, testing.AllocsPerRun(3, func() { m = newMessage(subject, data) }))
		keptSubject, keptData := m.subject, m.data
		require.Equal(t, len(data), cap(keptData))
		if m = nil; size%50 == 0 {
			runtime.GC()
		}
		clear(newMessage(subject, data).data)
		require.Equal(t, string(text[:size]), keptSubject+string(keptData))
	}
}

var sink *message

func BenchmarkMessage(b *testing.B) {
	subject, data := []byte("sensors.eu-west.12345"), make([]byte, 64)
	b.Run("coallocated", func(b *testing.B) {
		for b.Loop() {
			sink = newMessage(subject, data)
		}
	})
	b.Run("separate", func(b *testing.B) {
		for b.Loop() {
			sink = &message{subject: string(subject), data: bytes.Clone(data)}
		}
	})
}
