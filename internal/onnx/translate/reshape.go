package translate

import (
	"slices"

	"github.com/godnn/godnn/graph/dim"
)

func reshape(n *node) value {
	x, dims := n.input(0), n.dims(n.ranked(1, 0, 1))
	asked := slices.Clone(dims)
	free := make([]dim.Dim, len(dims)) // 1 where a dim is to be inferred, and otherwise 0
	for axis, d := range dims {
		copies := axis < x.Rank() && !n.flag("allowzero")
		k, isConst := d.Const()
		switch {
		case isConst && k == 0 && !n.flag("allowzero"):
			require(copies, "the size 0 at axis %d copies a dim that %v lacks", axis, x)
			dims[axis] = size(x, axis)
		case isConst && k < 0:
			require(k == -1 && slices.Index(asked, d) == axis, "the sizes cannot be %v: only one may be negative, as -1", asked)
			dims[axis], free[axis] = one, one
		case isConst, one.AtMost(d):
		case n.nonNegative(d) && (!copies || d == size(x, axis) || emptiedBy(x, d)):
		case !n.assumePositive(d):
			dims[axis], free[axis] = n.computedSize(d, x, axis, copies)
		}
	}
	if !slices.ContainsFunc(free, func(d dim.Dim) bool { return d != zero }) {
		return n.reshape(x, dims...)
	}
	inferred := n.inferredSize(x, dims)
	for axis, isFree := range free {
		switch isFree {
		case zero:
		case one:
			dims[axis] = inferred
		default:
			dims[axis] = dims[axis].Sub(isFree).Max(isFree.Mul(inferred))
		}
	}
	return n.reshape(x, dims...)
}

// emptiedBy reports whether x is sure to be empty if d is 0. Such a 0 is a real size, as it was in the model's framework.
func emptiedBy(x value, d dim.Dim) bool {
	return slices.ContainsFunc(x.Dims(), func(e dim.Dim) bool { return e.AtMost(d) }) || volume(x).Div(d).Mul(d) == volume(x)
}

// computedSize returns the dim that a size of a Reshape gives, or 1 if it is -1, and a flag that is 1 in that case.
func (t *translator) computedSize(d dim.Dim, x value, axis int, copies bool) (resolved, free dim.Dim) {
	free = t.equal(d, dim.Of(-1))
	instead := free
	if copies {
		instead = instead.Add(size(x, axis).Mul(t.equal(d, zero)))
	}
	// A maximum is one term, so a product of such sizes is not multiplied out.
	return d.Max(instead), free
}

// inferredSize returns what the dims lack of the volume of x. If one of them is 0 any size would do, and then the dims
// of 0 on both sides count as 1.
func (t *translator) inferredSize(x value, dims []dim.Dim) dim.Dim {
	whole, known := x.Dims(), slices.Clone(dims)
	for axis, d := range known {
		if i := slices.Index(whole, d); i >= 0 {
			whole[i], known[axis] = one, one
		}
	}
	total, divisor := dim.Product(whole...), dim.Product(known...)
	if divisor != zero && (total.Div(divisor).Mul(divisor) == total || one.AtMost(divisor) || t.assumePositive(divisor)) {
		return total.Div(divisor)
	}
	atLeast := func(list []dim.Dim, least dim.Dim) dim.Dim {
		product := one
		for _, d := range list {
			product = product.Mul(d.Max(least))
		}
		return product
	}
	return atLeast(whole, t.equal(divisor, zero)).Div(atLeast(known, one))
}
