package rewrite

import (
	"slices"

	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/internal/compiler/ir"
	"github.com/godnn/godnn/op"
)

// noAxis stands for an input that is the same for every index along an axis of the result.
const noAxis = -1

// inputAxes follows an axis of a node's one result to its inputs. It is ok if index i along that axis is computed from
// index i along theirs alone, or from index 0 where they broadcast, and in the same way for every i. It does not know
// reshapes.
func inputAxes(n *ir.Node, axis int) (axes []int, ok bool) {
	axes = broadcastAxes(n, axis)
	switch o := n.Op.(type) {
	case ir.Map, ir.Expand:
		return axes, true
	case ir.Transpose:
		return []int{o.Axes[axis]}, true
	case ir.Slice:
		return axes, axis != o.Axis
	case ir.Concat:
		return axes, axis != o.Axis
	case ir.Primitive:
		return axes, len(n.Out) == 1 && primitiveAxes(n, o, axis, axes)
	}
	return nil, false
}

// broadcastAxes returns the axis of each input that broadcasts to one of the result.
func broadcastAxes(n *ir.Node, axis int) []int {
	axes := make([]int, len(n.In))
	for i, v := range n.In {
		axes[i] = axis + v.Rank() - n.Out[0].Rank()
		if axes[i] < 0 || v.Dims[axes[i]] == one {
			axes[i] = noAxis
		}
	}
	return axes
}

// primitiveAxes corrects the axes that broadcasting would give to the operands of a primitive.
func primitiveAxes(n *ir.Node, p ir.Primitive, axis int, axes []int) bool {
	// An operand that is in neither list is unknown here, and stops the axis.
	var aligned, whole []op.Arg
	fromEnd := n.Out[0].Rank() - axis
	switch o := p.Op.(type) {
	case op.Eltwise, op.Binary, op.Reorder:
		aligned = []op.Arg{op.Src, op.Src.At(1)}
	case op.Softmax:
		if axis != o.Axis {
			aligned = []op.Arg{op.Src}
		}
	case op.Reduction:
		if !slices.Contains(o.Axes, axis) {
			aligned = []op.Arg{op.Src}
		}
	case op.LayerNorm:
		if fromEnd > o.Rank {
			aligned = []op.Arg{op.Src, op.Scale, op.Shift}
		}
	case op.MatMul:
		switch fromEnd {
		case 2:
			aligned, whole = []op.Arg{op.Src, op.Bias}, []op.Arg{op.Weights}
		case 1:
			aligned, whole = []op.Arg{op.Weights, op.Bias}, []op.Arg{op.Src}
		default:
			aligned = []op.Arg{op.Src, op.Weights, op.Bias}
		}
	case op.Attention:
		if fromEnd == 2 && o.Causal == op.NotCausal {
			aligned, whole = []op.Arg{op.Queries, op.Mask, op.Bias}, []op.Arg{op.Keys, op.Values, op.Lengths, op.Starts, op.Sinks}
		}
	}
	for i, arg := range p.Args {
		belongsTo := func(owner op.Arg) bool { return arg == owner || arg == owner.Scales() || arg == owner.ZeroPoints() }
		switch {
		case slices.ContainsFunc(whole, belongsTo):
			axes[i] = noAxis
		case !slices.ContainsFunc(aligned, belongsTo) && !belongsTo(op.Dst):
			return false
		case isQuantization(arg) && axes[i] != noAxis && n.In[i].Dims[axes[i]] != n.Out[0].Dims[axis]:
			return false // it serves groups of indices
		}
	}
	return true
}

// axisBefore returns the axis of dims, other than one of size 1, that has a number of elements after it.
func axisBefore(dims []dim.Dim, elements dim.Dim) (axis int, ok bool) {
	after := one
	for axis, d := range slices.Backward(dims) {
		if after == elements && d != one {
			return axis, true
		}
		after = after.Mul(d)
	}
	return 0, false
}

// withDim returns dims with another one at an axis.
func withDim(dims []dim.Dim, axis int, d dim.Dim) []dim.Dim {
	return slices.Replace(slices.Clone(dims), axis, axis+1, d)
}
