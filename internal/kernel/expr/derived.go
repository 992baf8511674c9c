package expr

import "math"

// Definition writes a derived operation on Input(0) and Input(1) in the basic operations.
type Definition struct {
	Usual Value
	// Where the Int Rare has any of RareBits, the result is Fallback. That is costly, and so best skipped where none has.
	Rare     Value
	RareBits uint32
	Fallback Value
}

// Whole returns the result for any argument.
func (d Definition) Whole() Value {
	return d.Rare.And(integer(int64(d.RareBits))).Equal(integer(0)).Select(d.Usual, d.Fallback)
}

// Define returns the definition of a derived operation on Floats, or of OpPow on Ints. Its result is within a few units
// in the last place. The 64-bit types are left to the emitter.
func Define(op Op, t Type) Definition {
	x, y := Input(0, t), Input(1, t)
	switch {
	case t == Int:
		const usualBits = 6 // any longer exponent overflows
		return Definition{wholePow(x, y, usualBits), y, math.MaxUint32 &^ (1<<usualBits - 1), wholePow(x, y, 32)}
	case op == OpSin:
		return sine(x, 0)
	case op == OpCos:
		return sine(x, 0.5)
	case op == OpPow:
		return pow(x, y)
	case op == OpMod:
		return mod(x, y)
	}
	return Definition{Usual: everywhere[op](x)}
}

// The coefficients below are minimax fits of the relative error, lowest power first.
var everywhere = [...]func(Value) Value{OpExp: exp, OpExpm1: expm1, OpLog: log, OpTanh: tanh, OpErf: erf}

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

// reduceByLn2 returns 2^(n-1) and r, for x = n ln 2 + r. Halving the power keeps it finite up to the overflow of e^x.
// Where e^x is below about 2e-38, the power is zero.
func reduceByLn2(x Value) (half, r Value) {
	const bias = wholeBias + 126
	x = x.Clamp(-87.3365, 89)
	biased := x.timesPlus(math.Log2E, x.Const(bias))
	n := biased.Plus(-bias)
	return biased.Bitcast().ShiftLeft(integer(fractionBits)).Bitcast(), n.timesPlus(ln2High-math.Ln2, n.timesPlus(-ln2High, x))
}

// twiceExp computes 2e^r for a reduced argument.
func twiceExp(r Value) Value {
	return polynomial(r, 2, 2*0.999999702, 2*0.499991506, 2*0.166676372, 2*0.0418979637, 2*0.00829030853)
}

func exp(x Value) Value {
	half, r := reduceByLn2(x)
	return twiceExp(r).Mul(half)
}

// expm1 computes 2^n (e^r - 1) + (2^n - 1), in which nothing cancels.
func expm1(x Value) Value {
	half, r := reduceByLn2(x)
	rest := r.Mul(polynomial(r, 1, 0.499999982, 0.166665435, 0.0416672004, 0.00836653829, 0.00138825181))
	return half.FMA(rest, half.Plus(-0.5)).Times(2)
}

// decompose returns n and f for a positive x = 2^n (1+f), with 1+f between √½ and √2.
func decompose(x Value) (n, f Value) {
	const rootHalf, one = 0x3f3504f3, 0x3f800000
	subnormal := x.Less(x.Const(0x1p-126))
	bits := subnormal.Select(x.Times(1<<fractionBits), x).Bitcast().Add(integer(one - rootHalf))
	n = bits.ShiftRight(integer(fractionBits)).Convert(Float).Sub(subnormal.Select(x.Const(127+fractionBits), x.Const(127)))
	return n, bits.And(integer(1<<fractionBits - 1)).Add(integer(rootHalf)).Bitcast().Plus(-1)
}

