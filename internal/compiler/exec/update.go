package exec

import (
	"fmt"
	"slices"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/compiler/ir"
	"github.com/godnn/godnn/internal/engine/backend"
	"github.com/godnn/godnn/internal/engine/primitive"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/internal/kernel/funcs"
	"github.com/godnn/godnn/internal/lower"
	"github.com/godnn/godnn/tensor"
)

// An update is a copy of the target, unless that can be computed where the result lies, and then a scatter. A run
// that finds the copy's input and output in the same memory skips it, and any trim of that output.

// analyzeUpdates finds the maps that reach nothing but the value of an update, through views that can be undone.
func (a *analysis) analyzeUpdates(nodes []*ir.Node) {
	for _, n := range nodes {
		if _, isUpdate := n.Op.(ir.Update); !isUpdate {
			continue
		}
		if a.users == nil {
			a.users, a.deferred = a.graph.CountUsers(nodes), map[*ir.Node]bool{}
		}
		for _, source := range a.fusibleChain(n) {
			a.deferred[source] = true
		}
	}
}

// fusibleChain returns the views that lead back from an update's value to a map, and last that map, or else nothing.
func (a *analysis) fusibleChain(update *ir.Node) (chain []*ir.Node) {
	target, v := update.In[0], update.In[1]
	if v == target || slices.Contains(update.In[2:], v) || v.DType != target.DType && v.DType != tensor.F32 {
		return nil // the last, because a map leaves the rounding of its result to the store
	}
	for ; a.users[v] == 1 && v.Node.Stage == update.Stage; v = v.Node.In[0] {
		chain = append(chain, v.Node)
		switch v.Node.Op.(type) {
		case ir.Reshape, ir.Transpose:
		case ir.Map:
			return chain
		default:
			return nil
		}
	}
	return nil
}

// undo returns places that have the dims of the result of the first of some views, in the dims of the input of the last.
func (pl *planner) undo(views []*ir.Node, places []place) (_ []place, ok bool) {
	places = slices.Clone(places)
	for _, n := range views {
		for i, p := range places {
			if t, isTranspose := n.Op.(ir.Transpose); isTranspose {
				places[i] = p.transpose(ir.Inverse(t.Axes))
			} else if places[i], ok = p.reshape(pl.dims(n.In[0])); !ok {
				return nil, false
			}
		}
	}
	return places, true
}

func (pl *planner) addUpdate(n *ir.Node, o ir.Update) error {
	whole, dims, axis := pl.destinations[n.Out[0]], pl.dims(n.In[1]), o.Axis
	// The target is copied first, and may be where the result lies, so whatever else lies in either is read from a copy.
	target := pl.place(n.In[0])
	operand := func(v *ir.Value) place {
		p := pl.place(v)
		if ints.Product(dims) > 0 && (p.buffer == whole.buffer || p.buffer == target.buffer) {
			return pl.copyAs(n, p, nil)
		}
		return p
	}
	// The frame is the number of each row, the rows at the start of the target, the starts and the counts.
	frame := []place{{dims: dims, strides: make([]int, len(dims))}, whole.slice(axis, 0, dims[axis], 1)}
	frame[0].strides[axis] = 1
	var in []place
	for _, v := range n.In[2:] {
		in = append(in, operand(v))
		frame = append(frame, in[len(in)-1].alongFirst(dims))
	}
	value, frame, err := pl.storedValue(n, frame)
	if err != nil {
		return err
	}
	for _, v := range value.in {
		in = append(in, operand(v))
	}
	pl.copy(n, whole, target)
	pl.setPlace(n.Out[0], whole)
	if ints.Product(dims) == 0 {
		return nil
	}
	// The result is an input too, since the step keeps most of it.
	s := pl.addStep(n, append(in, whole), []place{whole})
	s.fused = value.name
	if !pl.share(s, fmt.Sprint(pl.work[n], value.work, dims, frame[0].dims, frame[0].strides, frame[1].strides, frame[2].strides)) {
		return nil
	}
	u := lower.Update{
		Rows: dims[axis], Capacity: whole.dims[axis], Step: whole.strides[axis], RowStrides: frame[0].strides, Trims: o.Trims,
	}
	loop := updateLoop(u, value.program, frame[1], frame[2:], in[len(n.In)-2:])
	pl.start(s, func(engine backend.Engine) (*primitive.Primitive, error) { return compileLoop(engine, loop) })
	return nil
}

