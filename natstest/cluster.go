package natstest

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/mayfly-go/nats/internal/testserver"
)

const clusterSize = 3

// Cluster is three servers, each routed to the others.
type Cluster struct {
	// Servers are the nodes. One that is restarted rejoins automatically.
	Servers []*Server
}

// RunCluster starts a cluster that is closed when the test ends, and waits
// until it is ready. The options apply to every node.
func RunCluster(tb testing.TB, opts ...Option) *Cluster {
	tb.Helper()
	ports := findFreePorts(tb, clusterSize)
	c := new(Cluster)
	for i := range ports {
		c.Servers = append(c.Servers, Run(tb, append([]Option{withClusterNode(i, ports)}, opts...)...))
	}
	// On nats-server 2.10, a node can stay behind the first meta leader indefinitely.
	if c.pollReady(testserver.Timeout/2) != nil {
		for _, s := range c.Servers {
			if err := s.Restart(); err != nil {
				tb.Fatalf("natstest: restarting a cluster that did not form: %v", err)
			}
		}
	}
	c.WaitReady(tb)
	return c
}

// URL returns every node's address, separated by commas.
func (c *Cluster) URL() string {
	urls := make([]string, len(c.Servers))
	for i, s := range c.Servers {
		urls[i] = s.URL()
	}
	return strings.Join(urls, ",")
}

// WaitReady waits until the running nodes are routed to each other and, with
// JetStream, have a meta leader that can place a replica on each of them. It
// ignores stopped nodes, and fails the test if the others are not ready in 30 s.
func (c *Cluster) WaitReady(tb testing.TB) {
	tb.Helper()
	if err := c.pollReady(testserver.Timeout); err != nil {
		tb.Fatalf("natstest: the cluster is not ready after %v: %v", testserver.Timeout, err)
	}
}

// pollReady repeats checkReady for at most timeout, since the server has no event for it.
func (c *Cluster) pollReady(timeout time.Duration) error {
	for deadline := time.Now().Add(timeout); ; time.Sleep(10 * time.Millisecond) {
		if err := c.checkReady(); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

// checkReady returns an error that describes why the cluster is not ready, or nil.
func (c *Cluster) checkReady() error {
	var running []testserver.ClusterStatus
	for _, s := range c.Servers {
		if node := s.current.Load(); node.Running() {
			status, err := node.QueryClusterStatus()
			if err != nil {
				return err
			}
			running = append(running, status)
		}
	}
	for _, node := range running {
		if expected := len(running) - 1; node.RemoteCount != expected {
			return fmt.Errorf("%s is routed to %d of %d peers", node.Name, node.RemoteCount, expected)
		}
	}
	if !c.Servers[0].current.Load().opts.JetStream {
		return nil
	}
	leader := slices.IndexFunc(running, func(node testserver.ClusterStatus) bool { return node.IsMetaLeader })
	if leader < 0 {
		return errors.New("JetStream has no meta leader")
	}
	for _, node := range running {
		if !slices.Contains(running[leader].MetaPeers, node.Name) || !node.IsMetaCurrent {
			return fmt.Errorf("%s has not caught up with the meta leader", node.Name)
		}
	}
	return nil
}

// withClusterNode configures the node that accepts routes on ports[i].
func withClusterNode(i int, ports []int) Option {
	return func(o *server.Options) {
		o.ServerName = fmt.Sprintf("node-%d", i)
		o.Cluster.Name = "natstest"
		o.Cluster.Host = loopback
		o.Cluster.Port = ports[i]
		// With one route per pair, a peer that is known is fully connected.
		o.Cluster.PoolSize = -1
		for _, port := range ports {
			o.Routes = append(o.Routes, &url.URL{Scheme: "nats", Host: fmt.Sprintf("%s:%d", loopback, port)})
		}
	}
}

// findFreePorts picks route ports in advance, since clustered JetStream refuses to
// start without knowing its routes. They are below the ephemeral range, so the
// kernel cannot assign one to another socket before its node has bound it.
func findFreePorts(tb testing.TB, n int) (ports []int) {
	tb.Helper()
	const minPort, maxPort, maxAttempts = 15000, 32000, 1000
	for range maxAttempts {
		port := minPort + rand.IntN(maxPort-minPort)
		ln, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.ParseIP(loopback), Port: port})
		if err != nil {
			continue
		}
		defer ln.Close() // kept open until all are picked, so that they differ
		if ports = append(ports, port); len(ports) == n {
			return ports
		}
	}
	tb.Fatalf("natstest: found no %d free ports between %d and %d", n, minPort, maxPort)
	return nil
}

func listenLoopback(tb testing.TB) *net.TCPListener {
	tb.Helper()
	ln, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.ParseIP(loopback)})
	if err != nil {
		tb.Fatalf("natstest: %v", err)
	}
	return ln
}
