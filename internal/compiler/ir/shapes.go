package ir

import (
	"maps"
	"slices"

	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// computedDims returns, by axis, the dims of a result that are not mere copies of an input's.
func (p Primitive) computedDims(in []*Value) map[int]dim.Dim {
	n := &Node{Op: p, In: in}
	src, weights := n.Arg(op.Src), n.Arg(op.Weights)
	var dims []dim.Dim
	switch o := p.Op.(type) {
	case op.Conv:
		dims = p.convDims(o, src, weights, false)
	case op.Deconv:
		dims = p.convDims(op.Conv(o), src, weights, true)
	case op.Pool:
		c := op.Conv{Stride: o.Stride, Dilation: o.Dilation, Pad: o.Pad, PadEnd: o.PadEnd, AutoPad: o.AutoPad}
		dims = p.windowDims(c, src, dim.List(o.Kernel...), false, o.Ceil)
	case op.MatMul:
		dims = Broadcast(src.Dims[:src.Rank()-2], weights.Dims[:weights.Rank()-2])
	case op.Binary, op.Sum:
		for i := 0; n.Arg(op.Src.At(i)) != nil; i++ {
			dims = Broadcast(dims, n.Arg(op.Src.At(i)).Dims)
		}
	case op.RNN:
		return workspaceDim(o, n)
	case op.Concat:
		total := dim.Of(0)
		for i := 0; n.Arg(op.Src.At(i)) != nil; i++ {
			total = total.Add(n.Arg(op.Src.At(i)).Dims[o.Axis])
		}
		return map[int]dim.Dim{o.Axis: total}
	}
	return maps.Collect(slices.All(dims))
}

// workspaceDim scales the workspace of one sequence of no steps, which holds just the first state.
func workspaceDim(o op.RNN, n *Node) map[int]dim.Dim {
	var symbols symbolTable
	src := n.Arg(op.Src)
	sample := op.RNN{Algorithm: o.Algorithm, Direction: o.Direction, Workspace: tensor.Any(tensor.F32)}
	resolved, err := op.Resolve(op.Rebind(sample, func(operand op.Operand) tensor.Desc {
		switch v := n.Arg(operand.Arg); {
		case operand.Arg == op.Src:
			return symbols.desc(Type{src.DType, []dim.Dim{dim.Of(0), dim.Of(1), src.Last()}})
		case v != nil && slices.Contains([]op.Arg{op.Weights, op.StateWeights, op.ProjectionWeights}, operand.Arg):
			return symbols.desc(v.Type)
		}
		return operand.Desc
	}))
	if err != nil || resolved.(op.RNN).Workspace.Dim(2) < 0 {
		return nil
	}
	return map[int]dim.Dim{2: dim.Product(dim.Of(resolved.(op.RNN).Workspace.Dim(2)), src.Dims[0].Add(dim.Of(1)), src.Dims[1])}
}

func (p Primitive) convDims(c op.Conv, src, weights *Value, transposed bool) []dim.Dim {
	space := weights.Rank() - src.Rank() + 2
	dims := p.windowDims(c, src, weights.Dims[space:], transposed, false)
	dims[1] = dim.Product(weights.Dims[:space-1]...)
	return dims
}

func (p Primitive) windowDims(c op.Conv, src *Value, kernel []dim.Dim, transposed, ceil bool) []dim.Dim {
	one, dims := dim.Of(1), slices.Clone(src.Dims)
	begin, end := p.Padding(c.Pad, c.PadEnd)
	for i, n := range src.Dims[2:] {
		stride := dim.Of(c.Stride[i])
		divideUp := func(d dim.Dim) dim.Dim { return d.Add(stride).Sub(one).Div(stride) }
		spare := begin[i].Add(end[i]).Sub(kernel[i].Sub(one).Mul(dim.Of(c.Dilation[i]))).Sub(one)
		switch {
		case transposed && c.AutoPad != op.ExplicitPad:
			dims[2+i] = n.Mul(stride)
		case transposed:
			dims[2+i] = n.Sub(one).Mul(stride).Sub(spare)
		case c.AutoPad != op.ExplicitPad:
			dims[2+i] = divideUp(n)
		case ceil:
			dims[2+i] = divideUp(n.Add(spare)).Add(one).Min(divideUp(n.Add(begin[i])))
		default:
			dims[2+i] = n.Add(spare).Div(stride).Add(one)
		}
	}
	return dims
}

// Padding returns the symbolic padding if there is any, and otherwise the operation's own, which is given.
func (p Primitive) Padding(pad, padEnd []int) (begin, end []dim.Dim) {
	if p.Pad != nil {
		return p.Pad, p.PadEnd
	}
	return dim.List(pad...), dim.List(padEnd...)
}
