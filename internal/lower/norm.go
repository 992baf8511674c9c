package lower

import (
	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/op"
)

// norm is any of the normalizations.
type norm struct {
	// indices adds the axes of Src to a nest, folding those that the statistics span.
	indices func(n *nest) normIndices
	// apart computes each statistic in a kernel of its own, as suits few and long folds.
	apart, global, rms bool
	epsilon            float32
	post               op.Post
}

// normIndices has the indices of an element, of its statistics, and of its scale and shift.
type normIndices struct{ element, statistic, affine []index }

func normOf(o op.Op) norm {
	switch o := o.(type) {
	case op.BatchNorm:
		return norm{func(n *nest) normIndices {
			at := n.over(o.Src.Dims(), append(ints.Range(2, o.Src.Rank()), 0)...)
			return normIndices{at, at[1:2], at[1:2]}
		}, true, o.GlobalStats, false, o.Epsilon, o.Post}
	case op.GroupNorm:
		return norm{func(n *nest) normIndices {
			dims := o.Src.Dims()
			dims[1] /= max(o.Groups, 1)
			at, group := n.over(dims, ints.Range(1, len(dims))...), n.kept(o.Groups)
			at[1] = group.times(dims[1]).plus(at[1])
			return normIndices{at, []index{at[0], group}, at[1:2]}
		}, true, o.GlobalStats, false, o.Epsilon, o.Post}
	}
	l := o.(op.LayerNorm)
	return norm{func(n *nest) normIndices {
		outer := l.Src.Rank() - l.Rank
		at := n.over(l.Src.Dims(), ints.Range(outer, l.Src.Rank())...)
		return normIndices{at, at[:outer], at}
	}, false, l.GlobalStats, l.RMS, l.Epsilon, l.Post}
}

// averager returns a function that averages a value over the nest's folded axes, and the nest in which the result can
// be used. With apart, that is a map.
func (n *nest) averager(apart bool) (*nest, func(expr.Value) expr.Value) {
	folded := n.Folded()
	count := float64(max(n.Volume(folded), 1))
	if !apart {
		return n, func(v expr.Value) expr.Value { return n.sum(v).Div(v.Const(count)) }
	}
	n = n.fork()
	return n, func(v expr.Value) expr.Value {
		f := n.fork(folded...)
		return n.Load(f.spill(f.sum(v).Div(v.Const(count)), v.Type().DType()))
	}
}

func (b *builder) normalize(m norm) {
	whole := b.nest()
	at := m.indices(whole)
	n, average := whole.averager(m.apart || m.global)
	x := n.real(op.Src, at.element...)
	var mean, variance expr.Value
	if m.global || b.skipsPost {
		mean = n.loadOr(x.Const(0), b.input(op.Mean), at.statistic...)
		variance = n.loadOr(x, b.input(op.Variance), at.statistic...)
	} else {
		mean = x.Const(0)
		if !m.rms {
			mean = average(x)
		}
		variance = average(x.Sub(mean).Mul(x.Sub(mean)))
		keeper := n
		if m.apart {
			keeper = n.fork()
			for _, axis := range whole.Folded() {
				keeper.Axes[axis].Size = 1
			}
		}
		keeper.store(b.output(op.Mean), mean, at.statistic...)
		keeper.store(b.output(op.Variance), variance, at.statistic...)
		if m.apart {
			keeper.emit()
		}
	}
	centred, gain := x.Sub(mean), m.inverseDeviation(variance)
	scale := n.loadOr(x.Const(1), b.input(op.Scale), at.affine...)
	if m.apart {
		gain = n.hoistIfLarge(gain.Mul(scale))
	} else {
		centred, gain = centred.Mul(gain), scale
	}
	n.finish(m.post, centred.FMA(gain, n.loadOr(x.Const(0), b.input(op.Shift), at.affine...)), at.element...)
}

func (m norm) inverseDeviation(variance expr.Value) expr.Value {
	return power(variance.Plus(float64(m.epsilon)), -0.5)
}
