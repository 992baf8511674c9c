package lower

import (
	"slices"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/internal/kernel/funcs"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

func poolWindows(o op.Pool) []window {
	return windows(o.Src.Dims(), o.Dst.Dims(), o.Kernel, o.Stride, o.Dilation, o.Pad)
}

func (b *builder) pool(o op.Pool) {
	src, all := b.quantized(op.Src), poolWindows(o)
	if o.Algorithm == op.PoolMax && !b.has(op.Workspace) && overlapsWidely(all) {
		src, all[0] = quantized{array: b.maxAlongFirst(src, all)}, unmoved(all[0].narrow)
	}
	n, c, outer := b.poolNest(all)
	x, to := n.value(src, join(c.wide, outer...)...), join(c.narrow, outer...)
	var result expr.Value
	switch o.Algorithm {
	case op.PoolMax:
		result = n.Fold(expr.OpMax, number(x))
		if b.has(op.Workspace) {
			cell := n.whereEqual(number(x), result, n.counter(rowMajor(o.Kernel, c.tap...)), expr.OpMin)
			found := cell.Less(cell.Const(float64(ints.Product(o.Kernel))))
			n.store(b.output(op.Workspace), found.Select(cell, cell.Const(0)), to...)
		}
	case op.PoolLp:
		result = power(n.sum(absPower(funcs.Real(x), o.P)), 1/float64(o.P))
	default:
		result = n.averaged(o, n.sum(funcs.Real(x)), c.narrow)
	}
	n.finish(o.Post, result, to...)
}

// poolNest returns a nest over the batch and the channels, which are outer, and some windows.
func (b *builder) poolNest(all []window) (n *nest, c windowPoint, outer []index) {
	n = b.nest()
	n.channelwise = b.sharesChannelBlocks()
	outer = n.over(b.dims(op.Src)[:2])
	return n, n.slide(all, true), outer
}

// unmoved returns the window that leaves a dimension as it is.
func unmoved(size int) window {
	return window{wide: size, narrow: size, taps: 1, stride: 1, dilation: 1}
}

// overlapsWidely reports whether a pass of its own along the first dimension saves enough to repay a temp.
func overlapsWidely(all []window) bool {
	const leastGain = 3
	first, others := float64(all[0].taps), 1.0 // taps for each result
	for _, w := range all[1:] {
		first *= float64(w.wide) / float64(w.narrow)
		others *= float64(w.taps)
	}
	return leastGain*(first+others) <= float64(all[0].taps)*others
}

// maxAlongFirst pools only the first spatial dimension, into a temp.
func (b *builder) maxAlongFirst(src quantized, all []window) array {
	only, dims := []window{all[0]}, slices.Clone(src.dims)
	dims[2] = all[0].narrow
	for _, w := range all[1:] {
		only = append(only, unmoved(w.wide))
	}
	n, c, outer := b.poolNest(only)
	x := number(n.value(src, join(c.wide, outer...)...))
	var temp array
	if t, d := x.Type().DType(), b.descs[op.Src]; n.channelwise {
		temp = b.temp(tensor.Blocked(t, dims, d.Order(), d.Blocks()...))
	} else {
		temp = b.tempLike(array{View: src.View, dims: dims}, t)
	}
	n.storeAndEmit(temp, n.Fold(expr.OpMax, x), join(c.narrow, outer...)...)
	return temp
}

// whereEqual folds the positions at which x is the extreme of its values, which is NaN if any is.
func (n *nest) whereEqual(x, extreme, position expr.Value, fold expr.Op) expr.Value {
	hit := x.Equal(extreme)
	if x.Type().IsFloat() {
		hit = hit.Or(funcs.IsNaN(x))
	}
	return n.Fold(fold, hit.Select(position, kernel.Fold{Op: fold, Value: position}.Identity()))
}

func absPower(x expr.Value, p float32) expr.Value {
	if p != 2 {
		x = x.Abs()
	}
	return power(x, float64(p))
}

func power(x expr.Value, p float64) expr.Value {
	switch p {
	case 0.5:
		return x.Sqrt()
	case -0.5:
		return x.Const(1).Div(x.Sqrt())
	case -0.75: // as LRN usually has it
		return x.Const(1).Div(x.Sqrt().Mul(x.Sqrt().Sqrt()))
	}
	return x.Pow(x.Const(p))
}

// averaged divides by the number of cells that count in the window at a position.
func (n *nest) averaged(o op.Pool, total expr.Value, at []index) expr.Value {
	cells := total.Const(1)
	for i, w := range poolWindows(o) {
		low, high := 0, w.wide
		if o.Algorithm == op.PoolAveragePadded {
			low, high = -w.pad, w.wide+o.PadEnd[i]
		}
		extent := (w.taps-1)*w.dilation + 1
		if -w.pad >= low && (w.narrow-1)*w.stride-w.pad+extent <= high {
			cells = cells.Times(float64(w.taps))
			continue
		}
		room := func(limit int) expr.Value { return n.counter(at[i].times(-w.stride).shift(limit + w.pad)) }
		cells = tapsBetween(room(low), room(high), w, total.Type()).Max(total.Const(1)).Mul(cells)
	}
	return total.Div(cells)
}

// tapsBetween counts the taps in [low, high), measured from the first tap. If there are none it may be negative.
func tapsBetween(low, high expr.Value, w window, t expr.Type) expr.Value {
	low, high = low.Max(low.Const(0)), high.Min(high.Const(float64((w.taps-1)*w.dilation+1)))
	if w.dilation == 1 {
		low, high = funcs.Promote(low, high)
		return high.Sub(low).Convert(t)
	}
	before := func(limit expr.Value) expr.Value { // half a step keeps the division clear of rounding
		return limit.Convert(t).Plus(float64(w.dilation) - 0.5).Times(1 / float64(w.dilation)).Floor()
	}
	return before(high).Sub(before(low))
}
