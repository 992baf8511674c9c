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
	nodes := g.Nodes()
	users, members, familyOf := g.Users(nodes), map[family][]*ir.Node{}, map[*ir.Node]family{}
	for _, n := range nodes {
		if f, ok := newFamily(n); ok && !slices.ContainsFunc(users[n.Out[0]], isMap) {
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

// family is what projections must have in common to be merged.
type family struct {
	src    *ir.Value
	result tensor.DType
	math   op.FPMath
	block  int
	// Each of ofWeights is absent, or a scalar that all share, or has a column for each of the result's.
	operands [3]struct {
		scalar *ir.Value
		dtype  tensor.DType
		rows   dim.Dim
	}
}

// newFamily reports false unless a node is a projection of floats by constants.
func newFamily(n *ir.Node) (family, bool) {
	out := n.Out[0]
	if !isProjection(out) || n.Stage == ir.Once || !isFloat(out) || n.Arg(op.Bias) != nil && !n.Arg(op.Bias).IsConstant() ||
		!isFloat(n.Arg(op.Weights)) && n.Arg(op.Weights.Scales()) == nil {
		return family{}, false
	}
	product := n.Op.(ir.Primitive).Op.(op.MatMul)
	f := family{src: n.Arg(op.Src), result: out.DType, math: product.FPMath, block: product.SrcBlock}
	for i, arg := range ofWeights {
		switch v := n.Arg(arg); {
		case v == nil:
		case !v.IsConstant() || v.Rank() > 0 && v.Last() != out.Last():
			return family{}, false
		case v.Rank() == 0:
			f.operands[i].scalar = v
		default:
			f.operands[i].dtype, f.operands[i].rows = v.DType, v.Dims[0]
		}
	}
	return f, true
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
	var biases []*ir.Value
	for _, n := range all {
		bias := n.Arg(op.Bias)
		if bias == nil {
			bias = r.scalar(tensor.F32, 0)
		}
		biases = append(biases, r.expand(r.convert(bias, tensor.F32), n.Out[0].Last()))
	}
	in, out := args{op.Src: first.Arg(op.Src)}, first.Out[0]
	for _, arg := range ofWeights {
		if in[arg] = all[0].Arg(arg); in[arg] != nil && in[arg].Rank() > 0 {
			if in[arg] = r.joinColumns(all, arg); in[arg] == nil {
				return nil
			}
		}
	}
	matrix := in[op.Weights]
	if slices.ContainsFunc(all, func(n *ir.Node) bool { return n.Arg(op.Bias) != nil }) {
		row := ir.New(ir.Concat{}, biases, ir.Type{DType: tensor.F32, Dims: matrix.Dims[1:]})
		in[op.Bias] = r.named(row)
	}
	whole := r.primitive(first.Op.(ir.Primitive), in, ir.Type{DType: out.DType, Dims: withLast(out.Dims, matrix.Last())})
	var parts []*ir.Value
	for start, i := dim.Of(0), 0; whole != nil && i < len(all); i++ {
		dims := all[i].Out[0].Dims
		parts = append(parts, r.view(ir.Slice{Axis: len(dims) - 1, Start: start, Step: 1}, whole, dims))
		start = start.Add(dims[len(dims)-1])
	}
	return parts
}

// joinColumns puts an operand of some projections side by side, or returns nil. Narrow integers come column by column,
// and are joined that way, in whole bytes.
func (r *rewriter) joinColumns(all []*ir.Node, arg op.Arg) *ir.Value {
	turn, axis := func(v *ir.Value) *ir.Value { return v }, 1
	if all[0].Arg(arg).DType.Bits() < 8 {
		turn, axis = r.swapLast, 0
	}
	var parts []*ir.Value
	for _, n := range all {
		parts = append(parts, turn(n.Arg(arg)))
	}
	joined, err := ir.NewConcat(axis, parts...)
	if err != nil || len(joined.Checks) > 0 {
		return nil
	}
	return turn(r.named(joined))
}
