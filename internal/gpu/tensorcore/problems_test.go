package tensorcore_test

import (
	"testing"

	"github.com/godnn/godnn/internal/engine/backend"
	"github.com/godnn/godnn/internal/gpu"
	"github.com/godnn/godnn/internal/testing/cltest"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

type problem struct {
	name string
	op   op.Op
}

func openTensorCores(t testing.TB) *gpu.Engine {
	t.Helper()
	device := cltest.Device(t)
	if device.ComputeCapability < 80 {
		t.Skip("needs an NVIDIA GPU of sm_80 or later: set GODNN_TEST_ENGINE=gpu")
	}
	engine, err := gpu.Open(device, "gpu", backend.DeviceOptions{CacheDir: t.TempDir(), CacheLimit: 1 << 30})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { engine.Close() })
	return engine
}

func resultType(t tensor.DType) tensor.DType {
	if t.IsInt() {
		return tensor.S32
	}
	if t.Bits() == 8 {
		return tensor.BF16
	}
	return t
}

// quantized has a scale for each block of weights, and for unsigned ones a zero point.
func quantized(t, weights tensor.DType, m, k, n, block int) op.MatMul {
	o := matmul(t, m, k, n)
	o.Weights, o.Quant = tensor.Any(weights, k, n), op.Quant{op.Weights.Scales(): tensor.Dense(t, k/block, n)}
	if !weights.IsSigned() {
		o.Quant[op.Weights.ZeroPoints()] = tensor.Dense(weights, k/block, n)
	}
	return o
}

func groupedConv(t tensor.DType, batch, groups, width, size, stride int) op.Conv {
	o := conv(t, batch, groups*width, size, groups*width, 3, stride)
	o.Weights, o.Bias = tensor.Any(t, groups, width, width, 3, 3), tensor.Dense(tensor.F32, groups*width)
	return o
}

func matmul(t tensor.DType, m, k, n int) op.MatMul {
	return op.MatMul{
		Src: tensor.Dense(t, m, k), Weights: tensor.Any(t, k, n), Dst: tensor.Dense(resultType(t), m, n), FPMath: op.TF32,
	}
}

func conv(t tensor.DType, batch, ic, size, oc, window, stride int) op.Conv {
	return op.Conv{
		Src: tensor.Any(t, batch, ic, size, size), Weights: tensor.Any(t, oc, ic, window, window), Dst: tensor.Any(resultType(t)),
		Stride: []int{stride, stride}, Pad: []int{window / 2, window / 2}, FPMath: op.TF32,
	}
}

func attention(t tensor.DType, batch, heads, queries, keys, depth int) op.Attention {
	return op.Attention{
		Queries: tensor.Dense(t, batch, heads, queries, depth),
		Keys:    tensor.Dense(t, batch, heads, keys, depth),
		Values:  tensor.Dense(t, batch, heads, keys, depth),
	}
}

func gradient(forward op.Op, of op.Arg) op.Backward {
	return op.Backward{Forward: forward, Grads: map[op.Arg]tensor.Desc{of.Grad(): {}}}
}

func with[T op.Op](o T, change func(*T)) T {
	change(&o)
	return o
}

// everyTile has problems that run on each variant of each tier. All have tails.
var everyTile = []problem{
	{"matmul", matmul(tensor.F16, 300, 1096, 328)},
	{"conv with a residual", with(conv(tensor.F16, 3, 40, 13, 72, 3, 1), func(c *op.Conv) {
		c.Bias = tensor.Dense(tensor.F32, 72)
		c.Post = op.Post{op.Add().With(tensor.Tagged(tensor.F16, "nhwc", 3, 72, 13, 13)), op.ReLU()}
	})},
	{"conv", conv(tensor.F16, 3, 40, 13, 136, 3, 1)},
	{"both transposed", with(matmul(tensor.BF16, 264, 203, 136), func(m *op.MatMul) {
		m.Src, m.Weights = tensor.Tagged(tensor.BF16, "ba", 264, 203), tensor.Dense(tensor.BF16, 203, 136)
	})},
	{"fp8", matmul(tensor.F8E4M3, 200, 1200, 264)},
	{"u4 weights with zero points", quantized(tensor.F16, tensor.U4, 100, 1120, 300, 32)},
	{"narrow groups", groupedConv(tensor.F16, 3, 48, 4, 13, 1)},
	{"int8", matmul(tensor.S8, 130, 400, 260)},
	{"attention", attention(tensor.F16, 2, 3, 200, 333, 64)},
	{"causal attention", with(attention(tensor.BF16, 1, 2, 300, 270, 40), func(a *op.Attention) {
		a.Causal = op.CausalBottomRight
	})},
	{"attention with an even mask and an odd bias", with(attention(tensor.F16, 2, 2, 150, 270, 64), func(a *op.Attention) {
		a.Mask = tensor.Dense(tensor.Bool, 150, 270)
		a.Bias = tensor.Dense(tensor.F16, 2, 1, 1, 271).Sub([]int{0, 0, 0, 1}, []int{2, 1, 1, 270})
	})},
	{"attention on a cache", with(attention(tensor.F16, 5, 2, 150, 600, 64), func(a *op.Attention) {
		a.Lengths, a.Causal, a.Window = tensor.Dense(tensor.S32, 5), op.CausalBottomRight, 201
		a.Mask, a.Sinks = tensor.Dense(tensor.F16, 150, 600), tensor.Dense(tensor.F32, 2)
	})},
}

