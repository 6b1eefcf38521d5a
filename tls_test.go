package nats_test

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/natstest"
)

// testCert is a self-signed certificate for "localhost", and for no IP address.
type testCert struct {
	keyPair           tls.Certificate
	pool              *x509.CertPool
	certFile, keyFile string
}

func newTestCert(t *testing.T) *testCert {
	key := testutil.Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		DNSNames: []string{"localhost"}, NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
	}
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: testutil.Must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))})
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: testutil.Must(x509.MarshalPKCS8PrivateKey(key))})
	cert := &testCert{testutil.Must(tls.X509KeyPair(certPEM, keyPEM)), x509.NewCertPool(), writeTempFile(t, certPEM), writeTempFile(t, keyPEM)}
	cert.pool.AppendCertsFromPEM(certPEM)
	return cert
}

func writeTempFile(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "saved")
	require.NoError(t, os.WriteFile(path, content, 0o600))
	return path
}

func (cert *testCert) serverConfig() *tls.Config {
	return &tls.Config{Certificates: []tls.Certificate{cert.keyPair}}
}

func (cert *testCert) enableTLS(o *server.Options) {
	o.TLSConfig, o.TLSTimeout = cert.serverConfig(), testutil.Timeout.Seconds()
}

func useLocalhost(url string) string { return strings.Replace(url, "127.0.0.1", "localhost", 1) }

// requireRoundTrip publishes small and large messages on nc, and receives them on nc.
func requireRoundTrip(t *testing.T, nc *nats.Conn) {
	t.Helper()
	sub := subscribeAndFlush(t, nc, "roundtrip")
	large := bytes.Repeat([]byte("compressible "), int(nc.MaxPayload())/13)
	publishNumbers(t, nc, "roundtrip", 0, 2000)
	require.NoError(t, nc.Publish("roundtrip", large))
	expectNumbers(t, sub, 0, 2000)
	require.True(t, bytes.Equal(large, testutil.Must(sub.NextMsg(testutil.Timeout)).Data))
	require.NoError(t, sub.Unsubscribe())
	require.NoError(t, nc.Flush())
}

func TestTLS(t *testing.T) {
	cert := newTestCert(t)
	srv := natstest.Run(t, cert.enableTLS)
	nc := connect(t, useLocalhost(srv.URL()), nats.RootCAs(cert.certFile))
	requireRoundTrip(t, nc)
	assert.True(t, testutil.Must(nc.TLSConnectionState()).HandshakeComplete && nc.TLSRequired())

	for name, attempt := range map[string]func() (*nats.Conn, error){
		"unknown authority": func() (*nats.Conn, error) { return nats.Connect(useLocalhost(srv.URL())) },
		"Secure alone":      func() (*nats.Conn, error) { return nats.Connect(useLocalhost(srv.URL()), nats.Secure()) },
		"wrong name":        func() (*nats.Conn, error) { return nats.Connect(srv.URL(), nats.RootCAs(cert.certFile)) },
	} {
		_, err := attempt()
		assert.ErrorIs(t, err, nats.ErrTLS, name)
		assert.ErrorContains(t, err, "certificate", name)
	}
}

func TestTLSNeverFallsBackToPlaintext(t *testing.T) {
	cert, offerTLS := newTestCert(t), true
	srv := natstest.Run(t, func(o *server.Options) {
		if offerTLS {
			cert.enableTLS(o)
			o.AllowNonTLS = true
		}
	})
	nc := connectRecorded(t, useLocalhost(srv.URL()), nats.Secure(&tls.Config{RootCAs: cert.pool}))
	testutil.Must(nc.TLSConnectionState())

	offerTLS = false
	require.NoError(t, srv.Restart())
	for !errors.Is(testutil.Receive(t, nc.reconnectErrors), nats.ErrSecureConnWanted) {
		require.False(t, nc.IsConnected())
	}
	plain := "nats://" + srv.NATS().Addr().String()
	for _, urls := range []string{strings.Replace(plain, "nats", "tls", 1), plain + ",tls://" + useLocalhost(plain[7:])} {
		_, err := nats.Connect(urls, nats.DontRandomize())
		assert.Equal(t, nats.ErrSecureConnWanted, err)
	}
}

func TestClientCertReloadsFilesOnEachAttempt(t *testing.T) {
	cert, client := newTestCert(t), newTestCert(t)
	accepted := client
	srv := natstest.Run(t, cert.enableTLS, func(o *server.Options) {
		o.TLSConfig.ClientAuth, o.TLSConfig.ClientCAs = tls.RequireAndVerifyClientCert, accepted.pool
	})
	_, err := nats.Connect(useLocalhost(srv.URL()), nats.RootCAs(cert.certFile))
	assert.Error(t, err)
	nc := connectRecorded(t, useLocalhost(srv.URL()), nats.RootCAs(cert.certFile), nats.ClientCert(client.certFile, client.keyFile))

	accepted = newTestCert(t)
	require.NoError(t, srv.Restart())
	for !errors.Is(testutil.Receive(t, nc.reconnectErrors), nats.ErrTLS) {
		require.False(t, nc.IsConnected())
	}
	require.NoError(t, os.Rename(accepted.certFile, client.certFile))
	require.NoError(t, os.Rename(accepted.keyFile, client.keyFile))
	testutil.Receive(t, nc.reconnected)
}

