package cputest

import (
	"slices"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/tensor"
)

// Contractor makes the contractions that operations are lowered to, with weights in an engine's packing.
type Contractor struct {
	*Problem
	Packing func(kernel.Weights) kernel.Packing
}

// Contractions make a random loop of each kind.
var Contractions = map[string]func(Contractor){
	"matmul": Contractor.matMul, "compressed": Contractor.compressed,
	"forward": Contractor.forward, "grouped": Contractor.narrowGroups, "gradient": Contractor.weightsGradient,
}

// UpTo returns a random number from 1 to n.
func (b Contractor) UpTo(n int) int { return 1 + b.IntN(n) }

// values returns a source of elements. Bytes take their whole range, to show any saturation.
func (b Contractor) values(t tensor.DType) func(int) float64 {
	if low, high := t.Range(); t.IsInt() && t.Bits() <= 8 {
		return func(int) float64 { return Pick(b.Problem, low, high, low+float64(b.IntN(int(high-low)))) }
	}
	return func(int) float64 { return float64(b.IntN(7) - 3) }
}

func (b Contractor) random(t tensor.DType, gap int, axes ...int) kernel.View {
	v := b.Dense(t, gap, axes...)
	b.Buffers[v.Buffer].Value = b.values(t)
	return v
}

// Packed returns weights in the engine's packing. The last of the folded axes is the innermost.
func (b Contractor) Packed(src, t tensor.DType, batch []int, n int, folded ...int) kernel.View {
	k := folded[len(folded)-1]
	taps := b.Volume(folded[:len(folded)-1])
	packing := b.Packing(kernel.Weights{Src: src, Type: t, Batch: b.Volume(batch), N: b.Axes[n].Size, Taps: taps, K: b.Axes[k].Size})
	axes := slices.Concat(batch, []int{n}, folded)
	dims, order := make([]int, len(axes)), make([]int, len(axes))
	for i, axis := range axes {
		dims[i], order[i] = b.Axes[axis].Size, i
	}
	row := packing.NBlock * packing.KBlock // the elements for one word of the sum
	if packing.BatchInside {
		order, row = slices.Concat(order[len(batch)+1:], order[:len(batch)+1]), b.Volume(batch)*b.Axes[n].Size*packing.KBlock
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
	value, words := b.values(t), ints.CeilDiv(b.Axes[k].Size, packing.KBlock)
	b.Buffers = append(b.Buffers, Buffer{Type: t, Elements: d.Size() * 8 / t.Bits(), Value: func(i int) float64 {
		if i/row%words*packing.KBlock+i%packing.KBlock >= b.Axes[k].Size {
			return 0
		}
		return value(i)
	}})
	return v
}

// types returns those of the source and the weights.
func (b Contractor) types() (src, weights tensor.DType) {
	pair := Pick(b.Problem, [][2]tensor.DType{
		{tensor.F32, tensor.F32}, {tensor.F32, tensor.F32}, {tensor.F32, tensor.F32}, {tensor.F16, tensor.F16},
		{tensor.BF16, tensor.BF16}, {tensor.F32, tensor.S8}, {tensor.U8, tensor.S8}, {tensor.U8, tensor.S8},
		{tensor.S8, tensor.S8}, {tensor.U8, tensor.U8}, {tensor.S8, tensor.U8}, {tensor.S32, tensor.S32},
	}...)
	return pair[0], pair[1]
}

// sum folds the product of two views, at times less their zero points.
func (b Contractor) sum(src, weights kernel.View, column int) expr.Value {
	x, w := b.Load(src), b.Load(weights)
	if x.Type() == expr.Int && b.IntN(4) == 0 {
		x = x.Sub(b.Load(b.random(Pick(b.Problem, src.Type, tensor.S32), 0)))
	}
	if src.Type == tensor.BF16 && b.IntN(4) == 0 {
		x = x.Plus(0.125) // no longer a bf16, which weights that lie in pairs have to bear
	}
	if w.Type() == expr.Int && b.IntN(4) == 0 {
		w = w.Sub(b.Load(b.random(weights.Type, 0, column)))
	}
	return b.Fold(expr.OpAdd, x.Mul(w.Convert(x.Type())))
}

// finish stores a sum through a random epilogue, to a result that has some axes.
func (b Contractor) finish(sum expr.Value, column int, axes ...int) {
	dst := b.Dense(Pick(b.Problem, tensor.F32, tensor.F32, tensor.S32, tensor.BF16, tensor.S8), Pick(b.Problem, 0, 0, 0, 3), axes...)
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
		for range Pick(b.Problem, 0, 0, 14) {
			sum = sum.Add(b.Load(b.Dense(tensor.S8, 0, column)).Convert(sum.Type()))
		}
		sum = sum.Convert(Pick(b.Problem, sum.Type(), sum.Type(), expr.Double))
	}
	b.Store(dst, sum)
}

