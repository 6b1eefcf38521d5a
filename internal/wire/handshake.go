package wire

import (
	"encoding/json"
	"fmt"

	"github.com/mayfly-go/nats/internal/natserr"
)

// Info is the argument of an INFO frame. The root package converts it to
// ServerInfo, where the fields are documented.
type Info struct {
	ID              string   `json:"server_id"`
	Name            string   `json:"server_name"`
	Proto           int      `json:"proto"`
	Version         string   `json:"version"`
	Host            string   `json:"host"`
	Port            int      `json:"port"`
	Headers         bool     `json:"headers"`
	AuthRequired    bool     `json:"auth_required"`
	TLSRequired     bool     `json:"tls_required"`
	TLSAvailable    bool     `json:"tls_available"`
	MaxPayload      int64    `json:"max_payload"`
	CID             uint64   `json:"client_id"`
	ClientIP        string   `json:"client_ip"`
	Nonce           string   `json:"nonce"`
	Cluster         string   `json:"cluster"`
	ConnectURLs     []string `json:"connect_urls"`
	LameDuckMode    bool     `json:"ldm"`
	JetStream       bool     `json:"jetstream"`
	IsSystemAccount bool     `json:"acc_is_sys"`
	RemoteAccount   string   `json:"remote_account"`
	JSApiLevel      int      `json:"api_lvl"`
	Domain          string   `json:"domain"`
}

// DefaultMaxPayload is the payload limit assumed until a server states its own.
const DefaultMaxPayload = 1 << 20

// PayloadLimit is the largest body that may be sent to the server.
func (i *Info) PayloadLimit() int {
	if i.MaxPayload <= 0 {
		return DefaultMaxPayload
	}
	return int(min(i.MaxPayload, MaxCount))
}

// ParseInfo parses an INFO frame that follows previous on the same connection. Fields
// that a server sends only once are carried forward.
func ParseInfo(data []byte, previous *Info) (*Info, error) {
	info := &Info{
		CID:             previous.CID,
		ClientIP:        previous.ClientIP,
		IsSystemAccount: previous.IsSystemAccount,
		RemoteAccount:   previous.RemoteAccount,
	}
	if err := json.Unmarshal(data, info); err != nil {
		return nil, fmt.Errorf("%w: bad INFO: %w: %w", ErrMalformed, natserr.ErrJSONParse, err)
	}
	info.LameDuckMode = info.LameDuckMode || previous.LameDuckMode
	return info, nil
}

// Connect is the argument of a CONNECT frame.
type Connect struct {
	Verbose      bool   `json:"verbose"`
	Pedantic     bool   `json:"pedantic"`
	TLSRequired  bool   `json:"tls_required"`
	Echo         bool   `json:"echo"`
	Protocol     int    `json:"protocol"`
	Headers      bool   `json:"headers"`
	NoResponders bool   `json:"no_responders"`
	Name         string `json:"name,omitempty"`
	Lang         string `json:"lang"`
	Version      string `json:"version"`
	User         string `json:"user,omitempty"`
	Password     string `json:"pass,omitempty"`
	Token        string `json:"auth_token,omitempty"`
	JWT          string `json:"jwt,omitempty"`
	Nkey         string `json:"nkey,omitempty"`
	Signature    string `json:"sig,omitempty"`
}

// Append appends c's frame.
func (c *Connect) Append(dst []byte) []byte {
	args, _ := json.Marshal(c) // Strings, numbers and booleans always encode.
	return append(append(append(dst, "CONNECT "...), args...), CRLF...)
}
