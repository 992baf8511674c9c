package graph_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/graph"
	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/internal/base/errs"
	core "github.com/godnn/godnn/internal/engine"
	"github.com/godnn/godnn/internal/engine/backend"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/testing/testenv"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// declining is a device that takes no kernel.
type declining struct {
	backend.Device
	count atomic.Int64
}

func (d *declining) Compile(kernel.Kernel) (backend.Kernel, error) {
	d.count.Add(1)
	return nil, errs.Unsupported("it has no kernels")
}

func (*declining) Close() error { return nil }

func TestWhatADeviceDeclinesRunsOnTheCPU(t *testing.T) {
	engine := openCL(t)
	device := &declining{Device: (*core.Engine)(engine).Backend().(backend.Device)}
	engine = (*godnn.Engine)(must(core.Defaults().New(device, nil)))
	for seed := range uint64(60) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { checkRandomGraph(t, engine, seed, new(census)) })
	}
	if device.count.Load() < 60 {
		t.Errorf("only %d kernels were declined", device.count.Load())
	}

	// Two results of one step interleave in the output.
	g := new(graph.Graph)
	y := g.Op(op.RNN{Algorithm: op.LSTM}, graph.Args{
		op.Src:          g.Input("x", tensor.F32, dim.List(2, 3, 4)...),
		op.Weights:      g.Constant(random(1, 1, 1, 4, 4, 5)),
		op.StateWeights: g.Constant(random(2, 1, 1, 5, 4, 5)),
	}, graph.WithResult(op.DstState, tensor.F32), graph.WithResult(op.DstCell, tensor.F32))
	g.Output("y", g.Concat(3, y.Result(op.DstState), y.Result(op.DstCell)))
	for _, s := range agree(t, g, compile(t, g, engine), 1e-5, random(3, 2, 3, 4)).Steps() {
		if s.Engine != "host" || !strings.Contains(s.Implementation, "it has no kernels") {
			t.Errorf("the step %+v does not say where it runs, and why", s)
		}
	}
}

// randomBits returns a tensor of random bits.
func randomBits(t tensor.DType, dims ...int) *tensor.Tensor {
	x := must(tensor.New(t, dims...))
	_, _ = rand.NewChaCha8([32]byte{}).Read(x.Bytes())
	return x
}

func inputLike(g *graph.Graph, name string, x *tensor.Tensor) graph.Value {
	return g.Input(name, x.DType(), dim.List(x.Dims()...)...)
}

// onEnginesIfLong is onEngines for a test that builds dozens of kernels.
func onEnginesIfLong(t *testing.T, test func(*testing.T, *godnn.Engine)) {
	t.Run("cpu", func(t *testing.T) { test(t, cpu) })
	t.Run("opencl", func(t *testing.T) {
		testenv.Long(t)
		test(t, openCL(t))
	})
}

func TestElementsOfLessThanAByteAreMovedAndStored(t *testing.T) {
	onEnginesIfLong(t, func(t *testing.T, engine *godnn.Engine) {
		for _, dtype := range []tensor.DType{tensor.S4, tensor.U4, tensor.F4E2M1, tensor.S2, tensor.U2} {
			g, x, floats := new(graph.Graph), randomBits(dtype, 301, 203), random(1, 301, 6)
			v, f := inputLike(g, "x", x), inputLike(g, "f", floats)
			turned := g.Transpose(g.Slice(v, 1, dim.Of(201), dim.Of(67), -3), 1, 0)
			g.Output("moved", g.Concat(1, turned, g.Transpose(g.Constant(randomBits(dtype, 3, 67)), 1, 0)))
			g.Output("widened", g.Cast(turned, tensor.F32))
			g.Output("cast", g.Concat(1, v, g.Cast(g.Apply(op.Mul(), f, g.Scalar(tensor.F32, 4)), dtype)))
			if dtype == tensor.S4 || dtype == tensor.U4 {
				product := g.Op(op.MatMul{}, graph.Args{op.Src: f, op.Weights: g.Constant(diagonal(6, 4))},
					graph.WithResult(op.Dst, dtype))
				g.Output("gaps", g.Concat(1, product, v))
			}
			agree(t, g, compile(t, g, engine), 0, x, floats)
		}
	})
}