// MaybeReversed returns the axes, at times backwards.
func (b Contractor) MaybeReversed(axes ...int) []int {
	if b.IntN(4) == 0 {
		slices.Reverse(axes)
	}
	return axes
}

func (b Contractor) matMul() {
	batch, m := b.Axis(Pick(b.Problem, 1, 1, 3), false), b.Axis(b.UpTo(Pick(b.Problem, 8, 60)), false)
	n, k := b.Axis(1+b.UpTo(Pick(b.Problem, 20, 150)), false), b.Axis(1+b.UpTo(Pick(b.Problem, 20, 100)), true)
	if b.IntN(8) == 0 {
		b.Axes[m].Size, b.Axes[n].Size, b.Axes[k].Size = b.UpTo(20), 1+b.UpTo(20), 4*b.UpTo(1500)
	}
	srcType, weightsType := b.types()
	src := b.random(srcType, Pick(b.Problem, 0, 0, 5), b.MaybeReversed(batch, m, k)...)
	batches := Pick(b.Problem, nil, []int{batch})
	weights := b.Packed(srcType, weightsType, batches, n, k)
	if b.IntN(2) == 0 {
		weights = b.random(weightsType, Pick(b.Problem, 0, 0, 200), append(batches, Pick(b.Problem, []int{k, n}, []int{n, k})...)...)
	}
	b.finish(b.sum(src, weights, n), n, append([]int{batch}, b.MaybeReversed(m, n)...)...)
}

// compressed multiplies floats by narrow weights, which have a scale and perhaps a zero point for each group.
func (b Contractor) compressed() {
	m, n := b.Axis(b.UpTo(10), false), b.Axis(2*b.UpTo(50), false)
	group, k := b.Axis(b.UpTo(24), true), b.Axis(Pick(b.Problem, 8, 32, 64), true)
	t := Pick(b.Problem, tensor.S4, tensor.U4, tensor.S8, tensor.U8)
	weights := Pick(b.Problem, b.Packed(tensor.F32, t, nil, n, group, k), b.random(t, 0, group, k, n), b.random(t, 0, n, group, k))
	w := b.Load(weights)
	if b.IntN(2) == 0 {
		w = w.Sub(b.Load(b.random(t, 0, group, n)))
	}
	w = w.Convert(expr.Float).Mul(b.Load(b.Dense(Pick(b.Problem, tensor.F32, tensor.F16), 0, b.MaybeReversed(group, n)...)))
	b.finish(b.Fold(expr.OpAdd, b.Load(b.Dense(tensor.F32, 0, m, group, k)).Mul(w)), n, m, n)
}

// Window is one spatial dimension of a convolution.
type Window struct{ Out, Taps, Stride, Dilation, Pad, In int }

func (b Contractor) window() Window {
	w := Window{Out: b.UpTo(9), Taps: b.UpTo(4), Stride: Pick(b.Problem, 1, 1, 2, 3), Dilation: Pick(b.Problem, 1, 1, 1, 2, -1)}
	w.Pad = Pick(b.Problem, 0, 0, 1, 1, 2, 7) + min(w.Dilation, 0)*(w.Taps-1)
	w.In = max((w.Out-1)*w.Stride+max(w.Dilation, 0)*(w.Taps-1)+1-w.Pad-Pick(b.Problem, 0, 1, 3), 1)
	return w
}

// Convolution has the axes of a convolution, whose sum is over the taps and inputs, or else over the images.
type Convolution struct {
	Contractor
	windows                     []Window
	image, group, Input, Output int
	positions, Taps             []int
}

