package hostops

import (
	"slices"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/base/hostmem"
	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/tensor"
)

// Stack joins tensors, which must all fit a descriptor, along a new axis. A negative axis counts from the last.
func Stack(parts []*tensor.Tensor, like tensor.Desc, axis int) (*tensor.Tensor, error) {
	axis, err := position(axis, like.Rank()+1)
	if err != nil {
		return nil, err
	}
	dst, err := tensor.New(like.DType(), slices.Insert(like.Dims(), axis, len(parts))...)
	if err != nil {
		return nil, err
	}
	inner := ints.Product(like.Dims()[axis:])
	for i, part := range parts {
		if !part.Desc().Equal(like) {
			return nil, errs.Invalid("cannot stack %v on %v", part, like)
		}
		for start := 0; start < part.Len(); start += inner {
			copyRun(dst, start*len(parts)+i*inner, part, start, inner)
		}
	}
	return dst, nil
}

// Unstack cuts each tensor along an axis of its own, all of one length. It returns the slices at each index.
func Unstack(tensors []*tensor.Tensor, axes []int) ([][]*tensor.Tensor, error) {
	const sliceBytes = 128 // beside its elements
	length := tensors[0].Dims()[axes[0]]
	if err := hostmem.Check(length * len(tensors) * sliceBytes); err != nil {
		return nil, err
	}
	steps := make([][]*tensor.Tensor, length)
	for i, t := range tensors {
		if n := t.Dims()[axes[i]]; n != len(steps) {
			return nil, errs.Invalid("the lengths %d and %d differ", len(steps), n)
		}
		for j := range steps {
			slice, err := take(t, axes[i], []int{j})
			if err == nil {
				slice, err = slice.Reshape(slices.Delete(t.Dims(), axes[i], axes[i]+1)...)
			}
			if err != nil {
				return nil, err
			}
			steps[j] = append(steps[j], slice)
		}
	}
	return steps, nil
}
