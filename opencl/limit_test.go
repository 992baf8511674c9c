package opencl_test

import (
	"slices"
	"testing"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/graph"
	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/internal/reference/compare"
	"github.com/godnn/godnn/internal/testing/cltest"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// bufferLimit holds one tensor of side×side floats, but not two.
const side, bufferLimit = 64, 24 << 10

func openLimited(t *testing.T) (*godnn.Engine, *godnn.Stream) {
	device := cltest.Device(t)
	stated := device.MaxAllocation
	device.MaxAllocation = bufferLimit
	t.Cleanup(func() { device.MaxAllocation = stated })
	return open(t)
}

func wave(phase int) *tensor.Tensor {
	x := must(tensor.New(tensor.F32, side, side))
	for i := range x.Len() {
		x.Set(i, float64((i*i+phase)%17-8)/32)
	}
	return x
}

// lender is a graph.Allocator that keeps what it is asked for.
type lender struct {
	engine *godnn.Engine
	sizes  []int
	out    int
}

func (l *lender) Alloc(bytes int) (*godnn.Memory, error) {
	l.sizes, l.out = append(l.sizes, bytes), l.out+1
	return l.engine.Alloc(bytesDesc(bytes))
}

func (l *lender) Free(m *godnn.Memory, after *godnn.Event) {
	l.out--
	must(0, after.Close())
	must(0, m.Close())
}

func TestAGraphKeepsToTheLimitForABuffer(t *testing.T) {
	engine, stream := openLimited(t)
	var g graph.Graph
	x, y := g.Input("x", tensor.F32, dim.List(side, side)...), g.Input("y", tensor.F32, dim.List(side, side)...)
	product := func(a, b graph.Value) graph.Value { return g.Op(op.MatMul{}, graph.Args{op.Src: a, op.Weights: b}) }
	a, b, c := product(x, y), product(y, x), product(x, x)
	g.Output("first", product(product(a, b), g.Constant(wave(3))))
	g.Output("second", product(product(c, a), g.Constant(wave(4))))
	// As one product, these would need too large a buffer.
	g.Output("third", product(product(y, g.Constant(wave(5))), product(y, g.Constant(wave(6)))))
	inputs := []*tensor.Tensor{wave(1), wave(2)}
	want, allocator := must(g.Reference(t.Context(), inputs, nil)), &lender{engine: engine}
	for _, options := range [][]graph.Option{nil, {graph.WithAllocator(allocator)}} {
		compiled := closing(t, must(g.Compile(t.Context(), engine, options...)))
		for range 3 {
			check(t, compare.Lists(must(compiled.Run(t.Context(), inputs...)), want, compare.Network(1e-5)))
		}
		p := must(compiled.Plan([]tensor.Desc{inputs[0].Desc(), inputs[1].Desc()}, nil))
		in, got := []*godnn.Memory{godnn.Wrap(inputs[0]), godnn.Wrap(inputs[1])}, []*tensor.Tensor{wave(0), wave(0), wave(0)}
		out := []*godnn.Memory{godnn.Wrap(got[0]), godnn.Wrap(got[1]), godnn.Wrap(got[2])}
		check(t, p.Enqueue(t.Context(), stream, in, out), stream.Wait(t.Context()), compare.Lists(got, want, compare.Network(1e-5)))
	}
	if len(allocator.sizes) < 8 || slices.Max(allocator.sizes) > bufferLimit || allocator.out != 0 {
		t.Errorf("4 runs asked for %v, and kept %d", allocator.sizes, allocator.out)
	}
}

func TestTempsKeepToTheLimitForABuffer(t *testing.T) {
	engine, stream := openLimited(t)
	x := wave(1)
	d := x.Desc()
	sum := op.Sum{Src: slices.Repeat([]tensor.Desc{d}, 17), Dst: d} // with two temps
	want := must(tensor.New(tensor.F32, side, side))
	for i := range want.Len() {
		want.Set(i, 17*x.At(i))
	}
	p, src := must(engine.Compile(sum)), put(t, engine, godnn.BufferMemory, d, x.Bytes())
	args := godnn.Args{op.Dst: closing(t, must(engine.Alloc(d)))}
	for i := range sum.Src {
		args[op.Src.At(i)] = src
	}
	for _, scratchpad := range []*godnn.Memory{nil, closing(t, must(engine.Alloc(p.Desc(op.Scratchpad))))} {
		args[op.Scratchpad] = scratchpad
		check(t, stream.Fill(args[op.Dst], 0xff), stream.Run(p, args))
		wantTensor(t, stream, args[op.Dst], want)
	}

	var g graph.Graph
	terms, input := graph.Args{}, g.Input("x", tensor.F32, dim.List(side, side)...)
	for i := range sum.Src {
		terms[op.Src.At(i)] = input
	}
	g.Output("y", g.Op(op.Sum{Src: make([]tensor.Desc, len(sum.Src))}, terms))
	got := must(closing(t, must(g.Compile(t.Context(), engine, graph.WithoutFusion()))).Run(t.Context(), x))
	check(t, compare.Tensors(got[0], want, compare.Exact))

	// Both operands of this reorder need a stand-in on the device.
	transposed := must(tensor.New(tensor.F32, side, side))
	check(t, stream.Reorder(must(godnn.Wrap(transposed).View(d.Permute(1, 0))), godnn.Wrap(x)), stream.Wait(t.Context()))
	for i := range want.Len() {
		want.Set(i, x.At(i%side*side+i/side))
	}
	check(t, compare.Tensors(transposed, want, compare.Exact))
}

func TestATensorAboveTheLimitIsRefusedByName(t *testing.T) {
	engine, _ := openLimited(t)
	if !cltest.Device(t).Refuses(2 * bufferLimit) {
		t.Skip("the driver has no hard limit")
	}
	large, small := counting(0, 4*side, side), counting(0, 4*side, 1)
	sum := func(g *graph.Graph, v graph.Value) graph.Value { return g.Op(op.Reduction{}, graph.Args{op.Src: v}) }
	for name, build := range map[string]func(*graph.Graph) *tensor.Tensor{
		`input "x"`: func(g *graph.Graph) *tensor.Tensor {
			g.Output("y", sum(g, g.Input("x", tensor.F32, dim.List(large.Dims()...)...)))
			return large
		},
		`node "matmul`: func(g *graph.Graph) *tensor.Tensor {
			x := g.Input("x", tensor.F32, dim.List(small.Dims()...)...)
			g.Output("y", sum(g, g.Op(op.MatMul{}, graph.Args{op.Src: x, op.Weights: g.Constant(counting(0, 1, side))})))
			return small
		},
		`node "constant`: func(g *graph.Graph) *tensor.Tensor {
			g.Output("y", sum(g, g.Apply(op.Mul(), g.Input("x", tensor.F32, dim.List(small.Dims()...)...), g.Constant(large))))
			return small
		},
	} {
		var g graph.Graph
		input := build(&g)
		compiled, err := g.Compile(t.Context(), engine)
		if err == nil {
			_, err = closing(t, compiled).Run(t.Context(), input)
		}
		wantError(t, err, godnn.ErrOutOfMemory, name)
		wantError(t, err, godnn.ErrOutOfMemory, "65536 bytes are needed in one buffer, but the limit for one")
	}
}
