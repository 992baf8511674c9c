package godnn_test

import (
	"context"
	"fmt"
	"log"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// host returns memory that shares a slice.
func host[T tensor.Element](data []T, dims ...int) *godnn.Memory {
	t, err := tensor.FromSlice(data, dims...)
	check(err)
	return godnn.Wrap(t)
}

// A convolution and its activation, with the weights in the layout that the engine picks.
func Example() {
	ctx, result := context.Background(), make([]float32, 3)
	x, y := host([]float32{1, 3, 2, 6}, 1, 1, 4), host(result, 1, 1, 3)
	hostWeights := host([]float32{-1, 1}, 1, 1, 2)

	engine, err := godnn.Open("cpu")
	check(err)
	defer engine.Close()
	stream, err := engine.NewStream()
	check(err)
	defer stream.Close()

	conv, err := engine.Compile(op.Conv{
		Src:     x.Desc(),
		Weights: tensor.Any(tensor.F32, 1, 1, 2), // the engine picks the layout
		Dst:     y.Desc(),
		Post:    op.Post{op.ReLU()},
	})
	check(err)
	w, err := engine.Alloc(conv.Desc(op.Weights))
	check(err)
	defer w.Close()
	err = stream.Reorder(w, hostWeights) // changes engine, layout and type
	check(err)
	err = stream.Run(conv, godnn.Args{op.Src: x, op.Weights: w, op.Dst: y})
	check(err)
	err = stream.Wait(ctx)
	check(err)

	fmt.Println(result)
	// Output: [2 0 4]
}

// Two layers with int8 weights, and a scale for each of their columns. Package graph has the same network.
func Example_int8Network() {
	engine, err := godnn.Open("auto")
	check(err)
	defer engine.Close()
	stream, err := engine.NewStream()
	check(err)
	defer stream.Close()

	var memories []*godnn.Memory
	alloc := func(desc tensor.Desc) *godnn.Memory {
		m, err := engine.Alloc(desc)
		check(err)
		memories = append(memories, m)
		return m
	}
	upload := func(from *godnn.Memory, desc tensor.Desc) *godnn.Memory {
		m := alloc(desc)
		check(stream.Reorder(m, from))
		return m
	}
	layer := func(x, weights, scales *godnn.Memory, post ...op.Func) *godnn.Memory {
		p, err := engine.Compile(op.MatMul{
			Src:     x.Desc(),
			Weights: tensor.Any(tensor.S8, weights.Desc().Dims()...),
			Quant:   op.Quant{op.Weights.Scales(): scales.Desc()},
			Post:    post,
		})
		check(err)
		y := alloc(p.Desc(op.Dst))
		check(stream.Run(p, godnn.Args{
			op.Src:              x,
			op.Weights:          upload(weights, p.Desc(op.Weights)),
			op.Weights.Scales(): upload(scales, scales.Desc()),
			op.Dst:              y,
		}))
		return y
	}

	input, result := host([]float32{1, 2, 3}, 1, 3), make([]float32, 2)
	x := upload(input, input.Desc())
	x = layer(x, host([]int8{10, -10, 20, 20, 30, -30}, 3, 2), host([]float32{0.25, 0.5}, 1, 2), op.ReLU())
	x = layer(x, host([]int8{4, -8, 100, 100}, 2, 2), host([]float32{0.5, 0.125}, 1, 2))
	check(stream.Reorder(host(result, 1, 2), x))
	check(stream.Wait(context.Background()))
	for _, m := range memories {
		check(m.Close())
	}
	fmt.Println(result)
	// Output: [70 -35]
}

// The operands of a product with 4-bit weights and a residual.
func ExampleEngine_Compile() {
	engine, err := godnn.Open("cpu")
	check(err)
	defer engine.Close()

	residual := tensor.Dense(tensor.F32, 1, 1024)
	product, err := engine.Compile(op.MatMul{
		Src:     tensor.Dense(tensor.F32, 1, 4096),
		Weights: tensor.Any(tensor.S4, 4096, 1024),
		Quant:   op.Quant{op.Weights.Scales(): tensor.Dense(tensor.F16, 128, 1024)}, // groups of 32 rows
		Post:    op.Post{op.GELU(), op.Add().With(residual)},                        // named op.PostArg(1, 0)
	})
	check(err)
	fmt.Println(product.Desc(op.Dst), product.Desc(op.PostArg(1, 0)))
	// Output: f32[1x1024] f32[1x1024]
}

func ExampleEngine_Compile_backward() {
	engine, err := godnn.Open("cpu")
	check(err)
	defer engine.Close()

	x := tensor.Dense(tensor.F32, 1, 8, 4, 4)
	forward, err := engine.Compile(op.Pool{Src: x, Kernel: []int{2, 2}, Workspace: tensor.Any(tensor.U8)})
	check(err)
	backward, err := engine.Compile(op.Backward{
		Forward: forward.Op(),
		Grads:   map[op.Arg]tensor.Desc{op.Src.Grad(): {}},
	})
	check(err)
	fmt.Println(backward.Desc(op.Src.Grad()), backward.Desc(op.Workspace))
	// Output: f32[1x8x4x4] u8[1x8x3x3]
}

func ExampleStream_Submit() {
	engine, err := godnn.Open("cpu")
	check(err)
	defer engine.Close()
	result := make([]float32, 1)
	x, u, v := host([]float32{3}, 1), host([]float32{0}, 1), host([]float32{0}, 1)
	left, err := engine.Compile(op.Eltwise{Func: op.Linear(2, 0), Src: x.Desc()})
	check(err)
	right, err := engine.Compile(op.Eltwise{Func: op.Func{Name: "square"}, Src: x.Desc()})
	check(err)
	sum, err := engine.Compile(op.Sum{Src: []tensor.Desc{u.Desc(), v.Desc()}})
	check(err)
	leftArgs, rightArgs := godnn.Args{op.Src: x, op.Dst: u}, godnn.Args{op.Src: x, op.Dst: v}
	sumArgs := godnn.Args{op.Src.At(0): u, op.Src.At(1): v, op.Dst: host(result, 1)}

	stream, err := engine.NewStream(godnn.OutOfOrder)
	check(err)
	defer stream.Close()
	a, err := stream.Submit(func() error { return stream.Run(left, leftArgs) })
	check(err)
	b, err := stream.Submit(func() error { return stream.Run(right, rightArgs) }) // may overlap a
	check(err)
	c, err := stream.Submit(func() error { return stream.Run(sum, sumArgs) }, a, b)
	check(err)

	check(c.Wait(context.Background()))
	fmt.Println(result)
	// Output: [15]
}
