package ints

import "math/big"

// Fraction returns the fraction that a finite f32 stands for, such as 1/5 for 0.2 and 1/3 for 0.33333334: the first
// convergent of its continued fraction that rounds to it. The f32's own value would put 5*0.2 beside 1, and not on it.
func Fraction(x float32) *big.Rat {
	exact := new(big.Rat).SetFloat64(float64(x))
	rest, divisor := new(big.Int).Set(exact.Num()), new(big.Int).Set(exact.Denom())
	num, den, lastNum, lastDen := big.NewInt(1), big.NewInt(0), big.NewInt(0), big.NewInt(1)
	for {
		term, remainder := new(big.Int).DivMod(rest, divisor, new(big.Int))
		rest, divisor = divisor, remainder
		num, lastNum = lastNum.Add(lastNum, new(big.Int).Mul(term, num)), num
		den, lastDen = lastDen.Add(lastDen, new(big.Int).Mul(term, den)), den
		convergent := new(big.Rat).SetFrac(num, den)
		if rounded, _ := convergent.Float32(); rounded == x {
			return convergent
		}
	}
}

// Terms returns the numerator and the denominator of a fraction, which are exact below 2^53.
func Terms(r *big.Rat) (num, den float64) {
	num, _ = r.Num().Float64()
	den, _ = r.Denom().Float64()
	return num, den
}
