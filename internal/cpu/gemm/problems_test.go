package gemm

import (
	"slices"

	"github.com/godnn/godnn/internal/cpu/plan"
	"github.com/godnn/godnn/internal/cpu/plantest"
	"github.com/godnn/godnn/internal/cpu/vec"
	"github.com/godnn/godnn/internal/expr"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/tensor"
)

// builder makes the loops that operations are lowered to.
type builder struct {
	*plantest.Problem
	isa vec.ISA
}

func pick[T any](b builder, choices ...T) T { return plantest.Pick(b.Problem, choices...) }

func (b builder) upTo(n int) int { return 1 + b.IntN(n) }

// values returns a source of elements. Bytes take their whole range, to show any saturation.
func (b builder) values(t tensor.DType) func(int) float64 {
	if low, high := t.Range(); t.IsInt() && t.Bits() <= 8 {
		return func(int) float64 { return pick(b, low, high, low+float64(b.IntN(int(high-low)))) }
	}
	return func(int) float64 { return float64(b.IntN(7) - 3) }
}

func (b builder) operand(t tensor.DType, gap int, axes ...int) kernel.View {
	v := b.Dense(t, gap, axes...)
	b.Buffers[v.Buffer].Value = b.values(t)
	return v
}

// packed returns weights in the engine's packing. The last of the folded axes is the innermost.
func (b builder) packed(src, t tensor.DType, batch []int, n int, folded ...int) kernel.View {
	k := folded[len(folded)-1]
	packing := Packing(b.isa, kernel.Weights{Src: src, Type: t, N: b.Axes[n].Size, K: b.Axes[k].Size})
	axes := slices.Concat(batch, []int{n}, folded)
	dims, order := make([]int, len(axes)), make([]int, len(axes))
	for i, axis := range axes {
		dims[i], order[i] = b.Axes[axis].Size, i
	}
	d := tensor.Blocked(t, dims, order,
		tensor.Block{Axis: len(batch), Size: packing.NBlock}, tensor.Block{Axis: len(axes) - 1, Size: packing.KBlock})
	v := kernel.View{Buffer: len(b.Buffers), Type: t, Strides: make([]int, len(b.Axes)), Blocks: []kernel.Block{
		{Axis: n, Size: packing.NBlock, Stride: packing.KBlock}, {Axis: k, Size: packing.KBlock, Stride: 1},
	}}
	v.Blocks = slices.DeleteFunc(v.Blocks, func(block kernel.Block) bool { return block.Size == 1 })
	for i, axis := range axes {
		v.Strides[axis] = d.Strides()[i]
	}
	value, words := b.values(t), plan.Ceil(b.Axes[k].Size, packing.KBlock)
	b.Buffers = append(b.Buffers, plantest.Buffer{Type: t, Elements: d.Size() * 8 / t.Bits(), Value: func(i int) float64 {
		if i/(packing.NBlock*packing.KBlock)%words*packing.KBlock+i%packing.KBlock >= b.Axes[k].Size {
			return 0
		}
		return value(i)
	}})
	return v
}

// types returns those of the source and the weights.
func (b builder) types() (src, weights tensor.DType) {
	pair := pick(b, [][2]tensor.DType{
		{tensor.F32, tensor.F32}, {tensor.F32, tensor.F32}, {tensor.F32, tensor.F32}, {tensor.F16, tensor.F16},
		{tensor.BF16, tensor.BF16}, {tensor.F32, tensor.S8}, {tensor.U8, tensor.S8}, {tensor.U8, tensor.S8},
		{tensor.S8, tensor.S8}, {tensor.U8, tensor.U8}, {tensor.S32, tensor.S32},
	}...)
	return pair[0], pair[1]
}

