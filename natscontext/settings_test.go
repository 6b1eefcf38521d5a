package natscontext_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/url"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nkeys"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/natscontext"
	"github.com/mayfly-go/nats/natstest"
)

// connectTo connects to s with settings, and closes the connection when the test ends.
func connectTo(t *testing.T, s *natstest.Server, settings natscontext.Settings) *nats.Conn {
	t.Helper()
	settings.URL = s.URL()
	nc, err := settings.Connect()
	require.NoError(t, err)
	t.Cleanup(nc.Close)
	return nc
}

func TestConnectByName(t *testing.T) {
	s := natstest.Run(t, func(o *server.Options) { o.Username, o.Password = "app", "secret" })
	writeFile(t, useTemporaryHome(t), ".config/nats/context/test.json",
		fmt.Sprintf(`{"url": %q, "user": "app", "password": "secret", "creds": "unused", "inbox_prefix": "_APP"}`, s.URL()))

	nc, settings, err := natscontext.Connect("test", nats.Name("orders"))
	require.NoError(t, err)
	defer nc.Close()
	assert.Equal(t, s.URL(), settings.URL)
	assert.Equal(t, "orders", nc.Opts.Name)
	assert.True(t, strings.HasPrefix(nc.NewInbox(), "_APP."))
}

func TestConnectWithToken(t *testing.T) {
	connectTo(t, natstest.Run(t, func(o *server.Options) { o.Authorization = "secret" }), natscontext.Settings{Token: "secret"})
}

func TestConnectWithNKey(t *testing.T) {
	user := testutil.Must(nkeys.CreateUser())
	s := natstest.Run(t, func(o *server.Options) { o.Nkeys = []*server.NkeyUser{{Nkey: testutil.Must(user.PublicKey())}} })
	writeFile(t, useTemporaryHome(t), "user.nk", string(testutil.Must(user.Seed())))
	connectTo(t, s, natscontext.Settings{NKey: "~/user.nk"})
}

func TestConnectWithJWT(t *testing.T) {
	operator, account, user := testutil.Must(nkeys.CreateOperator()), testutil.Must(nkeys.CreateAccount()), testutil.Must(nkeys.CreateUser())
	resolver := &server.MemAccResolver{}
	accountKey := testutil.Must(account.PublicKey())
	require.NoError(t, resolver.Store(accountKey, testutil.Must(jwt.NewAccountClaims(accountKey).Encode(operator))))
	s := natstest.Run(t, func(o *server.Options) {
		o.TrustedKeys, o.AccountResolver = []string{testutil.Must(operator.PublicKey())}, resolver
	})
	claims, seed := jwt.NewUserClaims(testutil.Must(user.PublicKey())), testutil.Must(user.Seed())
	userJWT := testutil.Must(claims.Encode(account))
	claims.BearerToken = true
	home := useTemporaryHome(t)
	writeFile(t, home, "keys/user.creds", string(testutil.Must(jwt.FormatUserConfig(userJWT, seed))))
	t.Setenv("KEY_DIRECTORY", "keys")

	for name, settings := range map[string]natscontext.Settings{
		"creds":           {Creds: "~/${KEY_DIRECTORY}/user.creds"},
		"creds and nsc":   {Creds: "~/keys/user.creds", NSCLookup: "nsc://operator/account/user"},
		"literal seed":    {UserJWT: userJWT, UserSeed: string(seed)},
		"seed file":       {UserJWT: userJWT, NKey: writeFile(t, home, "user.nk", string(seed))},
		"bearer user_jwt": {UserJWT: testutil.Must(claims.Encode(account))},
	} {
		t.Run(name, func(t *testing.T) { connectTo(t, s, settings) })
	}
}

