// Package zoo builds well-known networks with seeded weights, so that godnn can run and be timed without a download.
// They are written as an exporter would write them, and leave all fusing to the compiler.
package zoo

import (
	"maps"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/godnn/godnn/graph"
	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

var networks = map[string]func(*builder){
	"resnet50":     resNet50,
	"mobilenet-v2": mobileNetV2,
	"bert-base":    bertBase,
	"vit-b16":      viTB16,
}

// Names lists the networks.
func Names() []string { return slices.Sorted(maps.Keys(networks)) }

// Build returns a network, or nil if there is none of that name. Its symbols are those of [Sizes].
func Build(name string) *graph.Graph {
	build, ok := networks[name]
	if !ok {
		return nil
	}
	b := &builder{Graph: new(graph.Graph), random: rand.NewPCG(1, 2)}
	build(b)
	return b.Graph
}

// Sizes returns the usual values of the networks' symbols.
func Sizes() map[string]int {
	return map[string]int{"batch": 1, "height": 224, "width": 224, "tokens": 128}
}

var batch = dim.Named("batch")

type builder struct {
	*graph.Graph
	random *rand.PCG
}

// uniform adds a constant whose elements are uniform with the given mean and standard deviation.
func (b *builder) uniform(mean, deviation float64, dims ...int) graph.Value {
	data, centre, step := make([]float32, ints.Product(dims)), float32(mean), float32(deviation*math.Sqrt(3)/(1<<15))
	var bits uint64
	for i := range data {
		if i%4 == 0 {
			bits = b.random.Uint64()
		}
		// The conversion forbids a fused multiply-add, so that every machine draws the same weights.
		data[i], bits = centre+float32(step*float32(int16(bits))), bits>>16
	}
	t, _ := tensor.FromSlice(data, dims...) // Constant reports a nil tensor
	return b.Constant(t)
}

func size(v graph.Value, axis int) int {
	if !v.IsValid() {
		return 1
	}
	n, _ := v.Dims()[(axis+v.Rank())%v.Rank()].Const()
	return n
}

// linear is a fully connected layer that keeps the size of its input's elements.
func (b *builder) linear(x graph.Value, outputs int) graph.Value {
	inputs := size(x, -1)
	weights := b.uniform(0, 1/math.Sqrt(float64(inputs)), inputs, outputs)
	return b.Op(op.MatMul{}, graph.Args{op.Src: x, op.Weights: weights, op.Bias: b.uniform(0, 0.02, outputs)})
}

const classes = 1000
