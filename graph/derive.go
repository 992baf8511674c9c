package graph

import (
	"maps"
	"slices"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/base/option"
	"github.com/godnn/godnn/internal/compiler/ir"
	"github.com/godnn/godnn/internal/compiler/rewrite"
)

// DeriveOption is a setting for [Compiled.Derive]. It numbers inputs and outputs as the original graph does.
type DeriveOption func(*derivation)

type derivation struct {
	outputs  []int
	lastAxes map[int]int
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
	g, signature = d.keepOutputs(g, signature)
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
