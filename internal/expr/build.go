package expr

import (
	"fmt"
	"math"
)

// same returns the type that the arguments of an operation share.
func same(op Op, a, b Value) Type {
	if a.Type() != b.Type() {
		panic(fmt.Sprintf("expr: %v of %v and %v", op, a.Type(), b.Type()))
	}
	return a.Type()
}

func binary(op Op, a, b Value) Value { return apply(op, same(op, a, b), a, b) }

func compare(op Op, a, b Value) Value {
	same(op, a, b)
	return apply(op, Bool, a, b)
}

// unless returns v where w is the operation's identity. The sign of a zero is not kept.
func (v Value) unless(identity float64, op Op, w Value) Value {
	if same(op, v, w); w.Is(identity) {
		return v
	}
	return binary(op, v, w)
}

// Add returns v + w.
func (v Value) Add(w Value) Value { return v.unless(0, OpAdd, w) }

// Sub returns v - w.
func (v Value) Sub(w Value) Value { return v.unless(0, OpSub, w) }

// Mul returns v * w.
func (v Value) Mul(w Value) Value { return v.unless(1, OpMul, w) }

// Div returns v / w.
func (v Value) Div(w Value) Value { return v.unless(1, OpDiv, w) }

// Plus returns v + x.
func (v Value) Plus(x float64) Value { return v.Add(v.Const(x)) }

// Times returns v * x.
func (v Value) Times(x float64) Value { return v.Mul(v.Const(x)) }

// FMA returns v*w + addend.
func (v Value) FMA(w, addend Value) Value {
	if !v.Type().IsFloat() || w.Is(1) || addend.Is(0) {
		return v.Mul(w).Add(addend)
	}
	same(OpFMA, v, addend)
	return apply(OpFMA, same(OpFMA, v, w), v, w, addend)
}

// Min returns the lesser of v and w.
func (v Value) Min(w Value) Value { return v.unless(math.Inf(1), OpMin, w) }

// Max returns the greater of v and w.
func (v Value) Max(w Value) Value { return v.unless(math.Inf(-1), OpMax, w) }

// Clamp returns v held within [low, high].
func (v Value) Clamp(low, high float64) Value { return v.Max(v.Const(low)).Min(v.Const(high)) }

// Neg returns -v.
func (v Value) Neg() Value { return apply(OpNeg, v.Type(), v) }

// Abs returns the magnitude of v.
func (v Value) Abs() Value { return apply(OpAbs, v.Type(), v) }

// Round returns the integer nearest to v, ties to even.
func (v Value) Round() Value { return v.whole(OpRound) }

// Floor returns the greatest integer not above v.
func (v Value) Floor() Value { return v.whole(OpFloor) }

func (v Value) whole(op Op) Value {
	if !v.Type().IsFloat() {
		return v
	}
	return apply(op, v.Type(), v)
}

// And returns v & w.
func (v Value) And(w Value) Value { return binary(OpAnd, v, w) }

// Or returns v | w.
func (v Value) Or(w Value) Value { return binary(OpOr, v, w) }

// Xor returns v ^ w.
func (v Value) Xor(w Value) Value { return binary(OpXor, v, w) }

// Not returns the opposite of a Bool, or the complement of an integer.
func (v Value) Not() Value { return v.Xor(v.Const(-1)) }

// ShiftLeft returns v << count.
func (v Value) ShiftLeft(count Value) Value { return v.unless(0, OpShiftLeft, count) }

// ShiftRight returns v >> count, as if v were unsigned.
func (v Value) ShiftRight(count Value) Value { return v.unless(0, OpShiftRight, count) }

// Less returns v < w.
func (v Value) Less(w Value) Value { return compare(OpLess, v, w) }

// LessEqual returns v <= w.
func (v Value) LessEqual(w Value) Value { return compare(OpLessEqual, v, w) }

// Equal returns v == w.
func (v Value) Equal(w Value) Value { return compare(OpEqual, v, w) }

// Select returns yes where the Bool v holds, and no elsewhere.
func (v Value) Select(yes, no Value) Value {
	same(OpSelect, v, IntConst(Bool, 0))
	t := same(OpSelect, yes, no)
	switch {
	case v.Is(1):
		return yes
	case v.Is(0):
		return no
	}
	return apply(OpSelect, t, v, yes, no)
}

// Convert returns v as another type.
func (v Value) Convert(t Type) Value {
	if v.Type() == t {
		return v
	}
	return apply(OpConvert, t, v)
}

// Bitcast returns the Int with the bits of a Float, or the other way round.
func (v Value) Bitcast() Value {
	if v.Type() == Float {
		return apply(OpBitcast, Int, v)
	}
	same(OpBitcast, v, IntConst(Int, 0))
	return apply(OpBitcast, Float, v)
}

func (v Value) real(op Op) Value {
	if !v.Type().IsFloat() {
		panic(fmt.Sprintf("expr: %v of %v", op, v.Type()))
	}
	return apply(op, v.Type(), v)
}

// Sqrt returns the square root of v.
func (v Value) Sqrt() Value { return v.real(OpSqrt) }

// Exp returns e to the power v.
func (v Value) Exp() Value { return v.real(OpExp) }

// Log returns the natural logarithm of v.
func (v Value) Log() Value { return v.real(OpLog) }

// Tanh returns the hyperbolic tangent of v.
func (v Value) Tanh() Value { return v.real(OpTanh) }

// Erf returns the error function of v.
func (v Value) Erf() Value { return v.real(OpErf) }

// Sin returns the sine of v.
func (v Value) Sin() Value { return v.real(OpSin) }

// Cos returns the cosine of v.
func (v Value) Cos() Value { return v.real(OpCos) }

// Pow returns v to the power w. Small whole powers and the square root need no logarithm.
func (v Value) Pow(w Value) Value {
	const mostFactors = 8
	if w.Op() == OpConst {
		switch n := w.Float(); {
		case n == 0:
			return v.Const(1)
		case n == 0.5:
			return v.Sqrt()
		case n == -0.5, n < 0 && n >= -2 && n == math.Floor(n):
			return v.Const(1).Div(v.Pow(w.Neg()))
		case n > 0 && n <= mostFactors && n == math.Floor(n):
			return v.Mul(v.Pow(w.Plus(-1)))
		}
	}
	return binary(OpPow, v, w)
}
