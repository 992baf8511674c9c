package tile

import (
	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/cpu/vec"
	"github.com/godnn/godnn/tensor"
)

// The dot products of four bytes (VNNI). The instruction takes one operand of each sign.
var (
	dotU8S8 = dotBytes("u8s8", tensor.U8, tensor.S8, tensor.S8)
	dotS8U8 = dotBytes("s8u8", tensor.S8, tensor.U8, tensor.U8)
	dotU8U8 = dotBytes("u8s8", tensor.U8, tensor.U8, tensor.S8)
	dotS8S8 = dotBytes("s8u8", tensor.S8, tensor.S8, tensor.U8)
)

// dotBytes returns the microkernel for A and B of two types, whose instruction takes B as a third.
// A flipped B no longer ends in zeros, so there K must fill whole words.
func dotBytes(name string, a, b, takenAs tensor.DType) *outerProduct {
	flips := b != takenAs
	return &outerProduct{
		traits: Traits{Name: name, TypeOfA: a, KPack: 4, Alignment: 4, FlipsB: flips},
		suits: func(p Problem) bool {
			return p.A == a && p.B == b && p.ISA.HasDot(a, takenAs) && p.DenseK && (!flips || p.K%4 == 0)
		},
		multiplyAdd: dot(a, takenAs),
	}
}

// The dot products of two int16. Without VNNI, a multiplication is followed by an addition.
var dotS16, madS16 = dotShorts(true), dotShorts(false)

func dotShorts(vnni bool) *outerProduct {
	return &outerProduct{
		traits: wordsOf("s16", tensor.S16),
		suits: func(p Problem) bool {
			return p.B.IsInt() && max(p.A.Bits(), p.B.Bits()) <= 16 && p.ISA.HasDot(tensor.S16, tensor.S16) == vnni && p.DenseK
		},
		temporaries: ints.Bit(!vnni),
		multiplyAdd: dot(tensor.S16, tensor.S16),
	}
}

// mulS32 multiplies any integers.
var mulS32 = &outerProduct{
	traits:      wordsOf("s32", tensor.S32),
	suits:       func(Problem) bool { return true },
	temporaries: 1,
	multiplyAdd: func(g *generator, sum, b vec.V, a vec.Source) {
		product := g.registerOfA() + 1
		g.Binary(vec.MulInt, product, b, a)
		g.Binary(vec.AddInt, sum, sum, product)
	},
}
