package onnx_test

import (
	"bytes"
	"errors"
	"image/png"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/godnn/godnn/internal/reference/compare"
	"github.com/godnn/godnn/internal/testing/testenv"
	"github.com/godnn/godnn/onnx"
	"github.com/godnn/godnn/tensor"
	"github.com/godnn/godnn/tensor/imagetensor"
)

func within(tolerance float64) func(got, want *tensor.Tensor) error {
	return func(got, want *tensor.Tensor) error {
		return compare.Tensors(got, want, compare.Network(tolerance))
	}
}

func TestMNIST(t *testing.T) {
	if err := checkFolder(t, testenv.Data(t, "models", "mnist"), within(1e-5)); err != nil {
		t.Error(err)
	}
}

func TestSqueezeNetSeesACat(t *testing.T) {
	dir := testenv.Data(t, "models", "squeezenet")
	model, err := onnx.Open(filepath.Join(dir, "model.onnx"))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = model.Close() }()
	data, readErr := os.ReadFile(filepath.Join(dir, "kitten_224.png"))
	picture, err := png.Decode(bytes.NewReader(data))
	if err != nil {
		t.Fatal(readErr, err)
	}
	input, err := imagetensor.FromImage(picture, imagetensor.Options{DType: tensor.F16})
	if err != nil {
		t.Fatal(err)
	}
	outputs, err := model.Run(t.Context(), onnx.Tensors{model.Inputs()[0].Name: input})
	if err != nil {
		t.Fatal(err)
	}
	for class, want := range map[int]float64{281: 0.952, 285: 0.047, 282: 0.001} {
		if got := outputs[model.Outputs()[0].Name].At(class); !compare.Floats(got, want, compare.Tolerance{Abs: 0.005}) {
			t.Errorf("class %d has the probability %v, want %v", class, got, want)
		}
	}
}

func TestOperatorCases(t *testing.T) { testOperatorCases(t) }

func TestOperatorCasesWithoutFusion(t *testing.T) { testOperatorCases(t, onnx.WithoutFusion()) }

func TestOperatorCasesOnOpenCL(t *testing.T) {
	testenv.Long(t)
	testOperatorCases(t, onnx.WithEngine(openCL(t)))
}

// testOperatorCases compares with ONNX Runtime on what ONNX's node cases leave out.
func testOperatorCases(t *testing.T, options ...onnx.Option) {
	match := func(got, want *tensor.Tensor) error {
		if want.DType() == tensor.U8 && got != nil && got.DType() == tensor.U8 {
			// A value halfway between two steps may round either way.
			got, _ = got.Convert(tensor.F32)
			want, _ = want.Convert(tensor.F32)
			return errors.Join(compare.Tensors(got, want, compare.Tolerance{Abs: 1}), within(5e-3)(got, want))
		}
		return compare.Tensors(got, want, compare.Tolerance{Rel: 1e-4, Abs: 2e-5})
	}
	forEachFolder(t, "GODNN_TEST_ONNX_CASES", "run bench/operator_cases.py", func(t *testing.T, dir string) error {
		return checkFolder(t, dir, match, options...)
	})
}

func forEachFolder(t *testing.T, variable, howToGet string, check func(t *testing.T, dir string) error) {
	root := testenv.Path(t, variable, howToGet)
	folders, err := os.ReadDir(root)
	if len(folders) == 0 {
		t.Fatalf("%s has no folders: %v", root, err)
	}
	for _, folder := range folders {
		t.Run(folder.Name(), func(t *testing.T) {
			if err := check(t, filepath.Join(root, folder.Name())); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestExportedModels(t *testing.T) { testExportedModels(t) }

func TestExportedModelsWithoutFusion(t *testing.T) { testExportedModels(t, onnx.WithoutFusion()) }

func TestExportedModelsOnOpenCL(t *testing.T) { testExportedModels(t, onnx.WithEngine(openCL(t))) }

// testExportedModels compares with the results of ONNX Runtime that were saved beside each model.
func testExportedModels(t *testing.T, options ...onnx.Option) {
	if os.Getenv("GODNN_TEST_MODELS") == "" {
		t.Skip("the models are too large for CI: run bench/export.py DIR, and set GODNN_TEST_MODELS=DIR")
	}
	forEachFolder(t, "GODNN_TEST_MODELS", "run bench/export.py", func(t *testing.T, dir string) error {
		tolerance := 1e-4
		if strings.Contains(filepath.Base(dir), "int8") {
			tolerance = 5e-2 // a difference in the last bit can move an activation by a whole step
		}
		return checkFolder(t, dir, func(got, want *tensor.Tensor) error {
			if want.DType() == tensor.F16 {
				return within(2e-3)(got, want)
			}
			return within(tolerance)(got, want)
		}, options...)
	})
}
