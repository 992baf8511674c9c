package portable

import (
	"math"
	"unsafe"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/cpu/sched"
	"github.com/godnn/godnn/internal/kernel/expr"
)

type (
	float   interface{ float32 | float64 }
	integer interface{ int32 | int64 | uint64 }
	number  interface{ float | integer }
)

// kind makes the steps that work on one compute type.
type kind interface {
	fill(dst register, constant expr.Value) step
	apply(op expr.Op, dst register, args [3]register) step
	convert(to expr.Type, dst, src register) step
	// spread combines the active lanes of a register, and gives the result to them all.
	spread(op expr.Op, r register) step
}

func kindOf(t expr.Type) kind {
	switch t {
	case expr.Float:
		return floats[float32]{}
	case expr.Double:
		return floats[float64]{}
	case expr.Long:
		return integers[int64]{}
	case expr.ULong:
		return integers[uint64]{}
	default:
		return integers[int32]{}
	}
}

// lanewise returns a step that hands the active lanes of a result and two arguments to a loop.
func lanewise[D, S number](dst register, args [3]register, loop func(d []D, x, y []S)) step {
	return func(_ *sched.Worker, m *machine) {
		loop(active[D](m, dst), active[S](m, args[0]), active[S](m, args[1]))
	}
}

// each is for operations that are rare, or slow enough to hide a call per lane.
func each[D, S number](dst register, args [3]register, f func(x, y S) D) step {
	return lanewise(dst, args, func(d []D, x, y []S) {
		for i := range d {
			d[i] = f(x[i], y[i])
		}
	})
}

func truth(b bool) int32 { return int32(ints.Bit(b)) }

func fill[T number](lanes []T, x T) {
	for i := range lanes {
		lanes[i] = x
	}
}

type numbers[T number] struct{}

func (numbers[T]) fill(dst register, constant expr.Value) step {
	x := T(constant.Int())
	if constant.Type().IsFloat() {
		x = T(constant.Float())
	}
	return func(_ *sched.Worker, m *machine) { fill(active[T](m, dst), x) }
}

func (n numbers[T]) spread(op expr.Op, r register) step {
	combine := n.arithmetic(op)
	return func(_ *sched.Worker, m *machine) {
		lanes := active[T](m, r)
		for n := len(lanes); n > 1; n -= n / 2 {
			combine(lanes[:n/2], lanes, lanes[n-n/2:])
		}
		fill(lanes, lanes[0])
	}
}

// arithmetic returns the loop of an operation that can also fold.
func (numbers[T]) arithmetic(op expr.Op) func(d, x, y []T) {
	switch op {
	case expr.OpAdd:
		return func(d, x, y []T) {
			for i, y := range y[:len(d)] {
				d[i] = x[i] + y
			}
		}
	case expr.OpMul:
		return func(d, x, y []T) {
			for i, y := range y[:len(d)] {
				d[i] = x[i] * y
			}
		}
	case expr.OpMin:
		return func(d, x, y []T) {
			for i, y := range y[:len(d)] {
				d[i] = min(x[i], y)
			}
		}
	default:
		return func(d, x, y []T) {
			for i, y := range y[:len(d)] {
				d[i] = max(x[i], y)
			}
		}
	}
}

func (n numbers[T]) apply(op expr.Op, dst register, args [3]register) step {
	switch op {
	case expr.OpSub:
		return lanewise(dst, args, func(d, x, y []T) {
			for i, y := range y[:len(d)] {
				d[i] = x[i] - y
			}
		})
	case expr.OpFMA:
		return func(_ *sched.Worker, m *machine) {
			d, x, y, z := active[T](m, dst), active[T](m, args[0]), active[T](m, args[1]), active[T](m, args[2])
			for i := range d {
				d[i] = x[i]*y[i] + z[i]
			}
		}
	case expr.OpSelect:
		return func(_ *sched.Worker, m *machine) {
			d, choices := active[T](m, dst), [2][]T{active[T](m, args[2]), active[T](m, args[1])}
			for i, holds := range active[int32](m, args[0]) {
				d[i] = choices[holds&1][i]
			}
		}
	case expr.OpNeg:
		return each(dst, args, func(x, _ T) T { return -x })
	case expr.OpLess:
		return each(dst, args, func(x, y T) int32 { return truth(x < y) })
	case expr.OpLessEqual:
		return each(dst, args, func(x, y T) int32 { return truth(x <= y) })
	case expr.OpEqual:
		return each(dst, args, func(x, y T) int32 { return truth(x == y) })
	case expr.OpBitcast:
		return lanewise(dst, args, func(d, x, _ []int32) { copy(d, x) })
	default:
		return lanewise(dst, args, n.arithmetic(op))
	}
}

