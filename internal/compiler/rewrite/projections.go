package rewrite

import (
	"slices"

	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/internal/compiler/ir"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// mergeProjections makes one product of those that share their left operand, such as a transformer's queries, keys
// and values. It leaves those alone that a map follows, since they would lose their epilogue.
func mergeProjections(g *ir.Graph, maxBuffer int) *ir.Graph {
	type family struct {
		src             *ir.Value
		weights, result tensor.DType
		math            op.FPMath
	}
	nodes := g.Nodes()
	users, members, familyOf := g.Users(nodes), map[family][]*ir.Node{}, map[*ir.Node]family{}
	for _, n := range nodes {
		product, isMatMul := plain[op.MatMul](n.Out[0])
		if _, ok := channelAxis(n.Out[0]); ok && isMatMul && n.Stage != ir.Once && !slices.ContainsFunc(users[n.Out[0]], isMap) {
			f := family{n.Arg(op.Src), n.Arg(op.Weights).DType, n.Out[0].DType, product.FPMath}
			members[f], familyOf[n] = append(members[f], n), f
		}
	}
	parts := map[*ir.Node]*ir.Value{}
	return g.Transform(nodes, func(old, n *ir.Node) []*ir.Value {
		if all := members[familyOf[old]]; len(all) > 1 && all[0] == old && fitTogether(all, maxBuffer) {
			r := &rewriter{name: n.Name}
			for i, part := range r.multiplyTogether(n, all) {
				parts[all[i]] = part
			}
		}
		if parts[old] == nil {
			return nil
		}
		return []*ir.Value{parts[old]}
	})
}

// fitTogether reports whether one buffer holds the weights of some projections, and one their results, as far as the
// dims are known. It leaves room for the padding of packed weights.
func fitTogether(all []*ir.Node, maxBuffer int) bool {
	leastBytes := func(v *ir.Value) float64 {
		bytes := float64(v.DType.Bits()) / 8
		for _, d := range v.Dims {
			if n, ok := d.Const(); ok {
				bytes *= float64(n)
			}
		}
		return bytes
	}
	var weights, results float64
	for _, n := range all {
		weights, results = weights+leastBytes(n.Arg(op.Weights)), results+leastBytes(n.Out[0])
	}
	return maxBuffer == 0 || max(2*weights, results) <= float64(maxBuffer)
}

func isMap(n *ir.Node) bool {
	if n == nil {
		return false
	}
	_, ok := n.Op.(ir.Map)
	return ok
}

// multiplyTogether returns the results of projections as slices of one, which has the left operand of first.
func (r *rewriter) multiplyTogether(first *ir.Node, all []*ir.Node) []*ir.Value {
	var weights, biases []*ir.Value
	for _, n := range all {
		bias := n.Arg(op.Bias)
		if bias == nil {
			bias = r.scalar(tensor.F32, 0)
		}
		weights = append(weights, n.Arg(op.Weights))
		biases = append(biases, r.expand(r.convert(bias, tensor.F32), n.Out[0].Last()))
	}
	matrix, err := ir.NewConcat(1, weights...)
	if err != nil || len(matrix.Checks) > 0 {
		return nil
	}
	in, out := args{op.Src: first.Arg(op.Src), op.Weights: r.named(matrix)}, first.Out[0]
	if slices.ContainsFunc(all, func(n *ir.Node) bool { return n.Arg(op.Bias) != nil }) {
		row := ir.New(ir.Concat{}, biases, ir.Type{DType: tensor.F32, Dims: matrix.Out[0].Dims[1:]})
		in[op.Bias] = r.named(row)
	}
	whole := r.primitive(first.Op.(ir.Primitive), in, ir.Type{DType: out.DType, Dims: withLast(out.Dims, matrix.Out[0].Last())})
	var parts []*ir.Value
	for start, i := dim.Of(0), 0; whole != nil && i < len(all); i++ {
		dims := all[i].Out[0].Dims
		parts = append(parts, r.view(ir.Slice{Axis: len(dims) - 1, Start: start, Step: 1}, whole, dims))
		start = start.Add(dims[len(dims)-1])
	}
	return parts
}
