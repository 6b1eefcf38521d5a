package natstest

import (
	"net"

	"github.com/nats-io/nats-server/v2/server"
)

// InProcess makes the server open no port. [Server.Connect] then reaches it over
// an in-memory connection, also after a [Server.Restart].
//
// Nothing then waits on the network, so the server and its clients can run inside
// [testing/synctest.Test], where timeouts and redelivery delays take no real time.
// It cannot be combined with [WebSocket], a [Cluster] or a [Link].
func InProcess() Option {
	return func(o *server.Options) { o.DontListen = true }
}

// InProcessConn returns an in-memory connection to the running server, and fails
// while the server is stopped. It makes s an argument for [nats.InProcessServer].
func (s *Server) InProcessConn() (net.Conn, error) { return s.NATS().InProcessConn() }
