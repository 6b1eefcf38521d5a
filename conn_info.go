package nats

import (
	"cmp"
	"crypto/tls"
	"net"
	"net/url"
	"slices"
	"time"

	"github.com/mayfly-go/nats/internal/core"
	"github.com/mayfly-go/nats/internal/serverpool"
	"github.com/mayfly-go/nats/internal/wire"
)

// ServerInfo is what a server reports about itself and about this client.
type ServerInfo struct {
	ID              string   `json:"server_id"`                // unique to one run of the server
	Name            string   `json:"server_name"`              // as configured, or else the ID
	Proto           int      `json:"proto"`                    // the protocol level
	Version         string   `json:"version"`                  // of nats-server
	Host            string   `json:"host"`                     // where it listens
	Port            int      `json:"port"`                     // where it listens
	Headers         bool     `json:"headers"`                  // it supports headers
	AuthRequired    bool     `json:"auth_required,omitempty"`  // it requires credentials
	TLSRequired     bool     `json:"tls_required,omitempty"`   // it rejects plaintext
	TLSAvailable    bool     `json:"tls_available,omitempty"`  // it accepts TLS or plaintext
	MaxPayload      int64    `json:"max_payload"`              // headers and data, in bytes
	CID             uint64   `json:"client_id,omitempty"`      // its ID for this client
	ClientIP        string   `json:"client_ip,omitempty"`      // this client's address
	Nonce           string   `json:"nonce,omitempty"`          // what the client must sign
	Cluster         string   `json:"cluster,omitempty"`        // its cluster's name
	ConnectURLs     []string `json:"connect_urls,omitempty"`   // its cluster's addresses
	LameDuckMode    bool     `json:"ldm,omitempty"`            // it will shut down
	JetStream       bool     `json:"jetstream,omitempty"`      // it runs JetStream
	IsSystemAccount bool     `json:"acc_is_sys,omitempty"`     // this client is in the system account
	RemoteAccount   string   `json:"remote_account,omitempty"` // this client's account
	JSApiLevel      int      `json:"api_lvl,omitempty"`        // its JetStream API level
	Domain          string   `json:"domain,omitempty"`         // its JetStream domain
}

func newServerInfo(info *wire.Info) ServerInfo {
	public := ServerInfo(*info)
	public.ConnectURLs = slices.Clone(public.ConnectURLs)
	return public
}

// Statistics counts a connection's traffic. Bytes are headers and data.
type Statistics struct {
	InMsgs     uint64 // received, including those dropped later
	OutMsgs    uint64 // accepted for publishing
	InBytes    uint64
	OutBytes   uint64
	Reconnects uint64
}

// Stats returns the counts so far.
func (nc *Conn) Stats() Statistics {
	out := nc.core.PublishStats()
	inMsgs, inBytes := nc.core.ReceiveStats()
	return Statistics{inMsgs, out.Msgs, inBytes, out.Bytes, nc.core.TakeSnapshot().ReconnectCount}
}

// Buffered returns the number of bytes that wait to be written.
func (nc *Conn) Buffered() (int, error) {
	if nc.IsClosed() {
		return -1, ErrConnectionClosed
	}
	return nc.core.BufferedBytes(), nil
}

// describeServer applies format to the current state, or returns "" while disconnected.
func (nc *Conn) describeServer(format func(core.Snapshot) string) string {
	if nc != nil {
		if snapshot := nc.core.TakeSnapshot(); snapshot.Transport != nil {
			return format(snapshot)
		}
	}
	return ""
}

// getConnectedInfo returns the current server's INFO, or an empty one while disconnected.
func (nc *Conn) getConnectedInfo() *wire.Info {
	if nc != nil {
		if snapshot := nc.core.TakeSnapshot(); snapshot.Transport != nil {
			return snapshot.Info
		}
	}
	return new(wire.Info)
}

// ConnectedUrl returns the server's URL, with any credentials, or "" while disconnected.
func (nc *Conn) ConnectedUrl() string { //nolint:revive // The name is nats.go's.
	return nc.describeServer(func(s core.Snapshot) string { return s.URL.String() })
}

// ConnectedUrlRedacted is [Conn.ConnectedUrl] with any password or token hidden.
func (nc *Conn) ConnectedUrlRedacted() string { //nolint:revive // The name is nats.go's.
	return nc.describeServer(func(s core.Snapshot) string { return serverpool.FormatRedacted(s.URL) })
}

// ConnectedAddr returns the server's address, or "" while disconnected.
func (nc *Conn) ConnectedAddr() string {
	return nc.describeServer(func(s core.Snapshot) string { return s.Transport.RemoteAddr().String() })
}

// LocalAddr returns the socket's own address, or "" while disconnected.
func (nc *Conn) LocalAddr() string {
	return nc.describeServer(func(s core.Snapshot) string { return s.Transport.LocalAddr().String() })
}

// ConnectedServerId returns the server's id, or "" while disconnected.
func (nc *Conn) ConnectedServerId() string { return nc.getConnectedInfo().ID } //nolint:revive // The name is nats.go's.

// ConnectedServerName returns the server's name, or "" while disconnected.
func (nc *Conn) ConnectedServerName() string { return nc.getConnectedInfo().Name }

// ConnectedServerVersion returns the server's version, or "" while disconnected.
func (nc *Conn) ConnectedServerVersion() string { return nc.getConnectedInfo().Version }

