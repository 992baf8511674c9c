package bench

import (
	"slices"
	"strings"

	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

var (
	directions = map[string]op.Direction{
		"right2left": op.RightToLeft, "concat": op.BidirectionalConcat, "sum": op.BidirectionalSum,
	}
	rnnActivations = map[string]op.Func{"RELU": op.LeakyReLU(0.9), "TANH": op.Tanh(), "LOGISTIC": op.Sigmoid()}
	rnnCells       = map[string]struct {
		algorithm     op.RNNAlgorithm
		gates, biases int
	}{
		"VANILLA_RNN": {op.Vanilla, 1, 1}, "VANILLA_LSTM": {op.LSTM, 4, 4},
		"VANILLA_GRU": {op.GRU, 3, 3}, "LBR_GRU": {op.GRULinearBeforeReset, 3, 4},
		"VANILLA_AUGRU": {op.GRU, 3, 3}, "LBR_AUGRU": {op.GRULinearBeforeReset, 3, 4},
	}
)

func (b *builder) rnn() op.Op {
	cell := rnnCells[b.Option("alg")]
	r := op.RNN{Algorithm: cell.algorithm, Direction: directions[b.Option("direction")]}
	if cell.algorithm == op.Vanilla {
		if r.Activation = rnnActivations[b.Option("activation")]; r.Activation.Name == "" {
			b.invalid("VANILLA_RNN needs an activation")
		}
	}
	data, bias := b.rnnTypes()
	l, t, n, hidden, state := b.Size("l"), b.Size("t"), b.Size("mb"), b.Size("dhc"), b.Size("dic")
	d, outputs := 1, state
	if r.Direction >= op.BidirectionalConcat {
		d = 2
	}
	if r.Direction == op.BidirectionalConcat {
		outputs *= 2
	}
	r.Src = b.rnnData(data, b.tagOrAny("tag", 0), t, n, b.Size("slc"))
	r.Dst = b.rnnData(data, b.tagOrAny("tag", 2), t, n, outputs)
	r.State = b.rnnData(data, "any", l, d, n, b.Size("sic"))
	r.DstState = b.rnnData(data, "any", l, d, n, state)
	r.Weights = b.desc(data, b.tagOrAny("tag", 1), l, d, b.Size("slc"), cell.gates, hidden)
	r.StateWeights = b.desc(data, b.tagOrAny("tag", 1), l, d, b.Size("sic"), cell.gates, hidden)
	r.Bias = b.desc(bias, "any", l, d, cell.biases, hidden)
	if cell.algorithm == op.LSTM {
		r.Cell = b.rnnData(bias, "any", l, d, n, hidden)
		r.DstCell = r.Cell
	}
	if b.Bool("with-peephole") {
		r.PeepholeWeights = b.desc("f32", "any", l, d, 3, hidden)
	}
	if b.Bool("with-projection") {
		r.ProjectionWeights = b.desc(data, "any", l, d, hidden, state)
	}
	if strings.HasSuffix(b.Option("alg"), "AUGRU") {
		r.Scores = b.desc(data, "abc", t, n, 1)
	}
	if b.training() {
		r.Workspace = tensor.Any(tensor.F32)
	}
	return r
}

// rnnTypes reads --cfg, where a trailing f32 is the type of the bias and the cell.
func (b *builder) rnnTypes() (data, bias string) {
	cfg := b.Option("cfg")
	if strings.Contains(cfg, "8") {
		b.missing("int8 recurrent networks")
	}
	if b.Bool("skip-nonlinear") {
		b.missing("--skip-nonlinear")
	}
	if data, wide := strings.CutSuffix(cfg, "16f32"); wide {
		return data + "16", "f32"
	}
	return cfg, cfg
}

// rnnData describes a sequence or a state. Without trivial strides, a gap follows each vector of channels.
func (b *builder) rnnData(dtype, tag string, dims ...int) tensor.Desc {
	if b.Bool("trivial-strides") {
		return b.desc(dtype, tag, dims...)
	}
	if tag == "any" {
		tag = "abx"
	}
	wider := slices.Clone(dims)
	wider[len(dims)-1]++
	return b.checked(b.desc(dtype, tag, wider...).Sub(make([]int, len(dims)), dims))
}
