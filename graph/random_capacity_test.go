package graph_test

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/graph"
	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/internal/testing/testenv"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// growingGraph is a random graph on values of rank 3, one of whose axes may depend on past.
type growingGraph struct {
	graph.Graph
	*rand.Rand
	indices graph.Value
}

func (g *growingGraph) constant(dims ...int) graph.Value {
	return g.Constant(random(g.Uint64(), dims...))
}

// like returns a value of some dims that depends on them, and on every index.
func (g *growingGraph) like(dims ...dim.Dim) graph.Value {
	sum := g.Cast(g.Sizes(past), tensor.F32)
	for axis, d := range dims {
		counter := g.Reshape(g.Iota(d), slices.Replace(dim.List(1, 1, 1), axis, axis+1, d)...)
		sum = g.Apply(op.Add(), g.Apply(op.Mul(), g.Cast(counter, tensor.F32), g.constant()), sum)
	}
	return g.Apply(op.Func{Name: "sin"}, sum)
}

// next adds a node on a value. No size becomes zero if past is not.
func (g *growingGraph) next(v graph.Value) graph.Value {
	dims, axis, one := v.Dims(), g.IntN(3), dim.Of(1)
	if varying := varyingAxis(v); varying >= 0 && g.IntN(2) == 0 {
		axis = varying
	}
	size, along := dims[axis], func(d dim.Dim) []dim.Dim { return slices.Replace(v.Dims(), axis, axis+1, d) }
	switch g.IntN(14) {
	case 0:
		return g.Apply(op.Add(), v, g.like(along([]dim.Dim{one, size}[g.IntN(2)])...))
	case 1:
		return g.Transpose(v, g.Perm(3)...)
	case 2:
		return g.Concat(axis, v, g.like(along(tokens)...), g.like(along(one)...))
	case 3:
		count := []dim.Dim{one, size.Add(one).Div(dim.Of(2)), size.Min(past), size.Min(tokens)}[g.IntN(4)]
		return g.Slice(v, axis, []dim.Dim{{}, size.Sub(count)}[g.IntN(2)], count, 1)
	case 4:
		return g.Slice(v, axis, size.Sub(one), size, -1)
	case 5:
		return g.Op(op.Softmax{Axis: axis}, graph.Args{op.Src: v})
	case 6:
		algorithm := op.ReduceAlgorithm(g.IntN(int(op.ReduceNorm) + 1))
		return g.Op(op.Reduction{Algorithm: algorithm, Axes: []int{axis}}, graph.Args{op.Src: g.Apply(op.Tanh(), v)})
	case 7:
		return g.Apply(op.Add(), matMul(&g.Graph, v, g.like(one, dims[2], []dim.Dim{tokens, past}[g.IntN(4)/3])), g.constant())
	case 8:
		indices := []graph.Value{g.indices, g.Constant(vector(tensor.S32, -1, 0))}[g.IntN(2)]
		return g.Op(op.Gather{Axis: axis}, graph.Args{op.Src: v, op.Indices: indices})
	case 9:
		flat := g.Reshape(v, dims[0].Mul(dims[1]), dims[2])
		indices := g.Apply(op.Sub(), g.Sizes(dims[1].Sub(one), dims[1].Mul(dims[0]), one), g.Constant(vector(tensor.S64, 0, 1, 2)))
		return g.Op(op.Gather{}, graph.Args{op.Src: flat, op.Indices: g.Reshape(indices, dim.Of(3), one)})
	case 10:
		attention := op.Attention{Causal: op.Causality(g.IntN(3)), Scale: 0.5}
		args := graph.Args{op.Queries: g.like(dims[0], tokens, dims[2]), op.Keys: v, op.Values: g.like(dims...)}
		args[op.Mask] = []graph.Value{{}, g.like(one, tokens, dims[1])}[g.IntN(2)]
		if attention.Causal != op.NotCausal {
			attention.Window = g.IntN(3)
			args[[]op.Arg{op.Lengths, op.Starts}[g.IntN(2)]] = []graph.Value{{}, g.Scalar(tensor.S32, 4)}[g.IntN(2)]
		}
		return g.Op(attention, args)
	case 11:
		return g.Op(op.LayerNorm{RMS: true, Epsilon: 0.1}, graph.Args{op.Src: v})
	case 12:
		indices := g.Cast(g.Apply(op.Func{Name: "lt"}, g.like(along(tokens)...), g.constant()), tensor.S64)
		indices = g.Apply(op.Func{Name: "neg"}, indices)
		return g.Op(op.Gather{Axis: axis, Elements: true}, graph.Args{op.Src: v, op.Indices: indices})
	default:
		return g.Apply(op.Mul(), g.Reshape(g.Expand(g.Reshape(v, append(dim.List(1), dims...)...), one), dims...), v)
	}
}

