package hostops

import (
	"math"
	"slices"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/tensor"
)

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
