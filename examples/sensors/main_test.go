package main

import (
	"context"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/natstest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const readingCount = 1200

var rowPattern = regexp.MustCompile(`(?m)^(.+?) +(\d+) +(\d+) +(\d+) +\S+s$`)

// parseTable returns the rows by name, and asserts that each has
// sent == handled + dropped.
func parseTable(t *testing.T, text string) map[string]simulationStats {
	rows := map[string]simulationStats{}
	for _, cells := range rowPattern.FindAllStringSubmatch(text, -1) {
		parseCell := func(column int) int64 {
			n, err := strconv.ParseInt(cells[column], 10, 64)
			require.NoError(t, err)
			return n
		}
		row := simulationStats{sent: parseCell(2), handled: parseCell(3), dropped: parseCell(4)}
		assert.Equal(t, row.sent, row.handled+row.dropped, cells[0])
		rows[cells[1]] = row
	}
	return rows
}

func TestStrategiesHandleMoreThanBaseline(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(&out))

	rows := parseTable(t, out.String())
	require.Len(t, rows, len(strategies))
	baseline := rows["none: one handler"]
	assert.EqualValues(t, readingCount, baseline.sent)
	for _, name := range []string{"more queue members", "a subscription per region", "ordered workers"} {
		assert.Greater(t, rows[name].handled, baseline.handled, name)
	}
	assert.Positive(t, rows["keeping the latest"].dropped)
}

func TestRunSimulationDrainsOnCancel(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	stats, err := runSimulation(ctx, natstest.Run(t).URL(), func(handle handleFunc) {
		handle("Sensors.>", nats.OnDrop(func(*nats.Msg) { cancel() })) // when pendingLimit is reached
	})
	require.NoError(t, err)

	assert.Less(t, stats.sent, int64(readingCount))
	assert.Greater(t, stats.handled, int64(pendingLimit))
	assert.Equal(t, stats.sent, stats.handled+stats.dropped)
	assert.Positive(t, stats.maxLag)
}

// sigtermWriter sends this process SIGTERM when the table's heading is written.
type sigtermWriter struct{ strings.Builder }

func (w *sigtermWriter) Write(p []byte) (int, error) {
	if strings.HasPrefix(string(p), "strategy") {
		self, err := os.FindProcess(os.Getpid())
		if err == nil {
			err = self.Signal(syscall.SIGTERM)
		}
		if err != nil {
			return 0, err
		}
	}
	return w.Builder.Write(p)
}

func TestRunStopsOnSIGTERM(t *testing.T) {
	var out sigtermWriter
	require.NoError(t, run(&out))
	assert.Len(t, parseTable(t, out.String()), 1)
	assert.Contains(t, out.String(), "Stopped by a signal")
}
