package main

import (
	"fmt"
	"io"
	"text/tabwriter"
	"time"

	"github.com/godnn/godnn/graph"
	"github.com/godnn/godnn/internal/cli/bench"
	"github.com/godnn/godnn/internal/cli/runner"
)

func newTable(w io.Writer) *tabwriter.Writer { return tabwriter.NewWriter(w, 0, 0, 2, ' ', 0) }

// printSteps prints a row for each step, with its time if timed is set.
func printSteps(w io.Writer, steps []graph.Step, timed bool) error {
	var total time.Duration
	for _, s := range steps {
		total += s.Duration
	}
	table := newTable(w)
	fmt.Fprint(table, "STEP\t")
	if timed {
		fmt.Fprint(table, "MS\tSHARE\t")
	}
	fmt.Fprintln(table, "OPERATION\tKERNEL\tON\tRESULT\tNODE")
	for i, s := range steps {
		fmt.Fprint(table, i, "\t")
		if timed {
			fmt.Fprintf(table, "%.3f\t%.1f%%\t", bench.Milliseconds(s.Duration), 100*float64(s.Duration)/float64(max(total, 1)))
		}
		if s.Hoisted {
			s.Op += " (once)"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%v\t%s\n",
			runner.Printable(s.Op), s.Implementation, s.Engine, s.Result, runner.Printable(s.Node))
	}
	if timed {
		fmt.Fprintf(table, "all\t%.3f\n", bench.Milliseconds(total))
	}
	return table.Flush()
}
