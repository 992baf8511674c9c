package rewrite

import (
	"cmp"
	"slices"

	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/internal/expr"
	"github.com/godnn/godnn/internal/funcs"
	"github.com/godnn/godnn/internal/ir"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// withoutNaNGuard returns x if v is x with zeros for its NaNs, which is how PyTorch writes that a query that sees no
// key gives zeros. Otherwise it returns v.
func withoutNaNGuard(v *ir.Value) *ir.Value {
	program, ok := programOf(v, expr.OpSelect)
	if !ok || !program.Args()[1].Is(0) {
		return v
	}
	condition, x := loaded(v.Node, program.Args()[0]), loaded(v.Node, program.Args()[2])
	if condition == nil || x == nil || !sameType(x, v) || !slices.Equal(condition.Node.In, []*ir.Value{x}) {
		return v
	}
	isNaN, _ := funcs.Call{Name: "isnan"}.Apply(ir.Elements(x)...)
	if m, ok := condition.Node.Op.(ir.Map); !ok || m.Program != isNaN {
		return v
	}
	return x
}

// scores is scale * product + mask. The mask may be nil.
type scores struct {
	product *ir.Node
	scale   float64
	mask    *ir.Value
}

// findScores looks behind a few scalings and maskings for a matrix product.
func (r *rewriter) findScores(v *ir.Value, depth int) (s scores, ok bool) {
	if depth == 0 || !r.isPrivate(v) || !isFloat(v) {
		return s, false
	}
	if _, ok := plain[op.MatMul](v); ok {
		return scores{product: v.Node, scale: 1}, v.Node.Arg(op.Bias) == nil
	}
	if x, c := unscaled(v); x != v {
		s, ok = r.findScores(x, depth-1)
		s.scale *= c
		if s.mask != nil {
			s.mask = r.mul(r.convert(s.mask, tensor.F32), r.scalar(tensor.F32, c))
		}
		return s, ok
	}
	if x, fill, ok := r.maskedFill(v); ok {
		s, ok = r.findScores(x, depth-1)
		s.mask = fill(s.mask)
		return s, ok
	}
	x, mask, ok := operands(v, expr.OpAdd)
	if !ok {
		return s, false
	}
	if s, ok = r.findScores(x, depth-1); !ok {
		s, ok = r.findScores(mask, depth-1)
		mask = x
	}
	if s.mask != nil {
		mask = r.add(r.convert(mask, tensor.F32), s.mask)
	}
	s.mask = mask
	return s, ok
}

// maskedFill matches the choice between x and a number so low that adding a score would not change it. The function
// that it returns makes the same choice for a mask, or for zeros if that is nil. Adding two such masks would overflow.
func (r *rewriter) maskedFill(v *ir.Value) (x *ir.Value, fill func(mask *ir.Value) *ir.Value, ok bool) {
	const swallowsAnyScore = -1e30
	program, ok := programOf(v, expr.OpSelect)
	if !ok || program.Args()[0].Op() != expr.OpInput {
		return nil, nil, false
	}
	condition, choices := loaded(v.Node, program.Args()[0]), slices.Clone(program.Args()[1:])
	for i, choice := range choices {
		if low := choices[1-i]; choice.Op() != expr.OpInput || low.Op() != expr.OpConst || !(low.Float() <= swallowsAnyScore) {
			continue
		}
		return loaded(v.Node, choice), func(mask *ir.Value) *ir.Value {
			return r.compute("select", tensor.F32, func(in ...expr.Value) expr.Value {
				choices[i] = in[1]
				return in[0].Select(choices[0], choices[1])
			}, condition, cmp.Or(mask, r.scalar(tensor.F32, 0)))
		}, true
	}
	return nil, nil, false
}

// recognizeAttention finds softmax(Q·Kᵀ)·V, with any scales and masks.
func recognizeAttention(r *rewriter, n *ir.Node) *ir.Value {
	const mostSteps = 6
	out := n.Out[0]
	product, ok := plain[op.MatMul](out)
	if !ok || n.Arg(op.Bias) != nil || !r.isPrivate(n.Arg(op.Src)) {
		return nil
	}
	weights, users := withoutNaNGuard(n.Arg(op.Src)), 2
	if weights == n.Arg(op.Src) {
		users = 1
	}
	softmax, ok := plain[op.Softmax](weights)
	if !ok || !isFloat(weights) || softmax.Log || softmax.Axis != weights.Rank()-1 || r.users[weights] > users {
		return nil
	}
	s, ok := r.findScores(weights.Node.In[0], mostSteps)
	if !ok {
		return nil
	}
	queries, a := unscaled(s.product.Arg(op.Src))
	keys, b := unscaled(s.product.Arg(op.Weights))
	values, scale := n.Arg(op.Weights), float32(s.scale*a*b)
	if scale == 0 || !isFloat(queries) || !isFloat(keys) || !isFloat(values) {
		return nil
	}
	// A mask may broadcast the scores to more than the queries and keys would give.
	batch, length := out.Dims[:out.Rank()-2], weights.Last()
	in := args{
		op.Queries: r.expand(queries, withLast(out.Dims, queries.Last())...),
		op.Keys:    r.expand(r.swapLast(keys), slices.Concat(batch, []dim.Dim{length, queries.Last()})...),
		op.Values:  r.expand(values, slices.Concat(batch, values.Dims[values.Rank()-2:])...),
		op.Mask:    s.mask,
	}
	attention := op.Attention{Scale: scale}
	if first, _ := plain[op.MatMul](s.product.Out[0]); first.FPMath == product.FPMath {
		attention.FPMath = product.FPMath
	}
	return r.primitive(ir.Primitive{Op: attention}, in, out.Type)
}

// unrepeated matches heads that are each repeated a number of times, and returns them without the repeats.
func (r *rewriter) unrepeated(v *ir.Value) *ir.Value {
	if v.Node.Op != (ir.Reshape{}) || v.Node.In[0].Node.Op != (ir.Expand{}) || v.Rank() < 3 {
		return nil
	}
	repeated := v.Node.In[0]
	source, axis := repeated.Node.In[0], v.Rank()-2
	if repeated.Rank() != v.Rank()+1 ||
		!slices.Equal(source.Dims, slices.Replace(slices.Clone(repeated.Dims), axis, axis+1, one)) {
		return nil
	}
	dims := slices.Delete(slices.Clone(source.Dims), axis, axis+1)
	if !slices.Equal(dims[:axis-1], v.Dims[:axis-1]) || !slices.Equal(dims[axis:], v.Dims[axis:]) {
		return nil
	}
	return r.reshape(source, dims...)
}

// groupHeads lets attention share keys and values between heads, rather than read copies of them.
func groupHeads(r *rewriter, n *ir.Node) *ir.Value {
	if _, ok := plain[op.Attention](n.Out[0]); !ok {
		return nil
	}
	in := argsOf(n)
	in[op.Keys], in[op.Values] = r.unrepeated(in[op.Keys]), r.unrepeated(in[op.Values])
	if keys, values := in[op.Keys], in[op.Values]; keys == nil || values == nil ||
		keys.Dims[keys.Rank()-3] != values.Dims[values.Rank()-3] {
		return nil
	}
	return r.primitive(n.Op.(ir.Primitive), in, n.Out[0].Type)
}
