package nest

import (
	"slices"

	"github.com/godnn/godnn/internal/cpu/sched"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/tensor"
)

// compileScatter takes a scatter in two phases. The first computes the steps, once for each run of points that share
// them, and checks the indices. The second is a plain map, whose driver walks those runs and aims the store.
func compileScatter(t sched.Target, l *kernel.Loop) (*sched.Job, error) {
	first, second := l.Clone(), l.Clone()
	checked := expr.Inputs(l.BadIndex)
	var axes []int
	for axis := range l.Axes {
		if l.ScattersAlong(axis) {
			axes = append(axes, axis)
		} else if !slices.ContainsFunc(checked, func(view int) bool { return l.Views[view].Moves(axis) }) {
			first.Axes[axis].Size = 1
		}
	}
	job, steps := &sched.Job{Name: "scatter"}, l.Dense(tensor.S32, axes)
	steps.Buffer = job.NewTemporary(l.Views, steps.Type.Bytes(l.Volume(axes)))
	first.Stores, first.Scatter = nil, expr.Value{}
	first.Store(steps, l.Scatter)
	second.Scatter, second.BadIndex = second.Load(steps), expr.Value{}
	second = second.Simplify()
	if err := check(second); err != nil {
		return nil, err
	}
	computeSteps, err := t.Compile(first.Simplify())
	if err != nil {
		return nil, err
	}
	job.Append(computeSteps)
	return job, planner{t, job}.add(guardGathers(second), false)
}

// scatters reports whether the steps of a scatter change along an axis, which then has to be walked in Go.
func (s *schedule) scatters(axis int) bool {
	return s.scatter != none && s.Views[s.scatter].Moves(axis)
}

// aimStore moves the store's pointer on by the steps of a point, and reports whether they are within its limit.
func (d *driver) aimStore(args *arguments, w *sched.Worker, point []int) bool {
	from, to := &d.Views[d.scatter], d.Stores[0].View
	steps := int(sched.Slice[int32](w.Buffers[from.Buffer], 4*from.Position(point), 1)[0])
	store := d.places[to].pointer
	args.pointers[store] += uintptr(d.pointers[store].bytes(steps * d.Views[to].Step))
	return steps >= 0 && steps < d.Views[to].Limit
}
