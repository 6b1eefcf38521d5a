package main

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats/internal/testutil"
)

func TestDemoUploadsAndServesRange(t *testing.T) {
	var out strings.Builder
	require.NoError(t, runDemo(&out))
	assert.Contains(t, out.String(), "\r[############             ]  50%")
	assert.Contains(t, out.String(), "] 100%\nstored 8388608 bytes in 64 chunks\nserving http://127.0.0.1:")
	assert.Contains(t, out.String(), "206 Partial Content, bytes 4800000-4800015/8388608: line 0000300000\n")
}

func TestServeFileWithEscapedName(t *testing.T) {
	path := filepath.Join(t.TempDir(), "100% #1.txt")
	require.NoError(t, os.WriteFile(path, []byte("content"), 0o600))
	require.NoError(t, serveFile(io.Discard, path, func(objectURL string) error {
		found, absent := testutil.Must(http.Get(objectURL)), testutil.Must(http.Get(objectURL+".absent"))
		defer found.Body.Close()
		defer absent.Body.Close()
		assert.Equal(t, "content", string(testutil.Must(io.ReadAll(found.Body))))
		assert.Equal(t, http.StatusNotFound, absent.StatusCode)
		return nil
	}))
}
