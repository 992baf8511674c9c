package tile

import (
	"unsafe"

	"github.com/godnn/godnn/internal/cpu/vec"
	"github.com/godnn/godnn/tensor"
)

// Groups cuts the one vector of a panel into runs of Columns lanes. In each segment, every run is multiplied by Words
// words of A of its own, which follow those of the run before. So one load of a row serves them all.
type Groups struct{ Columns, Words int }

// PerVector returns how many groups fit a vector, both of B and of A.
func (s Groups) PerVector(isa vec.ISA) int { return isa.Lanes() / max(s.Columns, s.Words) }

// groupRegisters are those for B, a word of A, a product, and the lanes that pick the word.
const groupRegisters = 4

// MaxGroupedRows returns the height of the tallest tile with [Groups], whose rows of A stay in registers.
func MaxGroupedRows(isa vec.ISA, p Product) int {
	return min(MaxRows(isa, p, 1), (isa.Vectors()-vec.Scratch-groupRegisters)/2)
}

// sumGroups emits a whole segment.
func (g *generator) sumGroups() {
	held, firstRow := g.vectorOfB(1), g.vectorOfB(groupRegisters)
	for row := range g.Rows {
		g.Load(firstRow+vec.V(row), tensor.S32, g.wordOfA(row, 0), g.Columns/g.Groups.Columns*g.Groups.Words)
	}
	g.prefetchAhead(g.Groups.Words*g.Product.Depth(), field(unsafe.Offsetof(layout.aheadPerRound)))
	for word := range g.Groups.Words {
		g.loadWord(word)
		picks := g.picks(word)
		for row := range g.Rows {
			g.addProduct(g.sum(word, row, 0), g.vectorOfB(0), g.FactorByLane(held, picks, firstRow+vec.V(row)))
		}
	}
}

// picks returns, for each lane, where one word of its group lies in a row of A.
func (g *generator) picks(word int) vec.Source {
	table := vec.Tabulate(g.lanes, func(lane int) int { return (lane/g.Groups.Columns*g.Groups.Words + word) % g.lanes })
	if table.RepeatsInQuads() {
		return table
	}
	register := g.vectorOfB(groupRegisters - 1)
	g.Move(register, table)
	return register
}
