package gemm

import (
	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/cpu/sched"
	"github.com/godnn/godnn/internal/cpu/tile"
)

const (
	// longestBlock bounds the words that are summed in a row, and with that the rounding error.
	longestBlock = 4096
	// callCycles keeps a call into generated code, which the collector waits for, near 100 us.
	callCycles = 250_000
	// mostTilesInPart keeps the table of rows small.
	mostTilesInPart = 128
)

// blocking is how a multiplier fits the second-level cache. For one block of the sum, a part's rows of A take under
// half of it, and stay while groups of panels pass. A group takes an eighth, and so does the next, being prefetched.
type blocking struct {
	// A block has several segments, or a piece of one.
	segmentCount, segmentsPerBlock int
	piece, pieces, blocks          int

	group        int // the panels that are multiplied with a tile before the next tile
	tilesPerCall int

	table, partial, packed, private int // offsets in private memory
}

// block is a range of the sum.
type block struct {
	segment, segments int
	first, elements   int // along each segment
}

func (m *multiplier) block(index int) block {
	b := block{segment: index / m.pieces * m.segmentsPerBlock, first: index % m.pieces * m.piece}
	b.segments, b.elements = min(m.segmentsPerBlock, m.segmentCount-b.segment), min(m.piece, m.size(m.run)-b.first)
	return b
}

// blockWords returns about how long a block of the sum should be.
func (m *multiplier) blockWords() int {
	if m.packs {
		return m.L1 / 128 // short blocks allow tall parts, and each part packs B anew
	}
	switch b := m.source.Operands[0]; {
	case !b.Padded && !m.source.HasNibbles() && b.Row > 4*m.width && b.Bytes(b.Row*m.size(m.run)) > m.L2:
		if b.Bytes(m.width) >= tile.Burst {
			return 64
		}
		return 8 // as many rows of B as the processor's prefetchers follow at once
	case m.grid.tiles == 1 || m.source.HasNibbles():
		return longestBlock
	}
	return min(m.L2/8/(4*m.width), longestBlock)
}

// cutSum makes even blocks, whose pieces are multiples of a step, and returns the most words in one.
func (m *multiplier) cutSum(step int) (words int) {
	run := m.size(m.run)
	most := m.blockWords() * m.product.Depth() * 5 / 4 // a little more is better than another block
	m.segmentCount, m.segmentsPerBlock = m.Volume(m.taps), 1
	m.piece = ints.RoundUp(evenShare(run, most), step)
	if m.pieces = ints.CeilDiv(run, m.piece); m.pieces == 1 {
		m.segmentsPerBlock = evenShare(m.segmentCount, max(most/m.piece, 1))
	}
	m.blocks = ints.CeilDiv(m.segmentCount, m.segmentsPerBlock) * m.pieces
	return m.segmentsPerBlock * m.piece / m.product.Depth()
}

// evenShare returns the size of the fewest even shares of n that are no greater than most.
func evenShare(n, most int) int { return ints.CeilDiv(n, ints.CeilDiv(n, most)) }

// estimate sets the grid's costs for a sum of some words.
func (m *multiplier) estimate(words float64) {
	const fetchCycles, packingCycles, epilogueCycles = 0.4, 0.8, 4 // for a word, a word, and a vector
	g := &m.grid
	g.product = float64(m.height*m.width/m.ISA.Lanes()) * (words/2 + epilogueCycles)
	g.fetchA = fetchCycles * words * float64(m.height)
	g.fetchB = (fetchCycles + packingCycles*float64(ints.Bit(m.packs))) * words * float64(m.width)
	if m.isGrouped() { // each panel has its own A, which shares cache lines with that of the next
		g.product, g.fetchA = g.product+g.fetchA, g.product
	}
}

// chooseBlocks cuts the sum into blocks and the result into parts, and lays out the private memory.
func (m *multiplier) chooseBlocks(step int) {
	words, g := m.cutSum(step), &m.grid
	tileBytes, panelBytes, sumBytes := 4*m.height*words, 4*m.width*words, 4*m.height*m.width
	g.mostTiles, g.mostPanels = min(max(m.L2*7/16/tileBytes, 1), mostTilesInPart), g.panels
	if m.blocks > 1 {
		g.mostPanels = max(m.L2/(min(g.mostTiles, g.tiles)*sumBytes), 1)
	}
	m.estimate(float64(m.blocks * words))
	m.partition = g.partition(m.Threads)

	groupBytes := m.L2 / 8
	if g.tiles == 1 && !m.packs { // nothing is used twice, so only the time of a call limits a group
		const bytesPerCycle = 4
		groupBytes = callCycles * bytesPerCycle
	}
	tiles, panels := ints.CeilDiv(g.tiles, m.partition.rowParts), ints.CeilDiv(g.panels, m.partition.columnParts)
	m.group = evenShare(panels, max(groupBytes/panelBytes, 1))
	m.tilesPerCall = max(callCycles/(m.group*int(g.product)/m.blocks+1), 1)

	var private sched.Arena
	m.table = private.Take(8 * tiles * m.entryWords())
	m.partial = private.Take(ints.Bit(m.blocks > 1) * tiles * panels * sumBytes)
	m.packed = private.Take(ints.Bit(m.packs) * m.group * panelBytes)
	m.private = int(private)
}
