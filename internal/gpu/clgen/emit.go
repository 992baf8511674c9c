package clgen

import (
	"cmp"
	"fmt"
	"math"
	"strings"

	"github.com/godnn/godnn/internal/base/lists"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
)

// CType returns the OpenCL C type of a compute type. A Bool is an int that is 0 or 1.
func CType(t expr.Type) string {
	if t == expr.Bool {
		return "int"
	}
	return t.String()
}

// Given holds the text of folds, and of any other values that are not to be computed or loaded where a program stands.
type Given map[expr.Value]string

// Emit returns statements that compute the outputs at one point, and the name of each result.
func (b *Builder) Emit(given Given, outputs ...expr.Value) (statements string, results []string) {
	return b.emit(Scalar, given, outputs)
}

func (b *Builder) emit(lanes Lanes, given Given, outputs []expr.Value) (string, []string) {
	var text strings.Builder
	names := map[expr.Value]string{}
	operand := func(v expr.Value) string {
		if v.Op() == expr.OpConst {
			return b.Constant(v)
		}
		return names[v]
	}
	for _, v := range expr.Schedule(outputs...) {
		if v.Op() == expr.OpConst {
			continue
		}
		args := lists.Map(v.Args(), operand)
		value, ok := given[v]
		switch {
		case ok:
		case v.Op() == expr.OpInput:
			value = b.Load(v.Index(), b.lanePosition(v.Index(), lanes))
		case v.Op() == expr.OpGather:
			value = b.gather(v.Index(), lanes, args[0])
		default:
			value = b.operation(v, args)
		}
		b.temporary++
		names[v] = fmt.Sprint("t", b.temporary)
		fmt.Fprintf(&text, "const %s %s = %s;\n", CType(v.Type()), names[v], value)
	}
	return text.String(), lists.Map(outputs, operand)
}

func (b *Builder) gather(view int, lanes Lanes, steps string) string {
	within, further := b.gathering(view, steps)
	return fmt.Sprintf("%s ? %s : 0", within, b.Load(view, b.lanePosition(view, lanes)+further))
}

// gathering returns the condition that a number of steps is within a view's limit, and what they add to its position.
func (b *Builder) gathering(view int, steps string) (within, further string) {
	v, name := b.Views[view], fmt.Sprint("view", view)
	return fmt.Sprintf("%s >= 0 && %[1]s < %s", steps, b.Int(name+"_limit", v.Limit)),
		fmt.Sprintf(" + (idx)%s * %s", steps, b.Int(name+"_step", v.Step))
}

// Constant returns the text of a constant. Only those that let a compiler simplify are literals: the others are
// parameters, so that a new slope or scale needs no new build.
func (b *Builder) Constant(v expr.Value) string {
	t := v.Type()
	switch x := v.Float(); {
	case math.IsInf(x, 0):
		return fmt.Sprintf("((%s)%sINFINITY)", t, map[bool]string{true: "-"}[x < 0])
	case x == 1 || x == -1 || x == 0 && !math.Signbit(x):
		return fmt.Sprintf("((%s)%v)", CType(t), x)
	}
	if _, ok := b.constants[v]; !ok {
		f := field{CType(t), fmt.Sprint("constant", len(b.constants)), 4, uint64(v.Int())}
		if t == expr.Float {
			f.bits = uint64(math.Float32bits(float32(v.Float())))
		}
		if t.IsWide() {
			f.bytes = 8
		}
		b.constants[v] = b.field(f)
	}
	return b.constants[v]
}

