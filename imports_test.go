package nats_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// layers lists the module's packages from the lowest up. The root is "".
var layers = [][]string{
	{"internal/testserver", "internal/natserr", "internal/ring", "internal/budget"},
	{"internal/timers", "internal/workerpool", "internal/callback", "internal/credentials", "internal/coalloc"},
	{"internal/wire", "internal/serverpool"},
	{"internal/transport", "internal/writer", "internal/pending", "internal/msgbuffer", "internal/requestmux"},
	{"internal/core", "internal/handleopt"},
	{""},
	{"jetstream/internal/consume"},
	{"jetstream"},
	publicOnlyPackages,
}

// publicOnlyPackages are built on the client's public API alone.
var publicOnlyPackages = []string{"micro", "natscontext", "natstest"}

func TestImportsPointToLowerLayers(t *testing.T) {
	const module = "github.com/mayfly-go/nats"
	listing, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...").Output()
	require.NoError(t, err)
	trimModule := func(path string) string { return strings.TrimPrefix(strings.TrimPrefix(path, module), "/") }
	findLayer := func(name string) int {
		return slices.IndexFunc(layers, func(layer []string) bool { return slices.Contains(layer, name) })
	}
	for line := range strings.Lines(string(listing)) {
		paths := strings.Fields(line)
		importer := trimModule(paths[0])
		if strings.HasPrefix(importer, "examples/") || importer == "internal/testutil" {
			continue
		}
		require.NotEqual(t, -1, findLayer(importer), "%q is in no layer", importer)
		for _, path := range paths[1:] {
			if !strings.HasPrefix(path, module) {
				continue
			}
			imported := trimModule(path)
			assert.Less(t, findLayer(imported), findLayer(importer), "%q imports %q", importer, imported)
			if slices.Contains(publicOnlyPackages, importer) && imported != "internal/testserver" {
				assert.NotContains(t, imported, "internal/", "%q imports %q", importer, imported)
			}
		}
	}
}
