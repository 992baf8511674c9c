package op

import (
	"cmp"
	"math"
	"slices"

	"github.com/godnn/godnn/internal/base/errs"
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
