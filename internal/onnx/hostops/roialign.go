package hostops

import (
	"cmp"
	"errors"
	"math"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/tensor"
)

// RoiAlign pools regions of images into bins, from samples that are interpolated linearly.
type RoiAlign struct {
	Max       bool // take the greatest weighted sample, not the mean
	HalfPixel bool
	Samples   int // along each side of a bin, or 0 for about one a pixel
	Scale     float64
}

// maxSamples bounds the samples along the side of a region, and so the time that an absurd region takes.
const maxSamples = 1 << 12

// Apply pools regions (x1, y1, x2, y2) of the images that batches names into dst, of dims [R, C, H, W].
func (r RoiAlign) Apply(dst, src, regions, batches *tensor.Tensor) error {
	dims, bins := src.Dims(), dst.Dims()[2:]
	count, channels, area := dst.Dims()[0], dims[1], dims[2]*dims[3]
	err := errors.Join(expectDims("the regions", regions, count, 4), expectDims("the batch indices", batches, count))
	if err != nil {
		return err
	}
	in, corners, out := load[float64](src), load[float64](regions), make([]float64, dst.Len())
	for i, n := range Ints(batches) {
		if n, err = position(n, dims[0]); err != nil {
			return err
		}
		rows, rowErr := r.bins(corners[4*i+1], corners[4*i+3], bins[0], dims[2])
		cols, colErr := r.bins(corners[4*i], corners[4*i+2], bins[1], dims[3])
		if err := cmp.Or(rowErr, colErr); err != nil {
			return err
		}
		for bin, at := range ints.Indices(bins) {
			for c := range channels {
				out[(i*channels+c)*ints.Product(bins)+bin] = r.pool(in[(n*channels+c)*area:], dims[3], rows[at[0]], cols[at[1]])
			}
		}
	}
	store(dst, out)
	return nil
}

// bins returns, for each bin along an axis of n pixels, the taps of all its samples.
func (r RoiAlign) bins(start, end float64, count, n int) ([][]tap, error) {
	start, end = start*r.Scale, end*r.Scale
	size := max(end-start, 1)
	if r.HalfPixel {
		start, size = start-0.5, end-start
	}
	size /= float64(count)
	samples := cmp.Or(float64(r.Samples), math.Ceil(size))
	if !(float64(count)*max(samples, 1) <= maxSamples) || n == 0 {
		return nil, errs.Invalid("cannot sample a region from %g to %g of %d pixels in %d bins: the limit is %d samples a side",
			start, end, n, count, maxSamples)
	}
	share := 1 / samples
	if r.Max {
		share = 1
	}
	bins := make([][]tap, count)
	for bin, at := range ints.Indices([]int{count, max(int(samples), 0)}) {
		x := start + (float64(bin)+0.5)*size/samples
		weight := share
		if !(x >= -1 && x <= float64(n)) {
			x, weight = 0, 0
		}
		low, fraction := math.Modf(min(max(x, 0), float64(n-1)))
		bins[at[0]] = append(bins[at[0]], tap{int(low), (1 - fraction) * weight}, tap{min(int(low)+1, n-1), fraction * weight})
	}
	return bins, nil
}

// pool folds one bin. It does not nest the taps of the two axes, which for a large bin would take a gigabyte.
func (r RoiAlign) pool(plane []float64, width int, rows, cols []tap) float64 {
	if !r.Max || len(rows) == 0 || len(cols) == 0 {
		sum := 0.0
		for _, row := range rows {
			sum += interpolate(plane[row.at*width:], cols) * row.weight
		}
		return sum
	}
	best := math.Inf(-1)
	for _, row := range rows {
		for _, col := range cols {
			best = max(best, plane[row.at*width+col.at]*row.weight*col.weight)
		}
	}
	return best
}
