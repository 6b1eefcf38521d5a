package writer

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/mayfly-go/nats/internal/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// failingTransport takes a fixed number of bytes and then fails.
type failingTransport struct {
	capacity int
	direct   bool
	received []byte
	failed   chan struct{}

	handshake time.Duration
}

func (tr *failingTransport) TryWrite(head, body, tail []byte) (n int) {
	for _, part := range [][]byte{head, body, tail} {
		part = part[:min(len(part), tr.capacity)]
		tr.received, tr.capacity, n = append(tr.received, part...), tr.capacity-len(part), n+len(part)
	}
	return n
}

func (tr *failingTransport) Write(b []byte) (int, error) {
	n := tr.TryWrite(b, nil, nil)
	if n < len(b) {
		close(tr.failed)
		return n, errors.New("write failed")
	}
	return n, nil
}

func (tr *failingTransport) CanTryWrite() bool { return tr.direct }

func (tr *failingTransport) HandshakeDuration() time.Duration { return tr.handshake }

var completePublish = regexp.MustCompile(`PUB (\w+) \d+\r\nx*\r\n`)

func (tr *failingTransport) listSubjects() (subjects []string) {
	for _, match := range completePublish.FindAllSubmatch(tr.received, -1) {
		subjects = append(subjects, string(match[1]))
	}
	return subjects
}

func TestDetachAtAnyByteSendsEachPublishExactlyOnce(t *testing.T) {
	info := &wire.Info{Headers: true}
	for _, c := range []struct {
		sizes      []int
		last, step int
	}{
		{[]int{0, 5, 20, 1, 30}, 120, 1},
		{[]int{minZeroCopySize, 3, minZeroCopySize}, 2 * minZeroCopySize, minZeroCopySize/4 + 3},
	} {
		for cut := 0; cut < c.last; cut += c.step {
			w := New(Config{BufferSize: 64 << 10, ReconnectBufSize: 1 << 20, PingSpacingBytes: 1 << 20})
			first := &failingTransport{capacity: cut, direct: cut%2 == 0, failed: make(chan struct{})}
			require.Zero(t, w.Attach(first, info, SubscriptionChanges{}))
			var expected []string
			for i, size := range c.sizes {
				expected = append(expected, fmt.Sprint("s", i))
				w.ExpectSingleMsg(true)
				require.NoError(t, w.Publish(&wire.Pub{Subject: expected[i], Data: []byte(strings.Repeat("x", size))}, nil, nil))
			}
			w.Unsubscribe(1, 0)
			var flushed error
			w.Ping(PingFlush, func(err error) { flushed = err })
			<-first.failed

			loss := w.Detach(false)
			require.Equal(t, Loss{UnconfirmedCount: len(first.listSubjects())}, loss, "cut at %d", cut)
			if loss.UnconfirmedCount > 0 {
				require.Equal(t, loss, flushed, "a waiting Flush gets it")
			}
			second := &failingTransport{capacity: 1 << 30}
			require.Zero(t, w.Attach(second, &wire.Info{ID: "another"}, SubscriptionChanges{Subscribe: []wire.Sub{{Subject: "a", SID: 2}}}))
			w.waitUntilWritten()
			loss = w.Detach(false) // first, since a PING may be written until then
			require.Equal(t, len(second.listSubjects()), loss.UnconfirmedCount)
			require.Zero(t, w.Close())
			require.Equal(t, expected, append(first.listSubjects(), second.listSubjects()...), "cut at %d", cut)
			require.Equal(t, "SUB a 2\r\n", strings.ReplaceAll(string(completePublish.ReplaceAll(second.received, nil)), wire.Ping, ""))
		}
	}
}

func (w *Writer) waitUntilWritten() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.isWriting || w.head != nil && w.transport != nil {
		w.tokenReleased.Wait()
	}
}

func TestAttachToSameServerDelaysPublishes(t *testing.T) {
	const handshake = 10 * time.Millisecond
	w := New(Config{BufferSize: 1 << 10, ReconnectBufSize: 1 << 20, PingSpacingBytes: 1 << 20})
	defer w.Close()
	// useTransport leaves one publish unconfirmed, and returns how long it took to write.
	useTransport := func(server string) time.Duration {
		transport, start := &failingTransport{capacity: 1 << 30, direct: true, handshake: handshake}, time.Now()
		require.Zero(t, w.Attach(transport, &wire.Info{ID: server}, SubscriptionChanges{}))
		require.NoError(t, w.Publish(&wire.Pub{Subject: "a"}, nil, nil))
		w.waitUntilWritten()
		require.Equal(t, Loss{UnconfirmedCount: 1}, w.Detach(false))
		require.Equal(t, []string{"a"}, transport.listSubjects())
		return time.Since(start)
	}
	useTransport("one")
	require.GreaterOrEqual(t, useTransport("one"), minReorderDelay+reorderDelayHandshakes*handshake, "counted from the new transport")
	useTransport("another")
	require.Zero(t, w.reorder.until, "another server has nothing to finish")
}
