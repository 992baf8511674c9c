package ocl

import (
	"math"
	"slices"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/gpu/clgen"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/tensor"
)

// decoding plans attention with a few queries, for keys and values of any layout. A tile of queries would leave most of
// the device idle. Three loops spread the keys over all of it, and their scores take less room than the keys do.
func (p *planner) decoding(a *kernel.Attention) error {
	p.name("attention:decoding")
	_, key, depth, valueDepth := a.Axes()
	input := func(view int) expr.Value {
		return expr.Input(view, expr.TypeOf(a.Views[view].Type)).Convert(expr.Float)
	}

	scoring := attentionLoop(a, depth, valueDepth)
	if scoring.Volume(scoring.Kept()) == 0 || a.Sizes[valueDepth] == 0 {
		return nil
	}
	pairs := ints.Without(scoring.Kept(), valueDepth)
	scores := p.scratch(scoring, pairs, tensor.F32)
	scoring.Fold(expr.OpAdd, input(kernel.Queries).Mul(input(kernel.Keys)))
	hidden := expr.Const(expr.Float, math.Inf(-1))
	scoring.Store(scores, isVisible(a, scoring).Select(a.Score, hidden))

	softmax := attentionLoop(a, key, depth, valueDepth)
	x, zero := softmax.Load(scores), hidden.Const(0)
	peak := softmax.Fold(expr.OpMax, x)
	if a.Sinks != 0 {
		peak = peak.Max(input(a.Sinks))
	}
	if a.Guard == kernel.GuardEmpty {
		peak = peak.Equal(hidden).Select(zero, peak)
	}
	power := x.Sub(peak).Exp()
	total := softmax.Fold(expr.OpAdd, power)
	if a.Sinks != 0 {
		total = total.Add(input(a.Sinks).Sub(peak).Exp())
	}
	weights := p.scratch(scoring, pairs, tensor.F32)
	weight := power.Mul(zero.Const(1).Div(total))
	switch a.Guard {
	case kernel.GuardEmpty:
		weight = total.Equal(zero).Select(zero, weight)
	case kernel.GuardAll:
		weight = zero.Less(total).Select(weight, zero)
	case kernel.GuardNone:
	}
	softmax.Store(weights, weight)

	mixing := attentionLoop(a, key, depth)
	weight = mixing.Load(weights) // of a hidden key, zero unless its whole row is NaN
	term := isVisible(a, mixing).Select(weight.Mul(input(kernel.Values)), weight)
	mixing.Store(a.Views[kernel.Result], mixing.Fold(expr.OpAdd, term))

	for _, l := range []*kernel.Loop{scoring.Simplify(), softmax.Simplify(), mixing.Simplify()} {
		if c, ok := partialContraction(l); ok {
			l = p.narrowed(c)
		}
		if err := p.loop(l); err != nil {
			return err
		}
	}
	return nil
}

// partialContraction is [kernel.Loop.Contraction] for a sum that may select which of its products to add.
func partialContraction(l *kernel.Loop) (kernel.Contraction, bool) {
	whole := l.Clone()
	if len(l.Folds) == 1 && l.Folds[0].Value.Op() == expr.OpSelect {
		whole.Folds[0].Value = l.Folds[0].Value.Args()[1]
	}
	c, ok := whole.Contraction()
	c.Loop = l
	return c, ok
}

// isVisible returns whether the query at a point of a loop sees its key.
func isVisible(a *kernel.Attention, l *kernel.Loop) expr.Value {
	query, key, _, _ := a.Axes()
	counter := func(offset, perQuery, perKey int) expr.Value {
		return l.Count(tensor.S64, offset, map[int]int{query: perQuery, key: perKey})
	}
	visible, zero := expr.IntConst(expr.Bool, 1), expr.IntConst(expr.Long, 0)
	if a.Causal {
		ahead := counter(-a.Diagonal, -1, 1)
		if a.Starts != 0 { // a counter keeps the number of keys out of the source
			ahead = ahead.Sub(clgen.Position(a, a.Starts).Max(zero).Min(counter(a.Sizes[key], 0, 0)))
		}
		visible = ahead.LessEqual(zero)
		if a.Window > 0 {
			visible = visible.And(expr.IntConst(expr.Long, int64(-a.Window)).Less(ahead))
		}
	}
	if a.Lengths != 0 {
		visible = visible.And(counter(0, 0, 1).Less(clgen.Position(a, a.Lengths)))
	}
	return visible
}

// attentionLoop returns a loop with the views and axes of an attention, of which one is folded and some are unused.
func attentionLoop(a *kernel.Attention, folded int, unused ...int) *kernel.Loop {
	l := &kernel.Loop{Views: slices.Clone(a.Views)}
	for axis, size := range a.Sizes {
		if slices.Contains(unused, axis) {
			size = 1
		}
		l.Axes = append(l.Axes, kernel.Axis{Size: size, Folded: axis == folded})
	}
	return l
}
