package main

import (
	"bufio"
	"bytes"
	"cmp"
	"net"
	"strings"
	"sync"
	"sync/atomic"
)

// mockServer is a peer with negligible cost, so that the client is the bottleneck.
// It counts what the client publishes, and replays pre-encoded frames. Commands
// apply to the client that connected last.
type mockServer struct {
	listener net.Listener
	replay   traffic
	frames   *frameCycle // built at the first command, when the client has subscribed
	latest   atomic.Pointer[mockClient]
}

func startMockServer(spec peerSpec) (peerBackend, endpoint) {
	s := &mockServer{listener: must(net.Listen("tcp", "127.0.0.1:0")), replay: spec.Traffic}
	return s, spec.Transport.serve(s.listener, func(conn net.Conn) {
		c := &mockClient{conn: conn, sids: make(map[string]string)}
		s.latest.Store(c)
		c.readLoop()
	})
}

func (s *mockServer) execute(cmd command) {
	if s.replay.Sizes == nil {
		return
	}
	c := s.latest.Load()
	if s.frames == nil {
		s.frames = newFrameCycle(s.replay.newCycle(), func(m message) []byte { return s.replay.encodeFrame(m, c.sid(m.subject)) })
	}
	s.frames.writeFrames(cmd.Send, c.write)
}

func (s *mockServer) counts() counts {
	c := s.latest.Load()
	c.mu.Lock()
	defer c.mu.Unlock()
	return counts{Published: int(c.published.Load()), Subscriptions: len(c.sids)}
}

func (s *mockServer) close() { s.listener.Close() }

type mockClient struct {
	conn      net.Conn
	writeMu   sync.Mutex // prevents a PONG from splitting a frame
	published atomic.Int64

	mu   sync.Mutex
	sids map[string]string // by subject
}

func (c *mockClient) sid(subject string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return cmp.Or(c.sids[subject], c.sids[wildcardSubject])
}

func (c *mockClient) write(frames []byte) {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	_, _ = c.conn.Write(frames) // the sample detects any loss
}

var pong = []byte("PONG\r\n")

// readLoop parses lines until the first publish, after which no SUB may follow.
func (c *mockClient) readLoop() {
	defer c.conn.Close()
	r := bufio.NewReader(c.conn)
	for {
		line, err := r.ReadString('\n')
		if err != nil {
			return
		}
		switch fields := strings.Fields(line); fields[0] {
		case "PING":
			c.write(pong)
		case "SUB":
			c.mu.Lock()
			c.sids[fields[1]] = fields[len(fields)-1]
			c.mu.Unlock()
		case "PUB", "HPUB":
			c.published.Add(1)
			c.countPublishes(r)
			return
		}
	}
}

// countPublishes does not parse. Subjects, headers and payloads contain no capital
// B or G, so each B is a PUB or an HPUB and each G a PING, at any read boundary.
// Counting single bytes is much faster than any client can write.
func (c *mockClient) countPublishes(r *bufio.Reader) {
	buf := make([]byte, chunkSize)
	for {
		n, err := r.Read(buf)
		if err != nil {
			return
		}
		c.published.Add(int64(bytes.Count(buf[:n], []byte("B"))))
		for range bytes.Count(buf[:n], []byte("G")) {
			c.write(pong)
		}
	}
}
