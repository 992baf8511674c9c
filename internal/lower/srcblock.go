package lower

import (
	"slices"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/internal/kernel/funcs"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// blockMatMul writes a product with a SrcBlock as two kernels: one quantizes Src, and a contraction sums over the blocks
// and along each.
func (b *builder) blockMatMul(o op.MatMul) {
	last, size := o.Weights.Rank()-1, o.SrcBlock
	src, srcScales := b.quantizeBlocks(b.input(op.Src), size)
	use := roles{batch: ints.Range(0, last-1), n: last, k: []int{last - 1}, block: size}
	panels := b.target.Packing(use.weights(o.Weights, src.Type, o.FPMath))
	scales, zeroPoints := b.perBlock(op.Weights.Scales(), size, panels), b.perBlock(op.Weights.ZeroPoints(), size, panels)
	weights := b.weights(op.Weights, use, quantized{array: src}, o.FPMath).array
	if size%longestPeriod(weights.View, last-1) != 0 {
		weights = b.plain(weights)
	}

	n := b.contraction(o.FPMath)
	n.BlockSums = true
	at, block, k := n.over(o.Dst.Dims()), n.folded(o.Src.Dim(-1)/size), n.folded(size)
	batch, row, column := at[:len(at)-2], at[len(at)-2], at[len(at)-1]
	load := func(a array, i, j index) expr.Value { return n.load(a, join([]index{i, j}, batch...)...) }
	x := multiply(load(src, row, k.plus(block.times(size))), load(srcScales, row, block))
	// The stride of a packed dim leads to the next word.
	w := load(weights, k.plus(block.times(size/longestPeriod(weights.View, last-1))), column)
	if !zeroPoints.absent() {
		var zero expr.Value
		w, zero = funcs.Promote(w, load(zeroPoints, block, column))
		w = w.Sub(zero)
	}
	w = multiply(w, funcs.Real(load(scales, block, column)))
	n.finish(o.Post, n.biased(n.sum(multiply(x, w)), at...), at...)
}

// quantizeBlocks returns floats as s8, with a scale for each block along the last dim.
func (b *builder) quantizeBlocks(src array, size int) (integers, scales array) {
	const most, tiny, boost = 127, 0x1p-100, 0x1p64
	last := len(src.dims) - 1
	integers = b.temp(tensor.Dense(tensor.S8, src.dims...))
	scales = b.temp(tensor.Dense(tensor.F32, append(slices.Clone(src.dims[:last]), src.dims[last]/size)...))
	n := b.nest()
	block := n.over(scales.dims)
	at := append(slices.Clone(block[:last]), block[last].times(size).plus(n.folded(size)))
	x := n.load(b.plain(src), at...)
	greatest := n.Fold(expr.OpMax, x.Abs())
	// A power of two keeps the inverse of a tiny block finite. Zeros, infinities and NaNs give NaN, which is stored as 0.
	lift := greatest.Less(x.Const(tiny)).Select(x.Const(boost), x.Const(1))
	n.store(integers, x.Mul(lift).Mul(x.Const(most).Div(greatest.Mul(lift))), at...)
	n.store(scales, greatest.Div(x.Const(most)), block...)
	n.emit()
	return integers, scales
}

// perBlock returns the weights' scales or zero points, with a row for each block. If their layout is free and the engine
// asks for it, they lie in panels as the weights do.
func (b *builder) perBlock(arg op.Arg, size int, p kernel.Packing) array {
	d, weights := b.descs[arg], b.descs[op.Weights]
	if !b.has(arg) {
		return array{}
	}
	n, k, blocks := weights.Rank()-1, weights.Rank()-2, weights.Dim(-2)/size
	if p.ScalesToo && d.Rank() > 0 && d.Len() > 0 && d.Dim(n) == weights.Dim(n) && (d.Dim(k) == blocks || d.Dim(k) == 1) {
		panels := tensor.Blocked(d.DType(), d.Dims(), append(ints.Range(0, k), n, k), tensor.Block{Axis: n, Size: p.NBlock})
		b.settle(arg, panels)
		b.packed[b.buffers[arg]] = panels.Equal(b.descs[arg])
	}
	a := b.groups(op.Weights, arg)
	if len(a.dims) == 0 || a.dims[k] == 1 {
		return a
	}
	if d.Dim(k) < weights.Dim(k) { // the groups count elements, and are now to count blocks
		last := slices.IndexFunc(a.Blocks, func(b kernel.Block) bool { return b.Axis == k && b.Stride == 0 })
		if a.Blocks[last].Size /= size; a.Blocks[last].Size == 1 {
			a.Blocks = slices.Delete(a.Blocks, last, last+1)
		}
	}
	a.dims[k] = blocks
	return a
}
