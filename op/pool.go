package op

import (
	"cmp"
	"math"
	"slices"

	"github.com/godnn/godnn/internal/errs"
	"github.com/godnn/godnn/tensor"
)

// PoolAlgorithm is what pooling makes of a window.
type PoolAlgorithm uint8

// The algorithms of pooling.
const (
	PoolMax           PoolAlgorithm = iota
	PoolAverage                     // of the cells inside the source
	PoolAveragePadded               // of the cells inside the source or its padding, which counts as zero
	PoolLp                          // (Σ |x|^P)^(1/P)
)

// Pool reduces a sliding window in one to three spatial dimensions:
//
//	Dst[n, c, y] = Algorithm over k of Src[n, c, y*Stride + k*Dilation - Pad]
//
// Src and Dst are N×C×space.
type Pool struct {
	Algorithm PoolAlgorithm
	Src, Dst  tensor.Desc
	// Workspace is an optional output of PoolMax with the dims of Dst, which [Backward] needs: the row-major index
	// within the window of the first maximum. Its type is s32 or s64, or u8 for a window of up to 256 cells.
	Workspace tensor.Desc
	// Kernel is the size of the window. The others are as in [Conv].
	Kernel, Stride, Dilation, Pad, PadEnd []int
	AutoPad                               AutoPad
	// Ceil adds a last window that overhangs the padding, if it starts before the end of the source. The cells
	// beyond the padding are never counted.
	Ceil bool
	// P is the power of PoolLp, by default 2.
	P float32

	Post  Post
	Quant Quant
}

// Kind implements [Op].
func (Pool) Kind() string { return "pooling" }

func (p Pool) visit(v visitor) Op {
	v.in(Src, &p.Src)
	v.result(&p.Dst, &p.Post, &p.Quant)
	v.out(Workspace, &p.Workspace)
	return p
}

func (p Pool) resolve() (Op, error) {
	if err := cmp.Or(ranked(Src, p.Src, 3, 5), oneOf("Algorithm", p.Algorithm, PoolLp), resolvePower(&p.P)); err != nil {
		return nil, err
	}
	p.Kernel = slices.Clone(p.Kernel)
	space, err := window{p.Kernel, &p.Stride, &p.Dilation, &p.Pad, &p.PadEnd, p.AutoPad, p.Ceil, false}.
		resolve(p.Src.Dims()[2:])
	if err != nil {
		return nil, err
	}
	cells := tensor.Dense(tensor.U8, p.Kernel...)
	if cells.Err() != nil || cells.Len() > math.MaxInt32 {
		return nil, errs.Invalid("a kernel of %v has more than 2^31 cells", p.Kernel)
	}
	if t := p.Workspace.DType(); t != 0 && (p.Algorithm != PoolMax || !isIndex(t) && (t != tensor.U8 || cells.Len() > 256)) {
		return nil, errs.Invalid("workspace is %v, but only max pooling has one, of s32 or s64, or u8 for up to 256 cells", t)
	}
	dims := slices.Concat(p.Src.Dims()[:2], space)
	err = cmp.Or(p.Post.result(&p.Dst, p.Src.DType(), dims), inferOptional(Workspace, &p.Workspace, dims...))
	return p, err
}

func resolvePower(p *float32) error {
	if *p = cmp.Or(*p, 2); !(*p > 0 && *p <= math.MaxFloat32) {
		return errs.Invalid("P is %v, but must be positive and finite", *p)
	}
	return nil
}

// Mapping tells where in the source of a [Resampling] the output index y lies, for a factor f.
type Mapping uint8

// The mappings, as ONNX defines them.
const (
	HalfPixel          Mapping = iota // (y + 0.5)/f - 0.5
	HalfPixelSymmetric                // the same, centred when the size is rounded
	HalfPixelPyTorch                  // the same, but 0 for an output of size 1
	AlignCorners                      // the first and last elements coincide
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
	// rounded down. Factor defaults to the exact ratio of the sizes.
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
				space[i] = int(min(float64(n)*float64(r.Factor[i]), 1<<60))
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
