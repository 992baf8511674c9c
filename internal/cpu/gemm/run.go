package gemm

import (
	"github.com/godnn/godnn/internal/cpu/plan"
	"github.com/godnn/godnn/internal/cpu/tile"
	"github.com/godnn/godnn/internal/kernel"
)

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

// pass is a thread's progress through one part.
type pass struct {
	*multiplier
	part
	worker   *plan.Worker
	point    [maxAxes]int // only the axes of the batch are not zero
	args     tile.Args
	b        [tile.MaxSources]uintptr // at the first panel of the result
	firstRow uintptr                  // of A
}

func (m *multiplier) runTask(w *plan.Worker, task int) {
	p := pass{multiplier: m, worker: w}
	for index, end := m.grid.parts(m.partition, task); index < end; index++ {
		p.part = m.grid.part(m.partition, index)
		p.runPart()
	}
}

// address returns where a view is at a point.
func address(w *plan.Worker, v *kernel.View, point []int) uintptr {
	position := v.Position(point[:len(v.Strides)])
	if v.Buffer == kernel.Counter {
		return uintptr(position)
	}
	return uintptr(w.Buffers[v.Buffer]) + uintptr(position*v.Type.Bits()>>3)
}

func (p *pass) runPart() {
	p.Locate(p.point[:], p.problem.batch, p.part.batch)
	for i, view := range p.source.Used {
		p.b[i] = address(p.worker, &p.Views[view], p.point[:])
	}
	a := address(p.worker, &p.viewOfA, p.point[:])
	table := plan.Slice[uintptr](p.worker.Private, p.table, (p.endTile-p.firstTile)*p.entryWords())
	for index := range p.blocks {
		b := p.block(index)
		p.fillTable(table, a+uintptr(b.first*p.viewOfA.Strides[p.run]*p.viewOfA.Type.Bytes(1)), b)
		p.args.Count, p.args.Resume, p.args.Suspend = b.segments, bit(index > 0), bit(index < p.blocks-1)
		p.args.Partial = uintptr(p.worker.Private) + uintptr(p.partial)
		for panel := p.firstPanel; panel < p.endPanel; panel += p.group {
			end := min(panel+p.group, p.endPanel)
			if p.packs {
				p.pack(b, panel, end)
			} else {
				p.aim(index, panel, end)
			}
			p.multiply(tile.Address(table), b, panel, end)
		}
	}
}

// sourceAt sets the pointers of B to a panel, and returns the block's list of segments.
func (p *pass) sourceAt(pointers *[tile.MaxSources]uintptr, b block, panel int) uintptr {
	for i := range p.source.Used {
		pointers[i] = p.b[i] + uintptr(panel*p.panelStrides[i]+p.source.Advance(p.product, i, b.first))
	}
	return tile.Address(p.segments[b.segment*(1+len(p.source.Used)):])
}

// pack fills the private panels, unless the part before left the same ones there.
func (p *pass) pack(b block, first, end int) {
	stride := 4 * p.width * p.segmentsPerBlock * p.piece / p.product.Depth()
	p.args.B[0], p.args.PanelStride[0] = uintptr(p.worker.Private)+uintptr(p.packed), stride
	p.args.Segments = tile.Address(p.packedSegments[2*b.segment:])
	contents := [2]int{p.part.batch*p.grid.panels + first, end}
	if p.blocks == 1 && p.worker.Memo == contents {
		return
	}
	p.worker.Memo = contents
	for panel := first; panel < end; panel++ {
		args := tile.PackArgs{To: p.args.B[0] + uintptr((panel-first)*stride), Count: b.segments}
		args.Segments = p.sourceAt(&args.B, b, panel)
		p.packers[bit(panel == p.wholePanels)].Pack(&args, b.elements)
	}
}

// streamingDistance is how far ahead a lone tile prefetches: memory's latency times its bandwidth, twice over.
const streamingDistance = 2048

// aim points the kernel at panels of B in place, and its prefetches at the group that this thread needs next.
func (p *pass) aim(index, first, end int) {
	b := p.block(index)
	p.args.Segments, p.args.PanelStride = p.sourceAt(&p.args.B, b, first), p.panelStrides
	p.args.AheadPerPanel = p.panelStrides[0]
	next, distance := end, 0
	switch {
	case p.grid.tiles == 1:
		next, distance = first, streamingDistance
	case end < p.endPanel:
	case index+1 < p.blocks:
		index, next = index+1, p.firstPanel
	case p.partition.rowsInner && p.endTile < p.grid.tiles:
		index, next = 0, p.firstPanel
	case end == p.grid.panels && p.endTile < p.grid.tiles:
		index, next = 0, 0
	default: // after the last panel come the next of the batch, or perhaps the next layer's weights
		index = 0
	}
	p.args.Ahead = p.b[0] + uintptr(next*p.panelStrides[0]+p.offsetOf(p.block(index))+distance)
}

// offsetOf returns where a block begins in a panel of the first view of B.
func (p *pass) offsetOf(b block) int {
	return p.segments[b.segment*(1+len(p.source.Used))+1] + p.source.Advance(p.product, 0, b.first)
}

// multiply runs all tiles of the part on a group of panels.
func (p *pass) multiply(table uintptr, b block, first, end int) {
	whole := min(end, p.wholePanels) - first
	p.args.PanelStrideA = p.viewOfA.Type.Bytes(1) * p.viewOfA.Strides[p.panelAxis]
	p.args.ShiftA = first * p.args.PanelStrideA
	tiles, bytes := p.endTile-p.firstTile, 0
	if p.streamsA {
		// Only the last tap meets rows that no earlier tile has read.
		p.args.AheadPerTile = p.height * p.viewOfA.Type.Bytes(p.rowStride(p.viewOfA, p.rows))
		bytes = plan.Ceil(p.args.AheadPerTile, max(whole, 1))
		p.args.AheadPerPanel = bytes
		p.args.Ahead = p.firstRow + uintptr(p.segments[len(p.segments)-1-len(p.source.Used)]+max(p.args.AheadPerTile, streamingDistance))
	} else if !p.packs {
		bytes = plan.Ceil(b.segments*p.source.Advance(p.product, 0, b.elements), tiles)
		p.args.AheadPerTile = bytes
	}
	start := p.args.Ahead
	for last, panels := range [2]int{whole, end - first - whole} {
		if panels == 0 {
			continue
		}
		for i := range last * len(p.args.B) {
			p.args.B[i] += uintptr(whole * p.args.PanelStride[i])
		}
		p.args.Table, p.args.Panels, p.args.Ahead = table, panels, start+uintptr(last*whole*p.args.AheadPerPanel)
		for t := p.firstTile; t < p.endTile; {
			row, short, alike := p.span(t)
			if p.args.Suspend == 0 && (t == p.firstTile || row%p.length == 0) {
				p.aimOutputs(row, first+last*whole)
			}
			p.args.Tiles = min(alike, p.endTile-t, p.tilesPerCall)
			t += p.args.Tiles
			k := p.kernels[short][last]
			k.Prepare(&p.args, b.elements, bytes)
			k.Run(&p.args)
		}
	}
}

func (p *pass) aimOutputs(row, panel int) {
	p.Locate(p.point[:], p.rows, row)
	p.point[p.panelAxis] = panel * p.panelStep
	for i, view := range p.epilogue.Used {
		p.args.Out[i] = address(p.worker, &p.Views[view], p.point[:])
	}
	p.point[p.panelAxis] = 0
	for _, axis := range p.rows {
		p.point[axis] = 0
	}
}
