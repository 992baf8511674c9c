package tile

import (
	"unsafe"

	"github.com/godnn/godnn/internal/cpu/emit"
	"github.com/godnn/godnn/internal/cpu/vec"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/tensor"
)

// RowState is what the online softmax (Milakov and Gimelshein, 2018) knows of a row from the scores that it has seen.
// Each block of scores s updates it:
//
//	Max'    = max(Max, s...)
//	weights = exp(s - Max')
//	Rescale = exp(Max - Max')
//	Sum'    = Sum*Rescale + sum(weights)
type RowState struct {
	Max     float32 // starts at the least finite number
	Sum     float32
	Rescale float32 // brings what was summed with the earlier weights to the scale of the new ones
	Inverse float32 // of Sum, or 0
}

// SoftmaxArgs says which scores to replace by weights. A call uses up Rows.
type SoftmaxArgs struct {
	Scores, States uintptr
	Rows, Stride   int // Stride is in bytes
	Rounds         int // of SoftmaxVectors in each row
}

// SoftmaxVectors is the number of vectors to a multiple of which rows are padded, with minus infinity.
const SoftmaxVectors = 2

// NewSoftmax returns one step of an online softmax.
func NewSoftmax(isa vec.ISA) (Function[SoftmaxArgs], error) {
	return newFunction[SoftmaxArgs](isa, []byte("softmax"), func(b vec.Builder) {
		const row, state = prefetched, firstPointer
		const greatest, total vec.V = 0, 1
		var args SoftmaxArgs
		var s RowState
		k, lanes := emit.NewBlock(b), isa.Lanes()
		k.Pin(2)
		scores := func(vector int) emit.Access { return floats(vec.At(index, 4*lanes*vector), lanes) }
		member := func(offset uintptr) emit.Access {
			return emit.Access{At: vec.At(state, int(offset)), Lanes: 1, Type: tensor.F32}
		}
		sweep := func(body func()) {
			b.Scalar(vec.Set, index, row)
			repeat(b, field(unsafe.Offsetof(args.Rounds)), func() {
				body()
				k.Flush()
				b.Scalar(vec.Plus, index, vec.Imm(4*lanes*SoftmaxVectors))
			})
		}
		// evaluate runs programs of an element, the greatest score, the old total and the new weights' total.
		evaluate := func(count int, element func(int) emit.Access, use func(int, []emit.Value), outputs ...expr.Value) {
			leaf := func(point int, leaf expr.Value, _ emit.Value) emit.Value {
				inputs := [...]emit.Value{k.Load(element(point)), k.Held(greatest), k.Load(member(unsafe.Offsetof(s.Sum))), k.Held(total)}
				return inputs[leaf.Index()]
			}
			compile(outputs...).eval(b, k, emit.Points{Count: count, Use: use, Leaf: leaf})
		}
		x, newMax := expr.Input(0, expr.Float), expr.Input(1, expr.Float)
		weight := x.Sub(newMax).Exp() // of the old maximum, it is Rescale
		sum := weight.FMA(expr.Input(2, expr.Float), expr.Input(3, expr.Float))
		inverse := sum.Equal(sum.Const(0)).Select(sum.Const(0), sum.Const(1).Div(sum))

		b.Scalar(vec.Set, row, field(unsafe.Offsetof(args.Scores)))
		b.Scalar(vec.Set, state, field(unsafe.Offsetof(args.States)))
		b.Loop(field(unsafe.Offsetof(args.Rows)), func() {
			// A NaN that the maximum loses still reaches its own weight, and so the total.
			b.Broadcast(greatest, tensor.F32, member(unsafe.Offsetof(s.Max)).At)
			sweep(func() { k.Update(greatest, vec.MaxFast, k.Binary(vec.MaxFast, k.Load(scores(0)), k.Load(scores(1)))) })
			b.Fold(vec.MaxFast, greatest, greatest)
			b.Move(total, vec.Const(0))
			sweep(func() {
				evaluate(SoftmaxVectors, scores, func(vector int, weights []emit.Value) {
					k.Store(scores(vector), weights[0], expr.Float)
					k.Update(total, vec.Add, weights[0])
				}, weight)
			})
			b.Fold(vec.Add, total, total)
			evaluate(1, func(int) emit.Access { return member(unsafe.Offsetof(s.Max)) }, func(_ int, members []emit.Value) {
				for i, v := range members {
					k.Store(member(uintptr(4*i)), v, expr.Float)
				}
			}, newMax, sum, weight, inverse)
			k.Flush()
			b.Scalar(vec.Plus, row, field(unsafe.Offsetof(args.Stride)))
			b.Scalar(vec.Plus, state, vec.Imm(unsafe.Sizeof(s)))
		})
	})
}
