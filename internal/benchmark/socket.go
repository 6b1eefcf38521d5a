package main

import (
	"bufio"
	"net"
	"net/url"
	"strings"
)

// socket gives the upper bound for any client: it writes pre-encoded frames, and
// counts the bytes that it reads without parsing them.
type socket struct {
	conn net.Conn
	buf  []byte

	frameSizes []int // of the cycle of messages that arrive
	next       int   // index in frameSizes
	partial    int   // bytes read of that frame
}

const socketSID = "1"

func dialSocket(e endpoint) *socket {
	s := &socket{conn: must(net.Dial("tcp", must(url.Parse(e.URL)).Host)), buf: make([]byte, chunkSize)}
	s.write([]byte(`CONNECT {"verbose":false,"pedantic":false}` + "\r\n"))
	s.flush()
	return s
}

func (s *socket) write(data []byte) { must(s.conn.Write(data)) }

// flush makes a round trip. No message may be in flight to s.
func (s *socket) flush() {
	s.write([]byte("PING\r\n"))
	for lines := bufio.NewReader(s.conn); !strings.HasPrefix(must(lines.ReadString('\n')), "PONG"); {
		continue
	}
}

// newPublisher returns a function that publishes the next n messages of cycle.
func (s *socket) newPublisher(t traffic, cycle []message) func(n int) {
	frames := newFrameCycle(cycle, func(m message) []byte { return t.encodeFrame(m, "") })
	return func(n int) { frames.writeFrames(n, s.write) }
}

// subscribe subscribes to subject, on which cycle must arrive in order.
func (s *socket) subscribe(subject string, t traffic, cycle []message) {
	for _, m := range cycle {
		s.frameSizes = append(s.frameSizes, len(t.encodeFrame(m, socketSID)))
	}
	s.write([]byte("SUB " + subject + " " + socketSID + "\r\n"))
	s.flush()
}

// receive reads once, and returns how many messages that completed.
func (s *socket) receive() (n int) {
	for s.partial += must(s.conn.Read(s.buf)); s.partial >= s.frameSizes[s.next]; n++ {
		s.partial -= s.frameSizes[s.next]
		if s.next++; s.next == len(s.frameSizes) {
			s.next = 0
		}
	}
	return n
}

// readLoop calls arrived after each read, until the process exits.
func (s *socket) readLoop(arrived func(messages int)) {
	for {
		arrived(s.receive())
	}
}
