package rewrite

import (
	"slices"

	"github.com/godnn/godnn/internal/compiler/ir"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/op"
)

// reduced returns the value that v is a reduction of, and the axes.
func reduced(v *ir.Value, algorithm op.ReduceAlgorithm) (source *ir.Value, axes []int) {
	if o, ok := plain[op.Reduction](v); ok && o.Algorithm == algorithm && isFloat(v) {
		return v.Node.In[0], o.Axes
	}
	return nil, nil
}

// unaryChain returns v as a program on the value that a few maps of one input start from.
func unaryChain(v *ir.Value) (root *ir.Value, program expr.Value) {
	const mostMaps = 4
	root, program = v, ir.Elements(v)[0]
	for range mostMaps {
		m, ok := root.Node.Op.(ir.Map)
		if !ok || len(root.Node.In) != 1 || !slices.Equal(root.Dims, root.Node.In[0].Dims) {
			break
		}
		root, program = root.Node.In[0], program.Substitute(m.Program)
	}
	return root, program
}

// recognizeRMSNorm finds x / √(mean(x²) + ε) over the last axes, also written as a product with the reciprocal.
func recognizeRMSNorm(r *rewriter, n *ir.Node) *ir.Value {
	out := n.Out[0]
	x, size, divides := operands(out, expr.OpDiv)
	if !divides {
		var ok bool
		if x, size, ok = operands(out, expr.OpMul); !ok {
			return nil
		} else if !sameType(x, out) {
			x, size = size, x
		}
	}
	meanSquare, program := unaryChain(size)
	if !divides {
		if program.Op() != expr.OpDiv || !program.Args()[0].Is(1) {
			return nil
		}
		program = program.Args()[1]
	}
	squares, axes := reduced(meanSquare, op.ReduceMean)
	radicand, isRoot := program.Radicand()
	if !isRoot || len(axes) == 0 || axes[0] != x.Rank()-len(axes) || !sameType(x, out) {
		return nil
	}
	part, epsilon, ok := withConstant(radicand, expr.OpAdd)
	if a, b, _ := operands(squares, expr.OpMul); !ok || part.Op() != expr.OpInput || a != x || b != x || !(epsilon > 0) {
		return nil
	}
	norm := op.LayerNorm{RMS: true, Rank: len(axes), Epsilon: float32(epsilon)}
	return r.primitive(ir.Primitive{Op: norm}, args{op.Src: x}, out.Type)
}

// centred matches x less a reduction of x.
func centred(v *ir.Value, algorithm op.ReduceAlgorithm) (x *ir.Value, axes []int) {
	x, centre, ok := operands(v, expr.OpSub)
	if !ok {
		return nil, nil
	}
	if source, axes := reduced(centre, algorithm); source == x {
		return x, axes
	}
	return nil, nil
}

// recognizeLayerNorm finds the RMS normalization of x - mean(x).
func recognizeLayerNorm(r *rewriter, n *ir.Node) *ir.Value {
	norm, ok := plain[op.LayerNorm](n.Out[0])
	if !ok || !norm.RMS || norm.GlobalStats {
		return nil
	}
	in := argsOf(n)
	x, axes := centred(in[op.Src], op.ReduceMean)
	if len(axes) != norm.Rank || axes[0] != x.Rank()-norm.Rank {
		return nil
	}
	in[op.Src], norm.RMS = x, false
	return r.primitive(ir.Primitive{Op: norm}, in, n.Out[0].Type)
}

// recognizeSoftmax finds e / sum(e), where e is exp(x - max(x)).
func recognizeSoftmax(r *rewriter, n *ir.Node) *ir.Value {
	powers, sum, ok := operands(n.Out[0], expr.OpDiv)
	if !ok {
		return nil
	}
	summed, axes := reduced(sum, op.ReduceSum)
	exponents, _, ok := operands(powers, expr.OpExp)
	if !ok || summed != powers || len(axes) != 1 {
		return nil
	}
	x, maxAxes := centred(exponents, op.ReduceMax)
	if !slices.Equal(axes, maxAxes) {
		return nil
	}
	return r.primitive(ir.Primitive{Op: op.Softmax{Axis: axes[0]}}, args{op.Src: x}, n.Out[0].Type)
}
