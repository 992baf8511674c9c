package gemm

import (
	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/cpu/sched"
	"github.com/godnn/godnn/internal/cpu/tile"
	"github.com/godnn/godnn/internal/kernel"
)

// pass is a thread's progress through one part.
type pass struct {
	*multiplier
	part
	worker   *sched.Worker
	point    [maxAxes]int // only the axes of the batch are not zero
	args     tile.Args
	b        [tile.MaxSources]uintptr // at the first panel of the result
	firstRow uintptr                  // of A
}

func (m *multiplier) runTask(w *sched.Worker, task int) {
	p := pass{multiplier: m, worker: w}
	for index, end := m.grid.parts(m.partition, task); index < end; index++ {
		p.part = m.grid.part(m.partition, index)
		p.runPart()
	}
}

// address returns where a view is at a point.
func address(w *sched.Worker, v *kernel.View, point []int) uintptr {
	position := v.Position(point[:len(v.Strides)])
	if v.Buffer == kernel.Counter {
		return uintptr(position)
	}
	return uintptr(w.Buffers[v.Buffer]) + uintptr(position*v.Type.Bits()>>3)
}

func (p *pass) runPart() {
	p.Locate(p.point[:], p.batch, p.result)
	for i, view := range p.source.Used {
		p.b[i] = address(p.worker, &p.Views[view], p.point[:])
	}
	a := address(p.worker, &p.viewOfA, p.point[:])
	table := sched.Slice[uintptr](p.worker.Private, p.table, (p.endTile-p.firstTile)*p.entryWords())
	for index := range p.blocks {
		b := p.block(index)
		p.fillTable(table, a+uintptr(p.bytesOfA(b.first*p.viewOfA.Strides[p.run])), b)
		p.args.Count, p.args.Resume, p.args.Suspend = b.segments, ints.Bit(index > 0), ints.Bit(index < p.blocks-1)
		p.args.Partial = uintptr(p.worker.Private) + uintptr(p.partial)
		for panel := p.firstPanel; panel < p.endPanel; panel += p.group {
			end := min(panel+p.group, p.endPanel)
			if p.packs {
				p.pack(b, panel, end)
			} else {
				p.args.Segments, p.args.PanelStride = p.sourceAt(&p.args.B, b, panel), p.panelStrides
			}
			p.multiply(tile.Address(table), index, panel, end)
		}
	}
}

// sourceAt sets the pointers of B to a panel, and returns the block's list of segments.
func (p *pass) sourceAt(pointers *[tile.MaxSources]uintptr, b block, panel int) uintptr {
	for i := range p.source.Used {
		pointers[i] = p.b[i] + uintptr(panel*p.panelStrides[i]+p.source.Advance(p.product, i, b.first))
	}
	return tile.Address(p.segment(b.segment))
}

// pack fills the private panels, unless the part before left the same ones there.
func (p *pass) pack(b block, first, end int) {
	stride := 4 * p.width * p.segmentsPerBlock * p.piece / p.product.Depth()
	p.args.B[0], p.args.PanelStride[0] = uintptr(p.worker.Private)+uintptr(p.packed), stride
	p.args.Segments = tile.Address(p.packedSegments[2*b.segment:])
	contents := [2]int{p.result*p.grid.panels + first, end}
	if p.blocks == 1 && p.worker.Memo == contents {
		return
	}
	p.worker.Memo = contents
	for panel := first; panel < end; panel++ {
		args := tile.PackArgs{To: p.args.B[0] + uintptr((panel-first)*stride), Count: b.segments}
		args.Segments = p.sourceAt(&args.B, b, panel)
		p.packers[ints.Bit(panel == p.wholePanels)].Pack(&args, b.elements)
	}
}

// multiply runs all tiles of the part on the panels [first, end), in one block.
func (p *pass) multiply(table uintptr, index, first, end int) {
	whole, elements := min(end, p.wholePanels)-first, p.block(index).elements
	p.args.PanelStrideA = p.bytesOfA(p.panelStep * p.viewOfA.Strides[p.panelAxis])
	aheadBytes := p.aimPrefetches(index, first, end)
	ahead := p.args.Ahead
	for last, panels := range [2]int{whole, end - first - whole} {
		if panels == 0 {
			continue
		}
		done := last * whole
		for i := range p.args.B {
			p.args.B[i] += uintptr(done * p.args.PanelStride[i])
		}
		p.args.ShiftA = (first + done) * p.args.PanelStrideA
		p.args.Table, p.args.Panels, p.args.Ahead = table, panels, ahead+uintptr(done*p.args.AheadPerPanel)
		for t := p.firstTile; t < p.endTile; {
			row, short, alike := p.span(t)
			if p.args.Suspend == 0 && (t == p.firstTile || row%p.length == 0) {
				p.aimOutputs(row, first+done)
			}
			p.args.Tiles = min(alike, p.endTile-t, p.tilesPerCall)
			t += p.args.Tiles
			p.kernels[short][last].Prepare(&p.args, elements, aheadBytes)
			p.kernels[short][last].Run(&p.args)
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
