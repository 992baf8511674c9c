package graph_test

import (
	"math"
	"slices"
	"testing"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/graph"
	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

func TestRewritesKeepTheRightValues(t *testing.T) {
	inf, nan := math.Inf(1), math.NaN()
	shaped := func(t tensor.DType, dims []int, elements ...float64) *tensor.Tensor {
		return must(vector(t, elements...).Reshape(dims...))
	}
	row := func(elements ...float64) *tensor.Tensor {
		return shaped(tensor.F32, []int{1, len(elements)}, elements...)
	}
	column := func(t tensor.DType, elements ...float64) *tensor.Tensor { return shaped(t, []int{2, 1}, elements...) }
	of := func(g *graph.Graph, elements ...float64) graph.Value {
		return g.Constant(vector(tensor.F32, elements...))
	}
	// Nine columns are too many to be computed before the rewrites.
	nine := func(x float64) *tensor.Tensor { return row(slices.Repeat([]float64{x}, 9)...) }
	opposed := func(g *graph.Graph, t tensor.DType) graph.Value {
		return g.Expand(g.Constant(column(t, 1, -1)), dim.List(2, 9)...)
	}
	for name, c := range map[string]struct {
		x, want *tensor.Tensor
		build   func(g *graph.Graph, x graph.Value) graph.Value
	}{
		"an empty mask": {row(1, 2), row(1, 2), func(g *graph.Graph, x graph.Value) graph.Value {
			return g.Apply(op.Func{Name: "select"}, g.Scalar(tensor.F32, -7.5), x, g.Scalar(tensor.Bool, 0))
		}},
		"a computed infinite scale": {row(3, 1), nine(inf), func(g *graph.Graph, x graph.Value) graph.Value {
			return g.Apply(op.Mul(), matMul(g, x, opposed(g, tensor.F32)), g.Apply(op.Func{Name: "reciprocal"}, g.Constant(nine(0))))
		}},
		"a scale that would vanish": {row(inf, 1), row(inf), func(g *graph.Graph, x graph.Value) graph.Value {
			return g.Apply(op.Mul(), matMul(g, x, g.Constant(column(tensor.F32, 1e-10, 1))), of(g, 1e-37))
		}},
		"a scale that would overflow f16": {
			shaped(tensor.F16, []int{1, 2}, 0x1p-10, 0), shaped(tensor.F16, []int{1, 1}, 128),
			func(g *graph.Graph, x graph.Value) graph.Value {
				return g.Apply(op.Mul(), matMul(g, x, g.Constant(column(tensor.F16, 128, 1))), g.Scalar(tensor.F16, 1024))
			},
		},
		"an infinite scale of integers": {row(3, 1), nine(nan), func(g *graph.Graph, x graph.Value) graph.Value {
			args := graph.Args{op.Src: opposed(g, tensor.S8), op.Src.Scales(): g.Scalar(tensor.F32, inf)}
			return matMul(g, x, g.Op(op.Reorder{}, args, graph.WithResult(op.Dst, tensor.F32)))
		}},
		"4-bit weights": {row(-inf, 1, 1, 1, 1, 1, 1, 1), nine(inf), func(g *graph.Graph, x graph.Value) graph.Value {
			weights := g.Constant(shaped(tensor.U4, []int{8, 9}, slices.Repeat([]float64{3}, 72)...))
			return g.Op(op.MatMul{}, graph.Args{op.Src: x, op.Weights: weights, op.Weights.ZeroPoints(): g.Scalar(tensor.U8, 8)})
		}},
		"batch norm": {row(3, 1e6+1), row(inf, 1/0.3), func(g *graph.Graph, x graph.Value) graph.Value {
			args := graph.Args{op.Src: x, op.Mean: of(g, 1, 1e6), op.Variance: of(g, -1, -0.91)}
			return g.Op(op.BatchNorm{GlobalStats: true, Epsilon: 1}, args)
		}},
		"padding under an infinite weight": {row(1, 2), row(nan, inf), func(g *graph.Graph, x graph.Value) graph.Value {
			padded := g.Pad(g.Reshape(x, dim.List(1, 1, 2)...), g.Scalar(tensor.F32, 0), dim.List(0, 0, 1), dim.List(0, 0, 0))
			weights := g.Constant(shaped(tensor.F32, []int{1, 1, 2}, inf, 1))
			return g.Reshape(g.Op(op.Conv{}, graph.Args{op.Src: padded, op.Weights: weights}), dim.List(1, 2)...)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			onEngines(t, func(t *testing.T, engine *godnn.Engine) {
				var g graph.Graph
				g.Output("y", c.build(&g, g.Input("x", c.x.DType(), dim.List(c.x.Dims()...)...)))
				requireClose(t, must(compile(t, &g, engine).Run(t.Context(), c.x)), []*tensor.Tensor{c.want}, 1e-6)
			})
		})
	}
}