// log computes n ln 2 + ln(1+f).
func log(x Value) Value {
	n, f := decompose(x)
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

// halfLog returns half the logarithm of a positive, finite x as high - excess. Half of ln(1+f) is atanh(s), for
// s = f / (2+f).
func halfLog(x Value) (high, excess Value) {
	n, f := decompose(x)
	inverse := x.Const(-1).Div(f.Plus(2))
	negated := f.Mul(inverse) // -s
	square := negated.Mul(negated)
	lost := negated.FMA(f, negated.timesPlus(2, f)).Mul(inverse)
	tail := negated.Mul(square).FMA(polynomial(square, 0.333333883, 0.199887618, 0.149361263), lost)
	sum := n.timesPlus(-ln2High/2, negated)
	rest := n.timesPlus((ln2High-math.Ln2)/2, negated.Sub(n.timesPlus(ln2High/2, sum)).Add(tail))
	high = x.Const(0).Sub(sum).Sub(rest)
	return high, sum.Add(high).Add(rest)
}

// pow computes e^(y ln|x|). An error in that exponent is a relative error of the result, so it has twice the precision.
func pow(x, y Value) Definition {
	zero, one, infinity, size := x.Const(0), x.Const(1), x.Const(math.Inf(1)), x.Abs()
	high, excess := halfLog(size)
	high = size.Equal(zero).Select(infinity.Neg(), size.Less(infinity).Select(high, size))
	t := y.Mul(high)
	surplus := y.FMA(excess, y.Neg().FMA(high, t))
	half, r := reduceByLn2(t.Times(2))
	r = t.Abs().Less(x.Const(45)).Select(surplus, zero).timesPlus(-2, r)
	magnitude := y.Equal(zero).Select(one, size.Equal(one).Select(one, twiceExp(r).Mul(half)))

	isWhole := func(v Value) Value { return v.Floor().Equal(v) }
	ofNegative := isWhole(y).Select(isWhole(y.Times(0.5)).Select(magnitude, magnitude.Neg()),
		zero.Less(size).And(size.Less(infinity)).Select(x.Const(math.NaN()), magnitude))
	return Definition{magnitude, x.Bitcast(), 1 << 31, ofNegative}
}

// wholePow raises an Int by squaring, to the low bits of an exponent.
func wholePow(x, y Value, bits int) Value {
	result := integer(1)
	for bit := range bits {
		result, x = y.And(integer(1<<bit)).Equal(integer(0)).Select(result, x.Mul(result)), x.Mul(x)
	}
	return result
}

// mod computes |x| - q|y| with one rounding, which is exact if it lies in [0, |y|). Otherwise the quotient was rounded
// up, or has more bits than a Float, and long division takes over.
func mod(x, y Value) Definition {
	a, b := x.Abs(), y.Abs()
	negated := b.Neg()
	r := a.Div(b).Floor().FMA(negated, a)
	sign := x.Bitcast().And(integer(math.MinInt32))
	// This compares the bits as unsigned numbers. For a divisor of zero it never holds, and r is NaN as it should be.
	outside := negated.Bitcast().Sub(integer(1)).Less(r.Neg().Bitcast())
	return Definition{r.Bitcast().Or(sign).Bitcast(), outside.Convert(Int), 1, a.Less(b).Select(a, longDivision(a, b)).CopySign(x)}
}

// longDivision returns the remainder of positive numbers. Each step takes away a multiple of b·2^k, with k such that the
// multiplier is a whole Float. That is exact, and shortens what is left by digitBits.
func longDivision(a, b Value) Value {
	const digitBits, exponents, exponentMask = 21, 254, 0xff << fractionBits
	normal := b.Less(b.Const(0x1p-126)).Select(b.Times(1<<fractionBits), b)
	fraction := normal.Bitcast().And(integer(1<<fractionBits - 1))
	reduce := func(r, by Value) Value { return r.Div(by).Round().Neg().FMA(by, r) }
	for range exponents/digitBits + 1 {
		exponent := a.Bitcast().And(integer(exponentMask)).Max(integer(1 << fractionBits))
		a = reduce(a, exponent.Or(fraction).Bitcast().Times(1.0/(1<<digitBits)).Max(b))
	}
	a = reduce(a, b)
	return a.Less(a.Const(0)).Select(a.Add(b), a)
}
