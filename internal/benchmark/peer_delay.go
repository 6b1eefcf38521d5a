package main

import (
	"io"
	"net"
	"net/url"
	"slices"
	"time"
)

// startDelayProxy returns the URL of a proxy to serverURL that adds roundTrip to
// each round trip. It runs until the process exits.
func startDelayProxy(serverURL string, roundTrip time.Duration) string {
	ln := must(net.Listen("tcp", "127.0.0.1:0"))
	go acceptLoop(ln, func(client net.Conn) {
		server := must(net.Dial("tcp", must(url.Parse(serverURL)).Host))
		go func() { _, _ = io.Copy(client, server) }()
		copyWithDelay(server, client, roundTrip)
	})
	return "nats://" + ln.Addr().String()
}

// copyWithDelay copies src to dst, delaying each write without blocking reads.
func copyWithDelay(dst io.Writer, src io.Reader, delay time.Duration) {
	type packet struct {
		bytes    []byte
		deadline time.Time
	}
	queue := make(chan packet, 4096)
	defer close(queue)
	go func() {
		for p := range queue {
			time.Sleep(time.Until(p.deadline))
			_, _ = dst.Write(p.bytes) // The sample detects any loss.
		}
	}()
	for buf := make([]byte, 64*kiB); ; {
		n, err := src.Read(buf)
		if err != nil {
			return
		}
		queue <- packet{slices.Clone(buf[:n]), time.Now().Add(delay)}
	}
}
