package tensor

import (
	"slices"

	"github.com/godnn/godnn/internal/base/ints"
)

// change returns a copy of d after an edit. It passes on a Desc that is zero or carries an error.
func (d Desc) change(edit func(l *layout)) Desc {
	l := *d.get()
	if l.dtype == 0 {
		return d
	}
	edit(&l)
	return l.seal()
}

// WithDType returns d with another element type and the same strides.
func (d Desc) WithDType(t DType) Desc {
	if t.Bits() == 0 {
		return Dense(t)
	}
	return d.change(func(l *layout) { l.dtype = t }).checkSums()
}

// WithDims returns a dense tensor with other dims, but the rank, order and blocks of d.
func (d Desc) WithDims(dims ...int) Desc {
	switch {
	case d.DType() == 0:
		return d
	case d.IsAny():
		return Any(d.DType(), dims...)
	}
	return Blocked(d.DType(), dims, d.Order(), d.Blocks()...)
}

// Permute returns a view of the same memory whose dimension i is dimension axes[i] of d, as in a transpose.
func (d Desc) Permute(axes ...int) Desc {
	old := d.get()
	if old.dtype != 0 && (!isPermutation(axes, d.Rank()) || old.sumAxis != 0) {
		return failed("cannot permute %v by %v", d, axes)
	}
	return d.change(func(l *layout) {
		for to, from := range axes {
			l.dims[to], l.padded[to], l.strides[to] = old.dims[from], old.padded[from], old.strides[from]
			if !l.any {
				l.order[to] = uint8(slices.Index(axes, int(old.order[to])))
			}
		}
		for i, b := range old.blocks[:old.numBlocks] {
			l.blocks[i].Axis = slices.Index(axes, b.Axis)
		}
	})
}

// Sub returns a view of the part of d that starts at the given index and has the given dims. Along a blocked
// dimension it must start on a block boundary, and hold whole blocks, less than one, or all the rest.
func (d Desc) Sub(start, dims []int) Desc {
	old := d.get()
	if old.dtype == 0 {
		return d
	}
	if old.any || old.dynamic || len(start) != d.Rank() || len(dims) != d.Rank() {
		return failed("cannot take a part of dims %v at %v from %v", dims, start, d)
	}
	for axis, n := range dims {
		block, rest := old.blockSize(axis), old.dims[axis]-start[axis]
		if start[axis] < 0 || n < 0 || n > rest {
			return failed("a part of dims %v at %v lies outside %v", dims, start, d)
		}
		if start[axis]%block != 0 || n%block != 0 && n > block && n != rest {
			return failed("a part of dims %v at %v cuts through the blocks of %v", dims, start, d)
		}
	}
	return d.change(func(l *layout) {
		l.offset, l.sumAxis = d.Offset(start...), 0
		for axis, n := range dims {
			l.dims[axis], l.padded[axis] = n, n
			if n > 0 && start[axis]+n == old.dims[axis] {
				l.padded[axis] = old.padded[axis] - start[axis]
			}
		}
	})
}

// Reshape returns a view of the same memory with other dims and the same row-major order of elements. It can add
// and drop dimensions of size 1, split dimensions, and merge those that are contiguous; blocked dimensions must
// stay as they are. Where elements would have to move, the result carries an error.
func (d Desc) Reshape(dims ...int) Desc {
	old := d.get()
	if old.dtype == 0 {
		return d
	}
	dense := Dense(old.dtype, dims...)
	switch {
	case dense.Err() != nil:
		return dense
	case old.dynamic || dense.Len() != d.Len() || old.sumAxis != 0:
		return failed("cannot reshape %v to %v", d, dims)
	case old.any:
		return Any(old.dtype, dims...)
	case d.Len() == 0:
		return dense
	}
	l := *dense.get()
	l.offset, l.blocks, l.numBlocks = old.offset, old.blocks, old.numBlocks
	if !l.restride(old) {
		return failed("cannot reshape %v to %v without moving data", d, dims)
	}
	l.sortByStride()
	return l.seal()
}

// restride finds the strides that lay l's dims over the memory of old. It works inside out, drawing each new
// dimension from a run of old dimensions that are contiguous.
func (l *layout) restride(old *layout) bool {
	from := int(old.rank) - 1
	run, stride := 1, old.blockVolume()
	skipUnits := func() {
		for from >= 0 && old.dims[from] == 1 && old.blockSize(from) == 1 {
			from--
		}
	}
	for to := int(l.rank) - 1; to >= 0; to-- {
		skipUnits()
		if run == 1 && from >= 0 && old.blockSize(from) > 1 && old.dims[from] == l.dims[to] {
			l.moveBlocked(to, old, from)
			from--
			continue
		}
		for ; run%l.dims[to] != 0; skipUnits() {
			if run == 1 {
				stride = old.strides[from]
			}
			if old.blockSize(from) > 1 || old.strides[from] != run*stride {
				return false
			}
			run *= old.dims[from]
			from--
		}
		l.strides[to] = stride
		run, stride = run/l.dims[to], stride*l.dims[to]
	}
	skipUnits()
	return from < 0
}

func (l *layout) moveBlocked(to int, old *layout, from int) {
	l.padded[to], l.strides[to] = old.padded[from], old.strides[from]
	for i, b := range old.blocks[:old.numBlocks] {
		if b.Axis == from {
			l.blocks[i].Axis = to
		}
	}
}

// WithSums returns a layout of integer weights in which the elements are followed by their sums along an axis.
// A reorder into it computes the sums, and a primitive corrects for its source's zero point with them.
func (d Desc) WithSums(axis int) Desc {
	if d.DType() != 0 && (axis < 0 || axis >= d.Rank() || d.IsAny() || d.IsDynamic()) {
		return failed("%v cannot carry sums along axis %d", d, axis)
	}
	return d.change(func(l *layout) { l.sumAxis = uint8(axis + 1) }).checkSums()
}

// checkSums returns d, or an error if it has sums that cannot be computed or placed.
func (d Desc) checkSums() Desc {
	switch sums := d.Sums(); {
	case sums.Err() != nil:
		return failed("the sums of %v overflow: a tensor spans at most 2^56 elements", d)
	case !sums.IsZero() && !d.DType().IsInt():
		return failed("%v cannot carry sums, which only integers have", d)
	}
	return d
}

// Sums describes the s32 sums that [Desc.WithSums] added, within the same memory as d. The summed axis has size 1,
// and the others nest from last to first. Without sums it is the zero Desc.
func (d Desc) Sums() Desc {
	old := d.get()
	if old.sumAxis == 0 {
		return Desc{}
	}
	const alignment = 64
	dims := d.Dims()
	dims[old.sumAxis-1] = 1
	l := newLayout(S32, dims)
	slices.Reverse(l.order[:l.rank])
	l.pack()
	l.offset = ints.RoundUp(old.dtype.Bytes(old.span), alignment) / 4
	return l.seal()
}
