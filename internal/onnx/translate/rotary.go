package translate

import "github.com/godnn/godnn/graph/dim"

func rotaryEmbedding(n *node) value {
	x, cos, sin := n.inHeads(0, "num_heads"), n.input(1), n.input(2)
	if n.has(3) {
		cos, sin = n.gather(cos, n.input(3), 0), n.gather(sin, n.input(3), 0)
	}
	pairs := n.rotaryPairs(x)
	return n.asInput(n.rotate(x, n.ofWidth(cos, pairs), n.ofWidth(sin, pairs), n.flag("interleaved")))
}

// rotaryPairs returns the number of pairs of channels that turn in each head of x.
func (n *node) rotaryPairs(x value) dim.Dim {
	channels := n.intAttr("rotary_embedding_dim", 0)
	require(channels >= 0 && channels%2 == 0, "rotary_embedding_dim is %d, but must be even and not negative", channels)
	if channels == 0 {
		return size(x, 3).Div(dim.Of(2))
	}
	return dim.Of(channels / 2)
}

// ofWidth returns cosines or sines, which must have one column for each pair.
func (t *translator) ofWidth(table value, pairs dim.Dim) value {
	_, fixed := constants([]dim.Dim{size(table, -1), pairs})
	require(!fixed || size(table, -1) == pairs, "%v must have a column for each of the %v pairs that turn", table, pairs)
	return t.reshape(table, resized(table, table.Rank()-1, pairs)...)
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

func positionedRotary(n *node) value {
	x, positions, width := n.ranked(0, 3, 4), n.input(1), size(n.ranked(2, 2), 1)
	if x.Rank() == 3 && n.intAttr("num_heads", 0) == 0 && n.intAttr("rotary_embedding_dim", 0) == 0 {
		x = n.toHeads(x, n.static(size(x, 2).Div(width.Mul(dim.Of(2)))))
	} else {
		x = n.inHeads(0, "num_heads")
	}
	if positions.Rank() < 2 {
		positions = n.apply("add", n.reshape(positions), n.iota(size(x, 2), 1, 2))
	}
	pairs := n.rotaryPairs(x)
	lookUp := func(table value) value {
		// ONNX Runtime also takes a table as wide as a whole head needs, and reads it as if its rows were as short as those used.
		if rows := size(table, 0); size(table, 1) != pairs && n.static(n.differ(size(table, 1), size(x, 3).Div(dim.Of(2)))) == 0 {
			table = n.reshape(n.slice(n.flatten(table), 0, zero, rows.Mul(pairs), 1), rows, pairs)
		}
		return n.gather(n.ofWidth(table, pairs), positions, 0)
	}
	return n.asInput(n.rotate(x, lookUp(n.input(2)), lookUp(n.ranked(3, 2)), n.flag("interleaved")))
}
