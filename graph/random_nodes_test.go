package graph_test

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/godnn/godnn/graph"
	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

var (
	inf, nan = math.Inf(1), math.NaN()
	length   = dim.Named("length")
	one      = dim.Of(1)
)

// grower adds random nodes to a graph. A seed always gives the same graph.
type grower struct {
	graph.Graph
	*rand.Rand
	nominal  tensor.DType     // of the data
	float    tensor.DType     // of most values: the same, or f64 under noise, so that they need not overflow
	specials bool             // whether data has infinities and NaNs
	runs     []map[string]int // the sizes that the graph will run at
	floats   []graph.Value    // of that type, and of a size to go on with
	others   []graph.Value    // which can only be outputs
	story    []string         // the functions and operations so far, for a failure's report
	noise    *noise           // if set, it follows each node that rounds
}

func pick[T any](g *grower, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g *grower) oneIn(n int) bool { return g.IntN(n) == 0 }

// extremes returns the least and the greatest value of a dim in the runs.
func (g *grower) extremes(d graph.Dim) (least, most int) {
	least = math.MaxInt
	for _, sizes := range g.runs {
		n, _ := d.Eval(sizes) // the graph reports any error
		least, most = min(least, n), max(most, n)
	}
	return least, most
}

func (g *grower) elements(dims ...graph.Dim) int {
	count := 1
	for _, d := range dims {
		_, most := g.extremes(d)
		count *= max(most, 1)
	}
	return count
}

// note makes a node's result available to later ones.
func (g *grower) note(v graph.Value) graph.Value {
	const mostElements = 1500
	if v.DType() == g.float && v.Rank() > 0 && g.elements(v.Dims()...) <= mostElements {
		g.floats = append(g.floats, v)
	} else {
		g.others = append(g.others, v)
	}
	return v
}

func (g *grower) widened(v graph.Value) graph.Value {
	if g.float == g.nominal {
		return v
	}
	return g.Cast(v, g.float)
}

func (g *grower) rounded(v graph.Value) graph.Value { return g.noisy(v, false) }

func (g *grower) noisy(v graph.Value, signsZeros bool) graph.Value {
	if g.noise == nil || !v.DType().IsFloat() {
		return v
	}
	add := func(_ context.Context, in, out []*tensor.Tensor) error {
		g.noise.add(in[0], out[0], signsZeros)
		return nil
	}
	return g.Host("noise", add, []graph.Value{v}, graph.Type{DType: v.DType(), Dims: v.Dims()})[0]
}

func (g *grower) call(f op.Func, args ...graph.Value) graph.Value {
	g.story = append(g.story, fmt.Sprint(f.Name, args))
	return g.note(g.noisy(g.Apply(f, args...), slices.Contains([]string{"min", "max", "relu", "clip"}, f.Name)))
}

func (g *grower) f(name string, args ...graph.Value) graph.Value {
	return g.call(op.Func{Name: name}, args...)
}

func (g *grower) op(o op.Op, args graph.Args, options ...graph.OpOption) graph.Value {
	g.story = append(g.story, fmt.Sprint(o.Kind(), args))
	return g.note(g.noisy(g.Op(o, args, options...), true))
}

func (g *grower) of(o op.Op, v graph.Value) graph.Value { return g.op(o, graph.Args{op.Src: v}) }

func (g *grower) matMul(a, b graph.Value) graph.Value {
	return g.op(op.MatMul{}, graph.Args{op.Src: a, op.Weights: b})
}

func (g *grower) scalar(x float64) graph.Value {
	g.story = append(g.story, fmt.Sprint(x))
	return g.widened(g.Scalar(g.nominal, x))
}

// data returns random elements. Few tensors have special values, and few of them, or all results would be NaN.
func data(r *rand.Rand, t tensor.DType, specials bool, dims ...int) *tensor.Tensor {
	elements := must(tensor.New(t, dims...))
	lowest, highest := t.Range()
	for i := range elements.Len() {
		if t.IsFloat() {
			elements.Set(i, 3*r.Float64()-1.5)
		} else {
			elements.Set(i, max(lowest, -100)+r.Float64()*(min(highest, 200)-max(lowest, -100)))
		}
	}
	edges := []float64{0, math.Copysign(0, -1), 1, -1}
	if specials {
		edges = append(edges, inf, -inf, nan, inf, -inf, nan)
	}
	for range min(r.IntN(4), elements.Len()) {
		elements.Set(r.IntN(elements.Len()), edges[r.IntN(len(edges))])
	}
	return elements
}

