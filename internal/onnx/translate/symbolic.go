package translate

import (
	"math"
	"slices"

	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/internal/base/formula"
	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/base/lists"
	"github.com/godnn/godnn/internal/onnx/hostops"
	"github.com/godnn/godnn/tensor"
)

// A symbolic value is a small tensor of whole numbers that are functions of the input shapes, such as the result of
// Shape. Operators on it work on its elements here, and leave nothing to do at run time. A bool is 0 or 1.
const maxSymbolic = 64

// openEnd is the least number that exporters write to mean "as far as it goes".
const openEnd = math.MaxInt32

var zero, one = dim.Of(0), dim.Of(1)

// smallLen returns the number of elements of v, if it is static and few enough for a symbolic value.
func smallLen(v value) (int, bool) {
	n, ok := volume(v).Const()
	return n, ok && n <= maxSymbolic
}

func constants(dims []dim.Dim) ([]int, bool) {
	list := make([]int, len(dims))
	for i, d := range dims {
		var ok bool
		if list[i], ok = d.Const(); !ok {
			return nil, false
		}
	}
	return list, true
}

func (t *translator) statics(dims []dim.Dim) []int {
	return lists.Map(dims, t.static)
}

func integers(dtype tensor.DType, elements, dims []int) (*tensor.Tensor, error) {
	data, err := hostops.FromInts(elements, dims...)
	if err != nil || dtype == tensor.S64 {
		return data, err
	}
	return data.Convert(dtype)
}

// symbolic returns a value with the given elements and static dims. It is a constant if they have no symbols.
func (t *translator) symbolic(dtype tensor.DType, elements []dim.Dim, dims ...dim.Dim) value {
	if list, ok := constants(elements); ok {
		return t.tensor(must(integers(dtype, list, t.statics(dims))))
	}
	v := t.valid(t.graph.Reshape(t.graph.Sizes(elements...), dims...))
	if dtype != tensor.S64 {
		v = t.valid(t.graph.Cast(v, dtype))
	}
	t.elements[v] = elements
	return v
}

// withElements returns a symbolic value in place of one that the graph computes, whose elements are given.
//
// Arithmetic that makes a long formula may well be no size, but a hash that wraps around or a large float, which a formula
// would call an overflow. So there the graph keeps its nodes for any use as data, and the formula serves only as a size.
func (t *translator) withElements(v value, elements []dim.Dim) value {
	if !slices.ContainsFunc(elements, isLong) {
		return t.symbolic(v.DType(), elements, v.Dims()...)
	}
	t.elements[v] = elements
	return v
}

func isLong(d dim.Dim) bool { return formula.Expr(d).IsLong() }

// size returns a dim as a scalar of s64.
func (t *translator) size(d dim.Dim) value { return t.symbolic(tensor.S64, []dim.Dim{d}) }

// evaluate returns the elements of v if it is a constant, and nil otherwise.
func (t *translator) evaluate(v value) *tensor.Tensor {
	if _, ok := t.data[v]; !ok && v.IsConstant() {
		t.data[v] = must(t.graph.Evaluate(t.ctx, v))
		t.evaluated[v] = t.tensor(t.data[v])
	}
	return t.data[v]
}

// known returns the elements of a symbolic value, or of a constant that could be one.
func (t *translator) known(v value) ([]dim.Dim, bool) {
	if elements, ok := t.elements[v]; ok {
		return elements, true
	}
	if _, small := smallLen(v); !small || !v.IsConstant() {
		return nil, false
	}
	data := t.evaluate(v)
	list := hostops.Ints(data)
	for i, n := range list {
		if v.DType().IsFloat() && float64(n) != data.At(i) {
			return nil, false
		}
	}
	return dim.List(list...), true
}

// allKnown returns the elements of each value, if all are known and at least one has symbols.
func (t *translator) allKnown(values []value) ([][]dim.Dim, bool) {
	if !slices.ContainsFunc(values, func(v value) bool { return t.elements[v] != nil }) {
		return nil, false
	}
	all := make([][]dim.Dim, len(values))
	for i, v := range values {
		var ok bool
		if all[i], ok = t.known(v); !ok {
			return nil, false
		}
	}
	return all, true
}

// move applies f, which only copies elements from its arguments. If those are symbolic, it learns where each
// element goes by applying f to their positions.
func (t *translator) move(f func(args ...value) value, args ...value) value {
	result := t.valid(f(args...))
	all, ok := t.allKnown(args)
	if _, small := smallLen(result); !ok || !small {
		return result
	}
	var pool []dim.Dim
	positions := make([]value, len(args))
	for i, elements := range all {
		positions[i] = t.tensor(must(hostops.FromInts(ints.Range(len(pool), len(pool)+len(elements)), t.statics(args[i].Dims())...)))
		pool = append(pool, elements...)
	}
	moved := t.evaluate(t.valid(f(positions...)))
	if moved == nil {
		return result
	}
	return t.withElements(result, ints.Pick(pool, hostops.Ints(moved)))
}

