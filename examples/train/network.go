package main

import (
	"cmp"
	"context"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

const momentum = 0.9

// call is a primitive with its memory.
type call struct {
	primitive *godnn.Primitive
	args      godnn.Args
}

// network is a classifier on an engine. While it is built, the first error sticks.
type network struct {
	engine *godnn.Engine
	stream *godnn.Stream
	random *rand.Rand
	err    error

	forward, backward, update []call
	// The host's side of the pictures, the labels as one-hot rows, the probabilities and the learning rate.
	pixels, targets, scores, rate []float32
	uploads                       [][2]*godnn.Memory
	download                      [2]*godnn.Memory
	// The last layer's result, and the gradient of the loss by it.
	top, topGrad *godnn.Memory
	rateOnEngine *godnn.Memory
}

func newNetwork(engine *godnn.Engine) (*network, error) {
	stream, err := engine.NewStream()
	if err != nil {
		return nil, err
	}
	n := &network{engine: engine, stream: stream, random: rand.New(rand.NewPCG(3, 4))}
	n.pixels, n.top = n.input(batch, 1, side, side)
	n.rate, n.rateOnEngine = n.input()

	// Weights have a fixed layout, so that the forward pass, the backward pass and the update share one copy.
	weights := func(dims ...int) tensor.Desc { return tensor.Tagged(tensor.F32, "hwio", dims...) }
	vector := func(size int) tensor.Desc { return tensor.Dense(tensor.F32, size) }
	inputs := 1
	for _, outputs := range []int{16, 32, 64} {
		n.layer(op.Conv{
			Weights: weights(outputs, inputs, 3, 3), Bias: vector(outputs), Pad: []int{1, 1}, Post: op.Post{op.ReLU()},
		})
		n.layer(op.Pool{Kernel: []int{2, 2}, Stride: []int{2, 2}, Workspace: tensor.Any(tensor.U8)})
		inputs = outputs
	}
	n.layer(op.InnerProduct{Weights: weights(classes, inputs, side/8, side/8), Bias: vector(classes)})
	n.loss()
	return n, n.err
}

// keep creates something unless there has been an error, and records any new one.
func keep[T any](n *network, create func() (T, error)) (value T) {
	if n.err == nil {
		value, n.err = create()
	}
	return value
}

func (n *network) alloc(desc tensor.Desc) *godnn.Memory {
	return keep(n, func() (*godnn.Memory, error) { return n.engine.Alloc(desc) })
}

// onHost returns a slice of zeros, and memory that shares it.
func (n *network) onHost(dims ...int) ([]float32, *godnn.Memory) {
	values := make([]float32, tensor.Dense(tensor.F32, dims...).Len())
	return values, keep(n, func() (*godnn.Memory, error) {
		t, err := tensor.FromSlice(values, dims...)
		if err != nil {
			return nil, err
		}
		return godnn.Wrap(t), nil
	})
}

// input returns a slice that each step copies to the engine, and where it goes.
func (n *network) input(dims ...int) ([]float32, *godnn.Memory) {
	values, host := n.onHost(dims...)
	memory := n.alloc(tensor.Dense(tensor.F32, dims...))
	n.uploads = append(n.uploads, [2]*godnn.Memory{memory, host})
	return values, memory
}

// compile takes what memory it can from known, and adds the rest to it.
func (n *network) compile(o op.Op, known godnn.Args) call {
	c := call{keep(n, func() (*godnn.Primitive, error) { return n.engine.Compile(o) }), godnn.Args{}}
	if n.err != nil {
		return c
	}
	for _, operand := range op.Operands(c.primitive.Op()) {
		if known[operand.Arg] == nil {
			known[operand.Arg] = n.alloc(operand.Desc)
		}
		c.args[operand.Arg] = known[operand.Arg]
	}
	return c
}

// layer applies an operation to the top of the network, and prepares its backward pass.
func (n *network) layer(o op.Op) {
	if n.err != nil {
		return
	}
	memory := godnn.Args{op.Src: n.top}
	forward := n.compile(op.Rebind(o, func(operand op.Operand) tensor.Desc {
		if operand.Arg == op.Src {
			return n.top.Desc()
		}
		return operand.Desc
	}), memory)
	if n.err != nil {
		return
	}
	grads := map[op.Arg]tensor.Desc{}
	if n.topGrad != nil { // nothing needs the gradient by the pictures
		memory[op.Src.Grad()], grads[op.Src.Grad()] = n.topGrad, n.topGrad.Desc()
	}
	learned := slices.DeleteFunc([]op.Arg{op.Weights, op.Bias}, func(arg op.Arg) bool { return memory[arg] == nil })
	for _, arg := range learned {
		grads[arg.Grad()] = memory[arg].Desc()
	}
	backward := n.compile(op.Backward{Forward: forward.primitive.Op(), Grads: grads}, memory)
	for _, arg := range learned {
		n.learn(memory[arg], memory[arg.Grad()])
	}
	n.forward, n.backward = append(n.forward, forward), slices.Insert(n.backward, 0, backward)
	n.top, n.topGrad = memory[op.Dst], memory[op.Dst.Grad()]
}

// learn gives a parameter its first values, and prepares its descent with momentum.
func (n *network) learn(parameter, grad *godnn.Memory) {
	desc := parameter.Desc()
	values, host := n.onHost(desc.Dims()...)
	if inputs := desc.Len() / desc.Dim(0); inputs > 1 {
		for i := range values {
			values[i] = float32(n.random.NormFloat64() * math.Sqrt(2/float64(inputs)))
		}
	}
	velocity := n.alloc(desc)
	if n.err != nil {
		return
	}
	n.err = cmp.Or(n.stream.Reorder(parameter, host), n.stream.Fill(velocity, 0))
	n.update = append(n.update,
		n.compile(op.Reorder{Src: desc, Dst: desc, Post: op.Post{op.Accumulate(momentum)}},
			godnn.Args{op.Src: grad, op.Dst: velocity}),
		n.compile(op.Binary{
			Func: op.Mul(), Src: []tensor.Desc{desc, n.rateOnEngine.Desc()}, Dst: desc,
			Post: op.Post{op.Linear(-1, 0), op.Accumulate(1)},
		}, godnn.Args{op.Src: velocity, op.Src.At(1): n.rateOnEngine, op.Dst: parameter}))
}

// loss ends the network in a softmax. The gradient of the mean cross-entropy is (probabilities - targets) / batch.
func (n *network) loss() {
	var targets, scores *godnn.Memory
	n.targets, targets = n.input(batch, classes)
	n.scores, scores = n.onHost(batch, classes)
	rows, memory := tensor.Dense(tensor.F32, batch, classes), godnn.Args{op.Src: n.top}
	n.forward = append(n.forward, n.compile(op.Softmax{Src: rows, Dst: rows, Axis: 1}, memory))
	n.download = [2]*godnn.Memory{scores, memory[op.Dst]}
	n.backward = slices.Insert(n.backward, 0, n.compile(
		op.Sum{Src: []tensor.Desc{rows, rows}, Dst: rows, Scales: []float32{1.0 / batch, -1.0 / batch}},
		godnn.Args{op.Src: memory[op.Dst], op.Src.At(1): targets, op.Dst: n.topGrad}))
}

// step classifies the pictures in pixels, learns from their labels at a rate, and returns the probabilities.
func (n *network) step(ctx context.Context, labels []int, rate float32) ([]float32, error) {
	clear(n.targets)
	for i, label := range labels {
		n.targets[i*classes+label] = 1
	}
	calls := n.forward
	if n.rate[0] = rate; rate > 0 {
		calls = slices.Concat(n.forward, n.backward, n.update)
	}
	for _, upload := range n.uploads {
		if err := n.stream.Reorder(upload[0], upload[1]); err != nil {
			return nil, err
		}
	}
	for _, c := range calls {
		if err := n.stream.Run(c.primitive, c.args); err != nil {
			return nil, err
		}
	}
	return n.scores, cmp.Or(n.stream.Reorder(n.download[0], n.download[1]), n.stream.Wait(ctx), ctx.Err())
}