// table returns a constant that broadcasts to some dims.
func (g *grower) table(t tensor.DType, specials bool, dims ...graph.Dim) graph.Value {
	sizes := make([]int, len(dims))
	for i, d := range dims {
		if n, known := d.Const(); known {
			sizes[i] = n
		} else {
			sizes[i] = 1
		}
	}
	return g.Constant(data(g.Rand, t, specials, sizes...))
}

// constant returns a float that is given, or is computed from one that is.
func (g *grower) constant(dims ...graph.Dim) graph.Value {
	c := g.widened(g.table(g.nominal, g.specials && g.oneIn(4), dims...))
	switch g.IntN(12) {
	case 0:
		c = g.Apply(op.Linear(0.4, 0), c)
	case 1:
		c = g.Apply(op.Func{Name: "reciprocal"}, c)
	}
	return g.rounded(c)
}

// thinned returns dims that broadcast to those of v.
func (g *grower) thinned(v graph.Value) []graph.Dim {
	dims := v.Dims()[g.IntN(v.Rank()+1):]
	for i := range dims {
		dims[i] = pick(g, dims[i], one)
	}
	return dims
}

// partner returns a value that broadcasts to v: one of the graph's, or a constant.
func (g *grower) partner(v graph.Value) graph.Value {
	differs := func(w graph.Value) bool {
		return w.Rank() > v.Rank() ||
			!slices.EqualFunc(w.Dims(), v.Dims()[v.Rank()-w.Rank():], func(a, b graph.Dim) bool { return a == b || a == one })
	}
	switch fitting := slices.DeleteFunc(slices.Clone(g.floats), differs); {
	case len(fitting) > 0 && g.oneIn(2):
		return pick(g, fitting...)
	case g.oneIn(3) && g.specials:
		return g.scalar(pick(g, 0, 1, inf, -inf, nan))
	case g.oneIn(3):
		return g.scalar(pick(g, 0, 1, -1, 0.5, 2, -7.5))
	}
	return g.constant(g.thinned(v)...)
}

// condition returns bools that broadcast to v. They may be the same everywhere.
func (g *grower) condition(v graph.Value) graph.Value {
	switch g.IntN(5) {
	case 0:
		return g.Expand(g.Scalar(tensor.Bool, float64(g.IntN(2))), g.thinned(v)...)
	case 1:
		return g.f(pick(g, "lt", "ge", "ne"), v, g.partner(v))
	case 2:
		return g.f("lt", g.Iota(v.Dims()[v.Rank()-1]), g.Scalar(tensor.S64, float64(g.IntN(4))))
	}
	return g.table(tensor.Bool, false, g.thinned(v)...)
}

func (g *grower) elementwise(v graph.Value) graph.Value {
	switch g.IntN(12) {
	case 0, 1, 2:
		return g.call(pick(g, op.ReLU(), op.Tanh(), op.GELU(), op.Sigmoid(), op.SiLU(), op.LeakyReLU(0.25), op.Clip(-1, 0.5)), v)
	case 3:
		return g.f(pick(g, "abs", "neg", "square", "exp", "log", "sqrt", "reciprocal", "sin", "erf", "floor", "sign"), v)
	case 4:
		return g.f("power", v, g.scalar(pick(g, 0, 1, 2, 3, -1, -2, 0.5, -0.5)))
	case 5, 6:
		choices := []graph.Value{v, g.partner(v)}
		first := g.IntN(2)
		return g.f("select", choices[first], choices[1-first], g.condition(v))
	case 7:
		return g.op(op.Binary{Func: pick(g, op.Add(), op.Mul())}, graph.Args{op.Src: v, op.Src.At(1): g.partner(v)})
	case 8:
		return g.f(pick(g, "sub", "div", "max"), g.partner(v), v)
	}
	return g.f(pick(g, "add", "add", "mul", "mul", "sub", "div", "min", "max", "prelu"), v, g.partner(v))
}

// convert goes through another type, and does something there.
func (g *grower) convert(v graph.Value) graph.Value {
	t := pick(g, tensor.F32, tensor.F16, tensor.BF16, tensor.F64, tensor.S64, tensor.S32, tensor.S8, tensor.U8, tensor.Bool)
	if t.IsInt() {
		v = g.call(op.Linear(9.1, 0.3), v)
	}
	v = g.rounded(g.Cast(v, t))
	g.others = append(g.others, v)
	if t.IsInt() && g.oneIn(2) {
		v = g.f(pick(g, "add", "mul", "max", "div_trunc", "mod", "xor"), v, g.table(t, false, g.thinned(v)...))
	}
	return g.note(g.rounded(g.Cast(v, g.float)))
}

