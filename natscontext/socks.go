package natscontext

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"

	"golang.org/x/net/proxy"

	"github.com/mayfly-go/nats"
)

func (s Settings) applySocksProxy(o *nats.Options) error {
	address := s.SocksProxy
	if !strings.Contains(address, "://") {
		address = "socks5://" + address
	}
	proxyURL, err := url.Parse(address)
	if err != nil || proxyURL.Hostname() == "" {
		return errors.New("must be host:port or a socks5:// URL") // The parser's error would quote a password.
	}
	dialer, err := proxy.FromURL(proxyURL, proxy.Direct)
	contextDialer, ok := dialer.(proxy.ContextDialer)
	if err != nil || !ok {
		return fmt.Errorf("%w: the scheme must be socks5 or socks5h, got %q", ErrUnsupportedSetting, proxyURL.Scheme)
	}
	o.CustomDialer, o.SkipHostLookup = socksDialer{contextDialer, o}, true
	return nil
}

// socksDialer limits each dial, with the proxy's handshake, to the connection's Timeout.
type socksDialer struct {
	proxy   proxy.ContextDialer
	options *nats.Options // read at each dial, because a later option may set Timeout
}

func (d socksDialer) Dial(network, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), cmp.Or(d.options.Timeout, nats.DefaultTimeout))
	defer cancel()
	return d.proxy.DialContext(ctx, network, address)
}
