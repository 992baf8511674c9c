package cputest

import (
	"slices"

	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/tensor"
)

// Loops holds, by family, functions that make an empty problem a random loop.
var Loops = map[string]func(*Problem){
	"map": (*Problem).anyMap, "gather": (*Problem).anyGather, "scatter": (*Problem).anyScatter,
	"reduction": (*Problem).anyReduction, "window": (*Problem).anyWindow,
}

func (p *Problem) anyType() tensor.DType {
	return Pick(p, tensor.F32, tensor.F32, tensor.F32, tensor.F32,
		tensor.F16, tensor.BF16, tensor.S32, tensor.S8, tensor.U8, tensor.Bool)
}

// someAxes adds axes of awkward sizes, with a volume of at most limit.
func (p *Problem) someAxes(count, limit int, folded bool) (axes []int) {
	for range count {
		size := min(Pick(p, 1+p.IntN(4), 1+p.IntN(20), 1+p.IntN(150), 8, 16, 64, 1+p.IntN(limit)), limit)
		axes, limit = append(axes, p.Axis(size, folded)), limit/size
	}
	return axes
}

func (p *Problem) shuffled(axes ...[]int) []int {
	all := slices.Concat(axes...)
	p.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	return all
}

// operand returns a view that may be broadcast, transposed, padded or reversed.
func (p *Problem) operand(t tensor.DType, axes []int) kernel.View {
	axes = slices.DeleteFunc(Pick(p, slices.Clone(axes), p.shuffled(axes)), func(int) bool { return p.IntN(5) == 0 })
	v := p.Dense(t, Pick(p, 0, 0, 3), axes...)
	if len(axes) > 0 && p.IntN(8) == 0 {
		axis := Pick(p, axes...)
		v.Offset, v.Strides[axis] = (p.Axes[axis].Size-1)*v.Strides[axis], -v.Strides[axis]
	}
	return v
}

func (p *Problem) counter(axes []int) expr.Value {
	v := kernel.View{Buffer: kernel.Counter, Type: tensor.S32, Offset: p.IntN(5) - 2, Strides: make([]int, len(p.Axes))}
	v.Strides[Pick(p, axes...)] = Pick(p, 1, 1, -1)
	return p.Load(v)
}

func (p *Problem) anyMap() {
	axes := p.someAxes(p.IntN(5), 30_000, false)
	x := p.Float(p.operand(p.anyType(), axes))
	for range Pick(p, 0, 0, 1, 2, 12) {
		y := p.Float(p.operand(p.anyType(), axes))
		x = Pick(p, x.Add(y), x.Max(y), x.Sub(y.Abs().Sqrt().Floor()))
	}
	if len(axes) > 0 && p.IntN(4) == 0 {
		x = x.Add(p.counter(axes).Convert(expr.Float))
	}
	dst := p.Dense(p.anyType(), Pick(p, 0, 0, 1), axes...)
	if p.IntN(3) == 0 { // the old contents go elsewhere
		old := p.Load(dst)
		defer p.Store(p.Dense(tensor.F32, 0, p.shuffled(axes)...), old)
	}
	p.Store(dst, x)
}

func (p *Problem) anyGather() {
	axes := p.someAxes(1+p.IntN(3), 3000, false)
	steps, table := p.Load(p.operand(tensor.S32, axes)), p.operand(p.anyType(), axes)
	table.Step, table.Limit = p.Buffers[table.Buffer].Elements, 1+p.IntN(6)
	p.Buffers[table.Buffer].Elements *= table.Limit
	p.Store(p.Dense(tensor.F32, 0, axes...), p.Gather(table, steps))
	p.BadIndex = Pick(p, expr.Value{}, steps.Equal(steps.Const(0)), steps.Less(steps.Const(-3)))
}

func (p *Problem) anyScatter() {
	axes := p.someAxes(1+p.IntN(4), 3000, false)
	indexed := slices.DeleteFunc(slices.Clone(axes), func(int) bool { return p.IntN(2) == 0 })
	steps, table := p.Load(p.operand(Pick(p, tensor.S32, tensor.S64), indexed)), p.Dense(p.anyType(), Pick(p, 0, 1), axes...)
	table.Step, table.Limit = p.Buffers[table.Buffer].Elements, 1+p.IntN(6)
	p.Buffers[table.Buffer].Elements *= table.Limit
	p.Store(table, p.Float(p.operand(p.anyType(), axes)))
	p.Scatter = steps.Convert(expr.Int)
}

