package graph_test

import (
	"context"
	"fmt"
	"log"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/graph"
	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	ctx := context.Background()
	engine, err := godnn.Open("cpu")
	check(err)
	defer engine.Close()
	weights, err := tensor.FromSlice([]float32{1, -1, 2, 0}, 2, 2)
	check(err)

	var g graph.Graph
	x := g.Input("x", tensor.F32, dim.Named("batch"), dim.Of(2))
	y := g.Op(op.MatMul{}, graph.Args{op.Src: x, op.Weights: g.Constant(weights)})
	g.Output("y", g.Apply(op.ReLU(), g.Apply(op.Add(), y, x)))
	compiled, err := g.Compile(ctx, engine)
	check(err)
	defer compiled.Close()

	input, err := tensor.FromSlice([]float32{1, 2, 4, 3}, 2, 2)
	check(err)
	outputs, err := compiled.Run(ctx, input)
	check(err)
	fmt.Println(tensor.Slice[float32](outputs[0]))

	plan, err := compiled.Plan([]tensor.Desc{input.Desc()}, nil)
	check(err)
	fmt.Println(plan.Steps()[0].Op)
	// Output:
	// [6 1 14 0] <nil>
	// matmul+add+relu
}

// Two layers with int8 weights, and a scale for each of their columns.
func Example_int8Network() {
	ctx := context.Background()
	engine, err := godnn.Open("auto")
	check(err)
	defer engine.Close()

	var g graph.Graph
	constant := func(t *tensor.Tensor, err error) graph.Value {
		check(err)
		return g.Constant(t)
	}
	layer := func(x graph.Value, weights []int8, scales []float32) graph.Value {
		columns := len(scales)
		return g.Op(op.MatMul{}, graph.Args{
			op.Src:              x,
			op.Weights:          constant(tensor.FromSlice(weights, len(weights)/columns, columns)),
			op.Weights.Scales(): constant(tensor.FromSlice(scales, 1, columns)),
		})
	}
	x := g.Input("x", tensor.F32, dim.Named("batch"), dim.Of(3))
	x = g.Apply(op.ReLU(), layer(x, []int8{10, -10, 20, 20, 30, -30}, []float32{0.25, 0.5}))
	g.Output("y", layer(x, []int8{4, -8, 100, 100}, []float32{0.5, 0.125}))
	compiled, err := g.Compile(ctx, engine)
	check(err)
	defer compiled.Close()

	input, err := tensor.FromSlice([]float32{1, 2, 3}, 1, 3)
	check(err)
	outputs, err := compiled.Run(ctx, input)
	check(err)
	fmt.Println(tensor.Slice[float32](outputs[0]))
	// Output: [70 -35] <nil>
}

// countingAllocator takes memory from an engine, and counts it.
type countingAllocator struct {
	engine *godnn.Engine
	arenas int
}

func (a *countingAllocator) Alloc(bytes int) (*godnn.Memory, error) {
	a.arenas++
	return a.engine.Alloc(tensor.Dense(tensor.U8, bytes))
}

func (a *countingAllocator) Free(m *godnn.Memory, after *godnn.Event) {
	// A pool would keep the event with the memory, and have its next user wait for it with Stream.After.
	check(after.Wait(context.Background()))
	check(m.Close())
}

func ExampleWithAllocator() {
	ctx := context.Background()
	engine, err := godnn.Open("auto")
	check(err)
	defer engine.Close()

	var g graph.Graph
	x := g.Input("x", tensor.F32, dim.Of(4))
	g.Output("y", g.Op(op.Reduction{}, graph.Args{op.Src: g.Apply(op.Mul(), x, x)}))
	allocator := &countingAllocator{engine: engine}
	compiled, err := g.Compile(ctx, engine, graph.WithAllocator(allocator))
	check(err)
	defer compiled.Close()

	input, err := tensor.FromSlice([]float32{1, 2, 3, 4}, 4)
	check(err)
	output, err := tensor.New(tensor.F32, 1)
	check(err)
	plan, err := compiled.Plan([]tensor.Desc{input.Desc()}, nil)
	check(err)
	stream, err := engine.NewStream()
	check(err)
	defer stream.Close()
	check(plan.Enqueue(ctx, stream, []*godnn.Memory{godnn.Wrap(input)}, []*godnn.Memory{godnn.Wrap(output)}))
	check(stream.Wait(ctx))
	fmt.Println(output.At(0), "with", allocator.arenas, "arena")
	// Output: 30 with 1 arena
}
