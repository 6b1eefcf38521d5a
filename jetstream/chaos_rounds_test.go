package jetstream_test

import (
	"flag"
	"fmt"
	"testing"
	"time"
)

var (
	chaosDuration = flag.Duration("chaos", 3*time.Second, "how long each chaos test starts new rounds")
	chaosSeed     = flag.Uint64("chaos-seed", 1, "the seed of the first chaos round")
)

// runChaosRounds runs rounds with successive seeds, until the duration has passed or one fails.
func runChaosRounds(t *testing.T, runRound func(t *testing.T, seed uint64)) {
	t.Parallel()
	for seed, end := *chaosSeed, time.Now().Add(*chaosDuration); time.Now().Before(end) && !t.Failed(); seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { runRound(t, seed) })
	}
}
