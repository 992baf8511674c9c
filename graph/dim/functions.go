package dim

import (
	"fmt"
	"math"

	"github.com/godnn/godnn/internal/ints"
)

type kind uint8

const (
	symbol kind = iota
	failure
	quotient
	minimum
	maximum
	broadcast
)

func (k kind) apply(left, right Dim) Dim {
	switch k {
	case quotient:
		return left.Div(right)
	case minimum:
		return left.Min(right)
	case maximum:
		return left.Max(right)
	default:
		return left.Broadcast(right)
	}
}

// of returns the function as an atom, having failed to simplify it.
func (k kind) of(left, right Dim) Dim {
	if failure, ok := firstFailure(left, right); ok {
		return failure
	}
	if k != quotient && left.String() < right.String() {
		left, right = right, left
	}
	name := [...]string{quotient: "div", minimum: "min", maximum: "max", broadcast: "broadcast"}[k]
	text := fmt.Sprintf("%s(%v,%v)", name, left, right)
	if len(text) > maxText {
		return failed("is too complex")
	}
	return fromAtom(atom{k, text, left, right})
}

// split returns the arguments of d if it is the given function.
func (d Dim) split(k kind) (left, right Dim, ok bool) {
	if a := d.atom(); a != nil && a.kind == k {
		return a.left, a.right, true
	}
	return Dim{}, Dim{}, false
}

// Div returns d / e, rounded down. What divides exactly cancels: 6*a*b / (2*a) is 3*b, even where a is 0.
func (d Dim) Div(e Dim) Dim {
	if failure, ok := firstFailure(d, e); ok {
		return failure
	}
	switch n, known := e.Const(); {
	case e == Dim{}:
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

func (d Dim) divideBy(n int) Dim {
	var whole, rest []monomial
	common := n
	for _, m := range d.monomials() {
		remainder := m.coefficient % n
		times := m.coefficient / n
		if remainder < 0 {
			remainder, times = remainder+n, times-1
		}
		whole, rest = append(whole, monomial{times, m.atoms}), append(rest, monomial{remainder, m.atoms})
		if len(m.atoms) > 0 {
			common = ints.GCD(common, remainder)
		}
	}
	if common == n {
		return sum(whole...)
	}
	for i := range rest {
		rest[i].coefficient /= common
	}
	numerator, divisor := sum(rest...), Of(n/common)
	// (x/a + c)/b is (x + c*a)/(a*b), which keeps the sizes in a chain of strided windows short.
	if x, a, ok := (Dim{terms: numerator.terms}).split(quotient); ok && a.terms == nil {
		return sum(whole...).Add(x.Add(Of(numerator.constant).Mul(a)).Div(a.Mul(divisor)))
	}
	return sum(whole...).Add(quotient.of(numerator, divisor))
}

// Mod returns d - d/e*e.
func (d Dim) Mod(e Dim) Dim { return d.Sub(d.Div(e).Mul(e)) }

// Min returns the lesser of d and e.
func (d Dim) Min(e Dim) Dim {
	switch {
	case d.AtMost(e):
		return d
	case e.AtMost(d):
		return e
	}
	return minimum.of(d, e)
}

// Max returns the greater of d and e.
func (d Dim) Max(e Dim) Dim {
	switch {
	case d.AtMost(e):
		return e
	case e.AtMost(d):
		return d
	}
	return maximum.of(d, e)
}

// Broadcast returns the size that NumPy's broadcasting gives to d and e, provided that they are equal or one is 1.
func (d Dim) Broadcast(e Dim) Dim {
	if failure, ok := firstFailure(d, e); ok {
		return failure
	}
	switch {
	case d == e || e == Of(1) || d.absorbs(e):
		return d
	case d == Of(1) || e.absorbs(d):
		return e
	case d.terms == nil:
		return d
	case e.terms == nil:
		return e
	}
	return broadcast.of(d, e)
}

// absorbs reports whether e adds nothing when it is broadcast with d.
func (d Dim) absorbs(e Dim) bool {
	if x, limit, ok := e.split(minimum); ok && x == d && Of(2).AtMost(limit) {
		return true
	}
	left, right, ok := d.split(broadcast)
	return ok && (left == e || right == e || left.absorbs(e) || right.absorbs(e))
}

// AtMost reports whether d <= e is sure to hold. It may overlook that it does.
func (d Dim) AtMost(e Dim) bool {
	if d.terms == e.terms {
		return d.constant <= e.constant
	}
	const depth = 4
	return e.Sub(d).isNatural(depth)
}

// isNatural tries to prove d >= 0. The depth bounds the minima and maxima that it opens.
func (d Dim) isNatural(depth int) bool {
	all, natural := d.monomials(), true
	for _, m := range all {
		natural = natural && m.coefficient > 0
		for _, a := range m.atoms {
			natural = natural && a.isNatural()
		}
	}
	for _, m := range all {
		if natural || depth == 0 || len(m.atoms) != 1 || m.atoms[0].kind != minimum && m.atoms[0].kind != maximum {
			continue
		}
		a, others := m.atoms[0], d.Sub(sum(m))
		with := func(arg Dim) bool { return others.Add(arg.Mul(Of(m.coefficient))).isNatural(depth - 1) }
		if (a.kind == maximum) == (m.coefficient > 0) {
			return with(a.left) || with(a.right)
		}
		return with(a.left) && with(a.right)
	}
	return natural
}

func (a *atom) isNatural() bool {
	switch a.kind {
	case symbol, broadcast:
		return true
	case maximum:
		return a.left.isNatural(0) || a.right.isNatural(0)
	default:
		return a.kind != failure && a.left.isNatural(0) && a.right.isNatural(0)
	}
}
