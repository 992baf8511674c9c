package expr_test

import (
	"bytes"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/godnn/godnn/internal/expr"
)

var x, y = expr.Input(0, expr.Float), expr.Input(1, expr.Float)

func at(v expr.Value, a, b float64) float64 {
	return v.Substitute(expr.Const(expr.Float, a), expr.Const(expr.Float, b)).Float()
}

func TestExpansionsMatchTheMathLibrary(t *testing.T) {
	inf, nan := math.Inf(1), math.NaN()
	for name, c := range map[string]struct {
		program            expr.Value
		limit              float64
		relative, absolute float64
		exact              []float64
	}{
		"exp":  {x.Exp(), 86, 3e-7, 0, []float64{0, -200, 88.73, -inf, inf, nan}},
		"log":  {x.Log(), 1e38, 3e-7, 0, []float64{0, 1, -1, 0x1p-140, -inf, inf, nan}},
		"tanh": {x.Tanh(), 12, 5e-7, 0, []float64{0, 11, -20, -inf, inf, nan}},
		"erf":  {x.Erf(), 6, 5e-7, 0, []float64{0, 4.5, -20, -inf, inf, nan}},
		"sin":  {x.Sin(), 1e5, 0, 3e-7, []float64{0, inf, nan}},
		"cos":  {x.Cos(), 1e5, 0, 3e-7, []float64{inf, nan}},
		"pow":  {x.Pow(y), 100, 3e-6, 0, []float64{0, 1, -1, inf, nan}},
	} {
		expanded := expr.Expand(c.program)
		for _, v := range expr.Schedule(expanded) {
			if v.Op() > expr.OpBitcast {
				t.Fatalf("%s still has %v", name, v.Op())
			}
		}
		check := func(a, b, relative, absolute float64) {
			got, want := at(expanded, a, b), at(c.program, a, b)
			near := math.Abs(got-want) <= relative*math.Abs(want)+absolute
			if got != want && !near && (!math.IsNaN(got) || !math.IsNaN(want)) {
				t.Errorf("%s(%v, %v) = %v, want %v", name, a, b, got, want)
			}
		}
		random := rand.New(rand.NewPCG(1, 2))
		for range 600 {
			a := c.limit * (2*random.Float64() - 1) * math.Pow(c.limit*100, -float64(random.IntN(3))*random.Float64()/2)
			check(a, float64(random.IntN(13)-6)/2, c.relative, c.absolute)
		}
		for _, a := range c.exact {
			check(a, 3, 0, 0)
		}
	}
}

func TestConstantsFold(t *testing.T) {
	i := func(n int64) expr.Value { return expr.IntConst(expr.Int, n) }
	f := func(x float64) expr.Value { return expr.Const(expr.Float, x) }
	for n, c := range [][2]expr.Value{
		{i(math.MaxInt32).Add(i(1)), i(math.MinInt32)},
		{i(-7).Div(i(2)), i(-3)},
		{i(7).Div(i(0)), i(0)},
		{i(-1).ShiftRight(i(28)), i(15)},
		{f(-1e20).Convert(expr.Int), i(math.MinInt32)},
		{f(math.NaN()).Convert(expr.Int), i(0)},
		{f(2.5).Round(), f(2)},
		{f(1).Less(f(2)).Not().Select(x, y), y},
		{x.Times(1).Plus(0).Pow(f(2)), x.Mul(x)},
	} {
		if c[0] != c[1] {
			t.Errorf("case %d: got %v, want %v", n, c[0], c[1])
		}
	}
}

func TestKeysTellProgramsApart(t *testing.T) {
	key := func(v ...expr.Value) []byte { return expr.AppendKey(nil, v...) }
	if !bytes.Equal(key(x.Sub(y)), key(x.Sub(y))) || bytes.Equal(key(x.Sub(y)), key(y.Sub(x))) ||
		bytes.Equal(key(x.Abs(), x), key(x, x.Abs())) {
		t.Error("keys do not follow the programs")
	}
}
