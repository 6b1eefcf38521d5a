package main

import (
	"fmt"
	"strings"
)

// growthLimit is the maximum factor by which an item's cost may rise at ten times
// the size. Caches and the collector explain 2; a quadratic cost would show 10.
const growthLimit = 2

// growthRows returns each workload at its base size and at ten times that size.
func growthRows() []row {
	var rows []row
	add := func(name string, base int, w func(n int) workload) {
		for _, n := range []int{base, 10 * base} {
			rows = append(rows, compareLibraries(fmt.Sprintf("%s/%d", name, n), w(n)).limitRounds(minimalRounds))
		}
	}
	add("subscriptions", 10_000, func(n int) workload { return idleSubscriptions(n) })
	add("restored-subscriptions", 10_000, func(n int) workload { return restoredSubscriptions(n) })
	add("requests-in-flight", 5_000, func(n int) workload { return inflightRequests(n) })
	add("pending-messages", 40_000, func(n int) workload { return pendingMessages(n) })
	add("connections", 100, func(n int) workload { return idleConnections(n) })
	add("consumers", 100, func(n int) workload { return activeConsumers(n) })
	add("watchers", 100, func(n int) workload { return activeWatchers(n) })
	add("listed-keys", 100_000, func(n int) workload { return listedKeys(n) })
	add("endpoints", 1_000, func(n int) workload { return serviceEndpoints(n) })
	add("objects", 200, func(n int) workload { return storedObjects(n) })
	return rows
}

func buildGrowthReport(results []rowResult) report {
	t := table{{"Items", "Time nats.go", "Mayfly", "Growth", "Memory nats.go", "Mayfly", "Growth", "Result"}}
	base := make(map[string]metrics) // Mayfly's, by workload
	for _, result := range results {
		name, _, _ := strings.Cut(result.name, "/")
		before, scaled := base[name]
		base[name] = result.medians[candidate]
		line, linear := []string{result.formatName()}, true
		for _, m := range []metric{elapsed, memory} {
			var growth string
			if scaled {
				factor := result.medians[candidate][m] / before[m]
				growth, linear = formatRatio(factor), linear && factor <= growthLimit
			}
			line = append(line, result.formatValue(baseline, m), result.formatValue(candidate, m), growth)
		}
		var status string
		if scaled {
			status = formatStatus(linear)
		}
		t = append(t, append(line, status))
	}
	return report{tables: []table{t}, notes: []string{fmt.Sprintf(
		"Figures are for one item. Growth is Mayfly's figure over the one above it, and should be at most %d×.", growthLimit)}}
}
