package hostops

import (
	"math"
	"math/big"
	"slices"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/base/hostmem"
	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/tensor"
)

// Resize is ONNX's Resize with all its options. The strings are the values of its attributes.
type Resize struct {
	Mode           string
	Coordinates    string
	Nearest        string
	CubicA         float64
	ExcludeOutside bool
	Antialias      bool
	Extrapolation  float64
	Scales         []*big.Rat // for each axis; nil stands for the ratio of the sizes
	Region         []float64  // the starts of all axes, then their ends; only for tf_crop_and_resize
}

// Apply resizes src to the dims of dst, one axis at a time.
func (r Resize) Apply(dst, src *tensor.Tensor) error {
	if dst.Len() == 0 {
		return nil
	}
	if src.Len() == 0 {
		return errs.Invalid("cannot resize the empty %v to %v", src, dst)
	}
	const tapBytes = 128 // for each place along an axis
	if err := hostmem.Check(slices.Max(append(dst.Dims(), 0))*tapBytes + tensor.F64.Bytes(src.Len()+2*dst.Len())); err != nil {
		return err
	}
	data, dims := load[float64](src), src.Dims()
	outside := make([][]bool, len(dims))
	// Axes that shrink go first, so that no step is larger than both src and dst.
	axes := ints.Range(0, len(dims))
	slices.SortStableFunc(axes, func(a, b int) int {
		return min(dst.Dims()[a]/dims[a], 1) - min(dst.Dims()[b]/dims[b], 1)
	})
	for _, axis := range axes {
		table := make([][]tap, dst.Dims()[axis])
		outside[axis] = make([]bool, len(table))
		unchanged := len(table) == dims[axis]
		for i := range table {
			table[i] = r.taps(axis, i, dims[axis], len(table))
			outside[axis][i] = table[i] == nil
			unchanged = unchanged && slices.Equal(table[i], []tap{{i, 1}})
		}
		if !unchanged {
			data = resizeAxis(data, dims, axis, table)
			dims[axis] = len(table)
		}
	}
	if r.Region != nil {
		r.extrapolate(data, dims, outside)
	}
	storeRounded(dst, data)
	return nil
}

func resizeAxis(src []float64, dims []int, axis int, table [][]tap) []float64 {
	outer, n, inner := split(dims, axis)
	dst := make([]float64, outer*len(table)*inner)
	for o := range outer {
		for j, taps := range table {
			row := dst[(o*len(table)+j)*inner:][:inner]
			for _, t := range taps {
				for i, x := range src[(o*n+t.at)*inner:][:inner] {
					row[i] += x * t.weight
				}
			}
		}
	}
	return dst
}

func (r Resize) extrapolate(data []float64, dims []int, outside [][]bool) {
	for offset, index := range ints.Indices(dims) {
		for axis, i := range index {
			if outside[axis][i] {
				data[offset] = r.Extrapolation
			}
		}
	}
}

// taps returns the sources of element i when an axis goes from n elements to m, or nil if it is extrapolated.
func (r Resize) taps(axis, i, n, m int) []tap {
	from, to := float64(n), float64(m)
	num, den := to, from
	if scale := r.Scales[axis]; scale != nil {
		num, den = ints.Terms(scale)
	}
	if num == den && r.Region == nil {
		return []tap{{i, 1}} // tf_half_pixel_for_nn would shift even the batch and the channels
	}
	x := r.source(axis, float64(i), from, to, num, den)
	if r.Region != nil && !(x >= 0 && x <= from-1) {
		return nil
	}
	if r.Mode == "nearest" {
		return []tap{{min(max(int(r.round(bounded(x))), 0), n-1), 1}}
	}
	f, widen := linearFilter, 1.0
	if r.Mode == "cubic" {
		f = cubicFilter(r.CubicA)
	}
	if r.Antialias {
		widen = min(max(den/num, 1), 2*from)
	}
	taps := slices.DeleteFunc(f.taps(x, widen), func(t tap) bool { return t.weight == 0 })
	if r.ExcludeOutside {
		taps = inside(taps, n)
	}
	total := 0.0
	for _, t := range taps {
		total += t.weight
	}
	for j, t := range taps {
		taps[j] = tap{min(max(t.at, 0), n-1), t.weight / total}
	}
	return taps
}

// source returns the coordinate that x comes from when a length goes from one size to another, by the scale num/den.
// Each formula divides once, so that whole numbers and ties come out exactly.
func (r Resize) source(axis int, x, from, to, num, den float64) float64 {
	switch r.Coordinates {
	case "asymmetric":
		return x * den / num
	case "tf_half_pixel_for_nn":
		return (x + 0.5) * den / num
	case "half_pixel_symmetric":
		return ((x+0.5-to/2)*den + (from-1)/2*num) / num
	case "align_corners":
		return x * (from - 1) / max(to-1, 1)
	case "tf_crop_and_resize":
		start, end, share := r.Region[axis], r.Region[len(r.Scales)+axis], 0.5
		if to > 1 {
			share = x / (to - 1)
		}
		// The region's ends are fractions that were rounded to f32, which must not move a tie or cross the border.
		x = (start + share*(end-start)) * (from - 1)
		if tie := math.Round(2*x) / 2; math.Abs(x-tie) <= 0x1p-24*max(math.Abs(start), math.Abs(end))*(from-1) {
			return tie
		}
		return x
	case "pytorch_half_pixel":
		if to == 1 {
			return 0
		}
	}
	return (x+0.5)*den/num - 0.5
}

func (r Resize) round(x float64) float64 {
	switch r.Nearest {
	case "floor":
		return math.Floor(x)
	case "ceil":
		return math.Ceil(x)
	case "round_prefer_ceil":
		return math.Floor(x + 0.5)
	default:
		return math.Ceil(x - 0.5)
	}
}
