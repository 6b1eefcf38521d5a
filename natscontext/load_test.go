package natscontext_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/mayfly-go/nats/natscontext"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// useTemporaryHome points every variable that Load reads away from the real home
// directory, and returns the new one.
func useTemporaryHome(t *testing.T) string {
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("USERPROFILE", home)
	t.Setenv("XDG_CONFIG_HOME", "")
	t.Setenv("NATS_CONTEXT", "")
	return home
}

// writeFile creates the file at directory/name and returns its path.
func writeFile(t *testing.T, directory, name, content string) string {
	path := filepath.Join(directory, name)
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestLoadChoosesContext(t *testing.T) {
	home := useTemporaryHome(t)
	loadDescription := func(name string) string {
		t.Helper()
		settings, err := natscontext.Load(name)
		require.NoError(t, err)
		return settings.Description
	}
	writeFile(t, home, ".config/nats/context/first.json", `{"description": "first"}`)
	writeFile(t, home, ".config/nats/context/eu.prod.json", `{"description": "second"}`)
	assert.Empty(t, loadDescription(""), "nothing is selected")
	assert.Equal(t, "second", loadDescription("eu.prod"))
	assert.Equal(t, "file", loadDescription(writeFile(t, home, "other.json", `{"description": "file"}`)))

	writeFile(t, home, ".config/nats/context.txt", "\ufeff first\r\n")
	assert.Equal(t, "first", loadDescription(""))

	t.Setenv("NATS_CONTEXT", "eu.prod")
	assert.Equal(t, "second", loadDescription(""))
	assert.Equal(t, "first", loadDescription("first"))

	t.Setenv("XDG_CONFIG_HOME", filepath.Join(home, "xdg"))
	writeFile(t, home, "xdg/nats/context/first.json", `{"description": "xdg"}`)
	assert.Equal(t, "xdg", loadDescription("first"))
}

func TestLoadMissingContext(t *testing.T) {
	home := useTemporaryHome(t)
	_, err := natscontext.Load("absent")
	assert.ErrorIs(t, err, fs.ErrNotExist)

	writeFile(t, home, ".config/nats/context.txt", "removed")
	_, err = natscontext.Load("")
	assert.ErrorIs(t, err, fs.ErrNotExist, "a stale selection must not fall back to the default URL")
	assert.ErrorContains(t, err, "removed.json")
}

func TestLoadRejectsPathInName(t *testing.T) {
	home := useTemporaryHome(t)
	writeFile(t, home, ".config/nats/outside.json", "{}")
	for _, name := range []string{"../outside", "a/b", `a\b`, ".."} {
		_, err := natscontext.Load(name)
		assert.ErrorContains(t, err, "a context name must not contain", name)
	}
}

func TestLoadFileDecodesEverySetting(t *testing.T) {
	settings, err := natscontext.LoadFile(writeFile(t, t.TempDir(), "all.json", "\ufeff"+`{
		"description": "größe", "url": "a,b", "socks_proxy": "proxy", "inbox_prefix": "inbox",
		"user": "user", "password": "password", "creds": "creds", "user_jwt": "jwt", "user_seed": "seed",
		"nkey": "nkey", "token": "token", "cert": "cert", "key": "key", "ca": "ca", "tls_first": true,
		"jetstream_domain": "domain", "jetstream_api_prefix": "api", "jetstream_event_prefix": "event",
		"nsc": "nsc", "windows_cert_store": "user", "windows_ca_certs_match": null, "color_scheme": "red"
	}`))
	require.NoError(t, err)
	assert.Equal(t, natscontext.Settings{
		Description: "größe", URL: "a,b", SocksProxy: "proxy", InboxPrefix: "inbox",
		User: "user", Password: "password", Creds: "creds", UserJWT: "jwt", UserSeed: "seed",
		NKey: "nkey", Token: "token", Cert: "cert", Key: "key", CA: "ca", TLSFirst: true,
		JSDomain: "domain", JSAPIPrefix: "api", JSEventPrefix: "event", NSCLookup: "nsc", WinCertStoreType: "user",
	}, settings)
}

func TestLoadFileRejectsMalformedContent(t *testing.T) {
	for content, expected := range map[string]string{
		"":                           "UTF-8 JSON",
		"\xff\xfe{\x00}\x00":         "UTF-8 JSON",
		"{\"password\": \"s\xe9c\"}": "UTF-8 JSON",
		`{"url": "a",}`:              "UTF-8 JSON",
		`{"tls_first": "yes"}`:       "tls_first",
		"null":                       "expected a JSON object",
	} {
		_, err := natscontext.LoadFile(writeFile(t, t.TempDir(), "bad.json", content))
		assert.ErrorContains(t, err, expected, "%q", content)
		assert.ErrorContains(t, err, "bad.json", "%q", content)
	}
}