// sum folds the product of two views, at times less their zero points.
func (b builder) sum(src, weights kernel.View, column int) expr.Value {
	x, w := b.Load(src), b.Load(weights)
	if x.Type() == expr.Int && b.IntN(4) == 0 {
		x = x.Sub(b.Load(b.operand(pick(b, src.Type, tensor.S32), 0)))
	}
	if w.Type() == expr.Int && b.IntN(4) == 0 {
		w = w.Sub(b.Load(b.operand(weights.Type, 0, column)))
	}
	return b.Fold(expr.OpAdd, x.Mul(w.Convert(x.Type())))
}

// finish stores a sum through a random epilogue, to a result that has some axes.
func (b builder) finish(sum expr.Value, column int, axes ...int) {
	dst := b.Dense(pick(b, tensor.F32, tensor.F32, tensor.S32, tensor.BF16, tensor.S8), pick(b, 0, 0, 0, 3), axes...)
	switch b.IntN(8) {
	case 0, 1:
		sum = sum.Convert(expr.Float).Add(b.Float(b.Dense(tensor.F32, 0, column))).Max(expr.Const(expr.Float, 0))
	case 2:
		sum = sum.Convert(expr.Float).Add(b.Float(dst)).Mul(b.Float(b.Dense(tensor.F16, 0, axes[b.IntN(len(axes))])))
	case 3:
		counter := b.Dense(tensor.S32, 0, axes...)
		counter.Buffer = kernel.Counter
		b.Store(b.Dense(tensor.S32, 1, axes...), b.Load(counter))
	case 4:
		for range pick(b, 0, 0, 14) {
			sum = sum.Add(b.Load(b.Dense(tensor.S8, 0, column)).Convert(sum.Type()))
		}
		sum = sum.Convert(pick(b, sum.Type(), sum.Type(), expr.Double))
	}
	b.Store(dst, sum)
}

func (b builder) maybeReversed(axes ...int) []int {
	if b.IntN(4) == 0 {
		slices.Reverse(axes)
	}
	return axes
}

func (b builder) matMul() {
	batch, m := b.Axis(pick(b, 1, 1, 3), false), b.Axis(b.upTo(pick(b, 8, 60)), false)
	n, k := b.Axis(1+b.upTo(pick(b, 20, 150)), false), b.Axis(1+b.upTo(pick(b, 20, 100)), true)
	if b.IntN(8) == 0 {
		b.Axes[m].Size, b.Axes[n].Size, b.Axes[k].Size = b.upTo(20), 1+b.upTo(20), 4*b.upTo(1500)
	}
	srcType, weightsType := b.types()
	src := b.operand(srcType, pick(b, 0, 0, 5), b.maybeReversed(batch, m, k)...)
	batches := pick(b, nil, []int{batch})
	weights := b.packed(srcType, weightsType, batches, n, k)
	if b.IntN(2) == 0 {
		weights = b.operand(weightsType, pick(b, 0, 0, 200), append(batches, pick(b, []int{k, n}, []int{n, k})...)...)
	}
	b.finish(b.sum(src, weights, n), n, append([]int{batch}, b.maybeReversed(m, n)...)...)
}

// compressed multiplies floats by narrow weights, which have a scale and perhaps a zero point for each group.
func (b builder) compressed() {
	m, n := b.Axis(b.upTo(10), false), b.Axis(2*b.upTo(50), false)
	group, k := b.Axis(b.upTo(24), true), b.Axis(pick(b, 8, 32, 64), true)
	t := pick(b, tensor.S4, tensor.U4, tensor.S8, tensor.U8)
	weights := pick(b, b.packed(tensor.F32, t, nil, n, group, k), b.operand(t, 0, group, k, n), b.operand(t, 0, n, group, k))
	w := b.Load(weights)
	if b.IntN(2) == 0 {
		w = w.Sub(b.Load(b.operand(t, 0, group, n)))
	}
	w = w.Convert(expr.Float).Mul(b.Load(b.Dense(pick(b, tensor.F32, tensor.F16), 0, b.maybeReversed(group, n)...)))
	b.finish(b.Fold(expr.OpAdd, b.Load(b.Dense(tensor.F32, 0, m, group, k)).Mul(w)), n, m, n)
}

// window is one spatial dimension of a convolution.
type window struct{ out, taps, stride, dilation, pad, in int }

