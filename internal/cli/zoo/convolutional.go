package zoo

import (
	"fmt"
	"math"

	"github.com/godnn/godnn/graph"
	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// layer is a convolution and its batch normalization.
type layer struct {
	outputs, kernel, stride int
	depthwise               bool
	// gain multiplies the size of the elements: √2 makes up for a ReLU, and less keeps a residual sum from growing.
	gain float64
}

func (b *builder) convolve(x graph.Value, l layer) graph.Value {
	dims := []int{l.outputs, size(x, 1), l.kernel, l.kernel}
	if l.depthwise {
		dims = []int{l.outputs, 1, 1, l.kernel, l.kernel}
	}
	weights := b.uniform(0, 1/math.Sqrt(float64(dims[len(dims)-3]*l.kernel*l.kernel)), dims...)
	conv := op.Conv{Stride: []int{l.stride, l.stride}, Pad: []int{l.kernel / 2, l.kernel / 2}}
	return b.Op(op.BatchNorm{GlobalStats: true}, graph.Args{
		op.Src:      b.Op(conv, graph.Args{op.Src: x, op.Weights: weights}),
		op.Scale:    b.uniform(l.gain, 0.1*l.gain, l.outputs),
		op.Shift:    b.uniform(0, 0.05, l.outputs),
		op.Mean:     b.uniform(0, 0.05, l.outputs),
		op.Variance: b.uniform(1, 0.1, l.outputs),
	})
}

func (b *builder) image() graph.Value {
	return b.Input("image", tensor.F32, batch, dim.Of(3), dim.Named("height"), dim.Named("width"))
}

func (b *builder) classify(x graph.Value) {
	b.Label("pool")
	x = b.Op(op.Reduction{Algorithm: op.ReduceMean, Axes: []int{2, 3}}, graph.Args{op.Src: x})
	b.Label("classifier")
	b.Output("logits", b.linear(b.Reshape(x, batch, dim.Of(size(x, 1))), classes))
}

// resNet50 is version 1.5, which has the stride in the 3x3 convolutions.
func resNet50(b *builder) {
	relu := func(x graph.Value) graph.Value { return b.Apply(op.ReLU(), x) }
	b.Label("stem")
	x := relu(b.convolve(b.image(), layer{outputs: 64, kernel: 7, stride: 2, gain: math.Sqrt2}))
	x = b.Op(op.Pool{Kernel: []int{3, 3}, Stride: []int{2, 2}, Pad: []int{1, 1}}, graph.Args{op.Src: x})
	for stage, blocks := range []int{3, 4, 6, 3} {
		for block := range blocks {
			b.Label(fmt.Sprintf("layer%d.%d", stage+1, block))
			width, stride, shortcut := 64<<stage, 1, x
			if block == 0 {
				stride = min(stage+1, 2)
				shortcut = b.convolve(x, layer{outputs: 4 * width, kernel: 1, stride: stride, gain: 1})
			}
			x = relu(b.convolve(x, layer{outputs: width, kernel: 1, stride: 1, gain: math.Sqrt2}))
			x = relu(b.convolve(x, layer{outputs: width, kernel: 3, stride: stride, gain: math.Sqrt2}))
			x = relu(b.Apply(op.Add(), b.convolve(x, layer{outputs: 4 * width, kernel: 1, stride: 1, gain: 0.4}), shortcut))
		}
	}
	b.classify(x)
}

func mobileNetV2(b *builder) {
	activated := func(x graph.Value, l layer) graph.Value {
		l.gain = math.Sqrt2
		return b.Apply(op.Clip(0, 6), b.convolve(x, l))
	}
	b.Label("stem")
	x := activated(b.image(), layer{outputs: 32, kernel: 3, stride: 2})
	for stage, s := range []struct{ expansion, outputs, blocks, stride int }{
		{1, 16, 1, 1}, {6, 24, 2, 2}, {6, 32, 3, 2}, {6, 64, 4, 2}, {6, 96, 3, 1}, {6, 160, 3, 2}, {6, 320, 1, 1},
	} {
		for block := range s.blocks {
			b.Label(fmt.Sprintf("stage%d.%d", stage+1, block))
			y, width := x, size(x, 1)*s.expansion
			if s.expansion > 1 {
				y = activated(y, layer{outputs: width, kernel: 1, stride: 1})
			}
			y = activated(y, layer{outputs: width, kernel: 3, stride: s.stride, depthwise: true})
			if block == 0 {
				x, s.stride = b.convolve(y, layer{outputs: s.outputs, kernel: 1, stride: 1, gain: 1}), 1
			} else {
				x = b.Apply(op.Add(), x, b.convolve(y, layer{outputs: s.outputs, kernel: 1, stride: 1, gain: 0.4}))
			}
		}
	}
	b.Label("head")
	b.classify(activated(x, layer{outputs: 1280, kernel: 1, stride: 1}))
}
