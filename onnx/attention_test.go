package onnx_test

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/internal/reference/compare"
	"github.com/godnn/godnn/internal/testing/onnxtest"
	"github.com/godnn/godnn/internal/testing/testenv"
	"github.com/godnn/godnn/onnx"
	"github.com/godnn/godnn/tensor"
)

// These tests hold the attention operators to their definitions, written out for one head of keys.

const (
	channels = 8
	gqa      = "com.microsoft.GroupQueryAttention"
)

// rows holds a vector for each position.
type rows [][]float64

func randomRows(seed uint64, count, width int) rows {
	t, r := onnxtest.Random(seed, 2, count, width), make(rows, count)
	for i := range t.Len() {
		r[i/width] = append(r[i/width], t.At(i))
	}
	return r
}

// as returns the elements with the given dims, and zeros after them.
func (r rows) as(dims ...int) *tensor.Tensor {
	t, _ := tensor.New(tensor.F32, dims...)
	for i, x := range slices.Concat(r...) {
		t.Set(i, x)
	}
	return t
}

func (r rows) head() *tensor.Tensor { return r.as(1, 1, len(r), channels) }

func (r rows) flat() *tensor.Tensor { return r.as(1, len(r), channels) }

func (r rows) each(f func(i, j int, x float64) float64) rows {
	result := make(rows, len(r))
	for i := range r {
		for j, x := range r[i] {
			result[i] = append(result[i], f(i, j, x))
		}
	}
	return result
}

func dot(x, y []float64) (sum float64) {
	for i := range x {
		sum += x[i] * y[i]
	}
	return sum
}

func scores(q, k rows) rows {
	return randomRows(0, len(q), len(k)).each(func(i, j int, _ float64) float64 { return dot(q[i], k[j]) / math.Sqrt(channels) })
}

// only hides the keys j that query i does not see.
func (r rows) only(sees func(i, j int) bool) rows {
	return r.each(func(i, j int, x float64) float64 {
		if sees(i, j) {
			return x
		}
		return math.Inf(-1)
	})
}

func (r rows) softmax() rows {
	halves := r.each(func(_, _ int, x float64) float64 { return math.Exp(x / 2) })
	return halves.each(func(i, _ int, x float64) float64 { return x * x / max(dot(halves[i], halves[i]), 1e-300) })
}

// attend averages the values by the softmax of the scores.
func (r rows) attend(v rows) rows {
	weights := r.softmax()
	return randomRows(0, len(r), channels).each(func(i, c int, _ float64) (sum float64) {
		for j, w := range weights[i] {
			sum += w * v[j][c]
		}
		return sum
	})
}

// rotated turns channel c of row i against channel c + pairs, by row i of the tables.
func (r rows) rotated(cos, sin rows) rows {
	return r.each(func(i, c int, x float64) float64 {
		switch pairs := len(cos[0]); {
		case c < pairs:
			return x*cos[i][c] - r[i][c+pairs]*sin[i][c]
		case c < 2*pairs:
			return x*cos[i][c-pairs] + r[i][c-pairs]*sin[i][c-pairs]
		}
		return x
	})
}

// operands are the inputs of a node, by their places.
type operands map[int]*tensor.Tensor

// runNode runs a model of one node, and returns its first outputs.
func runNode(t *testing.T, engine onnx.Option, operator string, set attrs, in operands, count int) ([]*tensor.Tensor, error) {
	g, feed := new(builder), onnx.Tensors{}
	names := slices.Repeat([]string{"-"}, slices.Max(slices.Collect(maps.Keys(in)))+1)
	for _, i := range slices.Sorted(maps.Keys(in)) {
		var dims []any
		for _, n := range in[i].Dims() {
			dims = append(dims, n)
		}
		names[i] = fmt.Sprint("x", i)
		g, feed[names[i]] = g.Input(names[i], in[i].DType(), dims...), in[i]
	}
	outputs := []string{"y0", "y1", "y2", "y3"}[:count]
	g.Node(strings.Join(outputs, " "), operator, strings.Join(names, " "), set).Output(strings.Join(outputs, " "))
	model, err := onnx.OpenBytes(g.Model(25), engine)
	if err != nil {
		return nil, err
	}
	defer func() { _ = model.Close() }()
	results, err := model.Run(t.Context(), feed)
	list := make([]*tensor.Tensor, count)
	for i, name := range outputs {
		list[i] = results[name]
	}
	return list, err
}

func expectNode(t *testing.T, engine onnx.Option, operator string, set attrs, in operands, want ...*tensor.Tensor) {
	t.Helper()
	got, err := runNode(t, engine, operator, set, in, len(want))
	if err == nil {
		err = compare.Lists(got, want, compare.Near(1e-5))
	}
	if err != nil {
		t.Errorf("%s %v: %v", operator, set, err)
	}
}