// ConnectedClusterName returns the server's cluster, or "" if it has none or while disconnected.
func (nc *Conn) ConnectedClusterName() string { return nc.getConnectedInfo().Cluster }

// ConnectedDomain returns the server's JetStream domain, or "" if it has none or while disconnected.
func (nc *Conn) ConnectedDomain() string { return nc.getConnectedInfo().Domain }

// ConnectedServerJetStream returns whether the server runs JetStream, and at what API level.
func (nc *Conn) ConnectedServerJetStream() (enabled bool, apiLevel int) {
	info := nc.getConnectedInfo()
	return info.JetStream, info.JSApiLevel
}

// RemoteAccount returns the account that the client is in, or "" while disconnected.
func (nc *Conn) RemoteAccount() string { return nc.getConnectedInfo().RemoteAccount }

// IsSystemAccount reports whether the client is connected in the system account.
func (nc *Conn) IsSystemAccount() bool { return nc.getConnectedInfo().IsSystemAccount }

// MaxPayload returns the most bytes of headers and data that the current or
// last server accepts in a message.
func (nc *Conn) MaxPayload() int64 { return nc.core.TakeSnapshot().Info.MaxPayload }

// HeadersSupported reports whether the current or last server supports headers.
func (nc *Conn) HeadersSupported() bool { return nc.core.TakeSnapshot().Info.Headers }

// AuthRequired reports whether the current or last server requires credentials.
func (nc *Conn) AuthRequired() bool { return nc.core.TakeSnapshot().Info.AuthRequired }

// TLSRequired reports whether the current or last server rejects plaintext.
func (nc *Conn) TLSRequired() bool { return nc.core.TakeSnapshot().Info.TLSRequired }

// GetClientID returns the current or last server's ID for this client.
func (nc *Conn) GetClientID() (uint64, error) {
	switch s := nc.core.TakeSnapshot(); {
	case s.Status == core.StatusClosed:
		return 0, ErrConnectionClosed
	case s.Info.CID == 0:
		return 0, ErrClientIDNotSupported
	default:
		return s.Info.CID, nil
	}
}

// GetClientIP returns this client's address as the current or last server saw it.
func (nc *Conn) GetClientIP() (net.IP, error) {
	switch s := nc.core.TakeSnapshot(); {
	case s.Status == core.StatusClosed:
		return nil, ErrConnectionClosed
	case s.Info.ClientIP == "":
		return nil, ErrClientIPNotSupported
	default:
		return net.ParseIP(s.Info.ClientIP), nil
	}
}

// TLSConnectionState describes the TLS session with the current server.
func (nc *Conn) TLSConnectionState() (tls.ConnectionState, error) {
	switch s := nc.core.TakeSnapshot(); {
	case s.Transport == nil:
		return tls.ConnectionState{}, ErrDisconnected
	case s.Transport.TLS() == nil:
		return tls.ConnectionState{}, ErrConnectionNotTLS
	default:
		return s.Transport.TLS().ConnectionState(), nil
	}
}

// Server is a server that a connection may use.
type Server struct {
	URL *url.URL
	// Reconnects counts its failed attempts since the last successful connection.
	Reconnects int
}

func newServers(pool []serverpool.Server) []Server {
	public := make([]Server, len(pool))
	for i, s := range pool {
		public[i] = Server{new(*s.URL), s.Failures}
	}
	return public
}

// ServerPool returns the servers that the connection knows, in the order in
// which it would try them.
func (nc *Conn) ServerPool() []Server { return newServers(nc.pool.All()) }

// SetServerPool replaces the known servers, from the next attempt to reconnect.
// Discovery continues to add to them. A tls:// or wss:// URL requires TLS with
// every server, and nothing turns that off again.
func (nc *Conn) SetServerPool(urls []string) error {
	parsed, err := serverpool.Parse(urls...)
	switch {
	case nc.IsClosed():
		return ErrConnectionClosed
	case err != nil:
		return err
	case len(parsed) == 0:
		return ErrNoServers
	case serverpool.IsWebSocket(parsed[0]) != serverpool.IsWebSocket(nc.pool.All()[0].URL):
		return ErrMixingWebsocketSchemes
	}
	nc.pool.Replace(parsed)
	return nil
}

// Servers returns the URLs of all known servers, without credentials.
func (nc *Conn) Servers() []string { return nc.listServerURLs(false) }

// DiscoveredServers returns those of [Conn.Servers] that a cluster advertised.
func (nc *Conn) DiscoveredServers() []string { return nc.listServerURLs(true) }

func (nc *Conn) listServerURLs(onlyDiscovered bool) []string {
	urls := []string{}
	for _, s := range nc.pool.All() {
		if s.Discovered || !onlyDiscovered {
			urls = append(urls, serverpool.FormatAddress(s.URL))
		}
	}
	return urls
}

// adaptServerChooser adapts choose, which may be nil, to package core.
func adaptServerChooser(choose ReconnectToServerHandler) func([]serverpool.Server, *wire.Info) (*url.URL, time.Duration) {
	if choose == nil {
		return nil
	}
	return func(candidates []serverpool.Server, last *wire.Info) (*url.URL, time.Duration) {
		choice, delay := choose(newServers(candidates), newServerInfo(last))
		if choice == nil {
			return nil, 0
		}
		return cmp.Or(choice.URL, new(url.URL)), delay
	}
}