// Convolution adds the axes and bounds of a convolution, or of the gradient of its weights.
func (b Contractor) Convolution(windows []Window, images, groups, inputs, outputs int, gradient bool) Convolution {
	c := Convolution{Contractor: b, windows: windows, image: b.Axis(images, gradient), group: b.Axis(groups, false)}
	c.Input, c.Output = b.Axis(inputs, !gradient), b.Axis(outputs, false)
	for _, w := range windows {
		out, tap := b.Axis(w.Out, gradient), b.Axis(w.Taps, !gradient)
		c.positions, c.Taps = append(c.positions, out), append(c.Taps, tap)
		bound := kernel.Bound{Kept: out, KeptStep: w.Stride, Folded: tap, FoldedStep: w.Dilation, Offset: -w.Pad, Size: w.In}
		if gradient {
			bound = bound.Swapped()
		}
		b.Bounds = append(b.Bounds, bound)
	}
	return c
}

// Source returns a view of a new image.
func (c Convolution) Source(t tensor.DType, channelsFirst bool) kernel.View {
	for i, w := range c.windows {
		c.Axes[c.positions[i]].Size = w.In
	}
	order := slices.Concat([]int{c.image}, c.positions, []int{c.group, c.Input})
	if channelsFirst {
		order = slices.Concat([]int{c.image, c.group, c.Input}, c.positions)
	}
	v := c.random(t, 0, order...)
	for i, w := range c.windows {
		unit := v.Strides[c.positions[i]]
		c.Axes[c.positions[i]].Size = w.Out
		v.Strides[c.positions[i]], v.Strides[c.Taps[i]] = unit*w.Stride, unit*w.Dilation
		v.Offset -= unit * w.Pad
	}
	return v
}

// Weights returns a view of new packed weights.
func (c Convolution) Weights(src, t tensor.DType) kernel.View {
	return c.Packed(src, t, []int{c.group}, c.Output, append(slices.Clone(c.Taps), c.Input)...)
}

// Result returns the axes of the forward result, channels last.
func (c Convolution) Result() []int {
	return slices.Concat([]int{c.image}, c.positions, []int{c.group, c.Output})
}

func (b Contractor) randomConvolution(gradient bool) Convolution {
	windows := make([]Window, Pick(b.Problem, 1, 2, 2, 2, 3))
	for i := range windows {
		windows[i] = b.window()
	}
	most, images := 70/len(windows), b.UpTo(2)
	if gradient {
		images = 2
	}
	return b.Convolution(windows, images, Pick(b.Problem, 1, 1, 2, 3), 1+b.UpTo(Pick(b.Problem, 3, most)), 1+b.UpTo(most), gradient)
}

func (b Contractor) forward() { b.convolve(b.randomConvolution(false)) }

func (b Contractor) narrowGroups() {
	inputs, outputs := Pick(b.Problem, 2, 4, 8, 1+b.UpTo(15)), Pick(b.Problem, 2, 4, 8, 1+b.UpTo(8))
	b.convolve(b.Convolution([]Window{b.window(), b.window()}, b.UpTo(2), 1+b.UpTo(12), inputs, outputs, false))
}

func (b Contractor) convolve(c Convolution) {
	srcType, weightsType := b.types()
	weights := c.Weights(srcType, weightsType)
	if b.IntN(3) == 0 {
		weights = b.random(weightsType, 0, slices.Concat([]int{c.group, c.Output, c.Input}, c.Taps)...)
	}
	b.finish(b.sum(c.Source(srcType, b.IntN(4) == 0), weights, c.Output), c.Output, b.MaybeReversed(c.Result()...)...)
}

func (b Contractor) weightsGradient() {
	c, t := b.randomConvolution(true), Pick(b.Problem, tensor.F32, tensor.F32, tensor.BF16)
	sum := b.sum(c.Source(t, b.IntN(4) == 0), b.random(t, 0, b.MaybeReversed(c.Result()...)...), c.Output)
	b.finish(sum, c.Output, b.MaybeReversed(slices.Concat([]int{c.group}, c.Taps, []int{c.Input, c.Output})...)...)
}