func (g *grower) rearrange(v graph.Value) graph.Value {
	dims, axis := v.Dims(), g.IntN(v.Rank())
	n, known := dims[axis].Const()
	switch choice := g.IntN(12); {
	case choice == 0 && axis > 0:
		v = g.Reshape(v, slices.Replace(dims, axis-1, axis+1, dims[axis-1].Mul(dims[axis]))...)
	case choice == 1 && known && v.Rank() < 5:
		v = g.Reshape(v, slices.Replace(dims, axis, axis+1, dim.Of(2-n%2), dim.Of(n/(2-n%2)))...)
	case choice == 2 && v.Rank() < 5:
		v = g.Reshape(v, slices.Insert(slices.Clone(dims), axis, one)...)
		v = g.Expand(v, slices.Insert(dims, axis, pick(g, one, dim.Of(2), batch))...)
	case choice == 3:
		v = g.Slice(v, axis, dims[axis].Sub(one), dims[axis], -1)
	case choice == 4:
		v = g.Slice(v, axis, dim.Of(0), dims[axis].Add(one).Div(dim.Of(2)), 2)
	case choice == 5:
		parts := []graph.Value{v, g.Expand(g.partner(v), dims...), g.crop(v, axis, 1, 0)}
		g.Shuffle(len(parts), func(i, j int) { parts[i], parts[j] = parts[j], parts[i] })
		v = g.Concat(axis, parts[g.IntN(2):]...)
	case choice == 6:
		begin, end := make([]graph.Dim, v.Rank()), make([]graph.Dim, v.Rank())
		begin[axis], end[v.Rank()-1] = one, pick(g, dim.Of(2), batch)
		v = g.Pad(v, g.scalar(pick(g, 0.0, 1)), begin, end)
	case choice == 7:
		v = g.crop(v, axis, g.IntN(2), g.IntN(2))
	default:
		v = g.Transpose(v, g.Perm(v.Rank())...)
	}
	return g.note(v)
}

// update writes over the second half of an axis, or some of it, or near it. The value may be a view of the target.
func (g *grower) update(v graph.Value) graph.Value {
	dims, axis := v.Dims(), g.IntN(v.Rank())
	rows := dims[axis].Div(dim.Of(2))
	value := g.Slice(pick(g, v, g.Expand(g.partner(v), dims...)), axis, dim.Of(0), rows, 1)
	if g.oneIn(2) {
		value = g.call(op.Tanh(), value)
	}
	t := pick(g, tensor.S32, tensor.S64)
	starts := g.Reshape(g.Sizes(dims[axis].Sub(rows)))
	if axis > 0 && g.oneIn(2) {
		starts = g.Apply(op.Func{Name: "min"}, g.Iota(dims[0]), starts)
	}
	g.story = append(g.story, fmt.Sprint("update", axis, v, value, starts))
	if g.oneIn(4) {
		v = g.Trim(v, axis, starts)
	}
	if g.oneIn(2) {
		return g.note(g.Update(v, value, axis, g.Cast(starts, t)))
	}
	counts := g.Scalar(t, float64(g.IntN(4)))
	if axis > 0 && g.oneIn(2) {
		counts = g.Iota(dims[0])
	}
	return g.note(g.UpdatePadded(v, value, axis, g.Cast(starts, t), counts))
}

// crop is Python's v[front:-back], with its clamps.
func (g *grower) crop(v graph.Value, axis, front, back int) graph.Value {
	n, zero := v.Dims()[axis], dim.Of(0)
	start, end := dim.Of(front).Min(n), n.Sub(dim.Of(back)).Max(zero)
	return g.Slice(v, axis, start, end.Sub(start).Max(zero), 1)
}

// resize repeats a step whose size is computed from the last one's.
func (g *grower) resize(v graph.Value) graph.Value {
	axis := g.IntN(v.Rank())
	for range 1 + g.IntN(6) {
		n, begin, end := v.Dims()[axis], make([]graph.Dim, v.Rank()), make([]graph.Dim, v.Rank())
		if window := dim.Of(2 + g.IntN(3)); g.oneIn(2) {
			end[axis] = window.Sub(n.Mod(window)).Mod(window)
			v = g.Pad(v, g.scalar(0), begin, end)
			v = g.Slice(v, axis, dim.Of(0), n.Min(v.Dims()[axis]), 1)
		} else {
			begin[axis], end[axis] = one, one
			v = g.Pad(g.crop(v, axis, 1, 1), g.scalar(1), begin, end)
		}
	}
	return g.note(v)
}

