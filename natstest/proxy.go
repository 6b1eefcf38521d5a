package natstest

import (
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/mayfly-go/nats/internal/testserver"
)

type direction int

const (
	upstream   direction = iota // client to server
	downstream                  // server to client
)

const (
	// clientReadBufferSize limits the socket receive buffer for a client, which
	// would otherwise absorb megabytes during a stall or a throttle.
	clientReadBufferSize = 256 << 10
	// throttleStepsPerSecond is the number of writes into which one second of
	// throttled bytes is split.
	throttleStepsPerSecond = 50
)

// proxyConn is one client's connection through a Link.
type proxyConn struct {
	client, server *net.TCPConn

	// Guarded by Link.mu.
	hasLostBytes bool // BlackHole discarded data or a close
	cutPending   bool // CutAfter's last bytes are being written; the cut follows
}

// action is what a Link does with the bytes that a proxyConn has read.
type action struct {
	forwardCount int  // bytes to forward now; the rest need another action
	discard      bool // discard all of the bytes
	cut          bool // after forwarding, cut the connections with cutPending set

	// If stateChanged is set, nothing is forwarded yet: decide again when it or
	// timer is ready.
	stateChanged <-chan struct{}
	timer        <-chan time.Time
}

// acceptLoop starts a proxyConn for each client until the listener closes.
func (l *Link) acceptLoop() {
	for {
		client, err := l.listener.AcceptTCP()
		if err != nil {
			return
		}
		if c := l.dialTarget(client); c != nil {
			l.goroutines.Go(func() { l.serveConn(c) })
		} else {
			client.Close()
		}
	}
}

// dialTarget connects client to the target. It returns nil in modeRefuse or if
// the dial fails.
func (l *Link) dialTarget(client *net.TCPConn) *proxyConn {
	if l.isRefusing() {
		return nil
	}
	server, err := net.DialTimeout("tcp", l.target, testserver.Timeout)
	if err != nil {
		return nil
	}
	_ = client.SetReadBuffer(clientReadBufferSize) // a closed socket fails its first read too
	c := &proxyConn{client: client, server: server.(*net.TCPConn)}
	l.update(func() {
		l.conns[c] = struct{}{}
		if l.mode == modeRefuse { // Refuse was called during the dial
			l.cut(c)
		}
	})
	return c
}

func (l *Link) isRefusing() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.mode == modeRefuse
}

// serveConn runs c until both directions have ended.
func (l *Link) serveConn(c *proxyConn) {
	var copiers sync.WaitGroup
	copiers.Go(func() { l.copyStream(c, upstream, c.client, c.server) })
	l.copyStream(c, downstream, c.server, c.client)
	copiers.Wait()
	l.update(func() {
		if !c.hasLostBytes { // a black hole keeps the sockets open until it ends
			l.cut(c)
		}
	})
}

// copyStream copies src to dst, and then propagates the read error: io.EOF as a
// half-close, any other as a cut. A failed write ends only this direction, so
// that the bytes that dst sent before it closed are still delivered.
func (l *Link) copyStream(c *proxyConn, dir direction, src, dst *net.TCPConn) {
	buf := make([]byte, 32<<10)
	for {
		n, err := src.Read(buf)
		if err == nil {
			if l.forward(c, dir, dst, buf[:n]) != nil {
				return
			}
			continue
		}
		switch {
		case l.waitForAction(c, dir, 0).discard:
		case errors.Is(err, io.EOF):
			_ = dst.CloseWrite() // the opposite copyStream detects a closed dst
		default:
			l.update(func() { l.cut(c) })
		}
		return
	}
}

func (l *Link) forward(c *proxyConn, dir direction, dst *net.TCPConn, data []byte) error {
	for len(data) > 0 {
		act := l.waitForAction(c, dir, len(data))
		if act.discard {
			return nil
		}
		_, err := dst.Write(data[:act.forwardCount])
		if act.cut {
			l.update(l.cutPendingConns)
		}
		if err != nil {
			return err
		}
		data = data[act.forwardCount:]
	}
	return nil
}

// waitForAction blocks while a stall or a throttle delays n bytes. The action is
// decided after the read, so that a new fault also applies to a Read that was
// already blocked.
func (l *Link) waitForAction(c *proxyConn, dir direction, n int) action {
	for {
		act := l.decideAction(c, dir, n)
		if act.stateChanged == nil {
			return act
		}
		select {
		case <-act.stateChanged:
		case <-act.timer:
		}
	}
}

func (l *Link) decideAction(c *proxyConn, dir direction, n int) action {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch _, live := l.conns[c]; {
	case !live || c.cutPending:
		return action{discard: true}
	case l.mode == modeBlackHole:
		c.hasLostBytes = true
		return action{discard: true}
	case l.mode == modeStall && dir == upstream:
		return action{stateChanged: l.changed}
	}
	if l.bytesPerSecond > 0 && dir == upstream {
		if wait := time.Until(l.nextSendTime); wait > 0 {
			return action{stateChanged: l.changed, timer: time.After(wait)}
		}
		n = min(n, max(l.bytesPerSecond/throttleStepsPerSecond, 1))
		l.nextSendTime = time.Now().Add(time.Duration(n) * time.Second / time.Duration(l.bytesPerSecond))
	}
	return l.chargeCutLimit(dir, n)
}

// chargeCutLimit subtracts n from bytesUntilCut[dir]. The caller holds l.mu, as
// for cutPendingConns.
func (l *Link) chargeCutLimit(dir direction, n int) action {
	remaining := l.bytesUntilCut[dir]
	if remaining < 0 {
		return action{forwardCount: n}
	}
	if int64(n) < remaining {
		l.bytesUntilCut[dir] -= int64(n)
		return action{forwardCount: n}
	}
	l.bytesUntilCut = noCutLimit
	for c := range l.conns {
		c.cutPending = true
	}
	return action{forwardCount: int(remaining), cut: true}
}

func (l *Link) cutPendingConns() {
	for c := range l.conns {
		if c.cutPending {
			l.cut(c)
		}
	}
}
