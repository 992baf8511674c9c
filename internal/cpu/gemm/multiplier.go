package gemm

import (
	"fmt"
	"slices"

	"github.com/godnn/godnn/internal/cpu/emit"
	"github.com/godnn/godnn/internal/cpu/plan"
	"github.com/godnn/godnn/internal/cpu/tile"
	"github.com/godnn/godnn/internal/cpu/vec"
	"github.com/godnn/godnn/internal/kernel"
)

// multiplier runs a problem whose A is a plain view of the product's type.
type multiplier struct {
	*problem
	lines
	grid      grid
	partition partition

	source   tile.Source
	epilogue *tile.Epilogue
	viewOfA  kernel.View
	width    int // of a panel
	// Panels lie panelStep apart along panelAxis. All but the last are whole.
	panelAxis, panelStep, wholePanels int
	kernels                           kernels
	packs                             bool
	streamsA                          bool // the kernels prefetch A, not B
	packers                           packers

	// The sum is cut into blocks: of several segments, or of a piece of one.
	segmentCount, segmentsPerBlock int
	piece, pieces, blocks          int
	group                          int // the panels that are multiplied with a tile before the next tile
	tilesPerCall                   int

	segments, packedSegments []int // as in tile.Args
	tapCoordinates           [][maxBounds]int
	panelStrides             [tile.MaxSources]int

	table, partial, packed, private int // offsets in private memory
}

const (
	// longestBlock bounds the words that are summed in a row, and with that the rounding error.
	longestBlock = 4096
	// callCycles keeps a call into generated code, which the collector waits for, near 100 us.
	callCycles = 250_000
)

func newMultiplier(p *problem) (m *multiplier, err error) {
	m = &multiplier{problem: p, viewOfA: p.Views[p.a.Index()]}
	if m.source, m.width, err = p.describeB(); err != nil {
		return nil, err
	}
	if m.epilogue, err = p.epilogue(); err != nil {
		return nil, err
	}
	m.choosePanels()
	m.chooseTile()
	step := m.source.Step(p.product)
	if m.packs {
		spec := tile.PackSpec{ISA: p.ISA, Product: p.product, B: m.source, Width: m.width, Run: p.size(p.run)}
		if m.packers, step, err = newPackers(spec, p.size(p.column)); err != nil {
			return nil, err
		}
		if m.panelAxis != p.column {
			m.packers[0] = m.packers[bit(p.size(p.column) < m.width)]
		}
	}
	m.chooseBlocks(step)
	m.listSegments()
	spec := tile.Spec{
		ISA: p.ISA, Product: p.product, StepA: 4 * m.viewOfA.Strides[p.run], B: m.source, Epilogue: m.epilogue,
		Segmented: m.segmentCount > 1 || len(p.Bounds) > 0, Resumable: m.blocks > 1, ShiftsA: m.panelAxis != p.column,
	}
	if m.packs {
		spec.B = tile.Packed(m.width)
	}
	if m.streamsB() {
		spec.Sharers = m.grid.tiles / m.partition.rowParts
	} else if m.streamsA = m.isLongStream(); m.streamsA {
		spec.Sharers = max(m.group*m.width/m.height, 1)
	}
	width := m.width
	if spec.ShiftsA {
		width = p.size(p.column)
	}
	m.kernels, err = newKernels(spec, m.lines, p.size(p.column), width)
	return m, err
}

// choosePanels cuts the columns into panels. Narrow groups of a convolution share cache lines, in A and in the result,
// so there each group is a panel, and a tile meets them all in turn.
func (m *multiplier) choosePanels() {
	columns := m.size(m.column)
	m.panelAxis, m.panelStep, m.wholePanels = m.column, m.width, columns/m.width
	m.grid.panels = plan.Ceil(columns, m.width)
	for _, axis := range m.batch {
		stride := m.viewOfA.Strides[axis]
		if columns <= m.width && stride >= 0 && stride < m.rowStride(m.viewOfA, m.rows) &&
			stride*m.size(axis)+m.size(m.run) <= len(padding) &&
			!slices.ContainsFunc(m.epilogue.Used, func(i int) bool { return m.Views[i].Strides[axis] != columns*m.Views[i].Strides[m.column] }) {
			m.panelAxis, m.panelStep, m.wholePanels, m.grid.panels = axis, 1, m.size(axis), m.size(axis)
			m.batch = without(m.batch, axis)
			return
		}
	}
}

