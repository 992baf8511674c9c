package graph_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/graph"
	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

var tokens = dim.Named("tokens")

func derive(t *testing.T, c *graph.Compiled, options ...graph.DeriveOption) *graph.Compiled {
	t.Helper()
	d, err := c.Derive(options...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := d.Close(); err != nil {
			t.Error(err)
		}
	})
	return d
}

// window returns a copy of count indices of a tensor along an axis.
func window(t *testing.T, x *tensor.Tensor, axis, start, count int) *tensor.Tensor {
	var g graph.Graph
	g.Output("part", g.Slice(g.Constant(x), axis, dim.Of(start), dim.Of(count), 1))
	return must(g.Reference(t.Context(), nil, nil))[0]
}

// layer returns a transformer's layer and its head. The outputs are the logits and the keys.
func layer(attention op.Attention, positions ...op.Arg) *graph.Graph {
	g := new(graph.Graph)
	x := g.Input("x", tensor.F32, batch, tokens, dim.Of(8))
	heads := func(seed uint64) graph.Value {
		projected := matMul(g, x, g.Constant(random(seed, 8, 8)))
		return g.Transpose(g.Reshape(projected, batch, tokens, dim.Of(2), dim.Of(4)), 0, 2, 1, 3)
	}
	keys, bias := heads(2), g.Reshape(g.Cast(g.Iota(tokens.Mul(tokens)), tensor.F32), tokens, tokens)
	args := graph.Args{op.Queries: heads(1), op.Keys: keys, op.Values: heads(3), op.Mask: g.Apply(op.Func{Name: "sin"}, bias)}
	for _, arg := range positions {
		args[arg] = g.Constant(vector(tensor.S32, -1, 0, 3))
	}
	y := g.Op(attention, args)
	g.Label("mix")
	y = matMul(g, g.Reshape(g.Transpose(y, 0, 2, 1, 3), batch.Mul(tokens), dim.Of(8)), g.Constant(random(4, 8, 8)))
	y = g.Apply(op.Add(), g.Reshape(y, x.Dims()...), x)
	y = g.Op(op.LayerNorm{}, graph.Args{op.Src: y, op.Scale: g.Constant(random(5, 8))})
	g.Label("head")
	weights := must(tensor.New(tensor.S4, 8, 6))
	for i := range weights.Len() {
		weights.Set(i, float64(i%13-6))
	}
	logits := g.Op(op.MatMul{}, graph.Args{
		op.Src: y, op.Weights: g.Constant(weights), op.Weights.Scales(): g.Constant(random(6, 2, 6)),
	})
	g.Output("logits", g.Apply(op.Add(), logits, g.Slice(x, 2, dim.Of(1), dim.Of(6), 1)))
	g.Output("keys", keys)
	return g
}

func TestLastPosition(t *testing.T) {
	onEngines(t, func(t *testing.T, engine *godnn.Engine) {
		for i, g := range []*graph.Graph{
			layer(op.Attention{Causal: op.CausalTopLeft}),
			layer(op.Attention{Causal: op.CausalBottomRight, Window: 1}, op.Lengths),
			layer(op.Attention{Causal: op.CausalBottomRight}, op.Starts),
		} {
			if engine != cpu && i > 0 {
				break // a device is slow to build kernels
			}
			x := random(7, 3, 5, 8)
			want := must(g.Reference(t.Context(), []*tensor.Tensor{x}, nil))
			d := derive(t, compile(t, g, engine), graph.WithLastPosition(0, 1), graph.WithOutputs(1, 0))
			requireClose(t, must(d.Run(t.Context(), x)), []*tensor.Tensor{want[1], window(t, want[0], 1, 4, 1)}, 1e-4)
			products := 0
			for _, s := range must(d.Plan([]tensor.Desc{x.Desc()}, nil)).Steps() {
				if strings.HasPrefix(s.Op, "matmul") || s.Op == "attention" {
					products++
					isLate := s.Node == "mix" || s.Node == "head" || s.Op == "attention"
					if isLate && slices.ContainsFunc(s.Result.Dims(), func(n int) bool { return n%5 == 0 }) {
						t.Errorf("%s of %s gives %v", s.Op, s.Node, s.Result)
					}
				}
			}
			if products != 4 {
				t.Errorf("there are %d products", products)
			}
		}
	})
}

func TestLastPositionOfAnyAxis(t *testing.T) {
	g, x := layer(op.Attention{Causal: op.CausalBottomRight, Window: 3}, op.Starts), random(7, 3, 5, 8)
	want := must(g.Reference(t.Context(), []*tensor.Tensor{x}, nil))
	for _, c := range []*graph.Compiled{compile(t, g, cpu), compile(t, g, cpu, graph.WithoutFusion())} {
		for i, whole := range want {
			for axis, n := range whole.Dims() {
				d := derive(t, c, graph.WithOutputs(i), graph.WithLastPosition(i, axis))
				requireClose(t, must(d.Run(t.Context(), x)), []*tensor.Tensor{window(t, whole, axis, n-1, 1)}, 1e-4)
			}
		}
	}
}

func TestDerivedGraphOutlivesItsOriginal(t *testing.T) {
	onEngines(t, func(t *testing.T, engine *godnn.Engine) {
		g, x := layer(op.Attention{}), random(7, 3, 5, 8)
		want := must(g.Reference(t.Context(), []*tensor.Tensor{x}, nil))
		c := compile(t, g, engine)
		first, second := derive(t, c), derive(t, c, graph.WithOutputs(1))
		if err := first.Close(); err != nil {
			t.Fatal(err)
		}
		if engine == cpu {
			requireClose(t, must(c.Run(t.Context(), x)), want, 1e-4)
		}
		if err := c.Close(); err != nil {
			t.Fatal(err)
		}
		requireClose(t, must(second.Run(t.Context(), x)), want[1:], 1e-4)
		if steps := operations(must(second.Plan([]tensor.Desc{x.Desc()}, nil))); strings.Contains(steps, "attention") {
			t.Errorf("the keys take %s", steps)
		}
		if _, err := c.Derive(); !errors.Is(err, godnn.ErrClosed) {
			t.Errorf("deriving from a closed graph: %v", err)
		}
	})
}

func TestDeriveRefuses(t *testing.T) {
	c := compile(t, layer(op.Attention{}), cpu)
	second := func(_ any, err error) error { return err }
	for cause, err := range map[string]error{
		"no outputs":      second(c.Derive(graph.WithOutputs())),
		"no output 2":     second(c.Derive(graph.WithOutputs(2))),
		"no output -1":    second(c.Derive(graph.WithLastPosition(-1, 0))),
		"no axis 3":       second(c.Derive(graph.WithLastPosition(0, 3))),
		"itself derived":  second(derive(t, c).Derive()),
		"last position":   second(derive(t, c, graph.WithLastPosition(0, 1)).Run(t.Context(), random(1, 1, 0, 8))),
		"option 0 is nil": second(c.Derive(nil)),
	} {
		if !errors.Is(err, godnn.ErrInvalid) || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: %v", cause, err)
		}
	}
}
