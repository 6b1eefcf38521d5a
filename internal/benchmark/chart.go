package main

import (
	"fmt"
	"html"
	"slices"
	"strings"
)

// The chart's geometry, in pixels.
const (
	chartWidth        = 860
	chartTop          = 84
	chartFooterHeight = 70
	rowHeight         = 36
	barHeight         = 12
	barLeft           = 430
	unitWidth         = 80 // of a ratio of one
	maxRatio          = 5  // longer bars are truncated, and keep their exact label
)

// chartStyle gives the chart a background of its own, so that it stays legible
// when the page's theme is not the one that the browser reports.
const chartStyle = `<style>
text { font-family: -apple-system, "Segoe UI", Helvetica, Arial, sans-serif; font-size: 13px; fill: #1f2328 }
.title { font-size: 16px } .value { font-size: 12px } .title, .value { font-weight: 600 } .note { fill: #59636e }
.page { fill: #ffffff; stroke: #d1d9e0 } .grid { stroke: #e4e8ec }
.parity { stroke: #59636e; stroke-dasharray: 4 3 } .target { stroke: #1f2328; stroke-width: 2 }
.elapsed { fill: #2f81f7 } .cpu { fill: #e0862b } .memory { fill: #3fa66a } .neutral { fill: #6e7781 }
.live-heap { fill-opacity: 0.45 }
@media (prefers-color-scheme: dark) {
text { fill: #f0f6fc } .note { fill: #9198a1 }
.page { fill: #0d1117; stroke: #3d444d } .grid { stroke: #262c36 }
.parity { stroke: #b7bdc8 } .target { stroke: #f0f6fc }
}
</style>`

// describeMetric returns the style class and the label of a bar that shows m.
func describeMetric(m metric) (class, label string) {
	switch m {
	case cpu:
		return "cpu", "CPU"
	case memory:
		return "memory", "memory"
	case elapsed:
		return "elapsed", "elapsed"
	default:
		return "elapsed", "elapsed, " + string(m)
	}
}

// renderChart draws the first target's ratio for each row that has a chartLabel
// or, if the run had none, for every row. A row's live-heap variant is a second
// bar. The choice of rows does not depend on their results.
func renderChart(results []rowResult) string {
	shown := slices.DeleteFunc(slices.Clone(results), func(r rowResult) bool { return r.chartLabel == "" })
	if len(shown) == 0 {
		for _, r := range results {
			r.chartLabel = r.name
			shown = append(shown, r)
		}
	}
	bottom := chartTop + len(shown)*rowHeight
	height := bottom + chartFooterHeight

	var c canvas
	c.writeLine(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img">`, chartWidth, height)
	c.writeLine("<title>Mayfly compared with nats.go</title>\n%s", chartStyle)
	c.writeLine(`<rect class="page" x="0.5" y="0.5" width="%d" height="%d" rx="6"/>`, chartWidth-1, height-1)
	c.drawText("title", "start", 20, 30, "Mayfly compared with nats.go "+natsgoVersion)
	c.drawText("note", "start", 20, 50, "nats.go's cost divided by Mayfly's, so longer is better. A CPU ratio does not imply a gain in elapsed time.")
	for ratio := range maxRatio + 1 {
		x := ratioToX(float64(ratio))
		c.drawLine("grid", x, chartTop, bottom)
		c.drawText("note", "middle", x, chartTop-8, fmt.Sprintf("%d×", ratio))
	}
	for i, r := range shown {
		c.drawRow(r, results, chartTop+i*rowHeight+rowHeight/2)
	}
	c.drawLine("parity", ratioToX(1), chartTop, bottom)
	c.drawLegend(bottom + 18)
	c.writeLine("</svg>")
	return c.String()
}

func ratioToX(ratio float64) int { return barLeft + int(unitWidth*min(ratio, maxRatio)) }

type canvas struct{ strings.Builder }

// drawRow draws r, and its live-heap variant if results has one, centered on y.
func (c *canvas) drawRow(r rowResult, results []rowResult, y int) {
	t := r.targets[0]
	class, metricLabel := describeMetric(t.metric)
	c.drawText("label", "end", barLeft-150, y+4, r.chartLabel)
	c.drawText("note", "start", barLeft-140, y+4, metricLabel)
	drawRatio := func(class string, r rowResult, top int) {
		ratio := r.ratio(candidate, t.metric)
		c.drawBar(class, barLeft, top, ratioToX(ratio)-barLeft)
		if t.value <= maxRatio {
			c.drawLine("target", ratioToX(t.value), top-1, top+barHeight+1)
		}
		c.drawText("value", "end", barLeft-6, top+barHeight-2, formatRatio(ratio))
	}
	variant := slices.IndexFunc(results, func(other rowResult) bool { return other.name == r.name+liveHeapSuffix })
	if variant < 0 {
		drawRatio(class, r, y-barHeight/2)
		return
	}
	drawRatio(class, r, y-barHeight-1)
	drawRatio(class+" live-heap", results[variant], y+1)
}

func (c *canvas) drawLegend(top int) {
	const columnWidth, lineSpacing = 200, 22
	drawEntry := func(column, line int, label string) (x, y int) {
		x, y = 40+column*columnWidth, top+line*lineSpacing
		c.drawText("note", "start", x+barHeight+8, y+barHeight-2, label)
		return x, y
	}
	drawSwatch := func(class string, column, line int, label string) {
		x, y := drawEntry(column, line, label)
		c.drawBar(class, x, y, barHeight)
	}
	drawMarker := func(class string, column, line int, label string) {
		x, y := drawEntry(column, line, label)
		c.drawLine(class, x+barHeight/2, y-1, y+barHeight+1)
	}
	drawSwatch("elapsed", 0, 0, "elapsed time")
	drawSwatch("cpu", 1, 0, "client CPU time")
	drawSwatch("memory", 2, 0, "memory")
	drawSwatch("neutral", 0, 1, "small heap")
	drawSwatch("neutral live-heap", 1, 1, fmt.Sprintf("%d MiB of live data", liveHeapBytes/miB))
	drawMarker("target", 2, 1, "target")
	drawMarker("parity", 3, 1, "equal to nats.go")
}

func (c *canvas) drawBar(class string, x, y, width int) {
	c.writeLine(`<rect class="%s" x="%d" y="%d" width="%d" height="%d" rx="2"/>`, class, x, y, width, barHeight)
}

func (c *canvas) drawLine(class string, x, top, bottom int) {
	c.writeLine(`<line class="%s" x1="%d" x2="%[2]d" y1="%d" y2="%d"/>`, class, x, top, bottom)
}

func (c *canvas) drawText(class, anchor string, x, y int, text string) {
	c.writeLine(`<text class="%s" text-anchor="%s" x="%d" y="%d">%s</text>`, class, anchor, x, y, html.EscapeString(text))
}

func (c *canvas) writeLine(format string, args ...any) { fmt.Fprintf(c, format+"\n", args...) }
