package godnn_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/internal/testing/testenv"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

func must[T any](value T, err error) T { return testenv.Must(value, err) }

func f32(dims ...int) tensor.Desc { return tensor.Dense(tensor.F32, dims...) }

func openCPU(t *testing.T) (*godnn.Engine, *godnn.Stream) {
	t.Helper()
	engine := must(godnn.Open("cpu"))
	stream := must(engine.NewStream())
	t.Cleanup(func() { check(errors.Join(stream.Close(), engine.Close())) })
	return engine, stream
}

func wantInvalid(t *testing.T, err error, text string) {
	t.Helper()
	if !errors.Is(err, godnn.ErrInvalid) || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want ErrInvalid with %q", err, text)
	}
}

func TestDynamicDimsComeFromEachRun(t *testing.T) {
	engine, stream := openCPU(t)
	product := must(engine.Compile(op.MatMul{Src: f32(tensor.Dynamic, 2), Weights: tensor.Any(tensor.F32, 2, 2)}))
	weights := must(engine.Alloc(product.Desc(op.Weights)))
	check(stream.Reorder(weights, host([]float32{0, 1, 10, 0}, 2, 2)))
	run := func(src, dst []float32) error {
		return stream.Run(product, godnn.Args{op.Src: host(src, len(src)/2, 2), op.Weights: weights, op.Dst: host(dst, len(dst)/2, 2)})
	}
	src, want := []float32{1, 2, 3, 4, 5, 6}, []float32{20, 1, 40, 3, 60, 5}
	for _, rows := range []int{3, 1, 0, 3} {
		got := make([]float32, 2*rows)
		if err := run(src[:2*rows], got); err != nil || !slices.Equal(got, want[:2*rows]) {
			t.Errorf("%d rows gave %v, %v", rows, got, err)
		}
	}
	wantInvalid(t, run(src, make([]float32, 4)), "dst is f32[2x2], but needs the dims [3 2]")
}

func TestABackwardPassTakesDynamicDims(t *testing.T) {
	engine, stream := openCPU(t)
	forward := op.MatMul{Src: f32(tensor.Dynamic, 2), Weights: f32(2, 1), Bias: f32(1)}
	x, weights, given := host([]float32{1, 2, 3, 4}, 2, 2), host([]float32{5, 6}, 2, 1), host([]float32{1, 10}, 2, 1)
	for _, c := range []struct {
		of   op.Arg
		args godnn.Args
		dims []int
		want []float32
	}{
		{op.Src, godnn.Args{op.Weights: weights}, []int{2, 2}, []float32{5, 6, 50, 60}},
		{op.Weights, godnn.Args{op.Src: x}, []int{2, 1}, []float32{31, 42}},
		{op.Bias, godnn.Args{op.Src: x}, []int{1}, []float32{11}},
	} {
		backward := must(engine.Compile(op.Backward{Forward: forward, Grads: map[op.Arg]tensor.Desc{c.of.Grad(): {}}}))
		got := make([]float32, len(c.want))
		c.args[op.Dst.Grad()], c.args[c.of.Grad()] = given, host(got, c.dims...)
		if c.of == op.Bias {
			without := godnn.Args{op.Dst.Grad(): given, op.Bias.Grad(): c.args[op.Bias.Grad()]}
			wantInvalid(t, stream.Run(backward, without), "src is f32[?x2], but its dims must be known")
		}
		if err := stream.Run(backward, c.args); err != nil || !slices.Equal(got, c.want) {
			t.Errorf("%v is %v, want %v: %v", c.of.Grad(), got, c.want, err)
		}
	}
}

func TestAPrimitiveSharesNothingWithItsCaller(t *testing.T) {
	engine, stream := openCPU(t)
	fused := op.Eltwise{Func: op.ReLU(), Src: f32(2), Post: op.Post{op.Add().With(f32(2))}}
	must(engine.Compile(fused)).Op().(op.Eltwise).Post[0] = op.Tanh()
	if again := must(engine.Compile(fused)); again.Desc(op.PostArg(0, 0)) != f32(2) {
		t.Errorf("an edit of one primitive's operation reached the next: %+v", again.Op())
	}

	scales, got := []float32{2}, make([]float32, 1)
	sum := must(engine.Compile(op.Sum{Src: []tensor.Desc{f32(tensor.Dynamic)}, Scales: scales}))
	scales[0] = 3
	if err := stream.Run(sum, godnn.Args{op.Src: host([]float32{1}, 1), op.Dst: host(got, 1)}); err != nil || got[0] != 2 {
		t.Errorf("got %v, %v; want the scale that was compiled", got, err)
	}
}

func TestRunRefusesMemoryThatDoesNotFit(t *testing.T) {
	engine, stream := openCPU(t)
	blocked := tensor.Tagged(tensor.F32, "aB4b", 3, 6)
	shuffle := must(engine.Compile(op.Shuffle{Src: blocked, Axis: 1, GroupSize: 2}))
	size := shuffle.Desc(op.Scratchpad).Size()
	bytes := must(engine.Alloc(tensor.Dense(tensor.U8, 2*size)))
	for _, c := range []struct {
		arg    op.Arg
		memory *godnn.Memory
		want   string
	}{
		{op.Src, nil, "src: no memory"},
		{op.Src, must(engine.Alloc(f32(3, 6))), "src: the memory is f32[3x6]"},
		{op.Dst, must(engine.Alloc(blocked.WithDims(2, 6))), "dst: the memory is f32[2x6]"},
		{op.Dst, must(engine.Alloc(blocked.WithDType(tensor.F16))), "dst: the memory is f16"},
		{op.Scratchpad, must(bytes.View(tensor.Dense(tensor.U8, size-1))), "are needed"},
		{op.Scratchpad, must(bytes.Slice(1, tensor.Dense(tensor.U8, size))), "multiple of 8"},
		{op.Scratchpad, must(bytes.View(bytes.Desc().Sub([]int{size}, []int{size}))), "must be dense"},
	} {
		args := godnn.Args{op.Src: must(engine.Alloc(blocked)), op.Dst: must(engine.Alloc(blocked))}
		args[c.arg] = c.memory
		wantInvalid(t, stream.Run(shuffle, args), c.want)
	}
}

func TestWorkingMemoryNeverWrapsAround(t *testing.T) {
	engine, _ := openCPU(t)
	_, err := engine.Compile(op.Sum{Src: slices.Repeat([]tensor.Desc{f32(1 << 56)}, 8*33)})
	if !errors.Is(err, godnn.ErrOutOfMemory) {
		t.Errorf("32 temps of 2^58 bytes gave %v", err)
	}
}
