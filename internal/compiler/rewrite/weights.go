package rewrite

import (
	"math"
	"slices"

	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/internal/compiler/ir"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// foldPad lets a convolution do the padding with zeros that comes before it.
func foldPad(r *rewriter, n *ir.Node) *ir.Value {
	conv, ok := plain[op.Conv](n.Out[0])
	if !ok || conv.AutoPad != op.ExplicitPad {
		return nil
	}
	in, p := argsOf(n), n.Op.(ir.Primitive)
	padded := in[op.Src].Node
	pad, ok := padded.Op.(ir.Pad)
	if !ok || !isZero(padded.In[1]) || !slices.Equal(slices.Concat(pad.Begin[:2], pad.End[:2]), make([]dim.Dim, 4)) {
		return nil
	}
	if !isFinite(in[op.Weights]) { // a kernel may skip its padding, but zero times infinity is NaN
		return nil
	}
	begin, end := p.Padding(conv.Pad, conv.PadEnd)
	p.Pad, p.PadEnd = nil, nil
	for i := range begin {
		p.Pad, p.PadEnd = append(p.Pad, begin[i].Add(pad.Begin[2+i])), append(p.PadEnd, end[i].Add(pad.End[2+i]))
	}
	in[op.Src] = padded.In[0]
	return r.primitive(p, in, n.Out[0].Type)
}

// channelAxis returns the axis of v that the weights and the bias have a slice for, if it has constant ones of floats.
func channelAxis(v *ir.Value) (axis int, ok bool) {
	_, isConv := plain[op.Conv](v)
	_, isDeconv := plain[op.Deconv](v)
	_, isMatMul := plain[op.MatMul](v)
	switch {
	case isConv || isDeconv:
		axis = 1
	case isMatMul && isProjection(v):
		axis = v.Rank() - 1
	default:
		return 0, false
	}
	weights, bias := v.Node.Arg(op.Weights), v.Node.Arg(op.Bias)
	return axis, isFloat(v) && isFloat(weights) && weights.IsConstant() && (bias == nil || bias.IsConstant())
}

// foldAffine folds a product with a constant per channel, or a sum, into the weights and the bias before it.
func foldAffine(r *rewriter, n *ir.Node) *ir.Value {
	m, ok := n.Op.(ir.Map)
	if !ok || n.Stage == ir.Once || !slices.Contains([]expr.Op{expr.OpAdd, expr.OpSub, expr.OpMul, expr.OpDiv}, m.Program.Op()) {
		return nil
	}
	o, parts := m.Program.Op(), m.Program.Args()
	v, other := loaded(n, parts[0]), parts[1]
	if (v == nil || v.IsConstant()) && (o == expr.OpAdd || o == expr.OpMul) {
		v, other = loaded(n, parts[1]), parts[0]
	}
	if v == nil || !r.isPrivate(v) || !sameType(v, n.Out[0]) {
		return nil
	}
	axis, ok := channelAxis(v)
	if !ok {
		return nil
	}
	c := r.perChannel(n, other, axis)
	if c == nil || !isFoldable(c, o, v.Node.Arg(op.Weights).DType) {
		return nil
	}
	r.name = v.Node.Name
	f := expr.Arithmetic[o]
	in := argsOf(v.Node)
	if weights := in[op.Weights]; o == expr.OpMul || o == expr.OpDiv {
		dims := []dim.Dim{weights.Last()}
		if _, isMatMul := plain[op.MatMul](v); !isMatMul {
			outer := weights.Rank() - v.Rank() + 1
			dims = append(slices.Clone(weights.Dims[:outer]), ir.WithRank(nil, v.Rank()-1)...)
		}
		in[op.Weights] = r.arithmetic(m.Name, f, weights, r.reshape(c, dims...))
	} else if in[op.Bias] == nil {
		in[op.Bias] = r.scalar(tensor.F32, 0)
	}
	if in[op.Bias] != nil {
		in[op.Bias] = r.arithmetic(m.Name, f, r.convert(in[op.Bias], tensor.F32), c)
	}
	return r.primitive(v.Node.Op.(ir.Primitive), in, v.Type)
}

// isFoldable reports whether the weights and the bias can take in an operation with a constant. They and the product's
// result may be stored in f16, so nothing may be huge. A weight must not overflow or vanish either, which would turn
// infinities into NaN. Whatever stays in the map becomes the product's epilogue.
func isFoldable(c *ir.Value, o expr.Op, weights tensor.DType) bool {
	least, most := 0x1p-64, modest(tensor.F16)
	switch {
	case o == expr.OpAdd || o == expr.OpSub:
		least = 0
	case weights == tensor.F16:
		least, most = 0x1p-6, 1
	}
	elements := evaluate(c.Viewed(), mostChannels)
	return elements != nil && every(elements, func(x float64) bool {
		if x = math.Abs(x); o == expr.OpDiv {
			x = 1 / x
		}
		return least <= x && x <= most
	})
}

// perChannel returns a part of a map's program as a constant vector along an axis of the result, or nil.
func (r *rewriter) perChannel(n *ir.Node, part expr.Value, axis int) *ir.Value {
	out, c := n.Out[0], loaded(n, part)
	if part.Op() == expr.OpConst {
		c = r.scalar(tensor.F32, part.Float())
	}
	if c == nil || !c.IsConstant() {
		return nil
	}
	dims := ir.WithRank(c.Dims, out.Rank())
	if dim.Product(dims...) != dims[axis] {
		return nil
	}
	return r.expand(r.reshape(c, dims[axis]), out.Dims[axis])
}
