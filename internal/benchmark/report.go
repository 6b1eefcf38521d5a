package main

import (
	"fmt"
	"runtime"
	"strings"
	"time"
)

// buildSpeedReport returns a table of costs per message, and one of latency and
// memory.
func buildSpeedReport(results []rowResult) report {
	costs := table{{"Workload", "Time nats.go", "Mayfly", "Ratio", "CPU nats.go", "Mayfly", "Ratio", "Allocs nats.go", "Mayfly", "Socket", "Target", "Result"}}
	others := table{{"Workload", "Metric", "nats.go", "Mayfly", "Ratio", "Socket", "Target", "Result"}}
	var met int
	for _, r := range results {
		var costTargets []target
		for _, t := range r.targets {
			if t.metric == elapsed || t.metric == cpu || t.metric == allocs {
				costTargets = append(costTargets, t)
			} else {
				others = append(others, r.formatTargetLine(t))
			}
		}
		if r.targets[0].metric != memory {
			costs = append(costs, r.formatCostLine(costTargets))
		}
		if r.meetsTargets(r.targets) {
			met++
		}
	}
	return report{tables: []table{costs, others}, notes: []string{
		fmt.Sprintf("%d of %d workloads meet all their targets.", met, len(results)),
		"Figures are for one message, request, key or object. A ratio is nats.go's figure over Mayfly's.",
		"Time is elapsed time, and CPU is the client process's user and system time.",
		"Socket is the ratio that a bare socket reaches in the first target's metric.",
	}}
}

// formatName returns the row's name, with its rounds if they were limited.
func (r rowResult) formatName() string {
	if r.isRoundLimited {
		return fmt.Sprintf("%s (n=%d)", r.name, r.maxRounds)
	}
	return r.name
}

func (r rowResult) formatCostLine(targets []target) []string {
	line := []string{r.formatName()}
	for _, m := range []metric{elapsed, cpu} {
		line = append(line, r.formatValue(baseline, m), r.formatValue(candidate, m), formatRatio(r.ratio(candidate, m)))
	}
	line = append(line, r.formatValue(baseline, allocs), r.formatValue(candidate, allocs))
	if len(targets) == 0 {
		return append(line, "", "", "")
	}
	labels := make([]string, len(targets))
	for i, t := range targets {
		labels[i] = t.String()
	}
	return append(line, r.formatBoundRatio(targets[0].metric), strings.Join(labels, ", "), formatStatus(r.meetsTargets(targets)))
}

func (r rowResult) formatTargetLine(t target) []string {
	m := t.metric
	return []string{
		r.formatName(), string(m), r.formatValue(baseline, m), r.formatValue(candidate, m), formatRatio(r.ratio(candidate, m)),
		r.formatBoundRatio(m), fmt.Sprintf("%g×", t.value), formatStatus(r.meetsTarget(t)),
	}
}

func (r rowResult) formatBoundRatio(m metric) string {
	if r.runners[bareSocket] == nil || m == allocs {
		return ""
	}
	return formatRatio(r.ratio(bareSocket, m))
}

func (r rowResult) formatValue(s side, m metric) string {
	switch v := r.medians[s][m]; {
	case m == allocs:
		return fmt.Sprintf("%.2f", v)
	case m == memory:
		return fmt.Sprintf("%.0f B", v)
	case v < 1e3:
		return fmt.Sprintf("%.1f ns", v)
	case v < 1e6:
		return fmt.Sprintf("%.2f µs", v/1e3)
	default:
		return fmt.Sprintf("%.2f ms", v/1e6)
	}
}

func (t target) String() string {
	if t.metric == allocs {
		return fmt.Sprintf("allocs %g", t.value)
	}
	return fmt.Sprintf("%s %g×", t.metric, t.value)
}

func formatRatio(ratio float64) string { return fmt.Sprintf("%.2f×", ratio) }

func formatStatus(met bool) string {
	if met {
		return "met"
	}
	return "SHORT"
}

func formatConditions(rounds int, duration time.Duration) string {
	return fmt.Sprintf("Medians, with -rounds %d (n where a row limits its rounds) and -time %v; nats.go %s, %s, %s/%s, %d CPUs.",
		rounds, duration, natsgoVersion, runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.GOMAXPROCS(0))
}