// onBothEngines runs a test on the CPU and, among the long tests, on OpenCL, whose kernels are slow to build.
func onBothEngines(t *testing.T, test func(t *testing.T, engine onnx.Option)) {
	t.Run("CPU", func(t *testing.T) { test(t, onnx.WithThreads(2)) })
	t.Run("OpenCL", func(t *testing.T) {
		testenv.Long(t)
		test(t, onnx.WithEngine(openCL(t)))
	})
}

func TestAttentionHidesKeysByPosition(t *testing.T) {
	q, k, v := randomRows(1, 3, channels), randomRows(2, 6, channels), randomRows(3, 6, channels)
	onBothEngines(t, func(t *testing.T, engine onnx.Option) {
		for _, c := range []struct {
			set  attrs
			more operands
			sees func(i, j int) bool
		}{
			{attrs{"is_causal": 1, "left_window_size": 1}, nil, func(i, j int) bool { return i-1 <= j && j <= i }},
			{attrs{"is_causal": 1}, operands{6: onnxtest.Ints(5)}, func(i, j int) bool { return j <= i+2 }},
			{attrs{"is_causal": 1}, operands{6: onnxtest.Ints(2)}, func(i, j int) bool { return j < i }},
			{attrs{"left_window_size": 0, "right_window_size": 1}, operands{6: onnxtest.Ints(4)},
				func(i, j int) bool { return i+1 <= j && j <= min(i+2, 3) }},
			{attrs{"right_window_size": 1}, operands{1: k[2:].head(), 2: v[2:].head(), 4: k[:2].head(), 5: v[:2].head()},
				func(i, j int) bool { return j <= i+3 }},
		} {
			in := operands{0: q.head(), 1: k.head(), 2: v.head()}
			maps.Copy(in, c.more)
			expectNode(t, engine, "Attention", c.set, in, scores(q, k).only(c.sees).attend(v).head())
		}
	})
}

func TestAttentionIgnoresKeysThatArePadding(t *testing.T) {
	q, k, v, bias := randomRows(1, 2, channels), randomRows(2, 4, channels), randomRows(3, 4, channels), randomRows(4, 2, 4)
	want := scores(q, k[:3]).each(func(i, j int, x float64) float64 { return x + bias[i][j] }).attend(v).head()
	k[3][0] = math.NaN()
	onBothEngines(t, func(t *testing.T, engine onnx.Option) {
		in := operands{0: q.head(), 1: k.head(), 2: v.head(), 3: bias.as(2, 4), 6: onnxtest.Ints(3)}
		expectNode(t, engine, "Attention", nil, in, want)
	})
}

func TestAttentionCapsBeforeItMasks(t *testing.T) {
	q, k, v := randomRows(1, 3, channels), randomRows(2, 4, channels), randomRows(3, 4, channels)
	bias := randomRows(4, 3, 4).only(func(i, j int) bool { return j < 2*i }) // the first query sees nothing
	raw := scores(q, k)
	capped := raw.each(func(_, _ int, x float64) float64 { return 2 * math.Tanh(x/2) })
	masked := capped.each(func(i, j int, x float64) float64 { return x + bias[i][j] })
	in, y := operands{0: q.head(), 1: k.head(), 2: v.head(), 3: bias.as(3, 4)}, masked.attend(v).head()
	onBothEngines(t, func(t *testing.T, engine onnx.Option) {
		expectNode(t, engine, "Attention", attrs{"softcap": 2.0}, in, y)
		for mode, step := range []rows{raw, capped, masked, masked.softmax()} {
			set := attrs{"softcap": 2.0, "qk_matmul_output_mode": mode}
			expectNode(t, engine, "Attention", set, in, y, k.head(), v.head(), step.as(1, 1, 3, 4))
		}
	})
}

// grouped returns the operands of a GroupQueryAttention, after which the sequence has the given length.
func grouped(q, k, v, pastKeys, pastValues rows, length int) operands {
	return operands{
		0: q.flat(), 1: k.flat(), 2: v.flat(), 3: pastKeys.head(), 4: pastValues.head(),
		5: onnxtest.Of([]int32{int32(length - 1)}), 6: onnxtest.Scalar(int32(length)),
	}
}

func oneHead(set attrs) attrs {
	set["num_heads"], set["kv_num_heads"] = 1, 1
	return set
}

func causal(i, j int) bool { return j <= i }