// streamsB reports whether B is read in place from consecutive addresses, and is worth prefetching: it is too large to
// stay in the cache, or there is more of it than of A.
func (m *multiplier) streamsB() bool {
	if m.packs || !m.source.Operands[0].Padded {
		return false
	}
	bytes := m.source.Operands[0].Bytes(m.Volume(m.Folded()) * m.size(m.column))
	return bytes > m.L2/4 || bytes > m.L1 && m.size(m.column) > m.Volume(m.rows)
}

// isLongStream reports whether the rows of A follow one another through more memory than the cache holds.
func (m *multiplier) isLongStream() bool {
	stride, expected := m.rowStride(m.viewOfA, m.rows), m.rowStride(m.viewOfA, m.rows)
	for _, axis := range slices.Backward(m.rows) {
		if actual := m.viewOfA.Strides[axis]; m.size(axis) > 1 && (actual < expected || actual > expected+expected/8) {
			return false
		}
		expected *= m.size(axis)
	}
	return m.blocks == 1 && stride > 0 && stride <= m.size(m.run) && m.viewOfA.Type.Bytes(expected) > m.L2
}

// chooseTile decides on the height of tiles, and whether B is packed or read in place.
func (m *multiplier) chooseTile() {
	vectors, rows := m.width/m.ISA.Lanes(), m.Volume(m.rows)
	most := tile.MaxRows(m.ISA, m.product, vectors)
	switch decodedRows := min(tile.MaxDecodedRows, (m.ISA.Vectors()-vec.Scratch-emit.FreeRegisters)/vectors); {
	case len(m.source.Operands) == 0:
		m.packs = true
	case m.source.HasNibbles():
		most = decodedRows
	case m.source.Direct(m.product):
		o := m.source.Operands[0]
		// Rows that are far apart crowd into few sets of the cache, and widening takes time. Few tiles can bear both.
		scattered := !o.Padded && o.Bytes(abs(o.Row)*m.Volume(m.Folded())) > m.L1 && abs(o.Row) > m.width
		m.packs = (scattered || m.product == tile.Floats && o.Type.Bits() < 32) && rows > 3*most
	case m.product == tile.Floats && rows <= decodedRows && m.size(m.run)%m.source.Step(m.product) == 0 &&
		(m.source.Operands[0].Column == 1 || m.source.Operands[0].Group > 1):
		most = decodedRows
	default:
		m.packs = true
	}
	m.lines = newLines(m.Volume(m.rows[len(m.rows)-m.lineAxes():]), most)
	m.grid.batch, m.grid.tiles = m.Volume(m.batch), rows/m.length*m.tiles
}

