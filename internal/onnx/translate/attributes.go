package translate

import (
	"slices"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/onnx/pb"
	"github.com/godnn/godnn/tensor"
)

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
