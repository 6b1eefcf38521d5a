// Package serverpool parses server URLs, and holds the servers that a connection
// may use, in the order in which to try them.
package serverpool

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"

	"github.com/mayfly-go/nats/internal/natserr"
)

var defaultPorts = map[string]string{"nats": "4222", "tls": "4222", "ws": "80", "wss": "443"}

// Parse parses server URLs. Each entry may itself be a comma-separated list.
// Every result has a scheme and a port. An error never quotes its input, any
// part of which may be a password that was not escaped.
func Parse(entries ...string) ([]*url.URL, error) {
	var texts []string
	bareScheme := "nats"
	for text := range strings.SplitSeq(strings.Join(entries, ","), ",") {
		if text = strings.TrimSpace(text); text != "" {
			texts = append(texts, text)
		}
		if scheme, _, _ := strings.Cut(strings.ToLower(text), "://"); scheme == "ws" || scheme == "wss" {
			bareScheme = scheme
		}
	}
	urls := make([]*url.URL, len(texts))
	for i, text := range texts {
		if !strings.Contains(text, "://") {
			text = bareScheme + "://" + text
		}
		var err error
		if urls[i], err = parse(text); err != nil {
			return nil, fmt.Errorf("nats: server URL %d of %d %w", i+1, len(texts), err)
		}
		if IsWebSocket(urls[i]) != IsWebSocket(urls[0]) {
			return nil, natserr.ErrMixingWebsocketSchemes
		}
	}
	return urls, nil
}

func parse(text string) (*url.URL, error) {
	const escapeHint = "; percent-encode any of / ? # , % or a space in a password or token"
	u, err := url.Parse(text)
	switch {
	case err != nil:
		return nil, errors.New("is not of the form scheme://user:password@host:port" + escapeHint)
	case strings.Contains(u.EscapedPath()+u.RawQuery+u.Fragment, "@"):
		return nil, errors.New("has an @ after its host" + escapeHint)
	case defaultPorts[u.Scheme] == "":
		return nil, errors.New("has a scheme other than nats, tls, ws or wss")
	case u.Hostname() == "":
		return nil, errors.New("has no host")
	}
	port := cmp.Or(u.Port(), defaultPorts[u.Scheme])
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return nil, errors.New("has a port outside 1 to 65535")
	}
	u.Host = net.JoinHostPort(u.Hostname(), port)
	return u, nil
}

// IsWebSocket reports whether u is a WebSocket URL.
func IsWebSocket(u *url.URL) bool { return u.Scheme == "ws" || u.Scheme == "wss" }

// FormatAddress returns u with only its scheme, host and port.
func FormatAddress(u *url.URL) string { return u.Scheme + "://" + u.Host }

// FormatRedacted returns u with any password, token or query hidden.
func FormatRedacted(u *url.URL) string {
	const hidden = "xxxxx"
	shown := *u
	if _, hasPassword := u.User.Password(); u.User != nil && !hasPassword {
		shown.User = url.User(hidden)
	}
	if u.RawQuery != "" {
		shown.RawQuery = hidden
	}
	return shown.Redacted()
}
