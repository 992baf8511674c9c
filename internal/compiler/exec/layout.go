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

// canWriteTo reports whether a node that would choose an order may as well write to a given place.
func canWriteTo(n *ir.Node, destination place, order []int) bool {
	switch n.Op.(type) {
	case ir.Map, ir.Iota:
		return true
	case ir.Primitive:
		if destination.dtype.Bits() < 8 && !destination.ownsItsBytes() {
			return false // such a primitive writes whole bytes, with no gaps
		}
		if order == nil {
			order = ints.Range(0, len(destination.dims))
		}
		for _, axis := range slices.Backward(order) {
			if destination.dims[axis] > 1 {
				return destination.isInnermost(axis) && destination.isDescribable()
			}
		}
		return destination.isDescribable()
	}
	return destination.isRowMajor() && destination.dtype.Bits() >= 8
}

// findDestinations works back from the outputs, concatenations and updates, through the views that can be undone.
func (pl *planner) findDestinations(outputs []place) {
	overwritten := false // whether an update changes the place on offer, so that no other user may see a value there
	offer := func(v *ir.Value, destination place) {
		_, taken := pl.destinations[v]
		if taken || !destination.blocked.IsZero() || destination.buffer.hoisted != pl.isHoisted(v) || overwritten && pl.users[v] > 1 {
			return
		}
		pl.destinations[v] = destination
		if overwritten {
			pl.overwritten[v] = true
		}
	}
	for i, out := range pl.graph.Outputs {
		offer(out.Value, outputs[i])
	}
	for _, n := range slices.Backward(pl.nodes) {
		out := n.Out[0]
		destination, ok := pl.destinations[out]
		overwritten = pl.overwritten[out]
		switch o := n.Op.(type) {
		case ir.Update:
			if !ok {
				destination = pl.allocate(out.DType, pl.dims(out), nil, pl.isHoisted(out))
				pl.destinations[out] = destination
			}
			overwritten = true
			offer(n.In[0], destination)
		case ir.Concat:
			if order := pl.orders[out]; !ok || order != nil && !destination.isInnermost(order[len(order)-1]) {
				destination = pl.allocate(out.DType, pl.dims(out), order, pl.isHoisted(out))
				pl.destinations[out] = destination
			}
			start := 0
			for _, v := range n.In {
				offer(v, destination.slice(o.Axis, start, pl.dims(v)[o.Axis], 1))
				start += pl.dims(v)[o.Axis]
			}
		case ir.Transpose:
			if ok {
				offer(n.In[0], destination.transpose(ir.Inverse(o.Axes)))
			}
		case ir.Reshape:
			if dims := pl.dims(n.In[0]); ok && ints.Product(dims) == ints.Product(destination.dims) {
				if before, ok := destination.reshape(dims); ok {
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
