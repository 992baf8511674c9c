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

// ascending orders NaN after every number.
func ascending[T wide](a, b T) int {
	if isNaN(a) || isNaN(b) {
		return cmp.Compare(b, a)
	}
	return cmp.Compare(a, b)
}

func isNaN[T wide](x T) bool { return math.IsNaN(float64(x)) }

// TopK finds the largest or smallest elements along an axis, as many as values has room for, and their places.
// They come sorted, with the earlier of two equal elements first.
func TopK(values, places, src *tensor.Tensor, axis int, largest bool) error {
	if k, n := values.Dims()[axis], src.Dims()[axis]; k > n {
		return errs.Invalid("k is %d, but the axis has only %d elements", k, n)
	}
	byType(src.DType(), topK[float64], topK[int64], topK[uint64])(values, places, src, axis, largest)
	return nil
}

func topK[T wide](values, places, src *tensor.Tensor, axis int, largest bool) {
	if values.Len() == 0 {
		return
	}
	outer, n, inner := split(src.Dims(), axis)
	k, data := values.Dims()[axis], load[T](src)
	at := view[int64](places)
	for line := range outer * inner {
		o, i := line/inner, line%inner
		start := o*n*inner + i
		best := firstK(n, k, func(a, b int) int {
			order := ascending(data[start+a*inner], data[start+b*inner])
			if largest {
				order = -order
			}
			return cmp.Or(order, a-b)
		})
		for rank, j := range best {
			to := (o*k+rank)*inner + i
			at[to] = int64(j)
			copyRun(values, to, src, start+j*inner, 1)
		}
	}
}

// firstK returns the first k of 0..n-1 in an order. It sorts only candidates that beat the k-th best so far.
func firstK(n, k int, compare func(a, b int) int) []int {
	best := ints.Range(0, k)
	slices.SortFunc(best, compare)
	for j := k; j < n; j++ {
		if compare(j, best[k-1]) < 0 {
			best = append(best, j)
		}
		if len(best) == 2*k || j == n-1 {
			slices.SortFunc(best, compare)
			best = best[:k]
		}
	}
	return best
}

// NonZero returns the indices of the elements that are not zero, one row for each axis.
func NonZero(src *tensor.Tensor) (*tensor.Tensor, error) {
	rows, count := make([][]int, len(src.Dims())), 0
	for offset, index := range ints.Indices(src.Dims()) {
		if src.At(offset) == 0 {
			continue
		}
		count++
		for axis, i := range index {
			rows[axis] = append(rows[axis], i)
		}
	}
	return FromInts(slices.Concat(rows...), len(rows), count)
}

// Compress returns the slices along an axis for which keep is true. Slices past the end of keep are dropped.
func Compress(src, keep *tensor.Tensor, axis int) (*tensor.Tensor, error) {
	var kept []int
	for i := range keep.Len() {
		if keep.At(i) == 0 {
			continue
		}
		if _, err := position(i, src.Dims()[axis]); err != nil {
			return nil, err
		}
		kept = append(kept, i)
	}
	return take(src, axis, kept)
}

// take returns some slices of src along an axis.
func take(src *tensor.Tensor, axis int, which []int) (*tensor.Tensor, error) {
	dims := src.Dims()
	outer, n, inner := split(dims, axis)
	dims[axis] = len(which)
	dst, err := tensor.New(src.DType(), dims...)
	if err != nil || dst.Len() == 0 {
		return dst, err
	}
	for o := range outer {
		for i, j := range which {
			copyRun(dst, (o*len(which)+i)*inner, src, (o*n+j)*inner, inner)
		}
	}
	return dst, nil
}

// Unique returns the distinct slices along an axis, where each first occurs, which of them each slice of src is,
// and how often each occurs. They come in ascending order if sorted, and else in order of first occurrence.
func Unique(src *tensor.Tensor, axis int, sorted bool) ([]*tensor.Tensor, error) {
	compare := byType(src.DType(), sliceOrder[float64], sliceOrder[int64], sliceOrder[uint64])(src, axis)
	order := ints.Range(0, src.Dims()[axis])
	slices.SortStableFunc(order, compare)
	var groups [][]int
	for i, j := range order {
		if i == 0 || compare(order[i-1], j) != 0 {
			groups = append(groups, nil)
		}
		groups[len(groups)-1] = append(groups[len(groups)-1], j)
	}
	if !sorted {
		slices.SortFunc(groups, func(a, b []int) int { return a[0] - b[0] })
	}
	firsts, inverse, counts := make([]int, len(groups)), make([]int, len(order)), make([]int, len(groups))
	for g, members := range groups {
		firsts[g], counts[g] = members[0], len(members)
		for _, j := range members {
			inverse[j] = g
		}
	}
	values, err := take(src, axis, firsts)
	results := []*tensor.Tensor{values}
	for _, list := range [][]int{firsts, inverse, counts} {
		t, listErr := FromInts(list, len(list))
		results, err = append(results, t), errors.Join(err, listErr)
	}
	return results, err
}

// sliceOrder returns a function that compares two slices along an axis, element by element.
func sliceOrder[T wide](src *tensor.Tensor, axis int) func(a, b int) int {
	outer, n, inner := split(src.Dims(), axis)
	data := load[T](src)
	return func(a, b int) int {
		for o := range outer {
			first, second := data[(o*n+a)*inner:][:inner], data[(o*n+b)*inner:][:inner]
			if order := slices.CompareFunc(first, second, ascending); order != 0 {
				return order
			}
		}
		return 0
	}
}
