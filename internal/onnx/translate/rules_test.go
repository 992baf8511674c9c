package translate

import (
	"testing"

	"github.com/godnn/godnn/internal/testing/onnxtest"
	"github.com/godnn/godnn/tensor"
)

// The results here are those of ONNX Runtime 1.26.

func TestLpNormalizationOfZeros(t *testing.T) {
	for power, want := range map[int][]float32{1: {0, 0, 3.0 / 7, -4.0 / 7}, 2: {0, 0, 0.6, -0.8}} {
		p := compile(t, new(builder).Input("x", tensor.F32, 2, 2).
			Node("y", "LpNormalization", "x", attrs{"p": power}).Output("y").Model(17))
		expect(t, p, onnxtest.Of(want, 2, 2), onnxtest.Of([]float32{0, 0, 3, -4}, 2, 2))
	}
}

func TestEarlyResizeRoundsEachAxisByItsScale(t *testing.T) {
	p := compile(t, new(builder).Input("x", tensor.F32, "h", "w").Const("scales", onnxtest.Of([]float32{0.6, 2})).
		Node("y", "Resize", "x scales").Output("y").Model(10))
	expect(t, p, onnxtest.Of([]float32{1, 1, 2, 2, 5, 5, 6, 6}, 2, 4), onnxtest.Of([]float32{1, 2, 3, 4, 5, 6, 7, 8}, 4, 2))
}
