package tensorcore

import (
	"slices"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/gpu/clgen"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/tensor"
)

// group is the size of one of the narrow groups that were merged.
type group struct{ Inputs, Outputs int }

// mergeGroups multiplies neighbouring groups of a convolution as one, whose weights have theirs on the diagonal, so that
// a row of A fills a slice:
//
//	                    B   w0  0   0   0
//	                        0   w1  0   0
//	                        0   0   w2  0
//	A   x0 x1 x2 x3         0   0   0   w3
//
// A zero turns another group's infinity or NaN into a NaN. So the kernel computes each NaN again, from its own group.
func (p *problem) mergeGroups() {
	const mostColumns = 128
	a, _ := p.Plain(p.A)
	b, isPlain := p.Plain(p.B)
	b, isStrided := clgen.Unblocked(b, p.Sizes())
	channel := slices.Index(a.Strides, 1)
	if !isPlain || !isStrided || p.Ragged != nil ||
		len(p.Batch) != 1 || len(p.N) != 1 || !slices.Contains(p.K, channel) || p.IsBounded(channel) {
		return
	}
	batch, column := p.Batch[0], p.N[0]
	g := group{p.Axes[channel].Size, p.Axes[column].Size}
	count := min(rowBytes/p.ElementBytes()/g.Inputs, mostColumns/g.Outputs)
	for count > 1 && (p.Axes[batch].Size%count != 0 || count*g.Inputs%p.chunk() != 0) {
		count--
	}
	if count < 2 || a.Strides[batch] != g.Inputs {
		return
	}
	for i, v := range p.Views {
		if i != p.A.Index() && i != p.B.Index() && v.Strides[batch] != g.Outputs*v.Strides[column] {
			return
		}
	}

	// The map has two more axes: the group of a column, and that of a row.
	spread := p.WithAxis(kernel.Axis{Size: count}).WithAxis(kernel.Axis{Size: count})
	own, other := len(p.Axes), len(p.Axes)+1
	b.Strides = append(slices.Clone(b.Strides), b.Strides[batch], 0)
	b.Strides[batch] *= count
	spread.Axes[batch].Size /= count
	for axis := range spread.Axes {
		if spread.Axes[axis].Folded = false; slices.Contains(p.M, axis) {
			spread.Axes[axis].Size = 1
		}
	}
	spread.Views, spread.Bounds, spread.Folds, spread.Stores = nil, nil, nil, nil
	w, apart := spread.Load(b), spread.Count(tensor.S32, 0, map[int]int{own: 1, other: -1})
	axes := slices.Concat([]int{batch, own, column}, ints.Without(p.K, channel), []int{other, channel})
	merged := p.reserve(spread, p.b, axes)
	spread.Store(merged, apart.Equal(apart.Const(0)).Select(w, w.Const(0)))
	p.before = append(p.before, spread.Simplify())

	for _, v := range p.Views {
		v.Strides[batch] *= count
	}
	merged.Strides = slices.Clone(merged.Strides[:len(p.Axes)])
	p.Views[p.B.Index()] = merged
	p.Axes[batch].Size /= count
	p.Axes[channel].Size *= count
	p.Axes[column].Size *= count
	if p.A.Type() == expr.Float {
		p.group = &g
	}
}