// diagonal returns a matrix that picks and scales columns, so that no sum is rounded.
func diagonal(rows, columns int) *tensor.Tensor {
	w := must(tensor.New(tensor.F32, rows, columns))
	for i := range columns {
		w.Set(i*columns+i, 8)
	}
	return w
}

func TestBlockedInputsOfTypesThatAreOnlyMoved(t *testing.T) {
	for _, dtype := range []tensor.DType{tensor.F8E4M3, tensor.F4E2M1, tensor.U2} {
		g, blocked := new(graph.Graph), tensor.Tagged(dtype, "nChw8c", 2, 11, 3, 2)
		g.Output("y", g.Input("x", dtype, dim.List(blocked.Dims()...)...))
		p := must(compile(t, g, cpu).Plan([]tensor.Desc{blocked}, nil))
		x, got := randomBits(dtype, blocked.Size()*8/dtype.Bits()), poisoned(t, p)
		in := core.NewMemory(nil, blocked, backend.Region{Buffer: backend.HostBuffer(x.Bytes())}, nil)
		out, _ := wrap(got...)
		if err := p.Run(t.Context(), []*godnn.Memory{(*godnn.Memory)(in)}, out); err != nil {
			t.Fatal(err)
		}
		want := must(tensor.New(dtype, blocked.Dims()...))
		for i := range want.Len() {
			want.Set(i, x.At(blocked.Offset(i/66, i/6%11, i/2%3, i%2)))
		}
		requireClose(t, got, []*tensor.Tensor{want}, 0)
	}
}

func TestAttentionInF64OrWithoutDepth(t *testing.T) {
	onEnginesIfLong(t, func(t *testing.T, engine *godnn.Engine) {
		attentions := []op.Attention{
			{Scale: 0.5, Causal: op.CausalBottomRight, Guard: op.GuardNone},
			{Scale: 0.5, Causal: op.CausalBottomRight, SoftCap: 2},
			{Scale: 0.5, Guard: op.GuardAll, Post: op.Post{op.ReLU()}},
		}
		for i, o := range attentions {
			for _, depth := range []int{5, 0} {
				// The first two queries see no key, if causal. A NaN lies in one row of the mask, and in the last value.
				inputs := []*tensor.Tensor{random(1, 2, 4, 9, depth), random(2, 2, 2, 7, depth), random(3, 2, 2, 7, 3), random(4, 9, 7)}
				inputs[2].Set(20, math.NaN())
				inputs[3].Set(4*7, math.NaN())
				g, args, tolerance := new(graph.Graph), graph.Args{}, 1e-5
				for j, arg := range []op.Arg{op.Queries, op.Keys, op.Values, op.Mask} {
					if depth > 0 {
						inputs[j], tolerance = must(inputs[j].Convert(tensor.F64)), 1e-12
					}
					args[arg] = inputLike(g, arg.String(), inputs[j])
				}
				g.Output("y", g.Op(o, args))
				t.Run(fmt.Sprint(i, depth), func(t *testing.T) { requireKernels(t, engine, g, tolerance, inputs...) })
			}
		}
	})
}

// requireKernels checks that a graph agrees with its reference, and that all of it runs on the engine.
func requireKernels(t *testing.T, engine *godnn.Engine, g *graph.Graph, tolerance float64, inputs ...*tensor.Tensor) {
	t.Helper()
	for _, s := range agree(t, g, compile(t, g, engine), tolerance, inputs...).Steps() {
		if s.Engine == "host" {
			t.Errorf("%s runs on the host: %s", s.Op, s.Implementation)
		}
	}
}

