package gemm

import (
	"slices"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/cpu/tile"
)

// prefetching is what a multiplier's kernels fetch ahead of their need.
type prefetching uint8

const (
	nothing    prefetching = iota
	nextPanels             // the group that the thread multiplies next
	nextWords              // of the same panel, since a lone tile reads it only once
	nextRows               // of A
)

// streamingDistance is how far ahead a stream is prefetched: memory's latency times its bandwidth.
const streamingDistance = 2048

// mostStridedRows is the tallest tile that waits for memory so much that several streams of B pay.
const mostStridedRows = 3

// choosePrefetching picks the operand that is more likely to come from far away.
func (m *multiplier) choosePrefetching(spec *tile.Spec) {
	switch {
	case !m.streamsB():
		if m.streamsA() {
			m.prefetching, spec.Sharers = nextRows, max(m.group*m.width/m.height, 1)
		}
	case m.grid.tiles > 1:
		m.prefetching, spec.Sharers = nextPanels, m.grid.tiles/m.partition.rowParts
	case m.height > mostStridedRows || !m.source.Direct(m.product):
		m.prefetching, spec.Sharers = nextWords, 1
	default:
		const crowded, lineAndWord = 256, 17 // near such multiples, the streams of all rows share a set of the cache
		spec.Stride = m.block(m.pieces-1).elements / m.product.Depth() / tile.Streams
		if m.height > 1 && spec.Stride >= crowded && spec.Stride%crowded < lineAndWord {
			spec.Stride -= spec.Stride%crowded + lineAndWord
		}
	}
}

// streamsB reports whether B is read in place from consecutive addresses, and is either too large to stay in the
// cache or larger than A.
func (m *multiplier) streamsB() bool {
	if m.packs || !m.source.Operands[0].Padded {
		return false
	}
	bytes := m.source.Operands[0].Bytes(m.Volume(m.Folded()) * m.size(m.column))
	return bytes > m.L2/4 || bytes*m.grid.batch > m.L1 && m.size(m.column) > m.Volume(m.rows)
}

// streamsA reports whether the rows of A follow one another through more memory than the cache holds.
func (m *multiplier) streamsA() bool {
	stride := m.rowStride(m.viewOfA, m.rows)
	expected := stride
	for _, axis := range slices.Backward(m.rows) {
		if actual := m.viewOfA.Strides[axis]; m.size(axis) > 1 && (actual < expected || actual > expected+expected/8) {
			return false
		}
		expected *= m.size(axis)
	}
	return m.blocks == 1 && stride > 0 && stride <= m.size(m.run) && m.bytesOfA(expected)*m.grid.batch > m.L2
}

// aimPrefetches prepares for the panels [first, end) in a block. It returns the bytes that each tile fetches while
// it multiplies one panel.
func (p *pass) aimPrefetches(index, first, end int) (bytes int) {
	a := &p.args
	switch p.prefetching {
	case nothing:
		return 0
	case nextRows: // only the last tap meets rows that no earlier tile has read
		a.AheadPerTile = p.height * p.bytesOfA(p.rowStride(p.viewOfA, p.rows))
		a.AheadPerPanel = ints.CeilDiv(a.AheadPerTile, end-first)
		a.Ahead = p.firstRow + uintptr(p.segment(p.segmentCount - 1)[0]+max(a.AheadPerTile, streamingDistance))
		return a.AheadPerPanel
	case nextWords:
		a.Ahead = p.startOf(index, first) + streamingDistance
	case nextPanels:
		a.Ahead = p.startOf(p.after(index, end))
	}
	b := p.block(index)
	a.AheadPerPanel = p.panelStrides[0]
	a.AheadPerTile = ints.CeilDiv(b.segments*p.source.Advance(p.product, 0, b.elements), p.endTile-p.firstTile)
	return a.AheadPerTile
}

// after returns the block and the panel that follow a group which ends at some panel.
func (p *pass) after(index, end int) (nextIndex, panel int) {
	switch moreRows := p.endTile < p.grid.tiles; {
	case end < p.endPanel:
		return index, end
	case index+1 < p.blocks:
		return index + 1, p.firstPanel
	case moreRows && p.partition.rowsInner:
		return 0, p.firstPanel
	case moreRows && end == p.grid.panels:
		return 0, 0
	}
	return 0, end // past the last panel lie the next of the batch, or perhaps the next layer's weights
}

// startOf returns where a block of a panel begins in the first view of B.
func (p *pass) startOf(index, panel int) uintptr {
	b := p.block(index)
	return p.b[0] + uintptr(panel*p.panelStrides[0]+p.segment(b.segment)[1]+p.source.Advance(p.product, 0, b.first))
}
