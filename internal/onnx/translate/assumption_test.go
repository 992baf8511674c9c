package translate

import (
	"errors"
	"testing"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/graph"
	"github.com/godnn/godnn/internal/onnx/pb"
	"github.com/godnn/godnn/internal/reference/compare"
	"github.com/godnn/godnn/internal/testing/onnxtest"
	"github.com/godnn/godnn/tensor"
)

func TestFallbackSharesTheWeights(t *testing.T) {
	engine := must(godnn.Open("cpu"))
	defer func() { _ = engine.Close() }()
	packed := must(onnxtest.Random(1, 255, 32, 1, 16).Convert(tensor.U8))
	data := new(builder).Input("a", tensor.F32, "n", 32).Input("b", tensor.F32, "n", 32).
		Const("plain", onnxtest.Random(2, 1, 32, 32)).Const("narrow", must(onnxtest.Random(3, 1, 32, 32).Convert(tensor.F8E4M3))).
		Const("packed", packed).Const("scales", onnxtest.Random(4, 1, 32)).
		Node("rows", "Concat", "a b", attrs{"axis": 0}).Node("first", "Gemm", "rows plain", attrs{"alpha": 2.0}).
		Node("wide", "Cast", "narrow", attrs{"to": 1}).Node("second", "MatMul", "first wide").
		Node("y", "com.microsoft.MatMulNBits", "second packed scales", attrs{"K": 32, "N": 32, "block_size": 32}).
		Output("y").Model(21)
	inputs := tensors{onnxtest.Random(5, 1, 1, 32), onnxtest.Random(6, 1, 2, 32)}
	want := must(nodeCase{must(pb.Decode(data)), inputs}.run(t.Context(), Config{Reference: true}))

	model := must(pb.Decode(data))
	config := Config{Engine: engine, Options: []graph.Option{graph.WithConstantCache(new(graph.ConstantCache))}}
	p := must(translateModel(t.Context(), model, config))
	defer func() { _ = p.Close() }()
	p.root = must(p.compile(t.Context(), p.takePending(p.root.first)))
	for _, weights := range model.Graph.Initializers {
		clear(weights.Value.Bytes()) // so the fallback is right only if it takes the packed copies
	}
	p.fallback.chain = must(p.compile(t.Context(), p.fallback.chain))
	got := must(p.Run(t.Context(), Call{Inputs: AppendTensors(nil, inputs)}))
	if err := compare.Tensors(got[0].Tensor, want[0].Tensor, compare.Network(1e-5)); err != nil {
		t.Error(err)
	}
}

func TestUsualModelsNeedNoFallback(t *testing.T) {
	// The rows are merged and taken apart again, and then resized by a scale that no f32 holds.
	p := compile(t, new(builder).Input("x", tensor.F32, "n", "m").Const("all", onnxtest.Ints(-1)).
		Const("scales", onnxtest.Of([]float32{1, 0.2})).Node("dims", "Shape", "x").Node("flat", "Reshape", "x all").
		Node("back", "Reshape", "flat dims").Node("y", "Resize", "back - scales").Output("y").Model(17))
	if !isOneGraph(p) || p.fallback != nil {
		t.Error("the model has more than one graph")
	}
	p = compile(t, new(builder).Input("a", tensor.F32, "n").Input("b", tensor.F32, "n").Node("y", "Add", "a b").
		Output("y").Model(17))
	if !isOneGraph(p) || p.fallback == nil {
		t.Fatal("dims of one name need a fallback, and no copy of the weights")
	}
	p.fallback.err = errors.New("a run whose dims agree took the fallback")
	expect(t, p, onnxtest.Of([]float32{4, 6}), onnxtest.Of([]float32{1, 2}), onnxtest.Of([]float32{3, 4}))
}
