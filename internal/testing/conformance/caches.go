package conformance

import (
	"fmt"
	"math"
	"strings"

	"github.com/godnn/godnn/internal/reference/oracle"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// CachedAttentions returns attentions with lengths, starts, windows and sinks, most of them in a usual type.
func CachedAttentions(usual tensor.DType) []Case {
	var c collection
	const batch, heads, capacity, depth = 4, 4, 152, 8
	lengths, starts := dense(tensor.S32, batch), dense(tensor.S64, batch)
	for _, queries := range []int{1, 67} {
		add := func(name string, t tensor.DType, a op.Attention) {
			a.Queries, a.Keys, a.Values = dense(t, batch, heads, queries, depth), dense(t, batch, 2, capacity, depth),
				dense(t, batch, 2, capacity, depth)
			if strings.HasPrefix(name, "transposed") {
				a.Keys, a.Values = tagged(t, "abdc", a.Keys.Dims()...), tagged(t, "abdc", a.Values.Dims()...)
			}
			c.addCase(Case{Name: fmt.Sprintf("cache/%d queries/%s", queries, name), Op: a, Edit: useCaches})
		}
		add("lengths", usual, op.Attention{Lengths: lengths, Mask: dense(f32, queries, capacity), Guard: op.GuardNone})
		add("last queries", f16, op.Attention{Lengths: lengths, Causal: op.CausalBottomRight, Sinks: dense(f16, heads)})
		add("window", usual, op.Attention{Causal: op.CausalBottomRight, Window: 70, Lookahead: 2})
		add("transposed", usual, op.Attention{Lengths: lengths, Causal: op.CausalBottomRight})
		add("transposed and full", usual, op.Attention{Causal: op.CausalBottomRight})
		add("transposed window", usual, op.Attention{Lengths: lengths, Causal: op.CausalBottomRight, Window: 6})
		for _, t := range []tensor.DType{usual, f64} {
			add("everything in "+t.String(), t, op.Attention{
				Lengths: lengths, Starts: starts, Causal: op.CausalTopLeft, Window: 9, Sinks: dense(t, batch, heads),
			})
		}
	}
	return c
}

// useCaches sets lengths and starts, some out of range. It puts NaN beyond the lengths, in values that only some queries
// see, and in some sinks.
func useCaches(inputs map[op.Arg]oracle.Array) {
	copy(inputs[op.Lengths].Data, []float64{37, -5, 1 << 30, 131})
	copy(inputs[op.Starts].Data, []float64{30, -1 << 40, 1 << 40, 100})
	for _, a := range []oracle.Array{inputs[op.Keys], inputs[op.Values]} {
		capacity, depth := a.Dims[2], a.Dims[3]
		for entry, length := range inputs[op.Lengths].Data {
			head := len(a.Data) / a.Dims[0]
			for i := range head {
				if float64(i/depth%capacity) >= length {
					a.Data[entry*head+i] = math.NaN()
				}
			}
		}
	}
	if values := inputs[op.Values]; len(inputs[op.Lengths].Data) == 0 {
		values.Data[101*values.Dims[3]] = math.NaN()
	}
	if _, slides := inputs[op.Starts]; slides {
		values := inputs[op.Values]
		values.Data[21*values.Dims[3]], values.Data[24*values.Dims[3]+1] = math.NaN(), math.Inf(1)
		copy(inputs[op.Sinks].Data[len(inputs[op.Sinks].Data)-len(specials):], specials)
	}
}
