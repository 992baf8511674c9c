package op

import (
	"github.com/godnn/godnn/internal/errs"
	"github.com/godnn/godnn/tensor"
)

// Conv is a convolution in one to three spatial dimensions:
//
//	Dst[n, o, y] = Bias[o] + Σ over i, k of Src[n, i, y*Stride + k*Dilation - Pad] * Weights[o, i, k]
//
// Src is N×IC×space and Dst is N×OC×space. Weights is OC×IC×kernel, or G×OC/G×IC/G×kernel for G groups.
type Conv struct {
	Src, Weights, Bias, Dst tensor.Desc
	// Each has a value per spatial dimension. Stride and Dilation default to 1, Pad to 0, and PadEnd to Pad.
	Stride, Dilation, Pad, PadEnd []int

	Post   Post
	Quant  Quant
	FPMath FPMath
}

// Kind implements [Op].
func (Conv) Kind() string { return "convolution" }

func (c Conv) visit(v visitor) Op {
	v.in(Src, &c.Src)
	v.in(Weights, &c.Weights)
	v.in(Bias, &c.Bias)
	v.out(Dst, &c.Dst)
	c.Post.visit(v)
	c.Quant.visit(v)
	return c
}

func (c Conv) resolve() (Op, error) { return nil, errs.Unsupported("no shape rule yet") }
