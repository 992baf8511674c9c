package expr

import "math"

// evaluate computes an operation on constants. It is the definition of each operation.
func evaluate(op Op, result Type, args [3]Value) node {
	a := args[0]
	switch {
	case op == OpBitcast && result == Int:
		return intNode(Int, int64(math.Float32bits(float32(a.Float()))))
	case op == OpBitcast:
		return floatNode(Float, float64(math.Float32frombits(uint32(a.Int()))))
	case op == OpConvert:
		return convert(a, result)
	case a.Type().IsFloat():
		var x [3]float64
		for i, arg := range args {
			if !arg.IsZero() {
				x[i] = arg.Float()
			}
		}
		return floatNode(result, floatOps[op](x[0], x[1], x[2]))
	}
	x, y := a.Int(), int64(0)
	if !args[1].IsZero() {
		y = args[1].Int()
	}
	if op == OpShiftRight && result == Int {
		x = int64(uint32(x))
	}
	if a.Type() == ULong && unsignedOps[op] != nil {
		return intNode(result, int64(unsignedOps[op](uint64(x), uint64(y))))
	}
	return intNode(result, intOps[op](x, y))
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
	case math.IsNaN(x):
		return intNode(to, 0)
	case to == Int:
		return intNode(Int, int64(min(max(x, math.MinInt32), math.MaxInt32)))
	case to == ULong && x >= math.MaxUint64:
		return intNode(ULong, -1)
	case to == ULong:
		return intNode(ULong, int64(uint64(max(x, 0))))
	case x >= math.MaxInt64:
		return intNode(Long, math.MaxInt64)
	}
	return intNode(Long, int64(max(x, math.MinInt64)))
}

func truth[T int64 | uint64 | float64](b bool) T {
	if b {
		return 1
	}
	return 0
}

func unary(f func(float64) float64) func(x, _, _ float64) float64 {
	return func(x, _, _ float64) float64 { return f(x) }
}

var floatOps = [...]func(x, y, z float64) float64{
	OpAdd:       func(x, y, _ float64) float64 { return x + y },
	OpSub:       func(x, y, _ float64) float64 { return x - y },
	OpMul:       func(x, y, _ float64) float64 { return x * y },
	OpDiv:       func(x, y, _ float64) float64 { return x / y },
	OpMin:       func(x, y, _ float64) float64 { return min(x, y) },
	OpMax:       func(x, y, _ float64) float64 { return max(x, y) },
	OpNeg:       func(x, _, _ float64) float64 { return -x },
	OpLess:      func(x, y, _ float64) float64 { return truth[float64](x < y) },
	OpLessEqual: func(x, y, _ float64) float64 { return truth[float64](x <= y) },
	OpEqual:     func(x, y, _ float64) float64 { return truth[float64](x == y) },
	OpPow:       func(x, y, _ float64) float64 { return Pow(x, y) },
	OpMod:       func(x, y, _ float64) float64 { return Mod(x, y) },
	OpCopySign:  func(x, y, _ float64) float64 { return math.Copysign(x, y) },
	OpFMA:       math.FMA,
	OpAbs:       unary(math.Abs),
	OpSqrt:      unary(math.Sqrt),
	OpRound:     unary(math.RoundToEven),
	OpFloor:     unary(math.Floor),
	OpExp:       unary(Exp),
	OpExpm1:     unary(math.Expm1),
	OpLog:       unary(Log),
	OpTanh:      unary(math.Tanh),
	OpErf:       unary(math.Erf),
	OpSin:       unary(math.Sin),
	OpCos:       unary(math.Cos),
}

var intOps = [...]func(x, y int64) int64{
	OpAdd:        func(x, y int64) int64 { return x + y },
	OpSub:        func(x, y int64) int64 { return x - y },
	OpMul:        func(x, y int64) int64 { return x * y },
	OpMin:        func(x, y int64) int64 { return min(x, y) },
	OpMax:        func(x, y int64) int64 { return max(x, y) },
	OpNeg:        func(x, _ int64) int64 { return -x },
	OpAbs:        func(x, _ int64) int64 { return max(x, -x) },
	OpAnd:        func(x, y int64) int64 { return x & y },
	OpOr:         func(x, y int64) int64 { return x | y },
	OpXor:        func(x, y int64) int64 { return x ^ y },
	OpShiftLeft:  func(x, y int64) int64 { return x << uint64(y) },
	OpShiftRight: func(x, y int64) int64 { return int64(uint64(x) >> uint64(y)) },
	OpLess:       func(x, y int64) int64 { return truth[int64](x < y) },
	OpLessEqual:  func(x, y int64) int64 { return truth[int64](x <= y) },
	OpEqual:      func(x, y int64) int64 { return truth[int64](x == y) },
	OpPow:        WholePow[int64],
	OpDiv:        Quotient[int64],
}

// unsignedOps has the operations that differ for a ULong.
var unsignedOps = [len(opNames)]func(x, y uint64) uint64{
	OpMin:       func(x, y uint64) uint64 { return min(x, y) },
	OpMax:       func(x, y uint64) uint64 { return max(x, y) },
	OpAbs:       func(x, _ uint64) uint64 { return x },
	OpLess:      func(x, y uint64) uint64 { return truth[uint64](x < y) },
	OpLessEqual: func(x, y uint64) uint64 { return truth[uint64](x <= y) },
	OpDiv:       Quotient[uint64],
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
