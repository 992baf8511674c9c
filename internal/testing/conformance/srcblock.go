package conformance

import (
	"fmt"
	"math"

	"github.com/godnn/godnn/internal/reference/oracle"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// blockProducts returns products whose source is quantized in blocks.
func blockProducts() []Case {
	var c collection
	scale, zero := op.Weights.Scales(), op.Weights.ZeroPoints()
	product := func(t tensor.DType, rows, blocks, size, columns int) op.MatMul {
		return op.MatMul{
			Src: dense(f32, rows, blocks*size), Weights: free(t, blocks*size, columns), SrcBlock: size,
			Quant: op.Quant{scale: free(f32, blocks, columns)},
		}
	}
	add := func(name string, m op.MatMul, change func(m *op.MatMul)) {
		change(&m)
		c.add("src blocks/"+name, m)
	}
	for _, t := range []tensor.DType{u4, s4, u8, s8} {
		add(fmt.Sprint(t), product(t, 7, 3, 32, 37), func(m *op.MatMul) { m.Quant[zero] = free(t, 3, 37) })
		add(fmt.Sprint(t, " with one zero point"), product(t, 1, 2, 64, 40), func(m *op.MatMul) { m.Quant[zero] = dense(t) })
		c.addCase(Case{Name: fmt.Sprint("src blocks/edge values ", t), Op: product(t, 8, 2, 32, 19), Edit: plantEdgeBlocks})
		c.addCase(Case{Name: fmt.Sprint("src blocks/subnormals ", t), Op: product(t, 2, 2, 16, 19),
			Inputs: map[op.Arg][]float64{op.Src: {0x7fp-140, 0x3p-140, -0x11p-140, 0x1p-149, 0}, scale: {0x1p100}}})
	}
	for _, size := range []int{1, 5, 12, 16, 24} {
		add(fmt.Sprint("of ", size), product(u4, 3, 4, size, 21), func(*op.MatMul) {})
		add(fmt.Sprint("of ", size, " bytes"), product(s8, 3, 4, size, 21), func(*op.MatMul) {})
	}
	add("one block", product(s8, 20, 1, 200, 33), func(m *op.MatMul) { m.Dst = tagged(f32, "ba", 20, 33) })
	add("one column", product(u4, 3, 2, 32, 1), func(*op.MatMul) {})
	add("no depth", product(u4, 3, 0, 32, 5), func(m *op.MatMul) { m.Quant[scale] = dense(f32) })
	add("long", product(u4, 2, 700, 32, 17), func(*op.MatMul) {})
	add("plain layouts", product(u4, 5, 2, 32, 18), func(m *op.MatMul) {
		m.Src, m.Weights, m.Quant[scale] = tagged(f32, "ba", 5, 64), tagged(u4, "ba", 64, 18), tagged(f32, "ba", 2, 18)
	})
	add("plain scales", product(u4, 5, 2, 32, 18), func(m *op.MatMul) {
		m.Quant[scale], m.Quant[zero] = dense(f16, 2, 18), dense(f32, 2, 18)
	})
	add("longer groups", product(u4, 5, 8, 16, 18), func(m *op.MatMul) {
		m.Quant[scale], m.Quant[zero] = free(f32, 2, 18), free(u8, 4, 6)
	})
	add("a scale for each column", product(s8, 5, 3, 32, 18), func(m *op.MatMul) { m.Quant[scale] = free(f32, 1, 18) })
	add("batches and a post", product(u4, 5, 2, 32, 40), func(m *op.MatMul) {
		m.Src, m.Weights, m.Quant[scale] = dense(bf16, 3, 1, 5, 64), free(u4, 2, 64, 40), free(f16, 2, 2, 40)
		m.Bias, m.Post = dense(f32, 40), op.Post{op.GELU(), op.Add().With(dense(f32, 5, 40)), op.Accumulate(1)}
	})
	add("wide operands", product(u4, 3, 2, 32, 20), func(m *op.MatMul) { m.Post = op.Post{op.Add().With(dense(f64, 20))} })
	add("columns far apart", product(u4, 2, 2, 32, 40), func(m *op.MatMul) {
		m.Dst, m.Quant[zero] = tensor.Strided(f32, ints(2, 40), ints(1, 1024)), dense(s4)
	})
	add("wide scales", product(u4, 3, 2, 32, 20), func(m *op.MatMul) { m.Quant[scale] = dense(f64, 2, 20) })
	add("odd rows of zero points", product(u4, 3, 2, 32, 21), func(m *op.MatMul) { m.Quant[zero] = dense(u4, 2, 21) })
	add("transposed f16", product(u4, 5, 2, 32, 18), func(m *op.MatMul) { m.Src = tagged(f16, "ba", 5, 64) })
	add("one row for all", product(s4, 5, 2, 32, 18), func(m *op.MatMul) {
		m.Src, m.Quant[scale] = tensor.Strided(f32, ints(5, 64), ints(0, 1)), dense(f32)
	})
	add("quantized result", product(u4, 4, 2, 32, 40), func(m *op.MatMul) {
		m.Dst, m.Quant[op.Dst.Scales()] = dense(s8, 4, 40), dense(f32, 2, 4)
	})
	for _, t := range []tensor.DType{u4, u8, f32} {
		panels := tensor.Blocked(t, ints(70, 20), ints(0, 1), tensor.Block{Axis: 0, Size: 16}, tensor.Block{Axis: 1, Size: 8})
		c.add(fmt.Sprint("src blocks/from panels of ", t), op.Gather{Src: panels, Indices: dense(s64, 3, 11)})
	}
	c.add("src blocks/from packed weights", op.Gather{Indices: dense(s32, 5),
		Src: tensor.Blocked(s4, ints(24, 40), ints(1, 0), tensor.Block{Axis: 1, Size: 16}, tensor.Block{Axis: 0, Size: 8}), Axis: 1})
	// The scales are 1 and 1/2. The ties 0.5, 1.5 and 2.5 go to 0, 2 and 2.
	ties := map[op.Arg][]float64{op.Src: {127, 0.5, 1.5, 2.5, 63.5, 0.25, 0.75, 1.25}, op.Weights: {1}, scale: {1}}
	c.addCase(Case{Name: "src blocks/ties", Op: product(s8, 1, 2, 4, 2), Inputs: ties, Want: []float64{131 + 131.0/2}})
	return c
}

// plantEdgeBlocks gives each of the first rows one special value, or a block of zeros.
func plantEdgeBlocks(inputs map[op.Arg]oracle.Array) {
	src := inputs[op.Src]
	row := func(i int) []float64 { return src.Data[i*src.Dims[1]:][:src.Dims[1]] }
	row(0)[0], row(1)[40], row(2)[31], row(3)[63] = math.NaN(), math.Inf(1), math.Inf(-1), math.NaN()
	clear(row(3)[32:63])
	clear(row(4)[:32])
	clear(row(5))
}
