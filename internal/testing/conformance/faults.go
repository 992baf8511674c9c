package conformance

import (
	"math"

	"github.com/godnn/godnn/op"
)

// Faults returns small cases of the kinds of fault that libraries like this one have had, with their right results.
func Faults() []Case {
	var c collection
	inf, nan, ones := math.Inf(1), math.NaN(), []float64{1}
	type inputs = map[op.Arg][]float64
	known := func(name string, o op.Op, in inputs, want ...float64) {
		c.addCase(Case{Name: name, Op: o, Inputs: in, Want: want})
	}
	masked := inputs{op.Src: {-inf}}
	known("masked row", op.Softmax{Src: dense(f32, 2, 19), Axis: 1}, masked, nan)
	known("masked row as zeros", op.Softmax{Src: dense(f32, 2, 19), Axis: 1, InfAsZero: true}, masked, 0)
	known("masked row", op.Attention{Queries: dense(f32, 3, 8), Keys: dense(f32, 5, 8), Values: dense(f32, 5, 8),
		Mask: dense(f32, 3, 5)},
		inputs{op.Mask: {-inf}}, 0)
	small := op.Attention{Queries: dense(f32, 2, 4), Keys: dense(f32, 3, 4), Values: dense(f32, 3, 1)}
	causal, guarded := small, small
	causal.Causal, guarded.Guard, guarded.Bias = op.CausalTopLeft, op.GuardAll, dense(f32, 2, 3)
	unseenNaN, biasNaN := inputs{op.Values: {2, 2, nan}}, inputs{op.Values: {2}, op.Bias: {0, nan, 0, 0, 0, 0}}
	known("NaN in a later value", causal, unseenNaN, 2)
	known("NaN under the guard", guarded, biasNaN, 0, 2)
	c.addCase(Case{Name: "NaN in a later value", Op: backward(causal, op.Queries, op.Keys, op.Values), Inputs: unseenNaN})
	c.addCase(Case{Name: "NaN under the guard", Op: backward(guarded, op.Queries, op.Keys, op.Values, op.Bias), Inputs: biasNaN})
	known("overhang is not padding", op.Pool{
		Algorithm: op.PoolAveragePadded, Src: dense(f32, 1, 1, 4, 4), Kernel: ints(3, 3), Stride: ints(2, 2),
		Pad: ints(1, 1), Ceil: true,
	}, inputs{op.Src: {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16}}, 1.5556, 3.3333, 2, 6.3333, 11, 6, 4.5, 7.5, 4)
	extremes := inputs{op.Src: {255}, op.Weights: {127}}
	known("pairs do not saturate", op.MatMul{Src: dense(u8, 1, 2), Weights: free(s8, 2, 1)}, extremes, 64770)
	known("pairs do not saturate in a tile", op.MatMul{Src: dense(u8, 13, 2), Weights: free(s8, 2, 70)}, extremes, 64770)
	known("weights are not halved", op.Conv{Src: free(s8, 1, 3, 64, 64), Weights: free(s8, 8, 3, 5, 5)},
		inputs{op.Src: ones, op.Weights: ones}, 75)
	for _, f := range []struct {
		op.Func
		atZero float64
	}{{op.ReLU(), 0}, {op.Clip(-1, 1), 0}, {op.Func{Name: "elu", Alpha: 1}, 0}, {named("exp"), 1}} {
		holes, want := []float64{nan, 0, 0, 0}, []float64{nan, f.atZero, f.atZero, f.atZero}
		known("NaN through "+f.Name, op.Eltwise{Func: f.Func, Src: dense(f32, 8)}, inputs{op.Src: holes}, want...)
		known("NaN through "+f.Name, op.MatMul{Src: dense(f32, 3, 2), Weights: free(f32, 2, 8), Post: op.Post{f.Func}},
			inputs{op.Src: ones, op.Weights: holes}, want...)
	}
	known("variance does not cancel", op.LayerNorm{Src: dense(f32, 1, 4)},
		inputs{op.Src: {40000, 40001, 40002, 40003}}, -1.3416, -0.4472, 0.4472, 1.3416)
	known("ties with an odd zero point", op.Reorder{
		Src: dense(f32, 4), Dst: dense(u8, 4), Quant: op.Quant{op.Dst.Scales(): dense(f32), op.Dst.ZeroPoints(): dense(u8)},
	}, inputs{op.Src: {1, 3, 5, -1}, op.Dst.Scales(): {2}, op.Dst.ZeroPoints(): {7}}, 7, 9, 9, 7)
	known("empty depth", op.MatMul{Src: dense(f32, 16, 0), Weights: dense(f32, 0, 16)}, nil, 0)
	known("padding dwarfs the input", op.Conv{
		Src: free(f32, 100, 64, 1, 1), Weights: free(f32, 1, 64, 125, 1), Bias: dense(f32, 1), Stride: ints(2, 2),
		Pad: ints(63, 63),
	}, inputs{op.Bias: {0.75}}, 0.75)
	c.addCase(Case{Name: "few channels", Op: backward(op.Conv{
		Src: last(f32, 32, 4, 32, 32), Weights: free(f32, 8, 4, 1, 1), Stride: ints(2, 2),
	}, op.Weights), Inputs: inputs{op.Src: ones, op.Dst.Grad(): ones}, Want: []float64{8192}})
	c.add("scales and sum", op.Reorder{Src: dense(f32, 2, 16, 3, 4), Dst: last(f32, 2, 16, 3, 4),
		Post: op.Post{op.Accumulate(0.5)}, Quant: op.Quant{op.Src.Scales(): dense(f32, 1, 16, 1, 1)}})
	c.add("into the start of a block", op.Reorder{Src: dense(f32, 2, 3, 5),
		Dst: tagged(f32, "aBc16b", 2, 16, 5).Sub(ints(0, 0, 0), ints(2, 3, 5))})
	return c
}