// alongFirst broadcasts a scalar or a vector to some dims, along the first of them.
func (p place) alongFirst(dims []int) place {
	strides := make([]int, len(dims))
	if ints.Product(p.dims) > 1 {
		strides[0] = p.strides[0]
	}
	p.dims, p.strides = dims, strides
	return p
}

// computation is a program over some values. Without a program it is the one value as it is.
type computation struct {
	name, work string
	program    expr.Value
	in         []*ir.Value
}

// storedValue returns how an update computes its value, and its frame in the dims that it does so in.
func (pl *planner) storedValue(n *ir.Node, frame []place) (computation, []place, error) {
	chain := pl.fusibleChain(n)
	if len(chain) > 0 {
		source := chain[len(chain)-1]
		if before, ok := pl.undo(chain[:len(chain)-1], frame); ok {
			m := source.Op.(ir.Map)
			return computation{m.Name, pl.work[source], m.Program, source.In}, before, nil
		}
	}
	for _, source := range slices.Backward(chain) {
		if err := pl.add(source); err != nil {
			return computation{}, nil, err
		}
	}
	return computation{in: n.In[1:2]}, frame, nil
}

// bitTypes has the integers that move the elements of each width unchanged.
var bitTypes = map[int]tensor.DType{8: tensor.U8, 16: tensor.U16, 32: tensor.S32, 64: tensor.S64}

// updateLoop returns the scatter of a program over some operands. Positions has the starts, and perhaps the counts.
func updateLoop(u lower.Update, program expr.Value, rows place, positions, operands []place) *kernel.Loop {
	places := slices.Clone(positions)
	var elements []expr.Value
	for _, p := range operands {
		if program.IsZero() && p.dtype == rows.dtype {
			p.dtype, rows.dtype = bitTypes[p.dtype.Bits()], bitTypes[p.dtype.Bits()]
		}
		elements = append(elements, expr.Input(len(places), expr.TypeOf(p.dtype)))
		p, _ = p.expand(rows.dims) // the graph's checks have passed
		places = append(places, p)
	}
	if program.IsZero() {
		program = elements[0]
	} else {
		program = program.Substitute(elements...)
	}
	loop := loopOver(append(places, rows))
	loop.Stores = []kernel.Store{{View: len(places), Value: funcs.Storable(program, rows.dtype)}}
	u.Start = expr.Input(0, expr.TypeOf(positions[0].dtype))
	if len(positions) > 1 {
		u.Count = expr.Input(1, expr.TypeOf(positions[1].dtype))
	}
	u.Apply(loop)
	return loop
}

// portPair is an input and an output, by their numbers as ports.
type portPair struct{ input, output int }

// findInPlace returns the outputs that may have the memory of an input, and marks the steps that are then idle. Such an
// output starts as a copy of all of the input, which no step reads once the output has changed.
func findInPlace(steps []*step, ports []place, inputs int) (pairs []portPair) {
	trims := make([][]*step, len(ports))
	copies, lastRead := make([]*step, len(ports)), make([]int, len(ports))
	firstChange := slices.Repeat([]int{len(steps)}, len(ports))
	isPort := func(p place) bool {
		return p.buffer.storage == external && slices.Equal(p.dims, ports[p.buffer.port].dims) && p.same(ports[p.buffer.port])
	}
	for i, s := range steps {
		for _, p := range s.in {
			if p.buffer.storage == external {
				lastRead[p.buffer.port] = i
			}
		}
		update, _ := s.node.Op.(ir.Update)
		for _, p := range s.out {
			switch {
			case p.buffer.storage != external:
			case update.Trims && !s.isCopy:
				trims[p.buffer.port] = append(trims[p.buffer.port], s)
			case s.isCopy && isPort(p) && isPort(s.in[0]) && slices.Equal(s.in[0].dims, p.dims) &&
				s.in[0].offset == p.offset && s.in[0].sameStrides(p) && s.in[0].blocked.IsZero() && p.blocked.IsZero():
				copies[p.buffer.port] = s
			default:
				firstChange[p.buffer.port] = min(firstChange[p.buffer.port], i)
			}
		}
	}
	for output, s := range copies {
		if s != nil && s.in[0].buffer.port < inputs && lastRead[s.in[0].buffer.port] < firstChange[output] {
			pair := portPair{s.in[0].buffer.port, output}
			pairs = append(pairs, pair)
			for _, idle := range append(trims[output], s) {
				idle.idleIf = &pair
			}
		}
	}
	return pairs
}
