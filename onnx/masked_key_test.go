package onnx_test

import (
	"math"
	"testing"

	"github.com/godnn/godnn/internal/testing/onnxtest"
	"github.com/godnn/godnn/onnx"
	"github.com/godnn/godnn/tensor"
)

func TestNaNInAMaskedKeyHasNoEffect(t *testing.T) {
	nan := float32(math.NaN())
	model := new(builder).Input("q", tensor.F32, 1, 2, 2).Input("k", tensor.F32, 1, 2, 2).Input("v", tensor.F32, 1, 2, 4).
		Input("seen", tensor.Bool, 2).Const("low", onnxtest.Scalar(float32(math.Inf(-1)))).
		Node("scores", "MatMul", "q k").Node("masked", "Where", "seen scores low").Node("weights", "Softmax", "masked").
		Node("y", "MatMul", "weights v").Output("y").Model(18)
	inputs := onnx.Tensors{
		"q": onnxtest.Of([]float32{1, 1, 1, 1}, 1, 2, 2), "k": onnxtest.Of([]float32{1, nan, 1, nan}, 1, 2, 2),
		"v": onnxtest.Of([]float32{1, 2, 3, 4, 5, 6, 7, 8}, 1, 2, 4), "seen": onnxtest.Of([]bool{true, false}),
	}
	want := onnxtest.Of([]float32{1, 2, 3, 4, 1, 2, 3, 4}, 1, 2, 4)
	t.Run("cpu", func(t *testing.T) { expect(t, open(t, model), inputs, want) })
	t.Run("opencl", func(t *testing.T) { expect(t, open(t, model, onnx.WithEngine(openCL(t))), inputs, want) })
}
