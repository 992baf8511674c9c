package expr_test

import (
	"testing"

	"github.com/godnn/godnn/internal/kernel/expr"
)

func TestAnInputIsSubstitutedOnceWhenItsUserSimplifies(t *testing.T) {
	a, b, c := expr.Input(0, expr.Float), expr.Input(1, expr.Float), expr.Input(2, expr.Bool)
	if got := c.Select(a, b).Substitute(a.Const(-7.5), a, c.Const(0)); got != a {
		t.Errorf("the choice is %v, want %v", got, a)
	}
	if got := b.Pow(a).Substitute(a.Const(1), a); got != a {
		t.Errorf("the power is %v, want %v", got, a)
	}
}
