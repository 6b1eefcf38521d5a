package natstest_test

import (
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats/internal/testserver"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/natstest"
)

// callStreamAPI calls the JetStream API about one stream, and returns the response.
func callStreamAPI(t *testing.T, url, verb, body string) string {
	t.Helper()
	s := connectRaw(t, url)
	writeString(t, s.conn, fmt.Sprintf("PUB $JS.API.STREAM.%s.JOBS reply %d\r\n%s\r\n", verb, len(body), body))
	return s.waitForLine("io.nats.jetstream")
}

func TestRestartKeepsPortAndStore(t *testing.T) {
	s := natstest.Run(t, natstest.JetStream())
	url := s.URL()
	require.NotContains(t, callStreamAPI(t, url, "CREATE", `{"name":"JOBS"}`), `"error"`)

	require.NoError(t, s.Restart())

	assert.Equal(t, url, s.URL())
	assert.Contains(t, callStreamAPI(t, url, "INFO", ""), `"name":"JOBS"`)
}

func TestRestartReplacesEmbeddedServer(t *testing.T) {
	testutil.SkipIfExternalServer(t)
	s := natstest.Run(t, natstest.WebSocket())
	wsURL, first := s.WebSocketURL(), s.NATS()
	require.NoError(t, s.Restart())
	assert.False(t, first.Running())
	assert.NotSame(t, first, s.NATS())
	assert.Equal(t, wsURL, s.WebSocketURL())
}

func TestStopClosesThePortUntilRestart(t *testing.T) {
	s := natstest.Run(t)
	assert.Empty(t, s.WebSocketURL())
	s.Stop()
	_, err := net.Dial("tcp", parseHost(t, s.URL()))
	require.Error(t, err)

	require.NoError(t, s.Restart())
	connectRaw(t, s.URL())
}

func TestCloseRemovesOnlyTemporaryStore(t *testing.T) {
	testutil.SkipIfExternalServer(t)
	s := natstest.Run(t, natstest.JetStream())
	dir := s.NATS().StoreDir()
	require.DirExists(t, dir)
	s.Close()
	assert.NoDirExists(t, dir)
	assert.Error(t, s.Restart())

	callerDir := t.TempDir()
	natstest.Run(t, natstest.JetStream(), func(o *server.Options) { o.StoreDir = callerDir }).Close()
	assert.DirExists(t, callerDir)
}

func TestStartRejectsInvalidOptions(t *testing.T) {
	_, err := natstest.Start(func(o *server.Options) { o.LameDuckGracePeriod = time.Hour })
	assert.ErrorContains(t, err, "grace period")
}

func TestWebSocketOffersCompression(t *testing.T) {
	testutil.SkipIfExternalServer(t)
	s := natstest.Run(t, natstest.WebSocket())
	ws, resp, err := websocket.Dial(t.Context(), s.WebSocketURL(),
		&websocket.DialOptions{CompressionMode: websocket.CompressionNoContextTakeover})
	require.NoError(t, err)
	defer func() { _ = ws.CloseNow() }()
	assert.Contains(t, resp.Header.Get("Sec-WebSocket-Extensions"), "permessage-deflate")
}

func TestLameDuckNotifiesClientsThenShutsDown(t *testing.T) {
	s := natstest.Run(t)
	client := connectRaw(t, s.URL())
	var lameDuck sync.WaitGroup
	lameDuck.Go(s.LameDuck)
	client.waitForLine(`"ldm":true`)
	lameDuck.Wait()
	readUntilClosed(t, client.conn)
	if testserver.Binary() == "" {
		assert.False(t, s.NATS().Running())
	}
}

func TestWaitReadyAfterNodeRestart(t *testing.T) {
	testutil.SkipIfExternalServer(t)
	c := natstest.RunCluster(t)
	require.Len(t, strings.Split(c.URL(), ","), 3)

	c.Servers[0].Stop()
	c.WaitReady(t)
	assert.Equal(t, 1, c.Servers[1].NATS().NumRemotes())

	require.NoError(t, c.Servers[0].Restart())
	c.WaitReady(t)
	assert.Equal(t, 2, c.Servers[0].NATS().NumRemotes())
}

func TestWaitReadyAllowsThreeReplicas(t *testing.T) {
	c := natstest.RunCluster(t, natstest.JetStream())
	require.NoError(t, c.Servers[0].Restart())
	c.WaitReady(t)
	assert.NotContains(t, callStreamAPI(t, c.Servers[0].URL(), "CREATE", `{"name":"JOBS","num_replicas":3}`), `"error"`)
}
