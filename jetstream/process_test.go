package jetstream_test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/natstest"
)

// An embedded server can only shut down in good order: it hands over what it
// leads and tells its clients. To be killed, one needs a process of its own.

// serverConfigVariable makes the test binary a server with that configuration.
const serverConfigVariable = "MAYFLY_TEST_SERVER"

// serve prints a line once it is ready, and lasts no longer than its parent.
func serve(config string) {
	fmt.Println(must(natstest.Start(testutil.ServerConfig("%s", config))).URL())
	_, _ = io.Copy(io.Discard, os.Stdin)
}

// moveToProcess restarts a cluster's node, which has the options o, in a process
// of its own.
func moveToProcess(t *testing.T, node *natstest.Server, o *server.Options) (kill func()) {
	t.Helper()
	var routes string
	for _, route := range o.Routes {
		routes += fmt.Sprintf("%q\n", route)
	}
	config := fmt.Sprintf(`server_name: %q, listen: "%s:%d", jetstream {store_dir: %q}
		cluster {name: %q, listen: "%s:%d", pool_size: -1, routes: [%s]}`,
		o.ServerName, o.Host, o.Port, o.StoreDir, o.Cluster.Name, o.Cluster.Host, o.Cluster.Port, routes)
	node.Stop()

	child := exec.Command(must(os.Executable()))
	child.Env, child.Stderr = append(os.Environ(), serverConfigVariable+"="+config), os.Stderr
	must(child.StdinPipe())
	output := bufio.NewReader(must(child.StdoutPipe()))
	require.NoError(t, child.Start())
	kill = sync.OnceFunc(func() {
		require.NoError(t, child.Process.Kill())
		require.Error(t, child.Wait())
	})
	t.Cleanup(kill)
	require.Equal(t, node.URL()+"\n", must(output.ReadString('\n')))
	return kill
}
