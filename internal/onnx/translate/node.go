package translate

import (
	"context"
	"slices"

	"github.com/godnn/godnn/graph"
	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/onnx/pb"
	"github.com/godnn/godnn/internal/reference/interpret"
	"github.com/godnn/godnn/tensor"
)

// rule translates one operator. It returns the first output, and sets any others with node.give.
type rule func(n *node) value

// node is an ONNX node that is being translated.
type node struct {
	*translator
	attributes
	operands []value
	results  []value
	branch   []*pb.Node // if set, the nodes that take this one's place
}

// has reports whether the node was given input i.
func (n *node) has(i int) bool { return i < len(n.operands) && n.operands[i].IsValid() }

// optional returns input i, or the zero value.
func (n *node) optional(i int) value {
	if !n.has(i) {
		return value{}
	}
	return n.plain(n.operands[i])
}

func (n *node) input(i int) value {
	require(n.has(i), "input %d is missing", i)
	return n.optional(i)
}

// inputs returns all the inputs, of which there must be at least one.
func (n *node) inputs() []value {
	all := make([]value, max(len(n.operands), 1))
	for i := range all {
		all[i] = n.input(i)
	}
	return all
}

// ranked returns input i, which must have one of the ranks.
func (n *node) ranked(i int, ranks ...int) value {
	v := n.input(i)
	require(slices.Contains(ranks, v.Rank()), "input %d is %v, but must have a rank in %v", i, v, ranks)
	return v
}

// atLeast returns input i, which must have at least the given rank.
func (n *node) atLeast(i, rank int) value {
	v := n.input(i)
	require(v.Rank() >= rank, "input %d is %v, but must have a rank of at least %d", i, v, rank)
	return v
}

// give sets the outputs, as many as are wanted, and returns the first.
func (n *node) give(results ...value) value {
	copy(n.results, results)
	return results[0]
}

// list returns integers that were the named attribute before an opset, and have been input i since.
func (n *node) list(name string, i, opset int) (list []dim.Dim, given bool) {
	if n.Opset < opset {
		return dim.List(n.intsAttr(name)...), n.Attr(name) != nil
	}
	if !n.has(i) {
		return nil, false
	}
	return n.dims(n.input(i)), true
}

// axesList is like list, for axes of a tensor of the given rank.
func (n *node) axesList(i, opset, rank int) []int {
	if n.Opset < opset || !n.has(i) {
		return checkAxes(n.intsAttr("axes"), rank)
	}
	return checkAxes(n.ints(n.input(i)), rank)
}

// number returns the one element of input i, or a default if that is omitted.
func (n *node) number(i int, otherwise float64) float64 {
	if !n.has(i) {
		return otherwise
	}
	data := n.listed(n.input(i))
	require(data.Len() == 1, "input %d must have one element, but is %v", i, data)
	return data.At(0)
}

// count returns the one element of the integer input i, as a size.
func (n *node) count(i int) dim.Dim {
	elements := n.dims(n.input(i))
	require(len(elements) == 1, "input %d must have one element, but is %v", i, n.input(i))
	return elements[0]
}

// hostBytes is the working memory that a node in Go takes for an element: most compute in float64.
const hostBytes = 8

// hostNode adds a node that computes one result in Go.
func (n *node) hostNode(dtype tensor.DType, dims []dim.Dim, in []value, f func(dst *tensor.Tensor, in tensors) error) value {
	return n.hostResults(in, func(out, in tensors) error { return f(out[0], in) }, graph.Type{DType: dtype, Dims: dims})[0]
}

// hostResults is hostNode for any number of results.
func (n *node) hostResults(in []value, f func(out, in tensors) error, types ...graph.Type) []value {
	compute := func(_ context.Context, in, out tensors) (err error) {
		defer recoverCrash(&err)
		if err := interpret.CheckWork(hostBytes, slices.Concat(in, out)...); err != nil {
			return err
		}
		return f(out, in)
	}
	results := n.graph.Host(n.Op, compute, in, types...)
	n.valid(results[0])
	return results
}

// attributes reads those of a node, which fit its signature. Where one is absent, a method gives the default.
type attributes struct {
	*pb.Node
	asked map[string]bool // if set, collects the names that are looked up
}

// Attr returns the named attribute, or nil.
func (a attributes) Attr(name string) *pb.Attr {
	if a.asked != nil {
		a.asked[name] = true
	}
	return a.Node.Attr(name)
}

// wants reports whether output i is used.
func (a attributes) wants(i int) bool { return i < len(a.Outputs) && a.Outputs[i] != "" }

func (a attributes) intAttr(name string, otherwise int) int {
	if list := a.intsAttr(name); len(list) > 0 {
		return list[0]
	}
	return otherwise
}

func (a attributes) flag(name string) bool { return a.intAttr(name, 0) != 0 }

func (a attributes) intsAttr(name string) []int {
	if attr := a.Attr(name); attr != nil {
		return slices.Clone(attr.Ints)
	}
	return nil
}

func (a attributes) floatAttr(name string, otherwise float32) float32 {
	if attr := a.Attr(name); attr != nil && len(attr.Floats) > 0 {
		return attr.Floats[0]
	}
	return otherwise
}

func (a attributes) stringsAttr(name string) []string {
	if attr := a.Attr(name); attr != nil {
		return attr.Strings
	}
	return nil
}

func (a attributes) stringAttr(name, otherwise string) string {
	if list := a.stringsAttr(name); len(list) > 0 && list[0] != "" {
		return list[0]
	}
	return otherwise
}

// positive returns an integer attribute that must be given, and be above zero.
func (a attributes) positive(name string) int {
	v := a.intAttr(name, 0)
	require(v > 0, "%s must be given, and be positive", name)
	return v
}

func (a attributes) typeAttr(name string, otherwise tensor.DType) tensor.DType {
	code := a.intAttr(name, 0)
	if code == 0 {
		require(otherwise != 0, "%s must name a type", name)
		return otherwise
	}
	dtype, ok := pb.DType(code)
	if !ok {
		unsupported("%s elements", pb.TypeName(code))
	}
	return dtype
}

func (a attributes) graphAttr(name string) *pb.Graph { return a.Attr(name).Graph }

// axis returns the attribute "axis", counted from the first of rank dimensions.
func (a attributes) axis(otherwise, rank int) int {
	return checkAxis(a.intAttr("axis", otherwise), rank)
}

// axesOrAll returns the attribute "axes", or every axis if it names none.
func (a attributes) axesOrAll(rank int) []int {
	if axes := a.intsAttr("axes"); len(axes) > 0 {
		return checkAxes(axes, rank)
	}
	return ints.Range(0, rank)
}

func checkAxis(axis, rank int) int {
	require(-rank <= axis && axis < rank, "axis %d is out of range for rank %d", axis, rank)
	return (axis + rank) % rank
}

func checkAxes(list []int, rank int) []int {
	var axes []int
	for _, axis := range list {
		axis = checkAxis(axis, rank)
		require(!slices.Contains(axes, axis), "the axes %v repeat", list)
		axes = append(axes, axis)
	}
	return axes
}
