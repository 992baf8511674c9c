package ir

import (
	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/kernel/funcs"
	"github.com/godnn/godnn/tensor"
)

// NewUpdate returns an [Update] of its inputs: the target, the value, the starts and perhaps the counts.
func NewUpdate(axis int, in ...*Value) (*Node, error) {
	target, value := in[0], in[1]
	axis, err := normalAxis(axis, target.Type)
	if err != nil {
		return nil, err
	}
	converts := func(t tensor.DType) bool { return t.IsFloat() && funcs.Computable(t) }
	if value.Rank() != target.Rank() || value.DType != target.DType && (!converts(value.DType) || !converts(target.DType)) {
		return nil, errs.Invalid("cannot write %v into %v", value.Type, target.Type)
	}
	if target.DType.Bits() < 8 {
		return nil, errs.Unsupported("cannot update %v, whose elements share bytes", target.Type)
	}
	n := New(Update{Axis: axis}, in, target.Type)
	for i, d := range value.Dims {
		if i != axis {
			n.require(equal, d, target.Dims[i])
		} else if len(in) == 3 {
			n.require(atMost, d, target.Dims[i])
		}
	}
	for _, v := range in[2:] {
		if v.DType != tensor.S32 && v.DType != tensor.S64 || v.Rank() > min(axis, 1) {
			return nil, errs.Invalid("starts and counts must be s32 or s64 scalars, or vectors along the first axis if "+
				"another is updated, but one is %v", v.Type)
		}
		n.requireBroadcast(v.Dims, target.Dims[:1])
	}
	return n, nil
}

// NewTrim returns the [Update] that clears v along an axis from some lengths on.
func NewTrim(v *Value, axis int, lengths *Value) (*Node, error) {
	axis, err := normalAxis(axis, v.Type)
	if err != nil {
		return nil, err
	}
	zero, err := tensor.New(v.DType)
	if err != nil {
		return nil, err
	}
	zeros := NewExpand(NewConstant(zero).Out[0], v.Dims).Out[0]
	n, err := NewUpdate(axis, v, zeros, lengths)
	if err != nil {
		return nil, err
	}
	return n.With(Update{Axis: axis, Trims: true}, n.In...), nil
}
