package graph_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/graph"
	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/internal/reference/compare"
	"github.com/godnn/godnn/internal/testing/testenv"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

const (
	lowest            = -math.MaxFloat32
	attendedKeys      = 70 // more than one tile of a GPU
	hiddenKey, anyKey = 5, attendedKeys - 1
)

var minusInf = math.Inf(-1)

// scoring is what the steps between the product and the softmax may read.
type scoring struct {
	*graph.Graph
	hidden, late, bias graph.Value
}

type scoreStep func(s scoring, x graph.Value) graph.Value

func (s scoring) where(condition, yes, no graph.Value) graph.Value {
	return s.Apply(op.Func{Name: "select"}, yes, no, condition)
}

func (s scoring) number(x float64) graph.Value { return s.Scalar(tensor.F32, x) }

func filling(low float64) scoreStep {
	return func(s scoring, x graph.Value) graph.Value { return s.where(s.hidden, s.number(low), x) }
}

func keepingLate(low float64) scoreStep {
	return func(s scoring, x graph.Value) graph.Value { return s.where(s.late, x, s.number(low)) }
}

func adding(t tensor.DType, low float64) scoreStep {
	return func(s scoring, x graph.Value) graph.Value {
		return s.Apply(op.Add(), x, s.where(s.hidden, s.Scalar(t, low), s.Scalar(t, 0)))
	}
}

func scaling(factor float64) scoreStep {
	return func(s scoring, x graph.Value) graph.Value { return s.Apply(op.Mul(), x, s.number(factor)) }
}

func biasing(s scoring, x graph.Value) graph.Value { return s.Apply(op.Add(), s.bias, x) }

// maskings returns the forms of the scores by name.
func maskings() map[string][]scoreStep {
	forms := map[string][]scoreStep{
		"no mask":          nil,
		"bias":             {biasing},
		"fill with 0":      {filling(0)},
		"fill with +Inf":   {filling(math.Inf(1))},
		"fill with NaN":    {filling(math.NaN())},
		"scale past f16":   {adding(tensor.F16, -60000), scaling(2)},
		"negative scale":   {filling(math.Inf(1)), biasing, scaling(-0.5)},
		"three fills":      {filling(minusInf), keepingLate(-2), biasing, filling(3)},
		"fill over -Inf":   {adding(tensor.F32, minusInf), filling(lowest)},
		"-Inf over a fill": {filling(lowest), adding(tensor.F32, minusInf)},
	}
	for _, low := range []float64{minusInf, lowest, -1e4} {
		fill, keep, add := filling(low), keepingLate(low), adding(tensor.F32, low)
		for name, steps := range map[string][]scoreStep{
			"fill": {scaling(0.25), fill}, "keep": {keep}, "add": {scaling(0.25), add}, "add twice": {add, add},
			"fill and scale": {fill, scaling(2)}, "add and scale": {add, scaling(0.5)},
			"bias and fill": {biasing, fill}, "fill and bias": {fill, biasing}, "fill and add": {keep, add},
			"fill twice": {keep, biasing, fill}, "two fills": {keepingLate(minusInf), biasing, filling(-3), keep},
		} {
			forms[fmt.Sprintf("%s %.0e", name, low)] = steps
		}
	}
	return forms
}

