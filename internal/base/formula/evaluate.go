package formula

import (
	"math"
	"math/big"
	"sync"

	"github.com/godnn/godnn/internal/base/errs"
)

// Evaluator gives the values of expressions for one value of each symbol. It computes each function once, so all the
// sizes of a model together cost what their graph does. It is safe for concurrent use.
type Evaluator struct {
	// Symbol returns the value of a symbol, if it has one.
	Symbol func(name string) (int, bool)

	mu        sync.Mutex
	functions map[*atom]number
}

// number is a value, or the reason that there is none.
//
// The normal form multiplies sums out and splits quotients by constants, so its parts can overflow where no step of
// the caller's did. Those parts are computed exactly.
type number struct {
	small int
	large *big.Int // instead, if an int cannot hold it
	err   error
}

// maxBits bounds a large number. It holds the longest product of ints that is ever multiplied out.
const maxBits = 64 * maxText / 2

func (n number) big() *big.Int {
	if n.large != nil {
		return n.large
	}
	return big.NewInt(int64(n.small))
}

func fromBig(n *big.Int) number {
	if n.IsInt64() && int64(int(n.Int64())) == n.Int64() {
		return number{small: int(n.Int64())}
	}
	return number{large: n}
}

func overflow(d Expr) error { return errs.Invalid("the size %v overflows", d) }

// Eval returns the value of d.
func (e *Evaluator) Eval(d Expr) (int, error) {
	for a := range d.atoms {
		if a.isFunction() {
			return e.evalNested(d)
		}
	}
	return e.integer(d)
}

func (e *Evaluator) evalNested(d Expr) (int, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.functions == nil {
		e.functions = map[*atom]number{}
	}
	walk(d, e.functions, e.function)
	return e.integer(d)
}

func (e *Evaluator) integer(d Expr) (int, error) {
	n := e.polynomial(d)
	if n.large != nil {
		return 0, overflow(d)
	}
	return n.small, n.err
}

// polynomial evaluates d, whose functions have been.
func (e *Evaluator) polynomial(d Expr) number {
	var fits bool
	sum := d.constant
	for t := d.terms; t != nil; t = t.next {
		product := t.coefficient
		for f := t.factors; f != nil; f = f.next {
			n := e.atom(f.atom)
			if n.err != nil {
				return n
			}
			if product, fits = multiply(product, n.small); !fits || n.large != nil {
				return e.largePolynomial(d)
			}
		}
		if sum, fits = add(sum, product); !fits {
			return e.largePolynomial(d)
		}
	}
	return number{small: sum}
}

func (e *Evaluator) largePolynomial(d Expr) number {
	sum := big.NewInt(int64(d.constant))
	for t := d.terms; t != nil; t = t.next {
		product := big.NewInt(int64(t.coefficient))
		for f := t.factors; f != nil; f = f.next {
			n := e.atom(f.atom)
			if n.err != nil {
				return n
			}
			if product.Mul(product, n.big()).BitLen() > maxBits {
				return number{err: overflow(d)}
			}
		}
		sum.Add(sum, product)
	}
	return fromBig(sum)
}

func (e *Evaluator) atom(a *atom) number {
	switch a.kind {
	case symbol:
		if n, ok := e.Symbol(a.text); ok {
			return number{small: n}
		}
		return number{err: errs.Invalid("the size %q has no value", a.text)}
	case failure:
		return number{err: fromAtom(a).Err()}
	default:
		return e.functions[a]
	}
}

func (e *Evaluator) function(a *atom) number {
	left, right := e.polynomial(a.left), e.polynomial(a.right)
	switch {
	case left.err != nil:
		return left
	case right.err != nil:
		return right
	case a.kind == group:
		return left
	case left.large != nil && a.kind == quotient && a.right.terms == nil:
		return fromBig(new(big.Int).Div(left.large, right.big()))
	case left.large != nil:
		return number{err: overflow(a.left)}
	case right.large != nil:
		return number{err: overflow(a.right)}
	case a.kind == quotient && right.small != 0 && left.small != math.MinInt:
		times, _ := divideFloor(left.small, right.small)
		return number{small: times}
	}
	result := a.kind.apply(Of(left.small), Of(right.small))
	return number{small: result.constant, err: result.Err()}
}
