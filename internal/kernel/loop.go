package kernel

import (
	"math"
	"slices"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/tensor"
)

const usualViews = 4

// Load adds a view to the loop, and returns its element.
func (l *Loop) Load(v View) expr.Value {
	if l.Views == nil {
		l.Views = make([]View, 0, usualViews)
	}
	l.Views = append(l.Views, v)
	return expr.Input(len(l.Views)-1, expr.TypeOf(v.Type))
}

// Count adds a view of the [Counter], which moves along some axes by their strides, and returns its position.
func (l *Loop) Count(t tensor.DType, offset int, strides map[int]int) expr.Value {
	v := View{Buffer: Counter, Type: t, Offset: offset, Strides: make([]int, len(l.Axes))}
	for axis, stride := range strides {
		v.Strides[axis] = stride
	}
	return l.Load(v)
}

// Gather adds a view to the loop, and returns the element that lies a number of its steps further on.
func (l *Loop) Gather(v View, steps expr.Value) expr.Value {
	element := l.Load(v)
	return expr.Gather(element.Index(), element.Type(), steps)
}

// Fold adds a fold to the loop, and returns its result.
func (l *Loop) Fold(op expr.Op, value expr.Value) expr.Value {
	l.Folds = append(l.Folds, Fold{op, value})
	return expr.Fold(len(l.Folds)-1, value.Type())
}

// Store adds a store to the loop.
func (l *Loop) Store(v View, value expr.Value) {
	l.Stores = append(l.Stores, Store{l.Load(v).Index(), value})
}

// Programs returns the values of the folds, then those of the stores, then Scatter and BadIndex if they are set.
func (l *Loop) Programs() []expr.Value {
	values := make([]expr.Value, 0, len(l.Folds)+len(l.Stores)+1)
	for _, f := range l.Folds {
		values = append(values, f.Value)
	}
	for _, s := range l.Stores {
		values = append(values, s.Value)
	}
	if !l.Scatter.IsZero() {
		values = append(values, l.Scatter)
	}
	if !l.BadIndex.IsZero() {
		values = append(values, l.BadIndex)
	}
	return values
}

// ScattersAlong reports whether the steps of Scatter may change along an axis.
func (l *Loop) ScattersAlong(axis int) bool {
	moves := func(view int) bool { return l.Views[view].Moves(axis) }
	return !l.Scatter.IsZero() && slices.ContainsFunc(expr.Inputs(l.Scatter), moves)
}

// IndexError returns the failure of a run in which BadIndex held for an index.
func (l *Loop) IndexError(index int64) error {
	if l.Explain != nil {
		return l.Explain(index)
	}
	if l.Scatter.IsZero() || l.Ordered {
		return errs.BadIndex(index, l.IndexLimit)
	}
	return errs.BadStart(index, l.IndexLimit)
}

// CheckedIndex returns the first input that BadIndex depends on.
func (l *Loop) CheckedIndex() expr.Value {
	view := expr.Inputs(l.BadIndex)[0]
	return expr.Input(view, expr.TypeOf(l.Views[view].Type))
}

// Buffers implements [Kernel].
func (l *Loop) Buffers() (read, written []int) {
	var stored []int
	for _, s := range l.Stores {
		stored = append(stored, s.View)
	}
	loaded := l.loaded()
	if l.Combine != 0 {
		loaded = append(loaded, stored...)
	}
	return buffers(l.Views, loaded), buffers(l.Views, stored)
}

// loaded returns the numbers of the views that the programs load, and that of the ends of any runs.
func (l *Loop) loaded() []int {
	views := expr.Inputs(l.Programs()...)
	if l.Ragged != nil {
		views = append(views, l.Ragged.Ends)
	}
	return views
}

func buffers(views []View, used []int) []int {
	var numbers []int
	for _, i := range used {
		if n := views[i].Buffer; n != Counter && !slices.Contains(numbers, n) {
			numbers = append(numbers, n)
		}
	}
	return numbers
}

// Kept returns the numbers of the axes that are not folded, but for the group of a [Ragged] one.
func (l *Loop) Kept() []int { return l.axesWhere(false) }

// Folded returns the numbers of the folded axes.
func (l *Loop) Folded() []int { return l.axesWhere(true) }

// usualAxes is a constant capacity, which lets the lists of most callers stay on the stack.
const usualAxes = 8

