package testserver

import (
	"net/url"
	"path/filepath"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// roundTripConfig returns the options that a server parses from the file written for opts.
func roundTripConfig(t *testing.T, opts *server.Options) *server.Options {
	t.Helper()
	path := filepath.Join(t.TempDir(), "server.conf")
	require.NoError(t, writeConfig(path, opts))
	parsed, err := server.ProcessConfigFile(path)
	require.NoError(t, err)
	return parsed
}

func TestWriteConfigPreservesSupportedFields(t *testing.T) {
	opts := &server.Options{
		ServerName: "one", Host: "127.0.0.1", Port: server.RANDOM_PORT, Tags: []string{"az:1"},
		MaxConn: 1, MaxSubs: 2, MaxControlLine: 300, MaxPayload: 400, MaxPending: 8 << 30,
		WriteDeadline: 1500 * time.Millisecond, PingInterval: time.Minute, LameDuckGracePeriod: time.Second, LameDuckDuration: time.Hour,
		JetStream: true, StoreDir: `/a "b"`, JetStreamDomain: "hub", JetStreamMaxMemory: 5 << 20, JetStreamMaxStore: 6 << 30,
		Cluster: server.ClusterOpts{Name: "c", Host: "127.0.0.1", Port: 7, PoolSize: -1},
		Routes:  []*url.URL{{Scheme: "nats", Host: "127.0.0.1:8"}},
		Users: []*server.User{{Username: "u", Password: "$p", Permissions: &server.Permissions{
			Publish:   &server.SubjectPermission{Allow: []string{"$JS.API.>"}},
			Subscribe: &server.SubjectPermission{Deny: []string{">"}},
			Response:  &server.ResponsePermission{MaxMsgs: 3, Expires: time.Second},
		}}},
		NoAuthUser: "u",
	}
	for _, opts := range []*server.Options{
		opts,
		{Host: "127.0.0.1", Port: 1, Username: "u", Password: "p"},
		{Host: "127.0.0.1", Port: 1, Authorization: "token"},
	} {
		parsed := roundTripConfig(t, opts)
		for _, field := range optionFields {
			if expected := field.valueIn(opts); !expected.IsZero() {
				assert.Equal(t, expected.Interface(), field.valueIn(parsed).Interface(), field.name)
			}
		}
		assert.Equal(t, "127.0.0.1", parsed.HTTPHost)
	}
}

func TestWriteConfigMergesTextWithFields(t *testing.T) {
	t.Setenv(BinaryVariable, "nats-server")
	opts := &server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, MaxPayload: 1}
	require.NoError(t, ApplyConfigText(opts, `max_payload: 2KB, max_subscriptions: 3, jetstream { domain: hub }`))
	require.NoError(t, ApplyConfigText(opts, `accounts { A { users: [{user: a, password: p}], exports: [{service: "$JS.API.>"}] } }`))
	opts.MaxSubs, opts.StoreDir = 4, "/store"

	parsed := roundTripConfig(t, opts)
	assert.EqualValues(t, 2048, parsed.MaxPayload, "text overrides an earlier field")
	assert.Equal(t, 4, parsed.MaxSubs, "a later field overrides text")
	assert.Equal(t, []string{"hub", "/store"}, []string{parsed.JetStreamDomain, parsed.StoreDir})
	assert.True(t, parsed.JetStream)
	require.Len(t, parsed.Users, 1)
	assert.True(t, parsed.Users[0].Account.IsExportService("$JS.API.INFO"))
}

func TestWriteConfigDoesNotEnableJetStreamForStoreDir(t *testing.T) {
	assert.False(t, roundTripConfig(t, &server.Options{Host: "127.0.0.1", StoreDir: "/store"}).JetStream)
}

func TestWriteConfigRejectsUnsupportedFields(t *testing.T) {
	for name, opts := range map[string]*server.Options{
		"NoHeaderSupport": {NoHeaderSupport: true},
		"Websocket.Port":  {Websocket: server.WebsocketOpts{Port: server.RANDOM_PORT}},
		"Users":           {Users: []*server.User{{Username: "u", Account: server.NewAccount("A")}}},
	} {
		assert.ErrorContains(t, writeConfig(filepath.Join(t.TempDir(), "server.conf"), opts), "server.Options."+name)
	}
}
