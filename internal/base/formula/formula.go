// Package formula is the algebra behind package graph/dim, and evaluates many sizes for the price of one.
//
// An [Expr] is a polynomial in atoms, and an atom is a symbol or a function of two more Exprs. All are interned, so
// the sizes of a model form one shared graph. Each polynomial is bounded, and no operation looks more than a few
// levels down, so the graph grows linearly with the model. Written out as a tree it would be exponential: whatever
// needs all of it goes through walk.
package formula

import (
	"slices"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/base/intern"
)

// Expr is an integer expression of symbols, none of which is ever negative. Its methods are those of dim.Dim.
type Expr struct {
	constant int
	terms    *term
}

// The sorted terms of a polynomial and their sorted factors are interned lists, so that == works.
type (
	term struct {
		monomial
		next *term
	}
	// monomial is a product. The constant is the one without factors.
	monomial struct {
		coefficient int
		factors     *factor
	}
	factor struct {
		atom *atom
		next *factor
	}
	// atom is a symbol, or a function that a polynomial cannot express.
	atom struct {
		kind        kind
		left, right Expr

		text    string // the name of a symbol, the cause of a failure, or a function written out if that is short
		depth   int    // of the functions nested in it
		digest  uint64 // of its structure, and so the same in every process
		natural bool   // it is sure not to be negative
	}
)

type kind uint8

const (
	symbol kind = iota
	failure
	quotient
	minimum
	maximum
	broadcast
	group // its left argument, as if in parentheses that are never multiplied out
)

var (
	terms   intern.Table[term]
	factors intern.Table[factor]
	atoms   intern.Table[atom]
)

// Of returns a constant.
func Of(n int) Expr { return Expr{constant: n} }

// Named returns a symbol.
func Named(name string) Expr {
	return fromAtom(atoms.Get(atom{kind: symbol, text: name, digest: digestText(name), natural: true}))
}

func failed(why string) Expr { return fromAtom(atoms.Get(atom{kind: failure, text: why})) }

func fromAtom(a *atom) Expr {
	return Expr{terms: terms.Get(term{monomial: monomial{1, factors.Get(factor{atom: a})}})}
}

// atom returns the atom that d consists of, or nil.
func (d Expr) atom() *atom {
	if t := d.terms; d.constant == 0 && t != nil && t.next == nil && t.coefficient == 1 && t.factors.next == nil {
		return t.factors.atom
	}
	return nil
}

func (a *atom) isFunction() bool { return a.kind > failure }

// atoms yields each factor of each term.
func (d Expr) atoms(yield func(*atom) bool) {
	for t := d.terms; t != nil; t = t.next {
		for f := t.factors; f != nil; f = f.next {
			if !yield(f.atom) {
				return
			}
		}
	}
}

// Const returns the value of an Expr without symbols.
func (d Expr) Const() (n int, ok bool) { return d.constant, d.terms == nil }

// Symbol returns the name of an Expr that is just a symbol.
func (d Expr) Symbol() (name string, ok bool) {
	if a := d.atom(); a != nil && a.kind == symbol {
		return a.text, true
	}
	return "", false
}

// Err returns the error of an Expr that has no value, whatever those of the symbols are.
func (d Expr) Err() error {
	if _, ok := firstFailure(d); ok {
		return errs.Invalid("a size %s", d.atom().text)
	}
	return nil
}

func firstFailure(all ...Expr) (Expr, bool) {
	for _, d := range all {
		if a := d.atom(); a != nil && a.kind == failure {
			return d, true
		}
	}
	return Expr{}, false
}

// walk gives each function under d that is not yet in results its result, after those of its arguments.
// It keeps a stack of its own, since the depth is the model's.
func walk[T any](d Expr, results map[*atom]T, compute func(*atom) T) {
	stack := make([]*atom, 0, 16)
	push := func(d Expr) {
		for a := range d.atoms {
			if _, done := results[a]; !done && a.isFunction() {
				stack = append(stack, a)
			}
		}
	}
	for push(d); len(stack) > 0; {
		top := len(stack) - 1
		a := stack[top]
		if _, done := results[a]; !done {
			push(a.left)
			push(a.right)
			if len(stack) > top+1 {
				continue
			}
			results[a] = compute(a)
		}
		stack = stack[:top]
	}
}

// Symbols returns the sorted names of the symbols in d.
func (d Expr) Symbols() []string {
	var names []string
	collect := func(d Expr) {
		for a := range d.atoms {
			if a.kind == symbol {
				names = append(names, a.text)
			}
		}
	}
	collect(d)
	walk(d, map[*atom]bool{}, func(a *atom) bool {
		collect(a.left)
		collect(a.right)
		return true
	})
	slices.Sort(names)
	return slices.Compact(names)
}

// Substitute returns d with symbols replaced, where replacement has one.
func (d Expr) Substitute(replacement func(name string) (Expr, bool)) Expr {
	functions := map[*atom]Expr{}
	replace := func(a *atom) Expr {
		if a.isFunction() {
			return functions[a]
		}
		if e, ok := replacement(a.text); ok && a.kind == symbol {
			return e
		}
		return fromAtom(a)
	}
	constants := Evaluator{Symbol: func(name string) (int, bool) {
		e, ok := replacement(name)
		return e.constant, ok && e.terms == nil
	}}
	rebuild := func(d Expr) Expr {
		var total Expr
		for _, m := range d.monomials() {
			product := Of(m.coefficient)
			for f := m.factors; f != nil; f = f.next {
				product = product.Mul(replace(f.atom))
			}
			total = total.Add(product)
		}
		if total.Err() != nil { // terms that overflow may yet cancel
			if n, err := constants.Eval(d); err == nil {
				return Of(n)
			}
		}
		return total
	}
	walk(d, functions, func(a *atom) Expr { return a.kind.apply(rebuild(a.left), rebuild(a.right)) })
	return rebuild(d)
}
