package expr

import (
	"math"
	"slices"
)

// Expand returns v with its derived Float operations, except the native ones, written in the basic operations.
// The results are within a few units in the last place. Derived Double operations are left to the emitter.
func Expand(v Value, native ...Op) Value {
	return v.Rewrite(func(v Value) Value {
		if v.Op() <= OpBitcast || v.Type() != Float || slices.Contains(native, v.Op()) {
			return v
		}
		return Expand(derived[v.Op()](v.Args()), native...)
	})
}

// The coefficients below are minimax fits of the relative error, lowest power first.
var derived = [...]func(args []Value) Value{
	OpExp:  func(args []Value) Value { return exp(args[0]) },
	OpLog:  func(args []Value) Value { return log(args[0]) },
	OpTanh: func(args []Value) Value { return tanh(args[0]) },
	OpErf:  func(args []Value) Value { return erf(args[0]) },
	OpSin:  func(args []Value) Value { return sine(args[0], 0) },
	OpCos:  func(args []Value) Value { return sine(args[0], 0.5) },
	OpPow:  func(args []Value) Value { return pow(args[0], args[1]) },
}

const (
	fractionBits = 23
	// Adding wholeBias to a small number rounds it, and leaves that integer in the low bits of the sum.
	wholeBias = 3 << (fractionBits - 1)
	// Multiples of ln2High by an exponent are exact.
	ln2High = 0.693145751953125
)

func integer(n int64) Value { return IntConst(Int, n) }

func (v Value) timesPlus(x float64, addend Value) Value { return v.FMA(v.Const(x), addend) }

func polynomial(x Value, coefficients ...float64) Value {
	if len(coefficients) == 1 {
		return x.Const(coefficients[0])
	}
	return x.FMA(polynomial(x, coefficients[1:]...), x.Const(coefficients[0]))
}

// exp computes 2^(n-1) * 2e^r for x = n ln 2 + r. Halving the power keeps it finite up to the overflow of the
// result. Results below about 2e-38 become zero.
func exp(x Value) Value {
	const bias = wholeBias + 126
	x = x.Clamp(-87.3365, 89)
	biased := x.timesPlus(math.Log2E, x.Const(bias))
	n := biased.Plus(-bias)
	r := n.timesPlus(ln2High-math.Ln2, n.timesPlus(-ln2High, x))
	twice := polynomial(r, 2, 2*0.999999702, 2*0.499991506, 2*0.166676372, 2*0.0418979637, 2*0.00829030853)
	return twice.Mul(biased.Bitcast().ShiftLeft(integer(fractionBits)).Bitcast())
}

// log computes n ln 2 + ln(1+f) for x = 2^n (1+f), with 1+f between √½ and √2.
func log(x Value) Value {
	const rootHalf, one = 0x3f3504f3, 0x3f800000
	subnormal := x.Less(x.Const(0x1p-126))
	bits := subnormal.Select(x.Times(1<<fractionBits), x).Bitcast().Add(integer(one - rootHalf))
	n := bits.ShiftRight(integer(fractionBits)).Convert(Float).
		Sub(subnormal.Select(x.Const(127+fractionBits), x.Const(127)))
	f := bits.And(integer(1<<fractionBits - 1)).Add(integer(rootHalf)).Bitcast().Plus(-1)
	rest := polynomial(f, -0.499999911, 0.333339512, -0.250017554, 0.199620724, -0.165705085, 0.149179742,
		-0.143075213, 0.0873484313)
	finite := n.timesPlus(math.Ln2, f.Mul(f).FMA(rest, f))
	infinity, zero := x.Const(math.Inf(1)), x.Const(0)
	return zero.Less(x).Select(
		x.Less(infinity).Select(finite, x),
		x.Equal(zero).Select(infinity.Neg(), x.Const(math.NaN())))
}

// sigmoid computes an odd function that is ±1 from limit on, as x P(x²) / Q(x²).
func sigmoid(x Value, limit float64, p, q []float64) Value {
	x = x.Clamp(-limit, limit)
	square := x.Mul(x)
	return x.Mul(polynomial(square, p...)).Div(polynomial(square, q...)).Clamp(-1, 1)
}

// The limits of tanh and erf lie past their fits, where the quotients exceed 1 however they are rounded.
func tanh(x Value) Value {
	return sigmoid(x, 11,
		[]float64{1, 0.133810267, 0.00349558867, 2.06090917e-05, 1.33546747e-08},
		[]float64{1, 0.467143416, 0.025876984, 0.00032856359, 7.77656339e-07})
}

func erf(x Value) Value {
	return sigmoid(x, 4.5,
		[]float64{1.12837911, 0.190407142, 0.052748818, 0.00376564777, 0.000284883718, 2.05008587e-06},
		[]float64{1, 0.502076685, 0.114109397, 0.0149692781, 0.00116254354, 3.80917518e-05})
}

// sine computes sin(x + phase π) as ±sin r, for x = (n - phase) π + r. It is accurate for |x| up to a million.
func sine(x Value, phase float64) Value {
	const piHigh = 3.1415927410125732
	biased := x.timesPlus(1/math.Pi, x.Const(phase)).Plus(wholeBias)
	turns := biased.Plus(-wholeBias).Plus(-phase)
	r := turns.timesPlus(piHigh-math.Pi, turns.timesPlus(-piHigh, x))
	sin := r.Mul(polynomial(r.Mul(r), 1, -0.166666597, 0.0083330553, -0.000198087815, 2.60387128e-06))
	return sin.Bitcast().Xor(biased.Bitcast().ShiftLeft(integer(31))).Bitcast()
}

// pow computes e^(y ln|x|), whose error grows with that exponent, and gives it the sign of a whole power.
func pow(x, y Value) Value {
	zero, one := x.Const(0), x.Const(1)
	magnitude := y.Equal(zero).Or(x.Abs().Equal(one)).Select(one, y.Mul(x.Abs().Log()).Exp())
	isWhole := func(v Value) Value { return v.Floor().Equal(v) }
	ofNegative := isWhole(y).Select(isWhole(y.Times(0.5)).Select(magnitude, magnitude.Neg()), x.Const(math.NaN()))
	return x.Less(zero).Select(ofNegative, magnitude)
}
