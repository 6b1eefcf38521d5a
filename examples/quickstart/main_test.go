package main

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/natstest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestRunPrintsEveryStep(t *testing.T) {
	for name, url := range map[string]string{"embedded": "", "given": natstest.Run(t).URL()} {
		t.Run(name, func(t *testing.T) {
			var out strings.Builder
			require.NoError(t, run(&out, url))
			lines := strings.Split(strings.TrimSpace(out.String()), "\n")
			require.Len(t, lines, 6)

			assert.Equal(t, "wildcard       orders.* got orders.new", lines[0])
			assert.Equal(t, "wildcard       orders.> got orders.new and orders.eu.paid", lines[1])
			var a, b, c int
			_, err := fmt.Sscanf(lines[2], "queue group 3 workers shared 300 jobs: [%d %d %d]", &a, &b, &c)
			require.NoError(t, err)
			assert.Equal(t, 300, a+b+c)
			assert.Positive(t, min(a, b, c))
			assert.Equal(t, `request        greet answered "hello, world"`, lines[3])
			assert.Equal(t, fmt.Sprintf("slow consumer  %q on ticks: 10 pending, 90 dropped", nats.ErrSlowConsumer), lines[4])
			assert.Regexp(t, `^drain +\d+ of 200 handled before it, 200 when it returned$`, lines[5])
		})
	}
}

func TestRunFailsWhenGivenServerIsUnreachable(t *testing.T) {
	link := natstest.NewLink(t, natstest.Run(t).URL())
	link.Refuse()
	assert.Error(t, run(io.Discard, link.URL()))
}
