package nats_test

import (
	"bufio"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats/internal/testutil"
)

// fakeServer is a scripted server, for behavior that a real one cannot produce.
// It sends a greeting and responds to PINGs; the test writes all other frames.
type fakeServer struct {
	url   string
	conns chan *fakeServerConn
}

// fakeServerConn is one client connection of a fakeServer.
type fakeServerConn struct {
	net.Conn
	controlLines chan string // from the client, excluding PINGs
}

const defaultInfo = `{"server_id":"fake","proto":1,"headers":true,"max_payload":1048576}`

func runFakeServer(t testing.TB, info string) *fakeServer {
	return runFakeServerWithGreeting(t, "INFO "+info+"\r\n")
}

func runFakeServerWithGreeting(t testing.TB, greeting string) *fakeServer {
	listener := testutil.Must(net.Listen("tcp", "127.0.0.1:0"))
	fake := &fakeServer{url: "nats://" + listener.Addr().String(), conns: make(chan *fakeServerConn, 1<<10)}
	var goroutines sync.WaitGroup
	var sockets []net.Conn
	acceptLoopDone := testutil.RunAsync(func() (stopped bool) {
		for {
			socket, err := listener.Accept()
			if err != nil {
				return true
			}
			sockets = append(sockets, socket)
			conn := &fakeServerConn{socket, make(chan string, 1<<10)}
			goroutines.Go(func() { conn.serve(greeting) })
			testutil.TrySend(fake.conns, conn)
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		<-acceptLoopDone
		for _, socket := range sockets {
			_ = socket.Close()
		}
		goroutines.Wait()
	})
	return fake
}

func (c *fakeServerConn) serve(greeting string) {
	_, _ = io.WriteString(c, greeting)
	for in := bufio.NewReader(c); ; {
		line, err := in.ReadString('\n')
		if err != nil {
			return
		}
		fields := strings.Fields(line)
		switch fields[0] {
		case "PING":
			_, _ = io.WriteString(c, "PONG\r\n")
			continue
		case "PUB", "HPUB":
			size, _ := strconv.Atoi(fields[len(fields)-1])
			_, _ = in.Discard(size + 2)
		}
		testutil.TrySend(c.controlLines, strings.TrimSpace(line))
	}
}

func (c *fakeServerConn) writeFrame(t testing.TB, text string) {
	t.Helper()
	_, err := io.WriteString(c, text)
	require.NoError(t, err)
}

// waitForLine returns the next control line that starts with prefix.
func (c *fakeServerConn) waitForLine(t testing.TB, prefix string) string {
	t.Helper()
	for {
		if line := testutil.Receive(t, c.controlLines); strings.HasPrefix(line, prefix) {
			return line
		}
	}
}

// dialWithWriteHook opens a socket whose writes go through write.
func dialWithWriteHook(network, address string, write func(net.Conn, []byte) (int, error)) (net.Conn, error) {
	socket, err := net.Dial(network, address)
	return hookedConn{socket, write}, err
}

type hookedConn struct {
	net.Conn
	write func(net.Conn, []byte) (int, error)
}

func (c hookedConn) Write(b []byte) (int, error) { return c.write(c.Conn, b) }
