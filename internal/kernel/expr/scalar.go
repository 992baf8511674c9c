package expr

import (
	"math"
	"math/bits"
)

// The operations on one number that Go lacks, or that package math gets wrong near the ends of float64.

// Quotient is [OpDiv] of integers.
func Quotient[T int32 | int64 | uint64](x, y T) T {
	if y == 0 {
		return 0
	}
	return x / y
}

// WholePow is [OpPow] of integers.
func WholePow[T int32 | int64 | uint64](x, y T) T {
	result := T(1)
	for n := uint64(y); n != 0; n, x = n>>1, x*x {
		if n&1 != 0 {
			result *= x
		}
	}
	return result
}

// Truncate is [OpConvert] of a float to the integer type that has a greatest value.
func Truncate[T int32 | int64 | uint64](x float64, greatest T) T {
	switch {
	case math.IsNaN(x):
		return 0
	case x >= float64(greatest):
		return greatest
	}
	return T(max(x, float64(^greatest)))
}

// Exp is [OpExp]. On amd64, math.Exp overflows from 709.44 on, which is too early.
func Exp(x float64) float64 {
	if x > 709 {
		return math.Exp(x-1) * math.E
	}
	return math.Exp(x)
}

// Log is [OpLog]. On amd64, math.Log is wrong for subnormal numbers.
func Log(x float64) float64 {
	if x < 0x1p-1022 {
		return math.Log(x*0x1p64) - 64*math.Ln2
	}
	return math.Log(x)
}

// Mod is [OpMod]. It spares math.Mod its loop wherever the rounded quotient gives a remainder in range.
func Mod(x, y float64) float64 {
	a, b := math.Abs(x), math.Abs(y)
	if r := math.FMA(-math.Floor(a/b), b, a); r >= 0 && r < b {
		return math.Copysign(r, x)
	}
	return math.Mod(x, y)
}

// Pow is [OpPow] of floats. The error of math.Pow grows with y, so it serves only for special values and for powers
// that can be exact. The others take a logarithm of twice the precision, as [pow] does.
func Pow(x, y float64) float64 {
	size, whole := math.Abs(x), y == math.Trunc(y)
	fraction := 52 - bits.TrailingZeros64(math.Float64bits(x)|1<<52)
	switch {
	case size == 0 || !(size <= math.MaxFloat64 && math.Abs(y) < 0x1p63), x < 0 && !whole, y == 0.5,
		whole && float64(fraction)*math.Abs(y) <= 64:
		return math.Pow(x, y)
	case x < 0 && int64(y)&1 != 0:
		return -Pow(size, y)
	}
	high, low := wideLog(size)
	t := float64(y * high)
	result := Exp(t)
	if result > math.MaxFloat64 {
		return result
	}
	return math.Abs(math.FMA(result, math.FMA(y, high, -t)+y*low, result))
}

// wideLog returns ln x as a sum of two numbers. The conversions keep the compiler from fusing a product.
func wideLog(x float64) (high, low float64) {
	const ln2High = 0x1.62e42feep-1
	m, exponent := math.Frexp(x)
	if m < math.Sqrt2/2 {
		m, exponent = 2*m, exponent-1
	}
	n, f := float64(exponent), m-1
	s := f / (f + 2)
	series := 0.0
	for k := 23.0; k > 1; k -= 2 {
		series = (series + 1/k) * s * s
	}
	sum := float64(n*ln2High) + 2*s
	lost := math.FMA(-s, f, f-2*s) / (f + 2) / (1 - s*s)
	rest := n*ln2High - sum + 2*s + (2*(s*series+lost) + n*(math.Ln2-ln2High))
	high = sum + rest
	return high, sum - high + rest
}
