package portable

import (
	"errors"
	"fmt"
	"slices"

	"github.com/godnn/godnn/internal/expr"
	"github.com/godnn/godnn/internal/kernel"
)

var errNoContraction = errors.New("not a contraction")

// narrow plans a product with one short side, whose time is that of reading the other operand. It is a reduction
// with one fold for each index of the short side, so that the long operand is read once.
func (p *planner) narrow(l *kernel.Loop) error {
	c, ok := l.Contraction()
	if !ok {
		return errNoContraction
	}
	short, long, operand := c.M, c.N, c.B
	if l.Volume(c.N) < l.Volume(c.M) {
		short, long, operand = c.N, c.M, c.A
	}
	if l.Volume(short) > p.narrowSide || slices.ContainsFunc(short, l.IsBounded) {
		return fmt.Errorf("neither side is %d or shorter, and free of bounds", p.narrowSide)
	}
	p.vary(narrowVariants)
	b := p.builder(l)
	unrolled := l
	for _, axis := range short {
		unrolled = unroll(unrolled, axis, l.Axes[axis].Size)
	}
	// Where a team runs along K, a few rows at once share the loads and the decoding of the short operand.
	view := heaviest(b, inMemory(b, operand))
	if axis := last(long); !l.IsBounded(axis) && slices.Contains(c.K, densest(b, view, slices.Concat(long, c.K))) {
		size := l.Axes[axis].Size
		rows := min(p.narrowRows, size&-size, floorPower(p.narrowFolds/len(unrolled.Folds)))
		if l.Volume(long)/rows >= 4*p.Device.ComputeUnits {
			unrolled = unroll(unrolled, axis, rows)
		}
	}
	p.name("narrow")
	return p.loop(unrolled.Simplify())
}

// unroll returns a loop in which each point does the work of some neighbouring points of a kept axis.
func unroll(l *kernel.Loop, axis, copies int) *kernel.Loop {
	u := l.Clone()
	u.Axes[axis].Size /= copies
	u.Views, u.Folds, u.Stores = nil, nil, nil
	views := make([]int, len(l.Views)) // their numbers in the copy at hand
	for n := range copies {
		for i, v := range l.Views {
			if n == 0 || v.Moves(axis) {
				v.Offset += n * v.Strides[axis]
				v.Strides = slices.Clone(v.Strides)
				v.Strides[axis] *= copies
				views[i] = u.Load(v).Index()
			}
		}
		renumber := func(v expr.Value) expr.Value {
			switch v.Op() {
			case expr.OpInput:
				return expr.Input(views[v.Index()], v.Type())
			case expr.OpGather:
				return expr.Gather(views[v.Index()], v.Type(), v.Args()[0])
			case expr.OpFold:
				return expr.Fold(n*len(l.Folds)+v.Index(), v.Type())
			default:
				return v
			}
		}
		for _, f := range l.Folds {
			u.Fold(f.Op, f.Value.Rewrite(renumber))
		}
		for _, s := range l.Stores {
			u.Stores = append(u.Stores, kernel.Store{View: views[s.View], Value: s.Value.Rewrite(renumber)})
		}
	}
	return u
}
