package serverpool

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats/internal/natserr"
)

func TestParse(t *testing.T) {
	for input, expected := range map[string]string{
		"a":                     "[nats://a:4222]",
		" TLS://u:p@a , b:1,":   "[tls://u:p@a:4222 nats://b:1]",
		"[::1]":                 "[nats://[::1]:4222]",
		"a, WSS://b/path\r\n":   "[wss://a:443 wss://b:443/path]",
		"nats://a:1 nats://b:2": "",
	} {
		urls, err := Parse(input)
		if expected == "" {
			assert.Error(t, err, input)
		} else if assert.NoError(t, err, input) {
			assert.Equal(t, expected, fmt.Sprint(urls))
		}
	}
	_, err := Parse("ws://a", "nats://b")
	assert.Equal(t, natserr.ErrMixingWebsocketSchemes, err)
}

func TestParseErrorOmitsSecrets(t *testing.T) {
	for _, input := range []string{
		"nats://u:hunter2/x@a", "nats://hunter2/x@a", "nats://hunter2#x@a", "nats://u:hunter2%@a", "nats://u:hunter2,x@a",
		"nats://u:hunter2@", "nats://u:hunter2@a:99999", "http://u:hunter2@a", "nats://u:hunter2 x@a",
	} {
		_, err := Parse(input)
		require.Error(t, err, input)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestDiscoverReplacesOnlyDiscoveredServers(t *testing.T) {
	urls, err := Parse("tls://u:p@seed:1, other:2")
	require.NoError(t, err)
	p := NewPool(urls, false, 1)
	seed := p.All()[0]
	assert.True(t, p.Discover(seed, []string{"10.0.0.1:1", "named:2", "not a host"}))
	assert.False(t, p.Discover(seed, []string{"10.0.0.1:1"}))
	p.RecordConnect(seed)
	p.RecordFailure(p.All()[0])

	var actual []string
	for _, s := range p.Candidates() {
		actual = append(actual, s.URL.String()+" "+s.TLSName)
	}
	assert.Equal(t, []string{"tls://u:p@10.0.0.1:1 seed", "tls://u:p@seed:1 seed"}, actual)
	assert.True(t, p.RequiresTLS())
}

func TestDiscoverInheritsWholeURL(t *testing.T) {
	urls, err := Parse("wss://u:p@seed/bus%2Fa?tenant=7")
	require.NoError(t, err)
	p := NewPool(urls, false, -1)
	p.Discover(p.All()[0], []string{"other:8443"})
	assert.Equal(t, "wss://u:p@other:8443/bus%2Fa?tenant=7", p.All()[1].URL.String())
}

func TestDiscoverDoesNotReportRejoinedServer(t *testing.T) {
	urls, err := Parse("seed:1")
	require.NoError(t, err)
	p := NewPool(urls, false, -1)
	seed := p.All()[0]
	assert.True(t, p.Discover(seed, []string{"seed:1", "other:1"}))
	assert.False(t, p.Discover(seed, []string{"seed:1"}))
	assert.False(t, p.Discover(seed, []string{"seed:1", "other:1"}))
	assert.Len(t, p.All(), 2)
}
