package tile

import (
	"unsafe"

	"github.com/godnn/godnn/internal/cpu/emit"
	"github.com/godnn/godnn/internal/cpu/vec"
	"github.com/godnn/godnn/tensor"
)

// This file emits a kernel's inner loops, which sum the products of one segment.

func (g *generator) sumSegment() {
	if g.ShiftsA {
		g.Scalar(vec.Plus, index, g.panelOfA)
	}
	switch {
	case g.Groups.Words > 0:
		g.sumGroups()
	case g.SkipsRows:
		g.sumPresentRows()
	default:
		g.sumAllRows()
	}
}

func (g *generator) sumPresentRows() {
	some, done := g.NewLabel(), g.NewLabel()
	for row := range g.Rows {
		g.JumpIf(vec.Equal, g.rowOfA(row), vec.Imm(0), some)
	}
	g.sumAllRows()
	g.Jump(done)
	g.Bind(some)
	g.sumSomeRows()
	g.Bind(done)
}

// sumSomeRows asks at each step which rows there are. The answer does not change, so the processor foresees it.
func (g *generator) sumSomeRows() {
	step := g.B.Step(g.Product)
	repeat(g.Builder, field(unsafe.Offsetof(layout.steps)), func() {
		g.prefetchAhead(step, field(unsafe.Offsetof(layout.aheadPerStep)))
		g.loadWord(0)
		for row := range g.Rows {
			next := g.NewLabel()
			g.JumpIf(vec.Equal, g.rowOfA(row), vec.Imm(0), next)
			g.multiplyRow(0, row, 0)
			g.Bind(next)
		}
		g.skip(step)
	})
}

// prefetchAhead emits the prefetches that go with some elements of the sum, and moves on by some bytes.
func (g *generator) prefetchAhead(elements int, bytes vec.Mem) {
	if g.Sharers == 0 {
		return
	}
	for line := 0; line*g.Sharers < g.B.Advance(g.Product, 0, elements); line += cacheLine {
		g.Prefetch(vec.At(ahead, line), vec.IntoL2)
	}
	g.Scalar(vec.Plus, ahead, bytes)
}

func (g *generator) sumAllRows() {
	step := g.B.Step(g.Product)
	round := g.unrolling() * step
	repeat(g.Builder, field(unsafe.Offsetof(layout.rounds)), func() {
		g.prefetchAhead(round, field(unsafe.Offsetof(layout.aheadPerRound)))
		if g.Stride == 0 {
			g.advance(round)
			return
		}
		for stream := range Streams {
			g.multiply(stream, stream*g.Stride)
		}
		g.skip(step)
	})
	g.skip((Streams - 1) * g.Stride * step)
	if g.hasRest() {
		repeat(g.Builder, field(unsafe.Offsetof(layout.rest)), func() { g.advance(step) })
	}
	if g.B.HasNibbles() {
		g.scaleSegment()
	}
}

// advance emits the products of some elements, and moves the pointers past them.
func (g *generator) advance(elements int) {
	words := elements / g.Product.Depth()
	switch {
	case g.B.HasNibbles():
		g.multiplyNibbles()
	case g.decoder != nil:
		g.multiplyDecoded(words)
	default:
		for word := range words {
			g.multiply(word, word)
		}
	}
	g.skip(elements)
}

func (g *generator) skip(elements int) {
	g.Scalar(vec.Plus, index, vec.Imm(elements/g.Product.Depth()*g.StepA))
	for i := range g.B.Operands {
		g.Scalar(vec.Plus, firstPointer+vec.R(i), vec.Imm(g.B.Advance(g.Product, i, elements)))
	}
}

func (g *generator) wordOfA(row, word int) vec.Mem {
	return vec.At(g.rowOfA(row), word*g.StepA).Indexed(index, tensor.U8)
}

// vectorOfB returns the register of one vector of B. That of A follows the last.
func (g *generator) vectorOfB(vector int) vec.V { return vec.V(g.copies*g.Rows*g.vectors + vector) }

func (g *generator) multiply(turn, word int) {
	g.loadWord(word)
	for row := range g.Rows {
		g.multiplyRow(turn, row, word)
	}
}

func (g *generator) multiplyRow(turn, row, word int) {
	a := g.Factor(g.vectorOfB(g.vectors), g.Product.TypeOfA(), g.wordOfA(row, word), g.vectors)
	for vector := range g.vectors {
		g.addProduct(g.sum(turn, row, vector), g.vectorOfB(vector), a)
	}
}

// addProduct takes a factor whose spare register follows those of B.
func (g *generator) addProduct(sum, b vec.V, a vec.Source) {
	switch held := g.vectorOfB(g.vectors); g.Product {
	case Floats:
		g.MulAdd(sum, b, a, sum)
	case Halves:
		g.Dot(sum, b, a, tensor.BF16, tensor.BF16)
	case Pairs:
		g.Dot(sum, b, a, tensor.S16, tensor.S16)
	case Quads:
		g.Dot(sum, b, a, tensor.S8, tensor.U8)
	case SignedQuads:
		g.Dot(sum, b, a, tensor.U8, tensor.S8)
	case Ints:
		g.Binary(vec.MulInt, held+1, b, a)
		g.Binary(vec.AddInt, sum, sum, held+1)
	}
}

func (g *generator) loadWord(word int) {
	for vector := range g.vectors {
		g.loadB(g.vectorOfB(vector), word, vector)
	}
}

func (g *generator) loadB(dst vec.V, word, vector int) {
	o, n := g.B.Operands[0], min(g.lanes, g.Columns-vector*g.lanes)
	if o.Padded {
		n = g.lanes
	}
	at := vec.At(firstPointer, o.Bytes(word*o.Row+vector*g.lanes*o.Column))
	if o.Bytes(o.Row) >= farRows && o.Bytes(g.Columns) < Burst && o.Bytes(vector*g.lanes)%cacheLine == 0 {
		g.Prefetch(at.Plus(Burst), vec.IntoL1)
	}
	switch {
	case o.Group == 1:
		g.Load(dst, o.Type, at, n)
	case o.Group*o.Type.Bits() == 16:
		g.LoadPairs(dst, o.Type, at, 2*n)
	default:
		g.Load(dst, tensor.S32, at, n)
	}
	if g.FlipsB {
		g.Binary(vec.Xor, dst, dst, vec.Const(0x80808080))
	}
}

func (g *generator) multiplyDecoded(words int) {
	k := g.block
	k.Pin(g.copies * g.Rows * g.vectors)
	g.decoder.decode(words, g.addProducts)
	k.Flush()
	k.Pin(0)
}

// addProducts multiplies a vector of B by a word of each row.
func (g *generator) addProducts(word, vector int, b emit.Value) {
	for row := range g.Rows {
		a := g.block.Load(emit.Access{At: g.wordOfA(row, word), Type: tensor.F32})
		g.block.Update(g.sum(word, row, vector), vec.Add, g.block.Binary(vec.Mul, a, b))
	}
}
