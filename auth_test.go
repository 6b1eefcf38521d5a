package nats_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nkeys"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/natstest"
)

func addUserinfo(url, userinfo string) string {
	return strings.Replace(url, "://", "://"+userinfo+"@", 1)
}

func TestConnectWithPasswordOrToken(t *testing.T) {
	passwordURL := natstest.Run(t, func(o *server.Options) { o.Username, o.Password = "u", "p/@\"\r\n" }).URL()
	connect(t, passwordURL, nats.UserInfo("u", "p/@\"\r\n"))
	connect(t, passwordURL, nats.UserInfoHandler(func() (string, string) { return "u", "p/@\"\r\n" }))
	nc := connect(t, addUserinfo(passwordURL, "u:p%2F%40%22%0D%0A"), nats.UserInfo("overridden", "by the URL"))
	assert.Equal(t, addUserinfo(passwordURL, "u:xxxxx"), nc.ConnectedUrlRedacted())
	assert.True(t, nc.AuthRequired())

	tokenURL := natstest.Run(t, func(o *server.Options) { o.Authorization = "s3cret" }).URL()
	connect(t, tokenURL, nats.Token("s3cret"))
	nc = connect(t, addUserinfo(tokenURL, "s3cret"))
	assert.Equal(t, addUserinfo(tokenURL, "xxxxx"), nc.ConnectedUrlRedacted())
	assert.Equal(t, []string{tokenURL}, nc.Servers())

	_, err := nats.Connect(addUserinfo(tokenURL, "wrong-s3cret"))
	assert.ErrorIs(t, err, nats.ErrAuthorization)
	assert.NotContains(t, err.Error(), "s3cret")
}

func TestTokenHandlerAfterAuthorizationFailure(t *testing.T) {
	required := "first"
	srv := natstest.Run(t, func(o *server.Options) { o.Authorization = required })
	var token atomic.Value
	token.Store("first")
	nc := connectRecorded(t, srv.URL(), nats.TokenHandler(func() string { return token.Load().(string) }))
	required = "second"
	require.NoError(t, srv.Restart())
	for range 3 {
		assert.Equal(t, asyncError{nil, nats.ErrAuthorization}, testutil.Receive(t, nc.asyncErrors))
	}
	token.Store("second")
	testutil.Receive(t, nc.reconnected)
	nc.log.WaitForText(t, "reconnected")
	assert.NotContains(t, nc.log.String(), "first")
}

// makeTextVariants returns text with each change that an editor or a paste can introduce.
func makeTextVariants(text []byte) map[string][]byte {
	return map[string][]byte{
		"clean":            text,
		"CRLF":             bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n")),
		"no final newline": bytes.TrimSpace(text),
		"byte order mark":  append([]byte("\ufeff"), text...),
		"indented":         append([]byte("\n  "), bytes.ReplaceAll(text, []byte("\n"), []byte(" \n\t"))...),
	}
}

func TestConnectWithNkey(t *testing.T) {
	key := testutil.Must(nkeys.CreateUser())
	public, seed := testutil.Must(key.PublicKey()), testutil.Must(key.Seed())
	url := natstest.Run(t, func(o *server.Options) { o.Nkeys = []*server.NkeyUser{{Nkey: public}} }).URL()
	connect(t, url, nats.Nkey(public, key.Sign))
	for _, text := range [][]byte{append(seed, '\n'), testutil.Must(jwt.DecorateSeed(seed))} {
		for _, variant := range makeTextVariants(text) {
			connect(t, url, testutil.Must(nats.NkeyOptionFromSeed(writeTempFile(t, variant))))
		}
	}
}

func TestConnectWithEverySeedAlgorithm(t *testing.T) {
	for _, algorithm := range nkeys.SignatureAlgorithms() {
		t.Run(algorithm.String(), func(t *testing.T) {
			key := testutil.Must(nkeys.CreatePairWithAlg(nkeys.PrefixByteUser, algorithm))
			public, seed := testutil.Must(key.PublicKey()), testutil.Must(key.Seed())
			url := natstest.Run(t, func(o *server.Options) { o.Nkeys = []*server.NkeyUser{{Nkey: public}} }).URL()
			connect(t, url, testutil.Must(nats.NkeyOptionFromSeed(writeTempFile(t, seed))))

			op := runOperator(t, algorithm)
			_, _, creds := op.issueUser(time.Hour)
			connect(t, op.url, nats.UserCredentials(writeTempFile(t, creds)))
		})
	}
}

// operator issues user JWTs for a server that trusts its key.
type operator struct {
	account nkeys.KeyPair
	url     string
}

