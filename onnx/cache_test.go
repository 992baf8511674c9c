package onnx_test

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/internal/reference/compare"
	"github.com/godnn/godnn/internal/testing/onnxtest"
	"github.com/godnn/godnn/internal/testing/testenv"
	"github.com/godnn/godnn/onnx"
	"github.com/godnn/godnn/tensor"
)

// cachedLayer starts a model with the inputs of one attention whose cache is pk and pv.
func cachedLayer(cache tensor.DType, dims ...any) *builder {
	g := new(builder)
	for _, name := range []string{"q", "k", "v"} {
		g.Input(name, tensor.F32, dims...)
	}
	return g.Input("pk", cache, 1, 1, "capacity", channels).Input("pv", cache, 1, 1, "capacity", channels)
}

// groupedLayer takes its lengths from a mask, as ONNX Runtime GenAI's models do.
func groupedLayer(cache tensor.DType, set attrs, more string, tables onnx.Tensors) []byte {
	g := cachedLayer(cache, 1, "length", channels).Input("mask", tensor.S64, 1, "total").Const("one", onnxtest.Of([]int64{1}))
	for name, table := range tables {
		g.Const(name, table)
	}
	return g.Node("sum", "ReduceSum", "mask one", attrs{"keepdims": 0}).Node("wide", "Sub", "sum one").
		Node("last", "Cast", "wide", attrs{"to": 6}).Node("shape", "Shape", "mask").Node("size", "Gather", "shape one").
		Node("total", "Cast", "size", attrs{"to": 6}).
		Node("y keys values", gqa, "q k v pk pv last total"+more, oneHead(set)).Output("y keys values").Model(21)
}

// One buffer is both past and present. Rows that hold no position keep their NaNs: they are neither read nor written.
func TestDecodingInPlace(t *testing.T) {
	const length, window = 12, 3
	q, k, v := randomRows(1, length, channels), randomRows(2, length, channels), randomRows(3, length, channels)
	cos, sin := randomRows(4, length, channels/2), randomRows(5, length, channels/2)
	tables := onnx.Tensors{"cos": cos.as(length, channels/2), "sin": sin.as(length, channels/2)}
	all := scores(q, k).only(causal)
	recent := all.only(func(i, j int) bool { return i-window < j })
	withSink := func(sink float64) rows {
		var sunk rows
		for _, row := range all {
			sunk = append(sunk, append(slices.Clone(row), sink))
		}
		return sunk.attend(append(slices.Clone(v), make([]float64, channels)))
	}
	scattered := func(cache tensor.DType, set attrs) []byte {
		set["is_causal"] = 1
		return cachedLayer(cache, 1, 1, "length", channels).Input("from", tensor.S64, 1).Input("to", tensor.S64, 1).
			Node("keys", "TensorScatter", "pk k from").Node("values", "TensorScatter", "pv v from").
			Node("y", "Attention", "q keys values - - - to", set).Output("y keys values").Model(25)
	}
	f32, f16 := tensor.F32, tensor.F16
	cases := map[string]struct {
		model    []byte
		capacity int
		want     rows
	}{
		"grouped":      {groupedLayer(f32, attrs{}, "", nil), 16, all.attend(v)},
		"narrow cache": {groupedLayer(f16, attrs{}, "", nil), 16, all.attend(v)},
		"rotary": {
			groupedLayer(f32, attrs{"do_rotary": 1}, " cos sin", tables), 16,
			scores(q.rotated(cos, sin), k.rotated(cos, sin)).only(causal).attend(v),
		},
		"window":  {groupedLayer(f32, attrs{"local_window_size": window}, "", nil), 16, recent.attend(v)},
		"sliding": {groupedLayer(f32, attrs{"local_window_size": window, "sliding_window_cache": 1}, "", nil), 5, recent.attend(v)},
		"sink":    {groupedLayer(f32, attrs{}, " - - - - sink", onnx.Tensors{"sink": onnxtest.Of([]float32{1.5})}), 16, withSink(1.5)},
		"smooth":  {groupedLayer(f32, attrs{"smooth_softmax": 1}, "", nil), 16, withSink(0)},

		"scatter":        {scattered(f32, attrs{}), 16, all.attend(v)},
		"scatter window": {scattered(f32, attrs{"left_window_size": window - 1}), 16, recent.attend(v)},
		"narrow scatter": {scattered(f16, attrs{}), 16, all.attend(v)},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			onBothEngines(t, func(t *testing.T, engine onnx.Option) {
				model, cache, tolerance := open(t, c.model, engine), f32, 1e-5
				if strings.HasPrefix(name, "narrow") {
					cache, tolerance = f16, 1e-2
				}
				poison := randomRows(0, c.capacity, channels).each(func(int, int, float64) float64 { return math.NaN() }).head()
				keys, values := testenv.Must(poison.Convert(cache)).Clone(), testenv.Must(poison.Convert(cache)).Clone()
				for from, to := 0, 3; from < length; from, to = to, to+1+to/7%2*3 {
					to = min(to, length)
					feed := onnx.Tensors{"q": q[from:to].flat(), "k": k[from:to].flat(), "v": v[from:to].flat(), "pk": keys, "pv": values}
					want := c.want[from:to].flat()
					if strings.Contains(name, "scatter") {
						feed["q"], feed["k"], feed["v"], want = q[from:to].head(), k[from:to].head(), v[from:to].head(), c.want[from:to].head()
						feed["from"], feed["to"] = onnxtest.Of([]int64{int64(from)}), onnxtest.Of([]int64{int64(to)})
					} else {
						feed["mask"] = onnxtest.Of(append(slices.Repeat([]int64{1}, to), make([]int64, 16-to)...), 1, 16)
					}
					got, in := testenv.Must(tensor.New(f32, want.Dims()...)), map[string]*godnn.Memory{}
					for name, data := range feed {
						in[name] = godnn.Wrap(data)
					}
					out := map[string]*godnn.Memory{"y": godnn.Wrap(got), "keys": in["pk"], "values": in["pv"]}
					testenv.Check(t, model.RunMemory(t.Context(), in, out))
					testenv.Check(t, compare.Tensors(got, want, compare.Tolerance{Rel: tolerance, Typical: tolerance}))
					// A device works on a copy of host memory.
					if from == 0 && strings.HasSuffix(t.Name(), "CPU") && !math.IsNaN(keys.At(keys.Len()-1)) {
						t.Error("the end of the cache was written")
					}
				}
			})
		})
	}
}

