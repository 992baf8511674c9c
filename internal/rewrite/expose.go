package rewrite

import (
	"context"
	"slices"

	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/internal/expr"
	"github.com/godnn/godnn/internal/funcs"
	"github.com/godnn/godnn/internal/interpret"
	"github.com/godnn/godnn/internal/ir"
	"github.com/godnn/godnn/internal/lower"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// foldSmallConstant computes a tiny constant now, so that other rules can see its value. Those of any size are
// computed by kernels, after all rewrites.
func foldSmallConstant(r *rewriter, n *ir.Node) *ir.Value {
	const mostElements = 8
	isSmall := func(v *ir.Value) bool {
		elements, known := dim.Product(v.Dims...).Const()
		return known && elements <= mostElements
	}
	if _, isHost := n.Op.(ir.Host); n.Stage != ir.Once || isHost {
		return nil
	}
	if _, isConstant := n.Op.(ir.Constant); isConstant || slices.ContainsFunc(n.In, func(v *ir.Value) bool {
		_, isConstant := v.Node.Op.(ir.Constant)
		return !isConstant || !isSmall(v)
	}) || !isSmall(n.Out[0]) {
		return nil
	}
	out, err := interpret.Graph(context.Background(), &ir.Graph{Outputs: []ir.Port{{Value: n.Out[0]}}}, nil, nil)
	if err != nil {
		return nil
	}
	return r.named(ir.NewConstant(out[0]))
}

// stored adds a map whose result is rounded and saturated to a type, as a primitive's is.
func (r *rewriter) stored(name string, program expr.Value, result ir.Type, in ...*ir.Value) *ir.Value {
	if result.DType.IsFloat() {
		program = program.Convert(expr.TypeOf(result.DType))
	} else {
		program = funcs.Stored(program, result.DType)
	}
	return r.named(ir.New(ir.Map{Name: name, Program: program}, in, result))
}

// exposeElementwise turns an elementwise primitive into a map, which other rules know how to fuse.
func exposeElementwise(r *rewriter, n *ir.Node) *ir.Value {
	o, ok := plain[op.Op](n.Out[0])
	if !ok {
		return nil
	}
	var f op.Func
	switch o := o.(type) {
	case op.Eltwise:
		f = o.Func
	case op.Binary:
		f = o.Func
	case op.PReLU:
		f.Name = "prelu"
	case op.Reorder:
		if f.Name = "identity"; n.Out[0].DType.IsFloat() {
			f = op.Cast(n.Out[0].DType)
		}
	default:
		return nil
	}
	program, err := lower.Call(f).Apply(ir.Elements(n.In...)...)
	if err != nil {
		return nil
	}
	return r.stored(f.Name, program, n.Out[0].Type, n.In...)
}

// exposeBatchNorm turns a batch normalization with given statistics into a product and a sum.
func exposeBatchNorm(r *rewriter, n *ir.Node) *ir.Value {
	norm, ok := plain[op.BatchNorm](n.Out[0])
	if !ok || !norm.GlobalStats || !sameType(n.In[0], n.Out[0]) || !isFloat(n.In[0]) {
		return nil
	}
	factor := r.compute("rsqrt", tensor.F32, func(x ...expr.Value) expr.Value {
		return funcs.Real(x[0]).Plus(float64(norm.Epsilon)).Pow(funcs.Real(x[0]).Const(-0.5))
	}, n.Arg(op.Variance))
	if scale := n.Arg(op.Scale); scale != nil {
		factor = r.mul(factor, scale)
	}
	offset := r.arithmetic("mul", func(x, y expr.Value) expr.Value { return x.Mul(y).Neg() }, factor, n.Arg(op.Mean))
	if shift := n.Arg(op.Shift); shift != nil {
		offset = r.add(offset, shift)
	}
	perChannel := append([]dim.Dim{factor.Last()}, ir.WithRank(nil, n.In[0].Rank()-2)...)
	scaled := r.mul(n.In[0], r.reshape(factor, perChannel...))
	return r.reshape(r.add(scaled, r.reshape(offset, perChannel...)), n.Out[0].Dims...)
}

// exposeMoves turns primitives into the nodes that rules and the planner know more about.
func exposeMoves(r *rewriter, n *ir.Node) *ir.Value {
	out := n.Out[0]
	if c, ok := plain[op.Concat](out); ok && !slices.ContainsFunc(n.In, func(v *ir.Value) bool { return v.DType != out.DType }) {
		if joined, err := ir.NewConcat(c.Axis, n.In...); err == nil && len(joined.Checks) == 0 {
			return r.reshape(r.named(joined), out.Dims...)
		}
	}
	if p, ok := plain[op.InnerProduct](out); ok && n.In[0].Rank() == 2 {
		in := argsOf(n)
		in[op.Weights] = r.swapLast(in[op.Weights])
		return r.primitive(ir.Primitive{Op: op.MatMul(p)}, in, out.Type)
	}
	return nil
}
