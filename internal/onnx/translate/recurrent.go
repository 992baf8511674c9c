package translate

import (
	"slices"

	"github.com/godnn/godnn/graph"
	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/op"
)

var recurrentRules = map[string]rule{
	"RNN":  cell{op.Vanilla, []int{0}}.rule,
	"GRU":  cell{op.GRU, []int{0, 1, 2}}.rule,
	"LSTM": cell{op.LSTM, []int{0, 2, 3, 1}}.rule,
}

type cell struct {
	algorithm op.RNNAlgorithm
	gates     []int // ONNX's number for each gate of package op
}

var (
	directions = map[string]op.Direction{
		"forward": op.LeftToRight, "reverse": op.RightToLeft, "bidirectional": op.BidirectionalConcat,
	}
	vanillaActivations = map[string]op.Func{"Tanh": op.Tanh(), "Relu": op.ReLU(), "Sigmoid": op.Sigmoid()}
)

func unusualActivations(a attributes) bool {
	given := a.stringsAttr("activations")
	if len(given) == 0 {
		return false
	}
	usual := map[string][]string{"GRU": {"Sigmoid", "Tanh"}, "LSTM": {"Sigmoid", "Tanh", "Tanh"}}[a.Op]
	if _, ok := vanillaActivations[given[0]]; ok && usual == nil {
		usual = given[:1]
	}
	return !slices.Equal(given, usual) && !slices.Equal(given, slices.Repeat(usual, 2))
}

func (c cell) rule(n *node) value {
	rnn := op.RNN{Algorithm: c.algorithm, Direction: directions[n.stringAttr("direction", "forward")]}
	if c.algorithm == op.Vanilla {
		rnn.Activation = vanillaActivations[n.stringAttr("activations", "Tanh")]
	}
	if n.flag("linear_before_reset") {
		rnn.Algorithm = op.GRULinearBeforeReset
	}
	// With layout 1, the batch comes before the time and the directions.
	swapped := func(v value) value { return n.moveAxis(v, 0, n.intAttr("layout", 0)) }
	x := swapped(n.ranked(0, 3))
	args := c.weights(n, rnn.Algorithm)
	args[op.Src], args[op.Lengths] = x, n.optional(4)
	for i, arg := range []op.Arg{op.State, op.Cell} {
		if n.has(5 + i) {
			args[arg] = n.unsqueeze(swapped(n.ranked(5+i, 3)), 0)
		}
	}
	var options []graph.OpOption
	states := []op.Arg{op.DstState, op.DstCell}
	for i, arg := range states {
		if n.wants(1 + i) {
			options = append(options, graph.WithResult(arg, x.DType()))
		}
	}
	y := n.op(rnn, args, options...)
	for i, arg := range states {
		if n.wants(1 + i) {
			n.results[1+i] = swapped(n.squeeze(y.Result(arg), 0))
		}
	}
	y = n.reshape(y, size(x, 0), size(x, 1), size(args[op.Weights], 1), size(args[op.Weights], 4))
	if n.flag("layout") {
		return n.moveAxis(y, 1, 0)
	}
	return n.moveAxis(y, 2, 1)
}

// weights returns the learned operands, with their gates and axes in the order of package op.
func (c cell) weights(n *node, algorithm op.RNNAlgorithm) graph.Args {
	recurrent := n.fixed(n.ranked(2, 3))
	ways, hidden := size(recurrent, 0), size(recurrent, 2)
	declared := n.intAttr("hidden_size", n.static(hidden))
	require(dim.Of(declared) == hidden, "hidden_size is %d, but the weights have %v", declared, hidden)
	gated := func(v value, order []int) value {
		v = n.reshape(v, append([]dim.Dim{one, ways, dim.Of(len(order)), hidden}, v.Dims()[2:]...)...)
		if slices.IsSorted(order) {
			return v
		}
		return n.gather(v, n.vector(order...), 2)
	}
	args := graph.Args{
		op.Weights:      n.moveAxis(gated(n.fixed(n.ranked(1, 3)), c.gates), 4, 2),
		op.StateWeights: n.moveAxis(gated(recurrent, c.gates), 4, 2),
	}
	if n.has(7) {
		args[op.PeepholeWeights] = gated(n.ranked(7, 2), []int{0, 2, 1})
	}
	if !n.has(3) {
		return args
	}
	width := hidden.Mul(dim.Of(len(c.gates)))
	halves := n.splitAll(n.ranked(3, 2), 1, []dim.Dim{width, width})
	first, second := gated(halves[0], c.gates), gated(halves[1], c.gates)
	args[op.Bias] = n.apply("add", first, second)
	if two := dim.Of(2); algorithm == op.GRULinearBeforeReset {
		summed := n.slice(args[op.Bias], 2, zero, two, 1)
		args[op.Bias] = n.concat(2, summed, n.slice(first, 2, two, one, 1), n.slice(second, 2, two, one, 1))
	}
	return args
}
