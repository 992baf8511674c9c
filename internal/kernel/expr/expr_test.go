package expr_test

import (
	"bytes"
	"math"
	"testing"

	"github.com/godnn/godnn/internal/kernel/expr"
)

var x, y = expr.Input(0, expr.Float), expr.Input(1, expr.Float)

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
