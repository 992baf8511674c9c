package hostops

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/tensor"
)

// NonMaxSuppression keeps the best boxes of each class, dropping those that overlap a better one.
type NonMaxSuppression struct {
	Centered   bool // a box is a centre and a size, not two corners
	Limit      int  // for each class
	MaxOverlap float32
	MinScore   float64
}

// box holds the bounds along two axes. It is in f32, so that an overlap right at the threshold falls on the same
// side as in other runtimes.
type box struct{ low, high [2]float32 }

// Apply takes boxes [N, B, 4] and scores [N, C, B], and returns a row (n, c, b) for each box that it keeps.
func (s NonMaxSuppression) Apply(boxes, scores *tensor.Tensor) (*tensor.Tensor, error) {
	batch, classes, count := scores.Dims()[0], scores.Dims()[1], scores.Dims()[2]
	if err := expectDims("the boxes", boxes, batch, count, 4); err != nil {
		return nil, err
	}
	all := make([]box, batch*count)
	for i := range all {
		all[i] = s.box(boxes, i)
	}
	var rows []int
	values := load[float64](scores)
	for line := range min(batch*classes, scores.Len()) {
		n, c := line/classes, line%classes
		for _, b := range s.keep(all[n*count:][:count], values[line*count:][:count]) {
			rows = append(rows, n, c, b)
		}
	}
	return FromInts(rows, len(rows)/3, 3)
}

func (s NonMaxSuppression) box(boxes *tensor.Tensor, i int) (b box) {
	for axis := range 2 {
		p, q := float32(boxes.At(4*i+axis)), float32(boxes.At(4*i+2+axis))
		if s.Centered {
			p, q = p-q/2, p+q/2
		}
		b.low[axis], b.high[axis] = min(p, q), max(p, q)
	}
	return b
}

func (s NonMaxSuppression) keep(boxes []box, scores []float64) []int {
	var candidates, kept []int
	for i, score := range scores {
		if score > s.MinScore {
			candidates = append(candidates, i)
		}
	}
	slices.SortStableFunc(candidates, func(a, b int) int { return cmp.Compare(scores[b], scores[a]) })
	for _, i := range candidates {
		if len(kept) >= s.Limit {
			break
		}
		if !slices.ContainsFunc(kept, func(j int) bool { return overlap(boxes[i], boxes[j]) > s.MaxOverlap }) {
			kept = append(kept, i)
		}
	}
	return kept
}

func (b box) area() float32 { return float32(max(b.high[0]-b.low[0], 0) * max(b.high[1]-b.low[1], 0)) }

// overlap is the intersection over the union.
func overlap(a, b box) float32 {
	var both box
	for axis := range 2 {
		both.low[axis], both.high[axis] = max(a.low[axis], b.low[axis]), min(a.high[axis], b.high[axis])
	}
	return both.area() / (a.area() + b.area() - both.area())
}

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
		for bin, at := range indices(bins) {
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
	for bin, at := range indices([]int{count, max(int(samples), 0)}) {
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
