package oracle

import (
	"math"
	"slices"

	"github.com/godnn/godnn/op"
)

// backward runs the forward definition on a tape, and then the tape in reverse.
func (e *Evaluation) backward(b op.Backward, given map[op.Arg]Array) error {
	c := newCalculation(b.Forward, given)
	steps, wanted := &tape{}, map[op.Arg]*node{}
	for _, operand := range op.Operands(b.Forward) {
		if _, ok := b.Grads[operand.Arg.Grad()]; ok && !operand.Output {
			c.in[operand.Arg].tape, wanted[operand.Arg.Grad()] = steps, c.in[operand.Arg]
		}
	}
	if dst := c.fromResult(b); dst != nil {
		c.out[op.Dst] = dst
	} else if c.forward(b.Forward); c.err != nil {
		return c.err
	}
	if saved := c.in[op.Dst]; saved != nil && len(c.post) > 0 {
		// The last step is a ReLU, which was open wherever the Dst that is given is positive.
		c.post = c.post[:len(c.post)-1]
		c.out[op.Dst] = c.finish(c.out[op.Dst]).assume(saved.Data).call("relu")
	} else {
		c.out[op.Dst] = c.finish(c.out[op.Dst])
	}
	for arg, n := range c.out {
		if grad, ok := given[arg.Grad()]; ok {
			addTo(n.gradient(), grad.Data)
		}
	}
	for _, step := range slices.Backward(*steps) {
		step()
	}
	for arg, n := range wanted {
		e.Outputs[arg] = Array{n.Dims, n.gradient()}
	}
	e.Scale = RMS(given[op.Dst.Grad()].Data) * c.gain()
	return nil
}

// gain returns how much an operation magnifies the terms that cancel in its gradient.
func (c *calculation) gain() float64 {
	if variance := c.in[op.Variance]; variance != nil && len(variance.Data) > 0 {
		return max(1/math.Sqrt(slices.Min(variance.Data)+c.epsilon), 1)
	}
	return 1
}

// fromResult stands in for a forward operation whose backward pass reads Dst in place of Src. Otherwise it is nil.
func (c *calculation) fromResult(b op.Backward) *node {
	src, dst := c.in[op.Src], c.in[op.Dst]
	if _, softmax := b.Forward.(op.Softmax); dst == nil || !softmax && !b.FromDst {
		return nil
	}
	return derive(dst.Array, func(grad []float64) {
		g := constant(Array{dst.Dims, grad})
		switch o := b.Forward.(type) {
		case op.Eltwise:
			g = g.mul(apply(one(func(y float64) float64 { return slopeAtResult(o.Func, y) }, nil), dst))
		case op.Softmax:
			if rows := with(dst.Dims, o.Axis, 1); o.Log {
				g = g.sub(dst.call("exp").mul(g.sumTo(rows)))
			} else {
				g = dst.mul(g.sub(g.mul(dst).sumTo(rows)))
			}
		}
		addTo(src.gradient(), g.Data)
	}, src)
}
