package oracle

import (
	"math"
	"slices"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

func (c *calculation) pool(o op.Pool) *node {
	src, dims := c.in[op.Src], o.Dst.Dims()
	planes, area := ints.Product(dims[:2]), ints.Product(src.Dims[2:])
	windows, cells := ints.Product(dims[2:]), ints.Product(o.Kernel)
	inPlane := patches(1, src.Dims[2:], dims[2:], o.Kernel, o.Stride, o.Dilation, o.Pad)
	places := positions([]int{planes, len(inPlane)}, func(dim, i int) int {
		if dim == 0 {
			return i * area
		}
		return inPlane[i]
	})
	if o.Algorithm == op.PoolMax {
		return c.maxPool(dims, places, cells)
	}
	c.valueType = tensor.F64
	all, sums := src.take([]int{planes, windows, cells}, places), []int{planes, windows, 1}
	if o.Algorithm == op.PoolLp {
		return all.call("abs").pow(float64(o.P)).sumTo(sums).pow(1 / float64(o.P)).reshape(dims...)
	}
	if o.Algorithm == op.PoolAveragePadded {
		padded := src.Dims[2:]
		for dim, size := range padded {
			padded = with(padded, dim, size+o.Pad[dim]+o.PadEnd[dim])
		}
		inPlane = patches(1, padded, dims[2:], o.Kernel, o.Stride, o.Dilation, make([]int, len(padded)))
	}
	counts := Zeros(windows, 1)
	for i, place := range inPlane {
		counts.Data[i/cells] += truth(place >= 0)
	}
	return all.sumTo(sums).div(constant(counts).call("max", scalar(1))).reshape(dims...)
}

// beats reports whether x is to replace the greatest value so far. The first NaN wins.
func beats(x, best float64) bool { return x > best || math.IsNaN(x) && !math.IsNaN(best) }

// maxPool takes the cells that the workspace names, if it is given.
func (c *calculation) maxPool(dims, places []int, cells int) *node {
	src, given := c.in[op.Src], c.in[op.Workspace]
	chosen, taken, empty := Zeros(dims...), make([]int, ints.Product(dims)), Zeros(dims...)
	for i := range taken {
		window, best := places[i*cells:][:cells], 0
		for cell, place := range window {
			if place >= 0 && (window[best] < 0 || beats(src.Data[place], src.Data[window[best]])) {
				best = cell
			}
		}
		if given != nil {
			best = int(given.Data[i])
		}
		if chosen.Data[i], taken[i] = float64(best), window[best]; taken[i] < 0 {
			empty.Data[i] = c.least()
		}
	}
	c.out[op.Workspace] = constant(chosen)
	return src.take(dims, taken).add(constant(empty))
}

// least returns the maximum of no values.
func (c *calculation) least() float64 {
	if c.valueType.IsFloat() {
		return math.Inf(-1)
	}
	lowest, _ := meet(c.valueType, tensor.S32).Range()
	return lowest
}

func lrn(o op.LRN, src *node) *node {
	axes := []int{1}
	if o.WithinChannel {
		axes = ints.Range(0, len(src.Dims))[2:]
	}
	mean := src.mul(src)
	for _, axis := range axes {
		sum := scalar(0)
		for k := range o.Size {
			sum = sum.add(mean.slice(axis, k-(o.Size-1)/2, src.Dims[axis]))
		}
		mean = sum.div(scalar(float64(o.Size)))
	}
	return src.mul(mean.mul(scalar(float64(o.Alpha))).add(scalar(float64(o.K))).pow(-float64(o.Beta)))
}

// sourcePosition returns where index y of a resampled dim lies in the source. It divides once, so ties are exact.
func sourcePosition(o op.Resampling, dim int, y float64) float64 {
	in, out := float64(o.Src.Dim(dim)), float64(o.Dst.Dim(dim))
	grown, from := out, in // the factor is grown/from
	if len(o.Factor) > 0 {
		grown, from = ints.Terms(ints.Fraction(o.Factor[dim-2]))
	}
	var x float64
	switch {
	case o.Mapping == op.Asymmetric:
		x = y * from / grown
	case o.Mapping == op.AlignCorners && out > 1:
		x = y * (in - 1) / (out - 1)
	case o.Mapping == op.HalfPixelSymmetric:
		x = ((y+0.5-out/2)*from + (in-1)/2*grown) / grown
	case o.Mapping == op.HalfPixel, o.Mapping == op.HalfPixelPyTorch && out > 1:
		x = (y+0.5)*from/grown - 0.5
	}
	return min(max(x, 0), in-1)
}

func resample(o op.Resampling, n *node) *node {
	for axis := 2; axis < len(n.Dims); axis++ {
		src, size := n, o.Dst.Dim(axis)
		read := func(round func(float64) float64) *node {
			return src.remap(axis, size, func(i int) int { return int(round(sourcePosition(o, axis, float64(i)))) })
		}
		switch o.Interpolation {
		case op.Nearest:
			n = read(math.Round)
		case op.NearestTiesDown:
			n = read(func(x float64) float64 { return math.Ceil(x - 0.5) })
		case op.NearestBelow:
			n = read(math.Floor)
		case op.NearestAbove:
			n = read(math.Ceil)
		case op.Multilinear:
			share := constant(Zeros(with(slices.Repeat([]int{1}, len(n.Dims)), axis, size)...))
			for y := range size {
				_, share.Data[y] = math.Modf(sourcePosition(o, axis, float64(y)))
			}
			n = read(math.Floor).mul(scalar(1).sub(share)).add(read(math.Ceil).mul(share))
		}
	}
	return n
}
