package exec

import (
	"cmp"
	"slices"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/engine/backend"
	"github.com/godnn/godnn/tensor"
)

// storage tells whose memory a buffer is.
type storage uint8

const (
	inArena storage = iota
	external
	fixed
)

// buffer is a run of bytes that holds one or more values.
type buffer struct {
	size    int
	storage storage
	hoisted bool // its contents are the same in every run
	isUsed  bool // if in the arena: by any step

	port   int            // if external: the number of the input, or of the output after the inputs
	region backend.Region // if fixed

	first, last, arena, offset int // if in the arena: the steps that it lives through, and where
}

// place is where the elements of a value lie. Offset and strides count elements.
type place struct {
	buffer        *buffer
	dtype         tensor.DType
	dims, strides []int
	offset        int
	blocked       tensor.Desc // if set, the layout that holds instead of the offset and strides
}

// densePlace nests the dims in the given order, outermost first. A nil order is row-major.
func densePlace(b *buffer, dtype tensor.DType, dims, order []int) place {
	p := place{buffer: b, dtype: dtype, dims: dims, strides: make([]int, len(dims))}
	stride := 1
	for axis := range slices.Backward(dims) {
		if order != nil {
			axis = order[axis]
		}
		p.strides[axis] = stride
		stride *= max(dims[axis], 1)
	}
	return p
}

func placeOf(b *buffer, d tensor.Desc) place {
	p := place{buffer: b, dtype: d.DType(), dims: d.Dims(), strides: d.Strides(), offset: d.Offset()}
	if len(d.Blocks()) > 0 || !d.Sums().IsZero() {
		p.offset, p.blocked = 0, d
	}
	return p
}

// desc describes the place from its first element on. No stride may be negative.
func (p place) desc() tensor.Desc {
	if !p.blocked.IsZero() {
		return p.blocked
	}
	return tensor.Strided(p.dtype, p.dims, p.strides)
}

// isDescribable reports whether desc can stand for the place, in a region that starts at its base.
func (p place) isDescribable() bool {
	return p.offset*p.dtype.Bits()%8 == 0 && !slices.ContainsFunc(p.strides, func(s int) bool { return s < 0 })
}

// base returns the position at which the place's region starts: the last whole byte before all of its elements.
func (p place) base() int {
	low, _ := p.span()
	return low - low%max(8/p.dtype.Bits(), 1)
}

// bytes returns where the place's region starts in its buffer, and its size.
func (p place) bytes() (offset, size int) {
	if !p.blocked.IsZero() {
		return 0, p.blocked.Size()
	}
	_, high := p.span()
	return p.dtype.Bytes(p.base()), p.dtype.Bytes(high - p.base())
}

// span returns the positions of the lowest element and past the highest.
func (p place) span() (low, high int) {
	if ints.Product(p.dims) == 0 {
		return 0, 0
	}
	low, high = p.offset, p.offset+1
	for axis, stride := range p.strides {
		reach := (p.dims[axis] - 1) * stride
		low, high = low+min(reach, 0), high+max(reach, 0)
	}
	return low, high
}

func (p place) sameStrides(q place) bool {
	for axis, n := range p.dims {
		if n > 1 && p.strides[axis] != q.strides[axis] {
			return false
		}
	}
	return true
}

func (p place) same(q place) bool {
	return p.buffer == q.buffer && p.offset == q.offset && p.blocked == q.blocked && p.sameStrides(q)
}

func (p place) isRowMajor() bool { return p.sameStrides(densePlace(nil, p.dtype, p.dims, nil)) }

// ownsItsBytes reports whether the elements fill the place's region to the last bit.
func (p place) ownsItsBytes() bool {
	_, size := p.bytes()
	return 8*size == ints.Product(p.dims)*p.dtype.Bits()
}

// isInnermost reports whether neighbours along an axis are neighbours in memory.
func (p place) isInnermost(axis int) bool { return p.dims[axis] <= 1 || p.strides[axis] == 1 }

// isBroadcast reports whether any element appears twice.
func (p place) isBroadcast() bool {
	for axis, n := range p.dims {
		if n > 1 && p.strides[axis] == 0 {
			return true
		}
	}
	return false
}

// order returns the axes as they nest in memory, outermost first.
func (p place) order() []int {
	order := ints.Range(0, len(p.dims))
	slices.SortStableFunc(order, func(a, b int) int {
		return cmp.Or(ints.Abs(p.strides[b])-ints.Abs(p.strides[a]), min(p.dims[b], 2)-min(p.dims[a], 2))
	})
	return order
}

func (p place) transpose(axes []int) place {
	p.dims, p.strides = ints.Pick(p.dims, axes), ints.Pick(p.strides, axes)
	if !p.blocked.IsZero() {
		p.blocked = p.blocked.Permute(axes...)
	}
	return p
}

func (p place) slice(axis, start, count, step int) place {
	p.dims, p.strides = slices.Clone(p.dims), slices.Clone(p.strides)
	if count > 0 {
		p.offset += start * p.strides[axis]
	}
	p.dims[axis] = count
	if count > 1 {
		p.strides[axis] *= step
	}
	return p
}

// expand broadcasts the place to dims, if it can.
func (p place) expand(dims []int) (place, bool) {
	strides, added := make([]int, len(dims)), len(dims)-len(p.dims)
	for axis, n := range p.dims {
		if n != 1 {
			strides[added+axis] = p.strides[axis]
			if n != dims[added+axis] {
				return p, false
			}
		}
	}
	p.dims, p.strides = dims, strides
	return p, true
}

// reshape gives the place other dims of the same volume, if no element has to move. It works inside out, drawing
// each new dimension from a run of old ones that are contiguous.
func (p place) reshape(dims []int) (place, bool) {
	if ints.Product(dims) == 0 {
		return densePlace(p.buffer, p.dtype, dims, nil), true
	}
	strides := make([]int, len(dims))
	from, run, stride := len(p.dims)-1, 1, 1
	for to, n := range slices.Backward(dims) {
		for ; run%n != 0; from-- {
			if p.dims[from] == 1 {
				continue
			}
			if run == 1 {
				stride = p.strides[from]
			}
			if p.strides[from] != run*stride {
				return p, false
			}
			run *= p.dims[from]
		}
		strides[to] = stride
		run, stride = run/n, stride*n
	}
	p.dims, p.strides = dims, strides
	return p, true
}
