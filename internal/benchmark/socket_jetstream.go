package main

import (
	"bytes"
	"fmt"
	"strconv"
)

// pullSocket is the bare socket of the JetStream rows. It parses only the ack
// subject of a delivery, allocates nothing per message, and calls no handler.
type pullSocket struct {
	*socket
	payloadSize int
	unread      int    // bytes at the start of buf that are not yet a whole delivery
	out         []byte // frames not yet written
}

const (
	pullInbox    = "_INBOX.socket"
	pullPrefetch = 500 // nats.go's default; the socket refills at half of it
)

func dialPullSocket(e endpoint, payloadSize int) *pullSocket {
	s := &pullSocket{socket: dialSocket(e), payloadSize: payloadSize}
	s.write([]byte("SUB " + pullInbox + " " + socketSID + "\r\n"))
	s.flush()
	return s
}

// writePending writes the frames in s.out.
func (s *pullSocket) writePending() {
	s.write(s.out)
	s.out = s.out[:0]
}

// pull requests n messages, and writes any pending acks with the request.
func (s *pullSocket) pull(n int) {
	body := `{"batch":` + strconv.Itoa(n) + `}`
	s.out = fmt.Appendf(s.out, "PUB $JS.API.CONSUMER.MSG.NEXT.%s.%s %s %d\r\n%s\r\n", streamName, formatConsumerName(0), pullInbox, len(body), body)
	s.writePending()
}

// acknowledge reads once, and queues an ack for each complete delivery. It returns
// the number of deliveries.
func (s *pullSocket) acknowledge() (n int) {
	rest := s.buf[:s.unread+must(s.conn.Read(s.buf[s.unread:]))]
	for ; ; n++ {
		line := bytes.IndexByte(rest, '\n') + 1
		end := line + s.payloadSize + len("\r\n")
		if line == 0 || end > len(rest) {
			s.unread = copy(s.buf, rest)
			return n
		}
		subject := rest[bytes.IndexByte(rest, '$'):bytes.LastIndexByte(rest[:line], ' ')]
		s.out = append(append(append(s.out, "PUB "...), subject...), " 4\r\n+ACK\r\n"...)
		rest = rest[end:]
	}
}

// consume receives and acks n messages, with one write per pull.
func (s *pullSocket) consume(n int) {
	for requested, received := 0, 0; received < n; received += s.acknowledge() {
		if batch := min(n, received+pullPrefetch) - requested; batch > 0 && requested-received <= pullPrefetch/2 {
			s.pull(batch)
			requested += batch
		}
	}
	s.writePending()
	s.flush()
}
