package ir

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// Signature is what a graph asks of its inputs. It refers to no node, and so keeps no constant alive.
type Signature struct {
	Names      []string
	Inputs     []Type
	checks     []namedCheck
	operations []operation
}

type namedCheck struct {
	Check
	node string
}

// operation is a primitive with symbolic dims, which package op can check only once they are known.
type operation struct {
	Primitive
	operands []Type // of Args, and then of Results
	node     string
}

// Signature gathers the checks of a graph that has not been rewritten.
func (g *Graph) Signature() *Signature {
	s, seen, seenOperations := &Signature{}, map[Check]bool{}, map[string]bool{}
	for _, in := range g.Inputs {
		s.Names, s.Inputs = append(s.Names, in.Name), append(s.Inputs, in.Value.Type)
	}
	for _, n := range g.Nodes() {
		for _, c := range n.Checks {
			if !seen[c] {
				seen[c], s.checks = true, append(s.checks, namedCheck{c, fmt.Sprintf("node %q: %s", n.Name, n.describe())})
			}
		}
		if o, ok := symbolicOperation(n); ok {
			if key := n.TypedKey(); !seenOperations[key] {
				seenOperations[key], s.operations = true, append(s.operations, o)
			}
		}
	}
	return s
}

func symbolicOperation(n *Node) (o operation, ok bool) {
	if o.Primitive, ok = n.Op.(Primitive); !ok {
		return o, false
	}
	o.node = n.Name
	for _, v := range slices.Concat(n.In, n.Out) {
		o.operands = append(o.operands, v.Type)
	}
	return o, !IsKnown(o.dims()...)
}

func (o operation) check(symbols *Symbols) error {
	descs := make([]tensor.Desc, len(o.operands))
	for i, t := range o.operands {
		dims, err := symbols.Sizes(t.Dims)
		if err != nil {
			return err
		}
		descs[i] = tensor.Dense(t.DType, dims...)
	}
	bound, err := o.Bind(descs, symbols)
	if err == nil {
		_, err = op.Resolve(bound)
	}
	return err
}

// Bind returns the values of the symbols, from those given and from the dims of the inputs, and checks them.
func (s *Signature) Bind(inputs []tensor.Desc, given map[string]int) (*Symbols, error) {
	if len(inputs) != len(s.Inputs) {
		return nil, errs.Invalid("the graph takes %d inputs, but %d were given", len(s.Inputs), len(inputs))
	}
	values := map[string]int{}
	for name, size := range given {
		values[name] = size
		if size < 0 {
			return nil, errs.Invalid("the size %q is negative (%d)", name, size)
		}
	}
	for i, t := range s.Inputs {
		if d := inputs[i]; d.DType() != t.DType || d.Rank() != t.Rank() || d.IsAny() || d.IsDynamic() {
			return nil, errs.Invalid("input %q is %v, but %v is needed", s.Names[i], d, t)
		}
		for axis, d := range t.Dims {
			name, isSymbol := d.Symbol()
			if _, bound := values[name]; isSymbol && !bound {
				values[name] = inputs[i].Dim(axis)
			}
		}
	}
	symbols := NewSymbols(values)
	for i, t := range s.Inputs {
		sizes, err := symbols.Sizes(t.Dims)
		if err != nil {
			return nil, fmt.Errorf("input %q: %w", s.Names[i], err)
		}
		if !slices.Equal(sizes, inputs[i].Dims()) {
			return nil, errs.Invalid("input %q is %v, but %v is needed", s.Names[i], inputs[i], describeBound(t, sizes))
		}
	}
	return symbols, s.Check(symbols)
}

func describeBound(t Type, sizes []int) string {
	if IsKnown(t.Dims...) {
		return t.String()
	}
	return fmt.Sprintf("%v, here %v,", t, Type{t.DType, dim.List(sizes...)})
}

// Check tests all but the inputs.
func (s *Signature) Check(symbols *Symbols) error {
	for _, c := range s.checks {
		first, firstErr := symbols.Size(c.a)
		second, secondErr := symbols.Size(c.b)
		if err := cmp.Or(firstErr, secondErr); err != nil {
			return fmt.Errorf("%s: %w", c.node, err)
		}
		if a, b := dim.Of(first), dim.Of(second); !c.holds(a, b) {
			return errs.Invalid("%s: %s", c.node, c.complaint(a, b))
		}
	}
	for _, o := range s.operations {
		if err := o.check(symbols); err != nil {
			return fmt.Errorf("node %q: %w", o.node, err)
		}
	}
	return nil
}

// Requiring returns a signature that also asks for a to be at most b.
func (s *Signature) Requiring(subject string, a, b dim.Dim) *Signature {
	stricter := *s
	stricter.checks = append(slices.Clip(s.checks), namedCheck{Check{atMost, a, b}, subject})
	return &stricter
}

// Dims lists the dims that [Signature.Check] evaluates.
func (s *Signature) Dims() (dims []dim.Dim) {
	for _, c := range s.checks {
		dims = append(dims, c.a, c.b)
	}
	for _, o := range s.operations {
		dims = append(dims, o.dims()...)
	}
	return dims
}

func (o operation) dims() []dim.Dim {
	dims := slices.Concat(o.Pad, o.PadEnd)
	for _, t := range o.operands {
		dims = append(dims, t.Dims...)
	}
	return dims
}

// Split parts what each plan can check from what only a run can, when some dims vary between the runs of a plan. The
// function gives the type that a plan holds a value in. Neither result has inputs.
func (s *Signature) Split(varies func(dim.Dim) bool, planned func(Type) Type) (ofPlan, ofRun *Signature) {
	ofPlan, ofRun = new(Signature), new(Signature)
	for _, c := range s.checks {
		if varies(c.a) || varies(c.b) {
			ofRun.checks = append(ofRun.checks, c)
		} else {
			ofPlan.checks = append(ofPlan.checks, c)
		}
	}
	for _, o := range s.operations {
		// Where one dim varies, it agrees with itself at any size, so each run is spared the cost of resolving.
		varying := slices.Compact(slices.DeleteFunc(o.dims(), func(d dim.Dim) bool { return !varies(d) }))
		if len(varying) > 1 || len(varying) == 1 && o.Pad != nil {
			ofRun.operations = append(ofRun.operations, o)
			continue
		}
		o.operands = slices.Clone(o.operands)
		for i, t := range o.operands {
			o.operands[i] = planned(t)
		}
		ofPlan.operations = append(ofPlan.operations, o)
	}
	return ofPlan, ofRun
}
