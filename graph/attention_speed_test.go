package graph_test

import (
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/graph"
	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/internal/cli/inputs"
	"github.com/godnn/godnn/internal/testing/testenv"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// exportedAttention returns an attention in one of the forms that exporters write. The size is batch, heads, queries,
// keys.
func exportedAttention(form string, t tensor.DType, size [4]int) *graph.Graph {
	g, queries, keys := new(graph.Graph), size[2], size[3]
	input := func(name string, rows int) graph.Value {
		return g.Input(name, t, dim.List(size[0], size[1], rows, 64)...)
	}
	q, k, v := input("q", queries), input("k", keys), input("v", keys)
	if form == "causal" {
		g.Output("y", g.Op(op.Attention{Causal: op.CausalBottomRight}, graph.Args{op.Queries: q, op.Keys: k, op.Values: v}))
		return g
	}
	choose := func(a, b, condition graph.Value) graph.Value {
		return g.Apply(op.Func{Name: "select"}, a, b, condition)
	}
	x := g.Apply(op.Mul(), matMul(g, q, g.Transpose(k, 0, 1, 3, 2)), g.Scalar(t, 0.125))
	if form == "filled" || form == "filled+added" {
		x = choose(x, g.Scalar(t, math.Inf(-1)), g.Input("seen", tensor.Bool, dim.List(queries, keys)...))
	}
	if form == "added" || form == "filled+added" {
		x = g.Apply(op.Add(), x, g.Input("mask", t, dim.List(size[0], 1, 1, keys)...))
	}
	if form == "guarded" {
		x = g.Apply(op.Add(), x, g.Input("mask", t, dim.List(size[0], 1, queries, keys)...))
	}
	if x = g.Op(op.Softmax{Axis: -1}, graph.Args{op.Src: x}); form == "guarded" {
		x = choose(g.Scalar(t, 0), x, g.Apply(op.Func{Name: "isnan"}, x))
	}
	g.Output("y", matMul(g, x, v))
	return g
}

// BenchmarkAttention reports the median time of the attention's step, by the engine's clock.
func BenchmarkAttention(b *testing.B) {
	for _, name := range []string{"cpu", testenv.OpenCLEngine()} {
		b.Run(name, func(b *testing.B) {
			engine, err := godnn.Open(name)
			if err != nil {
				b.Skip(err)
			}
			defer engine.Close()
			for _, t := range []tensor.DType{tensor.F32, tensor.F16} {
				for _, size := range [][4]int{{32, 12, 128, 128}, {1, 16, 2048, 2048}, {1, 32, 4, 4096}} {
					for _, form := range []string{"plain", "added", "guarded", "filled", "filled+added", "causal"} {
						b.Run(fmt.Sprint(t, "/", size, "/", form), func(b *testing.B) {
							timeAttention(b, engine, exportedAttention(form, t, size))
						})
					}
				}
			}
		})
	}
}

func timeAttention(b *testing.B, engine *godnn.Engine, g *graph.Graph) {
	compiled := must(g.Compile(b.Context(), engine))
	defer compiled.Close()
	var in []*tensor.Tensor
	for i, port := range g.Inputs() {
		var dims []int
		for _, d := range port.Value.Dims() {
			n, _ := d.Const()
			dims = append(dims, n)
		}
		in = append(in, must(inputs.Random(tensor.Dense(port.Value.DType(), dims...), uint64(i))))
	}
	memory, descs := wrap(in...)
	plan := must(compiled.Plan(descs, nil))
	out, _ := wrap(in[0].Clone())
	var times []time.Duration
	for b.Loop() {
		steps := must(plan.Profile(b.Context(), memory, out))
		times = append(times, steps[slices.IndexFunc(steps, func(s graph.Step) bool { return s.Op == "attention" })].Duration)
	}
	slices.Sort(times)
	b.ReportMetric(float64(times[len(times)/2]), "ns/op")
}
