package tile

import (
	"github.com/godnn/godnn/internal/cpu/vec"
	"github.com/godnn/godnn/tensor"
)

// FMA multiplies floats in f32, with fused multiply-adds.
var FMA Microkernel = &outerProduct{
	traits:      wordsOf("f32", tensor.F32),
	suits:       func(p Problem) bool { return !p.A.IsInt() },
	multiplyAdd: func(g *generator, sum, b vec.V, a vec.Source) { g.MulAdd(sum, b, a, sum) },
}

// dotBF16 multiplies pairs of bf16. K must be even: what follows A could be a NaN, which a zero in B does not hide.
var dotBF16 = &outerProduct{
	traits: wordsOf("bf16", tensor.BF16),
	suits: func(p Problem) bool {
		const leastRows = 32 // that repay the packing of B
		paired := p.KPackOfB == 2 || p.RowMajorB && p.M >= leastRows
		return p.A == tensor.BF16 && p.B == tensor.BF16 && p.ISA.HasDot(p.A, p.B) && p.DenseK && p.K%2 == 0 && paired
	},
	multiplyAdd: dot(tensor.BF16, tensor.BF16),
}
