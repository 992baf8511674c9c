package lower

import (
	"math"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/internal/kernel/funcs"
	"github.com/godnn/godnn/op"
)

func (b *builder) softmax(o op.Softmax) {
	n, at := b.nestOver(o.Src.Dims(), o.Axis)
	n.finish(o.Post, n.softmax(n.real(op.Src, at...), o.Log, o.InfAsZero), at...)
}

func (n *nest) softmax(x expr.Value, logarithm, infAsZero bool) expr.Value {
	peak := n.Fold(expr.OpMax, x)
	if infAsZero {
		peak = peak.Equal(x.Const(math.Inf(-1))).Select(x.Const(0), peak)
	}
	x = x.Sub(peak)
	total := n.sum(x.Exp())
	if infAsZero {
		total = total.Max(x.Const(1)) // the peak alone adds 1 to any row that has one
	}
	if logarithm {
		return x.Sub(total.Log())
	}
	return x.Exp().Mul(x.Const(1).Div(total))
}

func (b *builder) reduction(o op.Reduction) {
	n, at := b.nestOver(o.Src.Dims(), o.Axes...)
	n.finish(o.Post, n.reduce(o, number(n.value(b.quantized(op.Src), at...)), at), at...)
}

func (n *nest) reduce(o op.Reduction, x expr.Value, at []index) expr.Value {
	sizes, wide := ints.Pick(o.Src.Dims(), o.Axes), funcs.Real(x)
	position := func(extreme, first expr.Op) expr.Value {
		return n.whereEqual(x, n.Fold(extreme, x), n.counter(rowMajor(sizes, ints.Pick(at, o.Axes)...)), first)
	}
	switch o.Algorithm {
	case op.ReduceSum:
		return n.sum(x)
	case op.ReduceMean:
		return n.sum(wide).Div(wide.Const(float64(ints.Product(sizes))))
	case op.ReduceProduct:
		if o.Src.DType().Bits() < 32 {
			x = wide // narrow integers saturate in the end, so they must not wrap on the way
		}
		return n.Fold(expr.OpMul, x)
	case op.ReduceMax:
		return n.Fold(expr.OpMax, x)
	case op.ReduceMin:
		return n.Fold(expr.OpMin, x)
	case op.ReduceLogSumExp:
		peak := n.Fold(expr.OpMax, wide)
		peak = peak.Abs().Equal(wide.Const(math.Inf(1))).Select(wide.Const(0), peak)
		return n.sum(wide.Sub(peak).Exp()).Log().Add(peak)
	case op.ReduceArgMax:
		return position(expr.OpMax, expr.OpMin)
	case op.ReduceArgMin:
		return position(expr.OpMin, expr.OpMin)
	case op.ReduceArgMaxLast:
		return position(expr.OpMax, expr.OpMax)
	case op.ReduceArgMinLast:
		return position(expr.OpMin, expr.OpMax)
	}
	total := n.sum(absPower(wide, o.P))
	if epsilon := wide.Const(float64(o.Epsilon)); o.Algorithm == op.ReduceNorm || o.Algorithm == op.ReduceNormPower {
		total = total.Add(epsilon)
	} else {
		total = total.Max(epsilon)
	}
	if o.Algorithm == op.ReduceNorm || o.Algorithm == op.ReduceNormMax {
		return power(total, 1/float64(o.P))
	}
	return total
}