func runOperator(t *testing.T, algorithm nkeys.Alg) operator {
	root := testutil.Must(nkeys.CreatePairWithAlg(nkeys.PrefixByteOperator, algorithm))
	account := testutil.Must(nkeys.CreatePairWithAlg(nkeys.PrefixByteAccount, algorithm))
	resolver, claims := new(server.MemAccResolver), jwt.NewAccountClaims(testutil.Must(account.PublicKey()))
	require.NoError(t, resolver.Store(testutil.Must(account.ID()), testutil.Must(claims.Encode(root))))
	return operator{account, natstest.Run(t, func(o *server.Options) {
		o.TrustedKeys, o.AccountResolver = []string{testutil.Must(root.PublicKey())}, resolver
	}).URL()}
}

func (op operator) issueUser(validFor time.Duration) (token string, seed, creds []byte) {
	user := testutil.Must(nkeys.CreatePairWithAlg(nkeys.PrefixByteUser, op.account.Algorithm()))
	claims := jwt.NewUserClaims(testutil.Must(user.PublicKey()))
	claims.Expires = time.Now().Add(validFor).Unix()
	token, seed = testutil.Must(claims.Encode(op.account)), testutil.Must(user.Seed())
	return token, seed, testutil.Must(jwt.FormatUserConfig(token, seed))
}

func TestConnectWithUserCredentials(t *testing.T) {
	op := runOperator(t, nkeys.AlgEd25519)
	token, seed, creds := op.issueUser(time.Hour)
	for _, variant := range makeTextVariants(creds) {
		connect(t, op.url, nats.UserCredentials(writeTempFile(t, variant)))
		connect(t, op.url, nats.UserCredentialBytes(variant))
	}
	connect(t, op.url, nats.UserCredentials(writeTempFile(t, []byte(token+"\r\n")), writeTempFile(t, seed)))
	connect(t, op.url, nats.UserJWTAndSeed(token+"\n", " "+string(seed)))
	connect(t, op.url, nats.UserJWT(func() (string, error) { return token, nil }, testutil.Must(nkeys.FromSeed(seed)).Sign))

	home := filepath.Dir(writeTempFile(t, creds))
	t.Setenv("HOME", home)
	t.Setenv("USERPROFILE", home)
	connect(t, op.url, nats.UserCredentials("~/saved"))
}

func TestUserCredentialsReloadAfterExpiry(t *testing.T) {
	t.Parallel()
	op := runOperator(t, nkeys.AlgEd25519)
	_, _, shortLived := op.issueUser(3 * time.Second)
	file := writeTempFile(t, shortLived)
	nc := connectRecorded(t, op.url, nats.UserCredentials(file))
	_, _, longLived := op.issueUser(time.Hour)
	require.NoError(t, os.WriteFile(file, longLived, 0o600))
	assert.Equal(t, asyncError{nil, nats.ErrAuthExpired}, testutil.Receive(t, nc.asyncErrors))
	testutil.Receive(t, nc.reconnected)
}

func TestPEMOptionsWithTextVariants(t *testing.T) {
	cert := newTestCert(t)
	url := useLocalhost(natstest.Run(t, cert.enableTLS).URL())
	keys := makeTextVariants(testutil.Must(os.ReadFile(cert.keyFile)))
	for name, variant := range makeTextVariants(testutil.Must(os.ReadFile(cert.certFile))) {
		certFile := writeTempFile(t, variant)
		connect(t, url, nats.RootCAs(certFile), nats.ClientCert(certFile, writeTempFile(t, keys[name])))
	}
}

func TestConnectErrorNamesInvalidFileWithoutSecrets(t *testing.T) {
	op := runOperator(t, nkeys.AlgEd25519)
	token, seed, creds := op.issueUser(time.Hour)
	seedOnly, tokenOnly := writeTempFile(t, seed), writeTempFile(t, []byte(token))
	corrupted := writeTempFile(t, bytes.Replace(creds, seed, seed[:len(seed)-2], 1))
	missing := seedOnly + ".missing"
	for _, c := range []struct {
		file string
		opt  nats.Option
	}{
		{missing, nats.UserCredentials(missing)},
		{seedOnly, nats.UserCredentials(seedOnly)},
		{tokenOnly, nats.UserCredentials(tokenOnly)},
		{corrupted, nats.UserCredentials(corrupted)},
		{seedOnly, nats.RootCAs(seedOnly)},
		{seedOnly, nats.ClientCert(seedOnly, seedOnly)},
	} {
		_, err := nats.Connect(op.url, c.opt, nats.RetryOnFailedConnect(true))
		require.ErrorContains(t, err, c.file)
		assert.NotContains(t, err.Error(), string(seed[4:20]))
		assert.NotContains(t, err.Error(), token[len(token)-20:])
	}
	_, err := nats.NkeyOptionFromSeed(writeTempFile(t, testutil.Must(op.account.Seed())))
	assert.ErrorContains(t, err, "user seed")
}

func TestConnectNormalizesURLs(t *testing.T) {
	url := natstest.Run(t).URL()
	address := strings.TrimPrefix(url, "nats://")
	for _, input := range []string{address, "NATS://" + address, " " + url + "/\r\n", url + " , " + address + ","} {
		assert.Equal(t, []string{url}, connect(t, input).Servers(), "%q", input)
	}
}
