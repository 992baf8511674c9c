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
}

// choosePanels cuts the columns into panels. Narrow groups of a convolution share cache lines, in A and in the result,
// so there a panel is as many groups as fit a vector, and a tile meets the panels in turn.
func (d *driver) choosePanels() {
	columns := d.size(d.column)
	d.panelAxis, d.panelStep, d.panelColumns, d.allColumns = d.column, d.width, d.width, columns
	i := slices.IndexFunc(d.batch, d.interleaves)
	if i >= 0 && columns <= d.width {
		d.panelAxis, d.panelStep = d.batch[i], 1
		if d.groupsPerVector() > 1 && d.panelAxis == d.nextGroup(d.run) {
			d.panelStep = d.groupsPerVector()
			d.use(tile.Grouped(d.micro, columns, d.size(d.run)))
		}
		d.panelColumns, d.allColumns = columns*d.panelStep, columns*d.size(d.panelAxis)
		d.batch = ints.Without(d.batch, d.panelAxis)
	}
	d.wholePanels, d.grid.panels = d.allColumns/d.panelColumns, ints.CeilDiv(d.allColumns, d.panelColumns)
}

// interleaves reports whether an axis of the batch lies within the rows of A, and continues the result's columns.
func (d *driver) interleaves(axis int) bool {
	stride := d.viewOfA.Strides[axis]
	return d.continuesColumns(axis, d.epilogue.Used) &&
		stride >= 0 && stride < d.rowStride(d.viewOfA, d.rows) && stride*d.size(axis)+d.size(d.run) <= len(padding)
}

func (p *problem) continuesColumns(axis int, views []int) bool {
	return !slices.ContainsFunc(views, func(i int) bool {
		v := p.Views[i]
		return v.Strides[axis] != p.size(p.column)*v.Strides[p.column] || blockOf(v, p.column).Size > 1
	})
}

// isGrouped reports whether the panels are groups of a convolution, each with its own A.
func (d *driver) isGrouped() bool { return d.panelAxis != d.column }

// nextGroup returns the axis of the batch that continues both the columns of B and a run of whole words in A, or none.
func (p *problem) nextGroup(run int) int {
	for _, axis := range p.batch {
		a := p.mainView(p.a)
		if a.Strides[run] == 1 && a.Strides[axis] == ints.RoundUp(p.size(run), p.KPack) &&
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
	return max(tile.GroupsPerVector(p.micro, p.ISA, p.size(p.column), p.size(p.run)), 1)
}
