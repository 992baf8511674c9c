package hostops

import (
	"iter"
	"slices"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/tensor"
)

// Window slides over the dimensions of an image after the first two. Each list has an entry for each of them.
type Window struct {
	Kernel, Strides, Dilations []int
	Pads                       []int // before the first element
}

// cells yields the number of each cell that the window at a place has within an image, with the cell's offset.
func (w Window) cells(place, image []int) iter.Seq2[int, int] {
	return func(yield func(int, int) bool) {
		// A window may be mostly padding, so only the part within is walked.
		origins, firsts, counts := make([]int, len(image)), make([]int, len(image)), make([]int, len(image))
		for axis, n := range image {
			origins[axis] = place[axis]*w.Strides[axis] - w.Pads[axis]
			bound := kernel.Bound{Offset: origins[axis], FoldedStep: w.Dilations[axis], Size: n}
			first, end := bound.Range(0, w.Kernel[axis])
			firsts[axis], counts[axis] = first, end-first
		}
		for _, index := range ints.Indices(counts) {
			k, offset := 0, 0
			for axis, n := range image {
				cell := firsts[axis] + index[axis]
				k, offset = k*w.Kernel[axis]+cell, offset*n+origins[axis]+cell*w.Dilations[axis]
			}
			if !yield(k, offset) {
				return
			}
		}
	}
}

// ArgMax writes the offset in src of the greatest element under each place of the window. If columnMajor, the
// offset within an image counts the first axis fastest.
func (w Window) ArgMax(dst, src *tensor.Tensor, columnMajor bool) {
	image, places := src.Dims()[2:], dst.Dims()[2:]
	in, out, area := load[float64](src), view[int64](dst), ints.Product(image)
	for i, index := range ints.Indices(dst.Dims()) {
		start, best := i/ints.Product(places)*area, -1
		for _, offset := range w.cells(index[2:], image) {
			if best < 0 || ascending(in[start+offset], in[start+best]) > 0 {
				best = offset
			}
		}
		if columnMajor && best > 0 {
			best = ints.ColumnMajor(best, image)
		}
		out[i] = int64(start + best)
	}
}

// Col2Im sums columns, of dims [N, C * cells, places], into the images that they were cut from.
func (w Window) Col2Im(dst, columns *tensor.Tensor, places []int) error {
	dims, cells, count := dst.Dims(), ints.Product(w.Kernel), ints.Product(places)
	if err := expectDims("the columns", columns, dims[0], dims[1]*cells, count); err != nil {
		return err
	}
	in, out, area := load[float64](columns), make([]float64, dst.Len()), ints.Product(dims[2:])
	for p, place := range ints.Indices(places) {
		for k, offset := range w.cells(place, dims[2:]) {
			for plane := range dims[0] * dims[1] {
				out[plane*area+offset] += in[(plane*cells+k)*count+p]
			}
		}
	}
	store(dst, out)
	return nil
}

// DeformedColumns cuts images into columns, of dims [N, C, cells, places...], with each cell moved by an offset.
// The channels form groups, each with offsets of its own.
func (w Window) DeformedColumns(dst, src, offsets *tensor.Tensor, groups int) error {
	batch, channels, image, places := src.Dims()[0], src.Dims()[1], src.Dims()[2:], dst.Dims()[3:]
	cells, count, area := ints.Product(w.Kernel), ints.Product(places), ints.Product(image)
	if groups < 1 || channels%groups != 0 {
		return errs.Invalid("%d channels do not form %d offset groups", channels, groups)
	}
	if err := expectDims("the offsets", offsets, append([]int{batch, groups * cells * len(image)}, places...)...); err != nil {
		return err
	}
	in, moves, out := load[float64](src), load[float64](offsets), make([]float64, dst.Len())
	for i, index := range ints.Indices(slices.Concat([]int{batch * groups}, w.Kernel, places)) {
		group, cell, place := index[0], index[1:1+len(image)], index[1+len(image):]
		taps := origin
		for axis, n := range image {
			at := place[axis]*w.Strides[axis] - w.Pads[axis] + cell[axis]*w.Dilations[axis]
			x := float64(at) + moves[(i/count*len(image)+axis)*count+i%count]
			taps = nest(taps, inside(linearFilter.taps(x, 1), n), n)
		}
		for c := range channels / groups {
			plane := group*(channels/groups) + c
			out[plane*cells*count+i%(cells*count)] = interpolate(in[plane*area:], taps)
		}
	}
	store(dst, out)
	return nil
}