func newGrowingGraph(seed uint64) *growingGraph {
	g := &growingGraph{Rand: rand.New(rand.NewPCG(seed, 0))}
	values := []graph.Value{g.Input("cache", tensor.F32, dim.Of(2), past, tokens)}
	g.indices = g.Input("indices", tensor.S64, total)
	for range 2 + g.IntN(4) {
		values = append(values, g.next(values[len(values)-1]))
	}
	g.Output("last", values[len(values)-1])
	g.Output("earlier", values[g.IntN(len(values))])
	return g
}

func TestRandomGraphsAtCapacity(t *testing.T) {
	onEngines(t, func(t *testing.T, engine *godnn.Engine) {
		count, derived := cmp.Or(*graphs, 300), 0
		if engine != cpu {
			testenv.Long(t) // each graph builds a dozen kernels
			count = cmp.Or(*graphs, 20)
		}
		for seed := *firstSeed; seed < *firstSeed+count; seed++ {
			t.Run(fmt.Sprint(seed), func(t *testing.T) {
				if checkGrowingGraph(t, engine, uint64(seed)) {
					derived++
				}
			})
		}
		t.Logf("%d of %d graphs could be derived", derived, count)
		if count >= 100 && derived < count/2 {
			t.Error("that is too few")
		}
	})
}

func checkGrowingGraph(t *testing.T, engine *godnn.Engine, seed uint64) (derived bool) {
	g, options := newGrowingGraph(seed), []graph.DeriveOption{graph.WithRunTimeSizes("total", "past")}
	lastAxis := g.IntN(6)
	if lastAxis < 3 {
		options = append(options, graph.WithLastPosition(0, lastAxis))
	}
	c := compile(t, &g.Graph, engine, []graph.Option{graph.WithoutFusion()}[:seed%4/3]...)
	d, err := c.Derive(options...)
	if errors.Is(err, godnn.ErrUnsupported) {
		return false
	}
	defer must(d, err).Close()
	for _, length := range []int{7, 1, 0, 3} {
		inputs := []*tensor.Tensor{random(seed, 2, length, 3), vector(tensor.S64, 0, -1, -1, 0)}
		want, refusal := g.Reference(t.Context(), inputs, nil)
		got, err := d.Run(t.Context(), append(withRoom(t, &g.Graph, inputs, 29), vector(tensor.S64, 4, float64(length)))...)
		if refusal != nil || lastAxis < 3 && want[0].Dims()[lastAxis] == 0 {
			if !errors.Is(err, godnn.ErrInvalid) {
				t.Fatalf("a length of %d gave the error %v, and the reference %v", length, err, refusal)
			}
			continue
		}
		if err != nil {
			t.Fatal(err)
		}
		if lastAxis < 3 {
			want[0] = window(t, want[0], lastAxis, want[0].Dims()[lastAxis]-1, 1)
		}
		requireClose(t, withoutRoom(t, &g.Graph, got, want), want, 2e-3)
	}
	return true
}
