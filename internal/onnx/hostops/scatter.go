package hostops

import (
	"slices"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/tensor"
)

// ScatterElements copies src to dst, and then combines each update with the element that has the same index but
// for one axis, along which index gives the place. The reduction is "none", "add", "mul", "min" or "max".
func ScatterElements(dst, src, index, updates *tensor.Tensor, axis int, reduction string) error {
	if err := expectDims("the updates", updates, index.Dims()...); err != nil {
		return err
	}
	offsets, err := elementOffsets(src.Dims(), index, axis)
	if err == nil {
		scatter(dst, src, updates, offsets, 1, reduction)
	}
	return err
}

func elementOffsets(dims []int, index *tensor.Tensor, axis int) ([]int, error) {
	offsets := Ints(index)
	for i, at := range ints.Indices(index.Dims()) {
		offset := 0
		for a, j := range at {
			if a == axis {
				j = offsets[i]
			}
			j, err := position(j, dims[a])
			if err != nil {
				return nil, err
			}
			offset = offset*dims[a] + j
		}
		offsets[i] = offset
	}
	return offsets, nil
}

// ScatterND is like ScatterElements, but each row of index names a whole slice by its leading coordinates.
func ScatterND(dst, src, index, updates *tensor.Tensor, reduction string) error {
	dims, indexDims := src.Dims(), index.Dims()
	rows, depth := indexDims[:len(indexDims)-1], indexDims[len(indexDims)-1]
	if depth > len(dims) {
		return errs.Invalid("indices of %d coordinates do not fit dims %v", depth, dims)
	}
	if err := expectDims("the updates", updates, slices.Concat(rows, dims[depth:])...); err != nil {
		return err
	}
	offsets := make([]int, ints.Product(rows))
	for i, coordinate := range Ints(index) {
		n := dims[i%depth]
		j, err := position(coordinate, n)
		if err != nil {
			return err
		}
		offsets[i/depth] = offsets[i/depth]*n + j
	}
	scatter(dst, src, updates, offsets, ints.Product(dims[depth:]), reduction)
	return nil
}

// TensorScatter copies cache to dst, and writes updates along an axis, from a start for each entry of the batch.
func TensorScatter(dst, cache, updates, starts *tensor.Tensor, axis int, circular bool) error {
	dims, count := cache.Dims(), updates.Dims()[axis]
	outer, n, inner := split(dims, axis)
	dims[axis] = count
	if err := expectDims("the update", updates, dims...); err != nil {
		return err
	}
	if err := expectDims("the write indices", starts, dims[0]); err != nil {
		return err
	}
	first := Ints(starts)
	var offsets []int
	for o := range outer {
		start := first[o/(outer/dims[0])]
		switch {
		case count > n:
			return errs.Invalid("%d entries do not fit a cache of %d", count, n)
		case circular && start < 0:
			return errs.Invalid("index %d is out of range: a write index must be 0 or more", start)
		case !circular && (start < 0 || start > n-count):
			return errs.Invalid("index %d is out of range [0, %d] for %d entries in a cache of %d", start, n-count, count, n)
		}
		for j := range count {
			offsets = append(offsets, o*n+(start%n+j)%n)
		}
	}
	scatter(dst, cache, updates, offsets, inner, "none")
	return nil
}

// scatter copies src to dst, and combines run i of updates with run to[i] of dst.
func scatter(dst, src, updates *tensor.Tensor, to []int, run int, reduction string) {
	if reduction != "none" {
		byType(src.DType(), combine[float64], combine[int64], combine[uint64])(dst, src, updates, to, run, reduction)
		return
	}
	copy(dst.Bytes(), src.Bytes())
	for i, at := range to {
		copyRun(dst, at*run, updates, i*run, run)
	}
}

func combine[T wide](dst, src, updates *tensor.Tensor, to []int, run int, reduction string) {
	data := load[T](src)
	for i, update := range load[T](updates) {
		switch cell := &data[to[i/run]*run+i%run]; reduction {
		case "add":
			*cell += update
		case "mul":
			*cell *= update
		case "min":
			*cell = min(*cell, update)
		case "max":
			*cell = max(*cell, update)
		}
	}
	store(dst, data)
}
