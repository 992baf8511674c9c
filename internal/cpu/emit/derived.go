package emit

import (
	"sync"

	"github.com/godnn/godnn/internal/cpu/vec"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/tensor"
)

// derivedCode is exp, sin or the like, compiled once from its definition.
type derivedCode struct {
	usual    *Program // its second output, if it has one, tells which lanes need the fallback
	rareBits vec.Const
	fallback vec.Routine
}

var derivedCodes sync.Map // by operation and type

// derivedOf ignores the errors of Compile, since the definitions use only what is supported.
func derivedOf(op expr.Op, t expr.Type) *derivedCode {
	key := [2]uint8{uint8(op), uint8(t)}
	if code, ok := derivedCodes.Load(key); ok {
		return code.(*derivedCode)
	}
	d, code := expr.Define(op, t), &derivedCode{}
	if d.Rare.IsZero() {
		code.usual, _ = Compile(nil, d.Usual)
	} else {
		code.usual, _ = Compile(nil, d.Usual, d.Rare)
		whole, _ := Compile(func(v expr.Value) bool { return v == d.Usual }, d.Whole())
		code.rareBits, code.fallback = vec.Const(d.RareBits), routine(whole)
	}
	stored, _ := derivedCodes.LoadOrStore(key, code)
	return stored.(*derivedCode)
}

// routine runs a program whose one leaf besides its inputs is the value that it amends.
func routine(p *Program) vec.Routine {
	return vec.Routine{Generate: func(b vec.Builder, first vec.V, operands []vec.Mem) {
		operand := func(i int) Access {
			return Access{At: operands[i], Stride: 1, Lanes: b.ISA().Lanes(), Type: tensor.S32}
		}
		k := NewBlock(b)
		defer k.Release()
		k.Pin(int(first))
		k.Eval(p, Points{
			Count: 1,
			Leaf: func(_ int, leaf expr.Value, _ Value) Value {
				if leaf.Op() == expr.OpInput {
					return k.Load(operand(1 + leaf.Index()))
				}
				return k.Load(operand(0))
			},
			Use: func(_ int, outputs []Value) { k.Store(operand(0), outputs[0], expr.Int) },
		})
		k.Flush()
	}}
}

// derived returns a derived operation on x, and on y if it takes two arguments.
func (g *graph) derived(op expr.Op, t expr.Type, x, y Value) Value {
	code := derivedOf(op, t)
	p := code.usual
	values := g.inline(nil, p, 1, func(_, leaf int, _ Value) Value { return [...]Value{x, y}[p.leaves[leaf].Index()] })
	usual := values[p.outputs[0]]
	if len(p.outputs) == 1 {
		return usual
	}
	test := values[p.outputs[1]]
	if g.is(vec.And, test) && g.code[test].args[1] == g.Const(code.rareBits) {
		test = g.code[test].args[0] // since only those bits are looked at
	}
	return g.add(instruction{kind: isAmend, code: uint8(op), extra: uint32(t), args: [4]Value{usual, test, x, y}})
}
