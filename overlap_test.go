package godnn_test

import (
	"slices"
	"testing"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

func counting(n int) []float32 {
	data := make([]float32, n)
	for i := range data {
		data[i] = float32(i + 1)
	}
	return data
}

func TestOverlappingOperandsAreRefused(t *testing.T) {
	engine, stream := openCPU(t)
	data, d := counting(64), f32(4, 4)
	at := func(i int, d tensor.Desc) *godnn.Memory { return must(host(data[i:], len(data)-i).View(d)) }
	product, relu := op.MatMul{Src: d, Weights: d, Dst: d}, op.Eltwise{Func: op.ReLU(), Src: d, Dst: d}
	transposed, ints := d.Permute(1, 0), d.WithDType(tensor.S32)
	for _, c := range []struct {
		op   op.Op
		args godnn.Args
		want string
	}{
		{product, godnn.Args{op.Src: at(0, d), op.Weights: at(32, d), op.Dst: at(0, d)}, "dst overlaps src"},
		{product, godnn.Args{op.Src: at(0, d), op.Weights: at(32, d), op.Dst: at(17, d)}, "dst overlaps weights"},
		{relu, godnn.Args{op.Src: at(0, d), op.Dst: at(15, d)}, "same start"},
		{op.Reorder{Src: d, Dst: transposed}, godnn.Args{op.Src: at(0, d), op.Dst: at(0, transposed)}, "same start and descriptor"},
		{op.Reorder{Src: d, Dst: ints}, godnn.Args{op.Src: at(0, d), op.Dst: at(0, ints)}, "same start and descriptor"},
		{op.Binary{Func: op.Add(), Src: []tensor.Desc{d, f32(1, 4)}, Dst: d},
			godnn.Args{op.Src: at(0, d), op.Src.At(1): at(0, f32(1, 4)), op.Dst: at(0, d)}, "overlaps src[1]"},
		{op.LayerNorm{Src: d, Dst: d, Mean: f32(4), Variance: f32(4)},
			godnn.Args{op.Src: at(0, d), op.Dst: at(16, d), op.Mean: at(32, f32(4)), op.Variance: at(35, f32(4))},
			"the outputs mean and variance overlap"},
	} {
		wantInvalid(t, stream.Run(must(engine.Compile(c.op)), c.args), c.want)
		if !slices.Equal(data, counting(64)) {
			t.Fatalf("%s wrote to the memory", c.op.Kind())
		}
	}
}

func TestAScratchpadMustNotOverlapAnOperand(t *testing.T) {
	engine, stream := openCPU(t)
	p := must(engine.Compile(op.BatchNorm{Src: f32(4, 4), Dst: f32(4, 4)}))
	used := p.Desc(op.Scratchpad).Size() / 4
	data := counting(used + 16)
	run := func(src []float32) error {
		args := godnn.Args{op.Src: host(src, 4, 4), op.Dst: host(counting(16), 4, 4), op.Scratchpad: host(data, len(data))}
		return stream.Run(p, args)
	}
	wantInvalid(t, run(data[used-1:used+15]), "scratchpad: the memory overlaps src")
	check(run(data[used:]))
}

func TestViewsMayInterleave(t *testing.T) {
	engine, stream := openCPU(t)
	data, whole := counting(8), f32(2, 4)
	left, right := whole.Sub([]int{0, 0}, []int{2, 2}), whole.Sub([]int{0, 2}, []int{2, 2})
	p := must(engine.Compile(op.MatMul{Src: left, Weights: left, Dst: right}))
	src := must(host(data, 8).View(left))
	args := godnn.Args{op.Src: src, op.Weights: src, op.Dst: must(host(data, 8).View(right))}
	if n := testing.AllocsPerRun(10, func() { check(stream.Run(p, args)) }); n != 0 {
		t.Errorf("a run allocates %v times", n)
	}
	want := []float32{1, 2, 11, 14, 5, 6, 35, 46}
	if !slices.Equal(data, want) {
		t.Errorf("got %v, want %v", data, want)
	}

	data = counting(8)
	wantInvalid(t, godnn.Sgemm(false, false, 2, 2, 2, 1, data, 4, counting(4), 2, 0, data[1:], 4), "dst overlaps src")
	check(godnn.Sgemm(false, false, 2, 2, 2, 1, data, 4, data, 4, 0, data[2:], 4))
	if !slices.Equal(data, want) {
		t.Errorf("Sgemm gave %v, want %v", data, want)
	}
}

func TestReorderShiftsOnTheCPU(t *testing.T) {
	_, stream := openCPU(t)
	data := counting(4)
	check(stream.Reorder(host(data[1:], 3), host(data[:3], 3)))
	if want := []float32{1, 1, 2, 3}; !slices.Equal(data, want) {
		t.Errorf("got %v, want %v", data, want)
	}
}
