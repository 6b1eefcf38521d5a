//go:build linux

package natstest_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats/internal/testserver"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/natstest"
)

func skipIfEmbedded(t *testing.T) {
	t.Helper()
	if testserver.Binary() == "" {
		t.Skip("requires " + testserver.BinaryVariable)
	}
}

func TestRunStartsSelectedServerVersion(t *testing.T) {
	assert.Equal(t, testutil.ServerVersion(), natstest.Run(t).Connect(t).ConnectedServerVersion())
	assert.False(t, testutil.IsServerOlderThan("2.9"), "versions compare as numbers")
	assert.False(t, testutil.IsServerOlderThan(testutil.ServerVersion()))
	assert.True(t, testutil.IsServerOlderThan("2.100"))
}

func TestStartWithMissingBinary(t *testing.T) {
	t.Setenv(testserver.BinaryVariable, filepath.Join(t.TempDir(), "missing"))
	_, err := natstest.Start()
	assert.ErrorIs(t, err, os.ErrNotExist)
	assert.ErrorContains(t, err, testserver.BinaryVariable)
	assert.Equal(t, server.VERSION, natstest.Connect(t).ConnectedServerVersion(), "a server without a port stays embedded")
}

func TestExternalServerExitsWithKilledParent(t *testing.T) {
	skipIfEmbedded(t)
	const parentVariable = "NATSTEST_IS_PARENT"
	if os.Getenv(parentVariable) != "" {
		fmt.Println(natstest.Run(t).URL())
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	parent := exec.Command(testutil.Must(os.Executable()), "-test.run=^"+t.Name()+"$")
	parent.Env = append(os.Environ(), parentVariable+"=1", "TMPDIR="+t.TempDir())
	testutil.Must(parent.StdinPipe())
	output := bufio.NewReader(testutil.Must(parent.StdoutPipe()))
	require.NoError(t, parent.Start())
	url := strings.TrimSpace(testutil.Must(output.ReadString('\n')))
	client := connectRaw(t, url)

	require.NoError(t, parent.Process.Kill())
	require.Error(t, parent.Wait())
	readUntilClosed(t, client.conn)
	testutil.WaitUntil(t, "the port is closed", func() bool {
		conn, err := net.Dial("tcp", parseHost(t, url))
		if err == nil {
			conn.Close()
		}
		return err != nil
	})
}