// The text of operations. $a, $b and $c are the arguments, and $t is the type of the result.
var (
	anyOps = map[expr.Op]string{
		expr.OpLess: "$a < $b", expr.OpLessEqual: "$a <= $b", expr.OpEqual: "$a == $b", expr.OpSelect: "$a ? $b : $c",
		expr.OpBitcast: "as_$t($a)",
	}
	realOps = map[expr.Op]string{
		expr.OpAdd: "$a + $b", expr.OpSub: "$a - $b", expr.OpMul: "$a * $b", expr.OpDiv: "$a / $b",
		expr.OpFMA: "$a * $b + $c", expr.OpMin: "MIN_NAN($a, $b)", expr.OpMax: "MAX_NAN($a, $b)", expr.OpNeg: "-$a",
		expr.OpAbs: "fabs($a)", expr.OpSqrt: "sqrt($a)", expr.OpRound: "rint($a)", expr.OpFloor: "floor($a)",
		expr.OpExp: "exp($a)", expr.OpLog: "log($a)", expr.OpTanh: "tanh($a)", expr.OpErf: "erf($a)",
		expr.OpSin: "sin($a)", expr.OpCos: "cos($a)", expr.OpPow: "pow($a, $b)",
		expr.OpExpm1: "expm1($a)", expr.OpMod: "fmod($a, $b)", expr.OpCopySign: "copysign($a, $b)",
	}
	floatOps = map[expr.Op]string{
		expr.OpMin: "min_nan($a, $b)", expr.OpMax: "max_nan($a, $b)", expr.OpExp: "exponential($a)",
	}
	// Signed overflow is undefined in C, so arithmetic that wraps is unsigned.
	integerOps = map[expr.Op]string{
		expr.OpAdd: "($t)((u$t)$a + (u$t)$b)", expr.OpSub: "($t)((u$t)$a - (u$t)$b)",
		expr.OpMul: "($t)((u$t)$a * (u$t)$b)", expr.OpNeg: "($t)-(u$t)$a",
		expr.OpAbs: "($t)abs($a)", expr.OpMin: "min($a, $b)", expr.OpMax: "max($a, $b)",
		expr.OpDiv: "$b == 0 ? 0 : $b == -1 ? ($t)-(u$t)$a : $a / $b",
		expr.OpAnd: "$a & $b", expr.OpOr: "$a | $b", expr.OpXor: "$a ^ $b",
		expr.OpShiftLeft: "($t)((u$t)$a << $b)", expr.OpShiftRight: "($t)((u$t)$a >> $b)",
		expr.OpPow: "($t)integer_power($a, (u$t)$b)",
	}
	unsignedOps = map[expr.Op]string{expr.OpDiv: "$b == 0 ? 0 : $a / $b"}
)

// The functions that replace an operation on floats, where its last bits can matter and where they cannot.
var (
	exactFunctions  = map[expr.Op]string{expr.OpDiv: "exact_divide", expr.OpSqrt: "exact_sqrt", expr.OpExp: "exp"}
	approxFunctions = map[expr.Op]string{expr.OpErf: "approx_erf", expr.OpLog: "approx_log", expr.OpPow: "approx_pow"}
)

func (b *Builder) operation(v expr.Value, args []string) string {
	t, functions := v.Type(), approxFunctions
	if b.exact {
		functions = exactFunctions
	}
	switch {
	case t == expr.Float && functions[v.Op()] != "":
		return fmt.Sprintf("%s(%s)", functions[v.Op()], strings.Join(args, ", "))
	case v.Op() != expr.OpConvert:
		return b.Apply(v.Op(), t, args...)
	case t == expr.Bool:
		return args[0] + " != 0"
	case v.Args()[0].Type().IsFloat() && !t.IsFloat():
		return saturate(CType(t), args[0])
	}
	return fmt.Sprintf("(%s)%s", t, args[0])
}

// saturate truncates a float to an integer type. Not every device turns NaN into 0 by itself.
func saturate(ctype, x string) string {
	return fmt.Sprintf("(%s != %[1]s ? 0 : convert_%s_sat(%[1]s))", x, ctype)
}

// Apply returns the text of an operation that has a result of type t. It may repeat its arguments, and does not
// put them in parentheses.
func (b *Builder) Apply(op expr.Op, t expr.Type, args ...string) string {
	form := anyOps[op]
	switch {
	case form != "":
	case t == expr.Float && floatOps[op] != "":
		form = floatOps[op]
	case t.IsFloat():
		form = realOps[op]
	case t == expr.ULong:
		form = cmp.Or(unsignedOps[op], strings.ReplaceAll(integerOps[op], "u$t", "$t"))
	default:
		form = integerOps[op]
	}
	if form == "" {
		b.fail("no text for %v of %v", op, t)
	}
	form = strings.ReplaceAll(form, "$t", CType(t))
	for i, arg := range args {
		form = strings.ReplaceAll(form, "$"+"abc"[i:i+1], arg)
	}
	return form
}

// Values returns what some stores write.
func Values(stores []kernel.Store) []expr.Value {
	return lists.Map(stores, func(s kernel.Store) expr.Value { return s.Value })
}
