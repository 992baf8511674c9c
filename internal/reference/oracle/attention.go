package oracle

import (
	"math"
	"slices"

	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

func (c *calculation) attention(o op.Attention) *node {
	queries, rank := c.in[op.Queries], o.Queries.Rank()
	shared := func(n *node) *node { return n.stretch(slices.Concat(queries.Dims[:rank-2], n.Dims[rank-2:])) }
	scores := dots(queries, shared(c.in[op.Keys])).mul(scalar(float64(o.Scale)))
	if limit := scalar(float64(o.SoftCap)); o.SoftCap != 0 {
		scores = scores.div(limit).call("tanh").mul(limit)
	}
	if o.Mask.DType() == tensor.Bool {
		scores = scores.call("select", scalar(float64(o.Fill)), c.in[op.Mask])
	} else {
		scores = scores.plus(c.in[op.Mask])
	}
	scores = scores.plus(c.in[op.Bias])
	weigh := func(scores *node) *node {
		weights := softmax(scores, rank-1, false, o.Guard != op.GuardNone)
		if o.Guard == op.GuardAll {
			return zeroed(weights, func(i int) bool { return math.IsNaN(weights.Data[i]) })
		}
		return weights
	}
	c.valueType, c.scale = tensor.F64, RMS(c.in[op.Values].Data)
	if o.Causal == op.NotCausal {
		return matMul(weigh(scores), shared(c.in[op.Values]))
	}
	rows, keys, ahead := o.Queries.Dim(-2), o.Keys.Dim(-2), o.Lookahead
	if o.Causal == op.CausalBottomRight {
		ahead += keys - rows
	}
	visible := func(row int) int { return min(max(row+ahead+1, 0), keys) }
	seen := Zeros(rows, keys)
	for i := range seen.Data {
		seen.Data[i] = truth(i%keys < visible(i/keys))
	}
	weights := weigh(scores.call("select", scalar(math.Inf(-1)), constant(seen)))
	return partialProduct(weights, shared(c.in[op.Values]), visible)
}

// zeroed drops some elements, through which no gradient then passes, not even a NaN.
func zeroed(n *node, drops func(i int) bool) *node {
	places := make([]int, len(n.Data))
	for i := range places {
		if places[i] = i; drops(i) {
			places[i] = -1
		}
	}
	return n.take(n.Dims, places)
}

// partialProduct is matMul of operands with the same batch, where only the first few terms of each row of a meet b. The
// others, which are zeros unless the whole row is NaN, meet ones.
func partialProduct(a, b *node, terms func(row int) int) *node {
	last := len(a.Dims) - 1
	m, k, n := a.Dims[last-1], a.Dims[last], b.Dims[last]
	c := matMul(zeroed(a, func(i int) bool { return i%k >= terms(i/k%m) }), b)
	for i, x := range c.Data {
		row, column := i/n, i%n
		if !math.IsNaN(x) && terms(row%m) > 0 {
			continue
		}
		c.Data[i] = 0
		for j, weight := range a.Data[row*k:][:k] {
			c.Data[i] += weight * choose(j < terms(row%m), b.Data[(row/m*k+j)*n+column], 1)
		}
	}
	return c
}
