package tile

import (
	"slices"

	"github.com/godnn/godnn/internal/cpu/emit"
	"github.com/godnn/godnn/internal/cpu/vec"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/tensor"
)

// NibblesPerWord is the group of rows in which 4-bit weights are packed.
const NibblesPerWord = 8

// Nibbles is a faster way to multiply floats by Scale*(Source.Value - Zero), where the value is a plain load of 4-bit
// integers and the other two do not change along a segment.
//
// Each nibble is masked and converted where it lies in its word, which takes half the instructions of decoding it.
// In return A must be multiplied by [NibbleWeight], and each of its segments followed by the sum of its old elements.
type Nibbles struct{ Scale, Zero expr.Value }

// NibbleWeight returns the factor for the element of A with some index in its segment.
func NibbleWeight(index expr.Value) expr.Value {
	const bias, fractionBits = 127, 23
	place := index.And(index.Const(NibblesPerWord - 1))
	place = place.Equal(index.Const(NibblesPerWord-1)).Select(index.Const(0), place) // the last is shifted down
	return place.Times(-4).Plus(bias).ShiftLeft(index.Const(fractionBits)).Bitcast()
}

// multiplyNibbles emits the products of one word of each column.
func (g *generator) multiplyNibbles() {
	k, operand := g.block, slices.Index(g.B.Used, g.B.Value.Index())
	k.Pin(g.copies * g.Rows * g.vectors)
	for place := range NibblesPerWord {
		for vector := range g.vectors {
			word := g.decoder.word(operand, 0, vector)
			if g.B.Operands[operand].Type.IsSigned() { // adds 8 to every nibble
				word = k.Binary(vec.Xor, word, k.Const(0x88888888))
			}
			if place == NibblesPerWord-1 {
				word = g.decoder.shift(vec.ShiftRight, word, 4*place)
			} else {
				word = k.Binary(vec.And, word, k.Const(0xf<<(4*place)))
			}
			g.addProducts(place, vector, k.Unary(vec.ToFloat, word))
		}
	}
	k.Flush()
	k.Pin(0)
}

// scaleSegment adds the sums of a segment, corrected and scaled, to the totals in the spill area.
func (g *generator) scaleSegment() {
	k, zero := g.block, g.B.Nibbles.Zero
	if g.B.Operands[slices.Index(g.B.Used, g.B.Value.Index())].Type.IsSigned() {
		zero = zero.Plus(8)
	}
	sum, sumOfA, total := expr.Fold(0, expr.Float), expr.Fold(1, expr.Float), expr.Fold(2, expr.Float)
	program, err := emit.Compile(nil, sumOfA.FMA(zero.Neg(), sum).FMA(g.B.Nibbles.Scale, total))
	if err != nil {
		g.Fail(err)
		return
	}
	g.mergeCopies()
	k.Eval(program, emit.Points{
		Count: g.Rows * g.vectors,
		Leaf: func(point int, leaf expr.Value, _ emit.Value) emit.Value {
			switch leaf {
			case sum:
				return k.Held(vec.V(point))
			case sumOfA:
				return k.Load(emit.Access{At: g.wordOfA(point/g.vectors, 0), Type: tensor.F32})
			case total:
				return k.Load(g.total(point))
			}
			return g.decoder.load(slices.Index(g.B.Used, leaf.Index()), 0, point%g.vectors)
		},
		Use: func(point int, outputs []emit.Value) { k.Store(g.total(point), outputs[0], expr.Float) },
	})
	k.Flush()
	g.clearSums()
}

func (g *generator) total(point int) emit.Access {
	return floats(g.totals.Plus(4*g.lanes*point), g.lanes)
}
