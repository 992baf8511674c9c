package ir

import (
	"slices"

	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/tensor"
)

// Broadcast returns the dims that lists of dims broadcast to.
func Broadcast(lists ...[]dim.Dim) []dim.Dim {
	var result []dim.Dim
	for _, dims := range lists {
		result = WithRank(result, max(len(result), len(dims)))
		for i, d := range dims {
			at := len(result) - len(dims) + i
			result[at] = result[at].Broadcast(d)
		}
	}
	return result
}

// WithRank returns a copy of dims with ones in front.
func WithRank(dims []dim.Dim, rank int) []dim.Dim {
	return append(slices.Repeat(dim.List(1), rank-len(dims)), dims...)
}

// Inverse returns the permutation that undoes another.
func Inverse(axes []int) []int {
	inverse := make([]int, len(axes))
	for i, axis := range axes {
		inverse[axis] = i
	}
	return inverse
}

// NewConstant returns the node of a host tensor.
func NewConstant(t *tensor.Tensor) *Node {
	return New(Constant{t}, nil, Type{t.DType(), dim.List(t.Dims()...)})
}

// NewReshape returns a view of v with other dims.
func NewReshape(v *Value, dims []dim.Dim) *Node {
	n := New(Reshape{}, []*Value{v}, Type{v.DType, dims})
	n.require(equal, dim.Product(v.Dims...), dim.Product(dims...))
	return n
}

// NewTranspose returns a view of v whose dimension i is axes[i].
func NewTranspose(v *Value, axes []int) (*Node, error) {
	if !slices.Equal(slices.Sorted(slices.Values(axes)), ints.Range(0, v.Rank())) {
		return nil, errs.Invalid("the axes %v do not name each dimension of %v once", axes, v.Type)
	}
	return New(Transpose{axes}, []*Value{v}, Type{v.DType, ints.Pick(v.Dims, axes)}), nil
}

func normalAxis(axis int, t Type) (int, error) {
	if axis < -t.Rank() || axis >= t.Rank() {
		return 0, errs.Invalid("%v has no axis %d", t, axis)
	}
	return (axis + t.Rank()) % t.Rank(), nil
}

// NewSlice returns a view of count indices of v.
func NewSlice(v *Value, s Slice, count dim.Dim) (n *Node, err error) {
	if s.Axis, err = normalAxis(s.Axis, v.Type); err != nil {
		return nil, err
	}
	if s.Step == 0 {
		return nil, errs.Invalid("a slice cannot have a step of 0")
	}
	dims := slices.Clone(v.Dims)
	dims[s.Axis] = count
	n = New(s, []*Value{v}, Type{v.DType, dims})
	if count == dim.Of(1) {
		n.require(indexes, s.Start, v.Dims[s.Axis])
		return n, nil
	}
	taken := count.Min(dim.Of(1)) // an empty slice may start anywhere
	for _, index := range []dim.Dim{s.Start, s.Start.Add(count.Sub(dim.Of(1)).Mul(dim.Of(s.Step)))} {
		n.require(atMost, dim.Of(0), index.Mul(taken))
		n.require(atMost, index.Add(dim.Of(1)).Mul(taken), v.Dims[s.Axis])
	}
	return n, nil
}

// NewExpand returns the view of v broadcast together with dims.
func NewExpand(v *Value, dims []dim.Dim) *Node {
	result := Broadcast(v.Dims, dims)
	n := New(Expand{}, []*Value{v}, Type{v.DType, result})
	n.requireBroadcast(v.Dims, result)
	n.requireBroadcast(dims, result)
	return n
}

// NewConcat joins values.
func NewConcat(axis int, in ...*Value) (*Node, error) {
	if len(in) == 0 {
		return nil, errs.Invalid("there is nothing to join")
	}
	axis, err := normalAxis(axis, in[0].Type)
	if err != nil {
		return nil, err
	}
	dims := slices.Clone(in[0].Dims)
	for _, v := range in[1:] {
		if v.DType != in[0].DType || v.Rank() != len(dims) {
			return nil, errs.Invalid("cannot join %v and %v", in[0].Type, v.Type)
		}
		for i, d := range v.Dims {
			if i == axis {
				dims[i] = dims[i].Add(d)
			} else if IsKnown(d) {
				dims[i] = d
			}
		}
	}
	n := New(Concat{axis}, in, Type{in[0].DType, dims})
	for _, v := range in {
		for i, d := range v.Dims {
			if i != axis {
				n.require(equal, d, dims[i])
			}
		}
	}
	return n, nil
}

// NewPad surrounds v with fill.
func NewPad(v, fill *Value, begin, end []dim.Dim) (*Node, error) {
	if len(begin) != v.Rank() || len(end) != v.Rank() || fill.Rank() != 0 || fill.DType != v.DType {
		return nil, errs.Invalid("cannot pad %v by %v and %v with %v: that needs an amount per dimension, "+
			"and a scalar of the same type", v.Type, begin, end, fill.Type)
	}
	dims := make([]dim.Dim, v.Rank())
	for i, d := range v.Dims {
		dims[i] = d.Add(begin[i]).Add(end[i])
	}
	n := New(Pad{begin, end}, []*Value{v, fill}, Type{v.DType, dims})
	for _, amount := range slices.Concat(begin, end) {
		n.require(atMost, dim.Of(0), amount)
	}
	return n, nil
}
