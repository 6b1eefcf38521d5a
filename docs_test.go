package nats_test

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats/internal/testutil"
)

// readFilesByExtension reads the repository's files with that extension.
func readFilesByExtension(t *testing.T, extension string) map[string]string {
	files := map[string]string{}
	require.NoError(t, filepath.WalkDir(".", func(path string, _ fs.DirEntry, err error) error {
		if err == nil && filepath.Ext(path) == extension {
			files[path] = string(testutil.Must(os.ReadFile(path)))
		}
		return err
	}))
	return files
}

func TestDocCodeBlocksMatchCompiledCode(t *testing.T) {
	normalizeSpace := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	var code strings.Builder
	for _, text := range readFilesByExtension(t, ".go") {
		code.WriteString(normalizeSpace(text))
	}
	blocks := regexp.MustCompile("(?s)```go\r?\n(.*?)```")
	for path, text := range readFilesByExtension(t, ".md") {
		for _, block := range blocks.FindAllStringSubmatch(text, -1) {
			assert.True(t, strings.Contains(code.String(), normalizeSpace(block[1])), "%s has a block that is in no Go file:\n%s", path, block[1])
		}
	}
}

func TestDocLinkTargetsExist(t *testing.T) {
	links := regexp.MustCompile(`\]\(([^):#]+)[)#]`)
	for path, text := range readFilesByExtension(t, ".md") {
		for _, link := range links.FindAllStringSubmatch(text, -1) {
			_, err := os.Stat(filepath.Join(filepath.Dir(path), link[1]))
			assert.NoError(t, err, path)
		}
	}
}

func TestDependenciesExcludeServerTestAndTracingLibraries(t *testing.T) {
	root := string(testutil.Must(exec.Command("go", "list", "-deps", ".").Output()))
	assert.NotContains(t, root, "jetstream")
	both := root + string(testutil.Must(exec.Command("go", "list", "-deps", "./jetstream").Output()))
	assert.NotRegexp(t, `(?m)nats-server|nats\.go|testify|goleak|rapid|opentelemetry|^testing$`, both)
}
