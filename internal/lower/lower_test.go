package lower_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/godnn/godnn/internal/cpu"
	"github.com/godnn/godnn/internal/engine/backend"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/internal/lower"
	"github.com/godnn/godnn/internal/reference/oracle"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// tiles is a target that packs every contraction alike.
type tiles struct{}

func (tiles) Packing(kernel.Weights) kernel.Packing { return kernel.Packing{NBlock: 16, KBlock: 4} }

func anyF32(dims ...int) tensor.Desc { return tensor.Any(tensor.F32, dims...) }

func TestLayoutsAndKernels(t *testing.T) {
	image, blocked := anyF32(2, 32, 8, 8), tensor.Tagged(tensor.F32, "nChw16c", 2, 32, 8, 8)
	for _, c := range []struct {
		o       op.Op
		tags    string
		kernels int
	}{
		{op.Conv{Src: image, Weights: anyF32(20, 32, 3, 3), Post: op.Post{op.Add().With(anyF32(2, 20, 6, 6))}},
			"acdb AcdB16a4b acdb acdb", 1},
		{op.Conv{Src: tensor.Dense(tensor.F32, 2, 3, 8, 8), Weights: anyF32(20, 3, 3, 3)}, "abcd AcdB16a4b abcd", 1},
		{op.Conv{Src: image, Weights: anyF32(32, 1, 1, 3, 3)}, "acdb bcdea acdb", 1},
		{op.Conv{Src: blocked, Weights: anyF32(32, 1, 1, 3, 3)}, "aBcd16b bcdea aBcd16b", 1},
		{op.Deconv{Src: image, Weights: anyF32(20, 32, 3, 3), Stride: []int{2, 2}}, "acdb AcdB16a4b acdb", 4},
		{op.MatMul{Src: anyF32(3, 5, 64), Weights: tensor.Any(tensor.U4, 64, 20),
			Quant: op.Quant{op.Weights.Scales(): anyF32(2, 20)}},
			"abc BA16b4a abc ab", 1},
		{op.Pool{Src: blocked, Kernel: []int{2, 2}}, "aBcd16b aBcd16b", 1},
		{op.Reorder{Src: tensor.Dense(tensor.F32, 2, 3), Dst: tensor.Tagged(tensor.F32, "aB16b", 2, 3)}, "ab aB16b", 1},
		{op.Eltwise{Func: op.ReLU(), Src: blocked}, "aBcd16b aBcd16b", 1},
		{op.Reorder{Src: tensor.Dense(tensor.F32, 2, 20), Dst: tensor.Tagged(tensor.F32, "aB16b", 2, 20)}, "ab aB16b", 3},
		{op.LayerNorm{Src: anyF32(4, 9)}, "ab ab", 1},
	} {
		lowered, err := lower.Lower(tiles{}, c.o, lower.Epilogue{})
		var tags []string
		for _, operand := range lowered.Operands {
			tags = append(tags, operand.Desc.Tag())
		}
		if got := strings.Join(tags, " "); err != nil || got != c.tags || len(lowered.Kernels) != c.kernels ||
			len(lowered.Temps) > 0 {
			t.Errorf("%+v\ngave %q, %d kernels, %d temps, %v; want %q and %d kernels",
				c.o, got, len(lowered.Kernels), len(lowered.Temps), err, c.tags, c.kernels)
		}
	}
}

func TestZeroPointsLeaveAPlainProduct(t *testing.T) {
	lowered, err := lower.Lower(tiles{}, op.MatMul{
		Src: tensor.Any(tensor.U8, 5, 64), Weights: tensor.Any(tensor.S8, 64, 20),
		Quant: op.Quant{op.Src.ZeroPoints(): tensor.Dense(tensor.S32), op.Weights.Scales(): anyF32(1, 20)},
	}, lower.Epilogue{})
	if err != nil || len(lowered.Kernels) != 1 || lowered.Operands[1].Desc.Sums().IsZero() {
		t.Fatalf("got %+v, %v; want one kernel, and weights with sums", lowered, err)
	}
	c, ok := lowered.Kernels[0].(*kernel.Loop).Contraction()
	if !ok || c.A.Op() != expr.OpInput || c.B.Op() != expr.OpInput {
		t.Errorf("the kernel multiplies %v by %v", c.A, c.B)
	}
}

// execute runs some kernels on the CPU, and returns the last operand. Each buffer holds the numbers from 1 up.
func execute(t *testing.T, lowered lower.Lowered, extra ...tensor.Desc) []float64 {
	t.Helper()
	engine, err := cpu.New(cpu.Options{})
	if err != nil {
		t.Fatal(err)
	}
	var descs []tensor.Desc
	for _, operand := range lowered.Operands {
		descs = append(descs, operand.Desc)
	}
	var regions []backend.Region
	for _, d := range append(descs, extra...) {
		a, memory := oracle.Zeros(d.Dims()...), make(backend.HostBuffer, d.Size())
		for i := range a.Data {
			a.Data[i] = float64(i + 1)
		}
		oracle.Encode(d, a, memory)
		regions = append(regions, backend.Region{Buffer: memory})
	}
	stream, err := engine.NewStream()
	for _, k := range lowered.Kernels {
		var compiled backend.Kernel
		if err == nil {
			compiled, err = engine.Compile(k)
		}
		if err == nil {
			err = stream.Launch(compiled, regions, backend.Region{Buffer: make(backend.HostBuffer, compiled.Scratch())})
		}
	}
	if err != nil {
		t.Fatal(err)
	}
	return oracle.Decode(descs[len(descs)-1], regions[len(descs)-1].Buffer.(backend.HostBuffer)).Data
}

func TestEpilogueFollowsPost(t *testing.T) {
	column := tensor.Dense(tensor.S8, 2, 1)
	epilogue := lower.Epilogue{Program: expr.Input(0, expr.Int).Mul(expr.Input(1, expr.Int)), Operands: []tensor.Desc{column}}
	lowered, err := lower.Lower(tiles{}, op.MatMul{Src: anyF32(2, 2), Weights: tensor.Dense(tensor.F32, 2, 2),
		Post: op.Post{op.Linear(1, 1)}}, epilogue)
	if err != nil {
		t.Fatal(err)
	}
	if got, want := execute(t, lowered, column), []float64{8, 11, 32, 46}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func BenchmarkLowerConv(b *testing.B) {
	o := op.Conv{Src: anyF32(1, 64, 56, 56), Weights: anyF32(64, 64, 3, 3), Bias: anyF32(64), Pad: []int{1, 1},
		Post: op.Post{op.ReLU()}}
	for b.Loop() {
		if _, err := lower.Lower(tiles{}, o, lower.Epilogue{}); err != nil {
			b.Fatal(err)
		}
	}
}
