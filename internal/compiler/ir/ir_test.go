package ir_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/compiler/ir"
	"github.com/godnn/godnn/internal/testing/testenv"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

func must[T any](value T, err error) T { return testenv.Must(value, err) }

func input(dims ...dim.Dim) *ir.Value {
	return ir.New(ir.Input{}, nil, ir.Type{DType: tensor.F32, Dims: dims}).Out[0]
}

// forRandomGraphs tests graphs of named nodes, which have one or two results and up to three inputs.
func forRandomGraphs(t *testing.T, test func(*rand.Rand, *ir.Graph) error) {
	for seed := range uint64(200) {
		r, values := rand.New(rand.NewPCG(seed, 0)), []*ir.Value{input()}
		pick := func() *ir.Value { return values[r.IntN(len(values))] }
		for i := range 1 + r.IntN(20) {
			in, types := []*ir.Value{pick(), pick(), pick()}, []ir.Type{values[0].Type, values[0].Type}
			n := ir.New(ir.Host{Name: "f"}, in[:r.IntN(4)], types[:1+r.IntN(2)]...)
			n.Name = fmt.Sprint("n", i)
			values = append(values, n.Out...)
		}
		if err := test(r, &ir.Graph{Outputs: []ir.Port{{Value: pick()}, {Value: pick()}, {Value: pick()}}}); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
	}
}

// formulas writes each output out as a tree. The results of a node that is to be skipped stand for its first input.
func formulas(g *ir.Graph, skip string) (all []string) {
	var write func(v *ir.Value) string
	write = func(v *ir.Value) string {
		if v.Node.Name == skip && len(v.Node.In) > 0 {
			return write(v.Node.In[0])
		}
		var in []string
		for _, source := range v.Node.In {
			in = append(in, write(source))
		}
		return fmt.Sprint(v.Node.Name, ".", v.Index, in)
	}
	for _, out := range g.Outputs {
		all = append(all, write(out.Value))
	}
	return all
}

func TestNodesListsWhatIsUsedOnceAndAfterItsInputs(t *testing.T) {
	forRandomGraphs(t, func(_ *rand.Rand, g *ir.Graph) error {
		nodes := g.Nodes()
		users, counts := g.Users(nodes), g.CountUsers(nodes)
		for i, n := range nodes {
			isEarlier := func(v *ir.Value) bool { return slices.Contains(nodes[:i], v.Node) }
			if isEarlier(n.Out[0]) || slices.ContainsFunc(n.In, func(v *ir.Value) bool { return !isEarlier(v) }) {
				return fmt.Errorf("%s comes twice, or before an input", n.Name)
			}
			total := 0
			for _, v := range n.Out {
				want := slices.DeleteFunc(slices.Clone(nodes), func(user *ir.Node) bool { return !slices.Contains(user.In, v) })
				for _, out := range g.Outputs {
					if out.Value == v {
						want = append(want, nil)
					}
				}
				if !slices.Equal(users[v], want) || counts[v] != len(want) {
					return fmt.Errorf("%s has %d users listed and %d counted, want %d", n.Name, len(users[v]), counts[v], len(want))
				}
				total += len(want)
			}
			if total == 0 {
				return fmt.Errorf("nothing uses %s", n.Name)
			}
		}
		if slices.ContainsFunc(g.Outputs, func(out ir.Port) bool { return !slices.Contains(nodes, out.Value.Node) }) {
			return errors.New("an output's node is missing")
		}
		return nil
	})
}

func TestTransformReplacesEveryUseAndChangesNoNode(t *testing.T) {
	forRandomGraphs(t, func(r *rand.Rand, g *ir.Graph) error {
		nodes := g.Nodes()
		skip := nodes[r.IntN(len(nodes))].Name
		before, want := formulas(g, "none"), formulas(g, skip)
		transformed := g.Transform(nodes, func(old, n *ir.Node) []*ir.Value {
			if old.Name != skip || len(n.In) == 0 {
				return nil
			}
			return slices.Repeat(n.In[:1], len(n.Out))
		})
		if got := formulas(transformed, "none"); !slices.Equal(got, want) {
			return fmt.Errorf("without %s, got %v, want %v", skip, got, want)
		}
		if !slices.Equal(formulas(g, "none"), before) {
			return errors.New("the original has changed")
		}
		if !slices.Equal(g.Transform(nodes, func(_, _ *ir.Node) []*ir.Value { return nil }).Nodes(), nodes) {
			return errors.New("nodes were copied though nothing was replaced")
		}
		return nil
	})
}

func TestAStageIsTheLatestThatANodeDependsOn(t *testing.T) {
	n, constant := dim.Named("n"), ir.NewConstant(must(tensor.New(tensor.F32, 4))).Out[0]
	for i, c := range []struct {
		node *ir.Node
		want ir.Stage
	}{
		{ir.NewReshape(constant, dim.List(2, 2)), ir.Once},
		{ir.NewExpand(constant, []dim.Dim{n, dim.Of(4)}), ir.PerPlan},
		{must(ir.NewSlice(constant, ir.Slice{Start: n, Step: 1}, dim.Of(1))), ir.PerPlan},
		{ir.New(ir.Sizes{Dims: []dim.Dim{n}}, nil, ir.Type{DType: tensor.S64, Dims: dim.List(1)}), ir.PerPlan},
		{must(ir.NewApply(op.Add(), constant, input())), ir.PerRun},
	} {
		if c.node.Stage != c.want {
			t.Errorf("node %d, a %s, has the stage %d, want %d", i, c.node.Op.Kind(), c.node.Stage, c.want)
		}
	}
}

