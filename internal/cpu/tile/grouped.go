package tile

import (
	"unsafe"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/cpu/vec"
	"github.com/godnn/godnn/tensor"
)

// Groups cuts the one vector of a panel among several groups of a convolution. Each has Columns lanes, and in each
// segment Words words of A of its own. One load of a row serves them all, and a permutation replaces the broadcast.
// With 2 columns and 3 words:
//
//	row of A    | a0 a1 a2 | b0 b1 b2 | . . |
//	for word 1  | a1 a1 | b1 b1 | . . . . |
//	B           | group a | group b | . . . . |
type Groups struct{ Columns, Words int }

// GroupsPerVector returns how many groups, of some columns and k elements, [Grouped] can take at once. It may be 0.
func GroupsPerVector(m Microkernel, isa vec.ISA, columns, k int) int {
	if _, ok := m.(*outerProduct); !ok {
		return 0
	}
	return isa.Lanes() / max(columns, ints.CeilDiv(k, m.Traits().KPack))
}

// Grouped returns the form of a microkernel for [Groups]. It needs a B of one vector that it loads.
func Grouped(m Microkernel, columns, k int) Microkernel {
	o := *m.(*outerProduct)
	o.traits.Groups = Groups{Columns: columns, Words: ints.CeilDiv(k, o.traits.KPack)}
	return grouped{&o}
}

// grouped keeps the rows of A in registers:
//
//	| sums | B | A | temporary | permutation | rows of A |
type grouped struct{ *outerProduct }

// groupedRegisters are those between the sums and the rows of A.
const groupedRegisters = 4

func (m grouped) MaxRows(isa vec.ISA, _ int) int {
	return min(m.outerProduct.MaxRows(isa, 1), (isa.Vectors()-vec.Scratch-groupedRegisters)/2)
}

func (grouped) sumRegisters(s *Spec) int {
	return s.ISA.Vectors() - vec.Scratch - groupedRegisters - s.Rows
}

func (m grouped) unrolling(*Spec) int { return m.traits.Groups.Words }

func (m grouped) sumSegment(g *generator) {
	columns, words := g.Groups.Columns, g.Groups.Words
	permutation, firstRow := g.registerOfB(groupedRegisters-1), g.registerOfB(groupedRegisters)
	for row := range g.Rows {
		g.Load(firstRow+vec.V(row), tensor.S32, g.wordOfA(row, 0), g.Columns/columns*words)
	}
	g.prefetch(words*g.KPack, field(unsafe.Offsetof(args.prefetchPerRound)))
	for word := range words {
		g.loadB(word)
		table := vec.Tabulate(g.lanes, func(lane int) int { return (lane/columns*words + word) % g.lanes })
		var indices vec.Source = table
		if !table.RepeatsInQuads() {
			g.Move(permutation, table)
			indices = permutation
		}
		for row := range g.Rows {
			a := g.FactorByLane(g.registerOfA(), indices, firstRow+vec.V(row))
			m.multiplyAdd(g, g.sum(word, row, 0), g.registerOfB(0), a)
		}
	}
}
