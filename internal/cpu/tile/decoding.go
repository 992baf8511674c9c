package tile

import (
	"github.com/godnn/godnn/internal/cpu/emit"
	"github.com/godnn/godnn/internal/cpu/vec"
	"github.com/godnn/godnn/tensor"
)

// Decoding is [FMA] for a B that it cannot load, such as quantized weights. It evaluates the source in registers, which
// costs less than packing it if there is only one tile. K must be a multiple of [Source.Step].
var Decoding = decoding{FMA}

type decoding struct{ Microkernel }

// maxDecodedRows is the height of the tallest tile that leaves registers for decoding B.
const maxDecodedRows = 4

func (decoding) MaxRows(isa vec.ISA, vectors int) int {
	return min(maxDecodedRows, (isa.Vectors()-vec.Scratch-emit.FreeRegisters)/vectors)
}

func (decoding) sumRegisters(s *Spec) int { return s.ISA.Vectors() - vec.Scratch - emit.FreeRegisters }

func (decoding) sumSegment(g *generator) {
	d := newDecoder(g.Builder, g.block, g.B, g.Columns)
	g.loopAlongKInBlock(func(_, words int) { d.decode(words, g.addProducts) })
}

// loopAlongKInBlock is loopAlongK for products that g.block emits, in the registers after the sums.
func (g *generator) loopAlongKInBlock(multiply func(first, end int)) {
	g.loopAlongK(func(first, end int) {
		g.block.Pin(g.sets * g.sums)
		multiply(first, end)
		g.block.Flush()
		g.block.Pin(0)
	})
}

// addProducts multiplies a vector of B by a float of each row.
func (g *generator) addProducts(word, vector int, b emit.Value) {
	for row := range g.Rows {
		a := g.block.Load(emit.Access{At: g.wordOfA(row, word), Type: tensor.F32})
		g.block.Update(g.sum(word, row, vector), vec.Add, g.block.Binary(vec.Mul, a, b))
	}
}
