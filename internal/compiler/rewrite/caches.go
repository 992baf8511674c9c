package rewrite

import (
	"slices"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/compiler/ir"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// Cache is an input and the output that continues it, by their numbers, and the type for both. One of them may be -1.
type Cache struct {
	Input, Output int
	DType         tensor.DType
}

// retyper keeps values in the type of the cache that they come from, and converts them for the nodes that need that.
type retyper struct {
	rewriter
	cached map[*ir.Value]*ir.Value // by the value in the original graph
}

// RetypeCaches returns a graph whose caches have other types.
func RetypeCaches(g *ir.Graph, s *ir.Signature, caches []Cache) (*ir.Graph, *ir.Signature, error) {
	if len(caches) == 0 {
		return g, s, nil
	}
	r, inputs, signature := retyper{cached: map[*ir.Value]*ir.Value{}}, slices.Clone(g.Inputs), *s
	signature.Inputs = slices.Clone(s.Inputs)
	for _, c := range caches {
		if err := c.check(g); err != nil {
			return nil, nil, err
		}
		if i := c.Input; i >= 0 {
			r.name, signature.Inputs[i].DType = inputs[i].Value.Node.Name, c.DType
			inputs[i].Value = r.named(ir.New(ir.Input{}, nil, signature.Inputs[i]))
			r.cached[g.Inputs[i].Value] = inputs[i].Value
		}
	}
	retyped := g.Transform(g.Nodes(), r.retype)
	retyped.Inputs = inputs
	for _, c := range caches {
		if c.Output < 0 {
			continue
		}
		out := &retyped.Outputs[c.Output]
		if cached := r.cached[g.Outputs[c.Output].Value]; cached != nil {
			out.Value = cached
		}
		r.name = out.Name
		out.Value = r.convert(out.Value, c.DType)
	}
	return apply(retyped, fuseConversion), &signature, nil
}

// fuseConversion lets the map that computes a cache's new rows store them in its type.
func fuseConversion(r *rewriter, n *ir.Node) *ir.Value {
	if !isConversion(n) {
		return nil
	}
	return fuseMaps(r, n)
}

func (c Cache) check(g *ir.Graph) error {
	if c.Input < -1 || c.Input >= len(g.Inputs) || c.Output < -1 || c.Output >= len(g.Outputs) || max(c.Input, c.Output) < 0 {
		return errs.Invalid("the graph has no cache of input %d and output %d", c.Input, c.Output)
	}
	var ports []ir.Port
	if c.Input >= 0 {
		ports = append(ports, g.Inputs[c.Input])
	}
	if c.Output >= 0 {
		ports = append(ports, g.Outputs[c.Output])
	}
	for _, p := range ports {
		if !isFloat(p.Value) || !slices.Contains([]tensor.DType{tensor.F32, tensor.F16, tensor.BF16}, c.DType) {
			return errs.Unsupported("%q is %v, and cannot be a cache of %v", p.Name, p.Value, c.DType)
		}
	}
	for v := ports[len(ports)-1].Value; v != ports[0].Value; v = v.Node.In[0] {
		if !keepsRows(v.Node) {
			return errs.Unsupported("output %q is not input %q with new rows: node %q computes it",
				ports[1].Name, ports[0].Name, v.Node.Name)
		}
	}
	return nil
}

// keepsRows reports whether a node passes on the elements of its first input, and at most adds some.
func keepsRows(n *ir.Node) bool {
	switch n.Op.(type) {
	case ir.Update, ir.Concat:
		return true
	}
	return n.IsView() || isConversion(n)
}

// isConversion reports whether a node only changes the type that a float is stored in.
func isConversion(n *ir.Node) bool {
	_, ok := programOf(n.Out[0], expr.OpInput)
	return ok && len(n.In) == 1 && isFloat(n.Out[0]) && slices.Equal(n.In[0].Dims, n.Out[0].Dims)
}

func (r *retyper) retype(old, n *ir.Node) []*ir.Value {
	r.name = n.Name
	out := old.Out[0]
	if len(old.In) > 0 && r.cached[old.In[0]] != nil && keepsRows(old) {
		r.cached[out] = r.onCache(old, n)
	}
	if cached := r.cached[out]; cached != nil {
		return []*ir.Value{r.convert(cached, out.DType)}
	}
	retyped := n
	for _, arg := range []op.Arg{op.Keys, op.Values} {
		if cached := r.cached[old.Arg(arg)]; cached != nil {
			retyped = withArg(retyped, arg, cached)
		}
	}
	return retyped.Out
}

// onCache returns the result of a node that keeps the rows of a cache, in the cache's type.
func (r *retyper) onCache(old, n *ir.Node) *ir.Value {
	in := slices.Clone(n.In)
	if in[0] = r.cached[old.In[0]]; isConversion(old) {
		return in[0]
	}
	if _, isConcat := n.Op.(ir.Concat); isConcat {
		for i, v := range in {
			in[i] = r.convert(v, in[0].DType)
		}
	}
	return r.named(ir.New(n.Op, in, ir.Type{DType: in[0].DType, Dims: n.Out[0].Dims}))
}
