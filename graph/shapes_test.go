package graph_test

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/graph"
	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

func TestANewShapeBuildsOnlyWhatItChanges(t *testing.T) {
	var log bytes.Buffer
	logger := slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	engine := must(godnn.Open("cpu", godnn.WithVerbose("profile_create"), godnn.WithLogger(logger)))
	defer engine.Close()
	g := new(graph.Graph)
	g.Output("varying", matMul(g, g.Input("x", tensor.F32, batch, dim.Of(8)), g.Constant(random(1, 8, 32))))
	g.Output("fixed", g.Op(op.Softmax{Axis: 1}, graph.Args{op.Src: g.Input("y", tensor.F32, dim.List(3, 5)...)}))
	c := compile(t, g, engine)
	for rows := 1; rows <= 3; rows++ {
		agree(t, g, c, 1e-5, random(2, rows, 8), random(3, 3, 5))
	}
	for kind, want := range map[string]int{"matmul": 3, "softmax": 1} {
		if got := strings.Count(log.String(), "kind="+kind); got != want {
			t.Errorf("%s was created %d times, want %d:\n%s", kind, got, want, &log)
		}
	}
}

func TestPaddingCanChangeWhileEveryLayoutStays(t *testing.T) {
	onEngines(t, func(t *testing.T, engine *godnn.Engine) {
		g := new(graph.Graph)
		args := graph.Args{op.Src: g.Input("x", tensor.F32, dim.List(1, 2, 9)...), op.Weights: g.Constant(random(1, 4, 2, 3))}
		before := g.Input("shift", tensor.F32, batch).Dims()[0]
		g.Output("y", g.Op(op.Conv{}, args, graph.WithPadding([]graph.Dim{before}, []graph.Dim{dim.Of(2).Sub(before)})))
		c := compile(t, g, engine)
		for shift := range 3 {
			agree(t, g, c, 1e-5, random(2, 1, 2, 9), random(3, shift))
		}
	})
}

func TestAGraphMayHaveMoreKernelsThanCanWaitToBeBuilt(t *testing.T) {
	g := new(graph.Graph)
	x := g.Input("x", tensor.F32, batch)
	var parts []graph.Value
	for i := range 600 {
		parts = append(parts, g.Apply(op.Mul(), x, g.Scalar(tensor.F32, float64(i))))
	}
	g.Output("y", g.Concat(0, parts...))
	for _, threads := range []int{1, 2} {
		engine := must(godnn.Open("cpu", godnn.WithThreads(threads)))
		t.Cleanup(func() { _ = engine.Close() })
		agree(t, g, compile(t, g, engine), 1e-6, random(1, 7))
	}
}