func (g *grower) isNeverEmpty(dims ...graph.Dim) bool {
	return !slices.ContainsFunc(dims, func(d graph.Dim) bool { least, _ := g.extremes(d); return least == 0 })
}

func (g *grower) isImage(v graph.Value) bool {
	if v.Rank() < 3 || !g.isNeverEmpty(v.Dims()[1:]...) {
		return false
	}
	_, known := v.Dims()[1].Const()
	return known
}

func (g *grower) compute(v graph.Value) graph.Value {
	dims, axis := v.Dims(), g.IntN(v.Rank())
	switch choice := g.IntN(7); {
	case choice == 0 && g.isImage(v):
		ones := slices.Repeat([]int{1}, v.Rank()-2)
		algorithm, stride := pick(g, op.PoolMax, op.PoolAverage), slices.Repeat([]int{1 + g.IntN(2)}, len(ones))
		return g.of(op.Pool{Algorithm: algorithm, Kernel: slices.Repeat([]int{3}, len(ones)), Stride: stride, Pad: ones}, v)
	case choice == 1 && g.isNeverEmpty(dims[axis]):
		indices := must(tensor.FromSlice([]int64{-1, 0, 0}, 3))
		return g.op(op.Gather{Axis: axis}, graph.Args{op.Src: v, op.Indices: g.Constant(indices)})
	case choice == 2 && g.isNeverEmpty(dims[axis]):
		return g.of(op.Reduction{Algorithm: pick(g, op.ReduceArgMax, op.ReduceArgMin), Axes: []int{axis}}, v)
	case choice <= 4:
		return g.of(op.Reduction{Algorithm: pick(g, op.ReduceMean, op.ReduceMax, op.ReduceMin, op.ReduceSum), Axes: []int{axis}}, v)
	case choice == 5:
		return g.of(op.LayerNorm{Epsilon: 0.5, RMS: g.oneIn(2)}, v)
	}
	return g.of(op.Softmax{Axis: axis, Log: g.oneIn(4)}, v)
}

// grow adds a few nodes, mostly after the latest, so that there are chains, and sometimes further back.
func (g *grower) grow() {
	v := pick(g, g.floats[max(len(g.floats)-pick(g, 1, 1, 3, 9), 0):]...)
	pick(g, g.elementwise, g.elementwise, g.elementwise, g.rearrange, g.rearrange, g.rearrange, g.compute, g.convert, g.resize,
		g.project, g.convolve, g.normalize, g.spellOut, g.attend, g.quantize, g.rotate, g.update)(v)
}

func newRandomGraph(seed uint64, noise *noise) (g *grower) {
	g = &grower{Rand: rand.New(rand.NewPCG(seed, 0)), noise: noise}
	defer func() {
		if g.Err() != nil { // a refused node has no dims to go on with, and Compile will report it
			_ = recover()
		}
	}()
	g.nominal = pick(g, tensor.F32, tensor.F32, tensor.F32, tensor.F32, tensor.F32, tensor.F16, tensor.BF16, tensor.F64)
	if g.float = g.nominal; noise != nil {
		g.float = tensor.F64
	}
	g.specials = g.oneIn(2)
	g.runs = []map[string]int{
		{"batch": 2, "length": 3 + g.IntN(5)},
		{"batch": pick(g, 0, 1, 1, 3), "length": pick(g, 0, 1, 1, 2, 9)},
	}
	dims := pick(g,
		[]graph.Dim{batch, dim.Of(6), length, dim.Of(4)}, []graph.Dim{batch, dim.Of(2), length, dim.Of(8)},
		[]graph.Dim{batch, dim.Of(3), dim.Of(3), length}, []graph.Dim{batch, length, dim.Of(pick(g, 0, 1, 6, 18, 34))},
		[]graph.Dim{length, batch}, dim.List(2, 4, 3, 2))
	positions := g.Reshape(g.widened(g.Cast(g.Iota(dim.Product(dims...)), g.nominal)), dims...)
	g.f("sin", positions)
	g.note(g.widened(g.Input("other", g.nominal, g.thinned(positions)...)))
	g.floats = append(g.floats, g.rounded(g.widened(g.Input("x", g.nominal, dims...))))
	for range 2 + g.IntN(8) {
		g.grow()
	}
	g.Output("last", g.floats[len(g.floats)-1])
	for range g.IntN(3) { // a further user is a near miss of most rewrites
		g.Output("inner", pick(g, slices.Concat(g.floats, g.others)...))
	}
	return g
}