func cast[D, S number](dst, src register) step {
	return lanewise(dst, [3]register{src}, func(d []D, x, _ []S) {
		for i, x := range x[:len(d)] {
			d[i] = D(x)
		}
	})
}

func (numbers[T]) convert(to expr.Type, dst, src register) step {
	switch to {
	case expr.Float:
		return cast[float32, T](dst, src)
	case expr.Double:
		return cast[float64, T](dst, src)
	case expr.Int:
		return cast[int32, T](dst, src)
	case expr.Long:
		return cast[int64, T](dst, src)
	case expr.ULong:
		return cast[uint64, T](dst, src)
	default:
		return each(dst, [3]register{src}, func(x, _ T) int32 { return truth(x != 0) })
	}
}

type floats[T float] struct{ numbers[T] }

func (f floats[T]) apply(op expr.Op, dst register, args [3]register) step {
	switch function := expr.Functions[op]; {
	case function != nil:
		return lanewise(dst, args, func(d, x, _ []T) {
			for i, x := range x[:len(d)] {
				d[i] = T(function(float64(x)))
			}
		})
	case op == expr.OpDiv:
		return lanewise(dst, args, func(d, x, y []T) {
			for i, y := range y[:len(d)] {
				d[i] = x[i] / y
			}
		})
	case expr.FunctionsOfTwo[op] != nil:
		function := expr.FunctionsOfTwo[op]
		return lanewise(dst, args, func(d, x, y []T) {
			for i, y := range y[:len(d)] {
				d[i] = T(function(float64(x[i]), float64(y)))
			}
		})
	default:
		return f.numbers.apply(op, dst, args)
	}
}

func (f floats[T]) convert(to expr.Type, dst, src register) step {
	switch to {
	case expr.Int:
		return each(dst, [3]register{src}, func(x, _ T) int32 { return expr.Truncate[int32](float64(x), math.MaxInt32) })
	case expr.Long:
		return each(dst, [3]register{src}, func(x, _ T) int64 { return expr.Truncate[int64](float64(x), math.MaxInt64) })
	case expr.ULong:
		return each(dst, [3]register{src}, func(x, _ T) uint64 { return expr.Truncate[uint64](float64(x), math.MaxUint64) })
	default:
		return f.numbers.convert(to, dst, src)
	}
}

type integers[T integer] struct{ numbers[T] }

func (n integers[T]) apply(op expr.Op, dst register, args [3]register) step {
	unsigned := ^uint64(0) >> (64 - 8*unsafe.Sizeof(T(0)))
	switch op {
	case expr.OpAbs:
		return each(dst, args, func(x, _ T) T { return max(x, 0) - min(x, 0) })
	case expr.OpAnd:
		return each(dst, args, func(x, y T) T { return x & y })
	case expr.OpOr:
		return each(dst, args, func(x, y T) T { return x | y })
	case expr.OpXor:
		return each(dst, args, func(x, y T) T { return x ^ y })
	case expr.OpShiftLeft:
		return each(dst, args, func(x, y T) T { return x << uint64(y) })
	case expr.OpShiftRight:
		return each(dst, args, func(x, y T) T { return T(uint64(x) & unsigned >> uint64(y)) })
	case expr.OpDiv:
		return each(dst, args, expr.Quotient[T])
	case expr.OpPow:
		return each(dst, args, expr.WholePow[T])
	default:
		return n.numbers.apply(op, dst, args)
	}
}
