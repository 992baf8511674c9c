package backend

import (
	"cmp"
	"slices"
	"sync"
	"unsafe"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/tensor"
)

// Address is the position of a byte, on which all handles of that byte agree.
type Address struct {
	// Space is zero for the process's own addresses, which USM shares. Otherwise it stands for one allocation.
	Space  uintptr
	Offset uintptr
}

// AddressOf returns the address of bytes on the host.
func AddressOf(bytes []byte) Address {
	return Address{Offset: uintptr(unsafe.Pointer(unsafe.SliceData(bytes)))}
}

// Address returns where the region starts.
func (r Region) Address() (a Address) {
	switch b := r.Buffer.(type) {
	case HostBuffer:
		a = AddressOf(b)
	case DeviceBuffer:
		a = b.Address()
	}
	a.Offset += uintptr(r.Offset)
	return a
}

// Footprint is the memory that a tensor takes up, from the start of its region. The zero Footprint is empty.
type Footprint struct {
	start, end int // the bytes from the first element to the last
	// With gaps, the bits are those at firstBit plus a value of each term.
	firstBit int
	terms    []term
}

// A term takes the values 0, stride, and so on up to last*stride.
type term struct{ stride, last int }

// Solid returns the footprint of the first bytes of a region.
func Solid(bytes int) Footprint { return Footprint{end: bytes} }

// FootprintOf returns the footprint of a tensor's elements, padding and sums.
func FootprintOf(d tensor.Desc) Footprint {
	if d.Len() == 0 {
		return Solid(d.Size())
	}
	bits, counts := d.DType().Bits(), d.PaddedDims()
	f := Footprint{start: d.Offset() * bits / 8, end: d.Size(), firstBit: d.Offset() * bits}
	if !d.Sums().IsZero() {
		return f
	}
	terms, stride := []term{{1, bits - 1}}, bits
	for _, b := range slices.Backward(d.Blocks()) {
		terms = append(terms, term{stride, min(counts[b.Axis], b.Size) - 1})
		counts[b.Axis], stride = ints.CeilDiv(counts[b.Axis], b.Size), stride*b.Size
	}
	for axis, stride := range d.Strides() {
		terms = append(terms, term{stride * bits, counts[axis] - 1})
	}
	if terms = merge(terms); len(terms) > 1 {
		f.terms = terms
	}
	f.end = (f.firstBit+reach(terms))/8 + 1 // a part of a block ends before the block does
	return f
}

// merge sorts terms by stride, and joins those whose sums are evenly spaced.
func merge(terms []term) []term {
	terms = slices.DeleteFunc(terms, func(t term) bool { return t.stride == 0 || t.last == 0 })
	slices.SortFunc(terms, func(a, b term) int { return cmp.Compare(a.stride, b.stride) })
	merged := terms[:1]
	for _, t := range terms[1:] {
		inner := &merged[len(merged)-1]
		if ratio := t.stride / inner.stride; t.stride%inner.stride == 0 && ratio <= inner.last+1 {
			inner.last += ratio * t.last
		} else {
			merged = append(merged, t)
		}
	}
	return merged
}

// Placed is a footprint at an address.
type Placed struct {
	Address
	Footprint
}

// PlacedBytes returns where bytes on the host lie.
func PlacedBytes(bytes []byte) Placed { return Placed{AddressOf(bytes), Solid(len(bytes))} }

// Overlaps reports whether two tensors share memory. Views that interleave, as the left and right halves of a matrix
// do, share none. It allocates nothing.
func (p *Placed) Overlaps(q *Placed) bool {
	distance := int(q.Offset - p.Offset)
	return p.Space == q.Space && max(p.start, distance+q.start) < min(p.end, distance+q.end) && p.meets(q, distance)
}

// extent is the bytes from the first element of a tensor to its last.
type extent struct {
	space, start, end uintptr
	isOutput          bool
}

var extentLists = sync.Pool{New: func() any { return new([]extent) }}

// Apart reports whether it is sure that no output overlaps another tensor. That spares a caller with many of them
// from asking [Placed.Overlaps] of every pair. For a few, the pairs cost less, and it reports false.
func Apart(placed []Placed, isOutput func(i int) bool) bool {
	const few = 64
	if len(placed) <= few {
		return false
	}
	list := extentLists.Get().(*[]extent)
	defer extentLists.Put(list)
	*list = (*list)[:0]
	for i, p := range placed {
		if p.start < p.end {
			*list = append(*list, extent{p.Space, p.Offset + uintptr(p.start), p.Offset + uintptr(p.end), isOutput(i)})
		}
	}
	slices.SortFunc(*list, func(a, b extent) int { return cmp.Or(cmp.Compare(a.space, b.space), cmp.Compare(a.start, b.start)) })
	var farthest extent // once an output is here, it stays until an extent starts past it
	for _, e := range *list {
		meets := e.space == farthest.space && e.start < farthest.end
		if meets && (e.isOutput || farthest.isOutput) {
			return false
		}
		if !meets || e.end > farthest.end {
			farthest = e
		}
	}
	return true
}

// meets looks for a common bit of two footprints whose extents overlap. Counting q's terms down from its last bit
// makes that one equation: the terms of both must add up to the distance from p's first bit to there.
func (p *Placed) meets(q *Placed, distance int) bool {
	var room [4 * tensor.MaxRank]term
	first, terms := p.bits(room[:0])
	own := len(terms)
	otherFirst, terms := q.bits(terms)
	// Only contrived strides exhaust the steps, and are then taken to overlap.
	steps := 1 << 22
	target := 8*distance + otherFirst + reach(terms[own:]) - first
	return sumsTo(merge(terms), target, &steps)
}

// bits returns the first bit, and appends the terms.
func (f *Footprint) bits(terms []term) (int, []term) {
	if f.terms == nil {
		return 8 * f.start, append(terms, term{1, 8*(f.end-f.start) - 1})
	}
	return f.firstBit, append(terms, f.terms...)
}

func reach(terms []term) (sum int) {
	for _, t := range terms {
		sum += t.stride * t.last
	}
	return sum
}

// sumsTo tries each value of the outermost term that leaves the target within reach of the others.
func sumsTo(terms []term, target int, steps *int) bool {
	if len(terms) == 0 || target < 0 {
		return target == 0
	}
	outer, inner := terms[len(terms)-1], terms[:len(terms)-1]
	for i := ints.CeilDiv(max(target-reach(inner), 0), outer.stride); i <= min(outer.last, target/outer.stride); i++ {
		if *steps--; *steps < 0 || sumsTo(inner, target-i*outer.stride, steps) {
			return true
		}
	}
	return false
}
