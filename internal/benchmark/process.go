package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/exec"
	"runtime/debug"
	"runtime/pprof"
	"slices"
	"time"
)

// A child process is this executable, started with a JSON specification in one of
// these environment variables.
const (
	sampleEnvVar = "BENCHMARK_SAMPLE"
	peerEnvVar   = "BENCHMARK_PEER"
)

// sampleTimeout limits each wait within a sample. It exceeds the server's default
// AckWait of 30 s, for which a disconnected consumer waits.
const sampleTimeout = time.Minute

func newChildCommand(variable string, spec any) *exec.Cmd {
	cmd := exec.Command(must(os.Executable()))
	cmd.Env = append(os.Environ(), variable+"="+string(must(json.Marshal(spec))))
	return cmd
}

// runIfChild runs the peer or sample that the environment specifies, and exits. It
// returns if neither variable is set.
func runIfChild() {
	runFromEnv[peerSpec](peerEnvVar) // first, since a peer inherits its sample's environment
	runFromEnv[sample](sampleEnvVar)
}

func runFromEnv[T interface{ run() }](variable string) {
	text, ok := os.LookupEnv(variable)
	if !ok {
		return
	}
	var spec T
	exitOnError(json.Unmarshal([]byte(text), &spec))
	spec.run()
	os.Exit(0)
}

// sample is one measurement of one side of a row.
type sample struct {
	Row        string
	Side       side
	Duration   time.Duration
	CPUProfile string
	// SizeDivisor, unless zero, divides the large counts and sizes of a workload,
	// so that tests can run every row quickly.
	SizeDivisor int
}

// runInSubprocess runs the sample in a new process. The peer shares that process's
// standard error, so the call returns only when both have exited.
func (s sample) runInSubprocess() (metrics, error) {
	var stderr bytes.Buffer
	cmd := newChildCommand(sampleEnvVar, s)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%w\n%s", err, &stderr)
	}
	var res metrics
	err = json.Unmarshal(out, &res)
	return res, err
}

// run is the child's part of runInSubprocess. Process exit releases all resources.
func (s sample) run() {
	rows := append(speedRows(), growthRows()...)
	runner := rows[slices.IndexFunc(rows, func(r row) bool { return r.name == s.Row })].runners[s.Side]
	if s.CPUProfile != "" {
		exitOnError(pprof.StartCPUProfile(must(os.Create(s.CPUProfile))))
		defer pprof.StopCPUProfile()
	}
	limit := 2*sampleTimeout + 20*s.Duration
	time.AfterFunc(limit, func() { log.Panicf("sample timed out after %v", limit) })
	b := &meter{duration: s.Duration, sizeDivisor: max(s.SizeDivisor, 1), metrics: make(metrics)}
	runner(b)
	exitOnError(json.NewEncoder(os.Stdout).Encode(b.metrics))
}

// exitOnError exits if err is not nil, since any error invalidates a sample.
func exitOnError(err error) {
	if err != nil {
		exitWithError(err)
	}
}

// exitWithError exits rather than panics, since Mayfly recovers a handler's panic.
func exitWithError(err error) { log.Fatalf("%v\n%s", err, debug.Stack()) }

func must[T any](v T, err error) T {
	exitOnError(err)
	return v
}

// verifyCount exits unless actual equals expected.
func verifyCount(name string, actual, expected int) {
	if actual != expected {
		log.Fatalf("%s: got %d, expected %d", name, actual, expected)
	}
}
