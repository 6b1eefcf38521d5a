package main

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// report is what a run prints, in either of two layouts.
type report struct {
	tables []table
	notes  []string
}

// table is lines of cells, the first being the heading. The first column is
// aligned left and the others right.
type table [][]string

func (r report) text() string     { return r.render(table.text) }
func (r report) markdown() string { return r.render(table.markdown) }

func (r report) render(layout func(table) string) string {
	var out strings.Builder
	for _, t := range r.tables {
		if len(t) > 1 {
			out.WriteString(layout(t) + "\n")
		}
	}
	return out.String() + strings.Join(r.notes, "\n") + "\n"
}

func (t table) text() string {
	widths := make([]int, len(t[0]))
	for _, line := range t {
		for i, cell := range line {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	var out strings.Builder
	for _, line := range t {
		fmt.Fprintf(&out, "%-*s", widths[0], line[0])
		for i := 1; i < len(line); i++ {
			fmt.Fprintf(&out, "  %*s", widths[i], line[i])
		}
		out.WriteString("\n")
	}
	return out.String()
}

func (t table) markdown() string {
	var out strings.Builder
	for i, line := range t {
		out.WriteString("| " + strings.Join(line, " | ") + " |\n")
		if i == 0 {
			out.WriteString("|:--|" + strings.Repeat("--:|", len(line)-1) + "\n")
		}
	}
	return out.String()
}