func (b builder) window() window {
	w := window{out: b.upTo(9), taps: b.upTo(4), stride: pick(b, 1, 1, 2, 3), dilation: pick(b, 1, 1, 1, 2, -1)}
	w.pad = pick(b, 0, 0, 1, 1, 2, 7) + min(w.dilation, 0)*(w.taps-1)
	w.in = max((w.out-1)*w.stride+max(w.dilation, 0)*(w.taps-1)+1-w.pad-pick(b, 0, 1, 3), 1)
	return w
}

// convolution has the axes of a convolution, whose sum is over the taps and inputs, or else over the images.
type convolution struct {
	builder
	windows                     []window
	image, group, input, output int
	positions, taps             []int
}

func (b builder) convolution(windows []window, images, groups, inputs, outputs int, gradient bool) convolution {
	c := convolution{builder: b, windows: windows, image: b.Axis(images, gradient), group: b.Axis(groups, false)}
	c.input, c.output = b.Axis(inputs, !gradient), b.Axis(outputs, false)
	for _, w := range windows {
		out, tap := b.Axis(w.out, gradient), b.Axis(w.taps, !gradient)
		c.positions, c.taps = append(c.positions, out), append(c.taps, tap)
		bound := kernel.Bound{Kept: out, KeptStep: w.stride, Folded: tap, FoldedStep: w.dilation, Offset: -w.pad, Size: w.in}
		if gradient {
			bound = bound.Swapped()
		}
		b.Bounds = append(b.Bounds, bound)
	}
	return c
}

func (c convolution) source(t tensor.DType, channelsFirst bool) kernel.View {
	for i, w := range c.windows {
		c.Axes[c.positions[i]].Size = w.in
	}
	order := slices.Concat([]int{c.image}, c.positions, []int{c.group, c.input})
	if channelsFirst {
		order = slices.Concat([]int{c.image, c.group, c.input}, c.positions)
	}
	v := c.operand(t, 0, order...)
	for i, w := range c.windows {
		unit := v.Strides[c.positions[i]]
		c.Axes[c.positions[i]].Size = w.out
		v.Strides[c.positions[i]], v.Strides[c.taps[i]] = unit*w.stride, unit*w.dilation
		v.Offset -= unit * w.pad
	}
	return v
}

func (c convolution) weights(src, t tensor.DType) kernel.View {
	return c.packed(src, t, []int{c.group}, c.output, append(slices.Clone(c.taps), c.input)...)
}

func (c convolution) result() []int {
	return slices.Concat([]int{c.image}, c.positions, []int{c.group, c.output})
}

func (b builder) randomConvolution(gradient bool) convolution {
	windows := make([]window, pick(b, 1, 2, 2, 2, 3))
	for i := range windows {
		windows[i] = b.window()
	}
	most := 70 / len(windows)
	return b.convolution(windows, 1+bit(gradient || b.IntN(2) == 0), pick(b, 1, 1, 2), 1+b.upTo(pick(b, 3, most)), 1+b.upTo(most), gradient)
}

func (b builder) forward() {
	c := b.randomConvolution(false)
	srcType, weightsType := b.types()
	weights := c.weights(srcType, weightsType)
	if b.IntN(3) == 0 {
		weights = b.operand(weightsType, 0, slices.Concat([]int{c.group, c.output, c.input}, c.taps)...)
	}
	b.finish(b.sum(c.source(srcType, b.IntN(4) == 0), weights, c.output), c.output, b.maybeReversed(c.result()...)...)
}

func (b builder) weightsGradient() {
	c, t := b.randomConvolution(true), pick(b, tensor.F32, tensor.F32, tensor.BF16)
	sum := b.sum(c.source(t, b.IntN(4) == 0), b.operand(t, 0, b.maybeReversed(c.result()...)...), c.output)
	b.finish(sum, c.output, b.maybeReversed(slices.Concat([]int{c.group}, c.taps, []int{c.input, c.output})...)...)
}
