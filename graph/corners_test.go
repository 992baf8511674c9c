package graph_test

import (
	"testing"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/graph"
	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/internal/reference/compare"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

func TestGradientsOfDifferentOperationsAreKeptApart(t *testing.T) {
	var g graph.Graph
	x, weights := g.Input("x", tensor.F32, batch, dim.Of(4)), g.Input("w", tensor.F32, dim.List(4, 4)...)
	for _, forward := range []op.Op{op.MatMul{}, op.InnerProduct{}} {
		g.Output("dx", g.Op(op.Backward{Forward: forward}, graph.Args{op.Src: x, op.Weights: weights, op.Dst.Grad(): x},
			graph.WithResult(op.Src.Grad(), tensor.F32)))
	}
	agree(t, &g, compile(t, &g, cpu), 1e-5, random(1, 3, 4), random(2, 4, 4))
	agree(t, &g, compile(t, &g, cpu, graph.WithoutFusion()), 1e-5, random(1, 3, 4), random(2, 4, 4))
}

func TestASymbolIsNotTheExpressionThatItsNameSpells(t *testing.T) {
	var g graph.Graph
	g.Output("twice", g.Iota(g.Input("a", tensor.F32, batch).Dims()[0].Mul(dim.Of(2))))
	g.Output("named", g.Iota(g.Input("b", tensor.F32, dim.Named("2*batch")).Dims()[0]))
	agree(t, &g, compile(t, &g, cpu), 0, random(1, 2), random(2, 3))
}

func TestAPlanChecksTheOperationsThatWereRewrittenAway(t *testing.T) {
	for name, build := range map[string]func(g *graph.Graph, y, other graph.Value) graph.Value{
		"binary": func(g *graph.Graph, y, other graph.Value) graph.Value {
			return g.Op(op.Binary{Func: op.Add()}, graph.Args{op.Src: y, op.Src.At(1): other})
		},
		"batch norm": func(g *graph.Graph, y, other graph.Value) graph.Value {
			variance := g.Apply(op.Func{Name: "abs"}, other)
			return g.Op(op.BatchNorm{GlobalStats: true}, graph.Args{op.Src: y, op.Mean: other, op.Variance: variance})
		},
	} {
		t.Run(name, func(t *testing.T) {
			var g graph.Graph
			y := matMul(&g, g.Input("x", tensor.F32, batch, dim.Of(4)), g.Constant(random(1, 4, 32)))
			other := g.Input("other", tensor.F32, dim.Named("n"))
			g.Label(name)
			g.Output("y", build(&g, y, other))
			c := compile(t, &g, cpu)
			agree(t, &g, c, 1e-5, random(2, 2, 4), random(3, 32))
			_, err := c.Run(t.Context(), random(2, 2, 4), random(3, 2))
			requireError(t, err, godnn.ErrInvalid, `node "`+name+`"`)
		})
	}
}

func TestAHugeConstantAfterAProductSurvivesLowPrecision(t *testing.T) {
	exact := func(rows, columns int) *tensor.Tensor { // f16 holds these numbers and their products
		return must(vector(tensor.F32, []float64{1, -2, 3, 0.5, -1, 4, 2, -3, 1.5, 1, -4, 2}[:rows*columns]...).Reshape(rows, columns))
	}
	for _, f := range []op.Func{op.Add(), op.Mul(), op.Div()} {
		t.Run(f.Name, func(t *testing.T) {
			var g graph.Graph
			y := matMul(&g, g.Input("x", tensor.F32, batch, dim.Of(4)), g.Constant(exact(4, 2)))
			y = g.Apply(f, y, g.Constant(vector(tensor.F32, -1e9, 1e-9)))
			g.Output("y", y)
			g.Output("rectified", g.Apply(op.ReLU(), y))
			x := []*tensor.Tensor{exact(3, 4)}
			got := must(compile(t, &g, cpu, graph.WithFPMath(op.F16)).Run(t.Context(), x...))
			if err := compare.Lists(got, must(g.Reference(t.Context(), x, nil)), compare.Tolerance{Rel: 1e-6}); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestQuantizingWithAFractionalZeroPoint(t *testing.T) {
	var g graph.Graph
	args := graph.Args{
		op.Src: g.Input("x", tensor.F32, batch), op.Dst.Scales(): g.Scalar(tensor.F32, 0.125),
		op.Dst.ZeroPoints(): g.Scalar(tensor.F32, 0.4),
	}
	g.Output("y", g.Op(op.Reorder{}, args, graph.WithResult(op.Dst, tensor.S8)))
	agree(t, &g, compile(t, &g, cpu), 0, random(1, 50))
}

func TestAnEmptyProductCanTakeAnyShape(t *testing.T) {
	var g graph.Graph
	y := matMul(&g, g.Input("x", tensor.F32, dim.List(3, 4)...), g.Input("w", tensor.F32, dim.List(4, 0)...))
	g.Output("y", g.Reshape(y, dim.List(2, 5, 0)...))
	agree(t, &g, compile(t, &g, cpu), 0, random(1, 3, 4), random(2, 4, 0))
}

func TestNibblesThatShareAByteAreBothKept(t *testing.T) {
	var g graph.Graph
	x := g.Input("x", tensor.F32, dim.Of(3))
	second := g.Cast(x, tensor.S4)
	g.Output("early", g.Cast(second, tensor.F32))
	first := g.Op(op.Reorder{}, graph.Args{op.Src: x}, graph.WithResult(op.Dst, tensor.S4))
	g.Output("both", g.Concat(0, first, second))
	agree(t, &g, compile(t, &g, cpu, graph.WithoutFusion()), 0, vector(tensor.F32, 1, 2, 3))
}

func TestCastsOfOddTypesTruncateAndWrap(t *testing.T) {
	for _, c := range []struct{ from, want *tensor.Tensor }{
		{vector(tensor.F8E4M3, 1.75, -2.75, 288), vector(tensor.U8, 1, 254, 32)},
		{vector(tensor.F32, 1.75, 2, -3), vector(tensor.S2, 1, -2, 1)},
		{vector(tensor.S2, -1, 1), vector(tensor.U8, 255, 1)},
	} {
		t.Run(c.from.String(), func(t *testing.T) {
			var g graph.Graph
			g.Output("y", g.Cast(g.Input("x", c.from.DType(), batch), c.want.DType()))
			requireClose(t, must(compile(t, &g, cpu).Run(t.Context(), c.from)), []*tensor.Tensor{c.want}, 0)
		})
	}
}
