package rewrite

import (
	"fmt"
	"slices"

	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/internal/compiler/ir"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// part is what is needed of a value: of each of the sequences that lie end to end along an axis, the last position.
// There are several where a reshape has merged the batch into the axis. The zero part is the whole value.
type part struct {
	axis              int
	sequences, length dim.Dim
}

var all part

// LastPositions returns a graph in which some outputs, given by number, have only the last index along an axis, and
// so has each value that serves only to compute those. It adds to the signature that those axes are not empty.
func LastPositions(g *ir.Graph, s *ir.Signature, axes map[int]int) (*ir.Graph, *ir.Signature) {
	nodes, needed := g.Nodes(), map[*ir.Value]part{}
	need := func(v *ir.Value, p part) {
		if earlier, ok := needed[v]; ok && earlier != p {
			p = all
		}
		needed[v] = p
	}
	ofOutputs := make([]part, len(g.Outputs))
	for i, out := range g.Outputs {
		if axis, ok := axes[i]; ok {
			ofOutputs[i] = lastAlong(out.Value, axis)
			s = s.Requiring(fmt.Sprintf("output %q has no last position", out.Name), one, out.Value.Dims[axis])
		}
		need(out.Value, ofOutputs[i])
	}
	ofInputs := map[*ir.Node][]part{}
	for _, n := range slices.Backward(nodes) {
		parts, ok := inputParts(n, needed[n.Out[0]])
		if ok {
			ofInputs[n] = parts
		} else {
			parts = make([]part, len(n.In))
		}
		for i, v := range n.In {
			need(v, parts[i])
		}
	}
	r, shortened := new(rewriter), map[*ir.Value]*ir.Value{}
	get := func(v *ir.Value, p part) *ir.Value {
		if short, ok := shortened[v]; ok {
			return short
		}
		return r.take(v, p)
	}
	for _, n := range nodes {
		if parts, ok := ofInputs[n]; ok {
			r.name = n.Name
			in, out := make([]*ir.Value, len(n.In)), n.Out[0]
			for i, v := range n.In {
				in[i] = get(v, parts[i])
			}
			short := ir.New(n.Op, in, ir.Type{DType: out.DType, Dims: needed[out].dims(out)})
			shortened[out] = r.named(r.placeLastQuery(short, needed[out].length))
		}
	}
	outputs := slices.Clone(g.Outputs)
	for i, out := range outputs {
		r.name = out.Name
		outputs[i].Value = get(out.Value, ofOutputs[i])
	}
	return &ir.Graph{Inputs: g.Inputs, Outputs: outputs}, s
}

func lastAlong(v *ir.Value, axis int) part {
	if v.Dims[axis] == one {
		return all
	}
	return part{axis, one, v.Dims[axis]}
}

func (p part) dims(v *ir.Value) []dim.Dim { return withDim(v.Dims, p.axis, p.sequences) }

// reshaped finds the sequences among other dims of the same elements.
func (p part) reshaped(from, to []dim.Dim) (_ part, ok bool) {
	if p.axis, ok = axisBefore(to, dim.Product(from[p.axis+1:]...)); !ok {
		return all, false
	}
	p.sequences = to[p.axis].Div(p.length)
	return p, p.sequences.Mul(p.length) == to[p.axis]
}

// inputParts returns what a node needs of its inputs to compute a part of its result, if it can compute that alone.
func inputParts(n *ir.Node, p part) (parts []part, ok bool) {
	if p == all {
		return nil, false
	}
	out := n.Out[0]
	if n.Op == (ir.Reshape{}) {
		before, ok := p.reshaped(out.Dims, n.In[0].Dims)
		return []part{before}, ok
	}
	axes, ok := inputAxes(withoutCausality(n, p), p.axis)
	if !ok {
		return nil, false
	}
	parts = make([]part, len(axes))
	for i, axis := range axes {
		switch v := n.In[i]; {
		case axis == noAxis:
		case v == n.Arg(op.Weights) && v.IsConstant():
			return nil, false // they are packed, and have no views
		case v.Dims[axis] == out.Dims[p.axis]:
			parts[i] = part{axis, p.sequences, p.length}
		case p.sequences == one:
			parts[i] = lastAlong(v, axis) // which is also right if it broadcasts
		default:
			return nil, false
		}
	}
	return parts, true
}

// withoutCausality lets a part pass through an attention, whose last query [rewriter.placeLastQuery] keeps in its place.
func withoutCausality(n *ir.Node, needed part) *ir.Node {
	p, _ := n.Op.(ir.Primitive)
	o, ok := p.Op.(op.Attention)
	// Starts are clamped to the number of keys, which shows in a query that does not see all before it.
	if !ok || needed.sequences != one || countsFromFirstQuery(n) && (o.Window > 0 || o.Lookahead < 0) {
		return n
	}
	o.Causal = op.NotCausal
	p.Op = o
	return n.With(p, n.In...)
}

func countsFromFirstQuery(n *ir.Node) bool {
	p, _ := n.Op.(ir.Primitive)
	o, _ := p.Op.(op.Attention)
	return o.Causal == op.CausalTopLeft || n.Arg(op.Starts) != nil
}

// placeLastQuery tells an attention that has lost its earlier queries where the one that is left stands among the keys.
func (r *rewriter) placeLastQuery(n *ir.Node, queries dim.Dim) *ir.Node {
	if !countsFromFirstQuery(n) {
		return n
	}
	start := r.size(queries.Sub(one))
	if first := n.Arg(op.Starts); first != nil {
		start = r.compute("add", tensor.S64, func(x ...expr.Value) expr.Value {
			return x[0].Add(x[1].Convert(expr.Long).Clamp(0, 1<<62))
		}, start, first)
	}
	return withArg(n, op.Starts, start)
}

// take returns a view of a part of a value.
func (r *rewriter) take(v *ir.Value, p part) *ir.Value {
	if p == all {
		return v
	}
	last := ir.Slice{Axis: p.axis, Start: p.length.Sub(one), Step: 1}
	if p.sequences == one {
		return r.view(last, v, p.dims(v))
	}
	split := r.reshape(v, dim.Product(v.Dims[:p.axis]...).Mul(p.sequences), p.length, dim.Product(v.Dims[p.axis+1:]...))
	last.Axis = 1
	return r.reshape(r.view(last, split, withDim(split.Dims, 1, one)), p.dims(v)...)
}
