package graph_test

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/graph"
	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

var past, total = dim.Named("past"), dim.Named("total")

func varies(d dim.Dim) bool {
	return slices.Contains(d.Symbols(), "past") || slices.Contains(d.Symbols(), "total")
}

func varyingAxis(v graph.Value) int { return slices.IndexFunc(v.Dims(), varies) }

// withRoom pads the inputs of a graph to a capacity, with NaN or with integers that are no indices.
func withRoom(t *testing.T, g *graph.Graph, inputs []*tensor.Tensor, capacity int) []*tensor.Tensor {
	var padding graph.Graph
	for i, port := range g.Inputs() {
		v := padding.Constant(inputs[i])
		if axis := varyingAxis(port.Value); axis >= 0 {
			fill, end := padding.Scalar(v.DType(), 1<<30), make([]dim.Dim, v.Rank())
			if v.DType().IsFloat() {
				fill = padding.Scalar(v.DType(), math.NaN())
			}
			end[axis] = dim.Of(capacity).Sub(v.Dims()[axis])
			v = padding.Pad(v, fill, make([]dim.Dim, v.Rank()), end)
		}
		padding.Output(port.Name, v)
	}
	return must(padding.Reference(t.Context(), nil, nil))
}

// withoutRoom cuts the outputs of a graph to the dims of those wanted.
func withoutRoom(t *testing.T, g *graph.Graph, outputs, want []*tensor.Tensor) []*tensor.Tensor {
	outputs = slices.Clone(outputs)
	for i, port := range g.Outputs() {
		for axis, d := range port.Value.Dims() {
			if varies(d) {
				outputs[i] = window(t, outputs[i], axis, 0, want[i].Dims()[axis])
			}
		}
	}
	return outputs
}

// exportedDecoder is an attention as PyTorch exports it. Its inputs are the tokens' states, the past keys and values, and
// which of all the tokens are no padding. Its outputs are the new states and the present keys and values.
func exportedDecoder() *graph.Graph {
	g := new(graph.Graph)
	two, four, length := dim.Of(2), dim.Of(4), past.Add(tokens)
	x := g.Input("x", tensor.F32, batch, tokens, dim.Of(16))
	project := func(seed uint64, heads int) graph.Value {
		projected := matMul(g, x, g.Constant(random(seed, 16, 4*heads)))
		return g.Transpose(g.Reshape(projected, batch, tokens, dim.Of(heads), four), 0, 2, 1, 3)
	}
	keys := g.Concat(2, g.Input("past keys", tensor.F32, batch, two, past, four), project(1, 2))
	values := g.Concat(2, g.Input("past values", tensor.F32, batch, two, past, four), project(2, 2))
	repeat := func(v graph.Value) graph.Value {
		v = g.Expand(g.Reshape(v, batch, two, dim.Of(1), length, four), batch, two, two, length, four)
		return g.Reshape(v, batch, four, length, four)
	}
	flags := g.Reshape(g.Cast(g.Input("mask", tensor.S64, batch, total), tensor.Bool), batch.Mul(total))
	rows := g.Apply(op.Mul(), g.Reshape(g.Iota(batch), batch, dim.Of(1), dim.Of(1), dim.Of(1)), g.Sizes(total))
	isToken := g.Op(op.Gather{}, graph.Args{op.Src: flags, op.Indices: g.Apply(op.Add(), rows, g.Iota(length))})
	positions := g.Reshape(g.Apply(op.Add(), g.Iota(tokens), g.Sizes(past)), tokens, dim.Of(1))
	seen := g.Apply(op.Func{Name: "and"}, g.Apply(op.Func{Name: "le"}, g.Iota(length), positions), isToken)
	bias := g.Apply(op.Func{Name: "select"}, g.Scalar(tensor.F32, 0), g.Scalar(tensor.F32, math.Inf(-1)), seen)
	scaled := func(v graph.Value) graph.Value { return g.Apply(op.Mul(), v, g.Scalar(tensor.F32, 0.25)) }
	scores := matMul(g, scaled(project(3, 4)), scaled(g.Transpose(repeat(keys), 0, 1, 3, 2)))
	weights := g.Op(op.Softmax{Axis: -1, InfAsZero: true}, graph.Args{op.Src: g.Apply(op.Add(), scores, bias)})
	g.Output("y", matMul(g, weights, repeat(values)))
	g.Output("keys", keys)
	g.Output("values", values)
	return g
}

