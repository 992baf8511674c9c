package primitive

import (
	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/engine/backend"
	"github.com/godnn/godnn/op"
)

// Place appends where each operand lies, given its region.
func (p *Primitive) Place(placed []backend.Placed, operands []backend.Region) []backend.Placed {
	p.measure.Do(func() {
		for _, operand := range p.Operands {
			p.footprints = append(p.footprints, backend.FootprintOf(operand.Desc))
		}
	})
	for i, region := range operands {
		placed = append(placed, backend.Placed{Address: region.Address(), Footprint: p.footprints[i]})
	}
	return placed
}

// CheckOverlap refuses an output that shares memory with another operand, unless that is running in place.
func (p *Primitive) CheckOverlap(placed []backend.Placed) error {
	if backend.Apart(placed, func(i int) bool { return p.Operands[i].Output }) {
		return nil
	}
	for i, out := range p.Operands {
		if !out.Output {
			continue
		}
		for j := range placed {
			if j == i || !placed[i].Overlaps(&placed[j]) {
				continue
			}
			switch other := p.Operands[j]; {
			case other.Output:
				return errs.Invalid("%s: the outputs %v and %v overlap", p.Op.Kind(), out.Arg, other.Arg)
			case out.Arg != inPlaceResult(p.Op):
				return errs.Invalid("%s cannot run in place: %v overlaps %v, but needs memory of its own",
					p.Op.Kind(), out.Arg, other.Arg)
			case placed[i].Address != placed[j].Address || !out.Desc.Equal(other.Desc):
				return errs.Invalid("%s: %v (%v) overlaps %v (%v): to run in place, they need the same start and descriptor",
					p.Op.Kind(), out.Arg, out.Desc, other.Arg, other.Desc)
			}
		}
	}
	return nil
}

// inPlaceResult returns the output that may take the memory of an input, or zero. Lowering stores it last, and each
// of its elements at the one point that still loads the input's.
func inPlaceResult(o op.Op) op.Arg {
	switch o := o.(type) {
	case op.Eltwise, op.Binary, op.PReLU, op.Sum, op.Reorder, op.Softmax, op.BatchNorm, op.LayerNorm, op.GroupNorm:
		return op.Dst
	case op.Backward:
		switch o.Forward.(type) {
		case op.Eltwise, op.Softmax, op.BatchNorm, op.LayerNorm, op.GroupNorm:
			return op.Src.Grad()
		}
	}
	return 0
}
