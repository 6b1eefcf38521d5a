// Package testserver runs one instance of a NATS server for natstest, from its
// start to its shutdown: embedded in this process, or as a child process if
// [BinaryVariable] is set.
package testserver

import (
	"os"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// BinaryVariable is the environment variable that names an external nats-server
// binary.
const BinaryVariable = "NATSTEST_SERVER_BINARY"

// Timeout limits the wait for a server or a cluster. It is long because a loaded
// machine under the race detector is slow to elect a leader.
const Timeout = 30 * time.Second

// Instance is a started server. Its methods are safe for concurrent use.
type Instance interface {
	// ClientURL returns the URL for clients, also after the shutdown.
	ClientURL() string
	// Running reports whether the server has not shut down.
	Running() bool
	// QueryClusterStatus returns the server's view of its cluster.
	QueryClusterStatus() (ClusterStatus, error)
	// RunLameDuck enters lame duck mode, and returns when the server has shut down.
	RunLameDuck()
	// ShutDown returns when the server has shut down. It is idempotent.
	ShutDown()
}

// ClusterStatus is one node's view of its cluster.
type ClusterStatus struct {
	Name        string
	RemoteCount int // servers that it has a route to

	IsMetaLeader  bool
	IsMetaCurrent bool     // it is the meta leader or follows one
	MetaPeers     []string // on the meta leader: the nodes that can take a replica
}

// Binary returns the external nats-server binary, or "" if servers are embedded.
func Binary() string { return os.Getenv(BinaryVariable) }

// Start starts a server, and returns once it accepts connections. It stores the
// ports that the server chose in opts. A server that opens no port is always
// embedded.
func Start(opts *server.Options) (Instance, error) {
	if binary := Binary(); binary != "" && !opts.DontListen {
		return startProcess(binary, opts)
	}
	return startEmbedded(opts)
}
