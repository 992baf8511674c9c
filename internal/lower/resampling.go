package lower

import (
	"maps"
	"math"
	"math/big"
	"math/bits"
	"slices"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/internal/kernel/funcs"
	"github.com/godnn/godnn/op"
)

// coordinateMap maps the indices y of a resampling's Dst along one dim to the positions (slope*y + base) / unit in Src.
// Integers make ties exact, and the same on every engine.
type coordinateMap struct {
	in, out           int
	slope, base, unit int
	interpolation     op.Interpolation
}

func (b *builder) coordinateMap(o op.Resampling, dim int) coordinateMap {
	r := coordinateMap{in: o.Src.Dim(dim), out: o.Dst.Dim(dim), unit: 1, interpolation: o.Interpolation}
	if r.in == 0 || r.out == 0 {
		return r
	}
	whole := func(n int) *big.Rat { return big.NewRat(int64(n), 1) }
	half := func(n int) *big.Rat { return big.NewRat(int64(n), 2) }
	slope, base := big.NewRat(int64(r.in), int64(r.out)), new(big.Rat)
	if len(o.Factor) > 0 {
		slope.Inv(ints.Fraction(o.Factor[dim-2]))
		if float64(o.Factor[dim-2])*float64(2*r.in) < 1 {
			slope = whole(2 * r.in) // half a step already crosses all of Src, and a longer one could overflow
		}
	}
	switch o.Mapping {
	case op.HalfPixel, op.HalfPixelPyTorch:
		if o.Mapping == op.HalfPixel || r.out > 1 {
			base.Sub(base.Mul(slope, half(1)), half(1))
		}
	case op.HalfPixelSymmetric:
		base.Add(base.Mul(slope, half(1-r.out)), half(r.in-1))
	case op.AlignCorners:
		slope.SetInt64(0)
		if r.out > 1 {
			slope.Quo(whole(r.in-1), whole(r.out-1))
		}
	case op.Asymmetric:
	}
	unit := new(big.Int).GCD(nil, nil, slope.Denom(), base.Denom())
	unit.Mul(slope.Denom(), unit.Quo(base.Denom(), unit))
	scaled := func(x *big.Rat, times int) int {
		n := new(big.Rat).Mul(x, new(big.Rat).SetInt(unit)).Num()
		if n.BitLen()+bits.Len(uint(times)) > 59 {
			b.fail(errs.Unsupported("the factor from %d to %d elements is too fine for 64-bit positions", r.in, r.out))
			return 1
		}
		return int(n.Int64())
	}
	r.slope, r.base, r.unit = scaled(slope, r.out), scaled(base, 1), scaled(whole(1), r.in)
	return r
}

// positionType returns an integer type that holds every position, and a little more.
func (r coordinateMap) positionType() expr.Type {
	if 4*(r.slope*r.out+ints.Abs(r.base)+r.unit*r.in) > math.MaxInt32 {
		return expr.Long
	}
	return expr.Int
}

// locate returns the element of Src that index y reads, and the share of the element after it.
func (r coordinateMap) locate(y expr.Value) (element, share expr.Value) {
	t := r.positionType()
	whole := func(n int) expr.Value { return expr.IntConst(t, int64(n)) }
	position := y.Convert(t).Mul(whole(r.slope)).Add(whole(r.base)).Max(whole(0)).Min(whole((r.in - 1) * r.unit))
	lift := [...]int{op.Nearest: r.unit / 2, op.NearestTiesDown: (r.unit - 1) / 2, op.NearestAbove: r.unit - 1,
		op.Multilinear: 0}
	element = quotient(position.Add(whole(lift[r.interpolation])), r.unit, r.in*r.unit)
	share = expr.Const(expr.Float, 0)
	if r.interpolation == op.Multilinear && (r.slope%r.unit != 0 || r.base%r.unit != 0) {
		share = position.Sub(element.Mul(whole(r.unit))).Convert(expr.Float).Div(share.Const(float64(r.unit)))
	}
	if r.in <= math.MaxInt32 {
		element = element.Convert(expr.Int)
	}
	return element, share
}

