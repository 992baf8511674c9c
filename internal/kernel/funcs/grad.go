package funcs

import (
	"math"
	"slices"

	"github.com/godnn/godnn/internal/kernel/expr"
)

// Adjoints holds the gradient of a loss by each floating-point node of some programs.
type Adjoints map[value]value

// Add adds to the gradient by a node.
func (a Adjoints) Add(node, grad expr.Value) {
	if node.Op() == expr.OpConst || !node.Type().IsFloat() {
		return
	}
	grad = grad.Convert(node.Type())
	if !a[node].IsZero() {
		grad = a[node].Add(grad)
	}
	a[node] = grad
}

// By returns the gradient by a node, which is zero if the loss does not depend on it.
func (a Adjoints) By(node expr.Value) expr.Value {
	if grad := a[node]; !grad.IsZero() {
		return grad
	}
	return Real(node).Const(0)
}

// Differentiate applies the chain rule to programs, given the gradients by their results.
func Differentiate(results, grads []expr.Value) Adjoints {
	a := Adjoints{}
	for i, result := range results {
		a.Add(result, grads[i])
	}
	for _, node := range slices.Backward(expr.Schedule(results...)) {
		if grad := a[node]; !grad.IsZero() {
			for i, part := range partials(node, grad) {
				if !part.IsZero() {
					a.Add(node.Args()[i], part)
				}
			}
		}
	}
	return a
}

// partials returns the gradients by the arguments of a node, given g, the gradient by the node.
func partials(node, g value) [3]value {
	var args [3]value
	copy(args[:], node.Args())
	x, y, zero := args[0], args[1], g.Const(0)
	choose := func(first value) [3]value { return [3]value{first.Select(g, zero), first.Select(zero, g)} }
	// A slope that is infinite must not spoil a branch that was not taken.
	steep := func(grad value) value { return g.Equal(zero).Select(zero, grad) }
	switch node.Op() {
	case expr.OpAdd:
		return [3]value{g, g}
	case expr.OpSub:
		return [3]value{g, g.Neg()}
	case expr.OpMul:
		return [3]value{g.Mul(y), g.Mul(x)}
	case expr.OpFMA:
		return [3]value{g.Mul(y), g.Mul(x), g}
	case expr.OpDiv:
		return [3]value{steep(g.Div(y)), steep(g.Div(y).Mul(node).Neg())}
	case expr.OpMin:
		return choose(x.LessEqual(y))
	case expr.OpMax:
		return choose(y.Less(x))
	case expr.OpSelect:
		return [3]value{{}, x.Select(g, zero), x.Select(zero, g)}
	case expr.OpNeg:
		return [3]value{g.Neg()}
	case expr.OpAbs:
		return [3]value{g.Mul(sign(x))}
	case expr.OpCopySign:
		return [3]value{g.Mul(g.Const(1).CopySign(x)).Mul(g.Const(1).CopySign(y))}
	case expr.OpMod:
		return [3]value{g, steep(g.Mul(node.Sub(x).Div(y).Round()))}
	case expr.OpExpm1:
		return [3]value{steep(g.Mul(x.Exp()))}
	case expr.OpConvert:
		return [3]value{g}
	case expr.OpSqrt:
		return [3]value{steep(g.Div(node.Times(2)))}
	case expr.OpExp:
		return [3]value{steep(g.Mul(node))}
	case expr.OpLog:
		return [3]value{steep(g.Div(x))}
	case expr.OpTanh:
		return [3]value{g.Mul(tanhSlope(node))}
	case expr.OpErf:
		return [3]value{g.Mul(x.Mul(x).Neg().Exp().Times(2 / math.SqrtPi))}
	case expr.OpSin:
		return [3]value{g.Mul(x.Cos())}
	case expr.OpCos:
		return [3]value{g.Mul(x.Sin()).Neg()}
	case expr.OpPow:
		return [3]value{steep(g.Mul(y).Mul(x.Pow(y.Plus(-1)))), steep(ifPositive(x, g.Mul(node).Mul(x.Log()), zero))}
	default:
		return [3]value{}
	}
}

func tanhSlope(y value) value { return oneMinus(y).Mul(y.Plus(1)) }

// slopesAtResult gives the slopes that follow from a function's result, which is x here.
var slopesAtResult = map[string]func(arguments) value{
	"relu":     func(a arguments) value { return ifPositive(a.x, a.x.Const(1), a.x.Const(a.alpha)) },
	"elu":      func(a arguments) value { return ifPositive(a.x, a.x.Const(1), a.x.Plus(a.alpha)) },
	"tanh":     func(a arguments) value { return tanhSlope(a.x) },
	"sqrt":     func(a arguments) value { return a.x.Const(0.5).Div(a.x) },
	"logistic": func(a arguments) value { return a.x.Mul(oneMinus(a.x)) },
	"exp":      func(a arguments) value { return a.x },
	"clip_v2": func(a arguments) value {
		return a.x.Const(a.alpha).Less(a.x).And(a.x.Less(a.x.Const(a.beta))).Convert(a.x.Type())
	},
}

// HasSlopeAtResult reports whether the function's slope follows from its result.
func (c Call) HasSlopeAtResult() bool {
	return slopesAtResult[c.Name] != nil && (c.Alpha >= 0 || c.Name != "relu" && c.Name != "elu")
}

// SlopeAtResult returns the slope of such a function where it gives a result.
func (c Call) SlopeAtResult(result expr.Value) expr.Value {
	return slopesAtResult[c.Name](arguments{x: result, alpha: float64(c.Alpha), beta: float64(c.Beta)})
}
