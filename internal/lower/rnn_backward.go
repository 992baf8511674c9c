package lower

import (
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/internal/kernel/funcs"
	"github.com/godnn/godnn/op"
)

// backwardPass takes the gradient through an RNN, last layer and last step first. Each step does only what the one
// before it needs; the gradients of the weights follow for all steps at once. Its arrays serve each layer in turn.
type backwardPass struct {
	*network
	weights, stateWeights, projection array

	byState  array // D×T×N×C, by each new h
	byFirst  array // D×1×N×C, by the h that the first step starts from
	byMemory array // D×N×H, by the cell
	// byInput and byRecurrent are D×T×N×G×H, by what x and h add to each gate. They differ only linear before reset.
	byInput, byRecurrent array
	// byScore, and the terms that gradients of weights need, are D×T×N×H.
	byScore, unprojected, resetState array
	byPeephole                       array // D×T×N×3×H
	states                           array // D×T×N×C, the h that each step starts from
}

func (b *builder) rnnBackward(o op.RNN) {
	r := b.network(o)
	if !r.affordable() {
		return
	}
	r.records = b.plain(b.input(op.Workspace))
	each := func(wanted bool, dims ...int) array {
		if !wanted {
			return array{}
		}
		return r.temp(append([]int{r.directions, r.steps, r.batch}, dims...)...)
	}
	p := backwardPass{
		network: r, weights: r.packed(op.Weights, true), stateWeights: r.packed(op.StateWeights, true),
		projection: r.packed(op.ProjectionWeights, true),
		byState:    each(true, r.channels), byFirst: r.temp(r.directions, 1, r.batch, o.StateWeights.Dim(2)),
		byMemory: r.temp(r.directions, r.batch, r.hidden), byInput: each(true, r.gates, r.hidden),
		unprojected: each(b.has(op.ProjectionWeights), r.hidden), resetState: each(o.Algorithm == op.GRU, r.hidden),
		byPeephole: each(b.has(op.PeepholeWeights.Grad()), 3, r.hidden),
		states:     each(b.has(op.StateWeights.Grad()), o.StateWeights.Dim(2)),
	}
	if p.byRecurrent = p.byInput; o.Algorithm == op.GRULinearBeforeReset {
		p.byRecurrent = each(true, r.gates, r.hidden)
	}
	if b.has(op.Scores.Grad()) {
		p.byScore = r.temp(r.layers, r.directions, r.steps, r.batch, r.hidden)
	}
	p.startFromDst()
	for layer := r.layers - 1; layer >= 0; layer-- {
		p.startLayer(layer)
		for step := r.steps - 1; step >= 0; step-- {
			p.step(layer, step)
		}
		p.parameters(layer)
		p.passDown(layer)
	}
	p.sumScores()
}

func (p backwardPass) startFromDst() {
	for d := range p.directions {
		m := p.inDirection(0, d)
		channel := m.kept(p.channels)
		column := channel
		if p.Direction == op.BidirectionalConcat {
			column = channel.shift(d * p.channels)
		}
		grad := m.load(p.b.input(op.Dst.Grad()), p.time(d, m.step), m.sample, column)
		m.store(p.byState, m.ifLive(grad, zero), m.now(channel)...)
		m.emit()
	}
}

func (m moment) addTo(a array, v expr.Value, at ...index) { m.store(a, m.load(a, at...).Add(v), at...) }

func (p backwardPass) startLayer(layer int) {
	m := p.atStep(layer, p.steps-1)
	channel := m.kept(p.channels)
	if given := p.b.input(op.DstState.Grad()); !given.absent() {
		m.addTo(p.byState, m.load(given, m.own(m.sample, channel)...), m.now(channel)...)
		m.emit()
	}
	m = p.atStep(layer, 0)
	m.store(p.byFirst, zero, m.now(m.kept(p.StateWeights.Dim(2)))...)
	m.emit()
	if p.Algorithm == op.LSTM {
		m = p.atStep(layer, 0)
		channel = m.kept(p.hidden)
		given := m.loadOr(zero, p.b.input(op.DstCell.Grad()), m.own(m.sample, channel)...)
		m.store(p.byMemory, given, m.direction, m.sample, channel)
		m.emit()
	}
}

