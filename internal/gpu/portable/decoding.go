package portable

import (
	"math"
	"slices"

	"github.com/godnn/godnn/internal/expr"
	"github.com/godnn/godnn/internal/ints"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/tensor"
)

// decoding plans attention with a few queries, whose time is that of reading the keys and the values. A tile of
// queries would leave most of the device idle. Three loops spread the keys over all of it, and their scores take
// less room than the keys do.
func (p *planner) decoding(a *kernel.Attention) error {
	p.name("attention:decoding")
	query, key, depth, valueDepth := a.Axes()
	input := func(view int) expr.Value {
		return expr.Input(view, expr.TypeOf(a.Views[view].Type)).Convert(expr.Float)
	}

	scoring := attentionLoop(a, depth, valueDepth)
	if scoring.Volume(scoring.Kept()) == 0 || a.Sizes[valueDepth] == 0 {
		return nil
	}
	pairs := ints.Without(scoring.Kept(), valueDepth)
	scores := p.scratch(scoring, pairs, expr.Float)
	scoring.Fold(expr.OpAdd, input(kernel.Queries).Mul(input(kernel.Keys)))
	hidden := expr.Const(expr.Float, math.Inf(-1))
	score := a.Score
	if a.Causal {
		ahead := kernel.View{Buffer: kernel.Counter, Type: tensor.S64, Offset: -a.Diagonal, Strides: make([]int, len(a.Sizes))}
		ahead.Strides[key], ahead.Strides[query] = 1, -1
		score = scoring.Load(ahead).LessEqual(expr.IntConst(expr.Long, 0)).Select(score, hidden)
	}
	scoring.Store(scores, score)

	softmax := attentionLoop(a, key, depth, valueDepth)
	x, zero := softmax.Load(scores), hidden.Const(0)
	peak := softmax.Fold(expr.OpMax, x)
	power := x.Sub(peak.Equal(hidden).Select(zero, peak)).Exp()
	total := softmax.Fold(expr.OpAdd, power)
	weights := p.scratch(scoring, pairs, expr.Float)
	softmax.Store(weights, power.Mul(total.Equal(zero).Select(zero, zero.Const(1).Div(total))))

	mixing := attentionLoop(a, key, depth)
	mixing.Store(a.Views[kernel.Result], mixing.Fold(expr.OpAdd, mixing.Load(weights).Mul(input(kernel.Values))))

	for _, l := range []*kernel.Loop{scoring.Simplify(), softmax.Simplify(), mixing.Simplify()} {
		if c, ok := l.Contraction(); ok {
			l = p.narrowed(c)
		}
		if err := p.loop(l); err != nil {
			return err
		}
	}
	return nil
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
