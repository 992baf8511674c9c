package rewrite

import (
	"slices"

	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/compiler/ir"
	"github.com/godnn/godnn/op"
)

// dropIdleView drops a view, a padding or a concatenation that changes nothing.
func dropIdleView(_ *rewriter, n *ir.Node) *ir.Value {
	idle := false
	switch o := n.Op.(type) {
	case ir.Reshape, ir.Expand, ir.Pad:
		idle = true
	case ir.Concat:
		idle = len(n.In) == 1
	case ir.Transpose:
		idle = slices.IsSorted(o.Axes)
	case ir.Slice:
		idle = o.Step == 1
	}
	if idle && sameType(n.In[0], n.Out[0]) {
		return n.In[0]
	}
	return nil
}

// mergeViews makes one of two like views in a row.
func mergeViews(r *rewriter, n *ir.Node) *ir.Value {
	if !n.IsView() {
		return nil
	}
	inner := n.In[0].Node
	switch o := n.Op.(type) {
	case ir.Reshape, ir.Expand:
		if inner.IsView() && inner.Op.Kind() == o.Kind() {
			return r.view(o, inner.In[0], n.Out[0].Dims)
		}
	case ir.Transpose:
		if first, ok := inner.Op.(ir.Transpose); ok {
			return r.transpose(inner.In[0], ints.Pick(first.Axes, o.Axes))
		}
	}
	return nil
}

// groupAxes returns, for each of the coarse dims, the consecutive fine axes that it is the product of.
func groupAxes(fine, coarse []dim.Dim) (groups [][]int, ok bool) {
	next := 0
	for i, d := range coarse {
		var group []int
		for product := one; product != d || i == len(coarse)-1 && next < len(fine); next++ {
			if next == len(fine) {
				return nil, false
			}
			group, product = append(group, next), product.Mul(fine[next])
		}
		groups = append(groups, group)
	}
	return groups, next == len(fine)
}

// followReshape returns what broadcasts to the dims after a reshape as v does to those before it, or nil.
func (r *rewriter) followReshape(v *ir.Value, before, after []dim.Dim) *ir.Value {
	own, dims := ir.WithRank(v.Dims, len(before)), slices.Clone(after)
	if slices.Equal(own, before) {
		return r.reshape(v, after...)
	}
	// follow carries a run of axes over, along all of which v must either vary or repeat.
	follow := func(from, to []int) bool {
		repeats := dim.Product(ints.Pick(own, from)...) == one
		for _, axis := range to {
			if repeats {
				dims[axis] = one
			}
		}
		return repeats || slices.Equal(ints.Pick(own, from), ints.Pick(before, from))
	}
	groups, ok := groupAxes(after, before)
	for axis, group := range groups {
		ok = ok && follow([]int{axis}, group)
	}
	if groups == nil {
		groups, ok = groupAxes(before, after)
		for axis, group := range groups {
			ok = ok && follow(group, []int{axis})
		}
	}
	if !ok {
		return nil
	}
	return r.reshape(v, dims...)
}

// merges reports whether a reshape leaves fewer dims that are not 1.
func merges(reshape *ir.Node) bool {
	count := func(v *ir.Value) int {
		return len(slices.DeleteFunc(slices.Clone(v.Dims), func(d dim.Dim) bool { return d == one }))
	}
	return count(reshape.Out[0]) < count(reshape.In[0])
}

// mergeAxesLast moves a reshape that merges axes behind the transpose that follows it. With splitAxesFirst, this
// brings a chain of views to the form split, transpose, merge, in which only the last can force a copy.
func mergeAxesLast(r *rewriter, n *ir.Node) *ir.Value {
	t, ok := n.Op.(ir.Transpose)
	if !ok || n.In[0].Node.Op != (ir.Reshape{}) || !merges(n.In[0].Node) || !r.isPrivate(n.In[0]) {
		return nil
	}
	source := n.In[0].Node.In[0]
	groups, ok := groupAxes(source.Dims, n.In[0].Dims)
	if !ok {
		return nil
	}
	return r.reshape(r.transpose(source, slices.Concat(ints.Pick(groups, t.Axes)...)), n.Out[0].Dims...)
}

// splitAxesFirst moves a reshape that splits axes ahead of the transpose that it follows.
func splitAxesFirst(r *rewriter, n *ir.Node) *ir.Value {
	if n.Op != (ir.Reshape{}) {
		return nil
	}
	t, ok := n.In[0].Node.Op.(ir.Transpose)
	if !ok || merges(n) {
		return nil
	}
	groups, ok := groupAxes(n.Out[0].Dims, n.In[0].Dims)
	if !ok {
		return nil
	}
	before := slices.Concat(ints.Pick(groups, ir.Inverse(t.Axes))...)
	return r.transpose(r.reshape(n.In[0].Node.In[0], ints.Pick(n.Out[0].Dims, before)...), ir.Inverse(before))
}

// viewRowsFirst moves a view that only rearranges the rows of a product to its left operand. What follows the view
// can then be the product's epilogue.
func viewRowsFirst(r *rewriter, n *ir.Node) *ir.Value {
	if !n.IsView() || !isProjection(n.In[0]) || !r.isPrivate(n.In[0]) {
		return nil
	}
	product, out := n.In[0], n.Out[0]
	in := argsOf(product.Node)
	switch t, isTranspose := n.Op.(ir.Transpose); {
	case isTranspose && t.Axes[out.Rank()-1] == out.Rank()-1:
		in[op.Src] = r.transpose(in[op.Src], t.Axes)
	case n.Op == ir.Reshape{} && out.Rank() > product.Rank() && out.Last() == product.Last() && one.AtMost(out.Last()):
		in[op.Src] = r.reshape(in[op.Src], withLast(out.Dims, in[op.Src].Last())...)
	default:
		return nil
	}
	r.name = product.Node.Name
	return r.primitive(product.Node.Op.(ir.Primitive), in, out.Type)
}

// isProjection reports whether v is rows times one matrix, plus at most one row. Only the matrix may be quantized.
func isProjection(v *ir.Value) bool {
	p, isBare := bare(v)
	if _, ok := p.Op.(op.MatMul); !ok || !isBare || slices.ContainsFunc(p.Args, func(arg op.Arg) bool {
		return isQuantization(arg) && !slices.Contains(ofWeights, arg)
	}) {
		return false
	}
	bias := v.Node.Arg(op.Bias)
	return v.Node.Arg(op.Weights).Rank() == 2 && (bias == nil || bias.Rank() <= 1)
}

// padByConcat writes padding as borders that are joined on, so that a producer can write straight into the middle.
func padByConcat(r *rewriter, n *ir.Node) *ir.Value {
	pad, ok := n.Op.(ir.Pad)
	if !ok {
		return nil
	}
	v := n.In[0]
	for axis := v.Rank() - 1; axis >= 0; axis-- {
		if pad.Begin[axis] == dim.Of(0) && pad.End[axis] == dim.Of(0) {
			continue
		}
		along := func(size dim.Dim) []dim.Dim { return slices.Replace(slices.Clone(v.Dims), axis, axis+1, size) }
		parts := []*ir.Value{r.expand(n.In[1], along(pad.Begin[axis])...), v, r.expand(n.In[1], along(pad.End[axis])...)}
		v = r.named(ir.New(ir.Concat{Axis: axis}, parts, ir.Type{DType: v.DType, Dims: along(n.Out[0].Dims[axis])}))
	}
	return v
}
