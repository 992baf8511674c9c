package ocl

import (
	"fmt"
	"slices"

	"github.com/godnn/godnn/internal/gpu/clgen"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
)

// stagedView is a view whose rows follow each other in memory, so that a work-group moves all of its own through local
// memory in whole vectors, however short or odd they are.
type stagedView struct {
	*clgen.Builder
	Name string // of the local array
	view int
}

// Bits returns the size of an element.
func (v stagedView) Bits() int { return v.Views[v.view].Type.Bits() }

// Start returns a pointer to the group's first element.
func (v stagedView) Start() string {
	return fmt.Sprintf("%s + byte_of(%s + group_start, %d)", v.Buffer(v.Views[v.view].Buffer), v.Offset(v.view), v.Bits())
}

// Element returns the one at the current point, in local memory.
func (v stagedView) Element() string {
	return fmt.Sprintf("((local %s *)%s)[group_row * STEPS + chunk]", v.Word(), v.Name)
}

// Word returns the C type that holds an element's bits.
func (v stagedView) Word() string {
	return map[int]string{8: "uchar", 16: "ushort", 32: "uint"}[v.Bits()]
}

// Interleaves reports whether a warp should take every other row. Their starts are then an odd number of words apart, and
// so in different banks.
func (v stagedView) Interleaves(length int) bool { return v.Bits() == 16 && length%2 == 1 }

// stageRows gives each work-item a row of its own, if the rows are many, short, and too odd for wide loads, and if an input
// of several passes and the one store along them are dense.
func (p *planner) stageRows(b *clgen.Builder, l *kernel.Loop, s *reductionLayout) bool {
	const group, fewLanes = 2 * warp, 2
	sweeping, _ := l.StoresBySweep()
	again, length := revisited(l), l.Volume(s.Folded)
	if len(again) != 1 {
		return false
	}
	isWide := s.lanes.Width > fewLanes && b.Views[again[0].Index()].Type.Bytes(s.lanes.Width) >= clgen.VectorBytes
	if isWide && !s.lanes.Shifted || s.Columns || len(s.Folded) != 1 || len(sweeping) != 1 || !p.Aligned ||
		s.Group < group || l.Ragged != nil || expr.Contains(expr.OpGather, l.Programs()...) {
		return false
	}
	dense := l.Dense(l.Views[sweeping[0].View].Type, slices.Concat(s.Kept, s.Folded)).Strides
	isDense := func(view int) bool {
		v := b.Views[view]
		return v.Buffer != kernel.Counter && slices.Equal(v.Strides, dense) && 8 <= v.Type.Bits() && v.Type.Bits() <= 32 &&
			v.Type.Bytes(v.Offset)%clgen.VectorBytes == 0
	}
	if !isDense(again[0].Index()) || !isDense(sweeping[0].View) {
		return false
	}
	bits := b.Views[again[0].Index()].Type.Bits() + b.Views[sweeping[0].View].Type.Bits()
	if length*max(bits, 32) > p.stagedRow*32 || l.Volume(s.Kept) < 2*group*p.Device.ComputeUnits ||
		group*length*bits/8 > p.Device.LocalBytes*2/3 {
		return false
	}
	s.Group, s.Subgroup, s.Steps = group, 1, length
	s.lanes, s.inRegisters, s.staged = clgen.Scalar, true, again[0]
	return true
}