func TestAFullCacheIsNamed(t *testing.T) {
	x := randomRows(1, 2, channels)
	in := grouped(x[:1], x[:1], x[:1], x, x, 2)
	in[5] = onnxtest.Of([]int32{2})
	onBothEngines(t, func(t *testing.T, engine onnx.Option) {
		_, err := runNode(t, engine, gqa, oneHead(attrs{}), in, 1)
		expectError(t, err, godnn.ErrInvalid, "position 2 is out of range")
	})
}

// A second layer adds its rotated queries, its two updates and its attention. It shares all positions with the first.
func TestLayersShareTheirPositions(t *testing.T) {
	steps := func(layers int) (ops []string) {
		g := new(builder).Input("x0", tensor.F32, 1, "length", 3*channels).Input("last", tensor.S32, 1).
			Const("total", onnxtest.Scalar(int32(4))).Const("table", randomRows(1, 4, channels/2).as(4, channels/2))
		feed := onnx.Tensors{"last": onnxtest.Of([]int32{2})}
		for i := range layers {
			named := strings.NewReplacer("#", strconv.Itoa(i)).Replace
			if i > 0 {
				g.Input(named("x#"), tensor.F32, 1, "length", 3*channels)
			}
			g.Input(named("pk#"), tensor.F32, 1, 1, 4, channels).Input(named("pv#"), tensor.F32, 1, 1, 4, channels).
				Node(named("y# k# v#"), gqa, named("x# - - pk# pv# last total table table"), oneHead(attrs{"do_rotary": 1})).
				Output(named("y# k# v#"))
			feed[named("x#")] = rows{}.as(1, 1, 3*channels)
			feed[named("pk#")], feed[named("pv#")] = rows{}.as(1, 1, 4, channels), rows{}.as(1, 1, 4, channels)
		}
		for _, s := range testenv.Must(open(t, g.Model(21)).Profile(t.Context(), feed)) {
			ops = append(ops, s.Op)
		}
		return ops
	}
	const want = "mul+mul+add copy trim mul+mul+add+update copy trim update attention"
	if got := strings.Join(steps(2)[len(steps(1)):], " "); got != want {
		t.Errorf("a layer takes the steps %q, want %q", got, want)
	}
}
