package writer

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats/internal/natserr"
	"github.com/mayfly-go/nats/internal/wire"
)

const testToken = 0x4141414141414141

func newRequest(subject string, token uint64) *wire.Pub {
	return &wire.Pub{Subject: subject, Reply: "inbox.", Token: token}
}

// blockingTransport records its bytes, and blocks each write until resume is ready.
type blockingTransport struct {
	failingTransport
	resume chan struct{}
}

func (tr *blockingTransport) Write(b []byte) (int, error) {
	<-tr.resume
	return tr.failingTransport.Write(b)
}

func TestRecallRemovesRequestBehindBlockedWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport := &blockingTransport{failingTransport{capacity: 1 << 20}, make(chan struct{})}
		w := newAttachedWriter(t, transport, 1<<10)
		require.NoError(t, w.Publish(newRequest("writing", testToken), nil, nil))
		synctest.Wait()
		require.NoError(t, w.Publish(newRequest("recalled", testToken+1), nil, nil))
		require.NoError(t, w.Publish(newRequest("kept", testToken+2), nil, nil))
		w.Recall(testToken)
		w.Recall(testToken + 1)
		close(transport.resume)
		w.waitUntilWritten()
		require.Equal(t, "PUB writing inbox.AAAAAAAA 0\r\n\r\nPUB kept inbox.CAAAAAAA 0\r\n\r\n", string(transport.received))
		require.Zero(t, w.Buffered())
		require.Zero(t, w.recalled.count())
	})
}

func TestRecallFreesReconnectBuffer(t *testing.T) {
	const frameLen = len("PUB a inbox.AAAAAAAA 0\r\n\r\n")
	w := New(Config{BufferSize: 1 << 10, ReconnectBufSize: 2 * frameLen, PingSpacingBytes: 1 << 20})
	for offset := range uint64(10) {
		require.NoError(t, w.Publish(newRequest("a", testToken+offset), nil, nil))
		w.Recall(testToken + offset)
	}
	require.Zero(t, w.Close(), "a recalled request is not unsent")
}

func TestReconnectBufferAdmitsExactFrameLength(t *testing.T) {
	w := New(Config{BufferSize: 1 << 10, ReconnectBufSize: 34, PingSpacingBytes: 1 << 20})
	p := &wire.Pub{Subject: "a", Data: []byte(strings.Repeat("x", 6))} // 17 bytes
	require.NoError(t, errors.Join(w.Publish(p, nil, nil), w.Publish(p, nil, nil)))
	require.Equal(t, natserr.ErrReconnectBufExceeded, w.Publish(&wire.Pub{Subject: "a"}, nil, nil))
	require.Equal(t, 2, w.Close())
}
