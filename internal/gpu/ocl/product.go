package ocl

import (
	"fmt"
	"slices"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/gpu/clgen"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
)

// quad is the number of elements in one access to local memory. A work-item's sums are blocks of quad by quad.
const quad = 4

// tile is the part of a product that a work-group computes, Depth folded points at a time. This is the usual
// GEMM of a GPU: a slice of each operand in local memory, and outer products into a block of registers.
//
//	                    ┌─ Columns ─────────────┐
//	              Depth │ slice of B            │
//	        Depth       └───────────────────────┘
//	     ┌─────────┐    ┌───────────┬───────────┐
//	     │         │    │ # . . .   │ # . . .   │    Each mark is 4×4 sums, and those marked # are one
//	     │  slice  │    │ . . . .   │ . . . .   │    work-item's 8×8. Here Down is 2 and Across is 4.
//	Rows │  of A   │    ├───────────┼───────────┤    Its blocks lie apart so that neighbouring
//	     │         │    │ # . . .   │ # . . .   │    work-items read neighbouring words of a slice.
//	     │         │    │ . . . .   │ . . . .   │    The epilogue takes one patch, or box, at a time.
//	     └─────────┘    └───────────┴───────────┘
type tile struct {
	Rows, Columns, Depth  int
	ItemRows, ItemColumns int

	// Eager loads start before the barrier, so compilers cannot move them down among the multiplications. That
	// pays where there are registers to spare.
	Eager bool

	resident int     // groups that share a compute unit, on NVIDIA
	speed    float64 // on large problems, relative to the other tiles
}

// Down returns the number of work-items that share the rows.
func (t tile) Down() int { return t.Rows / t.ItemRows }

// Across returns the number of work-items that share the columns.
func (t tile) Across() int { return t.Columns / t.ItemColumns }

// Group returns the number of work-items.
func (t tile) Group() int { return t.Down() * t.Across() }

// registers returns the most that a work-item may use on NVIDIA, if the resident groups are to fit.
func (t tile) registers() int { return clgen.Registers(t.resident * t.Group()) }

// Buffered returns the elements of local memory that hold two slices of both operands.
func (t tile) Buffered() int { return 2 * (t.SliceSize(t.Rows) + t.SliceSize(t.Columns)) }

// SliceSize returns the elements of local memory in one slice of an operand.
func (t tile) SliceSize(extent int) int { return t.Depth * (extent + quad + 1) }

func (t tile) String() string {
	return fmt.Sprintf("%dx%dx%d/%dx%d", t.Rows, t.Columns, t.Depth, t.ItemRows, t.ItemColumns)
}

// product adds A·B, over the folded points from the C variable first to end, to a work-item's private sums.
type product struct {
	tile
	Type, Sums string
	Operands   []*operand // those that come from global memory
	A, B       *operand
}

// operand is one side of a product. Its slices lie in local memory with one row for each folded point.
type operand struct {
	*clgen.Builder
	Name         string
	Slice        string // a pointer to the current one
	Origin       string // the first of the group's rows or columns
	Extent       int    // how many it has
	Axes, K      []int
	Bounds       []kernel.Bound
	Body         *clgen.Body
	Type         string
	AlongK       bool // lanes and neighbouring work-items run along K
	Plain        bool // bits that are zero give zero
	Depth, Group int
	Ragged       bool // K may end within a chunk
}

func newOperand(b *clgen.Builder, t tile, name string, extent int, value expr.Value, axes, k []int) *operand {
	o := &operand{
		Builder: b, Name: name, Origin: name + "_origin", Extent: extent, Axes: axes, K: k,
		Type: clgen.CType(value.Type()), Depth: t.Depth, Group: t.Group(),
	}
	o.Slice = fmt.Sprintf("(%s_slices + side * %d)", name, t.SliceSize(extent))
	views := inMemory(b, value)
	o.Plain = value.Op() == expr.OpInput && len(views) == 1
	axis := densest(b, heaviest(b, views), []int{last(axes), last(k)})
	o.AlongK = axis == last(k)
	limit := min(t.Depth, floorPower(max(extent*t.Depth/t.Group(), 1)))
	o.Body = b.Body(lanesFor(b, axis, limit, views), nil, value)
	return o
}

// Row returns where row k of a slice starts. The gaps let work-items that run along K write to different banks.
func (o *operand) Row(k string) string {
	if o.AlongK {
		return fmt.Sprintf("%s * %d + %[1]s / 8 * 8", k, o.Extent+quad)
	}
	return fmt.Sprintf("%s * %d", k, o.Extent+quad)
}

// Steps returns the number of chunks that a work-item moves for each slice.
func (o *operand) Steps() int { return ints.CeilDiv(o.Extent*o.Depth/o.Body.Width, o.Group) }

// Last returns the last row or column at which a chunk can start. Those beyond the edge repeat it.
func (o *operand) Last() int {
	if o.AlongK {
		return o.Volume(o.Axes) - 1
	}
	return o.Volume(o.Axes) - o.Body.Width
}

// inMemoryOrder puts last the axis along which a program's main input runs.
func inMemoryOrder(b *clgen.Builder, value expr.Value, axes []int) []int {
	return ints.EndingWith(slices.Clone(axes), densest(b, heaviest(b, inMemory(b, value)), axes))
}