// distinctWork returns nodes of which no two do the same. Many differ in one detail, or print alike.
func distinctWork(x *ir.Value) []*ir.Node {
	a, b := dim.Named("a"), dim.Named("b")
	build := func(r ir.Request) *ir.Node {
		r.Args = []op.Arg{op.Src}
		return must(r.Build([]*ir.Value{x}))
	}
	slice := func(s ir.Slice) *ir.Node { return must(ir.NewSlice(x, s, dim.Of(2))) }
	pool := op.Pool{Kernel: []int{1}}
	fused := build(ir.Request{Op: op.Softmax{}})
	withEpilogue := fused.Op.(ir.Primitive)
	withEpilogue.Epilogue = must(ir.NewApply(op.ReLU(), x)).Op.(ir.Map)
	return []*ir.Node{
		must(ir.NewApply(op.Add(), x, x)), must(ir.NewApply(op.Mul(), x, x)), must(ir.NewApply(op.ReLU(), x)),
		ir.NewCast(x, tensor.F16), ir.NewCast(x, tensor.BF16),
		ir.NewReshape(x, x.Dims), ir.NewExpand(x, x.Dims),
		ir.NewReshape(x, dim.List(1, 64)), ir.NewReshape(x, dim.List(16, 4)), ir.NewReshape(x, dim.List(64)),
		ir.NewReshape(x, []dim.Dim{dim.Named("64")}), ir.NewReshape(x, []dim.Dim{a.Add(b)}),
		ir.NewReshape(x, []dim.Dim{dim.Named(a.Add(b).String())}),
		must(ir.NewTranspose(x, []int{0, 2, 1})), must(ir.NewTranspose(x, []int{2, 1, 0})),
		slice(ir.Slice{Step: 1}), slice(ir.Slice{Step: 2}), slice(ir.Slice{Start: a, Step: 1}), slice(ir.Slice{Start: b, Step: 1}),
		fused, fused.With(withEpilogue, x), build(ir.Request{Op: op.Softmax{Axis: 1}}), build(ir.Request{Op: op.Softmax{Log: true}}),
		build(ir.Request{Op: op.Softmax{}, Results: map[op.Arg]ir.Type{op.Dst: {DType: tensor.F16}}}),
		build(ir.Request{Op: pool, Pad: []dim.Dim{a}, PadEnd: []dim.Dim{b}}),
		build(ir.Request{Op: pool, Pad: []dim.Dim{b}, PadEnd: []dim.Dim{a}}),
	}
}

func TestKeysAreEqualOnlyForEqualWork(t *testing.T) {
	x := input(dim.List(4, 4, 4)...)
	again := distinctWork(x)
	for i, first := range distinctWork(x) {
		for j, second := range again {
			a, ok := first.Key()
			b, _ := second.Key()
			if !ok || (a == b) != (i == j) {
				t.Errorf("nodes %d and %d have the keys %q and %q", i, j, a, b)
			}
		}
	}
	for _, n := range []*ir.Node{x.Node, ir.NewConstant(must(tensor.New(tensor.F32))), ir.New(ir.Host{}, nil, x.Type)} {
		if _, ok := n.Key(); ok {
			t.Errorf("a %T has a key", n.Op)
		}
	}
}

func TestBindAcceptsExactlyTheSizesThatFit(t *testing.T) {
	rows, depth, other, start := dim.Named("rows"), dim.Named("depth"), dim.Named("other"), dim.Named("start")
	x, w := input(rows, depth), input(other, rows.Add(dim.Of(1)))
	product := must(ir.Request{Op: op.MatMul{}, Args: []op.Arg{op.Src, op.Weights}}.Build([]*ir.Value{x, w})).Out[0]
	part := must(ir.NewSlice(product, ir.Slice{Start: start, Step: 1}, dim.Of(2))).Out[0]
	g := ir.Graph{Inputs: []ir.Port{{Name: "x", Value: x}, {Name: "w", Value: w}}, Outputs: []ir.Port{{Value: part}}}
	signature := g.Signature()
	for code := range 4 * 4 * 4 * 4 * 4 {
		m, k, k2, n, first := 1+code&3, 1+code>>2&3, 1+code>>4&3, 1+code>>6&3, code>>8-1
		descs := []tensor.Desc{tensor.Dense(tensor.F32, m, k), tensor.Dense(tensor.F32, k2, n)}
		symbols, err := signature.Bind(descs, map[string]int{"start": first})
		fits := k == k2 && n == m+1 && first >= 0 && first+2 <= m
		if fits != (err == nil) || err != nil && !errors.Is(err, errs.ErrInvalid) {
			t.Fatalf("%v from row %d: got %v", descs, first, err)
		}
		if fits && !slices.Equal(must(symbols.Sizes(product.Dims)), []int{m, n}) {
			t.Fatalf("%v: the symbols give %v", descs, must(symbols.Sizes(product.Dims)))
		}
	}
	good := tensor.Dense(tensor.F32, 2, 3)
	for cause, descs := range map[string][]tensor.Desc{
		"2 inputs": {good}, `"w"`: {good, tensor.Dense(tensor.F16, 3, 3)}, "start": {good, tensor.Dense(tensor.F32, 3, 3)},
	} {
		if _, err := signature.Bind(descs, nil); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%v: got %v, want an error about %s", descs, err, cause)
		}
	}
}
