package translate

import (
	"cmp"
	"slices"

	"github.com/godnn/godnn/graph"
	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// transformerRules are the fused operators that ONNX Runtime's tools write.
var transformerRules = map[string]rule{
	microsoft + "Attention":                        projectedAttention,
	microsoft + "QAttention":                       quantizedAttention,
	microsoft + "MultiHeadAttention":               multiHeadAttention,
	microsoft + "GroupQueryAttention":              groupQueryAttention,
	microsoft + "RotaryEmbedding":                  positionedRotary,
	microsoft + "EmbedLayerNormalization":          embedLayerNorm,
	microsoft + "SkipLayerNormalization":           skipLayerNorm,
	microsoft + "SkipSimplifiedLayerNormalization": skipRMSNorm,
}

func skipLayerNorm(n *node) value {
	sum := n.apply("add", n.plus(n.input(0), n.optional(4)), n.input(1))
	y := n.op(op.LayerNorm{Epsilon: n.epsilon(1e-12)}, graph.Args{op.Src: sum, op.Scale: n.input(2), op.Shift: n.optional(3)})
	return n.give(y, value{}, value{}, sum)
}

func skipRMSNorm(n *node) value {
	sum := n.apply("add", n.plus(n.input(0), n.optional(3)), n.input(1))
	y := n.op(op.LayerNorm{RMS: true, Epsilon: n.epsilon(1e-12)}, graph.Args{op.Src: sum, op.Scale: n.input(2)})
	return n.give(y, value{}, value{}, sum)
}

func embedLayerNorm(n *node) value {
	tokens, positions := n.ranked(0, 2), n.optional(8)
	if !positions.IsValid() {
		positions = n.iota(size(tokens, 1), 1, 2)
	}
	sum := n.apply("add", n.gather(n.ranked(2, 2), tokens, 0), n.gather(n.ranked(3, 2), positions, 0))
	if n.has(1) {
		sum = n.apply("add", sum, n.gather(n.ranked(4, 2), n.input(1), 0))
	}
	y := n.op(op.LayerNorm{Epsilon: n.epsilon(1e-12)}, graph.Args{op.Src: sum, op.Scale: n.input(5), op.Shift: n.input(6)})
	lengths := n.expand(n.size(zero), size(tokens, 0))
	if n.has(7) {
		lengths = n.squeeze(n.reduce(op.ReduceSum, n.ranked(7, 2), 1), 1)
	}
	return n.give(y, n.cast(lengths, tensor.S32), sum)
}

func projectedAttention(n *node) value {
	x := n.ranked(0, 3)
	qkv := n.product(graph.Args{op.Src: x, op.Weights: n.ranked(1, 2), op.Bias: n.optional(2)}, x.DType())
	return n.selfAttention(qkv, n.optional(3), n.optional(4), n.optional(5))
}

func quantizedAttention(n *node) value {
	args := graph.Args{op.Bias: n.input(2)}
	n.quantizedRows(args, n.ranked(0, 3), n.input(3), n.optional(6))
	n.quantizedColumns(args, n.ranked(1, 2), n.input(4), n.optional(7))
	return n.selfAttention(n.product(args, n.input(2).DType()), n.optional(5), n.optional(8), value{})
}

// selfAttention attends within queries, keys and values that lie side by side. Past holds both keys and values.
func (n *node) selfAttention(qkv, mask, past, bias value) value {
	widths := dim.List(n.intsAttr("qkv_hidden_sizes")...)
	if len(widths) != 3 {
		widths = slices.Repeat([]dim.Dim{size(qkv, 2).Div(dim.Of(3))}, 3)
	}
	parts, heads := n.splitAll(qkv, 2, widths), n.positive("num_heads")
	a := attention{q: n.toHeads(parts[0], heads), k: n.toHeads(parts[1], heads), v: n.toHeads(parts[2], heads), bias: bias}
	if past.IsValid() {
		require(past.Rank() == 5, "the past must have rank 5, but is %v", past)
		a.remember(n.translator, n.at(past, 0, zero), n.at(past, 0, one))
	}
	y := n.attendPadded(a, mask)
	if !n.wants(1) {
		return y
	}
	return n.give(y, n.concat(0, n.unsqueeze(a.k, 0), n.unsqueeze(a.v, 0)))
}

// attendPadded attends with an optional mask of padding, which lowers scores by a finite amount.
func (n *node) attendPadded(a attention, mask value) value {
	a.causal, a.scale = n.flag("unidirectional"), n.floatAttr("scale", 0)
	if mask.IsValid() {
		penalty := n.like(a.q, float64(n.floatAttr("mask_filter_value", -10000)))
		a.bias = n.plus(n.where(n.unpadded(mask, size(a.q, 0), size(a.k, 2)), n.like(a.q, 0), penalty), a.bias)
	}
	return n.fromHeads(a.fused(n.translator))
}

const unusualPadding = "a mask whose rank is not 1, 2 or 3"

// unpadded reads a mask of padding: flags for each key, or for each query and key; or the end of each sequence, and
// perhaps then the start of each.
func (n *node) unpadded(mask value, batch, keys dim.Dim) value {
	switch mask.Rank() {
	case 1:
		seen := n.within(keys, n.slice(mask, 0, zero, batch, 1))
		if n.static(n.differ(size(mask, 0), batch)) == 0 {
			return seen
		}
		starts := n.slice(n.reshape(mask, batch.Add(batch)), 0, batch, batch, 1)
		return n.apply("and", seen, n.apply("not", n.within(keys, starts)))
	case 2:
		mask = n.unsqueeze(mask, 1, 2)
	case 3:
		mask = n.unsqueeze(mask, 1)
	default:
		unsupported(unusualPadding)
	}
	return n.apply("gt", mask, n.like(mask, 0))
}

func multiHeadAttention(n *node) value {
	heads, qkv := n.positive("num_heads"), []value{n.ranked(0, 3, 5), n.optional(1), n.optional(2)}
	// A tensor of rank 5 packs the rest, as batch × length × heads × parts × channels.
	if first := slices.IndexFunc(qkv, func(v value) bool { return v.Rank() == 5 }); first >= 0 {
		for i, packed := first, qkv[first]; i < len(qkv); i++ {
			qkv[i] = n.fromHeads(n.moveAxis(n.at(packed, 3, dim.Of(i-first)), 2, 1))
		}
	}
	start := zero
	for i, v := range qkv {
		if v.Rank() == 4 && i > 0 {
			continue
		}
		require(v.Rank() == 3, "input %d must have rank 3", i)
		if n.has(3) {
			v, start = n.apply("add", v, n.slice(n.ranked(3, 1), 0, start, size(v, 2), 1)), start.Add(size(v, 2))
		}
		qkv[i] = n.toHeads(v, heads)
	}
	a := attention{q: qkv[0], k: qkv[1], v: qkv[2], bias: n.optional(5)}
	a.remember(n.translator, n.optional(6), n.optional(7))
	return n.give(n.attendPadded(a, n.optional(4)), a.k, a.v)
}

func positionedRotary(n *node) value {
	x, positions, cos := n.ranked(0, 3, 4), n.input(1), n.ranked(2, 2)
	heads := x
	if x.Rank() == 3 {
		heads = n.toHeads(x, cmp.Or(n.intAttr("num_heads", 0), n.static(size(x, 2).Div(size(cos, 1).Mul(dim.Of(2))))))
	}
	if positions.Rank() < 2 {
		positions = n.apply("add", n.reshape(positions), n.iota(size(heads, 2), 1, 2))
	}
	y := n.rotate(heads, n.gather(cos, positions, 0), n.gather(n.ranked(3, 2), positions, 0), n.flag("interleaved"))
	if x.Rank() == 3 {
		return n.fromHeads(y)
	}
	return y
}

// groupQueryAttention keeps a cache in which each entry of the batch has a length of its own.
func groupQueryAttention(n *node) value {
	a := n.groupedOperands()
	length, total := size(a.q, 2), n.count(6)
	ends := n.apply("add", n.along(n.cast(n.input(5), tensor.S64), 0, 2), n.size(one))
	// A prompt starts at 0, and may be padded at its end. Later steps end where their sequences do.
	starts := n.apply("mul", n.apply("max", n.apply("sub", ends, n.size(length)), n.size(zero)), n.size(n.differ(length, total)))
	positions := n.apply("add", starts, n.iota(length, 1, 2))
	if n.flag("do_rotary") {
		at := cmp.Or(n.optional(9), positions)
		cos, sin := n.gather(n.ranked(7, 2), at, 0), n.gather(n.ranked(8, 2), at, 0)
		a.q, a.k = n.rotate(a.q, cos, sin, n.flag("rotary_interleaved")), n.rotate(a.k, cos, sin, n.flag("rotary_interleaved"))
	}
	if n.has(3) {
		total = total.Max(size(n.ranked(3, 4), 2))
		a.k, a.v = n.appendAt(n.input(3), a.k, starts, total), n.appendAt(n.ranked(4, 4), a.v, starts, total)
	}
	behind := n.apply("sub", n.unsqueeze(positions, 1, 3), n.iota(size(a.k, 2), 3, 4))
	a.hide(n.translator, n.apply("ge", behind, n.size(zero)))
	if window := n.intAttr("local_window_size", -1); window > 0 {
		a.hide(n.translator, n.apply("lt", behind, n.size(dim.Of(window))))
	}
	if n.has(10) {
		a.bias = n.padEnd(n.ranked(10, 4), 3, size(a.k, 2), 0)
	}
	return n.give(n.fromHeads(a.fused(n.translator)), a.k, a.v)
}

func (n *node) groupedOperands() attention {
	heads, groups := n.positive("num_heads"), n.positive("kv_num_heads")
	a := attention{scale: n.floatAttr("scale", 0), softCap: n.floatAttr("softcap", 0)}
	if n.has(1) {
		a.q, a.k, a.v = n.toHeads(n.input(0), heads), n.toHeads(n.input(1), groups), n.toHeads(n.input(2), groups)
		return a
	}
	parts := n.parts(n.toHeads(n.input(0), heads+2*groups), 1, dim.List(heads, groups, groups)...)
	a.q, a.k, a.v = parts[0], parts[1], parts[2]
	return a
}

// appendAt returns a cache of the given length, in which each entry has its past up to its start, then what is
// fresh, and then zeros.
func (t *translator) appendAt(past, fresh, starts value, length dim.Dim) value {
	old, count := size(past, 2), size(fresh, 2)
	pool := t.concat(2, past, fresh, t.expand(t.like(fresh, 0), resized(fresh, 2, one)...))
	place, start := t.iota(length, 2, 3), t.along(starts, 0, 3)
	later := t.apply("add", t.apply("min", t.apply("sub", place, start), t.size(count)), t.size(old))
	heads := t.reshape(t.iota(size(pool, 0).Mul(size(pool, 1)), 0, 1), size(pool, 0), size(pool, 1), one)
	rows := t.apply("add", t.apply("mul", heads, t.size(size(pool, 2))), t.where(t.apply("lt", place, start), place, later))
	return t.gather(t.matrix(pool, 3), rows, 0)
}