func decoderInputs(pastLength, count int) []*tensor.Tensor {
	mask := must(tensor.New(tensor.S64, 2, pastLength+count))
	for i := range mask.Len() {
		mask.Set(i, float64((i+1)%3))
	}
	return []*tensor.Tensor{random(4, 2, count, 16), random(5, 2, 2, pastLength, 4), random(6, 2, 2, pastLength, 4), mask}
}

func TestCacheGrowsInPlace(t *testing.T) {
	onEngines(t, func(t *testing.T, engine *godnn.Engine) {
		for cache, tolerance := range map[tensor.DType]float64{tensor.F32: 1e-4, tensor.F16: 1e-2} {
			if engine != cpu && cache == tensor.F32 {
				continue // a device is slow to build kernels
			}
			g := exportedDecoder()
			d := derive(t, compile(t, g, engine), graph.WithRunTimeSizes("past", "total"),
				graph.WithCacheType(1, 1, cache), graph.WithCacheType(2, 2, cache))
			for _, length := range []int{0, 3, 10} {
				inputs := decoderInputs(length, 2)
				want := must(g.Reference(t.Context(), inputs, nil))
				inputs = append(withRoom(t, g, inputs, 12), vector(tensor.S64, float64(length), float64(length+2)))
				inputs[1], inputs[2] = converted(t, inputs[1], cache), converted(t, inputs[2], cache)
				in, descs := wrap(inputs...)
				plan := must(d.Plan(descs, nil))
				y := poisoned(t, plan)[0]
				if err := plan.Run(t.Context(), in, []*godnn.Memory{godnn.Wrap(y), in[1], in[2]}); err != nil {
					t.Fatal(err)
				}
				got := []*tensor.Tensor{y, converted(t, inputs[1], tensor.F32), converted(t, inputs[2], tensor.F32)}
				requireClose(t, withoutRoom(t, g, got, want), want, tolerance)
				for _, s := range plan.Steps() {
					if s.Result.Rank() >= 4 && s.Result.Dim(-2) == 12 && !strings.Contains(s.Op, "update") && s.Op != "copy" ||
						s.Op == "softmax" {
						t.Errorf("%s gives %v", s.Op, s.Result)
					}
				}
			}
		}
	})
}

func converted(t *testing.T, x *tensor.Tensor, to tensor.DType) *tensor.Tensor {
	var g graph.Graph
	g.Output("y", g.Cast(g.Constant(x), to))
	return must(g.Reference(t.Context(), nil, nil))[0]
}

func TestCacheTypeOfOnePort(t *testing.T) {
	g, inputs := exportedDecoder(), decoderInputs(3, 2)
	want := must(g.Reference(t.Context(), inputs, nil))
	inputs[1] = converted(t, inputs[1], tensor.F16)
	for _, mode := range []op.FPMath{op.Strict, op.F16} {
		c := compile(t, g, cpu, graph.WithFPMath(mode))
		got := must(derive(t, c, graph.WithCacheType(1, -1, tensor.F16), graph.WithCacheType(-1, 2, tensor.BF16)).
			Run(t.Context(), inputs...))
		if got[1].DType() != tensor.F32 || got[2].DType() != tensor.BF16 {
			t.Fatalf("the outputs are %v", got)
		}
		got[2] = converted(t, got[2], tensor.F32)
		requireClose(t, got, want, 3e-2)
	}
}

