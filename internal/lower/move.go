package lower

import (
	"math"
	"slices"

	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

func (b *builder) concat(o op.Concat) {
	start := 0
	for i, src := range o.Src {
		n, at := b.nestOver(src.Dims())
		v := n.value(b.quantized(op.Src.At(i)), at...)
		at[o.Axis] = at[o.Axis].shift(start)
		n.finish(o.Post, v, at...)
		start += src.Dim(o.Axis)
	}
}

// shuffled returns the indices of an element before and after a shuffle.
func (n *nest) shuffled(o op.Shuffle) (from, to []index) {
	dims := o.Src.Dims()
	dims[o.Axis] /= o.GroupSize
	from, member := n.over(dims), n.kept(o.GroupSize)
	to = slices.Clone(from)
	to[o.Axis] = member.times(dims[o.Axis]).plus(from[o.Axis])
	from[o.Axis] = from[o.Axis].times(o.GroupSize).plus(member)
	return from, to
}

func (b *builder) shuffle(o op.Shuffle) {
	n := b.nest()
	from, to := n.shuffled(o)
	n.finish(nil, n.load(b.input(op.Src), from...), to...)
}

// gathered splits the indices of a gather's Dst into those of Indices, and those of Src with 0 along the axis.
func gathered(o op.Gather, at []index) (indices, src []index) {
	indices, end := at, o.Axis+1
	if !o.Elements {
		end = o.Axis + o.Indices.Rank()
		indices = at[o.Axis:end]
	}
	return indices, slices.Concat(at[:o.Axis], []index{{}}, at[end:])
}

// pickedIndex loads an index, counted from the start of the axis.
func (n *nest) pickedIndex(o op.Gather, at []index) expr.Value {
	size := o.Src.Dim(o.Axis)
	i := n.load(n.b.input(op.Indices), at...)
	if i.Type() == expr.ULong {
		i = i.Saturate(tensor.S64)
	}
	if size >= math.MaxInt32 {
		i = i.Convert(expr.Long)
	} else if i.Type() == expr.Long {
		i = i.Clamp(float64(-size-1), float64(size)).Convert(expr.Int)
	}
	return i.Less(i.Const(0)).Select(i.Plus(float64(size)), i)
}

func (b *builder) gather(o op.Gather) {
	b.follow(op.Dst, tensor.Desc{})
	n, src := b.nest(), b.plain(b.input(op.Src))
	at := n.over(o.Dst.Dims())
	indices, from := gathered(o, at)
	i, view := n.pickedIndex(o, indices), n.view(src, from...)
	view.Step, view.Limit = src.Strides[o.Axis], src.dims[o.Axis]
	// The check goes with the kernel that loads the index as it was given, which the error has to show.
	checker := n
	if n.repaysLaunch(i) {
		checker = n.fork()
	}
	checker.BadIndex, checker.IndexLimit = i.Less(i.Const(0)).Or(i.Const(float64(view.Limit)).LessEqual(i)), view.Limit
	if checker != n {
		i = n.Load(checker.spill(i, i.Type().DType()))
	}
	n.finish(o.Post, n.Gather(view, i), at...)
}
