package lower

import (
	"slices"

	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/internal/kernel/funcs"
	"github.com/godnn/godnn/op"
)

func (b *builder) poolBackward(o op.Pool, grad array) {
	if !b.has(op.Src.Grad()) {
		return
	}
	var result array
	if o.Algorithm == op.PoolLp {
		result = b.recompute(o)
	}
	for n, c := range b.polyphase(poolWindows(o), true) {
		outer := n.over(o.Src.Dims()[:2])
		from, to := join(c.narrow, outer...), join(c.wide, outer...)
		g := n.load(grad, from...)
		switch o.Algorithm {
		case op.PoolMax:
			chosen, cell := funcs.Promote(n.load(b.input(op.Workspace), from...), n.counter(rowMajor(o.Kernel, c.tap...)))
			g = n.sum(chosen.Equal(cell).Select(g, g.Const(0)))
		case op.PoolLp:
			x := n.real(op.Src, to...).Convert(g.Type())
			bySum := n.sum(g.Mul(power(n.loadOr(g, result, from...), 1-float64(o.P)))).Div(g.Const(float64(o.P)))
			g = funcs.Differentiate([]expr.Value{absPower(x, o.P)}, []expr.Value{bySum}).By(x)
		default:
			g = n.sum(n.averaged(o, g, c.narrow))
		}
		n.storeAndEmit(b.output(op.Src.Grad()), g, to...)
	}
}

// lrnBackward uses that Dst is Src * base^-Beta, where an element is in the bases of the mirror image of its window.
func (b *builder) lrnBackward(o op.LRN, grad array) {
	n, at := b.nestOver(o.Src.Dims())
	base := n.lrnBase(o, at)
	t := base.Type().DType()
	direct, byBase := b.tempLike(grad, t), b.tempLike(grad, t)
	g := n.loadOr(base, grad, at...).Mul(power(base, -float64(o.Beta)))
	n.store(direct, g, at...)
	n.store(byBase, g.Mul(n.real(op.Src, at...)).Div(base), at...)
	n.emit()

	n, at = b.nestOver(o.Src.Dims())
	neighbour, cells := n.lrnWindow(o, at, true)
	slope := n.real(op.Src, at...).Times(-2 * float64(o.Alpha) * float64(o.Beta) / cells)
	n.storeAndEmit(b.output(op.Src.Grad()), n.sum(n.load(byBase, neighbour...)).FMA(slope, n.load(direct, at...)), at...)
}

// resamplingBackward undoes one dim at a time.
func (b *builder) resamplingBackward(o op.Resampling, grad array) {
	grad = b.plain(grad)
	for dim := 2; dim < o.Src.Rank(); dim++ {
		r, next := b.coordinateMap(o, dim), b.output(op.Src.Grad())
		shape := grad
		shape.dims = slices.Concat(grad.dims[:dim], []int{r.in}, grad.dims[dim+1:])
		if dim < o.Src.Rank()-1 {
			next = b.tempLike(shape, expr.TypeOf(grad.Type).DType())
		}
		n, to := b.nestOver(shape.dims)
		n.sumInto(next, n.fromReaders(r, grad, to, dim), to...)
		grad = next
	}
}

// fromReaders adds an axis over the indices of Dst that may read an element along a dim, and returns the gradient that
// one passes to it.
func (n *nest) fromReaders(r coordinateMap, grad array, at []index, dim int) expr.Value {
	from := slices.Clone(at)
	if times := r.repeats(); times > 0 || r.out == 0 || r.in == 0 {
		from[dim] = at[dim].times(times).plus(n.kept(times))
		return n.load(grad, from...)
	}
	// The readers of x lie between the positions x-1 and x+1, and at either end of Src also beyond them.
	x := n.counter(at[dim])
	first, count := x.Const(0), r.out
	if r.slope > 0 {
		whole := func(i int) expr.Value { return expr.IntConst(r.positionType(), int64(i)) }
		firstOf := func(x expr.Value) expr.Value {
			y := x.Convert(r.positionType()).Plus(-1).Mul(whole(r.unit)).Sub(whole(r.base))
			y = quotient(y.Max(whole(0)).Min(whole(r.out*r.slope)), r.slope, r.out*r.slope)
			return x.Equal(x.Const(0)).Select(x, y.Convert(x.Type()))
		}
		atEnd := r.out - int(firstOf(x.Const(float64(r.in-1))).Int())
		first, count = firstOf(x), min(max(2*r.unit/r.slope+2, (r.unit-r.base)/r.slope+1, atEnd), r.out)
	}
	y := add(first, n.counter(n.kept(count)))
	element, share := r.locate(y)
	element = element.Convert(x.Type())
	weight := element.Equal(x).Select(share.Const(1).Sub(share), element.Plus(1).Equal(x).Select(share, share.Const(0)))
	weight, y = n.hoistIfLarge(weight), n.hoistIfLarge(y)
	from[dim] = index{}
	view := n.view(grad, from...)
	view.Step, view.Limit = grad.Strides[dim], r.out
	g := n.Gather(view, y)
	return weight.Equal(weight.Const(0)).Select(g.Const(0), g.Mul(weight.Convert(g.Type())))
}
