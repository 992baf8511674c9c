package ir

import (
	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/internal/base/formula"
)

// Symbols has a value for each symbol, and remembers what it has computed from them. Dims share most of their
// formulas with earlier ones, so evaluating each of a graph's alone would take quadratic time.
type Symbols struct{ evaluator formula.Evaluator }

// NewSymbols returns the symbols with the given values, which must not change.
func NewSymbols(values map[string]int) *Symbols {
	return &Symbols{formula.Evaluator{Symbol: func(name string) (int, bool) {
		n, ok := values[name]
		return n, ok
	}}}
}

// SampleSymbols returns symbols that all have one value.
func SampleSymbols(value int) *Symbols {
	return &Symbols{formula.Evaluator{Symbol: func(string) (int, bool) { return value, true }}}
}

// Size returns the value of a dim.
func (s *Symbols) Size(d dim.Dim) (int, error) { return s.evaluator.Eval(formula.Expr(d)) }

// Sizes returns the values of dims.
func (s *Symbols) Sizes(dims []dim.Dim) ([]int, error) {
	sizes := make([]int, len(dims))
	for i, d := range dims {
		var err error
		if sizes[i], err = s.Size(d); err != nil {
			return nil, err
		}
	}
	return sizes, nil
}

// Eval returns the values of a few dims. For those of a whole graph, use one [Symbols].
func Eval(dims []dim.Dim, values map[string]int) ([]int, error) {
	return NewSymbols(values).Sizes(dims)
}
