package opencl_test

import (
	"slices"
	"testing"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/graph"
	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/internal/reference/compare"
	"github.com/godnn/godnn/internal/testing/testenv"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/opencl"
	"github.com/godnn/godnn/tensor"
)

// handles gives memory at an offset in one allocation, by a route of its own each time.
type handles func(offset int, desc tensor.Desc) *godnn.Memory

// forEachHandle runs a test on each way to reach the same bytes twice. Offsets are multiples of unit.
func forEachHandle(t *testing.T, test func(t *testing.T, engine *godnn.Engine, stream *godnn.Stream, at handles, unit int)) {
	engine, stream, context := adopt(t)
	unit := max(must(opencl.SubBufferAlignment(engine)), 256)
	whole := bytesDesc(4 * unit)
	try := func(name string, at handles) {
		t.Run(name, func(t *testing.T) {
			test(t, engine, stream, func(offset int, desc tensor.Desc) *godnn.Memory { return closing(t, at(offset, desc)) }, unit)
		})
	}
	for _, kind := range engine.Device().MemoryKinds {
		m := closing(t, must(engine.AllocKind(whole, kind)))
		try("slice of "+kind.String(), func(offset int, desc tensor.Desc) *godnn.Memory { return must(m.Slice(offset, desc)) })
		if kind != godnn.BufferMemory {
			try("pointer to "+kind.String(), func(offset int, desc tensor.Desc) *godnn.Memory {
				return must(opencl.WrapPointer(engine, desc, must(opencl.Pointer(m))+uintptr(offset), kind))
			})
		}
	}
	parent := must(context.NewBuffer(0, int64(whole.Size())))
	defer parent.Release()
	try("sub-buffer", func(offset int, desc tensor.Desc) *godnn.Memory {
		if offset == 0 {
			return must(opencl.WrapBuffer(engine, desc, opencl.Buffer(parent.Handle())))
		}
		sub := must(parent.Sub(int64(offset), int64(desc.Size())))
		defer sub.Release()
		return must(opencl.WrapBuffer(engine, desc, opencl.Buffer(sub.Handle())))
	})
}

func counting(first float32, dims ...int) *tensor.Tensor {
	x := must(tensor.New(tensor.F32, dims...))
	for i := range x.Len() {
		x.Set(i, float64(first)+float64(i))
	}
	return x
}

func wantTensor(t *testing.T, stream *godnn.Stream, m *godnn.Memory, want *tensor.Tensor) {
	t.Helper()
	got := must(tensor.New(want.DType(), want.Dims()...))
	check(t, stream.Reorder(godnn.Wrap(got), m), stream.Wait(t.Context()), compare.Tensors(got, want, compare.Exact))
}

func TestOverlapIsFoundThroughAnyHandle(t *testing.T) {
	forEachHandle(t, func(t *testing.T, engine *godnn.Engine, stream *godnn.Stream, at handles, unit int) {
		x := counting(0, unit/8, 4) // two units
		d, weights := x.Desc(), closing(t, must(engine.Alloc(tensor.Dense(tensor.F32, 4, 4))))
		product := must(engine.Compile(op.MatMul{Src: d, Weights: weights.Desc(), Dst: d}))
		next := must(engine.Compile(op.Eltwise{Func: op.Linear(1, 1), Src: d, Dst: d}))
		check(t, stream.Reorder(at(unit, d), godnn.Wrap(x)))
		for _, offset := range []int{0, unit, 2 * unit} {
			err := stream.Run(product, godnn.Args{op.Src: at(unit, d), op.Weights: weights, op.Dst: at(offset, d)})
			wantError(t, err, godnn.ErrInvalid, "dst overlaps src")
			if offset != unit {
				wantError(t, stream.Run(next, godnn.Args{op.Src: at(unit, d), op.Dst: at(offset, d)}), godnn.ErrInvalid, "overlaps")
				wantError(t, stream.Reorder(at(offset, d), at(unit, d)), godnn.ErrInvalid, "overlap")
			}
		}
		wantError(t, stream.Reorder(at(unit, d.WithDType(tensor.F16)), at(unit, d)), godnn.ErrInvalid, "overlaps")
		check(t, stream.Reorder(at(unit, d), at(unit, d)), stream.Run(next, godnn.Args{op.Src: at(unit, d), op.Dst: at(unit, d)}))
		wantTensor(t, stream, at(unit, d), counting(1, d.Dims()...))

		check(t, stream.Reorder(at(0, d), godnn.Wrap(x)), stream.Run(next, godnn.Args{op.Src: at(0, d), op.Dst: at(2*unit, d)}))
		wantTensor(t, stream, at(2*unit, d), counting(1, d.Dims()...))
	})
}

func TestAPlanFindsOverlapThroughAnyHandle(t *testing.T) {
	forEachHandle(t, func(t *testing.T, engine *godnn.Engine, stream *godnn.Stream, at handles, unit int) {
		x, n := counting(0, unit/2), dim.Of(unit/2)
		var g graph.Graph
		input := g.Input("x", tensor.F32, n)
		g.Output("reversed", g.Slice(input, 0, n.Sub(dim.Of(1)), n, -1))
		g.Output("same", input)
		d, want := x.Desc(), must(g.Reference(t.Context(), []*tensor.Tensor{x}, nil))
		p := must(closing(t, must(g.Compile(t.Context(), engine))).Plan([]tensor.Desc{d}, nil))
		in, apart := []*godnn.Memory{at(unit, d)}, closing(t, must(engine.Alloc(d)))
		for _, offset := range []int{0, unit, 2 * unit} {
			check(t, stream.Reorder(in[0], godnn.Wrap(x)), p.Enqueue(t.Context(), stream, in, []*godnn.Memory{at(offset, d), apart}))
			wantTensor(t, stream, at(offset, d), want[0])
			wantTensor(t, stream, apart, want[1])
			err := p.Run(t.Context(), []*godnn.Memory{apart}, []*godnn.Memory{at(offset, d), at(unit, d)})
			wantError(t, err, godnn.ErrInvalid, `output "same" overlaps output "reversed"`)
		}
	})
}

