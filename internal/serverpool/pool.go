package serverpool

import (
	"math/rand/v2"
	"net"
	"net/url"
	"slices"
	"sync"
)

// Server is a snapshot of one entry in a Pool. Its URL is never modified.
type Server struct {
	URL *url.URL
	// TLSName is the name that its certificate must contain.
	TLSName string
	// Discovered means that a cluster advertised it, and the application did not.
	Discovered bool
	// Failures counts attempts since the last successful connection.
	Failures int
}

// Pool is an ordered set of servers, identified by host and port. It is safe
// for concurrent use.
type Pool struct {
	shuffle     bool
	maxFailures int // negative for no limit

	mu         sync.Mutex
	servers    []Server
	secure     bool
	knownHosts map[string]bool // of every server that has ever been in the pool
}

// NewPool returns a Pool that offers each server until it has failed
// maxFailures times in a row, or indefinitely if that is negative.
func NewPool(urls []*url.URL, shuffle bool, maxFailures int) *Pool {
	p := &Pool{shuffle: shuffle, maxFailures: maxFailures, knownHosts: make(map[string]bool)}
	p.Replace(urls)
	return p
}

// Replace makes urls the whole pool.
func (p *Pool) Replace(urls []*url.URL) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.servers = nil
	for _, u := range urls {
		p.secure = p.secure || u.Scheme == "tls" || u.Scheme == "wss"
		p.add(Server{URL: u, TLSName: u.Hostname()})
	}
}

// add reports whether s has never been in the pool.
func (p *Pool) add(s Server) bool {
	if p.findIndex(s.URL) >= 0 {
		return false
	}
	index := len(p.servers)
	if p.shuffle {
		index = rand.IntN(index + 1)
	}
	p.servers = slices.Insert(p.servers, index, s)
	isNew := !p.knownHosts[s.URL.Host]
	p.knownHosts[s.URL.Host] = true
	return isNew
}

func (p *Pool) findIndex(u *url.URL) int {
	return slices.IndexFunc(p.servers, func(s Server) bool { return s.URL.Host == u.Host })
}

// RequiresTLS reports whether any URL ever given required TLS. One that does
// requires it of every server.
func (p *Pool) RequiresTLS() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.secure
}

// Discover makes the addresses that from advertises the discovered part of the
// pool. They inherit all of its URL but the host. It reports whether any of them
// has never been in the pool.
func (p *Pool) Discover(from Server, addresses []string) (hasNewServer bool) {
	if len(addresses) == 0 {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	advertised := map[string]bool{from.URL.Host: true}
	for _, address := range addresses {
		parsed, err := parse(from.URL.Scheme + "://" + address)
		if err != nil {
			continue
		}
		u := new(*from.URL)
		u.Host = parsed.Host
		found := Server{URL: u, TLSName: u.Hostname(), Discovered: true}
		// Clusters advertise IP addresses, which certificates seldom list.
		if net.ParseIP(found.TLSName) != nil && net.ParseIP(from.TLSName) == nil {
			found.TLSName = from.TLSName
		}
		advertised[u.Host] = true
		hasNewServer = p.add(found) || hasNewServer
	}
	p.servers = slices.DeleteFunc(p.servers, func(s Server) bool { return s.Discovered && !advertised[s.URL.Host] })
	return hasNewServer
}

// All returns every server, in order.
func (p *Pool) All() []Server {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.servers)
}

// Candidates returns the servers below maxFailures, in order.
func (p *Pool) Candidates() []Server {
	return slices.DeleteFunc(p.All(), func(s Server) bool { return p.maxFailures >= 0 && s.Failures >= p.maxFailures })
}

// RecordFailure counts a failed attempt on s.
func (p *Pool) RecordFailure(s Server) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := p.findIndex(s.URL); i >= 0 {
		p.servers[i].Failures++
	}
}

// RecordConnect resets all failure counts, and moves s to the end: after it
// disconnects, every other server is more likely to be available.
func (p *Pool) RecordConnect(s Server) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i := range p.servers {
		p.servers[i].Failures = 0
	}
	if i := p.findIndex(s.URL); i >= 0 {
		p.servers = slices.Concat(p.servers[i+1:], p.servers[:i+1])
	}
}
