package onnx_test

import (
	"slices"
	"testing"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/internal/reference/compare"
	"github.com/godnn/godnn/internal/testing/testenv"
	"github.com/godnn/godnn/onnx"
	"github.com/godnn/godnn/tensor"
)

func TestOutputsThatShareBytes(t *testing.T) {
	model := open(t, new(builder).Input("x", tensor.F32, 2).Node("y", "Neg", "x").Node("z", "Add", "x x").Output("y z y").Model(17))
	data := []float32{1, 2, 0, 0, 0}
	at := func(i int) *tensor.Tensor { return testenv.Must(tensor.FromSlice(data[i:i+2], 2)) }
	want := []*tensor.Tensor{floats(-1, -2), floats(2, 4)}
	for _, starts := range [][2]int{{0, 3}, {1, 3}, {2, 2}, {2, 3}} {
		outputs := onnx.Tensors{"y": at(starts[0]), "z": at(starts[1])}
		testenv.Check(t, model.RunInto(t.Context(), onnx.Tensors{"x": at(0)}, outputs),
			compare.Lists([]*tensor.Tensor{outputs["y"], outputs["z"]}, want, compare.Exact))
		if !slices.Equal(data[:2], []float32{1, 2}) {
			t.Fatalf("outputs at %v changed the input to %v", starts, data[:2])
		}
	}
	run := func(y, z int) error {
		return model.RunMemory(t.Context(), map[string]*godnn.Memory{"x": godnn.Wrap(at(0))},
			map[string]*godnn.Memory{"y": godnn.Wrap(at(y)), "z": godnn.Wrap(at(z))})
	}
	expectError(t, run(2, 3), godnn.ErrInvalid, "overlaps output")
	testenv.Check(t, run(1, 3), compare.Lists([]*tensor.Tensor{at(1), at(3)}, want, compare.Exact))
}