func (p *Problem) anyReduction() {
	limit := Pick(p, 50, 3000, 100_000)
	folded := p.someAxes(1+p.IntN(2), limit, true)
	kept := p.someAxes(p.IntN(3), 100_000/p.Volume(folded), false)
	all := Pick(p, slices.Concat(kept, folded), p.shuffled(kept, folded))
	src := p.Dense(p.anyType(), 0, all...)
	x, dst := p.Float(src), Pick(p, p.Dense(tensor.F32, 0, all...), p.Dense(tensor.BF16, 1, all...))
	if src.Type == tensor.F32 && p.IntN(2) == 0 {
		dst = src
	}
	switch p.IntN(5) {
	case 3:
		result := p.Fold(Pick(p, expr.OpAdd, expr.OpMax), p.Float(p.operand(p.anyType(), all)))
		p.Store(p.Dense(p.anyType(), 0, p.shuffled(kept)...), result.Add(p.Float(p.operand(p.anyType(), kept))))
	case 0: // softmax
		power := x.Sub(p.Fold(expr.OpMax, x)).Exp()
		p.Store(dst, power.Mul(x.Const(1).Div(p.Fold(expr.OpAdd, power))).Mul(Pick(p, x.Const(100), x)))
	case 1: // like a normalization
		least := p.Fold(expr.OpMin, x)
		spread := p.Fold(expr.OpAdd, x.Sub(least).Mul(x.Sub(least)))
		p.Store(dst, x.Sub(least).Mul(spread.Sqrt()).Mul(p.Float(p.operand(tensor.F32, all))))
		p.Store(p.Dense(tensor.F32, 0, kept...), least)
	case 2: // like argmax
		position := x.Equal(p.Fold(expr.OpMax, x)).Select(p.counter(folded), expr.Const(expr.Int, 1e9))
		p.Store(p.Dense(tensor.S32, 0, kept...), p.Fold(expr.OpMin, position))
	default:
		sum := p.Fold(expr.OpAdd, x.Mul(p.Float(p.operand(p.anyType(), all))))
		p.Store(p.Dense(p.anyType(), 0, p.shuffled(kept)...), sum.Add(p.Fold(expr.OpMax, p.Float(p.operand(tensor.F32, all)))))
	}
}

// Windowed adds a window's axes, and returns them with the view of a source that has other axes too.
func (p *Problem) Windowed(
	t tensor.DType, outside, inside []int, bounds []kernel.Bound, sizes [][2]int,
) (kept, folded []int, src kernel.View) {
	for i := range bounds {
		bounds[i].Kept, bounds[i].Folded = p.Axis(bounds[i].Size, false), p.Axis(sizes[i][1], true)
		kept, folded = append(kept, bounds[i].Kept), append(folded, bounds[i].Folded)
	}
	src = p.Dense(t, 0, slices.Concat(outside, kept, inside)...)
	for i, b := range bounds {
		stride := src.Strides[b.Kept]
		src.Offset, src.Strides[b.Kept], src.Strides[b.Folded] = src.Offset+b.Offset*stride, b.KeptStep*stride, b.FoldedStep*stride
		p.Axes[b.Kept].Size = sizes[i][0]
	}
	p.Bounds = bounds
	return slices.Concat(outside, kept, inside), folded, src
}

func (p *Problem) anyWindow() {
	outside, inside := p.someAxes(p.IntN(2), 6, false), p.someAxes(p.IntN(2), 70, false)
	var bounds []kernel.Bound
	var sizes [][2]int
	for dims := 1 + p.IntN(3); len(bounds) < dims; {
		taps, size := Pick(p, 1, 2, 3, 3, 3, 5, 24/dims/dims), 1+p.IntN([]int{0, 400, 40, 10}[dims])
		b := kernel.Bound{KeptStep: Pick(p, 1, 1, 2, 3), FoldedStep: Pick(p, 1, 1, 1, 2, -1), Size: size}
		b.Offset = -Pick(p, 0, 1, taps/2, taps)
		bounds, sizes = append(bounds, b), append(sizes, [2]int{size/b.KeptStep + 1 + p.IntN(2), taps})
	}
	kept, folded, src := p.Windowed(p.anyType(), outside, inside, bounds, sizes)
	x, dst := p.Float(src), p.Dense(Pick(p, tensor.F32, tensor.F16), 0, kept...)
	switch p.IntN(4) {
	case 0:
		p.Store(dst, p.Fold(expr.OpAdd, x).Div(p.Fold(expr.OpAdd, x.Const(1))))
	case 1:
		most := p.Fold(expr.OpMax, x)
		p.Store(dst, most)
		p.Store(p.Dense(tensor.U8, 0, kept...), p.Fold(expr.OpMin, x.Equal(most).Select(p.counter(folded), expr.Const(expr.Int, 99))))
	default:
		weights := p.Float(p.Dense(tensor.F32, 0, slices.Concat(outside, folded, inside)...))
		p.Store(dst, p.Fold(expr.OpAdd, x.Mul(weights)).Add(p.Float(p.operand(tensor.F32, kept))).Clamp(0, 60))
	}
}
