package op

import (
	"cmp"
	"slices"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/tensor"
)

// Softmax turns scores along an axis into probabilities:
//
//	Dst[a, x, b] = e^Src[a, x, b] / Σ over y of e^Src[a, y, b]
type Softmax struct {
	Src, Dst tensor.Desc
	// Axis has no default: zero is the first, and -1 the last.
	Axis int
	// Log gives the logarithms of the probabilities.
	Log bool
	// InfAsZero gives probabilities of zero, rather than NaN, where every score is -Inf.
	InfAsZero bool

	Post  Post
	Quant Quant
}

// Kind implements [Op].
func (Softmax) Kind() string { return "softmax" }

func (s Softmax) visit(v visitor) Op {
	v.in(Src, &s.Src)
	v.result(&s.Dst, &s.Post, &s.Quant)
	return s
}

func (s Softmax) resolve() (Op, error) {
	err := cmp.Or(required(Src, s.Src), resolveAxis(&s.Axis, s.Src), s.Post.result(&s.Dst, s.Src.DType(), s.Src.Dims()))
	return s, err
}

// ReduceAlgorithm is what a [Reduction] computes.
type ReduceAlgorithm uint8

// The algorithms of reduction. In the norms, S is Σ |x|^P. An index is row-major within the reduced axes, and a NaN
// counts as both greatest and least.
const (
	ReduceSum ReduceAlgorithm = iota
	ReduceMean
	ReduceProduct
	ReduceMax
	ReduceMin
	ReduceLogSumExp    // ln Σ e^x
	ReduceNorm         // (S + Epsilon)^(1/P)
	ReduceNormMax      // max(S, Epsilon)^(1/P)
	ReduceNormPower    // S + Epsilon
	ReduceNormPowerMax // max(S, Epsilon)
	ReduceArgMax       // the index of the first greatest element
	ReduceArgMin       // the index of the first least element
	ReduceArgMaxLast
	ReduceArgMinLast
)

// Reduction folds some axes, which have size 1 in Dst:
//
//	Dst[a, 0, b] = Algorithm over x of Src[a, x, b]
type Reduction struct {
	Algorithm ReduceAlgorithm
	Src, Dst  tensor.Desc
	// Axes defaults to those where Dst has size 1, or to all if Dst has no dims.
	Axes []int
	// P defaults to 2.
	P, Epsilon float32

	Post  Post
	Quant Quant
}

// Kind implements [Op].
func (Reduction) Kind() string { return "reduction" }

func (r Reduction) visit(v visitor) Op {
	v.in(Src, &r.Src)
	v.result(&r.Dst, &r.Post, &r.Quant)
	return r
}

func (r Reduction) resolve() (Op, error) {
	if err := cmp.Or(required(Src, r.Src), oneOf("Algorithm", r.Algorithm, ReduceArgMinLast),
		resolvePower(&r.P)); err != nil {
		return nil, err
	}
	dims := r.Src.Dims()
	if r.Axes = slices.Clone(r.Axes); len(r.Axes) == 0 {
		for axis := range dims {
			if r.Dst.Rank() != len(dims) || r.Dst.Dim(axis) == 1 {
				r.Axes = append(r.Axes, axis)
			}
		}
	}
	t := r.Src.DType()
	for i := range r.Axes {
		if err := resolveAxis(&r.Axes[i], r.Src); err != nil {
			return nil, err
		}
		if r.Algorithm >= ReduceArgMax && dims[r.Axes[i]] == 0 {
			return nil, errs.Invalid("src is %v, which has no element to give the index of", r.Src)
		}
		dims[r.Axes[i]] = 1
	}
	slices.Sort(r.Axes)
	if r.Axes = slices.Compact(r.Axes); r.Algorithm >= ReduceArgMax {
		t = tensor.S64
	}
	err := r.Post.result(&r.Dst, t, dims)
	return r, err
}
