package testserver

import (
	"fmt"

	"github.com/nats-io/nats-server/v2/server"
)

// Embedded is an [Instance] that runs in this process.
type Embedded struct{ *server.Server }

func startEmbedded(opts *server.Options) (Instance, error) {
	ns, err := server.NewServer(opts)
	if err != nil {
		return nil, err
	}
	e := Embedded{ns}
	e.Start()
	if !e.ReadyForConnections(Timeout) {
		e.ShutDown()
		return nil, fmt.Errorf("not ready after %v; a port may be in use", Timeout)
	}
	return e, nil
}

// QueryClusterStatus implements [Instance]. It never fails.
func (e Embedded) QueryClusterStatus() (ClusterStatus, error) {
	return ClusterStatus{
		Name:          e.Name(),
		RemoteCount:   e.NumRemotes(),
		IsMetaLeader:  e.JetStreamIsLeader(),
		IsMetaCurrent: e.JetStreamIsCurrent(),
		MetaPeers:     e.JetStreamClusterPeers(),
	}, nil
}

// RunLameDuck implements [Instance].
func (e Embedded) RunLameDuck() {
	e.LameDuckShutdown()
	e.WaitForShutdown()
}

// ShutDown implements [Instance].
func (e Embedded) ShutDown() {
	e.Shutdown()
	e.WaitForShutdown()
}
