package tile

import (
	"unsafe"

	"github.com/godnn/godnn/internal/cpu/emit"
	"github.com/godnn/godnn/internal/cpu/vec"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/tensor"
)

// Winograd's F(4x4, 3x3), from Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks" (2016), finds a
// patch Y of 4x4 results from 6x6 inputs d and 3x3 weights g:
//
//	Y = Aᵀ [ (G g Gᵀ) ⊙ (Bᵀ d B) ] A
//
// There is one product for each pair of the points 0, 1, -1, 2, -2 and infinity. The paper has its divisions in G.
// Here they are in A, since the weights are transformed most often. The lanes hold channels, so nothing is shuffled.
const (
	Taps   = 3
	Patch  = 4
	Span   = Patch + Taps - 1
	Points = Span * Span
)

// linear emits sums of multiples.
type linear struct{ *emit.Block }

// plus returns x + factor*y.
func (l linear) plus(x emit.Value, factor float32, y emit.Value) emit.Value {
	switch factor {
	case 1:
		return l.Binary(vec.Add, x, y)
	case -1:
		return l.Binary(vec.Sub, x, y)
	}
	return l.MulAdd(y, l.Const(vec.Float(factor)), x)
}

// ofInputs returns Bᵀd.
func (l linear) ofInputs(d []emit.Value) []emit.Value {
	even1, odd1 := l.plus(d[4], -4, d[2]), l.plus(d[3], -4, d[1])
	even2, odd2 := l.plus(d[4], -1, d[2]), l.plus(d[3], -1, d[1])
	return []emit.Value{
		l.plus(even2, 4, l.plus(d[0], -1, d[2])),
		l.plus(even1, 1, odd1), l.plus(even1, -1, odd1), l.plus(even2, 2, odd2), l.plus(even2, -2, odd2),
		l.plus(l.plus(d[5], -1, d[3]), -4, odd2),
	}
}

// ofWeights returns Gg.
func (l linear) ofWeights(g []emit.Value) []emit.Value {
	even1, even2 := l.plus(g[0], 1, g[2]), l.plus(g[0], 4, g[2])
	return []emit.Value{g[0], l.plus(even1, 1, g[1]), l.plus(even1, -1, g[1]), l.plus(even2, 2, g[1]), l.plus(even2, -2, g[1]), g[2]}
}

// ofProducts returns Aᵀm.
func (l linear) ofProducts(m []emit.Value) []emit.Value {
	sixth := l.Const(vec.Float(-1.0 / 6))
	even1, odd1 := l.Binary(vec.Mul, l.plus(m[1], 1, m[2]), sixth), l.Binary(vec.Mul, l.plus(m[1], -1, m[2]), sixth)
	even2, odd2 := l.plus(m[3], 1, m[4]), l.plus(m[3], -1, m[4])
	return []emit.Value{
		l.plus(l.plus(even1, 1.0/24, even2), 1.0/4, m[0]), l.plus(odd1, 1.0/12, odd2),
		l.plus(even1, 1.0/6, even2), l.plus(l.plus(odd1, 1.0/3, odd2), 1, m[5]),
	}
}

// square applies a transform to the columns of an n by n matrix, and then to its rows. Elements count row by row.
func (l linear) square(transform func([]emit.Value) []emit.Value, n int, from, to func(element int) emit.Access) {
	rows := make([][]emit.Value, Span)
	for x := range n {
		column := make([]emit.Value, n)
		for y := range column {
			column[y] = l.Load(from(y*n + x))
		}
		column = transform(column)
		rows = rows[:len(column)]
		for y, v := range column {
			rows[y] = append(rows[y], v)
		}
	}
	for y, row := range rows {
		for x, v := range transform(row) {
			l.Store(to(y*len(rows)+x), v, expr.Float)
		}
	}
	l.Flush()
}

// InputArgs says which channels of one patch of the source to transform.
type InputArgs struct {
	Pixels        [Points]uintptr
	First         int // bytes from each pixel
	Vectors, Rest int // Rest is 1 to take the channels that fill no vector
	To            uintptr
}

