package graph_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/graph"
	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/internal/testenv"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// grower adds random nodes to a graph. Each keeps its values of a modest size, so that one tolerance fits all.
type grower struct {
	graph.Graph
	*rand.Rand
	values []graph.Value
}

func pick[T any](g *grower, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g *grower) constant(dims ...graph.Dim) graph.Value {
	sizes := make([]int, len(dims))
	for i, d := range dims {
		if n, known := d.Const(); known {
			sizes[i] = n
		} else {
			sizes[i] = 1
		}
	}
	return g.Apply(op.Linear(0.4, 0), g.Constant(random(g.Uint64(), sizes...)))
}

// partner returns a value that broadcasts to v: one of the graph's with its dims, or a constant.
func (g *grower) partner(v graph.Value) graph.Value {
	if g.IntN(3) > 0 {
		differs := func(w graph.Value) bool { return !slices.Equal(w.Dims(), v.Dims()) }
		return pick(g, slices.DeleteFunc(slices.Clone(g.values), differs)...)
	}
	dims := v.Dims()[g.IntN(v.Rank()+1):]
	for i := range dims {
		dims[i] = pick(g, dims[i], dim.Of(1))
	}
	return g.constant(dims...)
}

func (g *grower) rearrange(v graph.Value) graph.Value {
	dims, axis := v.Dims(), g.IntN(v.Rank())
	n, known := dims[axis].Const()
	switch choice := g.IntN(8); {
	case choice == 0 && axis > 0 && v.Rank() > 2:
		return g.Reshape(v, slices.Replace(dims, axis-1, axis+1, dims[axis-1].Mul(dims[axis]))...)
	case choice == 1 && known && v.Rank() < 5:
		return g.Reshape(v, slices.Replace(dims, axis, axis+1, dim.Of(2-n%2), dim.Of(n/(2-n%2)))...)
	case choice == 2:
		return g.Slice(v, axis, dims[axis].Sub(dim.Of(1)), dims[axis], -1)
	case choice == 3:
		return g.Slice(v, axis, dim.Of(0), dims[axis].Add(dim.Of(1)).Div(dim.Of(2)), 2)
	case choice == 4:
		return g.Concat(axis, g.Expand(g.partner(v), dims...), v)
	case choice == 5:
		begin, end := make([]graph.Dim, v.Rank()), make([]graph.Dim, v.Rank())
		begin[axis], end[v.Rank()-1] = dim.Of(1), pick(g, dim.Of(2), batch)
		return g.Pad(v, g.Scalar(tensor.F32, pick(g, 0.0, 1)), begin, end)
	}
	return g.Transpose(v, g.Perm(v.Rank())...)
}

func (g *grower) compute(v graph.Value) graph.Value {
	dims, last, src := v.Dims(), v.Rank()-1, graph.Args{op.Src: v}
	_, hasChannels := dims[1].Const()
	_, hasDepth := dims[last].Const()
	ones := slices.Repeat([]int{1}, v.Rank()-2)
	switch choice := g.IntN(8); {
	case choice == 0 && hasChannels && v.Rank() > 2:
		kernel := pick(g, 1, 3)
		taps := slices.Repeat(dim.List(kernel), len(ones))
		src[op.Weights] = g.constant(append([]graph.Dim{dim.Of(pick(g, 2, 6)), dims[1]}, taps...)...)
		return g.Op(op.Conv{Pad: slices.Repeat([]int{kernel / 2}, len(ones))}, src)
	case choice == 1 && v.Rank() > 2:
		return g.Op(op.Pool{Algorithm: pick(g, op.PoolMax, op.PoolAverage), Kernel: slices.Repeat([]int{3}, len(ones)), Pad: ones}, src)
	case choice <= 3 && hasDepth:
		return matMul(&g.Graph, v, g.constant(dims[last], pick(g, dims[last], dim.Of(5))))
	case choice == 4:
		return g.Op(op.Reduction{Algorithm: pick(g, op.ReduceMean, op.ReduceMax), Axes: []int{g.IntN(v.Rank())}}, src)
	case choice == 5:
		return g.Op(op.LayerNorm{Epsilon: 0.5}, src)
	case choice == 6:
		axes := []int{0, 1, 2, 3, 4}[:v.Rank()]
		axes[last-1], axes[last] = last, last-1
		bounded := g.Apply(op.Tanh(), v)
		scores := matMul(&g.Graph, bounded, g.Transpose(bounded, axes...))
		return matMul(&g.Graph, g.Op(op.Softmax{Axis: -1}, graph.Args{op.Src: scores}), v)
	}
	return g.Op(op.Softmax{Axis: g.IntN(v.Rank())}, src)
}

func (g *grower) grow() graph.Value {
	v := pick(g, g.values[max(len(g.values)-3, 0):]...)
	switch g.IntN(7) {
	case 0:
		return g.Apply(pick(g, op.ReLU(), op.Tanh(), op.GELU()), v)
	case 1, 2:
		return g.Apply(pick(g, op.Add(), op.Mul(), op.Sub()), v, g.partner(v))
	case 3, 4:
		return g.compute(v)
	}
	return g.rearrange(v)
}

func randomGraph(seed uint64) *graph.Graph {
	g := &grower{Rand: rand.New(rand.NewPCG(seed, 0))}
	dims := []graph.Dim{batch, dim.Of(6), dim.Of(3), dim.Of(4)}
	positions := g.Reshape(g.Cast(g.Iota(dim.Product(dims...)), tensor.F32), dims...)
	g.values = []graph.Value{g.Apply(op.Func{Name: "sin"}, positions), g.Input("x", tensor.F32, dims...)}
	for range 4 + g.IntN(12) {
		g.values = append(g.values, g.grow())
	}
	for _, v := range []graph.Value{pick(g, g.values...), g.values[len(g.values)-1], pick(g, g.values...)} {
		g.Output("y", v)
	}
	return &g.Graph
}

func TestRandomGraphsAgreeWithTheReference(t *testing.T) {
	onEngines(t, func(t *testing.T, engine *godnn.Engine) {
		if engine != cpu {
			testenv.Long(t) // each graph builds some twenty kernels
			checkRandomGraphs(t, engine, 0, 5)
			return
		}
		checkRandomGraphs(t, engine, 0, 200)
		t.Run("more", func(t *testing.T) {
			testenv.Long(t)
			checkRandomGraphs(t, engine, 200, 3000)
		})
	})
}

func checkRandomGraphs(t *testing.T, engine *godnn.Engine, first, end int) {
	for seed := first; seed < end; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			g, tolerance := randomGraph(uint64(seed)), 1e-4
			var options []graph.Option
			switch seed % 5 {
			case 3:
				options = append(options, graph.WithoutFusion())
			case 4:
				options, tolerance = append(options, graph.WithFPMath(op.F16)), 3e-2
			}
			c := compile(t, g, engine, options...)
			for _, n := range []int{2, 1} {
				for _, s := range agree(t, g, c, tolerance, random(uint64(seed), n, 6, 3, 4)).Steps() {
					if s.Engine != engine.String() {
						t.Errorf("%+v is not on the engine", s)
					}
				}
			}
		})
	}
}
