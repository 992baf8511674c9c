package tile

import (
	"unsafe"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/cpu/emit"
	"github.com/godnn/godnn/internal/cpu/sched"
	"github.com/godnn/godnn/internal/cpu/vec"
	"github.com/godnn/godnn/tensor"
)

// ScoreSpec describes a [Scorer]. The columns of its operands are adjacent.
type ScoreSpec struct {
	ISA           vec.ISA
	Rows, Depth   int // of the queries
	Queries, Keys Operand
	Stride        int // elements between the rows of the dot products
	// Values are only prefetched: so many columns of a row for each key.
	Values     Operand
	ValueDepth int
	// Epilogue runs on the dot products, and may replace them.
	Epilogue *Epilogue
}

// Scorer multiplies a few queries by any number of keys, which it reads where they lie, and no further. The lanes run
// along the depth, so each pair of a query and a key has a vector of sums, which is folded at the end:
//
//	           key 0   key 1   key 2   key 3
//	query 0  | sums  | sums  | sums  | sums  |  fold >  | 4 dot products |
//	query 1  | sums  | sums  | sums  | sums  |  fold >  | 4 dot products |
//
// A dot product is summed in the same order wherever its key falls.
type Scorer struct {
	Function[ScoreArgs]
	lanes, width int
}

// ScoreArgs is the argument block of a [Scorer]. A call changes Out.
type ScoreArgs struct {
	Queries, Keys, Values, Products uintptr

	tiles, afterTiles, vectors, afterVectors int

	Out [MaxOutputs]uintptr // for the operands of the epilogue
}

// NewScorer returns the scorer for a description.
func NewScorer(s ScoreSpec) (Scorer, error) {
	key := appendKey([]byte("scores"), s.Rows, s.Depth, s.Stride, s.ValueDepth)
	key = append(appendOperands(key, []Operand{s.Queries, s.Keys, s.Values}), s.Epilogue.key...)
	f, err := newFunction[ScoreArgs](s.ISA, key, s.generate)
	return Scorer{f, s.ISA.Lanes(), s.width()}, err
}

// Run scores some keys.
func (s Scorer) Run(a *ScoreArgs, keys int) {
	a.tiles, a.afterTiles, a.vectors, a.afterVectors = keys/s.width, keys%s.width, keys/s.lanes, keys%s.lanes
	s.Call(a)
}

// width returns the keys in a tile.
func (s ScoreSpec) width() int { return max(s.ISA.Lanes()/2, 4) }

// The scalar registers of a scorer.
const (
	scoreProducts, scoreValues = index, prefetched
	scoreQueries, scoreKeys    = firstPointer, firstPointer + 1
)

func (s ScoreSpec) generate(b vec.Builder) {
	var args ScoreArgs
	b.Scalar(vec.Set, scoreQueries, field(unsafe.Offsetof(args.Queries)))
	b.Scalar(vec.Set, scoreKeys, field(unsafe.Offsetof(args.Keys)))
	b.Scalar(vec.Set, scoreValues, field(unsafe.Offsetof(args.Values)))
	b.Scalar(vec.Set, scoreProducts, field(unsafe.Offsetof(args.Products)))
	repeat(b, field(unsafe.Offsetof(args.tiles)), func() { s.multiply(b, s.width()) })
	repeat(b, field(unsafe.Offsetof(args.afterTiles)), func() { s.multiply(b, 1) })

	k := emit.NewBlock(b)
	defer k.Release()
	b.Scalar(vec.Set, scoreProducts, field(unsafe.Offsetof(args.Products)))
	p := s.Epilogue.place(b, firstPointer, field(unsafe.Offsetof(args.Out)), 0)
	finish := func(keys int) {
		p.columns = keys
		p.apply(b, k, s.Rows, func(row int) emit.Value { return k.Load(floats(vec.At(scoreProducts, 4*row*s.Stride), keys)) })
		p.advance(b, 0, keys)
		b.Scalar(vec.Plus, scoreProducts, vec.Imm(4*keys))
	}
	repeat(b, field(unsafe.Offsetof(args.vectors)), func() { finish(s.ISA.Lanes()) })
	repeat(b, field(unsafe.Offsetof(args.afterVectors)), func() { finish(1) })
}

// multiply emits the dot products of all queries with the next keys. The registers hold: | sums | queries | a key |
func (s ScoreSpec) multiply(b vec.Builder, keys int) {
	lanes := s.ISA.Lanes()
	tiles := ints.CeilDiv(s.Rows, (s.ISA.Vectors()-vec.Scratch-1)/(keys+1))
	steps := ints.CeilDiv(s.Depth, lanes)
	for t := range tiles {
		first, end := sched.Split(s.Rows, tiles, t)
		rows := end - first
		query, key := vec.V(rows*keys), vec.V(rows*keys+rows)
		for step := range steps {
			column, n := step*lanes, min(lanes, s.Depth-step*lanes)
			s.prefetch(b, keys, tiles*steps, t*steps+step)
			for row := range rows {
				b.Load(query+vec.V(row), s.Queries.Type, vec.At(scoreQueries, s.Queries.Bytes((first+row)*s.Queries.Row+column)), n)
			}
			for j := range keys {
				b.Load(key, s.Keys.Type, vec.At(scoreKeys, s.Keys.Bytes(j*s.Keys.Row+column)), n)
				for row := range rows {
					sum := vec.V(row*keys + j)
					if step == 0 {
						b.Binary(vec.Mul, sum, key, query+vec.V(row))
					} else {
						b.MulAdd(sum, key, query+vec.V(row), sum)
					}
				}
			}
		}
		for row := range rows {
			sums := make([]vec.V, keys)
			for j := range sums {
				sums[j] = vec.V(row*keys + j)
			}
			b.FoldRows(vec.Add, sums)
			b.Store(vec.At(scoreProducts, 4*(first+row)*s.Stride), tensor.F32, sums[0], keys)
		}
	}
	b.Scalar(vec.Plus, scoreKeys, vec.Imm(s.Keys.Bytes(keys*s.Keys.Row)))
	b.Scalar(vec.Plus, scoreValues, vec.Imm(s.Values.Bytes(keys*s.Values.Row)))
	b.Scalar(vec.Plus, scoreProducts, vec.Imm(4*keys))
}

// prefetch asks for one of some even parts of what is needed next, so that memory is never idle: the values of some keys,
// and as many keys from further on.
func (s ScoreSpec) prefetch(b vec.Builder, keys, parts, part int) {
	const distance = 4096 // bytes
	ask := func(pointer vec.R, o Operand, firstRow, columns int, into vec.Locality) {
		lines := ints.CeilDiv(o.Bytes(columns), cacheLine)
		for i, end := sched.Split(keys*lines, parts, part); i < end; i++ {
			b.Prefetch(vec.At(pointer, o.Bytes((firstRow+i/lines)*o.Row)+i%lines*cacheLine), into)
		}
	}
	ask(scoreKeys, s.Keys, max(distance/s.Keys.Bytes(s.Depth), keys), s.Depth, vec.IntoL1)
	ask(scoreValues, s.Values, 0, s.ValueDepth, vec.IntoL2)
}
