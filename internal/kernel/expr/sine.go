package expr

import "math"

// sine computes sin(x + phase π) as ±sin r, for x = (n - phase) π + r. It takes π away in three parts, as Cody and Waite
// do, while a Float can tell n. The parts are all positive, which keeps the sign of a zero.
func sine(x Value, phase float64) Definition {
	const piHigh, piMiddle, limit = 0x1.921fb4p1, 0x1.4442d0p-23, 1 << 17
	biased := x.timesPlus(1/math.Pi, x.Const(phase)).Plus(wholeBias)
	turns := biased.Plus(-wholeBias).Plus(-phase)
	r := turns.timesPlus(piHigh+piMiddle-math.Pi, turns.timesPlus(-piMiddle, turns.timesPlus(-piHigh, x)))
	return Definition{
		Usual:    signedSine(r, biased.Bitcast()),
		Rare:     x.Times(2.0 / limit).Bitcast(),
		RareBits: 1 << 30, // which is set from 2 on
		Fallback: signedSine(reduceByPi(x, phase)),
	}
}

// signedSine computes sin(r + nπ) for |r| up to π/2.
func signedSine(r, n Value) Value {
	sin := r.Mul(polynomial(r.Mul(r), 1, -0.166666597, 0.0083330553, -0.000198087815, 2.60387128e-06))
	return sin.Bitcast().Xor(n.ShiftLeft(integer(31))).Bitcast()
}

// inversePi is 1/π in words of 32 bits, the first of which is its whole part.
var inversePi = [...]int64{0, 0x517cc1b7, 0x27220a94, 0xfe13abe8, 0xfa9a6ee0, 0x6db14acc, 0x9e21c820, 0xff28b1d5}

// reduceByPi is the reduction of Payne and Hanek, for a large x = m 2^e. It multiplies m by the 96 bits of 2^e/π from the
// units down, since the earlier ones only add whole periods. Only the last bit of n is right.
func reduceByPi(x Value, phase float64) (r, n Value) {
	const bias = 127 + fractionBits
	bits := x.Abs().Bitcast()
	m := bits.And(integer(1<<fractionBits - 1)).Or(integer(1 << fractionBits))
	skipped := bits.ShiftRight(integer(fractionBits)).Add(integer(31 - bias))
	shift := skipped.And(integer(31))
	word := func(i int) Value {
		w := integer(inversePi[i])
		for j := 1; i+j < len(inversePi) && j <= 4; j++ {
			w = integer(int64(32*j-1)).Less(skipped).Select(integer(inversePi[i+j]), w)
		}
		return w
	}
	window := func(i int) Value {
		return word(i).ShiftLeft(shift).Or(word(i + 1).ShiftRight(integer(1)).ShiftRight(integer(31).Sub(shift)))
	}
	below := m.MulHigh(window(2))
	low := m.Mul(window(1)).Add(below)
	carry := low.Xor(integer(math.MinInt32)).Less(below.Xor(integer(math.MinInt32))).Convert(Int)
	// The first bit of high counts half periods, and the rest of high and low is a fraction of one.
	high := m.Mul(window(0)).Add(m.MulHigh(window(1))).Add(carry).Add(integer(int64(phase * (1 << 31))))
	n = high.Add(integer(1 << 30)).ShiftRight(integer(31))
	if phase == 0 { // the sine is odd
		n = n.Xor(x.Bitcast().ShiftRight(integer(31)))
	}
	upper := high.ShiftLeft(integer(1)).Or(low.ShiftRight(integer(31))).Convert(Float)
	fraction := low.And(integer(math.MaxInt32)).Convert(Float).timesPlus(0x1p-31, upper)
	return fraction.timesPlus(math.Pi*0x1p-32, x.Sub(x)), n // which is NaN for an infinity
}
