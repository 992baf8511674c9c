package translate

import (
	"math"

	"github.com/godnn/godnn/graph"
	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

var attentionRules = map[string]rule{"Attention": attentionRule, "RotaryEmbedding": rotaryEmbedding}

// attention is what every attention operator comes down to.
type attention struct {
	q, k, v        value // batch × heads × length × channels
	bias           value // optional, added to the scores
	seen           value // optional bools
	causal         bool
	past           dim.Dim // the keys that come before the first query
	scale, softCap float32
}

// toHeads splits the channels of batch × length × channels.
func (t *translator) toHeads(v value, heads int) value {
	require(v.Rank() == 3, "%v must have rank 3", v)
	count := dim.Of(heads)
	return t.moveAxis(t.reshape(v, size(v, 0), size(v, 1), count, size(v, 2).Div(count)), 2, 1)
}

func (t *translator) fromHeads(v value) value {
	return t.reshape(t.moveAxis(v, 1, 2), size(v, 0), size(v, 2), size(v, 1).Mul(size(v, 3)))
}

// remember puts the keys and values of earlier steps, if there are any, before the new ones.
func (a *attention) remember(t *translator, keys, values value) {
	if keys.IsValid() {
		require(keys.Rank() == 4 && values.Rank() == 4, "past keys and values must both have rank 4")
		a.past, a.k, a.v = size(keys, 2), t.concat(2, keys, a.k), t.concat(2, values, a.v)
	}
}

// hide keeps each query from the keys for which seen is false.
func (a *attention) hide(t *translator, seen value) {
	if a.seen.IsValid() {
		seen = t.apply("and", a.seen, seen)
	}
	a.seen = seen
}

// hideFuture makes causality part of the mask.
func (a *attention) hideFuture(t *translator) {
	if a.causal {
		a.hide(t, t.apply("le", t.diagonals(size(a.q, 2), size(a.k, 2)), t.size(a.past)))
		a.causal = false
	}
}

// masked returns scores with -Inf for the keys that are hidden.
func (a *attention) masked(t *translator, scores value) value {
	if !a.seen.IsValid() {
		return scores
	}
	return t.where(a.seen, scores, t.like(scores, math.Inf(-1)))
}

// fused runs the attention as one operation, which adds the bias after any cap.
func (a attention) fused(t *translator) value {
	fused := op.Attention{Scale: a.scale, SoftCap: a.softCap}
	switch {
	case a.causal && a.past == zero:
		fused.Causal = op.CausalTopLeft
	case a.causal && a.past.Add(size(a.q, 2)) == size(a.k, 2):
		fused.Causal = op.CausalBottomRight
	default:
		a.hideFuture(t)
	}
	mask := a.seen
	if a.bias.IsValid() {
		mask = a.masked(t, a.bias)
	}
	return t.op(fused, graph.Args{op.Queries: a.q, op.Keys: a.k, op.Values: a.v, op.Mask: mask})
}

// stepwise runs the attention with its scores in memory, and returns those too: as they are at first, with the bias
// and the mask, after the cap, and after the softmax.
func (a attention) stepwise(t *translator) (value, [4]value) {
	a.hideFuture(t)
	perQueryHead := func(v value) value {
		wide := t.unsqueeze(v, 2)
		return t.reshape(t.expand(wide, resized(wide, 2, size(a.q, 1).Div(size(v, 1)))...), resized(v, 1, size(a.q, 1))...)
	}
	scale := float64(a.scale)
	if scale == 0 {
		scale = 1 / math.Sqrt(float64(t.static(size(a.q, 3))))
	}
	raw := t.scaled(t.matmul(a.q, t.flip(perQueryHead(a.k))), scale)
	biased := t.plus(raw, a.bias)
	capped := biased
	if limit := float64(a.softCap); limit != 0 {
		capped = t.scaled(t.apply("tanh", t.scaled(biased, 1/limit)), limit)
	}
	capped = a.masked(t, capped)
	weights := t.op(op.Softmax{Axis: -1, InfAsZero: true}, graph.Args{op.Src: capped})
	return t.matmul(t.cast(weights, a.v.DType()), perQueryHead(a.v)), [4]value{raw, a.masked(t, biased), capped, weights}
}

func attentionRule(n *node) value {
	flat := n.ranked(0, 3, 4).Rank() == 3
	heads := func(i int, count string) value {
		if flat {
			return n.toHeads(n.input(i), n.positive(count))
		}
		return n.ranked(i, 4)
	}
	a := attention{
		q: heads(0, "q_num_heads"), k: heads(1, "kv_num_heads"), v: heads(2, "kv_num_heads"),
		causal: n.flag("is_causal"), scale: n.floatAttr("scale", 0), softCap: max(n.floatAttr("softcap", 0), 0),
	}
	a.remember(n.translator, n.optional(4), n.optional(5))
	n.attentionMasks(&a)
	var y, scores value
	if n.wants(3) || a.softCap != 0 && a.bias.IsValid() {
		var steps [4]value
		y, steps = a.stepwise(n.translator)
		scores = steps[checkAxis(n.intAttr("qk_matmul_output_mode", 0), len(steps))]
	} else {
		y = a.fused(n.translator)
	}
	if flat {
		y = n.fromHeads(y)
	}
	return n.give(y, a.k, a.v, scores)
}

func (n *node) attentionMasks(a *attention) {
	keys := size(a.k, 2)
	if n.has(3) {
		mask, hidden := n.atLeast(3, 1), math.Inf(-1)
		if mask.DType() == tensor.Bool {
			hidden = 0
		}
		if n.Opset >= 24 && size(mask, -1) != one {
			mask = n.padEnd(mask, mask.Rank()-1, keys, hidden)
		}
		if mask.DType() == tensor.Bool {
			a.seen = mask
		} else {
			a.bias = n.cast(mask, a.q.DType())
		}
	}
	if n.has(6) {
		a.hide(n.translator, n.within(keys, n.input(6)))
	}
}

// within tells for each entry of the batch which keys come before its end.
func (t *translator) within(keys dim.Dim, ends value) value {
	return t.apply("lt", t.iota(keys, 3, 4), t.along(t.cast(ends, tensor.S64), 0, 4))
}

func rotaryEmbedding(n *node) value {
	x, cos, sin := n.ranked(0, 3, 4), n.input(1), n.input(2)
	if n.has(3) {
		cos, sin = n.gather(cos, n.input(3), 0), n.gather(sin, n.input(3), 0)
	}
	if x.Rank() == 4 {
		return n.rotate(x, cos, sin, n.flag("interleaved"))
	}
	return n.fromHeads(n.rotate(n.toHeads(x, n.positive("num_heads")), cos, sin, n.flag("interleaved")))
}

// rotate turns pairs of the leading channels of each head. The cosines and sines are batch × length × pairs.
func (t *translator) rotate(x, cos, sin value, interleaved bool) value {
	require(cos.Rank() == 3 && sin.Rank() == 3, "cosines %v and sines %v must be batch × length × pairs", cos, sin)
	pairs, two := size(cos, 2), dim.Of(2)
	turned := t.slice(x, 3, zero, pairs.Mul(two), 1)
	pairAxis, tail := 3, []dim.Dim{two, pairs}
	if interleaved {
		pairAxis, tail = 4, []dim.Dim{pairs, two}
	}
	paired := t.reshape(turned, append(x.Dims()[:3], tail...)...)
	partners := t.slice(paired, pairAxis, one, two, -1)
	signs := t.along(t.cast(t.vector(-1, 1), sin.DType()), pairAxis, 5)
	cos, sin = t.unsqueeze(cos, 1, pairAxis), t.apply("mul", t.unsqueeze(sin, 1, pairAxis), signs)
	turned = t.reshape(t.apply("add", t.apply("mul", paired, cos), t.apply("mul", partners, sin)), turned.Dims()...)
	if rest := size(x, 3).Sub(size(turned, 3)); rest != zero {
		return t.concat(3, turned, t.slice(x, 3, size(turned, 3), rest, 1))
	}
	return turned
}
