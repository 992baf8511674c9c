package exec

import (
	"slices"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/compiler/ir"
	"github.com/godnn/godnn/op"
)

// channelsLast returns the order of a tensor of N×C×space whose channels are innermost.
func channelsLast(rank int) []int {
	if rank < 3 {
		return nil
	}
	return ints.EndingWith(ints.Range(0, rank), 1)
}

// slidesWindow reports whether a node is fastest with the channels of its first input and result innermost.
func slidesWindow(n *ir.Node) bool {
	p, _ := n.Op.(ir.Primitive)
	switch p.Op.(type) {
	case op.Conv, op.Deconv, op.Pool:
		return true
	}
	return false
}

// preferOrders finds the values that should not be row-major, whatever the shapes: those around convolutions, and
// those that are transposed on their way to a reshape, which then moves nothing.
func preferOrders(nodes []*ir.Node) map[*ir.Value][]int {
	orders := map[*ir.Value][]int{}
	for _, n := range nodes {
		if out := n.Out[0]; slidesWindow(n) {
			orders[out] = channelsLast(out.Rank())
		} else if keepsAxes(n) {
			for _, v := range n.In {
				if order := orders[v]; len(order) == out.Rank() {
					orders[out] = order
				}
			}
		}
	}
	for _, n := range slices.Backward(nodes) {
		_, isReshape := n.Op.(ir.Reshape)
		switch {
		case slidesWindow(n):
			orders[n.In[0]] = channelsLast(n.In[0].Rank())
		case isReshape && n.Out[0].Rank() < n.In[0].Rank():
			source := n.In[0].Node
			if t, ok := source.Op.(ir.Transpose); ok && orders[source.In[0]] == nil && t.Axes[len(t.Axes)-1] == len(t.Axes)-1 {
				orders[source.In[0]] = t.Axes
			}
		}
	}
	return orders
}

// keepsAxes reports whether the axes of a node's result mean what those of its inputs do.
func keepsAxes(n *ir.Node) bool {
	switch o := n.Op.(type) {
	case ir.Map, ir.Concat, ir.Slice:
		return true
	case ir.Primitive:
		return !o.Multiplies()
	}
	return false
}

// orderOf chooses the layout of a node's first result.
func (pl *planner) orderOf(n *ir.Node, in []place) []int {
	dims := pl.dims(n.Out[0])
	p, _ := n.Op.(ir.Primitive)
	if order := pl.orders[n.Out[0]]; order != nil && (!p.Multiplies() || order[len(order)-1] == len(order)-1) {
		return order
	}
	_, isMap := n.Op.(ir.Map)
	leader := max(slices.Index(p.Args, op.Queries), 0)
	for i, source := range in {
		follows := i == leader && !isMap || isMap && ints.Product(source.dims) == ints.Product(dims)
		if !follows || len(source.dims) != len(dims) || source.isBroadcast() {
			continue
		}
		if p.Multiplies() {
			return ints.EndingWith(source.order(), len(dims)-1)
		}
		return source.order()
	}
	return nil
}

// suits reports whether a node that would choose an order may as well write to a given place.
func suits(n *ir.Node, home place, order []int) bool {
	switch n.Op.(type) {
	case ir.Map, ir.Iota:
		return true
	case ir.Primitive:
		if !home.fillsBytes() {
			return false // a kernel would overwrite the rest of its last byte
		}
		if order == nil {
			order = ints.Range(0, len(home.dims))
		}
		for _, axis := range slices.Backward(order) {
			if home.dims[axis] > 1 {
				return home.isInnermost(axis) && home.isDescribable()
			}
		}
		return home.isDescribable()
	}
	return home.isRowMajor() && home.dtype.Bits() >= 8
}

// findHomes works back from the outputs and the concatenations, through the views that can be undone.
func (pl *planner) findHomes(outputs []place) {
	offer := func(v *ir.Value, home place) {
		if _, taken := pl.homes[v]; !taken && home.blocked.IsZero() && home.buffer.hoisted == pl.isHoisted(v) {
			pl.homes[v] = home
		}
	}
	for i, out := range pl.graph.Outputs {
		offer(out.Value, outputs[i])
	}
	for _, n := range slices.Backward(pl.nodes) {
		out := n.Out[0]
		home, ok := pl.homes[out]
		switch o := n.Op.(type) {
		case ir.Concat:
			if order := pl.orders[out]; !ok || order != nil && !home.isInnermost(order[len(order)-1]) {
				home = pl.allocate(out.DType, pl.dims(out), order, pl.isHoisted(out))
				pl.homes[out] = home
			}
			start := 0
			for _, v := range n.In {
				offer(v, home.slice(o.Axis, start, pl.dims(v)[o.Axis], 1))
				start += pl.dims(v)[o.Axis]
			}
		case ir.Transpose:
			if ok {
				offer(n.In[0], home.transpose(ir.Inverse(o.Axes)))
			}
		case ir.Reshape:
			if dims := pl.dims(n.In[0]); ok && ints.Product(dims) == ints.Product(home.dims) {
				if before, ok := home.reshape(dims); ok {
					offer(n.In[0], before)
				}
			}
		}
	}
}

// needsChannelsLast reports whether a node's first input is worth copying first. The few channels of an image are not.
func needsChannelsLast(n *ir.Node, src place) bool {
	const fewChannels = 4
	p, _ := n.Op.(ir.Primitive)
	_, isPool := p.Op.(op.Pool)
	return slidesWindow(n) && !isPool && !src.isInnermost(1) && src.dims[1] > fewChannels
}