func TestOperationsAtTheEdgeOfLowering(t *testing.T) {
	wide := func(seed uint64, dims ...int) *tensor.Tensor { return must(random(seed, dims...).Convert(tensor.F64)) }
	gradients := func(args ...op.Arg) map[op.Arg]tensor.Desc {
		all := map[op.Arg]tensor.Desc{}
		for _, arg := range args {
			all[arg.Grad()] = tensor.Desc{}
		}
		return all
	}
	type operands = map[op.Arg]*tensor.Tensor
	cases := map[string]struct {
		op.Op
		operands
		tolerance float64
	}{
		"a stride with too many phases": {op.Deconv{Stride: []int{70001}, Dilation: []int{2}, Pad: []int{3}},
			operands{op.Src: random(1, 2, 3, 3), op.Weights: random(2, 2, 3, 5)}, 1e-5},
		"strides with too many phases": {op.Deconv{Stride: []int{260, 260}, Dilation: []int{3, 3}},
			operands{op.Src: random(1, 1, 1, 2, 3), op.Weights: random(2, 1, 1, 260, 260)}, 1e-5},
		"a tiny factor": {op.Resampling{Size: []int{4}, Factor: []float32{1e-30}, Mapping: op.HalfPixelSymmetric},
			operands{op.Src: random(1, 1, 2, 5)}, 0},
		"indices that leave out rows": {op.Backward{Forward: op.Gather{Axis: 1, Elements: true}, Grads: gradients(op.Src)},
			operands{
				op.Src: random(1, 4, 5), op.Dst.Grad(): random(2, 2, 2),
				op.Indices: must(tensor.FromSlice([]int32{4, 4, -5, 1}, 2, 2)),
			}, 1e-6},
		"the gradient of attention in f64": {op.Backward{Forward: op.Attention{Scale: 0.5}, Grads: gradients(op.Queries)},
			operands{
				op.Queries: wide(1, 1, 2, 3, 4), op.Keys: wide(2, 1, 2, 5, 4), op.Values: wide(3, 1, 2, 5, 6),
				op.Dst.Grad(): wide(4, 1, 2, 3, 6),
			}, 1e-12},
	}
	onEnginesIfLong(t, func(t *testing.T, engine *godnn.Engine) {
		for name, c := range cases {
			t.Run(name, func(t *testing.T) {
				g, args := new(graph.Graph), graph.Args{}
				var inputs []*tensor.Tensor
				for arg, x := range c.operands {
					args[arg], inputs = inputLike(g, arg.String(), x), append(inputs, x)
				}
				g.Output("y", g.Op(c.Op, args))
				requireKernels(t, engine, g, c.tolerance, inputs...)
			})
		}
	})
}

func TestEvaluateRoundsASumOnce(t *testing.T) {
	g := new(graph.Graph)
	terms := g.Pad(g.Constant(random(1, 50, 7)), g.Scalar(tensor.F32, 1), dim.List(0, 1), dim.List(0, 2))
	sums := g.Op(op.Reduction{Algorithm: op.ReduceSum, Axes: []int{1}}, graph.Args{op.Src: terms})
	g.Output("sums", sums)
	requireClose(t, []*tensor.Tensor{must(g.Evaluate(t.Context(), sums))}, must(g.Reference(t.Context(), nil, nil)), 0)
}

func TestTheReferenceKeepsWideIntegersExact(t *testing.T) {
	const odd = 1<<53 + 1
	wide := func(elements []int64, dims ...int) *tensor.Tensor { return must(tensor.FromSlice(elements, dims...)) }
	g := new(graph.Graph)
	x := g.Constant(wide([]int64{odd, odd + 2, -odd, 3}, 1, 1, 4))
	g.Output("sum", g.Op(op.Reduction{Algorithm: op.ReduceSum, Axes: []int{2}}, graph.Args{op.Src: x}))
	g.Output("pool", g.Op(op.Pool{Kernel: []int{2}, Stride: []int{2}, Pad: []int{1}}, graph.Args{op.Src: x}))
	g.Output("gather", g.Op(op.Gather{Axis: 2}, graph.Args{op.Src: x, op.Indices: g.Constant(vector(tensor.S32, -2, 1))}))
	g.Output("product", matMul(g, x, g.Constant(wide([]int64{1, 0, 0, 1, 0, 0, 2, 2}, 1, 4, 2))))
	requireClose(t, must(g.Reference(t.Context(), nil, nil)), []*tensor.Tensor{
		wide([]int64{odd + 5}, 1, 1, 1), wide([]int64{odd, odd + 2, 3}, 1, 1, 3),
		wide([]int64{-odd, odd + 2}, 1, 1, 2), wide([]int64{odd + 6, odd + 8}, 1, 1, 2),
	}, 0)
}