// decomposedAttention has two heads of queries, and one of keys and values that is repeated.
func decomposedAttention(queries int, steps []scoreStep, guard op.Guard) *graph.Graph {
	s := scoring{Graph: new(graph.Graph)}
	q := s.Apply(op.Mul(), s.Input("q", tensor.F32, dim.List(2, queries, 8)...), s.number(0.6))
	repeated := func(name string) graph.Value {
		one := s.Input(name, tensor.F32, dim.List(1, 1, attendedKeys, 8)...)
		return s.Reshape(s.Expand(one, dim.List(1, 2, attendedKeys, 8)...), dim.List(2, attendedKeys, 8)...)
	}
	k, v := repeated("k"), repeated("v")
	s.bias = s.Input("bias", tensor.F32, dim.List(queries, attendedKeys)...)
	s.hidden = s.Input("hidden", tensor.Bool, dim.List(queries, attendedKeys)...)
	s.late = s.Apply(op.Func{Name: "gt"}, s.Iota(dim.Of(attendedKeys)), s.Scalar(tensor.S64, 20))
	x := matMul(s.Graph, q, s.Apply(op.Mul(), s.Transpose(k, 0, 2, 1), s.number(0.6)))
	for _, step := range steps {
		x = step(s, x)
	}
	x = s.Op(op.Softmax{Axis: -1, InfAsZero: guard == op.GuardEmpty}, graph.Args{op.Src: x})
	if guard == op.GuardAll {
		x = s.where(s.Apply(op.Func{Name: "isnan"}, x), s.number(0), x)
	}
	s.Output("y", matMul(s.Graph, x, v))
	return s.Graph
}

// attentionInputs returns inputs by the name of the one special value that they hold. The first query sees no key, the
// second only the last few, and the others a triangle. None sees hiddenKey.
func attentionInputs(queries int) map[string][]*tensor.Tensor {
	hidden := must(tensor.New(tensor.Bool, queries, attendedKeys))
	for i := range hidden.Len() {
		query, key := i/attendedKeys, i%attendedKeys
		if query == 0 || query == 1 && key < 66 || query > 1 && key > query+attendedKeys-queries || key == hiddenKey {
			hidden.Set(i, 1)
		}
	}
	finite := []*tensor.Tensor{
		random(1, 2, queries, 8), random(2, 1, 1, attendedKeys, 8), random(3, 1, 1, attendedKeys, 8),
		random(4, queries, attendedKeys), hidden,
	}
	all := map[string][]*tensor.Tensor{"nothing": finite}
	for name, at := range map[string]struct{ input, element int }{
		"a blind query": {0, 1}, "a query": {0, 2*8 + 1},
		"a hidden key": {1, hiddenKey * 8}, "an early key": {1, 30*8 + 2}, "the last key": {1, anyKey * 8},
		"a hidden value": {2, hiddenKey * 8}, "an early value": {2, 30*8 + 2}, "the last value": {2, anyKey * 8},
		"a hidden bias": {3, 2*attendedKeys + hiddenKey}, "a bias": {3, attendedKeys + anyKey},
	} {
		for _, special := range []float64{math.NaN(), math.Inf(1), minusInf} {
			inputs := slices.Clone(finite)
			inputs[at.input] = inputs[at.input].Clone()
			inputs[at.input].Set(at.element, special)
			all[fmt.Sprint(special, " in ", name)] = inputs
		}
	}
	return all
}

func checkAttention(t *testing.T, engine *godnn.Engine, queries int, steps []scoreStep, guard op.Guard, mode op.FPMath) {
	t.Helper()
	g := decomposedAttention(queries, steps, guard)
	compiled, all := compile(t, g, engine, graph.WithFPMath(mode)), attentionInputs(queries)
	_, descs := wrap(all["nothing"]...)
	plan := must(compiled.Plan(descs, nil))
	if strings.Contains(operations(plan), "matmul") || !slices.ContainsFunc(plan.Steps(), func(s graph.Step) bool {
		return strings.Contains(s.Implementation, "attention") && s.Engine != "host"
	}) {
		t.Fatalf("the steps are %+v", plan.Steps())
	}
	// Near -20000, neighbouring floats are 2e-3 apart.
	tolerance := compare.Near([...]float64{op.Strict: 2e-3, op.F16: 4e-3, op.BF16: 2e-2}[mode])
	for name, inputs := range all {
		got := poisoned(t, plan)
		in, _ := wrap(inputs...)
		out, _ := wrap(got...)
		testenv.Check(t, plan.Run(t.Context(), in, out))
		if err := compare.Lists(got, must(g.Reference(t.Context(), inputs, nil)), tolerance); err != nil {
			t.Errorf("with %s: %v", name, err)
		}
	}
}

