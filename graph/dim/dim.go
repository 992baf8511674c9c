// Package dim holds symbolic sizes, such as batch*seq or (height+1)/2, for the dims of a graph's values.
package dim

import (
	"github.com/godnn/godnn/internal/base/formula"
	"github.com/godnn/godnn/internal/base/lists"
)

// Dim is an integer expression of named symbols, none of which is ever negative. The zero Dim is 0.
//
// It is an immutable value in a normal form: if two are ==, they are equal for all values of the symbols. Sums and
// products that are equal are also ==, unless they would take thousands of characters to multiply out.
//
// A Dim shares the Dims that it is made from. So the cost of making one does not grow with the steps that led to it,
// and that of evaluating one grows linearly.
//
// A constant that overflows, or a division by zero, gives a Dim that carries an error. Methods pass such a Dim on,
// and [Dim.Eval] reports it.
type Dim formula.Expr

func (d Dim) expr() formula.Expr { return formula.Expr(d) }

// Of returns a known size.
func Of(n int) Dim { return Dim(formula.Of(n)) }

// List returns known sizes.
func List(sizes ...int) []Dim {
	return lists.Map(sizes, Of)
}

// Named returns a symbol. Symbols of the same name are the same.
func Named(name string) Dim { return Dim(formula.Named(name)) }

// Product returns the number of elements of a tensor with the given dims.
func Product(dims ...Dim) Dim {
	product := Of(1)
	for _, d := range dims {
		product = product.Mul(d)
	}
	return product
}

// Const returns the value of a Dim without symbols.
func (d Dim) Const() (n int, ok bool) { return d.expr().Const() }

// Symbol returns the name of a Dim that is just a symbol.
func (d Dim) Symbol() (name string, ok bool) { return d.expr().Symbol() }

// Symbols returns the sorted names of the symbols in d.
func (d Dim) Symbols() []string { return d.expr().Symbols() }

// Eval returns the value of d, given those of its symbols. A value that overflows is an error.
func (d Dim) Eval(symbols map[string]int) (int, error) {
	e := formula.Evaluator{Symbol: func(name string) (int, bool) {
		n, ok := symbols[name]
		return n, ok
	}}
	return e.Eval(d.expr())
}

// String returns an expression such as "2*batch+1". In place of one of more than 256 characters it returns a name
// such as "size#5d0c81f3", which is the same for Dims that are ==.
func (d Dim) String() string { return d.expr().String() }

// Substitute returns d with the given symbols replaced.
func (d Dim) Substitute(symbols map[string]Dim) Dim {
	return Dim(d.expr().Substitute(func(name string) (formula.Expr, bool) {
		e, ok := symbols[name]
		return e.expr(), ok
	}))
}

// Add returns d + e.
func (d Dim) Add(e Dim) Dim { return Dim(d.expr().Add(e.expr())) }

// Sub returns d - e.
func (d Dim) Sub(e Dim) Dim { return Dim(d.expr().Sub(e.expr())) }

// Mul returns d * e.
func (d Dim) Mul(e Dim) Dim { return Dim(d.expr().Mul(e.expr())) }

// Div returns d / e, rounded down. What divides exactly cancels: 6*a*b / (2*a) is 3*b, even where a is 0.
func (d Dim) Div(e Dim) Dim { return Dim(d.expr().Div(e.expr())) }

// Mod returns d - d/e*e.
func (d Dim) Mod(e Dim) Dim { return d.Sub(d.Div(e).Mul(e)) }

// Min returns the lesser of d and e.
func (d Dim) Min(e Dim) Dim { return Dim(d.expr().Min(e.expr())) }

// Max returns the greater of d and e.
func (d Dim) Max(e Dim) Dim { return Dim(d.expr().Max(e.expr())) }

// Broadcast returns the size that NumPy's broadcasting gives to d and e, provided that they are equal or one is 1.
func (d Dim) Broadcast(e Dim) Dim { return Dim(d.expr().Broadcast(e.expr())) }

// AtMost reports whether d <= e is sure to hold. It may overlook that it does.
func (d Dim) AtMost(e Dim) bool { return d.expr().AtMost(e.expr()) }