func TestTLSHandshakeFirst(t *testing.T) {
	cert := newTestCert(t)
	url := useLocalhost(natstest.Run(t, cert.enableTLS, func(o *server.Options) { o.TLSHandshakeFirst = true }).URL())
	requireRoundTrip(t, connect(t, url, nats.RootCAs(cert.certFile), nats.TLSHandshakeFirst()))

	_, err := nats.Connect(url, nats.RootCAs(cert.certFile), nats.Timeout(200*time.Millisecond))
	assert.ErrorContains(t, err, "TLSHandshakeFirst")

	nc := connect(t, url, nats.Secure(), nats.SkipHostLookup(), nats.SetCustomDialer(tlsDialer{cert}))
	assert.Equal(t, "localhost", testutil.Must(nc.TLSConnectionState()).ServerName)
}

// tlsDialer performs the TLS handshake itself, so it needs the host name.
type tlsDialer struct{ cert *testCert }

func (d tlsDialer) Dial(network, address string) (net.Conn, error) {
	return tls.Dial(network, address, &tls.Config{RootCAs: d.cert.pool})
}

func (tlsDialer) SkipTLSHandshake() bool { return true }

func TestTLSVerifiesDiscoveredServerAgainstConfiguredHost(t *testing.T) {
	cert := newTestCert(t)
	first := natstest.RunCluster(t, cert.enableTLS).Servers[0]
	nc := connectRecorded(t, useLocalhost(first.URL()), nats.RootCAs(cert.certFile))
	first.Stop()
	testutil.Receive(t, nc.reconnected)
	assert.Contains(t, nc.ConnectedUrl(), "127.0.0.1")
	assert.Equal(t, "localhost", testutil.Must(nc.TLSConnectionState()).ServerName)
}

func TestWebSocket(t *testing.T) {
	for _, compress := range []bool{false, true} {
		srv := natstest.Run(t, natstest.WebSocket(), func(o *server.Options) { o.MaxPayload = 100_000 })
		dialer := new(countingDialer)
		nc := connectRecorded(t, srv.WebSocketURL(), nats.Compression(compress), nats.SetCustomDialer(dialer))
		requireRoundTrip(t, nc.Conn)
		assert.Equal(t, compress, dialer.written.Load() < 100_000)
		assert.Empty(t, nc.disconnected)

		require.NoError(t, srv.Restart())
		testutil.Receive(t, nc.reconnected)
		requireRoundTrip(t, nc.Conn)
	}
}

// countingDialer is a dialer that counts the bytes written to its sockets.
type countingDialer struct{ written atomic.Int64 }

func (d *countingDialer) Dial(network, address string) (net.Conn, error) {
	return dialWithWriteHook(network, address, func(socket net.Conn, b []byte) (int, error) {
		d.written.Add(int64(len(b)))
		return socket.Write(b)
	})
}

func TestSecureWebSocket(t *testing.T) {
	cert := newTestCert(t)
	srv := natstest.Run(t, natstest.WebSocket(), func(o *server.Options) {
		o.Websocket.NoTLS, o.Websocket.TLSConfig = false, cert.serverConfig()
	})
	_, port, _ := net.SplitHostPort(testutil.Must(url.Parse(srv.WebSocketURL())).Host)
	nc := connect(t, "wss://localhost:"+port, nats.RootCAs(cert.certFile))
	requireRoundTrip(t, nc)
	testutil.Must(nc.TLSConnectionState())
	_, err := nats.Connect("wss://localhost:" + port)
	assert.ErrorIs(t, err, nats.ErrTLS)
}

func TestWebSocketSendsPathAndHeadersToProxy(t *testing.T) {
	target := testutil.Must(url.Parse(natstest.Run(t, natstest.WebSocket()).WebSocketURL()))
	target.Scheme = "http"
	seen, forward := make(chan string, 1), httputil.NewSingleHostReverseProxy(target)
	forward.Transport = &http.Transport{DisableKeepAlives: true}
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		seen <- r.URL.RequestURI() + " " + r.Header.Get("X-Key")
		if r.URL.Path == "/closed" {
			w.WriteHeader(http.StatusForbidden)
		} else {
			forward.ServeHTTP(w, r)
		}
	}))
	defer proxy.Close()
	proxyURL := strings.Replace(proxy.URL, "http", "ws", 1)

	connect(t, proxyURL+"/own?a=b", nats.WebSocketConnectionHeaders(http.Header{"X-Key": {"fixed"}})).Close()
	assert.Equal(t, "/own?a=b fixed", <-seen)
	connect(t, proxyURL+"/own", nats.ProxyPath("nats"), nats.WebSocketConnectionHeadersHandler(func() (http.Header, error) {
		return http.Header{"X-Key": {"fresh"}}, nil
	})).Close()
	assert.Equal(t, "/nats fresh", <-seen)

	_, err := nats.Connect(proxyURL + "/closed?key=hunter2")
	assert.ErrorContains(t, err, "403")
	assert.NotContains(t, err.Error(), "hunter2")
}

func TestInProcessServer(t *testing.T) { requireRoundTrip(t, natstest.Connect(t)) }

func TestConnectMatchesErrTLSWhenPeerClosesAfterHandshake(t *testing.T) {
	cert := newTestCert(t)
	address := serveOnce(t, func(socket net.Conn) {
		_, _ = socket.Write([]byte("INFO {\"server_id\":\"mock\",\"tls_required\":true}\r\n"))
		assert.NoError(t, tls.Server(socket, cert.serverConfig()).Handshake())
	})
	_, err := nats.Connect(useLocalhost(address), nats.RootCAs(cert.certFile))
	assert.ErrorIs(t, err, nats.ErrTLS)
}
