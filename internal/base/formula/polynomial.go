package formula

import (
	"cmp"
	"math"
	"slices"
)

// A polynomial is multiplied out while it is short enough to write in maxText characters, or has at most maxFactors
// factors in all its terms. Past both, the operands that would make it become groups. That only hides equalities.
const (
	maxText    = 4096
	maxFactors = 64
)

// polynomial is the form to calculate in: monomials in their order, none of them zero.
type polynomial []monomial

func (d Expr) monomials() polynomial {
	count := 1
	for t := d.terms; t != nil; t = t.next {
		count++
	}
	p := make(polynomial, 0, count)
	for t := d.terms; t != nil; t = t.next {
		p = append(p, t.monomial)
	}
	if d.constant != 0 {
		p = append(p, monomial{coefficient: d.constant})
	}
	return p
}

// expr interns a polynomial that is within the bounds.
func (p polynomial) expr() Expr {
	var d Expr
	for _, m := range slices.Backward(p) {
		switch {
		case m.factors == nil:
			d.constant = m.coefficient
		case m.coefficient != 0:
			d.terms = terms.Get(term{m, d.terms})
		}
	}
	return d
}

// size returns the number of factors, and whether their text is short.
func (p polynomial) size() (count int, isShort bool) {
	text := 0
	for _, m := range p {
		for f := m.factors; f != nil; f = f.next {
			count, text = count+1, text+len(f.atom.text)+1
			if f.atom.isLong() {
				text += maxText
			}
		}
	}
	return count, text <= maxText
}

func (p polynomial) isBounded() bool {
	count, isShort := p.size()
	return isShort || count <= maxFactors
}

func (f *factor) degree() (n int) {
	for ; f != nil; f = f.next {
		n++
	}
	return n
}

// compareAtoms puts the deepest of those without a text first, since they may contain the others.
func compareAtoms(a, b *atom) int {
	if a == b {
		return 0
	}
	return cmp.Or(cmp.Compare(a.kind, b.kind), cmp.Compare(a.text, b.text), b.depth-a.depth, cmp.Compare(a.digest, b.digest))
}

// compareMonomials puts higher degrees first. Long division relies on the order surviving multiplication.
func compareMonomials(a, b monomial) int {
	order := b.factors.degree() - a.factors.degree()
	for f, g := a.factors, b.factors; order == 0 && f != g; f, g = f.next, g.next {
		order = compareAtoms(f.atom, g.atom)
	}
	return order
}

func (f *factor) times(g *factor) *factor {
	if f == nil || g == nil {
		return cmp.Or(f, g)
	}
	if compareAtoms(f.atom, g.atom) > 0 {
		f, g = g, f
	}
	return factors.Get(factor{f.atom, f.next.times(g)})
}

// over returns f/g, if f has all the factors of g.
func (f *factor) over(g *factor) (*factor, bool) {
	switch {
	case f == nil || g == nil:
		return f, g == nil
	case f.atom == g.atom:
		return f.next.over(g.next)
	}
	rest, ok := f.next.over(g)
	if !ok {
		return nil, false
	}
	return factors.Get(factor{f.atom, rest}), true
}

func add(a, b int) (int, bool) { return a + b, (a+b > a) == (b > 0) }

func multiply(a, b int) (int, bool) {
	return a * b, a == 0 || a*b/a == b && (a != -1 || b != math.MinInt)
}

// plus returns p + by*q, unless a coefficient overflows.
func (p polynomial) plus(by monomial, q polynomial) (sum polynomial, fits bool) {
	sum = make(polynomial, 0, len(p)+len(q))
	for _, m := range q {
		if m.coefficient, fits = multiply(m.coefficient, by.coefficient); !fits {
			return nil, false
		}
		m.factors = m.factors.times(by.factors)
		for len(p) > 0 && compareMonomials(p[0], m) < 0 {
			sum, p = append(sum, p[0]), p[1:]
		}
		if len(p) > 0 && p[0].factors == m.factors {
			if m.coefficient, fits = add(m.coefficient, p[0].coefficient); !fits {
				return nil, false
			}
			p = p[1:]
		}
		if m.coefficient != 0 {
			sum = append(sum, m)
		}
	}
	return append(sum, p...), true
}

// times returns p * q, unless a coefficient overflows or the product is not bounded.
func (p polynomial) times(q polynomial) (product polynomial, ok bool) {
	if len(p) > len(q) {
		p, q = q, p
	}
	pCount, pIsShort := p.size()
	qCount, qIsShort := q.size()
	if len(p)*len(q) > maxText || (!pIsShort || !qIsShort) && pCount*len(q)+qCount*len(p) > maxFactors {
		return nil, false
	}
	for _, m := range p {
		if product, ok = product.plus(m, q); !ok {
			return nil, false
		}
	}
	return product, product.isBounded()
}

// grouped returns d as one atom, unless it is a constant.
func (d Expr) grouped() Expr {
	if d.terms == nil || d.atom() != nil {
		return d
	}
	return group.of(d, Expr{})
}

// Add returns d + e.
func (d Expr) Add(e Expr) Expr {
	if failure, ok := firstFailure(d, e); ok {
		return failure
	}
	if n, fits := add(d.constant, e.constant); fits && (d.terms == nil || e.terms == nil) {
		return Expr{n, cmp.Or(d.terms, e.terms)}
	}
	if d.terms == nil && e.terms == nil {
		return failed("overflows")
	}
	if sum, fits := d.monomials().plus(monomial{coefficient: 1}, e.monomials()); fits && sum.isBounded() {
		return sum.expr()
	}
	return d.grouped().Add(e.grouped())
}

// Sub returns d - e.
func (d Expr) Sub(e Expr) Expr { return d.Add(e.Mul(Of(-1))) }

// Mul returns d * e.
func (d Expr) Mul(e Expr) Expr {
	if failure, ok := firstFailure(d, e); ok {
		return failure
	}
	switch n, fits := multiply(d.constant, e.constant); {
	case d == Of(1):
		return e
	case e == Of(1):
		return d
	case d.terms == nil && e.terms == nil && fits, d == Expr{}, e == Expr{}:
		return Of(n)
	case d.terms == nil && e.terms == nil:
		return failed("overflows")
	}
	if product, ok := d.monomials().times(e.monomials()); ok {
		return product.expr()
	}
	// A coefficient that overflows says nothing of the value: x*2 - 3 may be repeated for ever, where x is 3.
	return d.grouped().Mul(e.grouped())
}

// divideExactly returns the polynomial whose product with e is d, if there is one.
func (d Expr) divideExactly(e Expr) (Expr, bool) {
	const mostSteps = 64
	var result polynomial
	rest, divisor := d.monomials(), e.monomials()
	for range mostSteps {
		if len(rest) == 0 {
			return result.expr(), result.isBounded()
		}
		times := rest[0].coefficient / divisor[0].coefficient
		product, ok := rest[0].factors.over(divisor[0].factors)
		if !ok || times == math.MinInt || rest[0].coefficient%divisor[0].coefficient != 0 {
			break
		}
		result = append(result, monomial{times, product})
		if rest, ok = rest.plus(monomial{-times, product}, divisor); !ok || !rest.isBounded() {
			break
		}
	}
	return Expr{}, false
}
