package gemm

import (
	"slices"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/cpu/tile"
	"github.com/godnn/godnn/internal/kernel/expr"
)

const none = -1

// paneling is how the columns are cut. Panels lie panelStep apart along panelAxis, and all but the last are whole.
type paneling struct {
	width                             int // in lanes
	panelColumns, allColumns          int
	panelAxis, panelStep, wholePanels int
	groups                            tile.Groups // if a panel has several
}

// choosePanels cuts the columns into panels. Narrow groups of a convolution share cache lines, in A and in the result,
// so there a panel is as many groups as fit a vector, and a tile meets the panels in turn.
func (m *multiplier) choosePanels() {
	columns := m.size(m.column)
	m.panelAxis, m.panelStep, m.panelColumns, m.allColumns = m.column, m.width, m.width, columns
	if i := slices.IndexFunc(m.batch, m.interleaves); i >= 0 && columns <= m.width {
		m.panelAxis, m.panelStep = m.batch[i], 1
		if count := m.groupsPerVector(); count > 1 && m.panelAxis == m.nextGroup(m.run) {
			m.panelStep, m.groups = count, groupsOf(m.product, columns, m.size(m.run))
		}
		m.panelColumns, m.allColumns = columns*m.panelStep, columns*m.size(m.panelAxis)
		m.batch = ints.Without(m.batch, m.panelAxis)
	}
	m.wholePanels, m.grid.panels = m.allColumns/m.panelColumns, ints.CeilDiv(m.allColumns, m.panelColumns)
}

// interleaves reports whether an axis of the batch lies within the rows of A, and continues the result's columns.
func (m *multiplier) interleaves(axis int) bool {
	stride := m.viewOfA.Strides[axis]
	return m.continuesColumns(axis, m.epilogue.Used) &&
		stride >= 0 && stride < m.rowStride(m.viewOfA, m.rows) && stride*m.size(axis)+m.size(m.run) <= len(padding)
}

func (p *problem) continuesColumns(axis int, views []int) bool {
	return !slices.ContainsFunc(views, func(i int) bool {
		v := p.Views[i]
		return v.Strides[axis] != p.size(p.column)*v.Strides[p.column] || blockOf(v, p.column).Size > 1
	})
}

func (m *multiplier) isGrouped() bool { return m.panelAxis != m.column }

func (m *multiplier) sharesVectors() bool { return m.groups != tile.Groups{} }

func groupsOf(product tile.Product, columns, run int) tile.Groups {
	return tile.Groups{Columns: columns, Words: ints.CeilDiv(run, product.Depth())}
}

// nextGroup returns the axis of the batch that continues both the columns of B and a run of whole words in A, or none.
func (p *problem) nextGroup(run int) int {
	for _, axis := range p.batch {
		a := p.mainView(p.a)
		if a.Strides[run] == 1 && a.Strides[axis] == ints.RoundUp(p.size(run), p.product.Depth()) &&
			p.continuesColumns(axis, expr.Inputs(p.b)) {
			return axis
		}
	}
	return none
}

// groupsPerVector returns how many members of the batch can share the lanes.
func (p *problem) groupsPerVector() int {
	if p.nextGroup(p.run) == none || p.mainView(p.b).Type.Bits() < 8 {
		return 1
	}
	return max(groupsOf(p.product, p.size(p.column), p.size(p.run)).PerVector(p.ISA), 1)
}