func grouped(t tensor.DType, groups, m, k, n int) op.GroupedMatMul {
	return op.GroupedMatMul{
		Src: tensor.Dense(t, m, k), Weights: tensor.Any(t, groups, k, n), Ends: tensor.Dense(tensor.S32, groups),
		Bias: tensor.Dense(resultType(t), groups, n), FPMath: op.TF32,
	}
}

// preferredTile has problems that run on the first variant of each tier.
var preferredTile = []problem{
	{"grouped", grouped(tensor.F16, 40, 3000, 136, 328)},
	{"grouped with long sums", grouped(tensor.S8, 3, 70, 8200, 40)},
	{"grouped and transposed", with(grouped(tensor.BF16, 5, 400, 72, 128), func(m *op.GroupedMatMul) {
		m.Src, m.Weights = tensor.Tagged(tensor.BF16, "ba", 400, 72), tensor.Dense(tensor.BF16, 5, 72, 128)
	})},
	{"grouped int4", with(grouped(tensor.F16, 4, 200, 128, 64), func(m *op.GroupedMatMul) {
		m.Weights, m.Quant = tensor.Any(tensor.S4, 4, 128, 64), op.Quant{op.Weights.Scales(): tensor.Dense(tensor.F16, 4, 4, 64)}
	})},
	{"f32 result of row-major weights", with(matmul(tensor.F16, 70, 96, 200), func(m *op.MatMul) {
		m.Weights, m.Dst = tensor.Dense(tensor.F16, 96, 200), tensor.Dense(tensor.F32, 70, 200)
	})},
	{"deep heads", attention(tensor.F16, 1, 2, 150, 90, 200)},
	{"many tiles per group", matmul(tensor.F16, 9000, 72, 1100)},
	{"odd sizes", matmul(tensor.F16, 77, 131, 53)},
	{"tf32", matmul(tensor.F32, 150, 100, 90)},
	{"tf32 row-major", with(matmul(tensor.F32, 150, 101, 90), func(m *op.MatMul) { m.Weights = tensor.Dense(tensor.F32, 101, 90) })},
	{"row-major weights", with(matmul(tensor.F16, 70, 96, 200), func(m *op.MatMul) {
		m.Weights, m.Post = tensor.Dense(tensor.F16, 96, 200), op.Post{op.GELU()}
	})},
	{"transposed source", with(matmul(tensor.F16, 72, 96, 50), func(m *op.MatMul) {
		m.Src = tensor.Tagged(tensor.F16, "ba", 72, 96)
	})},
	{"batched", op.MatMul{Src: tensor.Dense(tensor.F16, 3, 2, 33, 64), Weights: tensor.Dense(tensor.F16, 3, 1, 64, 40)}},
	{"long K", matmul(tensor.F16, 20, 30000, 24)},
	{"long ragged K", matmul(tensor.F16, 20, 30001, 24)},
	{"u8 by s8", with(matmul(tensor.S8, 65, 77, 33), func(m *op.MatMul) { m.Src = tensor.Dense(tensor.U8, 65, 77) })},
	{"s4 weights", with(matmul(tensor.F16, 40, 256, 64), func(m *op.MatMul) {
		m.Weights, m.Quant = tensor.Any(tensor.S4, 256, 64), op.Quant{op.Weights.Scales(): tensor.Dense(tensor.F16, 8, 64)}
	})},
	{"s8 weights", quantized(tensor.BF16, tensor.S8, 30, 512, 72, 128)},
	{"s4 weights and many rows", quantized(tensor.F16, tensor.S4, 1100, 128, 72, 64)},
	{"fp8 weights", with(matmul(tensor.F16, 40, 264, 64), func(m *op.MatMul) { m.Weights = tensor.Any(tensor.F8E4M3, 264, 64) })},
	{"e5m2 by e4m3", with(matmul(tensor.F8E4M3, 70, 100, 50), func(m *op.MatMul) { m.Src = tensor.Dense(tensor.F8E5M2, 70, 100) })},
	{"strict fp8", with(matmul(tensor.F8E4M3, 128, 1024, 128), func(m *op.MatMul) {
		m.Dst, m.FPMath = tensor.Dense(tensor.F8E4M3, 128, 128), op.Strict
	})},
	{"fp8 in f32", with(matmul(tensor.F8E4M3, 70, 300, 50), func(m *op.MatMul) {
		m.Dst, m.FPMath = tensor.Dense(tensor.F32, 70, 50), op.Strict
	})},
	{"strided groups of 8", groupedConv(tensor.BF16, 2, 12, 8, 11, 2)},
	{"int8 groups", groupedConv(tensor.S8, 2, 8, 4, 9, 1)},
	{"three channels", conv(tensor.F16, 2, 3, 37, 64, 7, 2)},
	{"merged taps", conv(tensor.F16, 3, 3, 211, 8, 7, 2)},
	{"merged taps of planes", with(conv(tensor.BF16, 2, 2, 131, 16, 5, 1), func(c *op.Conv) {
		c.Src, c.Weights = tensor.Dense(tensor.BF16, 2, 2, 131, 131), tensor.Dense(tensor.BF16, 16, 2, 5, 5)
		c.Dilation, c.Pad = []int{1, 3}, []int{2, 5}
	})},
	{"merged taps in int8", conv(tensor.S8, 4, 3, 283, 8, 3, 3)},
	{"merged taps in tf32", conv(tensor.F32, 2, 2, 257, 8, 4, 2)},
	{"strided pointwise", conv(tensor.BF16, 2, 64, 15, 96, 1, 2)},
	{"tf32 conv", conv(tensor.F32, 2, 20, 9, 24, 3, 2)},
	{"int8 conv", conv(tensor.S8, 2, 24, 9, 40, 3, 1)},
	{"channels first", with(conv(tensor.F16, 2, 16, 11, 24, 3, 1), func(c *op.Conv) {
		c.Src, c.Weights = tensor.Dense(tensor.F16, 2, 16, 11, 11), tensor.Dense(tensor.F16, 24, 16, 3, 3)
		c.Dst, c.Dilation, c.Pad = tensor.Dense(tensor.F16, 2, 24, 11, 11), []int{2, 2}, []int{2, 2}
	})},
	{"groups", with(conv(tensor.F16, 2, 48, 9, 48, 3, 1), func(c *op.Conv) { c.Weights = tensor.Any(tensor.F16, 3, 16, 16, 3, 3) })},
	{"deconv", op.Deconv{
		Src: tensor.Any(tensor.F16, 2, 32, 7, 7), Weights: tensor.Any(tensor.F16, 24, 32, 3, 3), Stride: []int{2, 2}, Pad: []int{1, 1},
	}},
	{"gradient of the source", gradient(conv(tensor.F16, 2, 32, 14, 40, 3, 1), op.Src)},
	{"gradient of the weights", gradient(conv(tensor.F16, 3, 32, 14, 40, 3, 2), op.Weights)},
	{"gradient of pointwise weights", gradient(conv(tensor.BF16, 3, 72, 13, 40, 1, 1), op.Weights)},
	{"masked attention", with(attention(tensor.F16, 2, 2, 50, 77, 32), func(a *op.Attention) {
		a.Mask = tensor.Dense(tensor.F16, 2, 1, 1, 77)
	})},
	{"grouped heads", with(attention(tensor.F16, 1, 2, 70, 70, 128), func(a *op.Attention) {
		a.Queries, a.Causal = tensor.Dense(tensor.F16, 1, 4, 70, 128), op.CausalTopLeft
	})},
	{"few queries", attention(tensor.BF16, 2, 4, 5, 150, 80)},
}