// NewInputTransform returns code that writes [Points][depth]float32, for a source with some channels.
func NewInputTransform(isa vec.ISA, t tensor.DType, channels, depth int) (Function[InputArgs], error) {
	lanes := isa.Lanes()
	return newFunction[InputArgs](isa, appendKey([]byte("inputs"), int(t), channels%lanes, depth), func(b vec.Builder) {
		const to, pixel = prefetched, firstPointer
		var args InputArgs
		l := linear{emit.NewBlock(b)}
		transform := func(n int) {
			l.square(l.ofInputs, Span, func(i int) emit.Access {
				return emit.Access{
					At: vec.At(pixel, 0).Indexed(index, tensor.U8), Stride: 1, Lanes: n, Type: t,
					Indirect: true, Pointer: field(unsafe.Offsetof(args.Pixels)).Plus(8 * i),
				}
			}, func(i int) emit.Access { return floats(vec.At(to, 4*i*depth), lanes) })
			b.Scalar(vec.Plus, index, vec.Imm(t.Bytes(lanes)))
			b.Scalar(vec.Plus, to, vec.Imm(4*lanes))
		}
		b.Scalar(vec.Set, index, field(unsafe.Offsetof(args.First)))
		b.Scalar(vec.Set, to, field(unsafe.Offsetof(args.To)))
		repeat(b, field(unsafe.Offsetof(args.Vectors)), func() { transform(lanes) })
		if channels%lanes != 0 {
			repeat(b, field(unsafe.Offsetof(args.Rest)), func() { transform(channels % lanes) })
		}
	})
}

// WeightsArgs says which vectors of packed weights to transform. Those of a tap are adjacent.
type WeightsArgs struct {
	Taps    [Taps * Taps]uintptr
	Vectors int
	To      uintptr
}

// NewWeightsTransform returns code that writes the vectors of each point, some bytes after those of the last.
func NewWeightsTransform(isa vec.ISA, t tensor.DType, stride int) (Function[WeightsArgs], error) {
	return newFunction[WeightsArgs](isa, appendKey([]byte("weights"), int(t), stride), func(b vec.Builder) {
		const to = prefetched
		var args WeightsArgs
		l, lanes := linear{emit.NewBlock(b)}, isa.Lanes()
		for i := range args.Taps {
			b.Scalar(vec.Set, firstPointer+vec.R(i), field(unsafe.Offsetof(args.Taps)).Plus(8*i))
		}
		b.Scalar(vec.Set, index, vec.Imm(0))
		b.Scalar(vec.Set, to, field(unsafe.Offsetof(args.To)))
		repeat(b, field(unsafe.Offsetof(args.Vectors)), func() {
			l.square(l.ofWeights, Taps, func(i int) emit.Access {
				return emit.Access{At: vec.At(firstPointer+vec.R(i), 0).Indexed(index, tensor.U8), Stride: 1, Lanes: lanes, Type: t}
			}, func(i int) emit.Access { return floats(vec.At(to, i*stride), lanes) })
			b.Scalar(vec.Plus, index, vec.Imm(t.Bytes(lanes)))
			b.Scalar(vec.Plus, to, vec.Imm(4*lanes))
		})
	})
}

// OutputArgs says where one patch of results goes. The rows of the epilogue's operands are the pixels of a line.
// A call uses up Lines and Out.
type OutputArgs struct {
	From          uintptr // [Points][width]float32
	Vectors       int     // of products to transform, or 0 if From has the results instead, as [Patch*Patch][width]float32
	Lines, Pixels int     // of the patch that lie inside the result
	Out           [MaxOutputs]uintptr
	LineStride    [MaxOutputs]int
}

// NewOutputTransform returns code that finishes some columns of a panel.
func NewOutputTransform(isa vec.ISA, e *Epilogue, columns, width int) (Function[OutputArgs], error) {
	return newFunction[OutputArgs](isa, append(appendKey([]byte("outputs"), columns, width), e.key...), func(b vec.Builder) {
		var args OutputArgs
		l, lanes := linear{emit.NewBlock(b)}, isa.Lanes()
		pixelBytes := 4 * width
		// The results replace the first products.
		b.Scalar(vec.Set, index, field(unsafe.Offsetof(args.From)))
		repeat(b, field(unsafe.Offsetof(args.Vectors)), func() {
			at := func(i int) emit.Access { return floats(vec.At(index, i*pixelBytes), lanes) }
			l.square(l.ofProducts, Span, at, at)
			b.Scalar(vec.Plus, index, vec.Imm(4*lanes))
		})
		pointers, out := b.Reserve(8*MaxOutputs), field(unsafe.Offsetof(args.Out))
		b.Loop(field(unsafe.Offsetof(args.Lines)), func() {
			for i := range e.Operands {
				assign(b, pointers.Plus(8*i), out.Plus(8*i))
				increase(b, out.Plus(8*i), field(unsafe.Offsetof(args.LineStride)).Plus(8*i))
			}
			b.Scalar(vec.Set, index, field(unsafe.Offsetof(args.From)))
			b.AddTo(field(unsafe.Offsetof(args.From)), vec.Imm(Patch*pixelBytes))
			place := e.place(b, prefetched, pointers, columns)
			repeat(b, field(unsafe.Offsetof(args.Pixels)), func() {
				place.apply(b, l.Block, 1, func(vector int) emit.Value { return l.Load(floats(vec.At(index, 4*lanes*vector), lanes)) })
				place.nextRow(b)
				b.Scalar(vec.Plus, index, vec.Imm(pixelBytes))
			})
		})
	})
}
