package hostops

import (
	"math"
	"slices"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/tensor"
)

// tap is one term of an interpolation.
type tap struct {
	at     int
	weight float64
}

// filter gives the weight of a sample by its distance from the point that is wanted.
type filter struct {
	radius float64
	weight func(distance float64) float64
}

var linearFilter = filter{1, func(d float64) float64 { return 1 - d }}

// cubicFilter is Keys' cubic convolution.
func cubicFilter(a float64) filter {
	return filter{2, func(d float64) float64 {
		if d <= 1 {
			return ((a+2)*d-(a+3))*d*d + 1
		}
		return a * (((d-5)*d+8)*d - 4)
	}}
}

// farthest keeps a wild coordinate within the range of an int. NaN counts as far away.
const farthest = 1 << 40

func bounded(x float64) float64 {
	if math.IsNaN(x) {
		return -farthest
	}
	return min(max(x, -farthest), farthest)
}

// taps returns the samples around x, with the filter made wider by a factor.
func (f filter) taps(x, widen float64) []tap {
	x = bounded(x)
	reach := f.radius * widen
	taps := make([]tap, 0, 4)
	for at := int(math.Floor(x-reach)) + 1; float64(at) < x+reach; at++ {
		taps = append(taps, tap{at, f.weight(math.Abs(float64(at)-x) / widen)})
	}
	return taps
}

// inside drops the taps that miss an axis of n elements.
func inside(taps []tap, n int) []tap {
	return slices.DeleteFunc(taps, func(t tap) bool { return t.at < 0 || t.at >= n })
}

// origin is the interpolation over no axes, from which nest starts.
var origin = []tap{{0, 1}}

// nest combines the taps over some axes with those along one more inner axis, of n elements.
func nest(outer, inner []tap, n int) []tap {
	taps := make([]tap, 0, len(outer)*len(inner))
	for _, o := range outer {
		for _, i := range inner {
			taps = append(taps, tap{o.at*n + i.at, o.weight * i.weight})
		}
	}
	return taps
}

func interpolate(data []float64, taps []tap) float64 {
	sum := 0.0
	for _, t := range taps {
		sum += data[t.at] * t.weight
	}
	return sum
}

// GridSample reads an image at coordinates between -1 and 1, which a grid lists innermost axis first.
type GridSample struct {
	Mode         string // "nearest", "linear" or "cubic"
	Padding      string // "zeros", "border" or "reflection"
	AlignCorners bool
}

// Apply samples src, of dims [N, C, ...], at the points of grid.
func (g GridSample) Apply(dst, src, grid *tensor.Tensor) error {
	batch, channels, space := src.Dims()[0], src.Dims()[1], src.Dims()[2:]
	if err := expectDims("the grid", grid, slices.Concat([]int{batch}, dst.Dims()[2:], []int{len(space)})...); err != nil {
		return err
	}
	in, coordinates, out := load[float64](src), load[float64](grid), make([]float64, dst.Len())
	points, area := ints.Product(dst.Dims()[2:]), ints.Product(space)
	for p := range batch * points {
		taps := origin
		for axis, n := range space {
			taps = nest(taps, g.taps(coordinates[(p+1)*len(space)-1-axis], n), n)
		}
		for c := range channels {
			plane := p/points*channels + c
			out[plane*points+p%points] = interpolate(in[plane*area:], taps)
		}
	}
	storeRounded(dst, out)
	return nil
}

func (g GridSample) taps(normalized float64, n int) []tap {
	low, high := -0.5, float64(n)-0.5
	if g.AlignCorners {
		low, high = 0, float64(n-1)
	}
	pad := func(x float64) float64 {
		if g.Padding == "reflection" && high > low {
			x = high - math.Abs(math.Mod(math.Abs(x-low), 2*(high-low))-(high-low))
		}
		if g.Padding != "zeros" {
			x = min(max(x, 0), float64(n-1))
		}
		return x
	}
	x := bounded(low + (normalized+1)/2*(high-low))
	var taps []tap
	switch g.Mode {
	case "nearest":
		taps = []tap{{int(math.RoundToEven(pad(x))), 1}}
	case "linear":
		taps = linearFilter.taps(pad(x), 1)
	default:
		taps = cubicFilter(-0.75).taps(x, 1)
		for i := range taps {
			taps[i].at = int(pad(float64(taps[i].at)))
		}
	}
	return inside(taps, n)
}
