package expr

import (
	"cmp"
	"math"

	"github.com/godnn/godnn/internal/base/ints"
)

// evaluate computes an operation on constants. It is the definition of each operation.
func evaluate(op Op, result Type, args [3]Value) node {
	a, b := args[0], cmp.Or(args[1], args[0]) // an operation of one argument ignores b
	switch {
	case op == OpBitcast && result == Int:
		return intNode(Int, int64(math.Float32bits(float32(a.Float()))))
	case op == OpBitcast:
		return floatNode(Float, float64(math.Float32frombits(uint32(a.Int()))))
	case op == OpConvert:
		return convert(a, result)
	case op == OpFMA:
		return floatNode(result, math.FMA(a.Float(), b.Float(), args[2].Float()))
	case a.Type().IsFloat() && Functions[op] != nil:
		return floatNode(result, Functions[op](a.Float()))
	case a.Type().IsFloat():
		return floatNode(result, floatOps[op](a.Float(), b.Float()))
	case a.Type() == ULong:
		return intNode(result, int64(unsignedOps[op](a.node.bits, b.node.bits)))
	case op == OpShiftRight && result == Int:
		return intNode(Int, signedOps[op](int64(uint32(a.Int())), b.Int()))
	}
	return intNode(result, signedOps[op](a.Int(), b.Int()))
}

func convert(v Value, to Type) node {
	x := v.Float()
	switch {
	case v.Type() == ULong && to == Float:
		return floatNode(Float, float64(float32(v.node.bits)))
	case !v.Type().IsFloat() && to != Double:
		return intNode(to, v.Int())
	case to.IsFloat():
		return floatNode(to, x)
	case to == Bool:
		return intNode(Bool, truth[int64](x != 0))
	case to == Int:
		return intNode(Int, int64(Truncate[int32](x, math.MaxInt32)))
	case to == ULong:
		return intNode(ULong, int64(Truncate[uint64](x, math.MaxUint64)))
	}
	return intNode(Long, Truncate[int64](x, math.MaxInt64))
}

type number interface{ int64 | uint64 | float64 }

func truth[T number](b bool) T { return T(ints.Bit(b)) }

// operations holds what each operation does to numbers of one type.
type operations[T number] [len(opNames)]func(x, y T) T

// Functions has the operations on one float that a function computes, and nil for the others.
var Functions = [len(opNames)]func(float64) float64{
	OpAbs: math.Abs, OpSqrt: math.Sqrt, OpRound: math.RoundToEven, OpFloor: math.Floor,
	OpExp: Exp, OpExpm1: math.Expm1, OpLog: Log, OpTanh: math.Tanh, OpErf: math.Erf,
	OpSin: math.Sin, OpCos: math.Cos,
}

// FunctionsOfTwo is [Functions] for two floats.
var FunctionsOfTwo = [len(opNames)]func(x, y float64) float64{OpPow: Pow, OpMod: Mod, OpCopySign: math.Copysign}

var (
	floatOps    = withArithmetic(FunctionsOfTwo, func(x, y float64) float64 { return x / y })
	signedOps   = integerOps[int64]()
	unsignedOps = integerOps[uint64]()
)

// withArithmetic adds the operations that every type has. Only division differs between them.
func withArithmetic[T number](ops operations[T], divide func(x, y T) T) operations[T] {
	ops[OpAdd] = func(x, y T) T { return x + y }
	ops[OpSub] = func(x, y T) T { return x - y }
	ops[OpMul] = func(x, y T) T { return x * y }
	ops[OpDiv] = divide
	ops[OpMin] = func(x, y T) T { return min(x, y) }
	ops[OpMax] = func(x, y T) T { return max(x, y) }
	ops[OpNeg] = func(x, _ T) T { return -x }
	ops[OpLess] = func(x, y T) T { return truth[T](x < y) }
	ops[OpLessEqual] = func(x, y T) T { return truth[T](x <= y) }
	ops[OpEqual] = func(x, y T) T { return truth[T](x == y) }
	return ops
}

func integerOps[T int64 | uint64]() operations[T] {
	return withArithmetic(operations[T]{
		OpAbs:        func(x, _ T) T { return max(x, 0) - min(x, 0) },
		OpAnd:        func(x, y T) T { return x & y },
		OpOr:         func(x, y T) T { return x | y },
		OpXor:        func(x, y T) T { return x ^ y },
		OpShiftLeft:  func(x, y T) T { return x << uint64(y) },
		OpShiftRight: func(x, y T) T { return T(uint64(x) >> uint64(y)) },
		OpPow:        WholePow[T],
	}, Quotient[T])
}

// Interpreter evaluates a program without folds and gathers on one element after another. It is plain and slow.
type Interpreter struct {
	steps  []node // whose arguments are earlier results
	values []node
	inputs map[int]*node
}

// NewInterpreter returns an interpreter, which has one user at a time.
func NewInterpreter(program Value) *Interpreter {
	order := Schedule(program)
	in := &Interpreter{make([]node, len(order)), make([]node, len(order)), map[int]*node{}}
	result := map[Value]Value{}
	for i, v := range order {
		in.steps[i], in.values[i], result[v] = *v.node, *v.node, Value{&in.values[i]}
		for j, arg := range v.Args() {
			in.steps[i].args[j] = result[arg]
		}
		if v.Op() == OpInput {
			in.inputs[v.Index()] = &in.values[i]
		}
	}
	return in
}

// Set gives an input its value: x if it is a float, and otherwise n.
func (in *Interpreter) Set(input int, x float64, n int64) {
	switch value := in.inputs[input]; {
	case value == nil:
	case value.typ.IsFloat():
		*value = floatNode(value.typ, x)
	default:
		*value = intNode(value.typ, n)
	}
}

// Run returns the result, as a float and, if it is an integer, exactly.
func (in *Interpreter) Run() (float64, int64) {
	for i := range in.steps {
		switch s := &in.steps[i]; {
		case s.op == OpSelect:
			in.values[i] = *s.args[2-s.args[0].Int()].node
		case s.arity > 0:
			in.values[i] = evaluate(s.op, s.typ, s.args)
		}
	}
	result := Value{&in.values[len(in.values)-1]}
	return result.Float(), result.Int()
}
