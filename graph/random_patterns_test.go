package graph_test

import (
	"math"
	"slices"

	"github.com/godnn/godnn/graph"
	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// The methods here write what the rewrites look for, at times with one detail wrong.

// mostly returns what a rewrite expects, or now and then a near miss.
func mostly[T any](g *grower, usual T, misses ...T) T {
	if g.oneIn(10) {
		return pick(g, misses...)
	}
	return usual
}

// either applies a function with its arguments in any order.
func (g *grower) either(name string, a, b graph.Value) graph.Value {
	if g.oneIn(2) {
		a, b = b, a
	}
	return g.f(name, a, b)
}

func last(v graph.Value) graph.Dim { return v.Dims()[v.Rank()-1] }

func (g *grower) swapLast(v graph.Value) graph.Value {
	return g.Transpose(v, append(ints.Range(0, v.Rank()-2), v.Rank()-1, v.Rank()-2)...)
}

// affine scales and shifts each channel.
func (g *grower) affine(v graph.Value, axis int) graph.Value {
	for range g.IntN(3) {
		along := mostly(g, axis, g.IntN(v.Rank()))
		dims := append([]graph.Dim{v.Dims()[along]}, slices.Repeat(dim.List(1), v.Rank()-1-along)...)
		c := pick(g, g.constant(dims...), g.constant(dims...), g.partner(v))
		if name := pick(g, "add", "mul", "sub", "div"); g.oneIn(4) {
			v = g.f(name, c, v)
		} else {
			v = g.f(name, v, c)
		}
	}
	return v
}

func (g *grower) batchNorm(v graph.Value) graph.Value {
	vector := func() graph.Value { return g.table(tensor.F32, g.specials && g.oneIn(4), v.Dims()[1]) }
	args := graph.Args{op.Src: v, op.Mean: vector(), op.Variance: g.Apply(op.Func{Name: mostly(g, "abs", "identity")}, vector())}
	if g.oneIn(2) {
		args[op.Scale], args[op.Shift] = vector(), vector()
	}
	return g.op(op.BatchNorm{GlobalStats: true, Epsilon: 1}, args)
}

// dequantized returns constant weights that are made from integers, with scales along an axis.
func (g *grower) dequantized(axis int, dims ...graph.Dim) graph.Value {
	t, scales := pick(g, tensor.S8, tensor.U8, tensor.S4), slices.Repeat(dim.List(1), len(dims))
	if axis = mostly(g, axis, g.IntN(len(dims))); g.oneIn(2) {
		scales[axis] = dims[axis]
	}
	args := graph.Args{
		op.Src:          g.table(t, false, dims...),
		op.Src.Scales(): g.Apply(op.Linear(1.0/64, 0), g.table(tensor.F32, g.specials && g.oneIn(4), scales...)),
	}
	if g.oneIn(2) {
		args[op.Src.ZeroPoints()] = g.table(t, false, scales...)
	}
	return g.rounded(g.Op(op.Reorder{}, args, graph.WithResult(op.Dst, g.float)))
}

func (g *grower) quantize(v graph.Value) graph.Value {
	t := pick(g, tensor.U8, tensor.S8)
	scale, zero := g.Scalar(tensor.F32, pick(g, 0.0213, 0.0171)), g.Scalar(t, pick(g, 0.0, 3, 100))
	q := g.op(op.Reorder{}, graph.Args{op.Src: v, op.Dst.Scales(): scale, op.Dst.ZeroPoints(): zero}, graph.WithResult(op.Dst, t))
	args := graph.Args{op.Src: q, op.Src.Scales(): scale, op.Src.ZeroPoints(): zero}
	v = g.op(op.Reorder{}, args, graph.WithResult(op.Dst, g.float))
	return pick(g, g.project, g.convolve, g.rearrange)(v)
}

// project multiplies by one constant matrix or several.
func (g *grower) project(v graph.Value) (result graph.Value) {
	if depth, known := last(v).Const(); !known || v.Rank() < 2 || depth > 64 {
		return g.compute(v)
	}
	for range pick(g, 1, 1, 2, 3) {
		width := pick(g, last(v), dim.Of(5), dim.Of(1), dim.Of(17))
		args := graph.Args{op.Src: v, op.Weights: g.constant(last(v), width)}
		switch g.IntN(5) {
		case 0:
			args[op.Weights] = g.dequantized(1, last(v), width)
		case 1:
			args[op.Weights] = g.swapLast(pick(g, g.constant(width, last(v)), g.dequantized(0, width, last(v))))
		}
		if g.oneIn(3) {
			args[op.Bias] = g.constant(pick(g, width, one))
		}
		earlier := result
		result = g.affine(g.op(op.MatMul{}, args), v.Rank()-1)
		if earlier.IsValid() {
			result = g.note(g.Concat(-1, earlier, result))
		}
	}
	return result
}

func (g *grower) convolve(v graph.Value) graph.Value {
	if !g.isImage(v) || g.elements(v.Dims()[1]) > 40 {
		return g.rearrange(v)
	}
	space, channels, taps := v.Rank()-2, v.Dims()[1], pick(g, 1, 3)
	each := func(n int) []int { return slices.Repeat([]int{n}, space) }
	conv, begin, end := op.Conv{Stride: each(pick(g, 1, 1, 2)), Pad: each(taps / 2)}, dim.List(0, 0), dim.List(0, 0)
	if g.oneIn(2) { // as TensorFlow's SAME
		conv.Pad = each(0)
		for _, n := range v.Dims()[2:] {
			stride := dim.Of(conv.Stride[0])
			total := n.Add(stride).Sub(one).Div(stride).Sub(one).Mul(stride).Add(dim.Of(taps)).Sub(n).Max(dim.Of(0))
			begin, end = append(begin, total.Div(dim.Of(2))), append(end, total.Sub(total.Div(dim.Of(2))))
		}
		end[0] = dim.Of(mostly(g, 0, 1))
		v = g.note(g.Pad(v, g.scalar(mostly(g, 0.0, 1)), begin, end))
	}
	dims := append([]graph.Dim{dim.Of(pick(g, 2, 6)), channels}, dim.List(each(taps)...)...)
	if g.oneIn(4) {
		dims = append([]graph.Dim{channels, one, one}, dims[2:]...)
	}
	args := graph.Args{op.Src: v, op.Weights: pick(g, g.constant(dims...), g.constant(dims...), g.dequantized(0, dims...))}
	transposed := len(dims) == v.Rank() && g.oneIn(6)
	if conv.Pad[0] > 0 || transposed { // a kernel may skip the cells beyond its source, or multiply them as zeros
		args[op.Weights] = g.rounded(g.widened(g.table(g.nominal, false, dims...)))
	}
	if g.oneIn(3) {
		args[op.Bias] = g.constant(dim.Product(dims[:len(dims)-space-1]...))
	}
	if transposed {
		v = g.op(op.Deconv{Stride: conv.Stride}, args)
	} else {
		v = g.op(conv, args)
	}
	if g.oneIn(3) {
		v = g.batchNorm(v)
	}
	return g.affine(v, 1)
}

func (g *grower) reduce(algorithm op.ReduceAlgorithm, v graph.Value, axes ...int) graph.Value {
	return g.of(op.Reduction{Algorithm: mostly(g, algorithm, op.ReduceSum, op.ReduceMin), Axes: mostly(g, axes, []int{0})}, v)
}

// normalize writes out a layer or RMS normalization.
func (g *grower) normalize(v graph.Value) graph.Value {
	if g.isImage(v) && g.oneIn(4) {
		return g.batchNorm(v)
	}
	axes := ints.Range(max(v.Rank()-pick(g, 1, 1, 2), 0), v.Rank())
	if g.oneIn(2) {
		v = g.f(mostly(g, "sub", "add"), v, g.reduce(op.ReduceMean, v, axes...))
	}
	squares := g.f("mul", v, mostly(g, v, g.partner(v)))
	if g.oneIn(2) {
		squares = g.f("power", v, g.scalar(mostly(g, 2.0, 3)))
	}
	shifted := g.either("add", g.reduce(op.ReduceMean, squares, axes...), g.scalar(mostly(g, 0.25, 0, -0.25)))
	switch g.IntN(3) {
	case 0:
		return g.either("mul", v, g.f("power", shifted, g.scalar(mostly(g, -0.5, 0.5))))
	case 1:
		return g.either("mul", v, g.f("div", g.scalar(mostly(g, 1.0, 2)), g.f("sqrt", shifted)))
	}
	return g.affine(g.f("div", v, g.f("sqrt", shifted)), v.Rank()-1)
}

func (g *grower) softmax(v graph.Value, axis int) graph.Value {
	powers := g.f("exp", g.f("sub", v, g.reduce(op.ReduceMax, v, axis)))
	return g.f("div", powers, g.reduce(op.ReduceSum, powers, axis))
}

// spellOut writes a softmax or a GELU in smaller functions.
func (g *grower) spellOut(v graph.Value) graph.Value {
	var curve graph.Value
	switch g.IntN(4) {
	case 0:
		return g.softmax(v, g.IntN(v.Rank()))
	case 1:
		curve = g.f("erf", g.f("div", v, g.scalar(mostly(g, math.Sqrt2, 1.4))))
	case 2:
		curve = g.f(mostly(g, "erf", "tanh"), g.either("mul", v, g.scalar(1/math.Sqrt2)))
	default:
		cube := g.either("mul", g.f("power", v, g.scalar(mostly(g, 3.0, 2))), g.scalar(mostly(g, 0.044715, 0.04)))
		curve = g.f("tanh", g.either("mul", g.either("add", v, cube), g.scalar(math.Sqrt(2/math.Pi))))
	}
	factors := []graph.Value{
		mostly(g, v, g.partner(v)), g.scalar(mostly(g, 0.5, 1)), g.either("add", curve, g.scalar(mostly(g, 1.0, -1))),
	}
	order := g.Perm(3)
	return g.either("mul", g.f("mul", factors[order[0]], factors[order[1]]), factors[order[2]])
}

// rotate swaps the halves of the last axis, as a rotary embedding does.
func (g *grower) rotate(v graph.Value) graph.Value {
	axis, half := v.Rank()-1, last(v).Div(dim.Of(2))
	first, second := g.Slice(v, axis, dim.Of(0), half, 1), g.Slice(v, axis, mostly(g, half, dim.Of(0)), last(v).Sub(half), 1)
	turned := g.note(g.Concat(axis, g.f(mostly(g, "neg", "abs"), second), first))
	return g.f("add", g.f("mul", turned, g.partner(v)), v)
}

func (g *grower) scaled(v graph.Value) graph.Value {
	if !g.oneIn(3) {
		return v
	}
	return g.f(pick(g, "mul", "div"), v, g.scalar(mostly(g, pick(g, 0.5, 2), 0, -1, inf)))
}

func (g *grower) masked(scores graph.Value) graph.Value {
	lowest, _ := g.nominal.Range()
	low := g.scalar(pick(g, -inf, -inf, lowest, -100))
	switch g.IntN(4) {
	case 0:
		return g.either("add", scores, g.f("select", g.scalar(0), low, g.condition(scores)))
	case 1:
		return g.f("select", scores, low, g.condition(scores))
	case 2:
		return g.f("select", low, scores, g.condition(scores))
	}
	return g.f(mostly(g, "add", "mul", "sub"), scores, g.partner(scores))
}

// repeatHeads doubles each head, or as a near miss the whole list of them.
func (g *grower) repeatHeads(v graph.Value, axis int) graph.Value {
	dims := v.Dims()
	v = g.Reshape(v, slices.Insert(slices.Clone(dims), axis, one)...)
	v = g.Expand(v, slices.Insert(slices.Clone(dims), axis, dim.Of(2))...)
	dims[len(dims)-3] = dims[len(dims)-3].Mul(dim.Of(2))
	return g.Reshape(v, dims...)
}

func (g *grower) attend(v graph.Value) graph.Value {
	if v.Rank() < 2 || g.elements(v.Dims()[v.Rank()-2]) > 24 {
		return g.elementwise(v)
	}
	like := func() graph.Value { return pick(g, v, g.Expand(g.partner(v), v.Dims()...)) }
	queries, keys, values := like(), like(), like()
	if v.Rank() >= 3 && v.Rank() < 5 && g.oneIn(4) {
		axis := mostly(g, v.Rank()-2, v.Rank()-3)
		queries, keys, values = g.Concat(-3, queries, like()), g.repeatHeads(keys, axis), g.repeatHeads(values, axis)
	}
	scores := g.scaled(g.matMul(g.scaled(queries), g.scaled(g.swapLast(keys))))
	modest := len(g.floats)
	masks := g.IntN(3)
	for range masks {
		scores = g.masked(scores)
	}
	scores, axis := g.scaled(scores), v.Rank()-mostly(g, 1, 2)
	var weights graph.Value
	if g.oneIn(5) {
		weights = g.softmax(scores, axis)
	} else {
		logarithms := mostly(g, false, true) && masks == 0 // that of a masked score is the lowest float again
		weights = g.of(op.Softmax{Axis: axis, Log: logarithms, InfAsZero: g.oneIn(6)}, scores)
	}
	g.floats, g.others = g.floats[:modest], append(g.others, g.floats[modest:]...) // sums of the lowest float overflow
	if g.oneIn(3) {
		weights = g.f("select", g.scalar(mostly(g, 0.0, 1)), weights, g.f(mostly(g, "isnan", "isinf"), weights))
	}
	return g.matMul(weights, values)
}
