// Command benchmark runs the same workloads on nats.go, on Mayfly and on a bare
// socket, and prints what a message costs on each:
//
//	go run -C internal/benchmark .
//	go run -C internal/benchmark . -run '^publish/128B$' -cpuprofile /tmp/cpu.prof
//
// Every sample is a new process with the runtime's and the client's default
// settings, so that no heap affects another. It connects to a peer process:
// either a mock server, which makes the client the bottleneck, or the real
// server. The sides of a row are interleaved, and the table shows medians. A
// sample that loses a message ends the run with an error.
//
// Under go run -C, a relative file name starts from this directory. The command
// needs a Unix system, for getrusage.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"slices"
	"time"
)

type settings struct {
	filter     string
	rounds     int
	duration   time.Duration
	growth     bool
	list       bool
	cpuProfile string
	markdown   string
	svg        string
}

func main() {
	log.SetFlags(0)
	runIfChild()

	var s settings
	flag.StringVar(&s.filter, "run", "", "run only the rows that match this `regexp`")
	flag.IntVar(&s.rounds, "rounds", 3, "samples of each side of a row; some rows have a lower limit")
	flag.DurationVar(&s.duration, "time", 200*time.Millisecond, "length of a sample; latency and live-heap rows take longer, and bulk transfers ignore it")
	flag.BoolVar(&s.growth, "growth", false, "compare the cost of an item at the base size and at ten times that size")
	flag.BoolVar(&s.list, "list", false, "print the names of the rows and run nothing")
	flag.StringVar(&s.cpuProfile, "cpuprofile", "", "profile one extra Mayfly sample of a single row into `file`")
	flag.StringVar(&s.markdown, "markdown", "", "write the tables to `file`")
	flag.StringVar(&s.svg, "svg", "", "draw the ratios in `file`")
	flag.Parse()
	if err := s.run(); err != nil {
		log.Fatal("benchmark: ", err)
	}
}

func (s settings) run() error {
	rows, err := s.rows()
	if err != nil {
		return err
	}
	if s.list {
		for _, r := range rows {
			fmt.Println(r.name)
		}
		return nil
	}
	results := make([]rowResult, len(rows))
	for i, r := range rows {
		fmt.Fprintf(os.Stderr, "[%d/%d] %s\n", i+1, len(rows), r.name)
		if results[i], err = r.measure(s.rounds, sample{Duration: s.duration}); err != nil {
			return err
		}
	}
	if err := s.report(results); err != nil || s.cpuProfile == "" {
		return err
	}
	_, err = sample{Row: rows[0].name, Side: candidate, Duration: s.duration, CPUProfile: s.cpuProfile}.runInSubprocess()
	return err
}

// rows checks the settings and returns the rows that they select.
func (s settings) rows() ([]row, error) {
	filter, err := regexp.Compile(s.filter)
	if err != nil {
		return nil, fmt.Errorf("-run: %w", err)
	}
	rows := speedRows()
	if s.growth {
		rows = growthRows()
	}
	rows = slices.DeleteFunc(rows, func(r row) bool { return !filter.MatchString(r.name) })
	switch {
	case len(rows) == 0:
		return nil, fmt.Errorf("no row matches %q; -list prints the row names", s.filter)
	case s.rounds < 1 || s.duration <= 0:
		return nil, errors.New("-rounds and -time must be positive")
	case s.cpuProfile != "" && len(rows) > 1:
		return nil, fmt.Errorf("-cpuprofile needs -run to match one row, not %d", len(rows))
	case s.svg != "" && s.growth:
		return nil, errors.New("-svg draws ratios, which -growth does not measure")
	}
	return rows, nil
}

func (s settings) report(results []rowResult) error {
	summarize := buildSpeedReport
	if s.growth {
		summarize = buildGrowthReport
	}
	r := summarize(results)
	r.notes = append(r.notes, formatConditions(s.rounds, s.duration))
	fmt.Print(r.text())
	if s.markdown != "" {
		if err := os.WriteFile(s.markdown, []byte(r.markdown()), 0o644); err != nil {
			return err
		}
	}
	if s.svg != "" {
		return os.WriteFile(s.svg, []byte(renderChart(results)), 0o644)
	}
	return nil
}
