package gemm

import (
	"fmt"
	"slices"

	"github.com/godnn/godnn/internal/cpu/emit"
	"github.com/godnn/godnn/internal/cpu/plan"
	"github.com/godnn/godnn/internal/cpu/tile"
	"github.com/godnn/godnn/internal/cpu/vec"
	"github.com/godnn/godnn/internal/ints"
	"github.com/godnn/godnn/internal/kernel"
)

// multiplier runs a problem whose A is a plain view of the product's type.
type multiplier struct {
	*problem
	lines
	blocking
	grid        grid
	partition   partition
	prefetching prefetching

	viewOfA   kernel.View
	source    tile.Source
	epilogue  *tile.Epilogue
	kernels   kernels
	packs     bool // B is not read in place
	packers   packers
	skipsRows bool // as in tile.Spec

	// Panels have width columns, and lie panelStep apart along panelAxis. All but the last are whole.
	width, panelAxis, panelStep, wholePanels int
	panelStrides                             [tile.MaxSources]int

	segments, packedSegments []int // as in tile.Args
	tapCoordinates           [][maxBounds]int
}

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
	spec := tile.Spec{
		ISA: p.ISA, Product: p.product, StepA: 4 * m.viewOfA.Strides[p.run], B: m.source, FlipsB: p.flipsB, Epilogue: m.epilogue,
	}
	columns, whole, step := p.size(p.column), m.width, m.source.Step(p.product)
	if spec.ShiftsA = m.isGrouped(); spec.ShiftsA {
		whole = columns
	}
	if m.packs {
		packing := tile.PackSpec{ISA: p.ISA, Product: p.product, B: m.source, Width: m.width, Run: p.size(p.run)}
		if m.packers, step, err = newPackers(packing, columns, whole); err != nil {
			return nil, err
		}
		spec.B = tile.Packed(m.width)
	}
	m.chooseBlocks(step)
	m.choosePrefetching(&spec)
	m.listSegments()
	spec.Segmented, spec.Resumable = m.segmentCount > 1 || len(p.Bounds) > 0, m.blocks > 1
	m.skipsRows = m.paysToSkipRows() && spec.Stride == 0 && spec.B.Direct(p.product)
	spec.SkipsRows, spec.Multiple = m.skipsRows, ints.GCD(m.piece, p.size(p.run))
	m.kernels, err = newKernels(spec, m.lines, columns, whole)
	return m, err
}

func (m *multiplier) bytesOfA(elements int) int { return elements * 4 / m.product.Depth() }

// choosePanels cuts the columns into panels. Narrow groups of a convolution share cache lines, in A and in the result,
// so there each group is a panel, and a tile meets them all in turn.
func (m *multiplier) choosePanels() {
	columns := m.size(m.column)
	m.panelAxis, m.panelStep, m.wholePanels = m.column, m.width, columns/m.width
	m.grid.panels = ints.CeilDiv(columns, m.width)
	if i := slices.IndexFunc(m.batch, m.interleaves); i >= 0 && columns <= m.width {
		axis := m.batch[i]
		m.panelAxis, m.panelStep, m.wholePanels, m.grid.panels = axis, 1, m.size(axis), m.size(axis)
		m.batch = ints.Without(m.batch, axis)
	}
}

// interleaves reports whether an axis of the batch lies within the rows of A, and continues the result's columns.
func (m *multiplier) interleaves(axis int) bool {
	for _, i := range m.epilogue.Used {
		if v := m.Views[i]; v.Strides[axis] != m.size(m.column)*v.Strides[m.column] {
			return false
		}
	}
	stride := m.viewOfA.Strides[axis]
	return stride >= 0 && stride < m.rowStride(m.viewOfA, m.rows) && stride*m.size(axis)+m.size(m.run) <= len(padding)
}

func (m *multiplier) isGrouped() bool { return m.panelAxis != m.column }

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
		scattered := !o.Padded && o.Bytes(ints.Abs(o.Row)*m.Volume(m.Folded())) > m.L1 && ints.Abs(o.Row) > m.width
		m.packs = (scattered || m.product == tile.Floats && o.Type.Bits() < 32) && rows > 3*most
	case m.product == tile.Floats && rows <= decodedRows && m.size(m.run)%m.source.Step(m.product) == 0 &&
		(m.source.Operands[0].Column == 1 || m.source.Operands[0].Group > 1):
		most = decodedRows
	default:
		m.packs = true
	}
	m.lines = newLines(m.Volume(m.line()), most)
	m.grid.batch, m.grid.tiles = m.Volume(m.batch), rows/m.length*m.tiles
}

// paysToSkipRows reports whether many rows meet padding, and each is work enough to outweigh a jump.
func (m *multiplier) paysToSkipRows() bool {
	const leastVectors, leastPadding = 4, 0.03
	return m.width >= leastVectors*m.ISA.Lanes() &&
		slices.ContainsFunc(m.Bounds, func(b kernel.Bound) bool { return m.outside(b) > leastPadding })
}

// listSegments fills the lists that kernels and packers walk, and the strides between panels.
func (m *multiplier) listSegments() {
	point := make([]int, len(m.Axes))
	packedBytes := 4 * m.width * ints.CeilDiv(m.size(m.run), m.product.Depth())
	for segment := range m.segmentCount {
		m.Locate(point, m.taps, segment)
		offsetOfA := m.bytesOfA(m.viewOfA.Position(point) - m.viewOfA.Offset)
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

// segment returns the list of segments from one on.
func (m *multiplier) segment(i int) []int { return m.segments[i*(1+len(m.source.Used)):] }

func (m *multiplier) name() string {
	name := fmt.Sprintf("%dx%d", m.height, m.width)
	if m.product != tile.Floats {
		name += ":" + m.product.String()
	}
	if m.skipsRows {
		name += ":skipping"
	}
	if m.flipsB {
		name += ":flipped"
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
