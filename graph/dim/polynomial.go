package dim

import (
	"cmp"
	"math"
	"slices"

	"github.com/godnn/godnn/internal/intern"
)

// A Dim is a polynomial in atoms. Its sorted terms and their sorted factors are interned lists, so that == works.
type (
	term struct {
		coefficient int
		factors     *factor
		next        *term
	}
	factor struct {
		atom *atom
		next *factor
	}
	// atom is a symbol, or a function of two Dims that a polynomial cannot express.
	atom struct {
		kind        kind
		text        string
		left, right Dim
	}
)

var (
	terms   intern.Table[term]
	factors intern.Table[factor]
	atoms   intern.Table[atom]
)

// maxText bounds the work that one Dim can cause.
const maxText = 4096

// monomial is a term in a form that is easy to work with. The constant is the one without atoms.
type monomial struct {
	coefficient int
	atoms       []*atom
}

func fromAtom(a atom) Dim {
	return Dim{terms: terms.Get(term{coefficient: 1, factors: factors.Get(factor{atom: atoms.Get(a)})})}
}

func failed(why string) Dim { return fromAtom(atom{kind: failure, text: why}) }

// atom returns the atom that d consists of, or nil.
func (d Dim) atom() *atom {
	if t := d.terms; d.constant == 0 && t != nil && t.next == nil && t.coefficient == 1 && t.factors.next == nil {
		return t.factors.atom
	}
	return nil
}

func firstFailure(dims ...Dim) (Dim, bool) {
	for _, d := range dims {
		if a := d.atom(); a != nil && a.kind == failure {
			return d, true
		}
	}
	return Dim{}, false
}

func (d Dim) monomials() []monomial {
	var all []monomial
	for t := d.terms; t != nil; t = t.next {
		m := monomial{coefficient: t.coefficient}
		for f := t.factors; f != nil; f = f.next {
			m.atoms = append(m.atoms, f.atom)
		}
		all = append(all, m)
	}
	if d.constant != 0 {
		all = append(all, monomial{coefficient: d.constant})
	}
	return all
}

func compareAtoms(a, b *atom) int {
	return cmp.Or(cmp.Compare(a.kind, b.kind), cmp.Compare(a.text, b.text))
}

// compareMonomials puts higher degrees first. Long division relies on the order surviving multiplication.
func compareMonomials(a, b monomial) int {
	return cmp.Or(len(b.atoms)-len(a.atoms), slices.CompareFunc(a.atoms, b.atoms, compareAtoms))
}

// sum returns the normal form of a sum of monomials, whose atoms are sorted.
func sum(all ...monomial) Dim {
	slices.SortFunc(all, compareMonomials)
	var d Dim
	total, text := 0, 0
	for i, m := range slices.Backward(all) {
		var fits bool
		if total, fits = add(total, m.coefficient); !fits {
			return failed("overflows")
		}
		if total == 0 || i > 0 && slices.Equal(m.atoms, all[i-1].atoms) {
			continue
		}
		var product *factor
		for _, a := range slices.Backward(m.atoms) {
			if text += len(a.text) + 1; text > maxText {
				return failed("is too complex")
			}
			product = factors.Get(factor{a, product})
		}
		if product == nil {
			d.constant = total
		} else {
			d.terms = terms.Get(term{total, product, d.terms})
		}
		total = 0
	}
	return d
}

func add(a, b int) (int, bool) { return a + b, (a+b > a) == (b > 0) }

func multiply(a, b int) (int, bool) {
	return a * b, a == 0 || a*b/a == b && (a != -1 || b != math.MinInt)
}

// Add returns d + e.
func (d Dim) Add(e Dim) Dim {
	if failure, ok := firstFailure(d, e); ok {
		return failure
	}
	if n, fits := add(d.constant, e.constant); fits && e.terms == nil {
		return Dim{n, d.terms}
	}
	return sum(append(d.monomials(), e.monomials()...)...)
}

// Sub returns d - e.
func (d Dim) Sub(e Dim) Dim { return d.Add(e.Mul(Of(-1))) }

// Mul returns d * e.
func (d Dim) Mul(e Dim) Dim {
	if n, fits := multiply(d.constant, e.constant); fits && d.terms == nil && e.terms == nil {
		return Of(n)
	}
	if failure, ok := firstFailure(d, e); ok {
		return failure
	}
	left, right := d.monomials(), e.monomials()
	if len(left)*len(right) > maxText {
		return failed("is too complex")
	}
	var products []monomial
	for _, a := range left {
		for _, b := range right {
			coefficient, fits := multiply(a.coefficient, b.coefficient)
			if !fits {
				return failed("overflows")
			}
			both := slices.Concat(a.atoms, b.atoms)
			slices.SortFunc(both, compareAtoms)
			products = append(products, monomial{coefficient, both})
		}
	}
	return sum(products...)
}

// divideExactly returns the polynomial whose product with e is d, if there is one.
func (d Dim) divideExactly(e Dim) (Dim, bool) {
	const mostSteps = 64
	var quotient Dim
	divisor := e.monomials()[0]
	for range mostSteps {
		if d == (Dim{}) {
			return quotient, true
		}
		m := d.monomials()[0]
		if m.coefficient%divisor.coefficient != 0 {
			break
		}
		m.coefficient /= divisor.coefficient
		for _, a := range divisor.atoms {
			i := slices.Index(m.atoms, a)
			if i < 0 {
				return Dim{}, false
			}
			m.atoms = slices.Delete(m.atoms, i, i+1)
		}
		quotient, d = quotient.Add(sum(m)), d.Sub(sum(m).Mul(e))
	}
	return Dim{}, false
}
