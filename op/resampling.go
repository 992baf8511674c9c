package op

import (
	"cmp"
	"slices"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/tensor"
)

// Mapping tells where in the source of a [Resampling] the output index y lies, for a factor f.
type Mapping uint8

// The mappings, as ONNX defines them.
const (
	HalfPixel          Mapping = iota // (y + 0.5)/f - 0.5
	HalfPixelSymmetric                // the same, centred when the size is rounded
	HalfPixelPyTorch                  // the same, but 0 for an output of size 1
	AlignCorners                      // the first and last elements coincide, whatever f is
	Asymmetric                        // y/f
)

// Interpolation tells how a [Resampling] reads between elements.
type Interpolation uint8

// The interpolations.
const (
	Nearest         Interpolation = iota // ties go up
	NearestTiesDown                      // ties go down
	NearestBelow
	NearestAbove
	Multilinear
)

// Resampling resizes space:
//
//	Dst[n, c, y] = Interpolation of Src[n, c] at Mapping(y), held within the source
//
// Src and Dst are N×C×space, with one to four spatial dimensions.
type Resampling struct {
	Interpolation Interpolation
	Mapping       Mapping
	Src, Dst      tensor.Desc
	// Size is the spatial dims of Dst. It defaults to those that Dst has, or else to Factor times those of Src,
	// rounded down. Factor defaults to the exact ratio of the sizes. A factor stands for the simple fraction that
	// rounds to it, such as 1/5 for 0.2, and positions are exact.
	Size   []int
	Factor []float32

	Post  Post
	Quant Quant
}

// Kind implements [Op].
func (Resampling) Kind() string { return "resampling" }

func (r Resampling) visit(v visitor) Op {
	v.in(Src, &r.Src)
	v.result(&r.Dst, &r.Post, &r.Quant)
	return r
}

func (r Resampling) resolve() (Op, error) {
	if err := cmp.Or(ranked(Src, r.Src, 3, 6), oneOf("Interpolation", r.Interpolation, Multilinear),
		oneOf("Mapping", r.Mapping, Asymmetric)); err != nil {
		return nil, err
	}
	r.Factor = slices.Clone(r.Factor)
	dims := r.Src.Dims()
	space := dims[2:]
	unusable := func(f float32) bool { return !(f > 0 && f <= maxWindowValue) }
	if len(r.Factor) > 0 && (len(r.Factor) != len(space) || slices.ContainsFunc(r.Factor, unusable)) {
		return nil, errs.Invalid("Factor is %v, but needs %d positive values", r.Factor, len(space))
	}
	switch {
	case len(r.Size) > 0:
		if err := spatial("Size", &r.Size, 0, space); err != nil {
			return nil, err
		}
		copy(space, r.Size)
	case r.Dst.Rank() == len(dims):
		copy(space, r.Dst.Dims()[2:])
	case len(r.Factor) > 0:
		for i, n := range space {
			if space[i] = tensor.Dynamic; n >= 0 {
				num, den := ints.Terms(ints.Fraction(r.Factor[i]))
				space[i] = int(min(float64(n)*num/den, 1<<60))
			}
		}
	default:
		return nil, errs.Invalid("the size of dst is given by none of Size, Factor and Dst")
	}
	if slices.Contains(r.Src.Dims()[2:], 0) && slices.Min(space) > 0 {
		return nil, errs.Invalid("src is %v, which has nothing to fill a size of %v with", r.Src, space)
	}
	err := r.Post.result(&r.Dst, r.Src.DType(), dims)
	return r, err
}
