// Package dim holds symbolic sizes, such as batch*seq or (height+1)/2, for the dims of a graph's values.
package dim

import (
	"slices"
	"strconv"
	"strings"

	"github.com/godnn/godnn/internal/errs"
)

// Dim is an integer expression of named symbols, none of which is ever negative. The zero Dim is 0.
//
// It is an immutable value in a normal form: if two are ==, they are equal for all values of the symbols. Sums and
// products that are equal are also ==.
//
// A Dim that overflows, divides by zero or grows past some thousand characters carries an error. Methods pass such
// a Dim on, and [Dim.Eval] reports it.
type Dim struct {
	constant int
	terms    *term
}

// Of returns a known size.
func Of(n int) Dim { return Dim{constant: n} }

// List returns known sizes.
func List(sizes ...int) []Dim {
	dims := make([]Dim, len(sizes))
	for i, n := range sizes {
		dims[i] = Of(n)
	}
	return dims
}

// Named returns a symbol. Symbols of the same name are the same.
func Named(name string) Dim { return fromAtom(atom{kind: symbol, text: name}) }

// Product returns the number of elements of a tensor with the given dims.
func Product(dims ...Dim) Dim {
	product := Of(1)
	for _, d := range dims {
		product = product.Mul(d)
	}
	return product
}

// Const returns the value of a Dim without symbols.
func (d Dim) Const() (n int, ok bool) { return d.constant, d.terms == nil }

// Symbol returns the name of a Dim that is just a symbol.
func (d Dim) Symbol() (name string, ok bool) {
	if a := d.atom(); a != nil && a.kind == symbol {
		return a.text, true
	}
	return "", false
}

// Symbols returns the sorted names of the symbols in d.
func (d Dim) Symbols() []string {
	var names []string
	for _, m := range d.monomials() {
		for _, a := range m.atoms {
			if a.kind == symbol {
				names = append(names, a.text)
			}
			names = slices.Concat(names, a.left.Symbols(), a.right.Symbols())
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Eval returns the value of d, given those of its symbols.
func (d Dim) Eval(symbols map[string]int) (int, error) {
	sum, fits := d.constant, true
	for t := d.terms; t != nil; t = t.next {
		product := t.coefficient
		for f := t.factors; f != nil && fits; f = f.next {
			n, err := f.atom.eval(symbols)
			if err != nil {
				return 0, err
			}
			product, fits = multiply(product, n)
		}
		if fits {
			sum, fits = add(sum, product)
		}
		if !fits {
			return 0, errs.Invalid("the size %v overflows", d)
		}
	}
	return sum, nil
}

func (a *atom) eval(symbols map[string]int) (int, error) {
	switch n, ok := symbols[a.text]; {
	case a.kind == failure:
		return 0, errs.Invalid("a size %s", a.text)
	case a.kind == symbol && !ok:
		return 0, errs.Invalid("the size %q has no value", a.text)
	case a.kind == symbol:
		return n, nil
	}
	left, err := a.left.Eval(symbols)
	if err != nil {
		return 0, err
	}
	right, err := a.right.Eval(symbols)
	if err != nil {
		return 0, err
	}
	return a.kind.apply(Of(left), Of(right)).Eval(nil)
}

// String returns an expression such as "2*batch+1".
func (d Dim) String() string {
	var text strings.Builder
	for i, m := range d.monomials() {
		if i > 0 && m.coefficient > 0 {
			text.WriteByte('+')
		}
		var words []string
		switch {
		case m.coefficient == -1 && len(m.atoms) > 0:
			text.WriteByte('-')
		case m.coefficient != 1 || len(m.atoms) == 0:
			words = append(words, strconv.Itoa(m.coefficient))
		}
		for _, a := range m.atoms {
			words = append(words, a.text)
		}
		text.WriteString(strings.Join(words, "*"))
	}
	if d == (Dim{}) {
		return "0"
	}
	return text.String()
}

// Substitute returns d with the given symbols replaced.
func (d Dim) Substitute(symbols map[string]Dim) Dim {
	var total Dim
	for _, m := range d.monomials() {
		product := Of(m.coefficient)
		for _, a := range m.atoms {
			replacement, ok := symbols[a.text]
			switch {
			case a.kind > failure:
				replacement = a.kind.apply(a.left.Substitute(symbols), a.right.Substitute(symbols))
			case !ok || a.kind == failure:
				replacement = fromAtom(*a)
			}
			product = product.Mul(replacement)
		}
		total = total.Add(product)
	}
	return total
}
