package rewrite

import (
	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/internal/compiler/ir"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/tensor"
)

// recognizeRotation finds the join of -x[half:] and x[:half] along the last axis, as in a rotary embedding. Written as
// signs times a view with the halves swapped, it fuses with the arithmetic around it.
func recognizeRotation(r *rewriter, n *ir.Node) *ir.Value {
	out, last := n.Out[0], n.Out[0].Rank()-1
	if n.Op != (ir.Concat{Axis: last}) || len(n.In) != 2 || !isFloat(out) || out.Rank() == tensor.MaxRank {
		return nil
	}
	second, _, negated := operands(n.In[0], expr.OpNeg)
	first, half := n.In[1], n.In[1].Last()
	if !negated || first.Node.Op != (ir.Slice{Axis: last, Step: 1}) || !sameType(first, second) ||
		second.Node.Op != (ir.Slice{Axis: last, Start: half, Step: 1}) {
		return nil
	}
	x := first.Node.In[0]
	if second.Node.In[0] != x || !sameType(x, out) {
		return nil
	}
	halves := r.reshape(x, append(withLast(x.Dims, dim.Of(2)), half)...)
	swapped := r.view(ir.Slice{Axis: last, Start: one, Step: -1}, halves, halves.Dims)
	signs, _ := tensor.FromSlice([]float32{-1, 1}, 2, 1)
	return r.reshape(r.mul(swapped, r.named(ir.NewConstant(signs))), out.Dims...)
}
