package expr

import "math"

// evaluate computes an operation on constants. It is the definition of each operation.
func evaluate(op Op, result Type, args [3]Value) Value {
	a := args[0]
	switch {
	case op == OpBitcast && result == Int:
		return IntConst(Int, int64(math.Float32bits(float32(a.Float()))))
	case op == OpBitcast:
		return Const(Float, float64(math.Float32frombits(uint32(a.Int()))))
	case op == OpConvert:
		return convert(a, result)
	case a.Type().IsFloat():
		var x [3]float64
		for i, arg := range args {
			if !arg.IsZero() {
				x[i] = arg.Float()
			}
		}
		return Const(result, floatOps[op](x[0], x[1], x[2]))
	}
	x, y := a.Int(), int64(0)
	if !args[1].IsZero() {
		y = args[1].Int()
	}
	if op == OpShiftRight && result == Int {
		x = int64(uint32(x))
	}
	return IntConst(result, intOps[op](x, y))
}

func convert(v Value, to Type) Value {
	x := v.Float()
	switch {
	case !v.Type().IsFloat():
		return IntConst(to, v.Int())
	case to.IsFloat():
		return Const(to, x)
	case to == Bool:
		return IntConst(Bool, truth[int64](x != 0))
	case math.IsNaN(x):
		return IntConst(to, 0)
	case to == Int:
		return IntConst(Int, int64(min(max(x, math.MinInt32), math.MaxInt32)))
	case x >= math.MaxInt64:
		return IntConst(Long, math.MaxInt64)
	}
	return IntConst(Long, int64(max(x, math.MinInt64)))
}

func truth[T int64 | float64](b bool) T {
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
	OpPow:       func(x, y, _ float64) float64 { return math.Pow(x, y) },
	OpFMA:       math.FMA,
	OpAbs:       unary(math.Abs),
	OpSqrt:      unary(math.Sqrt),
	OpRound:     unary(math.RoundToEven),
	OpFloor:     unary(math.Floor),
	OpExp:       unary(math.Exp),
	OpLog:       unary(math.Log),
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
	OpDiv: func(x, y int64) int64 {
		if y == 0 {
			return 0
		}
		return x / y
	},
}
