package translate

import (
	"github.com/godnn/godnn/graph"
	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// The inputs of GroupQueryAttention that follow the query, key and value.
const (
	gqaPastKey = iota + 3
	gqaPastValue
	gqaLastPositions
	gqaTotalLength
	gqaCos
	gqaSin
	gqaPositionIDs
	gqaBias
	gqaHeadSink
	gqaKeyScale
	gqaValueScale
	gqaQueryNorm
	gqaKeyNorm
	gqaQueryLengths
)

// chunk places the tokens of one call in their sequences. Its values are batch × 1.
type chunk struct {
	starts value   // the position of the first query
	ends   value   // the length of the sequence, without padding
	prompt dim.Dim // 1 if the chunk is known to begin every sequence, and otherwise 0
}

// groupQueryAttention keeps a cache in which each entry of the batch has a length of its own.
func groupQueryAttention(n *node) value {
	a := n.groupedOperands()
	n.normalizeHeads(&a)
	c := n.placeChunk(size(a.q, 2))
	positions := n.apply("add", c.starts, n.iota(size(a.q, 2), 1, 2))
	n.rotateChunk(&a, c, positions)

	causal, window := n.intAttr("causal", 1) == 1, n.intAttr("local_window_size", -1)
	require(causal || window == -1 && !n.has(gqaQueryLengths), "local_window_size and query_seqlens need causal=1")
	var presentKey, presentValue, keyPositions value
	if n.flag("sliding_window_cache") {
		presentKey, presentValue, keyPositions = n.slideCache(&a, c, window)
	} else {
		n.extendCache(&a, c)
		presentKey, presentValue, keyPositions = a.k, a.v, n.iota(size(a.k, 2), 3, 4)
		if n.has(gqaBias) {
			bias := n.ranked(gqaBias, 4)
			a.bias = n.padEnd(n.slice(bias, 3, zero, size(bias, 3).Min(size(a.k, 2)), 1), 3, size(a.k, 2), 0)
		}
	}
	// Each query sees up to a last key. Queries that are padding stop at the end of the sequence.
	last := n.apply("sub", c.ends, n.size(one))
	if causal {
		last = n.apply("min", positions, last)
	}
	a.addMask(n.translator, n.apply("le", keyPositions, n.unsqueeze(last, 1, 3)))
	if window >= 0 {
		a.addMask(n.translator, n.apply("lt", n.apply("sub", n.unsqueeze(positions, 1, 3), keyPositions), n.vector(window)))
	}
	return n.setOutputs(n.fromHeads(a.fused(n.translator)), presentKey, presentValue)
}

func (n *node) groupedOperands() attention {
	heads, groups := n.positive("num_heads"), n.positive("kv_num_heads")
	a := attention{scale: n.floatAttr("scale", 0), softCap: n.softCap()}
	if !n.has(1) && !n.has(2) {
		parts := n.parts(n.toHeads(n.input(0), heads+2*groups), 1, dim.List(heads, groups, groups)...)
		a.q, a.k, a.v = parts[0], parts[1], parts[2]
		return a
	}
	a.q = n.toHeads(n.input(0), heads)
	// There is a key for each query, or none at all in a layer that borrows the cache of another.
	fresh := func(i int) value {
		v, queries := n.toHeads(n.input(i), groups), size(a.q, 2)
		if size(v, 2) == queries {
			return v
		}
		length := queries.Mul(size(n.input(1), 1).Min(one))
		require(n.differ(size(v, 2), length) != one, "there must be a key for each query, or none, but input %d is %v", i, n.input(i))
		return n.reshape(v, resized(v, 2, length)...)
	}
	a.k, a.v = fresh(1), fresh(2)
	return a
}

func (n *node) normalizeHeads(a *attention) {
	require(n.has(gqaQueryNorm) == n.has(gqaKeyNorm), "q_norm_weight and k_norm_weight must be given together")
	normalize := func(v value, weights int, epsilonName string) value {
		epsilon := n.floatAttr(epsilonName, n.floatAttr("qk_norm_epsilon", 1e-6))
		if !n.has(weights) {
			return v
		}
		norm := op.LayerNorm{RMS: true, Epsilon: max(epsilon, leastEpsilon)}
		return n.op(norm, graph.Args{op.Src: v, op.Scale: n.ranked(weights, 1)})
	}
	a.q, a.k = normalize(a.q, gqaQueryNorm, "q_norm_epsilon"), normalize(a.k, gqaKeyNorm, "k_norm_epsilon")
}

func (n *node) placeChunk(length dim.Dim) chunk {
	column := func(i int) value { return n.along(n.cast(n.input(i), tensor.S64), 0, 2) }
	total := n.count(gqaTotalLength)
	c := chunk{ends: n.apply("add", column(gqaLastPositions), n.size(one))}
	if n.has(gqaQueryLengths) {
		c.starts = n.apply("sub", c.ends, n.atMost(column(gqaQueryLengths), length))
		return c
	}
	// A prompt starts at 0, and may be padded at its end. Later steps end where their sequences do.
	later := n.differ(length, total)
	c.starts = n.apply("mul", n.apply("max", n.apply("sub", c.ends, n.size(length)), n.size(zero)), n.size(later))
	c.prompt = one.Sub(later)
	return c
}

// atMost returns counts, with 0 for those below it. One above the limit fails the run, as an index out of range.
func (t *translator) atMost(counts value, limit dim.Dim) value {
	return t.gather(t.iota(limit.Add(one), 0, 1), t.apply("max", counts, t.size(zero)), 0)
}

func (n *node) rotateChunk(a *attention, c chunk, positions value) {
	cos, sin, ids, interleaved := n.optional(gqaCos), n.optional(gqaSin), n.optional(gqaPositionIDs), n.flag("rotary_interleaved")
	if !n.flag("do_rotary") {
		return
	}
	require(cos.Rank() == 2 && sin.Rank() == 2, "do_rotary needs cos_cache and sin_cache, of rank 2")
	length := size(a.q, 2)
	if ids.IsValid() {
		require(ids.Rank() == 2, "position_ids is %v, but must have rank 2", ids)
		// A prompt counts on from the first id.
		counted := n.apply("add", n.slice(n.flatten(ids), 0, zero, one, 1), n.iota(length, 1, 2))
		ids = n.where(n.cast(n.size(c.prompt), tensor.Bool), counted, n.slice(ids, 1, zero, length, 1))
	} else {
		ids = positions
	}
	if n.has(gqaQueryLengths) { // padding may lie beyond the tables
		ids = n.where(n.apply("lt", positions, c.ends), ids, n.size(zero))
	}
	cos, sin = n.gather(cos, ids, 0), n.gather(sin, ids, 0)
	a.q = n.rotate(a.q, cos, sin, interleaved)
	if keys := size(a.k, 2); keys != zero {
		a.k = n.rotate(a.k, n.slice(cos, 1, zero, keys, 1), n.slice(sin, 1, zero, keys, 1), interleaved)
	}
}

// written returns how many of the fresh keys enter the cache.
func (n *node) written(a *attention, c chunk) value {
	if n.has(gqaQueryLengths) {
		return n.apply("min", n.apply("sub", c.ends, c.starts), n.size(size(a.k, 2)))
	}
	return n.size(size(a.k, 2))
}

// extendCache appends the fresh keys and values to a cache that holds every position.
func (n *node) extendCache(a *attention, c chunk) {
	if !n.has(gqaPastKey) && !n.has(gqaPastValue) {
		return
	}
	keys, values, kept := n.ranked(gqaPastKey, 4), n.ranked(gqaPastValue, 4), c.starts
	if size(a.k, 2) != size(a.q, 2) { // a borrowed cache holds the chunk already
		kept = n.where(n.cast(n.size(size(a.k, 2)), tensor.Bool), kept, c.ends)
	}
	rows := n.iota(n.count(gqaTotalLength).Max(size(keys, 2)), 1, 2)
	kept, count := n.atMost(kept, size(keys, 2)), n.written(a, c)
	a.k, a.v = n.spliced(keys, a.k, kept, count, rows), n.spliced(values, a.v, kept, count, rows)
}

// slideCache is extendCache for a cache of fixed capacity that holds only the latest positions. A long chunk sees more
// keys than fit, so it returns the new cache apart from them, and their positions.
func (n *node) slideCache(a *attention, c chunk, window int) (keys, values, positions value) {
	keys, values = n.ranked(gqaPastKey, 4), n.ranked(gqaPastValue, 4)
	capacity, reach := size(keys, 2), dim.Of(window)
	require(window > 0 && n.less(capacity, reach) != one,
		"sliding_window_cache needs a local_window_size from 1 to the cache's %v positions, not %d", capacity, window)
	freshKeys, freshValues := n.reshape(a.k, resized(a.k, 2, size(a.q, 2))...), a.v
	// A full cache evicts all that the window has left behind, so positions leave it in blocks.
	// The slice has each run check that a dynamic capacity holds the window.
	block := n.apply("sub", n.size(capacity), n.slice(n.iota(capacity, 0, 1), 0, reach.Sub(one), one, 1))
	evicted := func(length value) value {
		excess := n.apply("max", n.apply("sub", length, n.vector(window)), n.size(zero))
		return n.apply("mul", n.apply("div_trunc", excess, block), block)
	}
	oldest := evicted(c.starts)
	kept, count := n.apply("sub", c.starts, oldest), n.written(a, c)
	splice := func(rows value) (keyRows, valueRows value) {
		return n.spliced(keys, freshKeys, kept, count, rows), n.spliced(values, freshValues, kept, count, rows)
	}
	seen := n.iota(capacity.Add(size(a.q, 2)), 1, 2)
	a.k, a.v = splice(seen)
	positions = n.unsqueeze(n.apply("add", seen, oldest), 1, 2)
	if n.has(gqaBias) {
		bias := n.ranked(gqaBias, 4)
		bias = n.expand(bias, resized(bias, 0, size(a.q, 0))...)
		columns := n.apply("min", positions, n.size(size(bias, 3).Sub(one)))
		a.bias = n.gatherElements(bias, n.expand(columns, resized(bias, 3, size(a.k, 2))...), 3)
	}
	keys, values = splice(n.apply("add", n.iota(capacity, 1, 2), n.apply("sub", evicted(c.ends), oldest)))
	return keys, values, positions
}

// spliced returns some rows of a sequence that has kept rows of past, then count rows of fresh, and then zeros.
// Each of kept, count and rows may differ between the entries of the batch, which is the first of their two axes.
func (t *translator) spliced(past, fresh, kept, count, rows value) value {
	pool := t.concat(2, past, fresh, t.expand(t.like(fresh, 0), resized(fresh, 2, one)...))
	later := t.apply("sub", rows, kept)
	later = t.apply("add", t.where(t.apply("lt", later, count), later, t.size(size(fresh, 2))), t.size(size(past, 2)))
	rows = t.unsqueeze(t.where(t.apply("lt", rows, kept), rows, later), 1)
	heads := t.reshape(t.iota(size(pool, 0).Mul(size(pool, 1)), 0, 1), size(pool, 0), size(pool, 1), one)
	return t.gather(t.matrix(pool, 3), t.apply("add", t.apply("mul", heads, t.size(size(pool, 2))), rows), 0)
}
