package lower

import (
	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/internal/kernel/funcs"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// network is an RNN being lowered. All directions of a layer advance in the same kernels, so its arrays count steps in
// the order in which they are taken; only Src, Dst, Scores and Lengths count time.
type network struct {
	op.RNN
	b *builder

	layers, directions, steps, batch int
	gates, slots, hidden, channels   int // G; the gate inputs in a record; H; C
	// records is the workspace, L×D×T×N×record.
	records array
	// scores and live are D×T×N, if there are Scores and Lengths.
	scores, live array
}

func (b *builder) network(o op.RNN) *network {
	r := &network{
		RNN: o, b: b, layers: o.Weights.Dim(0), directions: o.Weights.Dim(1), steps: o.Src.Dim(0), batch: o.Src.Dim(1),
		gates: o.Weights.Dim(3), slots: o.Weights.Dim(3), hidden: o.Weights.Dim(4), channels: o.Weights.Dim(4),
	}
	if o.Algorithm == op.GRULinearBeforeReset {
		r.slots++
	}
	if b.has(op.ProjectionWeights) {
		r.channels = o.ProjectionWeights.Dim(3)
	}
	b.follow(op.Dst, tensor.Desc{})
	r.scores = r.bySteps(op.Scores, func(n *nest, time, sample index) expr.Value {
		return n.load(b.input(op.Scores), time, sample, index{})
	})
	r.live = r.bySteps(op.Lengths, func(n *nest, time, sample index) expr.Value {
		now, length := funcs.Promote(n.counter(time), n.load(b.input(op.Lengths), sample))
		return now.Less(length)
	})
	return r
}

func (r *network) affordable() bool { return r.b.reserve(r.layers*r.steps, "steps in all layers") }

func (r *network) temp(dims ...int) array { return r.b.temp(tensor.Dense(tensor.F32, dims...)) }

// time returns when a direction takes a step.
func (r *network) time(direction int, step index) index {
	if direction == 1 || r.Direction == op.RightToLeft {
		return step.times(-1).shift(r.steps - 1)
	}
	return step
}

// bySteps tabulates a value for each direction, step and sample, if the operand that it comes from is present.
func (r *network) bySteps(arg op.Arg, value func(n *nest, time, sample index) expr.Value) array {
	if !r.b.has(arg) {
		return array{}
	}
	table := r.temp(r.directions, r.steps, r.batch)
	for d := range r.directions {
		n := r.b.nest()
		step, sample := n.kept(r.steps), n.kept(r.batch)
		n.store(table, value(n, r.time(d, step), sample), fixed(d), step, sample)
		n.emit()
	}
	return table
}

// moment is a nest over the samples of one layer, at some of its directions and steps.
type moment struct {
	*nest
	r                              *network
	layer, direction, step, sample index
}

// atStep spans every direction.
func (r *network) atStep(layer, step int) moment {
	n := r.b.contraction(r.FPMath)
	return moment{n, r, fixed(layer), n.kept(r.directions), fixed(step), n.kept(r.batch)}
}

// inDirection spans every step.
func (r *network) inDirection(layer, direction int) moment {
	n := r.b.contraction(r.FPMath)
	return moment{n, r, fixed(layer), fixed(direction), n.kept(r.steps), n.kept(r.batch)}
}

// own returns indices into an operand whose dims start with L×D.
func (m moment) own(rest ...index) []index { return join(rest, m.layer, m.direction) }

// now returns indices into an array whose dims start with D×T×N.
func (m moment) now(rest ...index) []index { return join(rest, m.direction, m.step, m.sample) }

// field returns the indices of a part of the record, which is h at slot -1.
func (m moment) field(slot, channel index) []index {
	return m.own(m.step, m.sample, slot.times(m.r.hidden).plus(channel).shift(m.r.channels))
}

func (m moment) stateField(channel index) []index { return m.own(m.step, m.sample, channel) }

func (m moment) earlier() moment {
	m.step = m.step.shift(-1)
	return m
}

var zero = expr.Const(expr.Float, 0)

// stateBefore and cellBefore load what a step starts from.
func (m moment) stateBefore(channel index) expr.Value {
	if m.step.offset == 0 {
		return m.loadOr(zero, m.b.input(op.State), m.own(m.sample, channel)...)
	}
	return m.load(m.r.records, m.earlier().stateField(channel)...)
}

func (m moment) cellBefore(channel index) expr.Value {
	if m.step.offset == 0 {
		return m.loadOr(zero, m.b.input(op.Cell), m.own(m.sample, channel)...)
	}
	return m.load(m.r.records, m.earlier().field(fixed(m.r.slots), channel)...)
}

// input loads from the layer's input, in a moment of one direction.
func (m moment) input(channel index) expr.Value {
	if m.layer.offset == 0 {
		return m.load(m.b.input(op.Src), m.r.time(m.direction.offset, m.step), m.sample, channel)
	}
	m.layer = m.layer.shift(-1)
	return m.load(m.r.records, m.stateField(channel)...)
}

// ifLive chooses by whether the step lies within its sequence's length.
func (m moment) ifLive(yes, no expr.Value) expr.Value {
	return m.loadOr(expr.IntConst(expr.Bool, 1), m.r.live, m.now()...).Select(yes, no)
}

// cell is the values that one channel of one step is computed from.
type cell struct {
	gates         []expr.Value // their inputs
	state, memory expr.Value   // the h and the cell before
	peepholes     [3]expr.Value
	score         expr.Value
}

// cellAt loads a cell from the records.
func (m moment) cellAt(channel index) cell {
	c := cell{state: zero, memory: zero, score: m.loadOr(zero, m.r.scores, m.now()...)}
	for slot := range m.r.slots {
		c.gates = append(c.gates, m.load(m.r.records, m.field(fixed(slot), channel)...))
	}
	for i := range c.peepholes {
		c.peepholes[i] = m.loadOr(zero, m.b.input(op.PeepholeWeights), m.own(fixed(i), channel)...)
	}
	if m.r.Algorithm == op.LSTM {
		c.memory = m.cellBefore(channel)
	} else if m.r.Algorithm != op.Vanilla {
		c.state = m.stateBefore(channel)
	}
	return c
}

// advance returns the new h, before any projection, and the new cell.
func (r *network) advance(c cell) (state, memory expr.Value) {
	switch r.Algorithm {
	case op.Vanilla:
		return r.b.apply(r.Activation, c.gates[0]).Convert(expr.Float), zero
	case op.LSTM:
		gate := func(g, peephole int, memory expr.Value) expr.Value {
			if c.peepholes[peephole].Is(0) {
				return funcs.Logistic(c.gates[g])
			}
			return funcs.Logistic(c.peepholes[peephole].FMA(memory, c.gates[g]))
		}
		memory = gate(1, 1, c.memory).FMA(c.memory, gate(0, 0, c.memory).Mul(c.gates[2].Tanh()))
		return gate(3, 2, memory).Mul(memory.Tanh()), memory
	}
	candidate := c.gates[2]
	if r.Algorithm == op.GRULinearBeforeReset {
		candidate = funcs.Logistic(c.gates[1]).FMA(c.gates[3], candidate)
	}
	update, candidate := funcs.Logistic(c.gates[0]).Mul(zero.Const(1).Sub(c.score)), candidate.Tanh()
	return update.FMA(c.state.Sub(candidate), candidate), zero
}

// packed returns weights that many kernels read, whose last dim is summed in a backward pass and kept otherwise.
func (r *network) packed(arg op.Arg, backward bool) array {
	if !r.b.has(arg) {
		return array{}
	}
	last := r.b.descs[arg].Rank() - 1
	use := roles{batch: append(ints.Range(0, 2), ints.Range(3, last)...), n: last, k: []int{2}}
	if backward {
		use = roles{batch: ints.Range(0, 2), n: 2, k: ints.Range(3, last+1)}
	}
	use.reused = arg != op.Weights && r.steps > 1
	return r.b.weights(arg, use, quantized{array: r.records}, r.FPMath).array
}

func (b *builder) rnn(o op.RNN) {
	r := b.network(o)
	if !r.affordable() {
		return
	}
	if r.records = b.output(op.Workspace); r.records.absent() {
		r.records = r.temp(r.layers, r.directions, r.steps, r.batch, r.channels+(r.slots+1)*r.hidden)
	}
	pass := forwardPass{network: r, weights: r.packed(op.Weights, false), stateWeights: r.packed(op.StateWeights, false),
		projection: r.packed(op.ProjectionWeights, false), between: r.temp(r.directions, r.batch, r.gates, r.hidden)}
	if o.Algorithm == op.GRU {
		pass.resetState = r.temp(r.directions, r.batch, r.hidden)
	}
	for layer := range r.layers {
		for d := range r.directions {
			pass.projectInputs(r.inDirection(layer, d))
		}
		for step := range r.steps {
			pass.step(layer, step)
		}
	}
	r.deliver()
}

type forwardPass struct {
	*network
	weights, stateWeights, projection array
	// between carries values from one kernel of a step to the next. It is D×N×G×H.
	between array
	// resetState is what the last gate of a GRU sees of the state. It is D×N×H, and serves every step.
	resetState array
}

// projectInputs starts the input of each gate at every step, in one contraction.
func (p forwardPass) projectInputs(m moment) {
	gate, channel, k := m.kept(p.gates), m.kept(p.hidden), m.folded(p.Weights.Dim(2))
	total := m.sum(m.input(k).Mul(m.load(p.weights, m.own(k, gate, channel)...)))
	m.store(p.records, total.Add(m.loadOr(zero, p.b.input(op.Bias), m.own(gate, channel)...)), m.field(gate, channel)...)
	m.emit()
}

func (p forwardPass) step(layer, step int) {
	fromState := step > 0 || p.b.has(op.State)
	if fromState {
		p.recur(layer, step)
	}
	m := p.atStep(layer, step)
	channel := m.kept(p.hidden)
	c := m.cellAt(channel)
	for gate := range p.gates {
		slot, recurrent := gate, zero
		if fromState {
			recurrent = m.load(p.between, m.direction, m.sample, fixed(gate), channel)
		}
		if gate == 2 && p.Algorithm == op.GRULinearBeforeReset {
			slot = 3
			c.gates[slot] = m.loadOr(zero, p.b.input(op.Bias), m.own(fixed(slot), channel)...)
		}
		if c.gates[slot] = c.gates[slot].Add(recurrent); p.b.has(op.Workspace) {
			m.store(p.records, c.gates[slot], m.field(fixed(slot), channel)...)
		}
	}
	state, memory := p.advance(c)
	if p.Algorithm == op.LSTM {
		m.store(p.records, m.ifLive(memory, c.memory), m.field(fixed(p.slots), channel)...)
	}
	if !p.projection.absent() {
		m.store(p.between, state, m.direction, m.sample, fixed(0), channel)
		m.emit()
		m = p.atStep(layer, step)
		k := m.folded(p.hidden)
		channel = m.kept(p.channels)
		state = m.sum(m.load(p.between, m.direction, m.sample, fixed(0), k).Mul(m.load(p.projection, m.own(k, channel)...)))
	}
	if !p.live.absent() {
		state = m.ifLive(state, m.stateBefore(channel))
	}
	m.store(p.records, state, m.stateField(channel)...)
	m.emit()
}

// recur leaves in between what the state adds to each gate.
func (p forwardPass) recur(layer, step int) {
	multiply := func(first, count int, state func(m moment, k index) expr.Value) {
		m := p.atStep(layer, step)
		gate, channel, k := m.kept(count).shift(first), m.kept(p.hidden), m.folded(p.StateWeights.Dim(2))
		total := m.sum(state(m, k).Mul(m.load(p.stateWeights, m.own(k, gate, channel)...)))
		m.store(p.between, total, m.direction, m.sample, gate, channel)
		m.emit()
	}
	if p.Algorithm != op.GRU {
		multiply(0, p.gates, moment.stateBefore)
		return
	}
	multiply(0, 2, moment.stateBefore)
	m := p.atStep(layer, step)
	channel := m.kept(p.hidden)
	reset := m.load(p.records, m.field(fixed(1), channel)...).Add(m.load(p.between, m.direction, m.sample, fixed(1), channel))
	m.store(p.resetState, funcs.Logistic(reset).Mul(m.stateBefore(channel)), m.direction, m.sample, channel)
	m.emit()
	multiply(2, 1, func(m moment, k index) expr.Value { return m.load(p.resetState, m.direction, m.sample, k) })
}

// deliver stores the outputs from the records.
func (r *network) deliver() {
	outputs := 1
	if r.Direction == op.BidirectionalConcat {
		outputs = 2
	}
	for first := range outputs {
		m := r.inDirection(r.layers-1, first)
		time, channel, total := m.step, m.kept(r.channels), zero
		for d := first; d < first+r.directions/outputs; d++ {
			m.direction, m.step = fixed(d), r.time(d, time)
			total = m.ifLive(m.load(r.records, m.stateField(channel)...), zero).Add(total)
		}
		m.finish(nil, total, time, m.sample, channel.shift(first*r.channels))
	}
	for _, last := range []struct {
		arg         op.Arg
		first, size int
	}{{op.DstState, 0, r.channels}, {op.DstCell, r.channels + r.slots*r.hidden, r.hidden}} {
		m := r.atStep(0, r.steps-1)
		m.layer = m.kept(r.layers)
		channel := m.kept(last.size)
		m.store(r.b.output(last.arg), m.load(r.records, m.stateField(channel.shift(last.first))...),
			m.own(m.sample, channel)...)
		m.emit()
	}
}