// quotient divides an integer in [0, limit] by a constant. Vectors have no such division, so it uses floats where
// half a step keeps them clear of rounding.
func quotient(n expr.Value, divisor, limit int) expr.Value {
	const exactInFloats = 1 << 21
	if divisor == 1 || limit > exactInFloats {
		return n.Div(expr.IntConst(n.Type(), int64(divisor)))
	}
	return n.Convert(expr.Float).Plus(0.5).Times(1 / float64(divisor)).Convert(n.Type())
}

// repeats returns how many times each element of Src is copied in turn, or 0 if that is not what happens.
func (r coordinateMap) repeats() int {
	if r.in == 0 || r.out%r.in != 0 || r.slope*(r.out/r.in) != r.unit && r.in > 1 {
		return 0
	}
	times := r.out / r.in
	for _, y := range []int{0, times - 1, times, 2*times - 1, r.out - times, r.out - 1} {
		y = max(min(y, r.out-1), 0)
		if element, share := r.locate(expr.IntConst(expr.Long, int64(y))); !element.Is(float64(y/max(times, 1))) ||
			!share.Is(0) {
			return 0
		}
	}
	return times
}

// neighbours is a dim of Src along which a resampling gathers: the offsets of two elements, and the share of the second.
type neighbours struct{ near, far, share expr.Value }

func (b *builder) resampling(o op.Resampling) {
	src := b.plain(b.input(op.Src))
	if b.has(op.Src.Scales()) || b.has(op.Src.ZeroPoints()) {
		src = b.dequantized(op.Src)
	}
	n, from := b.nestOver(o.Src.Dims()[:2])
	to := slices.Clone(from)
	mappings, span := map[int]coordinateMap{}, 1
	for dim := 2; dim < o.Src.Rank(); dim++ {
		r := b.coordinateMap(o, dim)
		if times := r.repeats(); times > 0 {
			x := n.kept(r.in)
			from, to = append(from, x), append(to, x.times(times).plus(n.kept(times)))
			continue
		}
		from, to = append(from, index{}), append(to, n.kept(r.out))
		mappings[dim], span = r, span+(r.in-1)*src.Strides[dim]
	}
	origin := expr.Const(expr.Int, 0)
	if span > math.MaxInt32 {
		origin = origin.Convert(expr.Long)
	}
	var pairs []neighbours
	for _, dim := range slices.Sorted(maps.Keys(mappings)) {
		element, share := mappings[dim].locate(n.counter(to[dim]))
		stride := float64(src.Strides[dim])
		r := neighbours{near: n.hoistIfLarge(element.Convert(origin.Type()).Times(stride)), share: n.hoistIfLarge(share)}
		r.far = r.near.Plus(stride).Min(origin.Const(stride * float64(mappings[dim].in-1)))
		pairs = append(pairs, r)
	}
	view := n.view(src, from...)
	if len(pairs) > 0 {
		view.Step, view.Limit = 1, span
	}
	n.finish(o.Post, interpolate(n.Load(view), origin, pairs), to...)
}

// interpolate blends the elements that lie at an offset from a loaded one, and then at each pair of neighbours.
func interpolate(loaded, offset expr.Value, pairs []neighbours) expr.Value {
	if len(pairs) == 0 {
		if offset.Is(0) {
			return loaded
		}
		return expr.Gather(loaded.Index(), loaded.Type(), offset)
	}
	r := pairs[0]
	near := interpolate(loaded, r.near.Add(offset), pairs[1:])
	if r.share.Is(0) {
		return near
	}
	near, far := funcs.Real(near), funcs.Real(interpolate(loaded, r.far.Add(offset), pairs[1:]))
	share := r.share.Convert(near.Type())
	return far.FMA(share, near.Mul(share.Const(1).Sub(share)))
}
