package rewrite

import (
	"github.com/godnn/godnn/internal/compiler/ir"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// narrowSum takes in 32 bits a sum of s64 that is only cast to s32, perhaps with a constant added, as the length of a
// mask is. The cast wraps, and so do the sums of kernels, so the result is the same, and vector code can compute it.
func narrowSum(r *rewriter, n *ir.Node) *ir.Value {
	element := expr.Input(0, expr.Long)
	isOnlyUse := func(n *ir.Node) bool { return len(n.In) == 1 && n.In[0].DType == tensor.S64 && r.isPrivate(n.In[0]) }
	cast, ok := programOf(n.Out[0], expr.OpConvert)
	if !ok || cast != element.Convert(expr.Int) || n.Out[0].DType != tensor.S32 || !isOnlyUse(n) {
		return nil
	}
	v, offset := n.In[0], int64(0)
	if m, ok := v.Node.Op.(ir.Map); ok && isOnlyUse(v.Node) {
		sign, terms := map[expr.Op]int64{expr.OpAdd: 1, expr.OpSub: -1}[m.Program.Op()], m.Program.Args()
		if sign == 0 || terms[0] != element || terms[1].Op() != expr.OpConst {
			return nil
		}
		v, offset = v.Node.In[0], sign*terms[1].Int()
	}
	if v.Node.Op == (ir.Reshape{}) && isOnlyUse(v.Node) {
		v = v.Node.In[0]
	}
	sum, ok := plain[op.Reduction](v)
	if !ok || sum.Algorithm != op.ReduceSum || v.Node.In[0].DType != tensor.S64 {
		return nil
	}
	terms := r.named(ir.NewCast(v.Node.In[0], tensor.S32))
	total := r.named(ir.New(v.Node.Op, []*ir.Value{terms}, ir.Type{DType: tensor.S32, Dims: v.Dims}))
	shift := func(x ...expr.Value) expr.Value { return x[0].Add(expr.IntConst(expr.Int, offset)) }
	return r.reshape(r.compute("add", tensor.S32, shift, total), n.Out[0].Dims...)
}
