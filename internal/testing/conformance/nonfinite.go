package conformance

import (
	"fmt"
	"math"

	"github.com/godnn/godnn/internal/reference/oracle"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// plant is a place for a value in a matrix of an attention. A negative index counts from the end.
type plant struct {
	arg         op.Arg
	row, column int
}

var (
	specials = []float64{math.NaN(), math.Inf(1), math.Inf(-1)}
	plants   = []plant{
		{op.Queries, 0, 1}, {op.Queries, -1, 0}, {op.Keys, 0, 2}, {op.Keys, 5, 0}, {op.Keys, -1, 3},
		{op.Values, 0, 0}, {op.Values, 5, 1}, {op.Values, -2, -1}, {op.Bias, 0, 5}, {op.Bias, -1, -1},
	}
)

// NonFiniteAttentions returns attentions under each guard, in which each head has one NaN or infinity in a place of
// its own. They need at least 3 queries and 8 keys.
func NonFiniteAttentions(t tensor.DType, queries, keys, valueDepth int) []Case {
	var c collection
	heads := len(specials) * len(plants)
	for guard := range op.GuardAll + 1 {
		add := func(name string, a op.Attention) {
			a.Queries, a.Keys, a.Values = dense(t, heads, queries, 8), dense(t, heads, keys, 8), dense(t, heads, keys, valueDepth)
			a.Guard = guard
			c.addCase(Case{Name: fmt.Sprintf("%v/%dx%d/guard %d/%s", t, queries, keys, guard, name), Op: a, Edit: plantSpecials})
		}
		add("masked", op.Attention{Mask: dense(tensor.Bool, queries, keys), Bias: dense(f32, heads, queries, keys)})
		add("causal", op.Attention{Causal: op.CausalBottomRight})
		add("causal with a blind query", op.Attention{Causal: op.CausalTopLeft, Lookahead: -1})
	}
	return c
}

func plantSpecials(inputs map[op.Arg]oracle.Array) {
	for head := range len(specials) * len(plants) {
		p := plants[head/len(specials)]
		if a, ok := inputs[p.arg]; ok {
			rows, columns := a.Dims[1], a.Dims[2]
			a.Data[(head*rows+(p.row+rows)%rows)*columns+(p.column+columns)%columns] = specials[head%len(specials)]
		}
	}
	// The first query sees no key, the second only the last, and none sees key 5.
	mask := inputs[op.Mask]
	for i := range mask.Data {
		if keys := mask.Dims[1]; i < 2*keys || i%keys == 5 {
			mask.Data[i] = 0
		}
	}
	if len(mask.Data) > 0 {
		mask.Data[2*mask.Dims[1]-1] = 1
	}
}
