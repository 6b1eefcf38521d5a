package natstest_test

import (
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/natstest"
)

// linkFixture is a Link whose target is a listener that the test owns.
type linkFixture struct {
	*natstest.Link
	t      *testing.T
	target net.Listener
}

func newLinkFixture(t *testing.T) linkFixture {
	target, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { target.Close() })
	return linkFixture{natstest.NewLink(t, "nats://"+target.Addr().String()), t, target}
}

// connect returns both ends of a new connection that has forwarded bytes in both directions.
func (f linkFixture) connect() (client, server *net.TCPConn) {
	client = dial(f.t, f.URL())
	conn, err := f.target.Accept()
	require.NoError(f.t, err)
	server = manageConn(f.t, conn)
	requireForwarded(f.t, client, server)
	requireForwarded(f.t, server, client)
	return client, server
}

func requireForwarded(t *testing.T, from, to net.Conn) {
	t.Helper()
	writeString(t, from, "hello")
	requireReceived(t, to, "hello")
}

func requireReceived(t *testing.T, conn net.Conn, expected string) {
	t.Helper()
	actual := make([]byte, len(expected))
	_, err := io.ReadFull(conn, actual)
	require.NoError(t, err)
	require.Equal(t, expected, string(actual))
}

// readUntilClosed returns what arrives before conn is closed or reset.
func readUntilClosed(t *testing.T, conn net.Conn) string {
	t.Helper()
	actual, err := io.ReadAll(conn)
	require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
	return string(actual)
}

// requireNoData checks that conn is open and that nothing arrives for 100 ms.
func requireNoData(t *testing.T, conn net.Conn) {
	t.Helper()
	require.NoError(t, conn.SetReadDeadline(time.Now().Add(100*time.Millisecond)))
	_, err := conn.Read(make([]byte, 1))
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	require.NoError(t, conn.SetReadDeadline(time.Now().Add(testutil.Timeout)))
}

func TestLinkURLReplacesOnlyAddress(t *testing.T) {
	s := natstest.Run(t)
	link := natstest.NewLink(t, "nats://user:secret@"+parseHost(t, s.URL()))
	assert.True(t, strings.HasPrefix(link.URL(), "nats://user:secret@127.0.0.1:"))
	assert.NotEqual(t, parseHost(t, s.URL()), parseHost(t, link.URL()))
	connectRaw(t, link.URL())
}

func TestLinkForwardsHalfClose(t *testing.T) {
	client, server := newLinkFixture(t).connect()
	writeString(t, client, "last")
	require.NoError(t, client.CloseWrite())
	assert.Equal(t, "last", readUntilClosed(t, server))
	requireForwarded(t, server, client)
}

func TestCutClosesBothEnds(t *testing.T) {
	f := newLinkFixture(t)
	client, server := f.connect()
	f.Cut()
	assert.Empty(t, readUntilClosed(t, client))
	assert.Empty(t, readUntilClosed(t, server))
	f.connect()
}

func TestCutAfterIsExactAndHappensOnce(t *testing.T) {
	f := newLinkFixture(t)
	client, server := f.connect()
	f.CutAfter(8, -1)
	requireForwarded(t, client, server)
	requireForwarded(t, server, client)
	writeString(t, client, "abcdef")
	assert.Equal(t, "abc", readUntilClosed(t, server))
	assert.Empty(t, readUntilClosed(t, client))

	client, server = f.connect()
	f.CutAfter(-1, 2)
	writeString(t, server, "ab")
	assert.Equal(t, "ab", readUntilClosed(t, client))

	client, _ = f.connect()
	f.CutAfter(0, -1)
	assert.Empty(t, readUntilClosed(t, client))
	f.connect()
}

func TestStallDelaysClientBytes(t *testing.T) {
	f := newLinkFixture(t)
	client, server := f.connect()
	f.Stall()
	writeString(t, client, "held")
	requireForwarded(t, server, client)
	requireNoData(t, server)
	f.Restore()
	requireReceived(t, server, "held")
}

func TestStallBlocksClientWrites(t *testing.T) {
	f := newLinkFixture(t)
	client, _ := f.connect()
	f.Stall()
	require.NoError(t, client.SetWriteDeadline(time.Now().Add(200*time.Millisecond)))
	_, err := client.Write(make([]byte, 32<<20))
	assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
}

func TestBlackHoleCutsOnlyConnectionsThatLostBytes(t *testing.T) {
	f := newLinkFixture(t)
	client, server := f.connect()
	idleClient, idleServer := f.connect()
	f.BlackHole()
	// More than the socket buffers hold, so some is discarded before this returns.
	writeString(t, client, strings.Repeat("x", 32<<20))
	writeString(t, server, "lost")
	requireNoData(t, client)
	requireNoData(t, server)
	f.Restore()
	assert.Empty(t, readUntilClosed(t, client))
	assert.Empty(t, readUntilClosed(t, server))
	requireForwarded(t, idleClient, idleServer)
}

func TestBlackHoleDiscardsClose(t *testing.T) {
	f := newLinkFixture(t)
	client, server := f.connect()
	f.BlackHole()
	server.Close()
	requireNoData(t, client)
	f.Restore()
	assert.Empty(t, readUntilClosed(t, client))
}

func TestRefuseClosesNewConnections(t *testing.T) {
	f := newLinkFixture(t)
	client, _ := f.connect()
	f.Refuse()
	assert.Empty(t, readUntilClosed(t, client))
	assert.Empty(t, readUntilClosed(t, dial(t, f.URL())))
	f.Restore()
	f.connect()
}

func TestThrottleLimitsOnlyClientWrites(t *testing.T) {
	f := newLinkFixture(t)
	client, server := f.connect()
	text := strings.Repeat("x", 2000)
	f.Throttle(10_000)
	start := time.Now()
	writeString(t, client, text)
	requireReceived(t, server, text)
	assert.GreaterOrEqual(t, time.Since(start), 180*time.Millisecond)

	f.Throttle(1)
	writeString(t, client, text)
	writeString(t, server, text)
	requireReceived(t, client, text)
	f.Restore()
	requireReceived(t, server, text)
}
