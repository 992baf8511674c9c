// Package nest generates maps, reductions and windows: any kernel.Loop on 32-bit values that is not run as a
// contraction.
//
// One scheme serves all three. The lanes of a vector lie along one axis, kept or folded, and a register tile spans
// several vectors of it and several rows of a second, kept, axis. The inner axes are loops in the generated code,
// with their strides, tails and borders built in. The outer axes are walked in Go, so the code does not depend on
// their sizes and is shared between kernels.
package nest

import (
	"math"
	"slices"

	"github.com/godnn/godnn/internal/cpu/plan"
	"github.com/godnn/godnn/internal/cpu/vec"
	"github.com/godnn/godnn/internal/errs"
	"github.com/godnn/godnn/internal/expr"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/tensor"
)

// Limits that come from the size of the argument block and of an axisSet.
const (
	maxAxes     = 32
	maxBounds   = 6
	maxPointers = 32
)

// Compile generates code for a simplified loop, or says why it cannot.
func Compile(t plan.Target, l *kernel.Loop) (*plan.Plan, error) {
	l = asWords(l)
	if err := check(l); err != nil {
		return nil, err
	}
	p := &plan.Plan{Name: family(l)}
	if err := (planner{t, p}).add(guardGathers(l), true); err != nil {
		return nil, err
	}
	if len(p.Phases) > 1 {
		p.Name += ":split"
	}
	return p, nil
}

func family(l *kernel.Loop) string {
	switch {
	case len(l.Bounds) > 0:
		return "window"
	case len(l.Folds) > 0:
		return "reduction"
	default:
		return "map"
	}
}

func check(l *kernel.Loop) error {
	if len(l.Axes) > maxAxes-2 || len(l.Bounds) > maxBounds {
		return errs.Unsupported("%d axes with %d bounds are too many", len(l.Axes), len(l.Bounds))
	}
	for _, v := range l.Views {
		switch {
		case !vec.CanLoad(v.Type):
			return errs.Unsupported("vector code cannot hold %v", v.Type)
		case len(v.Blocks) > 0:
			return errs.Unsupported("a view is packed for a contraction")
		case v.Step != 0 && (v.Limit == 0 || v.Limit*abs(v.Step) > math.MaxInt32/2 || v.Type.Bits() < 8):
			return errs.Unsupported("vector code cannot gather among %d steps of %d %v", v.Limit, v.Step, v.Type)
		}
	}
	return nil
}

// asWords turns a plain copy of runs of elements, whatever their type, into a copy of 32-bit words where it can.
func asWords(l *kernel.Loop) *kernel.Loop {
	const wordBits = 32
	if len(l.Views) != 2 || len(l.Axes) == 0 || len(l.Folds) > 0 || len(l.Programs()) != 1 {
		return l
	}
	value, bits, run := l.Stores[0].Value, l.Views[0].Type.Bits(), len(l.Axes)-1
	if value.Op() != expr.OpInput || l.Views[0].Type != l.Views[1].Type || bits == wordBits {
		return l
	}
	words, whole := l.Clone(), true
	convert := func(elements *int) {
		whole = whole && *elements*bits%wordBits == 0
		*elements = *elements * bits / wordBits
	}
	convert(&words.Axes[run].Size)
	for i := range words.Views {
		v := &words.Views[i]
		v.Type, whole = tensor.S32, whole && v.Strides[run] == 1 && v.Buffer != kernel.Counter
		convert(&v.Offset)
		for axis := range run {
			convert(&v.Strides[axis])
		}
	}
	if !whole {
		return l
	}
	words.Stores[0].Value = expr.Input(value.Index(), expr.Int)
	return words.Simplify()
}

func isGather(v expr.Value) bool { return v.Op() == expr.OpGather }

// guardGathers makes the range check of each gather part of the program, and its argument a count of elements.
func guardGathers(l *kernel.Loop) *kernel.Loop {
	if !slices.ContainsFunc(expr.Schedule(l.Programs()...), isGather) {
		return l
	}
	l = l.Clone()
	l.Rewrite(func(v expr.Value) expr.Value {
		if !isGather(v) {
			return v
		}
		view, steps := l.Views[v.Index()], v.Args()[0]
		inside := steps.Const(-1).Less(steps).And(steps.Less(steps.Const(float64(view.Limit))))
		offset := inside.Select(steps.Times(float64(view.Step)), steps.Const(0))
		return inside.Select(expr.Gather(v.Index(), v.Type(), offset), v.Const(0))
	})
	return l
}

// planner adds phases to a plan.
type planner struct {
	plan.Target
	*plan.Plan
}

// add appends the phases that run a simplified loop.
func (p planner) add(l *kernel.Loop, maySplit bool) error {
	s, err := newSchedule(p.Target, l)
	if err != nil {
		return err
	}
	if piece := s.foldPiece(); maySplit && piece > 0 {
		return p.addSplit(l, piece)
	}
	code, err := s.code()
	if err != nil {
		return err
	}
	p.Phases = append(p.Phases, newDriver(s, code).phase())
	return nil
}

func abs(n int) int { return max(n, -n) }
