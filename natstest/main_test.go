package natstest_test

import (
	"bufio"
	"io"
	"net"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/mayfly-go/nats/internal/testutil"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func parseHost(t *testing.T, rawURL string) string {
	t.Helper()
	u, err := url.Parse(rawURL)
	require.NoError(t, err)
	return u.Host
}

func dial(t *testing.T, rawURL string) *net.TCPConn {
	t.Helper()
	conn, err := net.Dial("tcp", parseHost(t, rawURL))
	require.NoError(t, err)
	return manageConn(t, conn)
}

// manageConn sets a deadline on conn, and closes it when the test ends.
func manageConn(t *testing.T, conn net.Conn) *net.TCPConn {
	t.Helper()
	t.Cleanup(func() { conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(testutil.Timeout)))
	return conn.(*net.TCPConn)
}

func writeString(t *testing.T, w io.Writer, text string) {
	t.Helper()
	_, err := io.WriteString(w, text)
	require.NoError(t, err)
}

// rawClient writes protocol frames directly, so that these tests do not depend
// on package nats.
type rawClient struct {
	t     *testing.T
	conn  net.Conn
	lines *bufio.Scanner
}

func connectRaw(t *testing.T, rawURL string) *rawClient {
	t.Helper()
	conn := dial(t, rawURL)
	s := &rawClient{t, conn, bufio.NewScanner(conn)}
	writeString(t, conn, `CONNECT {"verbose":false,"protocol":1}`+"\r\nSUB reply 1\r\nPING\r\n")
	s.waitForLine("PONG")
	return s
}

// waitForLine returns the next line that contains text.
func (s *rawClient) waitForLine(text string) string {
	s.t.Helper()
	for s.lines.Scan() {
		if strings.Contains(s.lines.Text(), text) {
			return s.lines.Text()
		}
	}
	require.FailNow(s.t, "the connection ended", "waiting for %q: %v", text, s.lines.Err())
	return ""
}
