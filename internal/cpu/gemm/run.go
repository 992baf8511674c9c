package gemm

import (
	"unsafe"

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
		p.packers[bit(panel == p.size(p.column)/p.width)].Pack(&args, b.elements)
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
	default:
		index, next = 0, end%p.grid.panels
	}
	p.args.Ahead = p.b[0] + uintptr(next*p.panelStrides[0]+p.offsetOf(p.block(index))+distance)
}

// offsetOf returns where a block begins in a panel of the first view of B.
func (p *pass) offsetOf(b block) int {
	return p.segments[b.segment*(1+len(p.source.Used))+1] + p.source.Advance(p.product, 0, b.first)
}

// multiply runs all tiles of the part on a group of panels.
func (p *pass) multiply(table uintptr, b block, first, end int) {
	whole := min(end, p.size(p.column)/p.width) - first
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
				p.aimOutputs(row, (first+last*whole)*p.width)
			}
			p.args.Tiles = min(alike, p.endTile-t, p.tilesPerCall)
			t += p.args.Tiles
			k := p.kernels[short][last]
			k.Prepare(&p.args, b.elements, bytes)
			k.Run(&p.args)
		}
	}
}

func (p *pass) aimOutputs(row, column int) {
	p.Locate(p.point[:], p.rows, row)
	p.point[p.column] = column
	for i, view := range p.epilogue.Used {
		p.args.Out[i] = address(p.worker, &p.Views[view], p.point[:])
	}
	p.point[p.column] = 0
	for _, axis := range p.rows {
		p.point[axis] = 0
	}
}

// entryWords returns the most words that one tile takes in a table.
func (m *multiplier) entryWords() int {
	if len(m.Bounds) > 0 {
		return 2 + m.height*m.segmentsPerBlock
	}
	return 2 + m.height
}

// padding is the row that stands in for those outside the bounds.
var padding [2 * longestBlock]int32

// row is where a row of A begins, and its coordinates in the bounds.
type row struct {
	address     uintptr
	coordinates [maxBounds]int
}

// fillTable writes the rows of the part's tiles, given the address of row 0.
func (p *pass) fillTable(table []uintptr, a uintptr, b block) {
	var rows [16]row
	walk := p.newWalk(a)
	reach := p.reach(b)
	p.firstRow = walk.address
	for t := p.firstTile; t < p.endTile; {
		_, short, alike := p.span(t)
		height := p.height - short
		for end := min(t+alike, p.endTile); t < end; {
			if tiles := min(walk.evenRows(reach)/height, end-t); tiles > 0 {
				table = tile.EvenTable(table, walk.address, walk.stride, height, tiles)
				walk.skip(tiles * height)
				t += tiles
				continue
			}
			for i := range height {
				rows[i] = walk.row
				walk.skip(1)
			}
			table = p.fillEntry(table, rows[:height], b)
			t++
		}
	}
}

// fillEntry writes one tile whose rows are unevenly spaced, or near an edge.
func (p *pass) fillEntry(table []uintptr, rows []row, b block) []uintptr {
	used := 2
	if table[1] = 0; len(p.Bounds) == 0 {
		b.segments = 1
	} else {
		table[1] = uintptr(8 * len(rows))
	}
	for segment := b.segment; segment < b.segment+b.segments; segment++ {
		pointers, outside := table[used:][:len(rows)], 0
		for i := range rows {
			pointers[i] = rows[i].address
			for j := range p.Bounds {
				if uint(rows[i].coordinates[j]+p.tapCoordinates[segment][j]) >= uint(p.Bounds[j].Size) {
					pointers[i] = uintptr(unsafe.Pointer(&padding)) - uintptr(p.segments[segment*(1+len(p.source.Used))])
					outside++
					break
				}
			}
		}
		if outside == len(rows) {
			pointers[0] = 0
		}
		used += len(rows)
	}
	table[0] = tile.Address(table) + uintptr(8*used)
	return table[used:]
}

// interior is, for each bound, the coordinates [low, end) of the rows that are inside it in every segment of a block.
type interior [maxBounds]struct{ low, end int }

func (p *pass) reach(b block) (in interior) {
	for i, bound := range p.Bounds {
		in[i].low, in[i].end = -p.tapCoordinates[b.segment][i], bound.Size-p.tapCoordinates[b.segment][i]
		for _, tap := range p.tapCoordinates[b.segment:][:b.segments] {
			in[i].low, in[i].end = max(in[i].low, -tap[i]), min(in[i].end, bound.Size-tap[i])
		}
	}
	return in
}

// walk steps through the rows of A.
type walk struct {
	*multiplier
	row
	origin       uintptr
	index, left  int // the row's number, and how many remain along the innermost axis
	stride, axis int
}

func (p *pass) newWalk(origin uintptr) walk {
	w := walk{multiplier: p.multiplier, origin: origin, axis: -1}
	if len(p.rows) > 0 {
		w.axis = p.rows[len(p.rows)-1]
		w.stride = p.viewOfA.Strides[w.axis] * p.viewOfA.Type.Bytes(1)
	}
	first, _, _ := p.span(p.firstTile)
	w.skip(first)
	return w
}

func (w *walk) skip(rows int) {
	w.index, w.left = w.index+rows, w.left-rows
	if w.left > 0 {
		w.address += uintptr(rows * w.stride)
		for i := range w.Bounds {
			if w.Bounds[i].Kept == w.axis {
				w.coordinates[i] += rows * w.Bounds[i].KeptStep
			}
		}
		return
	}
	var point [maxAxes]int
	w.Locate(point[:], w.rows, w.index)
	position := 0
	for _, axis := range w.rows {
		position += point[axis] * w.viewOfA.Strides[axis]
		w.left = w.size(axis) - point[axis]
	}
	w.address = w.origin + uintptr(position*w.viewOfA.Type.Bytes(1))
	for i, b := range w.Bounds {
		w.coordinates[i] = point[b.Kept] * b.KeptStep
	}
}

// evenRows returns how many rows from here on are evenly spaced, and in the interior.
func (w *walk) evenRows(in interior) int {
	rows := w.left
	for i := range w.Bounds {
		switch b, at := &w.Bounds[i], w.coordinates[i]; {
		case at < in[i].low || at >= in[i].end:
			return 0
		case b.Kept == w.axis && b.KeptStep > 0:
			rows = min(rows, plan.Ceil(in[i].end-at, b.KeptStep))
		case b.Kept == w.axis:
			rows = min(rows, plan.Ceil(at+1-in[i].low, -b.KeptStep))
		}
	}
	return rows
}
