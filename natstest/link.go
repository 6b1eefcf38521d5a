package natstest

import (
	"net"
	"net/url"
	"sync"
	"testing"
	"time"
)

// Link is a TCP proxy between clients and a server that injects network
// faults. Clients connect to [Link.URL].
//
// Its methods are safe for concurrent use, and each applies to every byte that is
// written after it returns, on current and new connections. [Link.Stall],
// [Link.BlackHole] and [Link.Refuse] replace one another; [Link.Throttle] and
// [Link.CutAfter] combine with them.
//
// A cluster tells its clients the nodes' own addresses, so a client that must
// stay on the Link has to ignore discovered servers.
type Link struct {
	url        string
	target     string
	listener   *net.TCPListener
	goroutines sync.WaitGroup // the accept loop and every serveConn

	mu             sync.Mutex
	conns          map[*proxyConn]struct{} // open connections
	mode           mode
	bytesUntilCut  [2]int64      // indexed by direction; negative for no limit
	bytesPerSecond int           // limit toward the server; 0 for no limit
	nextSendTime   time.Time     // when the throttle allows the next write
	changed        chan struct{} // closed and replaced to wake waitForAction
}

type mode int

const (
	modeForward mode = iota
	modeStall
	modeBlackHole
	modeRefuse
)

var noCutLimit = [2]int64{-1, -1}

// NewLink starts a proxy to the server at targetURL, which must name a port. It
// is closed when the test ends.
func NewLink(tb testing.TB, targetURL string) *Link {
	tb.Helper()
	u, err := url.Parse(targetURL)
	if err != nil || u.Port() == "" {
		tb.Fatal("natstest: NewLink: targetURL must have the form nats://host:port")
	}
	l := &Link{
		target:        u.Host,
		listener:      listenLoopback(tb),
		conns:         make(map[*proxyConn]struct{}),
		bytesUntilCut: noCutLimit,
		changed:       make(chan struct{}),
	}
	u.Host = l.listener.Addr().String()
	l.url = u.String()
	l.goroutines.Go(l.acceptLoop)
	tb.Cleanup(func() {
		l.listener.Close()
		l.Refuse()
		l.goroutines.Wait()
	})
	return l
}

// URL returns the target's URL with the Link's address in it.
func (l *Link) URL() string { return l.url }

// Cut closes the current connections. New ones are still accepted.
func (l *Link) Cut() { l.update(l.cutAll) }

// CutAfter cuts the Link, one time, as soon as toServer more bytes have passed
// toward the server or toClient more toward the clients. A negative count is no
// limit, and zero cuts now.
func (l *Link) CutAfter(toServer, toClient int64) {
	l.update(func() {
		l.bytesUntilCut = [2]int64{upstream: toServer, downstream: toClient}
		if toServer == 0 || toClient == 0 {
			l.bytesUntilCut = noCutLimit
			l.cutAll()
		}
	})
}

// Stall stops reading from clients, whose writes block once the socket buffers
// are full. The server's bytes still reach them, and nothing is lost.
func (l *Link) Stall() { l.update(func() { l.setMode(modeStall) }) }

// BlackHole discards all that either side sends, including a close, and leaves
// the sockets open. When it ends, connections that lost anything are cut, so
// that none resumes in the middle of a frame.
func (l *Link) BlackHole() { l.update(func() { l.setMode(modeBlackHole) }) }

// Refuse cuts the current connections and closes new ones at once.
func (l *Link) Refuse() {
	l.update(func() {
		l.setMode(modeRefuse)
		l.cutAll()
	})
}

// Throttle limits what the clients together send to the server. Zero or less
// removes the limit.
func (l *Link) Throttle(bytesPerSecond int) {
	l.update(func() { l.bytesPerSecond, l.nextSendTime = max(bytesPerSecond, 0), time.Time{} })
}

// Restore clears every fault, including a throttle and a pending [Link.CutAfter].
func (l *Link) Restore() {
	l.update(func() {
		l.setMode(modeForward)
		l.bytesUntilCut, l.bytesPerSecond = noCutLimit, 0
	})
}

// update runs f under l.mu, and wakes every blocked waitForAction.
func (l *Link) update(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f()
	close(l.changed)
	l.changed = make(chan struct{})
}

// setMode sets the mode. The caller holds l.mu, as for cut and cutAll.
func (l *Link) setMode(m mode) {
	l.mode = m
	for c := range l.conns {
		if c.hasLostBytes && m != modeBlackHole {
			l.cut(c)
		}
	}
}

func (l *Link) cutAll() {
	for c := range l.conns {
		l.cut(c)
	}
}

func (l *Link) cut(c *proxyConn) {
	delete(l.conns, c)
	c.client.Close()
	c.server.Close()
}
