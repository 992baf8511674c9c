package formula

import (
	"cmp"
	"math"
	"slices"

	"github.com/godnn/godnn/internal/base/ints"
)

func (k kind) apply(left, right Expr) Expr {
	switch k {
	case quotient:
		return left.Div(right)
	case minimum:
		return left.Min(right)
	case maximum:
		return left.Max(right)
	case broadcast:
		return left.Broadcast(right)
	default:
		return left.grouped()
	}
}

// of returns the function as an atom, having failed to simplify it.
func (k kind) of(left, right Expr) Expr {
	if failure, ok := firstFailure(left, right); ok {
		return failure
	}
	leftText, rightText := left.text(), right.text()
	if k != quotient && k != group && goesAfter(left, right, leftText, rightText) {
		left, right, leftText, rightText = right, left, rightText, leftText
	}
	a := atom{
		kind: k, left: left, right: right, text: k.text(leftText, rightText),
		digest: mix(mix(uint64(k), left.digest()), right.digest()),
	}
	for _, argument := range []Expr{left, right} {
		for inner := range argument.atoms {
			a.depth = max(a.depth, inner.depth+1)
		}
	}
	switch x, y := left.monomials().isPlainlyNatural(), right.monomials().isPlainlyNatural(); k {
	case broadcast:
		a.natural = true
	case maximum:
		a.natural = x || y
	default:
		a.natural = x && y
	}
	return fromAtom(atoms.Get(a))
}

// goesAfter orders the arguments of a symmetric function: one without a text first, and so a constant last.
func goesAfter(d, e Expr, dText, eText string) bool {
	if (dText == "") != (eText == "") {
		return eText == ""
	}
	return cmp.Or(cmp.Compare(dText, eText), cmp.Compare(d.digest(), e.digest())) < 0
}

// split returns the arguments of d if it is the given function.
func (d Expr) split(k kind) (left, right Expr, ok bool) {
	if a := d.atom(); a != nil && a.kind == k {
		return a.left, a.right, true
	}
	return Expr{}, Expr{}, false
}

// Div returns d / e, rounded down. What divides exactly cancels.
func (d Expr) Div(e Expr) Expr {
	if failure, ok := firstFailure(d, e); ok {
		return failure
	}
	switch n, known := e.Const(); {
	case e == Expr{}:
		return failed("divides by zero")
	case known && n > 0:
		return d.divideBy(n)
	case known && n == math.MinInt:
		return failed("overflows")
	case known:
		return d.Mul(Of(-1)).Div(e.Mul(Of(-1)))
	}
	if exact, ok := d.divideExactly(e); ok {
		return exact
	}
	return quotient.of(d, e)
}

// divideFloor returns the quotient rounded down, and the remainder that goes with it.
func divideFloor(a, b int) (times, remainder int) {
	if a%b != 0 && (a < 0) != (b < 0) {
		return a/b - 1, a%b + b
	}
	return a / b, a % b
}

func (d Expr) divideBy(n int) Expr {
	whole, rest, common := d.monomials(), d.monomials(), n
	for i, m := range whole {
		whole[i].coefficient, rest[i].coefficient = divideFloor(m.coefficient, n)
		if m.factors != nil {
			common = ints.GCD(common, rest[i].coefficient)
		}
	}
	if common == n {
		return whole.expr()
	}
	for i := range rest {
		rest[i].coefficient /= common
	}
	numerator, divisor := rest.expr(), n/common
	// (x/a + c)/b is (x + c*a)/(a*b), which keeps the sizes in a chain of strided windows short.
	if x, a, ok := (Expr{terms: numerator.terms}).split(quotient); ok && a.terms == nil {
		if both, fits := multiply(a.constant, divisor); fits {
			return whole.expr().Add(x.Add(Of(numerator.constant * a.constant)).Div(Of(both)))
		}
	}
	return whole.expr().Add(quotient.of(numerator, Of(divisor)))
}

// Min returns the lesser of d and e.
func (d Expr) Min(e Expr) Expr {
	switch {
	case d.AtMost(e):
		return d
	case e.AtMost(d):
		return e
	}
	return minimum.of(d, e)
}

// Max returns the greater of d and e.
func (d Expr) Max(e Expr) Expr {
	switch {
	case d.AtMost(e):
		return e
	case e.AtMost(d):
		return d
	}
	return maximum.of(d, e)
}

// Broadcast returns the size that NumPy's broadcasting gives to d and e, provided that they are equal or one is 1.
func (d Expr) Broadcast(e Expr) Expr {
	if failure, ok := firstFailure(d, e); ok {
		return failure
	}
	switch {
	case d == e || e == Of(1) || d.absorbs(e, searchDepth):
		return d
	case d == Of(1) || e.absorbs(d, searchDepth):
		return e
	case d.terms == nil:
		return d
	case e.terms == nil:
		return e
	}
	return broadcast.of(d, e)
}

// searchDepth bounds the nested functions that a proof opens.
const searchDepth = 4

// absorbs reports whether e adds nothing when it is broadcast with d. The depth bounds the long atoms that it opens.
func (d Expr) absorbs(e Expr, depth int) bool {
	if x, limit, ok := e.split(minimum); ok && x == d && Of(2).AtMost(limit) {
		return true
	}
	left, right, ok := d.split(broadcast)
	if ok && d.atom().isLong() {
		depth--
	}
	return ok && depth >= 0 && (left == e || right == e || left.absorbs(e, depth) || right.absorbs(e, depth))
}

// AtMost reports whether d <= e is sure to hold. It may overlook that it does.
func (d Expr) AtMost(e Expr) bool {
	if d.terms == e.terms {
		return d.constant <= e.constant
	}
	if _, ok := firstFailure(d, e); ok {
		return false
	}
	difference, fits := e.monomials().plus(monomial{coefficient: -1}, d.monomials())
	return fits && difference.isNatural(searchDepth)
}

// isNatural tries to prove p >= 0. The depth bounds the minima and maxima that it opens.
func (p polynomial) isNatural(depth int) bool {
	if natural := p.isPlainlyNatural(); natural || depth == 0 {
		return natural
	}
	i := slices.IndexFunc(p, func(m monomial) bool {
		f := m.factors
		return f != nil && f.next == nil && (f.atom.kind == minimum || f.atom.kind == maximum)
	})
	if i < 0 {
		return false
	}
	a, coefficient, others := p[i].factors.atom, p[i].coefficient, slices.Concat(p[:i], p[i+1:])
	with := func(argument Expr) bool {
		opened, fits := others.plus(monomial{coefficient: coefficient}, argument.monomials())
		return fits && opened.isNatural(depth-1)
	}
	if (a.kind == maximum) == (coefficient > 0) {
		return with(a.left) || with(a.right)
	}
	return with(a.left) && with(a.right)
}

func (p polynomial) isPlainlyNatural() bool {
	for _, m := range p {
		if m.coefficient < 0 {
			return false
		}
		for f := m.factors; f != nil; f = f.next {
			if !f.atom.natural {
				return false
			}
		}
	}
	return true
}
