// Package expr holds elementwise programs: small typed DAGs that every engine can emit.
//
// Values are interned, so equal subexpressions are one Value, and a Value can be a map key. Mixing types is a
// mistake in godnn itself, never in a user's input, and panics.
package expr

import (
	"fmt"
	"math"

	"github.com/godnn/godnn/internal/base/intern"
	"github.com/godnn/godnn/tensor"
)

// Type is a type that programs compute in. Narrower types exist only in memory.
type Type uint8

// The compute types. Integer arithmetic wraps.
const (
	Float  Type = iota + 1 // 32 bits
	Int                    // 32 bits, signed
	Bool                   // true or false
	Long                   // 64 bits, signed
	Double                 // 64 bits
	ULong                  // 64 bits, unsigned
)

// DType returns the element type that holds every value of a type.
func (t Type) DType() tensor.DType {
	return [...]tensor.DType{
		Float: tensor.F32, Int: tensor.S32, Bool: tensor.Bool, Long: tensor.S64, Double: tensor.F64, ULong: tensor.U64,
	}[t]
}

// TypeOf returns the type that elements of t are loaded as.
func TypeOf(t tensor.DType) Type {
	switch {
	case t == tensor.Bool:
		return Bool
	case t == tensor.F64:
		return Double
	case t.IsFloat():
		return Float
	case t == tensor.U64:
		return ULong
	case t == tensor.S64 || t == tensor.U32:
		return Long
	}
	return Int
}

// IsFloat reports whether t is Float or Double.
func (t Type) IsFloat() bool { return t == Float || t == Double }

// IsWide reports whether t has 64 bits.
func (t Type) IsWide() bool { return t >= Long }

func (t Type) String() string {
	return [...]string{"none", "float", "int", "bool", "long", "double", "ulong"}[t]
}

// Op is what a Value computes.
type Op uint8

// Every emitter implements the operations up to OpBitcast. The rest are derived: see [Define].
const (
	OpConst  Op = iota + 1
	OpInput     // the element of input number Index
	OpFold      // the result of fold number Index
	OpGather    // the element of input number Index, a computed number of steps further on

	OpAdd
	OpSub
	OpMul
	OpDiv // integers truncate, and give 0 for a divisor of 0
	OpFMA // a*b + c, rounded once or twice
	OpMin // NaN if either is
	OpMax // NaN if either is
	OpNeg
	OpAbs
	OpCopySign // the magnitude of the float a with the sign of b
	OpSqrt
	OpRound // to the nearest integer, ties to even
	OpFloor
	OpAnd // of Bools, or of the bits of integers
	OpOr
	OpXor
	OpShiftLeft  // by less than the width
	OpShiftRight // by less than the width, filling with zeros
	OpLess
	OpLessEqual
	OpEqual
	OpSelect  // b if a, else c
	OpConvert // floats truncate and saturate, NaN giving 0; integers wrap; to Bool is != 0
	OpBitcast // between Float and Int

	OpExp
	OpExpm1
	OpLog
	OpTanh
	OpErf
	OpSin
	OpCos
	OpPow // of integers too, whose exponent counts as unsigned
	OpMod // the exact remainder of floats, with the sign of a
)

var opNames = [...]string{
	"none", "const", "input", "fold", "gather", "add", "sub", "mul", "div", "fma", "min", "max", "neg", "abs",
	"copysign", "sqrt", "round", "floor", "and", "or", "xor", "shl", "shr", "less", "lessEqual", "equal",
	"select", "convert", "bitcast", "exp", "expm1", "log", "tanh", "erf", "sin", "cos", "pow", "mod",
}

func (op Op) String() string { return opNames[op] }

// Value is a node of a program. The zero Value is no program.
type Value struct{ node *node }

type node struct {
	op    Op
	typ   Type
	arity uint8
	bits  uint64 // a constant, or an index
	args  [3]Value
}

var nodes intern.Table[node]

