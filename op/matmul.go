package op

import (
	"cmp"
	"slices"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/tensor"
)

// MatMul is a batch of matrix products:
//
//	Dst[b, m, n] = Bias[b, m, n] + Σ over k of Src[b, m, k] * Weights[b, k, n]
//
// Src is batch×M×K and Weights is batch×K×N, where the batch dims broadcast against each other. Bias is optional,
// and broadcasts to Dst. To transpose an operand, permute its descriptor.
type MatMul struct {
	Src, Weights, Bias, Dst tensor.Desc

	Post   Post
	Quant  Quant
	FPMath FPMath

	// SrcBlock, if set, first rounds each block of so many elements along K of Src to 8-bit integers, so that the
	// products are of integers. With g the greatest magnitude in a block, and in f32, an element x becomes
	//
	//	round(x * (127/g)) * (g/127)
	//
	// A NaN or an infinity makes its whole row of Dst NaN. Src must be f32, f16 or bf16, and Weights integers of 4 or 8
	// bits, with scales. K, and each group of scales or zero points along it, must be whole blocks.
	SrcBlock int
}

// Kind implements [Op].
func (MatMul) Kind() string { return "matmul" }

func (m MatMul) visit(v visitor) Op {
	v.in(Src, &m.Src)
	v.in(Weights, &m.Weights)
	v.in(Bias, &m.Bias)
	v.result(&m.Dst, &m.Post, &m.Quant)
	return m
}

func (m MatMul) resolve() (Op, error) {
	if err := cmp.Or(ranked(Src, m.Src, 2, tensor.MaxRank), ranked(Weights, m.Weights, 2, tensor.MaxRank),
		oneOf("FPMath", m.FPMath, F16)); err != nil {
		return nil, err
	}
	if !agree(m.Src.Dim(-1), m.Weights.Dim(-2)) {
		return nil, errs.Invalid("src is %v, so weights needs %d rows, but is %v", m.Src, m.Src.Dim(-1), m.Weights)
	}
	dims, ok := broadcast(m.Src.Dims()[:m.Src.Rank()-2], m.Weights.Dims()[:m.Weights.Rank()-2])
	if !ok {
		return nil, errs.Invalid("the batch dims of src %v and weights %v do not broadcast", m.Src, m.Weights)
	}
	dims = append(dims, m.Src.Dim(-2), m.Weights.Dim(-1))
	err := cmp.Or(broadcastsTo(Bias, m.Bias, dims), m.Post.result(&m.Dst, productType(m.Src, m.Quant), dims), m.checkSrcBlock())
	return m, err
}

func (m MatMul) checkSrcBlock() error {
	src, weights, depth := m.Src.DType(), m.Weights.DType(), max(m.Src.Dim(-1), m.Weights.Dim(-2))
	switch {
	case m.SrcBlock == 0:
		return nil
	case m.SrcBlock < 0 || depth > 0 && depth%m.SrcBlock != 0:
		return errs.Invalid("SrcBlock is %d, but must divide the last dim of src, which is %v", m.SrcBlock, m.Src)
	case !slices.Contains([]tensor.DType{tensor.F32, tensor.F16, tensor.BF16}, src) ||
		!m.Quant[Src.Scales()].IsZero() || !m.Quant[Src.ZeroPoints()].IsZero():
		return errs.Invalid("SrcBlock needs a src of f32, f16 or bf16, without scales or zero points")
	case !weights.IsInt() || weights.Bits() != 4 && weights.Bits() != 8 || m.Quant[Weights.Scales()].IsZero():
		return errs.Invalid("SrcBlock needs weights that are integers of 4 or 8 bits, with scales")
	}
	for _, arg := range []Arg{Weights.Scales(), Weights.ZeroPoints()} {
		if d := m.Quant[arg]; d.Rank() >= 2 && d.Dim(-2) > 0 && depth > 0 && depth/m.SrcBlock%d.Dim(-2) != 0 {
			return errs.Invalid("%v is %v, but its groups must be whole blocks of %d rows", arg, d, m.SrcBlock)
		}
	}
	return nil
}

// InnerProduct is a fully connected layer, with the fields of [MatMul], of which SrcBlock must be 0:
//
//	Dst[n, o] = Bias[o] + Σ over i, x of Src[n, i, x] * Weights[o, i, x]
//
// Src is N×IC×space, Weights is OC×IC×space, and Dst is N×OC. There may be no spatial dimensions, and no Bias.
type InnerProduct MatMul

// Kind implements [Op].
func (InnerProduct) Kind() string { return "inner_product" }

func (p InnerProduct) visit(v visitor) Op { return InnerProduct(MatMul(p).visit(v).(MatMul)) }

func (p InnerProduct) resolve() (Op, error) {
	if err := cmp.Or(ranked(Src, p.Src, 2, 5), ranked(Weights, p.Weights, p.Src.Rank(), p.Src.Rank()),
		oneOf("FPMath", p.FPMath, F16)); err != nil {
		return nil, err
	}
	if p.SrcBlock != 0 {
		return nil, errs.Unsupported("only a MatMul can have a SrcBlock")
	}
	channels := p.Weights.Dim(0)
	err := cmp.Or(shaped(Weights, p.Weights, append([]int{channels}, p.Src.Dims()[1:]...)...),
		shaped(Bias, p.Bias, channels),
		p.Post.result(&p.Dst, productType(p.Src, p.Quant), []int{p.Src.Dim(0), channels}))
	return p, err
}
