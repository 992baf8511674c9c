package gemm

import (
	"fmt"
	"slices"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/cpu/emit"
	"github.com/godnn/godnn/internal/cpu/sched"
	"github.com/godnn/godnn/internal/cpu/tile"
	"github.com/godnn/godnn/internal/cpu/vec"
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

	paneling
	panelStrides [tile.MaxSources]int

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
	spec.ShiftsA, spec.Groups = m.isGrouped(), m.groups
	step := m.source.Step(p.product)
	if m.packs {
		packing := tile.PackSpec{ISA: p.ISA, Product: p.product, B: m.source, Width: m.width, Run: p.size(p.run)}
		if m.packers, step, err = newPackers(packing, m.allColumns, m.panelColumns); err != nil {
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
	m.kernels, err = newKernels(spec, m.lines, m.allColumns, m.panelColumns)
	return m, err
}

func (m *multiplier) bytesOfA(elements int) int { return elements * 4 / m.product.Depth() }

// chooseTile decides on the height of tiles, and whether B is packed or read in place.
func (m *multiplier) chooseTile() {
	vectors, rows := m.width/m.ISA.Lanes(), m.Volume(m.rows)
	most := tile.MaxRows(m.ISA, m.product, vectors)
	if m.sharesVectors() {
		most = tile.MaxGroupedRows(m.ISA, m.product)
	}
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
	case m.product == tile.Floats && rows <= decodedRows && !m.sharesVectors() && m.size(m.run)%m.source.Step(m.product) == 0 &&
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
	if m.sharesVectors() {
		name += ":groups"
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

func (m *multiplier) plan() *sched.Job {
	return &sched.Job{Phases: []sched.Phase{{Tasks: m.partition.tasks, Run: m.runTask}}, Private: m.private}
}