func TestConnectWithMutualTLSFirst(t *testing.T) {
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	der := testutil.Must(x509.CreateCertificate(rand.Reader, template, template, public, private))
	roots := x509.NewCertPool()
	roots.AddCert(testutil.Must(x509.ParseCertificate(der)))
	s := natstest.Run(t, func(o *server.Options) {
		o.TLSHandshakeFirst, o.TLSTimeout = true, 30
		o.TLSConfig = &tls.Config{
			Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}},
			ClientAuth:   tls.RequireAndVerifyClientCert, ClientCAs: roots,
		}
	})
	home := useTemporaryHome(t)
	writeFile(t, home, "cert.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})))
	writeFile(t, home, "key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: testutil.Must(x509.MarshalPKCS8PrivateKey(private))})))

	nc := connectTo(t, s, natscontext.Settings{Cert: "~/cert.pem", Key: "~/key.pem", CA: "~/cert.pem", TLSFirst: true})
	assert.True(t, testutil.Must(nc.TLSConnectionState()).HandshakeComplete)
}

// serveSocks accepts one SOCKS5 request for a host name, and connects it to
// target whatever the name is. It returns the name.
func serveSocks(listener net.Listener, target string) (host string) {
	client := testutil.Must(listener.Accept())
	read := func(count byte) []byte {
		data := make([]byte, count)
		testutil.Must(io.ReadFull(client, data))
		return data
	}
	read(read(2)[1]) // the version, and the authentication methods
	testutil.Must(client.Write([]byte{5, 0}))
	host = string(read(read(5)[4]))
	read(2) // the port
	upstream := testutil.Must(net.Dial("tcp", target))
	testutil.Must(client.Write([]byte{5, 0, 0, 1, 0, 0, 0, 0, 0, 0}))
	for _, ends := range [][2]net.Conn{{client, upstream}, {upstream, client}} {
		go func() {
			defer ends[0].Close()
			_, _ = io.Copy(ends[0], ends[1]) // It ends when either side closes.
		}()
	}
	return host
}

func TestConnectThroughSocksProxy(t *testing.T) {
	address := testutil.Must(url.Parse(natstest.Run(t).URL()))
	listener := testutil.Must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	requestedHost := make(chan string, 1)
	go func() { requestedHost <- serveSocks(listener, address.Host) }()

	nc, err := natscontext.Settings{URL: "localhost:" + address.Port(), SocksProxy: listener.Addr().String()}.Connect()
	require.NoError(t, err)
	defer nc.Close()
	require.NoError(t, nc.Flush())
	assert.Equal(t, "localhost", <-requestedHost, "the proxy resolves the name")
}

func TestConnectErrorNamesSetting(t *testing.T) {
	s := natstest.Run(t)
	absent := filepath.Join(useTemporaryHome(t), "absent")
	for _, test := range []struct {
		settings      natscontext.Settings
		expected      string
		isUnsupported bool
	}{
		{natscontext.Settings{NSCLookup: "nsc://operator"}, "nsc:", true},
		{natscontext.Settings{WinCertStoreType: "user"}, "windows_cert_store:", true},
		{natscontext.Settings{SocksProxy: "http://user:secret@127.0.0.1:1"}, "socks_proxy:", true},
		{natscontext.Settings{SocksProxy: "user:secret@127.0.0.1:port"}, "socks_proxy:", false},
		{natscontext.Settings{Password: "secret"}, "password: requires user", false},
		{natscontext.Settings{UserSeed: "secret"}, "user_seed: requires user_jwt", false},
		{natscontext.Settings{Cert: absent}, "cert: requires key", false},
		{natscontext.Settings{Key: absent}, "key: requires cert", false},
		{natscontext.Settings{Cert: absent, Key: absent}, "cert:", false},
		{natscontext.Settings{CA: absent}, "ca:", false},
		{natscontext.Settings{NKey: absent}, "nkey:", false},
		{natscontext.Settings{Creds: "op://vault/item/field"}, "creds:", false},
		{natscontext.Settings{Creds: "$MAYFLY_UNSET/user.creds"}, "creds: environment variable MAYFLY_UNSET is unset", false},
	} {
		test.settings.URL = s.URL()
		_, err := test.settings.Connect()
		require.ErrorContains(t, err, "natscontext: "+test.expected)
		assert.NotContains(t, err.Error(), "secret")
		if test.isUnsupported {
			assert.ErrorIs(t, err, natscontext.ErrUnsupportedSetting)
		}
	}
}

func TestJetStreamUsesDomainOrPrefix(t *testing.T) {
	nc := natstest.Run(t, natstest.JetStream(), func(o *server.Options) { o.JetStreamDomain = "hub" }).Connect(t)
	for settings, isReachable := range map[natscontext.Settings]bool{
		{}:                             true,
		{JSDomain: "hub"}:              true,
		{JSDomain: "other"}:            false,
		{JSAPIPrefix: "$JS.hub.API"}:   true,
		{JSAPIPrefix: "$JS.other.API"}: false,
	} {
		_, err := testutil.Must(settings.JetStream(nc)).AccountInfo(t.Context())
		assert.Equal(t, isReachable, err == nil, "%+v: %v", settings, err)
	}
	_, err := natscontext.Settings{JSDomain: "hub", JSAPIPrefix: "api"}.JetStream(nc)
	assert.ErrorContains(t, err, "jetstream_api_prefix")
}