// This is how GroupQueryAttention is translated: the cache grows only if it has too few rows.
func TestCacheTypeThroughPaddingAndUpdates(t *testing.T) {
	g := new(graph.Graph)
	cache, start := g.Input("cache", tensor.F32, past, dim.Of(4)), g.Input("start", tensor.S32, dim.Of(1))
	spare := tokens.Max(past).Sub(past)
	rows := g.Input("rows", tensor.F32, tokens, dim.Of(4))
	g.Output("first", g.Op(op.Gather{}, graph.Args{op.Src: cache, op.Indices: start}))
	cache = g.Pad(cache, g.Scalar(tensor.F32, 0), dim.List(0, 0), []dim.Dim{spare, {}})
	g.Output("present", g.Update(g.Trim(cache, 0, g.Reshape(start)), rows, 0, g.Reshape(start)))
	d := derive(t, compile(t, g, cpu), graph.WithCacheType(0, 1, tensor.BF16))
	for length, at := range map[int]float64{1: 0, 6: 2} {
		inputs := []*tensor.Tensor{random(1, length, 4), vector(tensor.S32, at), random(2, 3, 4)}
		narrow := converted(t, inputs[0], tensor.BF16)
		inputs[0] = converted(t, narrow, tensor.F32)
		want := must(g.Reference(t.Context(), inputs, nil))
		inputs[0], want[1] = narrow, converted(t, want[1], tensor.BF16)
		requireClose(t, must(d.Run(t.Context(), inputs...)), want, 0)
		_, descs := wrap(inputs...)
		steps := must(d.Plan(descs, nil)).Steps()
		if slices.ContainsFunc(steps, func(s graph.Step) bool { return s.Op == "convert" && !s.Hoisted }) {
			t.Error("the whole cache is converted")
		}
	}
}

func TestRunsCheckTheTrueSizes(t *testing.T) {
	g := exportedDecoder()
	d := derive(t, compile(t, g, cpu), graph.WithRunTimeSizes("past", "total"))
	for cause, sizes := range map[string][]float64{"run-time capacity": {7, 8}, `"past" is -1`: {-1, 1}, "index": {3, 4}} {
		inputs := append(withRoom(t, g, decoderInputs(3, 2), 8), vector(tensor.S64, sizes...))
		if _, err := d.Run(t.Context(), inputs...); !errors.Is(err, godnn.ErrInvalid) || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: %v", cause, err)
		}
	}
	g = new(graph.Graph)
	g.Output("sum", g.Apply(op.Add(), g.Input("a", tensor.F32, past), g.Input("b", tensor.F32, total)))
	d = derive(t, compile(t, g, cpu), graph.WithRunTimeSizes("past", "total"))
	for length, want := range map[float64]error{1: godnn.ErrUnsupported, 2: godnn.ErrInvalid, 3: nil} {
		if _, err := d.Run(t.Context(), random(1, 4), random(2, 4), vector(tensor.S64, length, 3)); !errors.Is(err, want) {
			t.Errorf("adding %v elements to 3: %v", length, err)
		}
	}
}

func TestDeriveNamesWhatItCannotDo(t *testing.T) {
	for name, build := range map[string]func(g *graph.Graph, x graph.Value) graph.Value{
		"square":  func(g *graph.Graph, x graph.Value) graph.Value { return matMul(g, x, g.Transpose(x, 1, 0)) },
		"flatten": func(g *graph.Graph, x graph.Value) graph.Value { return g.Reshape(x, past.Mul(dim.Of(4))) },
		"prepend": func(g *graph.Graph, x graph.Value) graph.Value { return g.Concat(0, g.Constant(random(1, 1, 4)), x) },
		"norm": func(g *graph.Graph, x graph.Value) graph.Value {
			return g.Op(op.LayerNorm{Rank: 2}, graph.Args{op.Src: x})
		},
	} {
		g := new(graph.Graph)
		x := g.Input("x", tensor.F32, past, dim.Of(4))
		g.Label(name)
		g.Output("y", build(g, x))
		c := compile(t, g, cpu)
		_, err := c.Derive(graph.WithRunTimeSizes("past"))
		if !errors.Is(err, godnn.ErrUnsupported) || !strings.Contains(err.Error(), fmt.Sprintf("node %q", name)) {
			t.Errorf("%s: %v", name, err)
		}
		_, err = c.Derive(graph.WithCacheType(0, 0, tensor.F16))
		if keepsRows := name == "flatten" || name == "prepend"; errors.Is(err, godnn.ErrUnsupported) == keepsRows {
			t.Errorf("%s as a cache: %v", name, err)
		}
	}
}
