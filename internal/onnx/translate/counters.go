package translate

import (
	"slices"

	"github.com/godnn/godnn/graph/dim"
)

// PyTorch exports x[:, :n] = y as a ScatterND whose indices are made of ranges. Where those cover all of x, as in the
// masks of transformers, the result is y. To see that, the translator follows ranges through views.

// counter describes a value whose element i, in row-major order, is i/stride % length.
type counter struct{ length, stride dim.Dim }

func counterAlong(v value, axis int) counter {
	return counter{size(v, axis), dim.Product(v.Dims()[axis+1:]...)}
}

// countsAlong reports whether each element of v is known to be its index along an axis.
func (t *translator) countsAlong(v value, axis int) bool {
	c, ok := t.counters[v]
	return ok && (c == counterAlong(v, axis) || c.length == one && size(v, axis) == one)
}

// keepCounting notes that a view counts as its source does, and returns it. It is an expansion or a prefix.
func (t *translator) keepCounting(view, source value) value {
	if _, ok := t.counters[source]; !ok {
		return view
	}
	for axis, d := range source.Dims() {
		// An axis that may be 1 counts no more if it is expanded.
		at := axis + view.Rank() - source.Rank()
		if t.countsAlong(source, axis) && size(view, at).AtMost(d) {
			t.counters[view] = counterAlong(view, at)
		}
	}
	return view
}

// noteGrid notes whether the join of some parts along the last axis holds the coordinates of each of its rows.
func (t *translator) noteGrid(joined value, parts []value) value {
	if joined.Rank() != len(parts)+1 || size(joined, -1) != dim.Of(len(parts)) {
		return joined
	}
	for axis, part := range parts {
		if !t.countsAlong(part, axis) || !slices.Equal(part.Dims(), resized(joined, len(parts), one)) {
			return joined
		}
	}
	t.grids[joined] = true
	return joined
}

// overwritesAll reports whether a ScatterND writes each element of the updates to the same place in x, and so all of x.
func (t *translator) overwritesAll(x, indices, updates value) bool {
	depth := indices.Rank() - 1
	return t.grids[indices] && depth <= x.Rank() && slices.Equal(indices.Dims()[:depth], x.Dims()[:depth]) &&
		slices.Equal(updates.Dims(), x.Dims())
}