func (l *Loop) axesWhere(folded bool) []int {
	axes := make([]int, 0, usualAxes)
	for i, axis := range l.Axes {
		if axis.Folded == folded && !l.follows(i) {
			axes = append(axes, i)
		}
	}
	return axes
}

// Sizes returns the size of each axis.
func (l *Loop) Sizes() []int {
	sizes := make([]int, len(l.Axes))
	for i, axis := range l.Axes {
		sizes[i] = axis.Size
	}
	return sizes
}

// Restrict keeps only the indices [first, end) of an axis that has no blocks or bound.
func (l *Loop) Restrict(axis, first, end int) {
	l.Axes[axis].Size = end - first
	for i, v := range l.Views {
		l.Views[i].Offset += first * v.Strides[axis]
	}
}

// Volume returns the number of points that some axes span.
func (l *Loop) Volume(axes []int) int {
	volume := 1
	for _, axis := range axes {
		volume *= l.Axes[axis].Size
	}
	return volume
}

// Dense returns a view of a packed array over some axes, the last fastest. The caller places it in a buffer.
func (l *Loop) Dense(t tensor.DType, axes []int) View {
	v, volume := View{Type: t, Strides: make([]int, len(l.Axes))}, 1
	for _, axis := range slices.Backward(axes) {
		v.Strides[axis] = volume
		volume *= l.Axes[axis].Size
	}
	return v
}

// Locate sets some axes of a point from an index that counts through them, the last fastest.
func (l *Loop) Locate(point, axes []int, index int) {
	for _, axis := range slices.Backward(axes) {
		point[axis], index = index%l.Axes[axis].Size, index/l.Axes[axis].Size
	}
}

// Sweeps reports whether a view moves along any folded axis.
func (l *Loop) Sweeps(view int) bool {
	for i, axis := range l.Axes {
		if axis.Folded && l.Views[view].Moves(i) {
			return true
		}
	}
	return false
}

// StoresBySweep separates the stores that run at every folded point from those that run once.
func (l *Loop) StoresBySweep() (sweeping, once []Store) {
	for _, s := range l.Stores {
		if l.Sweeps(s.View) {
			sweeping = append(sweeping, s)
		} else {
			once = append(once, s)
		}
	}
	return sweeping, once
}

// WithAxis returns a copy of the loop with one more axis, the last, along which no view moves.
func (l *Loop) WithAxis(axis Axis) *Loop {
	l = l.Clone()
	l.Axes = append(l.Axes, axis)
	for i := range l.Views {
		l.Views[i].Strides = append(l.Views[i].Strides, 0)
	}
	return l
}

// Passes groups the numbers of the folds so that each needs only the results of earlier groups.
func (l *Loop) Passes() [][]int {
	var passes [][]int
	passOf := make([]int, len(l.Folds))
	for i, f := range l.Folds {
		for _, earlier := range expr.Folds(f.Value) {
			passOf[i] = max(passOf[i], passOf[earlier]+1)
		}
		if passOf[i] == len(passes) {
			passes = append(passes, nil)
		}
		passes[passOf[i]] = append(passes[passOf[i]], i)
	}
	return passes
}

// Identity returns the result of the fold over no points.
func (f Fold) Identity() expr.Value {
	return f.Value.Const(map[expr.Op]float64{expr.OpMul: 1, expr.OpMin: math.Inf(1), expr.OpMax: math.Inf(-1)}[f.Op])
}

// Range returns the indices [first, end) of the folded axis, of the given size, that are inside the bound when
// the kept axis is at an index.
func (b Bound) Range(kept, size int) (first, end int) {
	origin, step := b.Offset+b.KeptStep*kept, b.FoldedStep
	if step < 0 {
		origin, step = b.Size-1-origin, -step
	}
	first = min(ints.CeilDiv(max(-origin, 0), step), size)
	end = min(ints.CeilDiv(max(b.Size-origin, 0), step), size)
	return first, max(first, end)
}

// Swapped returns the bound with the roles of its axes exchanged, so that Range gives indices of the kept axis.
func (b Bound) Swapped() Bound {
	b.Kept, b.KeptStep, b.Folded, b.FoldedStep = b.Folded, b.FoldedStep, b.Kept, b.KeptStep
	return b
}
