package op

import (
	"maps"
	"slices"

	"github.com/godnn/godnn/tensor"
)

// Func is an elementwise function with its parameters.
type Func struct {
	// Name is oneDNN's name for the algorithm, such as "relu", "gelu_erf" or "add", where it has one.
	Name        string
	Alpha, Beta float32
	// Operands are the arguments after the first, when the function is a step of a [Post].
	Operands []tensor.Desc
}

const maxFuncOperands = 2

// With returns f as a step of a [Post] that takes its further arguments from tensors, which broadcast to the result.
func (f Func) With(operands ...tensor.Desc) Func {
	f.Operands = operands
	return f
}

// ReLU is max(x, 0).
func ReLU() Func { return Func{Name: "relu"} }

// Post is elementwise functions that are applied in turn to a result before it is stored.
type Post []Func

func (p *Post) visit(v visitor) {
	*p = slices.Clone(*p)
	for step := range *p {
		f := &(*p)[step]
		f.Operands = slices.Clone(f.Operands)
		for i := range f.Operands {
			v.in(PostArg(step, i), &f.Operands[i])
		}
	}
}

// Quant describes the scales and zero points of quantized operands, by keys such as Weights.Scales(). An element q
// stands for scale * (q - zeroPoint). The values are given at run time, under the same keys.
//
// A descriptor is a scalar, or has the rank of its operand. Along each dimension it has one value, or one for each
// index, or one for each of a number of equal groups of indices.
type Quant map[Arg]tensor.Desc

func (q *Quant) visit(v visitor) {
	*q = maps.Clone(*q)
	for _, arg := range slices.Sorted(maps.Keys(*q)) {
		(*q)[arg] = v(Operand{Arg: arg, Desc: (*q)[arg]})
	}
}

// FPMath is the least precision that f32 operands may be multiplied in. Sums stay in f32.
type FPMath uint8

// The precisions. An engine may always use a higher one.
const (
	Strict FPMath = iota
	TF32
	BF16
	F16
)
