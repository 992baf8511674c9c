package rewrite

import (
	"math"
	"slices"

	"github.com/godnn/godnn/internal/compiler/ir"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/internal/kernel/funcs"
)

// recognizeGELU finds x * (1 + f(x))/2 in a program, with its factors in any order, where f is erf(x/√2) or its
// approximation by tanh.
func recognizeGELU(_ *rewriter, n *ir.Node) *ir.Value {
	m, ok := n.Op.(ir.Map)
	if !ok || !slices.ContainsFunc(expr.Schedule(m.Program), isSigmoidal) {
		return nil
	}
	name := m.Name
	program := m.Program.Rewrite(func(v expr.Value) expr.Value {
		if gelu, f, ok := asGELU(v); ok {
			name = f
			return gelu
		}
		return v
	})
	if program == m.Program {
		return nil
	}
	return n.With(ir.Map{Name: name, Program: program}, n.In...).Out[0]
}

func isSigmoidal(v expr.Value) bool { return v.Op() == expr.OpErf || v.Op() == expr.OpTanh }

// factors returns the factors of a product that are not constant, and the product of those that are.
func factors(v expr.Value, depth int) (variable []expr.Value, constant float64) {
	switch {
	case v.Op() == expr.OpConst:
		return nil, v.Float()
	case v.Op() != expr.OpMul || depth == 0:
		return []expr.Value{v}, 1
	}
	left, a := factors(v.Args()[0], depth-1)
	right, b := factors(v.Args()[1], depth-1)
	return append(left, right...), a * b
}

func asGELU(v expr.Value) (gelu expr.Value, name string, ok bool) {
	parts, half := factors(v, 2)
	if len(parts) != 2 || half != 0.5 {
		return v, "", false
	}
	for i, x := range parts {
		f, offset, ok := withConstant(parts[1-i], expr.OpAdd)
		if !ok || offset != 1 || !isSigmoidal(f) {
			continue
		}
		name, want := "gelu_erf", cubic{0, 1 / math.Sqrt2}
		if k := math.Sqrt(2 / math.Pi); f.Op() == expr.OpTanh {
			name, want = "gelu_tanh", cubic{0, k, 0, 0.044715 * k}
		}
		isClose := func(a, b float64) bool { return math.Abs(a-b) <= 1e-6*b }
		if got, ok := asCubic(f.Args()[0], x, 6); ok && slices.EqualFunc(got[:], want[:], isClose) {
			gelu, err := funcs.Call{Name: name}.Apply(x)
			return gelu, name, err == nil
		}
	}
	return v, "", false
}

// cubic holds the coefficients of a polynomial, the constant first.
type cubic [4]float64

func asCubic(v, x expr.Value, depth int) (p cubic, ok bool) {
	switch {
	case v == x:
		return cubic{0, 1}, true
	case v.Op() == expr.OpConst:
		return cubic{v.Float()}, true
	case depth == 0 || v.Op() != expr.OpAdd && v.Op() != expr.OpMul && v.Op() != expr.OpDiv:
		return p, false
	}
	a, ok := asCubic(v.Args()[0], x, depth-1)
	b, alsoOK := asCubic(v.Args()[1], x, depth-1)
	if ok = ok && alsoOK; v.Op() == expr.OpDiv {
		b, ok = cubic{1 / b[0]}, ok && b == cubic{b[0]}
	}
	for i := range a {
		if v.Op() == expr.OpAdd {
			p[i] = a[i] + b[i]
			continue
		}
		for j := range b {
			if i+j < len(p) {
				p[i+j] += a[i] * b[j]
			} else {
				ok = ok && a[i]*b[j] == 0
			}
		}
	}
	return p, ok
}