func TestBuffersOverTheSameHostMemoryOverlap(t *testing.T) {
	engine, stream, context := adopt(t)
	d, host := tensor.Dense(tensor.F32, 32, 32), must(engine.AllocPinned(bytesDesc(8192)))
	mapping := must(host.Map(godnn.ReadWrite))
	t.Cleanup(func() { check(t, mapping.Unmap(), host.Close()) })
	over := func(offset int) *godnn.Memory {
		buffer := must(context.WrapHost(mapping.Bytes()[offset:]))
		defer buffer.Release()
		return closing(t, must(opencl.WrapBuffer(engine, d, opencl.Buffer(buffer.Handle()))))
	}
	product := must(engine.Compile(op.MatMul{Src: d, Weights: d, Dst: d}))
	err := stream.Run(product, godnn.Args{op.Src: over(4096), op.Weights: over(0), op.Dst: over(0)})
	wantError(t, err, godnn.ErrInvalid, "dst overlaps weights")
}

// Whatever may run in place gives the bits that it gives out of place, for each input that Dst may stand on.
func TestRunningInPlaceChangesNothing(t *testing.T) {
	t.Run("cpu", func(t *testing.T) { checkInPlace(t, closing(t, must(godnn.Open("cpu")))) })
	t.Run("opencl", func(t *testing.T) {
		testenv.Long(t)
		engine, _ := open(t)
		checkInPlace(t, engine)
	})
}

func checkInPlace(t *testing.T, engine *godnn.Engine) {
	stream := closing(t, must(engine.NewStream()))
	for _, d := range []tensor.Desc{tensor.Dense(tensor.F32, 3, 20, 70), tensor.Tagged(tensor.F32, "aBc8b", 3, 20, 70)} {
		for _, o := range inPlaceOperations(d) {
			p, result := must(engine.Compile(o)), op.Dst
			if _, ok := o.(op.Backward); ok {
				result = op.Src.Grad()
			}
			want := runOver(t, engine, stream, p, result, result)
			for _, operand := range op.Operands(p.Op()) {
				if operand.Output || !operand.Desc.Equal(p.Desc(result)) {
					continue
				}
				if err := compare.Lists(runOver(t, engine, stream, p, result, operand.Arg), want, compare.Exact); err != nil {
					t.Errorf("%s of %v over %v: %v", o.Kind(), d, operand.Arg, err)
				}
			}
		}
	}
}

func inPlaceOperations(d tensor.Desc) []op.Op {
	channels, wanted := tensor.Dense(tensor.F32, d.Dim(1)), tensor.Any(tensor.F32)
	all := []op.Op{
		op.Eltwise{Func: op.GELU(), Src: d, Dst: d},
		op.Softmax{Src: d, Dst: d, Axis: -1},
		op.LayerNorm{Src: d, Dst: d, Scale: tensor.Dense(tensor.F32, d.Dim(-1)), Mean: wanted, Variance: wanted},
		op.BatchNorm{Src: d, Dst: d, Scale: channels, Mean: wanted, Variance: wanted},
		op.GroupNorm{Src: d, Dst: d, Groups: 2, Scale: channels, Mean: wanted, Variance: wanted},
	}
	for i, forward := range slices.Clone(all) {
		grads := map[op.Arg]tensor.Desc{op.Src.Grad(): d, op.Dst.Grad(): d}
		if i >= 2 {
			grads[op.Scale.Grad()] = wanted
		}
		all = append(all, op.Backward{Forward: forward, Grads: grads})
	}
	return append(all,
		op.Softmax{Src: d, Dst: d, Axis: -1, Post: op.Post{op.Add().With(d)}},
		op.Binary{Func: op.Sub(), Src: []tensor.Desc{d, d}, Dst: d},
		op.PReLU{Src: d, Weights: d, Dst: d},
		op.Sum{Src: slices.Repeat([]tensor.Desc{d}, 9), Dst: d})
}

// runOver runs a primitive with its result in the memory of another operand, and returns all outputs.
func runOver(t *testing.T, engine *godnn.Engine, stream *godnn.Stream, p *godnn.Primitive, result, over op.Arg,
) (outputs []*tensor.Tensor) {
	args, operands := godnn.Args{}, op.Operands(p.Op())
	for i, operand := range operands {
		x := must(tensor.New(tensor.F32, operand.Desc.Dims()...))
		for j := range x.Len() {
			x.Set(j, float64(1+(j*7+i)%23)/8)
		}
		args[operand.Arg] = closing(t, must(engine.Alloc(operand.Desc)))
		check(t, stream.Reorder(args[operand.Arg], godnn.Wrap(x)))
	}
	args[result] = closing(t, must(args[over].Share()))
	if err := stream.Run(p, args); err != nil {
		t.Fatalf("over %v: %v", over, err)
	}
	for _, operand := range operands {
		if operand.Output {
			outputs = append(outputs, must(tensor.New(tensor.F32, operand.Desc.Dims()...)))
			check(t, stream.Reorder(godnn.Wrap(outputs[len(outputs)-1]), args[operand.Arg]))
		}
	}
	check(t, stream.Wait(t.Context()))
	return outputs
}