func TestGroupQueryAttentionNotCausal(t *testing.T) {
	q, k, v := randomRows(1, 4, channels), randomRows(2, 4, channels), randomRows(3, 4, channels)
	onBothEngines(t, func(t *testing.T, engine onnx.Option) {
		in := grouped(q, k, v, nil, nil, 4)
		expectNode(t, engine, gqa, oneHead(attrs{"causal": 0}), in, scores(q, k).attend(v).flat(), k.head(), v.head())
		in[5] = onnxtest.Of([]int32{2}) // the last key is padding
		expectNode(t, engine, gqa, oneHead(attrs{"causal": 0}), in, scores(q, k[:3]).attend(v).flat())
	})
}

func TestGroupQueryAttentionNormalizesEachHeadBeforeItRotates(t *testing.T) {
	// The queries are two heads at each of three positions.
	q, k, v := randomRows(1, 6, channels), randomRows(2, 3, channels), randomRows(3, 3, channels)
	weights, cos, sin := randomRows(4, 2, channels), randomRows(5, 3, channels/2), randomRows(6, 3, channels/2)
	normalized := func(r rows, weights []float64, epsilon float64) rows {
		return r.each(func(i, c int, x float64) float64 { return x * weights[c] / math.Sqrt(dot(r[i], r[i])/channels+epsilon) })
	}
	twice := func(r rows) rows { return rows{r[0], r[0], r[1], r[1], r[2], r[2]} }
	queries, keys := normalized(q, weights[0], 0.5).rotated(twice(cos), twice(sin)), normalized(k, weights[1], 2).rotated(cos, sin)
	want := scores(queries, keys).only(func(i, j int) bool { return j <= i/2 }).attend(v)

	in := grouped(q, k, v, nil, nil, 3)
	in[0], in[7], in[8] = q.as(1, 3, 2*channels), cos.as(3, channels/2), sin.as(3, channels/2)
	in[14], in[15] = weights[:1].as(channels), weights[1:].as(channels)
	set := attrs{"num_heads": 2, "kv_num_heads": 1, "do_rotary": 1, "qk_norm_epsilon": 0.5, "k_norm_epsilon": 2.0}
	onBothEngines(t, func(t *testing.T, engine onnx.Option) {
		expectNode(t, engine, gqa, set, in, want.as(1, 3, 2*channels), keys.head(), v.head())
	})
}

func TestGroupQueryAttentionOnABorrowedCache(t *testing.T) {
	q, k, v := randomRows(1, 5, channels), randomRows(2, 5, channels), randomRows(3, 5, channels)
	cos, sin := randomRows(4, 5, channels/2), randomRows(5, 5, channels/2)
	want := scores(q.rotated(cos, sin), k).only(causal).attend(v)
	onBothEngines(t, func(t *testing.T, engine onnx.Option) {
		for _, first := range []int{0, 4} { // a prompt, and a step
			in := grouped(q[first:], nil, nil, k, v, 5)
			in[7], in[8] = cos.as(5, channels/2), sin.as(5, channels/2)
			expectNode(t, engine, gqa, oneHead(attrs{"do_rotary": 1}), in, want[first:].flat(), k.head(), v.head())
		}
	})
}

func TestGroupQueryAttentionSlidesItsCache(t *testing.T) {
	const window = 3
	q, k, v := randomRows(1, 12, channels), randomRows(2, 12, channels), randomRows(3, 12, channels)
	want := scores(q, k).only(func(i, j int) bool { return i-window < j && j <= i }).attend(v)
	set := oneHead(attrs{"local_window_size": window, "sliding_window_cache": 1})
	onBothEngines(t, func(t *testing.T, engine onnx.Option) {
		for _, c := range []struct{ capacity, from, to int }{{3, 9, 10}, {5, 5, 6}, {5, 6, 7}, {5, 4, 12}} {
			cache := func(r rows, length int) *tensor.Tensor {
				oldest := 0
				for length-oldest > c.capacity {
					oldest += c.capacity - window + 1
				}
				return r[oldest:length].as(1, 1, c.capacity, channels)
			}
			in := grouped(q[c.from:c.to], k[c.from:c.to], v[c.from:c.to], nil, nil, c.to)
			in[3], in[4] = cache(k, c.from), cache(v, c.from)
			expectNode(t, engine, gqa, set, in, want[c.from:c.to].flat(), cache(k, c.to), cache(v, c.to))
		}
	})
}

