package lower

import (
	"slices"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/op"
)

// contraction returns a nest that may multiply in a lower precision.
func (b *builder) contraction(precision op.FPMath) *nest {
	n := b.nest()
	n.Math = kernel.Math(precision)
	return n
}

// source returns the first factor of a contraction that sums along one of its dims.
func (b *builder) source(arg op.Arg, depth int) quantized {
	q := b.quantized(arg)
	q.depth = depth
	return q
}

// biased adds the bias, if there is one.
func (n *nest) biased(v expr.Value, at ...index) expr.Value {
	if !n.b.has(op.Bias) {
		return v
	}
	return add(v, n.load(n.b.input(op.Bias), at...))
}

func (b *builder) matMul(o op.MatMul) {
	if o.SrcBlock > 0 {
		b.blockMatMul(o)
		return
	}
	last := o.Weights.Rank() - 1
	src := b.source(op.Src, o.Src.Rank()-1)
	weights := b.weights(op.Weights, roles{batch: ints.Range(0, last-1), n: last, k: []int{last - 1}}, src, o.FPMath)

	n := b.contraction(o.FPMath)
	at, k := n.over(o.Dst.Dims()), n.folded(o.Src.Dim(-1))
	batch, row, column := at[:len(at)-2], at[len(at)-2], at[len(at)-1]
	total := n.product(factor{src, join([]index{row, k}, batch...)}, factor{weights, join([]index{k, column}, batch...)})
	n.finish(o.Post, n.biased(total, at...), at...)
}

// depthOrder returns the dims that an inner product sums, as they nest in its source.
func (b *builder) depthOrder() []int {
	return slices.DeleteFunc(b.image(op.Src).Order(), func(dim int) bool { return dim == 0 })
}

func (b *builder) innerProduct(o op.InnerProduct) {
	depth := b.depthOrder()
	src := b.source(op.Src, depth[len(depth)-1])
	weights := b.weights(op.Weights, roles{n: 0, k: depth}, src, o.FPMath)

	n := b.contraction(o.FPMath)
	at, channel := n.over(o.Src.Dims(), depth...), n.kept(o.Weights.Dim(0))
	total := n.product(factor{src, at}, factor{weights, join(at[1:], channel)})
	n.finish(o.Post, n.biased(total, channel), at[0], channel)
}