// apply returns the result of an operation, at once if its arguments are constants.
func apply(op Op, typ Type, args ...Value) Value {
	n := node{op: op, typ: typ, arity: uint8(len(args))}
	copy(n.args[:], args)
	for _, arg := range args {
		if arg.Op() != OpConst {
			return Value{nodes.Get(n)}
		}
	}
	return Value{nodes.Get(evaluate(op, typ, n.args))}
}

func leaf(op Op, typ Type, bits uint64) Value {
	return Value{nodes.Get(node{op: op, typ: typ, bits: bits})}
}

// Const returns x as a constant of a type.
func Const(t Type, x float64) Value { return Value{nodes.Get(floatNode(t, x))} }

func floatNode(t Type, x float64) node {
	switch t {
	case Float:
		x = float64(float32(x))
		fallthrough
	case Double:
		return node{op: OpConst, typ: t, bits: math.Float64bits(x)}
	default:
		wide := floatNode(Double, x)
		return convert(Value{&wide}, t)
	}
}

// IntConst returns n as a constant of a type, exactly where the type is Long. A ULong takes its bits.
func IntConst(t Type, n int64) Value { return Value{nodes.Get(intNode(t, n))} }

func intNode(t Type, n int64) node {
	switch t {
	case Float:
		return floatNode(t, float64(float32(n)))
	case Double:
		return floatNode(t, float64(n))
	case Bool:
		n = int64(min(uint64(n), 1))
	case Int:
		n = int64(int32(n))
	case Long, ULong:
	}
	return node{op: OpConst, typ: t, bits: uint64(n)}
}

// Input returns the element of input number index.
func Input(index int, t Type) Value { return leaf(OpInput, t, uint64(index)) }

// Fold returns the result of fold number index.
func Fold(index int, t Type) Value { return leaf(OpFold, t, uint64(index)) }

// Gather returns the element of input number index that lies an Int or Long number of steps further on.
func Gather(index int, t Type, steps Value) Value {
	return Value{nodes.Get(node{op: OpGather, typ: t, arity: 1, bits: uint64(index), args: [3]Value{steps}})}
}

// IsZero reports whether v is the zero Value.
func (v Value) IsZero() bool { return v.node == nil }

// Op returns what v computes.
func (v Value) Op() Op { return v.node.op }

// Type returns the type of the result.
func (v Value) Type() Type { return v.node.typ }

// Args returns the arguments, which must not be changed.
func (v Value) Args() []Value { return v.node.args[:v.node.arity] }

// Index returns the number of an input, a gather's input or a fold.
func (v Value) Index() int { return int(v.node.bits) }

// WithIndex returns an input, a gather or a fold with another number.
func (v Value) WithIndex(index int) Value {
	n := *v.node
	n.bits = uint64(index)
	return Value{nodes.Get(n)}
}

// Float returns the value of a constant.
func (v Value) Float() float64 {
	switch {
	case v.Type().IsFloat():
		return math.Float64frombits(v.node.bits)
	case v.Type() == ULong:
		return float64(v.node.bits)
	}
	return float64(v.Int())
}

// Int returns the value of an Int, Long or Bool constant, or the bits of a ULong.
func (v Value) Int() int64 { return int64(v.node.bits) }

// Is reports whether v is the constant x.
func (v Value) Is(x float64) bool { return v.Op() == OpConst && v.Float() == x }

// Const returns x as a constant of v's type.
func (v Value) Const(x float64) Value { return Const(v.Type(), x) }

func (v Value) String() string {
	if v.IsZero() {
		return "none"
	}
	switch v.Op() {
	case OpConst:
		return fmt.Sprint(v.Float())
	case OpInput, OpFold:
		return fmt.Sprint(v.Op(), "#", v.Index())
	case OpGather:
		return fmt.Sprint(v.Op(), "#", v.Index(), v.Args())
	case OpConvert:
		return fmt.Sprint(v.Type(), v.Args())
	default:
		return fmt.Sprint(v.Op().String(), v.Args())
	}
}
