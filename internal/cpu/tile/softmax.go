package tile

import (
	"unsafe"

	"github.com/godnn/godnn/internal/cpu/emit"
	"github.com/godnn/godnn/internal/cpu/vec"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/tensor"
)

// RowState is what a softmax knows of a row from the scores that it has seen so far.
type RowState struct {
	Greatest float32 // starts at the least finite number
	Total    float32 // of the weights, which are relative to Greatest
	Scale    float32 // brings what was summed before the last call to the same scale
	Inverse  float32 // of Total, or 0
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
func NewSoftmax(isa vec.ISA) (Transform[SoftmaxArgs], error) {
	return newTransform[SoftmaxArgs](isa, []byte("softmax"), func(b vec.Builder) {
		const row, state = ahead, firstPointer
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
			program, err := emit.Compile(nil, outputs...)
			if err != nil {
				b.Fail(err)
				return
			}
			k.Eval(program, emit.Points{Count: count, Use: use, Leaf: func(point int, leaf expr.Value, _ emit.Value) emit.Value {
				return [...]emit.Value{
					k.Load(element(point)), k.Held(greatest), k.Load(member(unsafe.Offsetof(s.Total))), k.Held(total),
				}[leaf.Index()]
			}})
		}
		input := func(i int) expr.Value { return expr.Input(i, expr.Float) }
		weight := input(0).Sub(input(1)).Exp()
		sum := weight.FMA(input(2), input(3))
		inverse := sum.Equal(sum.Const(0)).Select(sum.Const(0), sum.Const(1).Div(sum))

		b.Scalar(vec.Set, row, field(unsafe.Offsetof(args.Scores)))
		b.Scalar(vec.Set, state, field(unsafe.Offsetof(args.States)))
		b.Loop(field(unsafe.Offsetof(args.Rows)), func() {
			// A NaN that the maximum loses still reaches its own weight, and so the total.
			b.Broadcast(greatest, tensor.F32, member(unsafe.Offsetof(s.Greatest)).At)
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
			evaluate(1, func(int) emit.Access { return member(unsafe.Offsetof(s.Greatest)) }, func(_ int, members []emit.Value) {
				for i, v := range members {
					k.Store(member(uintptr(4*i)), v, expr.Float)
				}
			}, input(1), sum, weight, inverse)
			k.Flush()
			b.Scalar(vec.Plus, row, field(unsafe.Offsetof(args.Stride)))
			b.Scalar(vec.Plus, state, vec.Imm(unsafe.Sizeof(s)))
		})
	})
}
