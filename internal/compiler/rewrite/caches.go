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
	// Both go by the values of the original graph.
	cached  map[*ir.Value]*ir.Value
	origins map[*ir.Value]*ir.Value // the inputs that they continue
}

// RetypeCaches returns a graph whose caches have other types.
func RetypeCaches(g *ir.Graph, s *ir.Signature, caches []Cache) (*ir.Graph, *ir.Signature, error) {
	if len(caches) == 0 {
		return g, s, nil
	}
	r := retyper{cached: map[*ir.Value]*ir.Value{}, origins: map[*ir.Value]*ir.Value{}}
	inputs, signature := slices.Clone(g.Inputs), *s
	signature.Inputs = slices.Clone(s.Inputs)
	for _, c := range caches {
		if err := c.check(g); err != nil {
			return nil, nil, err
		}
		if i := c.Input; i >= 0 {
			r.name, signature.Inputs[i].DType = inputs[i].Value.Node.Name, c.DType
			inputs[i].Value = r.named(ir.New(ir.Input{}, nil, signature.Inputs[i]))
			r.cached[g.Inputs[i].Value], r.origins[g.Inputs[i].Value] = inputs[i].Value, g.Inputs[i].Value
		}
	}
	retyped := g.Transform(g.Nodes(), r.retype)
	retyped.Inputs = inputs
	for _, c := range caches {
		if c.Output < 0 {
			continue
		}
		out, original := &retyped.Outputs[c.Output], g.Outputs[c.Output].Value
		if c.Input >= 0 && r.origins[original] != g.Inputs[c.Input].Value {
			return nil, nil, errs.Unsupported("output %q, of node %q, is not input %q with new rows",
				out.Name, original.Node.Name, g.Inputs[c.Input].Name)
		}
		if cached := r.cached[original]; cached != nil {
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
	return nil
}

// source returns the input of a node that is a cache, if the node passes its elements on and at most adds some.
func (r *retyper) source(n *ir.Node) *ir.Value {
	var kept []*ir.Value
	if _, isConcat := n.Op.(ir.Concat); isConcat {
		kept = n.In
	} else if _, isUpdate := n.Op.(ir.Update); isUpdate || n.IsView() || isConversion(n) {
		kept = n.In[:1]
	}
	if i := slices.IndexFunc(kept, func(v *ir.Value) bool { return r.cached[v] != nil }); i >= 0 {
		return kept[i]
	}
	return nil
}

// isConversion reports whether a node only changes the type that a float is stored in.
func isConversion(n *ir.Node) bool {
	_, ok := programOf(n.Out[0], expr.OpInput)
	return ok && len(n.In) == 1 && isFloat(n.Out[0]) && slices.Equal(n.In[0].Dims, n.Out[0].Dims)
}

func (r *retyper) retype(old, n *ir.Node) []*ir.Value {
	r.name = n.Name
	out := old.Out[0]
	if source := r.source(old); source != nil {
		r.cached[out], r.origins[out] = r.onCache(n, slices.Index(old.In, source), r.cached[source]), r.origins[source]
	}
	if cached := r.cached[out]; cached != nil {
		return []*ir.Value{r.convert(cached, out.DType)}
	}
	// These read only a part of a cache, so a converted copy would cost more than they do.
	retyped, readers := n, []op.Arg{op.Keys, op.Values}
	p, _ := n.Op.(ir.Primitive)
	if _, isGather := p.Op.(op.Gather); isGather {
		readers = []op.Arg{op.Src}
	}
	for _, arg := range readers {
		if cached := r.cached[old.Arg(arg)]; cached != nil {
			retyped = withArg(retyped, arg, cached)
		}
	}
	return retyped.Out
}

// onCache returns the result of a node with a cache for one of its inputs, in the cache's type.
func (r *retyper) onCache(n *ir.Node, input int, cache *ir.Value) *ir.Value {
	if isConversion(n) {
		return cache
	}
	in := slices.Clone(n.In)
	in[input] = cache
	if _, isConcat := n.Op.(ir.Concat); isConcat {
		for i, v := range in {
			in[i] = r.convert(v, cache.DType)
		}
	}
	return r.named(ir.New(n.Op, in, ir.Type{DType: cache.DType, Dims: n.Out[0].Dims}))
}
