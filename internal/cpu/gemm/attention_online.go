package gemm

import (
	"math"
	"slices"
	"unsafe"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/cpu/sched"
	"github.com/godnn/godnn/internal/cpu/tile"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/tensor"
)

// online is what the attentions share: rows of scores in private memory, and the online softmax that makes them weights.
type online struct {
	*kernel.Attention
	sched.Target
	query, key, depth, valueDepth int // axes
	softmax                       tile.Function[tile.SoftmaxArgs]

	scores                 int // an offset in private memory
	scoreStride, sumStride int // in elements
}

// The epilogues' views of working memory, numbered after those of any kernel.
const (
	scoresView = 1<<10 + iota
	newSumsView
	sumsView
	rescaleView
	inverseView
)

const stateBytes = int(unsafe.Sizeof(tile.RowState{}))

var minusInfinity = float32(math.Inf(-1))

func newOnline(t sched.Target, k *kernel.Attention) (o online, err error) {
	if len(k.Sizes) > maxAxes || len(k.Views) > scoresView || slices.Contains(k.Sizes, 0) ||
		slices.ContainsFunc(k.Views[:kernel.Result+1], func(v kernel.View) bool { return !v.Type.IsFloat() }) {
		return o, errs.Unsupported("the operands are empty, too many or not floats")
	}
	o = online{Attention: k, Target: t}
	o.query, o.key, o.depth, o.valueDepth = k.Axes()
	o.softmax, err = tile.NewSoftmax(t.ISA)
	return o, err
}

// newEpilogue returns an epilogue whose rows and columns lie along two axes.
func (o *online) newEpilogue(row, column int, stores ...kernel.Store) (*tile.Epilogue, error) {
	return tile.NewEpilogue(stores, func(view int) tile.Operand {
		switch view {
		case scoresView:
			return tile.Operand{Type: tensor.F32, Row: o.scoreStride, Column: 1}
		case newSumsView, sumsView:
			return tile.Operand{Type: tensor.F32, Row: o.sumStride, Column: 1}
		case rescaleView, inverseView:
			return tile.Operand{Type: tensor.F32, Row: stateBytes / 4}
		}
		return o.matrix(view, row, column)
	})
}

// matrix describes a view along two axes. Without an axis of rows there is one row.
func (o *online) matrix(view, row, column int) tile.Operand {
	if row == none {
		return operand(o.Views[view], 0, column)
	}
	return operand(o.Views[view], o.Views[view].Strides[row], column)
}

// accumulator is what some rows have made of their keys so far.
type accumulator struct {
	states []tile.RowState
	sums   []float32
}

func (o *online) accumulatorAt(memory unsafe.Pointer, states, sums, rows int) accumulator {
	return accumulator{sched.Slice[tile.RowState](memory, states, rows), sched.Slice[float32](memory, sums, rows*o.sumStride)}
}

// addressOf returns where a view of an epilogue begins.
func (o *online) addressOf(w *sched.Worker, view int, point []int, acc accumulator) uintptr {
	switch view {
	case scoresView:
		return private(w, o.scores)
	case newSumsView, sumsView:
		return tile.Address(acc.sums)
	case rescaleView:
		return tile.Address(acc.states) + unsafe.Offsetof(tile.RowState{}.Rescale)
	case inverseView:
		return tile.Address(acc.states) + unsafe.Offsetof(tile.RowState{}.Inverse)
	}
	return address(w, &o.Views[view], point)
}

// pointOutputs gives a kernel the operands of its epilogue, from a column on.
func (o *online) pointOutputs(w *sched.Worker, args *tile.Args, e *tile.Epilogue, point []int, acc accumulator, column int) {
	for i, view := range e.Used {
		args.Out[i] = o.addressOf(w, view, point, acc) + uintptr(e.Operands[i].Bytes(column*e.Operands[i].Column))
	}
}

func (o *online) rowScores(w *sched.Worker, row, keys int) []float32 {
	return sched.Slice[float32](w.Private, o.scores+4*row*o.scoreStride, keys)
}

func hide(scores []float32) {
	for i := range scores {
		scores[i] = minusInfinity
	}
}

// softmaxStep turns the scores of some keys into weights.
func (o *online) softmaxStep(w *sched.Worker, states []tile.RowState, keys int) {
	round := tile.SoftmaxVectors * o.ISA.Lanes()
	padded := ints.RoundUp(keys, round)
	for row := range states {
		hide(o.rowScores(w, row, padded)[keys:])
	}
	o.softmax.Call(&tile.SoftmaxArgs{
		Scores: private(w, o.scores), States: tile.Address(states),
		Rows: len(states), Stride: 4 * o.scoreStride, Rounds: padded / round,
	})
}

// guardRows corrects the rows that have no softmax, which the step treats as kernel.GuardEmpty does.
func (o *online) guardRows(w *sched.Worker, states []tile.RowState, keys int) {
	for row := range states {
		switch s := &states[row]; {
		case o.Guard == kernel.GuardNone && s.Sum == 0:
			s.Inverse = float32(math.NaN())
		case o.Guard == kernel.GuardAll && isNaN(s.Sum):
			clear(o.rowScores(w, row, keys))
			s.Rescale, s.Inverse = 0, 0
		}
	}
}

func isNaN(x float32) bool { return math.IsNaN(float64(x)) }