// chooseBlocks sizes the blocks so that a part's rows of A stay in the second-level cache while groups of panels pass.
func (m *multiplier) chooseBlocks(step int) {
	depth, run, g := m.product.Depth(), m.size(m.run), &m.grid
	words := min(m.L2/8/(4*m.width), longestBlock)
	switch {
	case m.source.HasNibbles():
		words = longestBlock
	case m.packs:
		words = m.L1 / 128 // the taller the parts, the less is packed twice
	case !m.source.Operands[0].Padded && m.source.Operands[0].Bytes(m.source.Operands[0].Row*run) > m.L2 &&
		m.source.Operands[0].Row > 4*m.width:
		words = 8 // as many rows of B as the prefetchers follow at once
	case g.tiles == 1:
		words = longestBlock
	}
	m.segmentCount, m.segmentsPerBlock = m.Volume(m.taps), 1
	m.piece = plan.RoundUp(plan.Ceil(run, plan.Ceil(run, words*depth*5/4)), step)
	if m.pieces = plan.Ceil(run, m.piece); m.pieces == 1 {
		m.segmentsPerBlock = plan.Ceil(m.segmentCount, plan.Ceil(m.segmentCount, max(words*depth*5/4/m.piece, 1)))
	}
	m.blocks = plan.Ceil(m.segmentCount, m.segmentsPerBlock) * m.pieces
	words = m.segmentsPerBlock * m.piece / depth

	tileBytes, panelBytes, sumBytes := 4*m.height*words, 4*m.width*words, 4*m.height*m.width
	g.mostTiles, g.mostPanels = min(max(m.L2*7/16/tileBytes, 1), 128), g.panels
	if m.group = max(m.L2/8/panelBytes, 1); g.tiles == 1 && !m.packs {
		m.group = max(callCycles/panelBytes*8, 1)
	}
	if m.blocks > 1 {
		g.mostPanels = max(m.L2/(min(g.mostTiles, g.tiles)*sumBytes), 1)
	}
	const cyclesPerWord, packingCycles, epilogueCycles = 0.4, 0.8, 4
	sum, vectors := float64(m.blocks*words), float64(m.height*m.width/m.ISA.Lanes())
	g.product = vectors * (sum/2 + epilogueCycles)
	g.fetchA, g.fetchB = cyclesPerWord*sum*float64(m.height), cyclesPerWord*sum*float64(m.width)
	if m.panelAxis != m.column { // parts of different groups read different elements
		g.product, g.fetchA = g.product+g.fetchA, g.product
	}
	if m.packs {
		g.fetchB += packingCycles * sum * float64(m.width)
	}
	m.partition = g.partition(m.Threads)
	tiles, panels := plan.Ceil(g.tiles, m.partition.rowParts), plan.Ceil(g.panels, m.partition.columnParts)
	m.group = plan.Ceil(panels, plan.Ceil(panels, m.group))
	m.tilesPerCall = max(callCycles/(m.group*int(g.product)/m.blocks+1), 1)

	var private plan.Arena
	m.table = private.Take(8 * tiles * m.entryWords())
	m.partial = private.Take(bit(m.blocks > 1) * tiles * panels * sumBytes)
	m.packed = private.Take(bit(m.packs) * m.group * panelBytes)
	m.private = int(private)
}

// listSegments fills the lists that kernels and packers walk, and the strides between panels.
func (m *multiplier) listSegments() {
	point := make([]int, len(m.Axes))
	packedBytes := 4 * m.width * plan.Ceil(m.size(m.run), m.product.Depth())
	for segment := range m.segmentCount {
		m.Locate(point, m.taps, segment)
		offsetOfA := m.viewOfA.Type.Bytes(1) * (m.viewOfA.Position(point) - m.viewOfA.Offset)
		m.segments = append(m.segments, offsetOfA)
		for i, view := range m.source.Used {
			m.segments = append(m.segments, m.source.Operands[i].Bytes(m.Views[view].Position(point)-m.Views[view].Offset))
		}
		if m.packs {
			m.packedSegments = append(m.packedSegments, offsetOfA, segment%m.segmentsPerBlock*packedBytes)
		}
		if len(m.Bounds) > 0 {
			var coordinates [maxBounds]int
			for i, b := range m.Bounds {
				coordinates[i] = b.Offset + b.FoldedStep*point[b.Folded]
			}
			m.tapCoordinates = append(m.tapCoordinates, coordinates)
		}
	}
	clear(point)
	point[m.panelAxis] = m.panelStep
	for i, view := range m.source.Used {
		m.panelStrides[i] = m.source.Operands[i].Bytes(m.Views[view].Position(point) - m.Views[view].Offset)
	}
}

func (m *multiplier) name() string {
	name := fmt.Sprintf("%dx%d", m.height, m.width)
	if m.product != tile.Floats {
		name += ":" + m.product.String()
	}
	if m.source.HasNibbles() {
		return name + ":nibbles"
	}
	if m.packs {
		return name + ":packing"
	}
	return name
}

func (m *multiplier) plan() *plan.Plan {
	return &plan.Plan{Phases: []plan.Phase{{Tasks: m.partition.tasks, Run: m.runTask}}, Private: m.private}
}
