package lower

import (
	"math"
	"slices"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/op"
)

// lrnWindow adds the folded axes of a window around an element. Mirrored, it spans the elements whose own windows
// hold that element.
func (n *nest) lrnWindow(o op.LRN, at []index, mirrored bool) (neighbour []index, cells float64) {
	dims, back := []int{1}, (o.Size-1)/2
	if o.WithinChannel {
		dims = ints.Range(2, len(at))
	}
	if mirrored {
		back = o.Size / 2
	}
	neighbour = slices.Clone(at)
	for _, dim := range dims {
		neighbour[dim] = n.bounded(at[dim].plus(n.folded(o.Size)).shift(-back), o.Src.Dim(dim))
	}
	return neighbour, math.Pow(float64(o.Size), float64(len(dims)))
}

// lrnBase returns K + Alpha/cells * Σ Src².
func (n *nest) lrnBase(o op.LRN, at []index) expr.Value {
	neighbour, cells := n.lrnWindow(o, at, false)
	x := n.real(op.Src, neighbour...)
	return n.sum(x.Mul(x)).FMA(x.Const(float64(o.Alpha)/cells), x.Const(float64(o.K)))
}

func (b *builder) lrn(o op.LRN) {
	n, at := b.nestOver(o.Src.Dims())
	n.finish(o.Post, n.real(op.Src, at...).Mul(power(n.lrnBase(o, at), -float64(o.Beta))), at...)
}
