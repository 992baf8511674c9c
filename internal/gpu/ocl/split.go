package ocl

import (
	"slices"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/engine/backend"
	"github.com/godnn/godnn/internal/gpu/clgen"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/tensor"
)

// SplitFold divides the folded points of the request's loop into parts that run side by side.
//
// It returns the loop that stores each part's results in scratch. That loop has one more axis, the last, which
// numbers the parts; the caller decides which points belong to each, and puts its launch before those of finish.
func SplitFold(r clgen.Request, parts int) (partial *kernel.Loop, finish clgen.Dispatch, err error) {
	p := newPlanner(r)
	partial, rest := p.split(r.Kernel.(*kernel.Loop), parts)
	err = p.loops(rest)
	return partial, p.plan, err
}

func (p *planner) loops(loops []*kernel.Loop) error {
	for _, l := range loops {
		if err := p.loop(l); err != nil {
			return err
		}
	}
	return nil
}

// split returns the loop for the parts of l's first pass, and the loops that do all the rest.
func (p *planner) split(l *kernel.Loop, parts int) (partial *kernel.Loop, rest []*kernel.Loop) {
	pass := l.Passes()[0]
	partial, total := withParts(l, kernel.Axis{Size: parts}), withParts(l, kernel.Axis{Size: parts, Folded: true})
	total.Bounds = nil
	for _, axis := range l.Folded() {
		total.Axes[axis].Size = 1
	}
	totals := map[int]expr.Value{}
	for _, i := range pass {
		f := l.Folds[i]
		view := p.scratch(partial, append([]int{len(l.Axes)}, l.Kept()...), f.Value.Type())
		partial.Store(view, partial.Fold(f.Op, f.Value))
		totals[i] = total.Fold(f.Op, total.Load(view))
	}

	later := l.Clone()
	if len(pass) == len(l.Folds) {
		later.Stores, total.Stores = splitStores(l)
		for i, s := range total.Stores {
			total.Stores[i].Value = replaceFolds(s.Value, totals)
		}
	}
	if len(later.Stores) == 0 {
		return partial, []*kernel.Loop{total.Simplify()}
	}
	known := map[int]expr.Value{}
	later.Folds = nil
	for i, f := range l.Folds {
		if !slices.Contains(pass, i) {
			known[i] = later.Fold(f.Op, replaceFolds(f.Value, known))
			continue
		}
		view := p.scratch(total, l.Kept(), f.Value.Type())
		total.Store(view, totals[i])
		view.Strides = view.Strides[:len(l.Axes)]
		known[i] = later.Load(view)
	}
	for i, s := range later.Stores {
		later.Stores[i].Value = replaceFolds(s.Value, known)
	}
	return partial, []*kernel.Loop{total.Simplify(), later.Simplify()}
}

// withParts returns the views of a loop on one more axis, without folds or stores.
func withParts(l *kernel.Loop, parts kernel.Axis) *kernel.Loop {
	l = l.Clone()
	l.Axes, l.Folds, l.Stores = append(l.Axes, parts), nil, nil
	for i := range l.Views {
		l.Views[i].Strides = append(l.Views[i].Strides, 0)
	}
	return l
}

// splitStores separates the stores that run at every folded point from those that run once.
func splitStores(l *kernel.Loop) (sweeping, once []kernel.Store) {
	for _, s := range l.Stores {
		if l.Sweeps(s.View) {
			sweeping = append(sweeping, s)
		} else {
			once = append(once, s)
		}
	}
	return sweeping, once
}

func replaceFolds(v expr.Value, results map[int]expr.Value) expr.Value {
	return v.Rewrite(func(v expr.Value) expr.Value {
		if v.Op() == expr.OpFold {
			return results[v.Index()]
		}
		return v
	})
}

// scratch reserves a dense array over some axes of a loop.
func (p *planner) scratch(l *kernel.Loop, axes []int, t expr.Type) kernel.View {
	v := l.Dense(scratchType(t), axes)
	v.Buffer, v.Offset = clgen.Scratch, p.plan.Scratch/v.Type.Bytes(1)
	p.plan.Scratch += aligned(v.Type.Bytes(l.Volume(axes)))
	return v
}

func aligned(bytes int) int { return ints.RoundUp(bytes, backend.Alignment) }

// scratchType returns the element type that is laid out as a compute type is.
func scratchType(t expr.Type) tensor.DType {
	return [...]tensor.DType{
		expr.Float: tensor.F32, expr.Int: tensor.S32, expr.Bool: tensor.S32, expr.Long: tensor.S64, expr.Double: tensor.F64,
		expr.ULong: tensor.U64,
	}[t]
}