// addToEarlier adds to the gradient by the h that a step starts from.
func (p backwardPass) addToEarlier(m moment, v expr.Value, channel index) {
	if m.step.offset == 0 {
		m.addTo(p.byFirst, v, m.now(channel)...)
	} else {
		m.addTo(p.byState, v, m.earlier().now(channel)...)
	}
}

func (p backwardPass) step(layer, step int) {
	p.throughCell(p.atStep(layer, step))
	// back returns the gradient that some gates pass to the h that they saw.
	back := func(m moment, first, count int, channel index) expr.Value {
		gate, k := m.folded(count).shift(first), m.folded(p.hidden)
		return m.sum(m.load(p.byRecurrent, m.now(gate, k)...).Mul(m.load(p.stateWeights, m.own(channel, gate, k)...)))
	}
	direct := p.gates
	if p.Algorithm == op.GRU {
		direct = 2
		m := p.atStep(layer, step)
		channel := m.kept(p.hidden)
		byProduct, state := back(m, 2, 1, channel), m.stateBefore(channel)
		reset := funcs.Logistic(m.load(p.records, m.field(fixed(1), channel)...))
		m.store(p.resetState, reset.Mul(state), m.now(channel)...)
		m.store(p.byInput, byProduct.Mul(state).Mul(reset).Mul(zero.Const(1).Sub(reset)), m.now(fixed(1), channel)...)
		p.addToEarlier(m, byProduct.Mul(reset), channel)
		m.emit()
	}
	if step == 0 && !p.b.has(op.State.Grad()) {
		return
	}
	m := p.atStep(layer, step)
	channel := m.kept(p.StateWeights.Dim(2))
	grad := back(m, 0, direct, channel)
	if !p.live.absent() {
		grad = m.ifLive(grad, m.load(p.byState, m.now(channel)...))
	}
	p.addToEarlier(m, grad, channel)
	m.emit()
}

// throughCell differentiates the program of the forward step.
func (p backwardPass) throughCell(m moment) {
	channel := m.kept(p.hidden)
	c := m.cellAt(channel)
	var byState expr.Value
	if p.projection.absent() {
		byState = m.load(p.byState, m.now(channel)...)
	} else {
		k := m.folded(p.channels)
		byState = m.sum(m.load(p.byState, m.now(k)...).Mul(m.load(p.projection, m.own(channel, k)...)))
	}
	state, memory := p.advance(c)
	m.store(p.unprojected, m.ifLive(state, zero), m.now(channel)...)
	byMemory := m.load(p.byMemory, m.direction, m.sample, channel)
	grads := funcs.Differentiate([]expr.Value{m.ifLive(state, zero), m.ifLive(memory, c.memory)},
		[]expr.Value{byState, byMemory})
	for gate := range p.gates {
		m.store(p.byInput, grads.By(c.gates[gate]), m.now(fixed(gate), channel)...)
		if p.Algorithm == op.GRULinearBeforeReset {
			m.store(p.byRecurrent, grads.By(c.gates[[...]int{0, 1, 3}[gate]]), m.now(fixed(gate), channel)...)
		}
	}
	for i, peephole := range c.peepholes {
		m.store(p.byPeephole, grads.By(peephole), m.now(fixed(i), channel)...)
	}
	m.store(p.byScore, grads.By(c.score), m.own(m.step, m.sample, channel)...)
	if p.Algorithm == op.LSTM {
		m.store(p.byMemory, grads.By(c.memory), m.direction, m.sample, channel)
	} else if p.Algorithm != op.Vanilla {
		p.addToEarlier(m, grads.By(c.state), channel)
	}
	m.emit()
}

