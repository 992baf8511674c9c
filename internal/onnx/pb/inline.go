package pb

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/godnn/godnn/internal/base/lists"
)

var (
	errNodes   = fmt.Errorf("more than %d nodes", MaxNodes)
	errInlined = fmt.Errorf("the names and attributes take more than %d bytes once functions are inlined", maxInlined)
	errNesting = fmt.Errorf("subgraphs and functions nest more than %d deep, or a function calls itself", MaxNesting)
)

type functionID struct{ domain, name, overload string }

// function is a decoded FunctionProto.
type function struct {
	id       functionID
	inputs   []string
	outputs  []string
	attrs    []string // those that have no default
	defaults []*Attr
	nodes    []*Node
	opsets   map[string]int
}

// knownAttrs returns the names of the attributes that the function declares or refers to.
func (fn *function) knownAttrs() map[string]bool {
	known := map[string]bool{}
	for _, name := range fn.attrs {
		known[name] = true
	}
	for _, a := range fn.defaults {
		known[a.Name] = true
	}
	(&Graph{Nodes: fn.nodes}).Walk(func(n *Node) {
		for _, a := range n.Attrs {
			known[a.ref] = true
		}
	})
	return known
}

// inliner replaces calls of local functions by their bodies, gives every node its opset, and renames the values
// of subgraphs so that no two graphs define the same name.
type inliner struct {
	functions map[functionID]*function
	sizes     map[*function]int
	known     map[*function]map[string]bool // attributes
	unknown   []UnknownAttr
	frames    int
	nodes     int
	copied    int // bytes
}

// charge counts what copying some names takes, since a short file can call a function with many or long ones often.
func (in *inliner) charge(names ...string) {
	const overhead = 32
	for _, name := range names {
		in.copied += len(name) + overhead
	}
}

// frame is the main graph, a subgraph, or one call of a function.
type frame struct {
	outer    *frame // around a subgraph
	call     *Node
	defaults []*Attr
	prefix   string            // makes the function's own names unique
	names    map[string]string // new names, such as the caller's for a function's parameters
	opsets   map[string]int
}

func inline(m *Model, functions []*function) error {
	in := inliner{functions: map[functionID]*function{}, sizes: map[*function]int{}, known: map[*function]map[string]bool{}}
	for _, fn := range functions {
		in.functions[fn.id], in.known[fn] = fn, fn.knownAttrs()
	}
	// A few functions that call each other twice can expand without bound, so count before copying.
	if _, err := in.size(m.Graph.Nodes, 0); err != nil {
		return err
	}
	var err error
	m.Graph, err = in.graph(m.Graph, &frame{opsets: m.Opsets}, 0)
	m.UnknownAttrs = in.unknown
	return err
}

func (in *inliner) callee(n *Node) *function {
	return in.functions[functionID{n.Domain, n.Op, n.overload}]
}

// size returns the number of nodes that a list expands to.
func (in *inliner) size(nodes []*Node, depth int) (int, error) {
	if depth > MaxNesting {
		return 0, errNesting
	}
	total := len(nodes)
	for _, n := range nodes {
		if fn := in.callee(n); fn != nil {
			if _, known := in.sizes[fn]; !known {
				size, err := in.size(fn.nodes, depth+1)
				if err != nil {
					return 0, err
				}
				in.sizes[fn] = size
			}
			total += in.sizes[fn]
		}
		for _, sub := range n.subgraphs() {
			size, err := in.size(sub.Nodes, depth+1)
			if err != nil {
				return 0, err
			}
			total += size
		}
		if total > MaxNodes {
			return 0, errNodes
		}
	}
	return total, nil
}

func (in *inliner) graph(g *Graph, f *frame, depth int) (*Graph, error) {
	out := &Graph{Name: g.Name, Inputs: f.renameValues(g.Inputs), Outputs: f.renameValues(g.Outputs)}
	for _, t := range g.Initializers {
		out.Initializers = append(out.Initializers, &Tensor{Name: f.rename(t.Name), tensorData: t.tensorData})
		in.charge(t.Name)
	}
	for _, v := range slices.Concat(g.Inputs, g.Outputs) {
		in.charge(v.Name)
	}
	if in.copied > maxInlined {
		return nil, errInlined
	}
	var err error
	out.Nodes, err = in.appendNodes(nil, g.Nodes, f, depth)
	return out, err
}

// enter returns the frame of a subgraph.
func (in *inliner) enter(g *Graph, outer *frame) *frame {
	in.frames++
	f := *outer
	f.outer, f.names = outer, map[string]string{}
	define := func(name string) { f.names[name] = fmt.Sprintf("%s#%d", name, in.frames) }
	for _, v := range g.Inputs {
		define(v.Name)
	}
	for _, t := range g.Initializers {
		define(t.Name)
	}
	for _, n := range g.Nodes {
		for _, name := range n.Outputs {
			define(name)
		}
	}
	return &f
}

