package transport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"

	"github.com/coder/websocket"
)

// startWebSocket upgrades the open socket, which already has any TLS it needs.
func (c *Conn) startWebSocket(ctx context.Context, config *Config) error {
	header, err := config.Header()
	if err != nil {
		return err
	}
	var lower net.Conn = c.tls
	if c.tls == nil {
		c.cork = newCorkedConn(c.socket)
		lower = c.cork
	}
	options := &websocket.DialOptions{
		HTTPHeader: header,
		Host:       header.Get("Host"),
		HTTPClient: &http.Client{
			Transport: &http.Transport{
				DialContext: func(context.Context, string, string) (net.Conn, error) { return lower, nil },
			},
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}
	if config.Compress {
		options.CompressionMode = websocket.CompressionNoContextTakeover
	}
	target := *config.URL
	target.Scheme, target.User = "ws", nil
	conn, _, err := websocket.Dial(ctx, target.String(), options)
	if err != nil {
		// A *url.Error quotes the URL, whose query may hold a secret.
		if urlErr := new(url.Error); errors.As(err, &urlErr) {
			err = urlErr.Err
		}
		return fmt.Errorf("nats: WebSocket handshake with %s: %w", target.Host, err)
	}
	conn.SetReadLimit(-1)
	stream := &webSocketStream{conn: conn, transport: c}
	c.stream, c.ws = stream, stream
	return nil
}

// webSocketStream presents messages as a byte stream. Unlike the library's
// NetConn it uses no context, which would cost a goroutine hand-off per frame.
type webSocketStream struct {
	conn      *websocket.Conn
	transport *Conn
	message   io.Reader // the one being read
}

func (s *webSocketStream) Read(b []byte) (n int, err error) {
	for n == 0 && err == nil {
		if s.message == nil {
			if _, s.message, err = s.conn.Reader(context.Background()); err != nil {
				return 0, err
			}
		}
		if n, err = s.message.Read(b); err == io.EOF {
			s.message, err = nil, nil
		}
	}
	return n, err
}

// Write splits b, because a server closes the connection after a compressed message
// that inflates beyond its payload limit.
func (s *webSocketStream) Write(b []byte) (int, error) {
	for message := range slices.Chunk(b, s.transport.Info().PayloadLimit()) {
		if err := s.conn.Write(context.Background(), websocket.MessageBinary, message); err != nil {
			return 0, err
		}
	}
	return len(b), nil
}

func (s *webSocketStream) Close() error { return s.conn.CloseNow() }