func TestSlidingCacheOfDynamicCapacityMustHoldTheWindow(t *testing.T) {
	model := open(t, new(builder).Input("x", tensor.F32, 1, 1, channels).Input("past", tensor.F32, 1, 1, "capacity", channels).
		Const("last", onnxtest.Of([]int32{0})).Const("total", onnxtest.Scalar(int32(1))).
		Node("y", gqa, "x x x past past last total", oneHead(attrs{"local_window_size": 3, "sliding_window_cache": 1})).
		Output("y").Model(21))
	x := randomRows(1, 1, channels).flat()
	expect(t, model, onnx.Tensors{"x": x, "past": randomRows(2, 3, channels).head()}, x)
	_, err := model.Run(t.Context(), onnx.Tensors{"x": x, "past": randomRows(2, 2, channels).head()})
	expectError(t, err, godnn.ErrInvalid, "capacity")
}

func TestGroupQueryAttentionOfAPaddedChunk(t *testing.T) {
	q, k, v := randomRows(1, 5, channels), randomRows(2, 5, channels), randomRows(3, 5, channels)
	in := grouped(q[2:], k[2:], v[2:], k[:2], v[:2], 5)
	in[5], in[16] = onnxtest.Of([]int32{3}), onnxtest.Of([]int32{2})
	want := scores(q[2:], k[:4]).only(func(i, j int) bool { return j <= i+2 }).attend(v)
	onBothEngines(t, func(t *testing.T, engine onnx.Option) {
		expectNode(t, engine, gqa, oneHead(attrs{}), in, want.flat(), k[:4].as(1, 1, 5, channels), v[:4].as(1, 1, 5, channels))
	})
}

func TestRotaryEmbeddingOfSomeChannels(t *testing.T) {
	x, cos, sin := randomRows(1, 3, channels), randomRows(2, 3, 2), randomRows(3, 3, 2)
	at, want := onnxtest.Of([]int64{0, 1, 2}, 1, 3), x.rotated(cos, sin).flat()
	set := attrs{"num_heads": 1, "rotary_embedding_dim": 4}
	onBothEngines(t, func(t *testing.T, engine onnx.Option) {
		expectNode(t, engine, "RotaryEmbedding", set, operands{0: x.flat(), 1: cos.as(3, 2), 2: sin.as(3, 2), 3: at}, want)
		for _, width := range []int{2, channels / 2} {
			in := operands{0: x.flat(), 1: at, 2: cos.as(3, width), 3: sin.as(3, width)}
			expectNode(t, engine, "com.microsoft.RotaryEmbedding", set, in, want)
		}
	})
}

func TestLastQueryOfUnidirectionalCrossAttentionSeesEveryKey(t *testing.T) {
	q, k, v := randomRows(1, 2, channels), randomRows(2, 4, channels), randomRows(3, 4, channels)
	want := scores(q, k).only(func(i, j int) bool { return i == 1 || j == 0 }).attend(v)
	onBothEngines(t, func(t *testing.T, engine onnx.Option) {
		for first := range q {
			expectNode(t, engine, "com.microsoft.MultiHeadAttention", attrs{"num_heads": 1, "unidirectional": 1},
				operands{0: q[first:].flat(), 1: k.flat(), 2: v.flat()}, want[first:].flat())
		}
	})
}

func TestAttentionOperandsThatDoNotFit(t *testing.T) {
	x, table := randomRows(1, 3, channels), rows{}.as(1, 3, 2)
	oneNorm := grouped(x, x, x, nil, nil, 3)
	oneNorm[14] = x[:1].as(channels)
	for _, c := range []struct {
		operator, says string
		set            attrs
		in             operands
	}{
		{"Attention", "left_window_size", attrs{"left_window_size": -2}, operands{0: x.head(), 1: x.head(), 2: x.head()}},
		{"Attention", "q_num_heads is 2", attrs{"q_num_heads": 2}, operands{0: x.head(), 1: x.head(), 2: x.head()}},
		{"RotaryEmbedding", "each of the 4 pairs", nil, operands{0: x.head(), 1: table, 2: table}},
		{gqa, "causal=1", oneHead(attrs{"causal": 0, "local_window_size": 2}), grouped(x, x, x, x, x, 6)},
		{gqa, "cache's 3 positions", oneHead(attrs{"sliding_window_cache": 1, "local_window_size": 4}), grouped(x, x, x, x, x, 6)},
		{gqa, "k_norm_weight", oneHead(attrs{}), oneNorm},
		{gqa, "a key for each query", oneHead(attrs{}), grouped(x, x[:2], x[:2], x, x, 5)},
		{gqa, "out of range", oneHead(attrs{}), grouped(x, x, x, x, x, 8)}, // the past lacks two positions
	} {
		_, err := runNode(t, onnx.WithThreads(1), c.operator, c.set, c.in, 1)
		expectError(t, err, godnn.ErrInvalid, c.says)
	}
}
