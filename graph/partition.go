package graph

import (
	"slices"

	"github.com/godnn/godnn/internal/base/lists"
	"github.com/godnn/godnn/internal/compiler/ir"
)

// Partition is a part of a graph: either a graph to compile, or one foreign node for the caller to run.
type Partition struct {
	// Graph is nil for a foreign node. Its inputs may not show every symbol, so give [Compiled.Plan] the sizes.
	Graph *Graph
	// Node and Kind are the label and the kind of a foreign node.
	Node, Kind string
	// Inputs and Outputs are the values of the whole graph that the part takes and gives, in order.
	Inputs, Outputs []Value
}

func isForeign(n *ir.Node) bool {
	h, ok := n.Op.(ir.Host)
	return ok && h.Func == nil
}

func publicValues(values []*ir.Value) []Value {
	return lists.Map(values, func(v *ir.Value) Value { return Value{v} })
}

// Partition cuts the graph around its foreign nodes, which are host nodes without a function. It returns the parts in
// an order that they can run in, with as few graphs as it can.
func (g *Graph) Partition() ([]Partition, error) {
	whole, err := g.finished()
	if err != nil {
		return nil, err
	}
	// Foreign nodes have odd levels. The nodes of each even level make a graph.
	nodes, levelOf := whole.Nodes(), map[*ir.Node]int{}
	var levels [][]*ir.Node
	for _, n := range nodes {
		level := 0
		for _, v := range n.In {
			level = max(level, (levelOf[v.Node]+1)&^1)
		}
		if isForeign(n) {
			level++
		}
		for len(levels) <= level {
			levels = append(levels, nil)
		}
		if _, isInput := n.Op.(ir.Input); !isInput {
			levelOf[n], levels[level] = level, append(levels[level], n)
		}
	}
	var parts []Partition
	users := whole.Users(nodes)
	for level, members := range levels {
		for _, n := range members {
			if isForeign(n) {
				parts = append(parts, Partition{nil, n.Name, n.Op.Kind(), publicValues(n.In), publicValues(n.Out)})
			}
		}
		if level%2 > 0 {
			continue
		}
		if part := cut(members, users); len(part.Outputs) > 0 {
			parts = append(parts, part)
		}
	}
	return parts, nil
}

// cut makes a graph of some nodes. What depends on no input is not passed between graphs: each computes its own.
func cut(members []*ir.Node, users map[*ir.Value][]*ir.Node) Partition {
	part, inside, stands := Partition{Graph: new(Graph)}, map[*ir.Node]bool{}, map[*ir.Value]*ir.Value{}
	for _, n := range members {
		inside[n] = true
	}
	for _, n := range members {
		in := slices.Clone(n.In)
		for i, v := range in {
			if stands[v] == nil && v.Node.Stage == ir.PerRun {
				stands[v], part.Inputs = part.Graph.Input(v.Node.Name, v.DType, v.Dims...).value, append(part.Inputs, Value{v})
			}
			if stands[v] != nil {
				in[i] = stands[v]
			}
		}
		for i, result := range n.With(n.Op, in...).Out {
			stands[n.Out[i]] = result
			if slices.ContainsFunc(users[n.Out[i]], func(user *ir.Node) bool {
				return user == nil || isForeign(user) || !inside[user] && n.Stage == ir.PerRun
			}) {
				part.Graph.Output(n.Name, Value{result})
				part.Outputs = append(part.Outputs, Value{n.Out[i]})
			}
		}
	}
	return part
}
