package ir

import (
	"fmt"
	"slices"

	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/internal/errs"
	"github.com/godnn/godnn/tensor"
)

type relation uint8

const (
	equal relation = iota
	atMost
	broadcastsTo
)

// Check is a relation between two dims.
type Check struct {
	relation relation
	a, b     dim.Dim
}

func (c Check) holds(a, b dim.Dim) bool {
	return a == b || c.relation == atMost && a.AtMost(b) || c.relation == broadcastsTo && a == dim.Of(1)
}

func (c Check) complaint(a, b dim.Dim) string {
	format := [...]string{"the sizes %s and %s must be equal", "%s must be at most %s", "a size of %s does not fit %s"}
	show := func(symbolic, value dim.Dim) string {
		if symbolic == value {
			return value.String()
		}
		return fmt.Sprintf("%v (%v)", value, symbolic)
	}
	return fmt.Sprintf(format[c.relation], show(c.a, a), show(c.b, b))
}

func (n *Node) require(r relation, a, b dim.Dim) {
	if c := (Check{r, a, b}); !c.holds(a, b) {
		n.Checks = append(n.Checks, c)
	}
}

func (n *Node) requireBroadcast(from, to []dim.Dim) {
	for i, d := range from {
		n.require(broadcastsTo, d, to[len(to)-len(from)+i])
	}
}

// Signature is what a graph asks of its inputs. It refers to no node, and so keeps no constant alive.
type Signature struct {
	Names  []string
	Inputs []Type
	checks []namedCheck
}

type namedCheck struct {
	Check
	node string
}

// Signature gathers the checks of a graph that has not been rewritten.
func (g *Graph) Signature() *Signature {
	s, seen := &Signature{}, map[Check]bool{}
	for _, in := range g.Inputs {
		s.Names, s.Inputs = append(s.Names, in.Name), append(s.Inputs, in.Value.Type)
	}
	for _, n := range g.Nodes() {
		for _, c := range n.Checks {
			if !seen[c] {
				seen[c], s.checks = true, append(s.checks, namedCheck{c, fmt.Sprintf("node %q: %s", n.Name, n.describe())})
			}
		}
	}
	return s
}

// Bind returns the values of the symbols, from those given and from the dims of the inputs, and checks them.
func (s *Signature) Bind(inputs []tensor.Desc, given map[string]int) (map[string]int, error) {
	if len(inputs) != len(s.Inputs) {
		return nil, errs.Invalid("the graph takes %d inputs, but %d were given", len(s.Inputs), len(inputs))
	}
	symbols := map[string]int{}
	for name, size := range given {
		if symbols[name] = size; size < 0 {
			return nil, errs.Invalid("the size %q is negative (%d)", name, size)
		}
	}
	for i, t := range s.Inputs {
		if d := inputs[i]; d.DType() != t.DType || d.Rank() != t.Rank() || d.IsAny() || d.IsDynamic() {
			return nil, errs.Invalid("input %q is %v, but %v is needed", s.Names[i], d, t)
		}
		for axis, d := range t.Dims {
			name, isSymbol := d.Symbol()
			if _, bound := symbols[name]; isSymbol && !bound {
				symbols[name] = inputs[i].Dim(axis)
			}
		}
	}
	for i, t := range s.Inputs {
		sizes, err := Eval(t.Dims, symbols)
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

func (s *Signature) check(symbols map[string]int) error {
	for _, c := range s.checks {
		sizes, err := Eval([]dim.Dim{c.a, c.b}, symbols)
		if err != nil {
			return fmt.Errorf("%s: %w", c.node, err)
		}
		if a, b := dim.Of(sizes[0]), dim.Of(sizes[1]); !c.holds(a, b) {
			return errs.Invalid("%s: %s", c.node, c.complaint(a, b))
		}
	}
	return nil
}