// fold returns the result of an elementwise function as a symbolic value, if it can be one.
func (t *translator) fold(name string, result value, args []value) value {
	n, small := smallLen(result)
	f := symbolicFuncs[name]
	if _, ok := t.allKnown(args); !ok || !small || f == nil || !holdsSizes(result.DType()) {
		return result
	}
	columns := make([][]dim.Dim, len(args))
	for i, arg := range args {
		if volume(arg) != volume(result) && volume(arg) != one {
			arg = t.expand(arg, result.Dims()...)
		}
		if columns[i], _ = t.known(arg); slices.ContainsFunc(columns[i], isHuge) {
			return result
		}
	}
	elements := make([]dim.Dim, n)
	for i := range elements {
		var x [3]dim.Dim
		for j, column := range columns {
			x[j] = column[i%len(column)]
		}
		elements[i] = f(t, x[0], x[1], x[2])
		if formula.Expr(elements[i]).Err() != nil {
			return result
		}
	}
	return t.withElements(result, elements)
}

// holdsSizes reports whether arithmetic on sizes is exact in a type.
func holdsSizes(dtype tensor.DType) bool {
	return dtype == tensor.Bool || dtype.Bits() >= 32 && (dtype.IsSigned() || dtype.IsFloat())
}

func isHuge(d dim.Dim) bool {
	n, ok := d.Const()
	return ok && (n > 1<<40 || n < -1<<40)
}

// symbolicFuncs says what some elementwise functions do to whole numbers.
var symbolicFuncs = map[string]func(t *translator, x, y, z dim.Dim) dim.Dim{
	"floor": unchanged, "ceil": unchanged, "round": unchanged,
	"neg":       func(_ *translator, x, _, _ dim.Dim) dim.Dim { return zero.Sub(x) },
	"add":       func(_ *translator, x, y, _ dim.Dim) dim.Dim { return x.Add(y) },
	"sub":       func(_ *translator, x, y, _ dim.Dim) dim.Dim { return x.Sub(y) },
	"mul":       func(_ *translator, x, y, _ dim.Dim) dim.Dim { return x.Mul(y) },
	"div_trunc": func(t *translator, x, y, _ dim.Dim) dim.Dim { return t.quotient(x, y) },
	"mod":       func(_ *translator, x, y, _ dim.Dim) dim.Dim { return x.Mod(y) },
	"min":       func(_ *translator, x, y, _ dim.Dim) dim.Dim { return x.Min(y) },
	"max":       func(_ *translator, x, y, _ dim.Dim) dim.Dim { return x.Max(y) },
	"lt":        func(t *translator, x, y, _ dim.Dim) dim.Dim { return t.less(x, y) },
	"gt":        func(t *translator, x, y, _ dim.Dim) dim.Dim { return t.less(y, x) },
	"le":        func(t *translator, x, y, _ dim.Dim) dim.Dim { return one.Sub(t.less(y, x)) },
	"ge":        func(t *translator, x, y, _ dim.Dim) dim.Dim { return one.Sub(t.less(x, y)) },
	"eq":        func(t *translator, x, y, _ dim.Dim) dim.Dim { return t.equal(x, y) },
	"select":    func(_ *translator, x, y, z dim.Dim) dim.Dim { return y.Add(x.Sub(y).Mul(z)) },
}

func unchanged(_ *translator, x, _, _ dim.Dim) dim.Dim { return x }

func (t *translator) nonNegative(d dim.Dim) bool { return t.sizes[d] || zero.AtMost(d) }

// less is 1 if x < y, and otherwise 0.
func (t *translator) less(x, y dim.Dim) dim.Dim {
	switch {
	case t.nonNegative(x) && y.AtMost(zero):
		return zero
	case t.nonNegative(y) && x.AtMost(dim.Of(-1)):
		return one
	}
	return y.Sub(x).Max(zero).Min(one)
}

func (t *translator) differ(x, y dim.Dim) dim.Dim { return t.less(x, y).Add(t.less(y, x)) }

func (t *translator) equal(x, y dim.Dim) dim.Dim { return one.Sub(t.differ(x, y)) }

// quotient divides, rounding toward zero.
func (t *translator) quotient(x, y dim.Dim) dim.Dim {
	sign := func(d dim.Dim) dim.Dim { return one.Sub(t.less(d, zero).Mul(dim.Of(2))) }
	return x.Mul(sign(x)).Div(y.Mul(sign(y))).Mul(sign(x)).Mul(sign(y))
}

func ceilDiv(x, y dim.Dim) dim.Dim { return x.Add(y).Sub(one).Div(y) }
