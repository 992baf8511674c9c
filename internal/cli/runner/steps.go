package runner

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/emicklei/dot"

	"github.com/godnn/godnn/graph"
	"github.com/godnn/godnn/internal/base/atomicfile"
)

// Printable returns text from a model in a form that cannot steer a terminal or break a table.
func Printable(text string) string {
	if quoted := strconv.QuoteToGraphic(text); len(quoted) != len(text)+2 {
		return quoted
	}
	return text
}

// WriteTrace writes steps to a file in Chrome's trace format, which Perfetto reads.
func WriteTrace(path string, steps []graph.Step) error {
	type event struct {
		Name     string            `json:"name"`
		Category string            `json:"cat"`
		Phase    string            `json:"ph"`
		Start    float64           `json:"ts"`
		Duration float64           `json:"dur"`
		Process  int               `json:"pid"`
		Thread   int               `json:"tid"`
		Args     map[string]string `json:"args"`
	}
	microseconds := func(d time.Duration) float64 { return d.Seconds() * 1e6 }
	events := []event{}
	var end time.Duration
	for _, s := range steps {
		// The clock starts again with each graph of a model that is several.
		start := max(s.Start, end)
		end = start + s.Duration
		events = append(events, event{s.Op, s.Engine, "X", microseconds(start), microseconds(s.Duration), 1, 1,
			map[string]string{"node": s.Node, "kernel": s.Implementation, "result": s.Result.String()}})
	}
	return atomicfile.Write(path, func(w io.Writer) error {
		return json.NewEncoder(w).Encode(map[string]any{"traceEvents": events, "displayTimeUnit": "ms"})
	})
}

// WriteDOT writes steps as a Graphviz graph.
func WriteDOT(w io.Writer, steps []graph.Step) error {
	g, nodes := dot.NewGraph(dot.Directed), make([]dot.Node, len(steps))
	for i, s := range steps {
		label := fmt.Sprintf("%s\n%s\n%s\n%v", Printable(s.Node), Printable(s.Op), s.Implementation, s.Result)
		nodes[i] = g.Node(strconv.Itoa(i)).Box().Label(label)
		for _, back := range s.Sources {
			g.Edge(nodes[i-back], nodes[i])
		}
	}
	_, err := io.WriteString(w, g.String())
	return err
}
