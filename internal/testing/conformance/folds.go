package conformance

import (
	"fmt"

	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

func windows() []Case {
	var c collection
	for _, t := range []tensor.DType{f32, f16, bf16, s8, u8} {
		c.add(fmt.Sprint("max ", t), op.Pool{Src: free(t, 2, 19, 9, 8), Kernel: ints(3, 3), Stride: ints(2, 2),
			Pad: ints(1, 1)})
		c.add(fmt.Sprint("average ", t), op.Pool{Algorithm: op.PoolAverage, Src: free(t, 2, 19, 6, 7),
			Kernel: ints(3, 2), Pad: ints(1, 1)})
	}
	for _, src := range []tensor.Desc{free(s8, 2, 5, 9, 8), dense(f16, 1, 3, 8, 19), tagged(f32, "nChw8c", 2, 19, 9, 8)} {
		c.add(fmt.Sprint("wide max ", src), op.Pool{Src: src, Kernel: ints(7, 9), Pad: ints(3, 4), PadEnd: ints(2, 4)})
	}
	c.add("global", op.Pool{Algorithm: op.PoolAverage, Src: free(f32, 2, 70, 7, 7), Kernel: ints(7, 7)})
	c.add("row-major", op.Pool{Src: dense(f32, 2, 3, 12, 21), Kernel: ints(2, 2), Stride: ints(2, 2), Ceil: true})
	c.add("workspace", op.Pool{Src: free(bf16, 1, 9, 5, 6, 4), Workspace: free(u8), Kernel: ints(2, 3, 2),
		Pad: ints(1, 1, 0)})
	c.add("dilated average", op.Pool{
		Algorithm: op.PoolAverage, Src: dense(f32, 2, 3, 20), Kernel: ints(4), Dilation: ints(3), Stride: ints(2),
		Pad: ints(5),
	})
	c.add("padded average", op.Pool{
		Algorithm: op.PoolAveragePadded, Src: tagged(f32, "nChw8c", 1, 11, 7, 8), Kernel: ints(3, 3), Dilation: ints(1, 2),
		Stride: ints(3, 3), Pad: ints(1, 1), Ceil: true, Post: op.Post{op.Add().With(dense(f32, 11, 1, 1))},
	})
	c.add("norm", op.Pool{Algorithm: op.PoolLp, P: 3, Src: free(f32, 1, 5, 6, 6), Kernel: ints(2, 2), AutoPad: op.SameUpper})

	c.add("across", op.LRN{Src: free(f32, 2, 21, 3, 4), Size: 5, Alpha: 0.5, Beta: 0.75, K: 1})
	c.add("even", op.LRN{Src: dense(f16, 2, 6, 10), Size: 4, Alpha: 1, Beta: 0.6, K: 2})
	c.add("within", op.LRN{Src: free(f32, 1, 9, 5, 6), Size: 3, WithinChannel: true, Alpha: 0.5, Beta: 0.75, K: 1})

	for mapping := range op.Asymmetric + 1 {
		for _, interpolation := range []op.Interpolation{op.Interpolation(mapping % 4), op.Multilinear} {
			c.add(fmt.Sprint("mapping ", mapping, " interpolation ", interpolation), op.Resampling{
				Mapping: mapping, Interpolation: interpolation, Src: free(f32, 1, 9, 5, 8), Factor: []float32{1.7, 0.6},
			})
		}
	}
	c.add("doubled", op.Resampling{Src: free(u8, 2, 17, 3, 4), Size: ints(6, 8)})
	c.add("ties", op.Resampling{Src: dense(f16, 1, 2, 6, 4), Size: ints(3, 6), Post: op.Post{op.Accumulate(1)}})
	c.add("large", op.Resampling{Interpolation: op.Multilinear, Src: free(f32, 1, 32, 16, 17), Size: ints(32, 34)})
	c.add("trilinear", op.Resampling{Interpolation: op.Multilinear, Src: tagged(bf16, "aBx8b", 1, 9, 2, 3, 4),
		Size: ints(3, 3, 7)})
	return c
}

func reductions() []Case {
	var c collection
	for _, t := range floats {
		c.add(fmt.Sprint("rows ", t), op.Softmax{Src: dense(t, 7, 101), Axis: -1})
		c.add(fmt.Sprint("columns ", t), op.Softmax{Src: dense(t, 2, 11, 19), Axis: 1, Log: true})
	}
	c.add("blocked", op.Softmax{Src: tagged(f32, "aBc8b", 2, 13, 3), Axis: 1})
	c.add("quantized", op.Softmax{Src: dense(s8, 5, 20), Dst: free(u8), Axis: 1, Post: op.Post{op.Linear(200, 0)},
		Quant: op.Quant{op.Src.Scales(): dense(f32), op.Dst.Scales(): dense(f32)}})
	c.add("one class", op.Softmax{Src: dense(f32, 5, 1), Axis: 1})
	c.addCase(Case{Name: "in place", Op: op.Softmax{Src: dense(f32, 3, 40), Axis: 1}, InPlace: true})

	for algorithm := range op.ReduceArgMinLast + 1 {
		c.add(fmt.Sprint("inner ", algorithm), op.Reduction{Algorithm: algorithm, Src: dense(f32, 5, 3, 37),
			Axes: ints(-1), Epsilon: 30})
		c.add(fmt.Sprint("outer ", algorithm), op.Reduction{
			Algorithm: algorithm, Src: dense(s8, 4, 19, 3).Permute(0, 2, 1), Dst: dense(f32, 1, 1, 19), P: 1,
		})
	}
	c.add("everything", op.Reduction{Algorithm: op.ReduceMean, Src: dense(f16, 30, 1000), Post: op.Post{op.Linear(100, 1)}})
	c.add("cubic norm", op.Reduction{Algorithm: op.ReduceNorm, P: 3, Src: tagged(f32, "aBc16b", 3, 20, 5), Axes: ints(0, 1)})
	c.add("s64", op.Reduction{Algorithm: op.ReduceMin, Src: dense(s64, 6, 7), Axes: ints(0)})
	c.add("nothing", op.Reduction{Algorithm: op.ReduceMax, Src: dense(f32, 3, 0), Axes: ints(1)})
	return c
}

func norms() []Case {
	var c collection
	channels, statistic := dense(f32, 18), free(f32)
	for _, t := range floats {
		c.add(fmt.Sprint("inference ", t), op.BatchNorm{
			Src: free(t, 2, 18, 5, 3), Scale: channels, Shift: channels, Mean: channels, Variance: channels,
			GlobalStats: true,
		})
		c.add(fmt.Sprint("training ", t), op.BatchNorm{
			Src: free(t, 3, 18, 5, 3), Scale: channels, Shift: channels, Mean: statistic, Variance: statistic,
			Post: op.Post{op.Add().With(free(t, 3, 18, 5, 3)), op.ReLU()},
		})
		c.add(t.String(), op.LayerNorm{Src: dense(t, 3, 4, 77), Scale: dense(t, 77), Shift: dense(t, 77),
			Mean: statistic, Variance: statistic})
		c.add(t.String(), op.GroupNorm{
			Src: free(t, 2, 18, 4, 5), Groups: 3, Scale: channels, Shift: channels, Mean: statistic, Variance: statistic,
			Post: op.Post{op.SiLU()},
		})
	}
	c.add("large", op.BatchNorm{Src: dense(f32, 4, 18, 22, 22), Scale: channels})
	c.add("blocked", op.BatchNorm{Src: tagged(f32, "nChw16c", 2, 18, 3, 3), Shift: channels, Variance: statistic})
	c.add("int8", op.BatchNorm{Src: last(s8, 2, 18, 4), Mean: channels, Variance: channels, GlobalStats: true})
	c.add("RMS", op.LayerNorm{Src: dense(f32, 5, 130), Scale: dense(f32, 130), RMS: true, Variance: statistic})
	c.add("two dims", op.LayerNorm{Src: tagged(f32, "bac", 3, 4, 9), Rank: 2, Shift: dense(f32, 4, 9)})
	c.add("given statistics", op.LayerNorm{Src: dense(f32, 6, 20), Mean: dense(f32, 6), Variance: dense(f32, 6),
		GlobalStats: true})
	c.add("quantized", op.LayerNorm{Src: dense(u8, 6, 40), Dst: free(s8), Post: op.Post{op.Linear(30, 0)},
		Quant: op.Quant{op.Src.Scales(): dense(f32), op.Dst.Scales(): dense(f32)}})
	c.add("instances", op.GroupNorm{Src: dense(f32, 2, 18, 33), Scale: channels})
	return c
}
