package opencl_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/opencl"
	"github.com/godnn/godnn/tensor"
)

// One reorder moves bytes from Go to the device, dequantizes them, and changes their layout.
func Example_crossEngineReorder() {
	engine := must(godnn.Open("ocl"))
	defer engine.Close()
	stream := must(engine.NewStream())
	defer stream.Close()

	pixels := must(tensor.FromSlice([]uint8{10, 20, 30, 40, 50, 60}, 1, 2, 1, 3))
	scales := must(tensor.FromSlice([]float32{0.5, 2}, 1, 2, 1, 1))
	onDevice := must(engine.Alloc(tensor.Tagged(tensor.F16, "nhwc", 1, 2, 1, 3)))
	defer onDevice.Close()
	dequantize := must(engine.Compile(op.Reorder{
		Src:   pixels.Desc(),
		Dst:   onDevice.Desc(),
		Quant: op.Quant{op.Src.Scales(): scales.Desc()},
	}))

	result := make([]float32, 6)
	if err := errors.Join(
		stream.Run(dequantize, godnn.Args{op.Src: godnn.Wrap(pixels), op.Src.Scales(): godnn.Wrap(scales), op.Dst: onDevice}),
		stream.Reorder(godnn.Wrap(must(tensor.FromSlice(result, 1, 2, 1, 3))), onDevice),
		stream.Wait(context.Background()),
	); err != nil {
		log.Panic(err)
	}
	fmt.Println(result)
	// Output: [5 10 15 80 100 120]
}

// The caller's own kernel runs between two primitives, on the same stream and memory.
func ExampleKernel() {
	engine := must(godnn.Open("ocl"))
	defer engine.Close()
	stream := must(engine.NewStream())
	defer stream.Close()

	x := must(engine.Alloc(tensor.Dense(tensor.F32, 4)))
	defer x.Close()
	relu := must(engine.Compile(op.Eltwise{Func: op.ReLU(), Src: x.Desc(), Dst: x.Desc()}))
	values := []float32{-5, 5, -5, 5}
	onHost := godnn.Wrap(must(tensor.FromSlice(values, 4)))
	check := func(err error) {
		if err != nil {
			log.Panic(err)
		}
	}
	check(stream.Reorder(x, onHost))

	ramp, err := opencl.NewKernel(engine, `
		__kernel void ramp(__global float *x, float slope) {
			x[get_global_id(0)] += slope * get_global_id(0);
		}`, "ramp")
	check(err)
	defer ramp.Close()
	err = stream.Run(relu, godnn.Args{op.Src: x, op.Dst: x})
	check(err)
	err = ramp.Launch(stream, opencl.Range{Global: []int{4}}, x, float32(-1))
	check(err)
	err = stream.Run(relu, godnn.Args{op.Src: x, op.Dst: x})
	check(err)

	check(stream.Reorder(onHost, x))
	check(stream.Wait(context.Background()))
	fmt.Println(values)
	// Output: [0 4 0 2]
}

// The host and the device take turns on shared USM, with no copy. The same code works on any other kind of memory,
// where Map and Unmap transfer what they must.
func Example_unifiedSharedMemory() {
	engine := must(godnn.Open("ocl"))
	defer engine.Close()
	stream := must(engine.NewStream())
	defer stream.Close()

	kind := godnn.SharedUSM
	if !slices.Contains(engine.Device().MemoryKinds, kind) {
		kind = godnn.BufferMemory
	}
	x := must(engine.AllocKind(tensor.Dense(tensor.F32, 4), kind))
	defer x.Close()
	floats := func(m *godnn.Mapping) []float32 {
		return must(tensor.Slice[float32](must(tensor.FromBytes(tensor.F32, m.Bytes(), 4))))
	}

	input := must(x.Map(godnn.Overwrite))
	copy(floats(input), []float32{-1, 2, -3, 4})
	relu := must(engine.Compile(op.Eltwise{Func: op.ReLU(), Src: x.Desc(), Dst: x.Desc()}))
	if err := errors.Join(
		input.Unmap(),
		stream.Run(relu, godnn.Args{op.Src: x, op.Dst: x}),
		stream.Wait(context.Background()),
	); err != nil {
		log.Panic(err)
	}

	output := must(x.Map(godnn.ReadOnly))
	fmt.Println(floats(output))
	if err := output.Unmap(); err != nil {
		log.Panic(err)
	}
	// Output: [0 2 0 4]
}
