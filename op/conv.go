package op

import (
	"cmp"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/tensor"
)

// ConvAlgorithm is the way in which a convolution is computed.
type ConvAlgorithm uint8

// ConvAuto takes the fastest algorithm, and ConvDirect the plain sum of products. ConvWinograd allows Winograd's
// algorithm, which is less exact, as ConvAuto does: an engine uses it for the f32 shapes where it is faster.
const (
	ConvAuto ConvAlgorithm = iota
	ConvDirect
	ConvWinograd
)

// Conv is a convolution in one to three spatial dimensions:
//
//	Dst[n, o, y] = Bias[o] + Σ over i, k of Src[n, i, y*Stride + k*Dilation - Pad] * Weights[o, i, k]
//
// Src is N×IC×space and Dst is N×OC×space. Weights is OC×IC×kernel, or G×OC/G×IC/G×kernel for G groups. Bias is
// optional.
type Conv struct {
	Src, Weights, Bias, Dst tensor.Desc
	// Each has a value per spatial dimension. Stride and Dilation default to 1, Pad to 0, and PadEnd to Pad.
	// Padding may be negative.
	Stride, Dilation, Pad, PadEnd []int
	// AutoPad, if set, overrides Pad and PadEnd.
	AutoPad   AutoPad
	Algorithm ConvAlgorithm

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
	v.result(&c.Dst, &c.Post, &c.Quant)
	return c
}

func (c Conv) resolve() (Op, error) { return c.resolveAs(false) }

func (c Conv) resolveAs(transposed bool) (Conv, error) {
	rank := c.Src.Rank()
	if err := cmp.Or(ranked(Src, c.Src, 3, 5), ranked(Weights, c.Weights, rank, rank+1),
		oneOf("Algorithm", c.Algorithm, ConvWinograd), oneOf("FPMath", c.FPMath, F16)); err != nil {
		return c, err
	}
	groups, weights := 1, c.Weights.Dims()
	if len(weights) > rank {
		groups, weights = weights[0], weights[1:]
	}
	if channels := times(groups, weights[1]); !agree(c.Src.Dim(1), channels) {
		return c, errs.Invalid("src is %v, but the weights %v need %d channels", c.Src, c.Weights, channels)
	}
	space, err := window{weights[2:], &c.Stride, &c.Dilation, &c.Pad, &c.PadEnd, c.AutoPad, false, transposed}.
		resolve(c.Src.Dims()[2:])
	if err != nil {
		return c, err
	}
	channels := times(groups, weights[0])
	err = cmp.Or(shaped(Bias, c.Bias, channels),
		c.Post.result(&c.Dst, productType(c.Src, c.Quant), append([]int{c.Src.Dim(0), channels}, space...)))
	return c, err
}

// Deconv is a transposed convolution, with the fields and shapes of [Conv]:
//
//	Dst[n, o, x*Stride + k*Dilation - Pad] = Bias[o] + Σ over i, x, k of Src[n, i, x] * Weights[o, i, k]
//
// Padding trims the output. To extend it at the end, lower PadEnd.
type Deconv Conv

// Kind implements [Op].
func (Deconv) Kind() string { return "deconvolution" }

func (d Deconv) visit(v visitor) Op { return Deconv(Conv(d).visit(v).(Conv)) }

func (d Deconv) resolve() (Op, error) {
	c, err := Conv(d).resolveAs(true)
	return Deconv(c), err
}
