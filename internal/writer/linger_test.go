package writer

import (
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats/internal/wire"
)

// recordingTransport records the subjects in each write that has any.
type recordingTransport struct {
	mu      sync.Mutex
	writes  []string
	onWrite func() // called once, within the next write
}

func (tr *recordingTransport) Write(b []byte) (int, error) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	if subjects := (&failingTransport{received: b}).listSubjects(); len(subjects) > 0 {
		tr.writes = append(tr.writes, strings.Join(subjects, ""))
	}
	if tr.onWrite != nil {
		tr.onWrite()
		tr.onWrite = nil
	}
	return len(b), nil
}

func (*recordingTransport) TryWrite(_, _, _ []byte) int      { return 0 }
func (*recordingTransport) CanTryWrite() bool                { return false }
func (*recordingTransport) HandshakeDuration() time.Duration { return 0 }

// takeWrites returns the writes since it was last called, once the writer is idle.
func (tr *recordingTransport) takeWrites() []string {
	synctest.Wait()
	tr.mu.Lock()
	defer tr.mu.Unlock()
	writes := tr.writes
	tr.writes = nil
	return writes
}

func newAttachedWriter(t *testing.T, transport Transport, bufferSize int) *Writer {
	w := New(Config{BufferSize: bufferSize, ReconnectBufSize: 1 << 20, PingSpacingBytes: 1 << 20})
	t.Cleanup(func() {
		_ = w.Detach(false) // No server has confirmed anything.
		w.Close()
	})
	require.Zero(t, w.Attach(transport, &wire.Info{}, SubscriptionChanges{}))
	return w
}

func TestPublishWithLinger(t *testing.T) {
	const bufferSize = 1 << 10
	type publish func(subject string, linger bool)
	for name, test := range map[string]func(*testing.T, *Writer, *recordingTransport, publish){
		"ends with the next publish": func(t *testing.T, _ *Writer, transport *recordingTransport, publish publish) {
			publish("a", true)
			publish("b", true)
			require.Empty(t, transport.takeWrites())
			publish("c", false)
			require.Equal(t, []string{"abc"}, transport.takeWrites())
		},
		"ends with a PING": func(t *testing.T, w *Writer, transport *recordingTransport, publish publish) {
			publish("a", true)
			w.SendKeepalive()
			require.Equal(t, []string{"a"}, transport.takeWrites())
		},
		"is timed from the first frame": func(t *testing.T, _ *Writer, transport *recordingTransport, publish publish) {
			publish("a", true)
			time.Sleep(maxLingerTime - time.Nanosecond)
			publish("b", true)
			require.Empty(t, transport.takeWrites())
			time.Sleep(time.Nanosecond)
			require.Equal(t, []string{"ab"}, transport.takeWrites())
		},
		"does not follow an idle period": func(t *testing.T, _ *Writer, transport *recordingTransport, publish publish) {
			time.Sleep(maxLingerTime)
			publish("a", true)
			require.Equal(t, []string{"a"}, transport.takeWrites())
		},
		"outlasts a write in progress": func(t *testing.T, _ *Writer, transport *recordingTransport, publish publish) {
			transport.onWrite = func() { publish("b", true) }
			publish("a", false)
			require.Equal(t, []string{"a"}, transport.takeWrites())
			time.Sleep(maxLingerTime)
			require.Equal(t, []string{"b"}, transport.takeWrites())
		},
		"never makes a publisher wait for buffer space": func(t *testing.T, w *Writer, _ *recordingTransport, publish publish) {
			start := time.Now()
			for range w.getBlockingLimit() {
				publish("a", true)
			}
			require.Zero(t, time.Since(start))
		},
		"loses nothing with the transport": func(t *testing.T, w *Writer, transport *recordingTransport, publish publish) {
			publish("a", true)
			require.Zero(t, w.Detach(false))
			publish("b", true)
			require.Zero(t, w.Attach(transport, &wire.Info{ID: "another"}, SubscriptionChanges{}))
			require.Equal(t, []string{"ab"}, transport.takeWrites())
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				transport := new(recordingTransport)
				w := newAttachedWriter(t, transport, bufferSize)
				test(t, w, transport, func(subject string, linger bool) {
					require.NoError(t, w.Publish(&wire.Pub{Subject: subject}, nil, &PublishOptions{Linger: linger}))
				})
			})
		})
	}
}

// directTransport is a recordingTransport that marks the writes which publishers make themselves.
type directTransport struct{ recordingTransport }

func (*directTransport) CanTryWrite() bool { return true }

func (tr *directTransport) TryWrite(head, _, _ []byte) int {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.writes = append(tr.writes, "direct "+strings.Join((&failingTransport{received: head}).listSubjects(), ""))
	return len(head)
}

func TestPublishWritesLingeringBatchDirectly(t *testing.T) {
	const bufferSize, frame = 32 << 10, len("PUB a 0\r\n\r\n")
	for lingering, by := range map[int]string{minDirectLingerBytes / 2: "", 2 * minDirectLingerBytes: "direct ", bufferSize * 3 / 2: "direct "} {
		synctest.Test(t, func(t *testing.T) {
			transport := new(directTransport)
			w := newAttachedWriter(t, transport, bufferSize)
			for range lingering / frame {
				require.NoError(t, w.Publish(&wire.Pub{Subject: "a"}, nil, &PublishOptions{Linger: true}))
			}
			require.NoError(t, w.Publish(&wire.Pub{Subject: "b"}, nil, nil))
			require.Equal(t, []string{by + strings.Repeat("a", lingering/frame) + "b"}, transport.takeWrites())
		})
	}
}

func TestDirectWriteRespectsReorderDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport := new(directTransport)
		w := newAttachedWriter(t, transport, 32<<10)
		publish := func(subject string, linger bool) {
			require.NoError(t, w.Publish(&wire.Pub{Subject: subject}, nil, &PublishOptions{Linger: linger}))
		}
		publish("unconfirmed", false)
		require.Len(t, transport.takeWrites(), 1)
		require.Equal(t, Loss{UnconfirmedCount: 1}, w.Detach(false))

		transport.onWrite = func() { publish("a", true) } // so that the write loop idles after the SUB
		require.Zero(t, w.Attach(transport, &wire.Info{}, SubscriptionChanges{Subscribe: []wire.Sub{{Subject: "s", SID: 1}}}))
		synctest.Wait()
		w.ExpectSingleMsg(true)
		publish("b", false)
		time.Sleep(minReorderDelay)
		require.Empty(t, transport.takeWrites())
		time.Sleep(maxReorderDelay)
		require.Equal(t, []string{"ab"}, transport.takeWrites())
	})
}
