package graph

import (
	"maps"
	"slices"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/base/option"
	"github.com/godnn/godnn/internal/compiler/ir"
	"github.com/godnn/godnn/internal/compiler/rewrite"
	"github.com/godnn/godnn/tensor"
)

// DeriveOption is a setting for [Compiled.Derive]. It numbers inputs and outputs as the original graph does.
type DeriveOption func(*derivation)

type derivation struct {
	outputs  []int
	lastAxes map[int]int
	symbols  []string
	caches   []rewrite.Cache
}

// WithOutputs keeps only some outputs, in the order given. What only the others need is not computed.
func WithOutputs(outputs ...int) DeriveOption {
	return func(d *derivation) { d.outputs = slices.Clone(outputs) }
}

// WithLastPosition keeps only the last index along an axis of an output, such as the last token's logits. The axis then
// has size 1, and so it has in the steps before, as far back as nothing else needs more.
func WithLastPosition(output, axis int) DeriveOption {
	return func(d *derivation) { d.lastAxes[output] = axis }
}

// WithRunTimeSizes gives some symbols their values at each run, and not in each plan, so that one plan serves a cache
// as it grows. One more input comes last: the S64 vector of those values, in the order given.
//
// Each axis of an input or output whose size depends on the symbols then has one and the same larger size, the capacity,
// and only its beginning counts. The rest of an input may hold anything, and that of an output is undefined. A Concat
// that appends to such an input becomes a [Graph.Update], which is in place if a run gives the output the input's memory.
//
// A run fails before it writes any output if a size exceeds the capacity, or breaks a check of the graph. Derive fails
// with godnn.ErrUnsupported if some node cannot work on such sizes. So does a run in which one of them is 1 and would
// have to broadcast to another.
func WithRunTimeSizes(symbols ...string) DeriveOption {
	return func(d *derivation) { d.symbols = slices.Clone(symbols) }
}

// WithCacheType stores a cache of floats in another type, usually F16 or BF16. The output must be the input with new
// rows, which are rounded as they are stored. Both get the type, and an attention reads it as it is. With -1 for one of
// the two, the other alone changes, as for a cache that one graph computes and another reads.
func WithCacheType(input, output int, t tensor.DType) DeriveOption {
	return func(d *derivation) {
		d.caches = append(d.caches, rewrite.Cache{Input: input, Output: output, DType: t})
	}
}

// Derive returns a variant of a compiled graph, which takes all of its inputs and shares its constants. That costs a few
// passes over the nodes. Each of the two has its own plans and arenas, and they may be closed in any order. A variant
// cannot be derived from in turn.
func (c *Compiled) Derive(options ...DeriveOption) (*Compiled, error) {
	if c == nil || c.program == nil {
		return nil, errs.Invalid("no compiled graph was given")
	}
	if c.isDerived {
		return nil, errs.Invalid("the graph is itself derived: give all the options to the original")
	}
	g, signature := c.program.Source()
	d := derivation{outputs: ints.Range(0, len(g.Outputs)), lastAxes: map[int]int{}}
	if err := option.Apply(&d, options); err != nil {
		return nil, err
	}
	if err := d.check(g); err != nil {
		return nil, err
	}
	g, signature, err := rewrite.RetypeCaches(g, signature, d.caches)
	if err != nil {
		return nil, err
	}
	g, signature = d.keepOutputs(g, signature)
	if len(d.symbols) > 0 {
		if g, signature, err = rewrite.AtCapacity(g, signature, d.symbols); err != nil {
			return nil, err
		}
	}
	program, err := c.program.Derive(g, signature)
	if err != nil {
		return nil, err
	}
	return &Compiled{c.engine, program, c.allocator, true}, nil
}

func (d *derivation) check(g *ir.Graph) error {
	if len(d.outputs) == 0 {
		return errs.Invalid("the derived graph has no outputs")
	}
	for _, i := range slices.AppendSeq(slices.Clone(d.outputs), maps.Keys(d.lastAxes)) {
		if i < 0 || i >= len(g.Outputs) {
			return errs.Invalid("there is no output %d among the graph's %d", i, len(g.Outputs))
		}
		if axis, ok := d.lastAxes[i]; ok && (axis < 0 || axis >= g.Outputs[i].Value.Rank()) {
			return errs.Invalid("output %q is %v, which has no axis %d", g.Outputs[i].Name, g.Outputs[i].Value, axis)
		}
	}
	return nil
}

func (d *derivation) keepOutputs(g *ir.Graph, s *ir.Signature) (*ir.Graph, *ir.Signature) {
	axes := map[int]int{}
	for i, output := range d.outputs {
		if axis, ok := d.lastAxes[output]; ok {
			axes[i] = axis
		}
	}
	return rewrite.LastPositions(&ir.Graph{Inputs: g.Inputs, Outputs: ints.Pick(g.Outputs, d.outputs)}, s, axes)
}
