package graph_test

import (
	"math"
	"strings"
	"testing"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/graph"
	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// masking lowers the scores of the keys that are hidden.
type masking func(g *graph.Graph, scores, hidden graph.Value) graph.Value

func filling(low float64) masking {
	return func(g *graph.Graph, scores, hidden graph.Value) graph.Value {
		return g.Apply(op.Func{Name: "select"}, g.Scalar(tensor.F32, low), scores, hidden)
	}
}

func adding(t tensor.DType, low float64) masking {
	return func(g *graph.Graph, scores, hidden graph.Value) graph.Value {
		return g.Apply(op.Add(), scores, g.Apply(op.Func{Name: "select"}, g.Scalar(t, low), g.Scalar(t, 0), hidden))
	}
}

// maskedAttention returns an attention that hides half of the keys of its first sequence, and all of its second.
func maskedAttention(hide masking) (*graph.Graph, []*tensor.Tensor) {
	const keys = 70
	g := new(graph.Graph)
	q, k := g.Input("q", tensor.F32, dim.List(2, 3, 8)...), g.Input("k", tensor.F32, dim.List(2, keys, 8)...)
	scores := g.Apply(op.Mul(), matMul(g, q, g.Transpose(k, 0, 2, 1)), g.Scalar(tensor.F32, 0.25))
	scores = hide(g, scores, g.Input("hidden", tensor.Bool, dim.List(2, 1, keys)...))
	g.Output("y", matMul(g, g.Op(op.Softmax{Axis: -1}, graph.Args{op.Src: scores}), k))
	hidden := must(tensor.New(tensor.Bool, 2, 1, keys))
	for i := keys / 2; i < 2*keys; i++ {
		hidden.Set(i, 1)
	}
	return g, []*tensor.Tensor{random(1, 2, 3, 8), random(2, 2, keys, 8), hidden}
}

func TestFiniteMasksGiveWhatTheDecomposedAttentionGives(t *testing.T) {
	const lowest = -math.MaxFloat32
	onEngines(t, func(t *testing.T, engine *godnn.Engine) {
		for name, hide := range map[string]masking{
			"adding -10000":     adding(tensor.F32, -10000),
			"adding the lowest": adding(tensor.F32, lowest),
			"filling":           filling(lowest),
			"filling twice": func(g *graph.Graph, x, hidden graph.Value) graph.Value {
				late := g.Apply(op.Func{Name: "gt"}, g.Iota(x.Dims()[2]), g.Scalar(tensor.S64, 20))
				return filling(lowest)(g, filling(lowest)(g, x, late), hidden)
			},
			"filling over -Inf": func(g *graph.Graph, x, hidden graph.Value) graph.Value {
				return filling(lowest)(g, adding(tensor.F32, math.Inf(-1))(g, x, hidden), hidden)
			},
			"scaling past f16": func(g *graph.Graph, x, hidden graph.Value) graph.Value {
				return g.Apply(op.Mul(), adding(tensor.F16, -60000)(g, x, hidden), g.Scalar(tensor.F32, 2))
			},
		} {
			if engine != cpu && !strings.HasPrefix(name, "adding") {
				continue // the others differ only in the rewrite, and their kernels take seconds to build
			}
			t.Run(name, func(t *testing.T) {
				g, inputs := maskedAttention(hide)
				// Near -10000, neighbouring floats are 1e-3 apart.
				if p := agree(t, g, compile(t, g, engine), 2e-3, inputs...); !strings.HasSuffix(operations(p), "attention") {
					t.Errorf("the steps are %s", operations(p))
				}
			})
		}
	})
}

func TestANaNUnderAMaskedFillShowsOnceRecognized(t *testing.T) {
	g, inputs := maskedAttention(filling(-math.MaxFloat32))
	inputs[0].Set(inputs[0].Len()-1, math.NaN())
	fused, decomposed := must(compile(t, g, cpu).Run(t.Context(), inputs...))[0], must(g.Reference(t.Context(), inputs, nil))[0]
	if last := fused.Len() - 1; !math.IsNaN(fused.At(last)) || math.IsNaN(decomposed.At(last)) {
		t.Errorf("got %v, and %v without fusion, want NaN and a number", fused.At(last), decomposed.At(last))
	}
}

func TestARowOfMinusInfinityGivesZerosOnceRecognized(t *testing.T) {
	g, inputs := maskedAttention(filling(math.Inf(-1)))
	fused := must(compile(t, g, cpu).Run(t.Context(), inputs...))[0]
	decomposed := must(compile(t, g, cpu, graph.WithoutFusion()).Run(t.Context(), inputs...))[0]
	for i := fused.Len() / 2; i < fused.Len(); i++ {
		if fused.At(i) != 0 || !math.IsNaN(decomposed.At(i)) {
			t.Fatalf("element %d is %v, and %v without fusion, want 0 and NaN", i, fused.At(i), decomposed.At(i))
		}
	}
}