// parameters computes a layer's share of each gradient but those by Src and Scores.
func (p backwardPass) parameters(layer int) {
	// total stores the sum over steps and samples of a term, in an operand whose dims after L×D are given.
	total := func(arg op.Arg, term func(m moment, at []index) expr.Value, firsts []int, dims ...int) {
		for d := 0; d < p.directions && p.b.has(arg.Grad()); d++ {
			m := p.inDirection(layer, d)
			at := m.over(dims)
			for dim, first := range firsts {
				at[dim] = at[dim].shift(first)
			}
			m.sumInto(p.b.output(arg.Grad()), term(m, at), m.own(at...)...)
		}
	}
	load := func(a array) func(m moment, at []index) expr.Value {
		return func(m moment, at []index) expr.Value { return m.load(a, m.now(at...)...) }
	}
	outer := func(a, b array) func(m moment, at []index) expr.Value {
		return func(m moment, at []index) expr.Value { return load(a)(m, at[:1]).Mul(load(b)(m, at[1:])) }
	}
	total(op.Weights, func(m moment, at []index) expr.Value {
		return m.input(at[0]).Mul(load(p.byInput)(m, at[1:]))
	}, nil, p.Weights.Dims()[2:]...)
	total(op.Bias, load(p.byInput), nil, p.gates, p.hidden)
	total(op.PeepholeWeights, load(p.byPeephole), nil, 3, p.hidden)
	total(op.ProjectionWeights, outer(p.unprojected, p.byState), nil, p.hidden, p.channels)
	direct, depth := p.gates, p.StateWeights.Dim(2)
	switch p.Algorithm {
	case op.GRU:
		direct = 2
		total(op.StateWeights, outer(p.resetState, p.byInput), []int{0, 2}, depth, 1, p.hidden)
	case op.GRULinearBeforeReset:
		total(op.Bias, func(m moment, at []index) expr.Value {
			return m.load(p.byRecurrent, m.now(fixed(2), at[1])...)
		}, []int{3}, 1, p.hidden)
	}
	if p.b.has(op.StateWeights.Grad()) {
		total(op.StateWeights, outer(p.statesBefore(layer), p.byRecurrent), nil, depth, direct, p.hidden)
	}

	m := p.atStep(layer, 0)
	channel := m.kept(depth)
	m.store(p.b.output(op.State.Grad()), m.load(p.byFirst, m.now(channel)...), m.own(m.sample, channel)...)
	m.emit()
	m = p.atStep(layer, 0)
	channel = m.kept(p.hidden)
	m.store(p.b.output(op.Cell.Grad()), m.load(p.byMemory, m.direction, m.sample, channel), m.own(m.sample, channel)...)
	m.emit()
}

// statesBefore returns the h that each step of a layer starts from, as D×T×N×C.
func (p backwardPass) statesBefore(layer int) array {
	for first, count := range []int{1, p.steps - 1} {
		m := p.atStep(layer, first)
		m.step = m.kept(count).shift(first)
		channel := m.kept(p.StateWeights.Dim(2))
		m.store(p.states, m.stateBefore(channel), m.now(channel)...)
		m.emit()
	}
	return p.states
}

// passDown computes the gradient by a layer's input, which is the h of the layer below, or Src.
func (p backwardPass) passDown(layer int) {
	if layer == 0 && !p.b.has(op.Src.Grad()) {
		return
	}
	var partial array // of the first direction, where there are two
	for d := range p.directions {
		m := p.inDirection(layer, d)
		channel, gate, k := m.kept(p.Weights.Dim(2)), m.folded(p.gates), m.folded(p.hidden)
		grad := m.sum(m.load(p.byInput, m.now(gate, k)...).Mul(m.load(p.weights, m.own(channel, gate, k)...)))
		switch at := []index{p.time(d, m.step), m.sample, channel}; {
		case layer > 0:
			m.store(p.byState, grad, m.now(channel)...)
		case d < p.directions-1:
			partial = p.temp(p.Src.Dims()...)
			m.store(partial, grad, at...)
		default:
			m.store(p.b.output(op.Src.Grad()), grad.Add(m.loadOr(zero, partial, at...)), at...)
		}
		m.emit()
	}
}

func (p backwardPass) sumScores() {
	if p.byScore.absent() {
		return
	}
	n := p.b.nest()
	at, total := n.over([]int{p.layers, p.steps, p.batch, p.hidden}), zero
	for d := range p.directions {
		total = n.load(p.byScore, at[0], fixed(d), p.time(d, at[1]), at[2], at[3]).Add(total)
	}
	n.sumInto(p.b.output(op.Scores.Grad()), total, at[1], at[2], index{})
}
