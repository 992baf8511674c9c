package ir

import (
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
	dims := slices.Concat(o.Pad, o.PadEnd)
	for _, v := range slices.Concat(n.In, n.Out) {
		o.operands, dims = append(o.operands, v.Type), append(dims, v.Dims...)
	}
	return o, !IsKnown(dims...)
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
	return symbols, s.check(symbols)
}

func describeBound(t Type, sizes []int) string {
	if IsKnown(t.Dims...) {
		return t.String()
	}
	return fmt.Sprintf("%v, here %v,", t, Type{t.DType, dim.List(sizes...)})
}

func (s *Signature) check(symbols *Symbols) error {
	for _, c := range s.checks {
		sizes, err := symbols.Sizes([]dim.Dim{c.a, c.b})
		if err != nil {
			return fmt.Errorf("%s: %w", c.node, err)
		}
		if a, b := dim.Of(sizes[0]), dim.Of(sizes[1]); !c.holds(a, b) {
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

// RequiringIndex returns a signature that also asks for an index to lie within a size.
func (s *Signature) RequiringIndex(subject string, index, size dim.Dim) *Signature {
	stricter := *s
	stricter.checks = append(slices.Clip(s.checks), namedCheck{Check{indexes, index, size}, subject})
	return &stricter
}