func TestRecognizedAttentionEqualsTheDecomposed(t *testing.T) {
	onEngines(t, func(t *testing.T, engine *godnn.Engine) {
		for name, steps := range maskings() {
			for guard := range op.GuardAll + 1 {
				// A GPU has one kernel for a few queries and another for many, and tensor cores for 16 bits.
				for _, c := range []struct {
					queries int
					mode    op.FPMath
				}{{3, op.Strict}, {10, op.Strict}, {3, op.BF16}, {10, op.F16}} {
					t.Run(fmt.Sprintf("%s/guard %d/%d queries/%v", name, guard, c.queries, c.mode), func(t *testing.T) {
						if name == "scale past f16" && c.mode == op.F16 {
							t.Skip("the mode stores these scores in f16, where they overflow, fused or not")
						}
						// A form takes seconds to build on OpenCL.
						quick := engine == cpu && c.queries == 3 || name == "fill -Inf" && guard == op.GuardAll
						if !quick || c.mode != op.Strict {
							testenv.Long(t)
						}
						checkAttention(t, engine, c.queries, steps, guard, c.mode)
					})
				}
			}
		}
	})
}

// Moved behind the product, these scales would let it overflow, or would turn an infinity into NaN.
func TestExtremeScalesStayWhereTheyAre(t *testing.T) {
	for _, c := range []struct{ element, scale float64 }{{1e20, 1e-20}, {1e-25, 1e25}, {1, 0}, {1, math.Inf(1)}} {
		g := new(graph.Graph)
		x := g.Input("x", tensor.F32, dim.List(3, 8)...)
		scaled := func(v graph.Value) graph.Value { return g.Apply(op.Mul(), v, g.Scalar(tensor.F32, c.scale)) }
		weights := g.Op(op.Softmax{Axis: -1}, graph.Args{op.Src: matMul(g, scaled(x), scaled(g.Transpose(x, 1, 0)))})
		g.Output("y", matMul(g, weights, g.Constant(random(1, 3, 4))))
		input := random(2, 3, 8)
		for i := range input.Len() {
			input.Set(i, input.At(i)*c.element)
		}
		got, want := must(compile(t, g, cpu).Run(t.Context(), input)), must(g.Reference(t.Context(), []*tensor.Tensor{input}, nil))
		if err := compare.Lists(got, want, compare.Near(1e-5)); err != nil {
			t.Errorf("scale %v: %v", c.scale, err)
		}
	}
}

// One plan serves every length, and gives what an attention on just the keys in use gives.
func TestAttentionStopsAtItsLength(t *testing.T) {
	build := func(withLengths bool) *graph.Graph {
		g := new(graph.Graph)
		cache := g.Input("cache", tensor.F32, dim.Of(1), dim.Of(2), dim.Named("keys"), dim.Of(8))
		args := graph.Args{op.Keys: cache, op.Values: cache, op.Queries: g.Constant(random(1, 1, 6, 2, 8))}
		args[op.Sinks] = g.Constant(random(2, 6))
		if withLengths {
			args[op.Lengths] = g.Input("length", tensor.S64, dim.Of(1))
		}
		g.Output("y", g.Op(op.Attention{Causal: op.CausalBottomRight, Window: 4}, args))
		return g
	}
	const capacity = 40
	compiled := compile(t, build(true), cpu)
	for _, length := range []int{2, 7, capacity} {
		used, cache := random(3, 1, 2, length, 8), random(4, 1, 2, capacity, 8)
		for i := range used.Len() {
			cache.Set(i/(8*length)*8*capacity+i%(8*length), used.At(i))
		}
		want := must(build(false).Reference(t.Context(), []*tensor.Tensor{used}, nil))
		requireClose(t, must(compiled.Run(t.Context(), cache, vector(tensor.S64, float64(length)))), want, 1e-5)
	}
}