func (in *inliner) appendNodes(out, nodes []*Node, f *frame, depth int) ([]*Node, error) {
	if depth > MaxNesting {
		return nil, errNesting
	}
	for _, original := range nodes {
		n, err := in.node(original, f, depth)
		if err != nil {
			return nil, err
		}
		if fn := in.callee(n); fn == nil {
			out = append(out, n)
		} else if out, err = in.appendCall(out, n, fn, f.opsets, depth+1); err != nil {
			return nil, err
		}
	}
	return out, nil
}

// node returns a copy of n as the frame's caller sees it.
func (in *inliner) node(n *Node, f *frame, depth int) (*Node, error) {
	if in.nodes++; in.nodes > MaxNodes {
		return nil, errNodes
	}
	if in.copied > maxInlined {
		return nil, errInlined
	}
	out := *n
	out.Opset, out.Attrs = cmp.Or(n.Opset, f.opsets[n.Domain]), nil
	out.Inputs, out.Outputs = f.renameAll(n.Inputs), f.renameAll(n.Outputs)
	in.charge(n.Name, n.Op, n.Domain, n.overload)
	in.charge(out.Inputs...)
	in.charge(out.Outputs...)
	if f.call != nil {
		out.Name = f.prefix + n.Label()
	}
	for _, a := range n.Attrs {
		if a.ref != "" && f.call == nil {
			return nil, fmt.Errorf("the attribute %q of %v refers to a caller's, outside any function", a.Name, n)
		}
		scope := f
		if in.charge(a.Name, a.ref); a.ref != "" {
			// A graph that is passed in already has the caller's names. Each use still needs a copy of its own.
			a, scope = f.resolve(a), &frame{opsets: f.opsets}
		}
		if a == nil {
			continue
		}
		in.charge(a.Strings...)
		if in.copied += 8*len(a.Ints) + 4*len(a.Floats); a.Graph != nil {
			g, err := in.graph(a.Graph, in.enter(a.Graph, scope), depth+1)
			if err != nil {
				return nil, err
			}
			a = &Attr{Name: a.Name, Graph: g}
		}
		out.Attrs = append(out.Attrs, a)
	}
	return &out, nil
}

func (in *inliner) appendCall(out []*Node, call *Node, fn *function, opsets map[string]int, depth int) ([]*Node, error) {
	if len(call.Inputs) > len(fn.inputs) || len(call.Outputs) > len(fn.outputs) {
		return nil, fmt.Errorf("%v has more inputs or outputs than its function", call)
	}
	for _, a := range call.Attrs {
		if !in.known[fn][a.Name] && !a.IsAnnotation() {
			in.unknown = append(in.unknown, UnknownAttr{call, a.Name})
		}
	}
	in.frames++
	in.charge(fn.inputs...)
	in.charge(fn.outputs...)
	f := &frame{call: call, defaults: fn.defaults, names: map[string]string{}, opsets: maps.Clone(opsets)}
	f.prefix = fmt.Sprintf("%.100s#%d/", cmp.Or(call.Name, call.Op), in.frames)
	maps.Copy(f.opsets, fn.opsets)
	for i, name := range fn.inputs {
		f.names[name] = ""
		if i < len(call.Inputs) {
			f.names[name] = call.Inputs[i]
		}
	}
	for i, name := range call.Outputs {
		if name == "" {
			continue
		}
		if source, taken := f.names[fn.outputs[i]]; taken {
			out = append(out, &Node{Op: "Identity", Opset: opsets[""], Inputs: []string{source}, Outputs: []string{name}})
		} else {
			f.names[fn.outputs[i]] = name
		}
	}
	return in.appendNodes(out, fn.nodes, f, depth)
}

// resolve returns the attribute that a reference stands for, or nil if there is none.
func (f *frame) resolve(ref *Attr) *Attr {
	a := cmp.Or(f.call.Attr(ref.ref), (&Node{Attrs: f.defaults}).Attr(ref.ref))
	if a == nil {
		return nil
	}
	renamed := *a
	renamed.Name = ref.Name
	return &renamed
}

func (f *frame) rename(name string) string {
	switch renamed, ok := f.names[name]; {
	case name == "":
		return ""
	case ok:
		return renamed
	case f.outer != nil:
		return f.outer.rename(name)
	default:
		return f.prefix + name
	}
}

func (f *frame) renameAll(names []string) []string {
	if f.names == nil {
		return names
	}
	return lists.Map(names, f.rename)
}

func (f *frame) renameValues(values []ValueInfo) []ValueInfo {
	out := slices.Clone(values)
	for i := range out {
		out[i].Name = f.rename(out[i].Name)
	}
	return out
}
