package testutil

import (
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/mayfly-go/nats/internal/testserver"
)

// ServerConfig returns a natstest.Option that applies the text of a server
// configuration file, formatted as by fmt.Sprintf. The option panics if the text
// is invalid.
func ServerConfig(format string, args ...any) func(*server.Options) {
	text := fmt.Sprintf(format, args...)
	return func(o *server.Options) {
		if err := testserver.ApplyConfigText(o, text); err != nil {
			panic(fmt.Errorf("invalid server configuration: %w", err))
		}
	}
}

// ServerVersion returns the version of the servers that natstest.Run starts,
// for example "2.10.27".
func ServerVersion() string { return getServerVersion() }

var getServerVersion = sync.OnceValue(func() string {
	version := server.VERSION
	if binary := testserver.Binary(); binary != "" {
		version = string(Must(exec.Command(binary, "--version").Output()))
	}
	return regexp.MustCompile(`\d+\.\d+\.\d+`).FindString(version)
})

// IsServerOlderThan reports whether [ServerVersion] is lower than version, which
// has the form "2.11" or "2.11.4".
func IsServerOlderThan(version string) bool {
	return slices.Compare(parseVersion(ServerVersion()), parseVersion(version)) < 0
}

// SkipIfServerOlderThan skips a test of a feature that the server gained in version.
func SkipIfServerOlderThan(tb testing.TB, version string) {
	tb.Helper()
	if IsServerOlderThan(version) {
		tb.Skipf("requires nats-server %s, running %s", version, ServerVersion())
	}
}

// SkipIfExternalServer skips a test that needs natstest.Server.NATS, which only
// an embedded server has.
func SkipIfExternalServer(tb testing.TB) {
	tb.Helper()
	if testserver.Binary() != "" {
		tb.Skip("requires an embedded server")
	}
}

func parseVersion(version string) (numbers []int) {
	for part := range strings.SplitSeq(version, ".") {
		numbers = append(numbers, Must(strconv.Atoi(part)))
	}
	return numbers
}
