package translate

import (
	"math"
	"math/rand/v2"
	"sync"

	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/tensor"
)

// distribution draws the element that stands where the input has x.
type distribution func(r *rand.Rand, x float64) float64

func normal(a attributes) distribution {
	mean, scale := float64(a.floatAttr("mean", 0)), float64(a.floatAttr("scale", 1))
	return func(r *rand.Rand, _ float64) float64 { return mean + scale*r.NormFloat64() }
}

func uniform(a attributes) distribution {
	low, high := float64(a.floatAttr("low", 0)), float64(a.floatAttr("high", 1))
	return func(r *rand.Rand, _ float64) float64 { return low + (high-low)*float64(r.Float32()) }
}

func bernoulli(attributes) distribution {
	return func(r *rand.Rand, p float64) float64 { return math.Floor(r.Float64() + p) }
}

func random(kind func(attributes) distribution) rule {
	return func(n *node) value {
		if len(n.operands) == 0 {
			n.operands = []value{n.expand(n.graph.Scalar(tensor.F32, 0), dim.List(n.intsAttr("shape")...)...)}
		}
		seed := rand.Uint64()
		if n.Attr("seed") != nil {
			seed = uint64(math.Float32bits(n.floatAttr("seed", 0)))
		}
		var mu sync.Mutex
		source, draw := rand.New(rand.NewPCG(seed, 0)), kind(n.attributes)
		result := portOf("", n.input(0))
		result.DType = n.typeAttr("dtype", result.DType)
		return n.betweenGraphs(func(in tensors) (tensors, error) {
			out, err := tensor.New(result.DType, in[0].Dims()...)
			if err != nil {
				return nil, err
			}
			mu.Lock()
			defer mu.Unlock()
			for i := range out.Len() {
				out.Set(i, draw(source, in[0].At(i)))
			}
			return tensors{out}, nil
		}, result)
	}
}
