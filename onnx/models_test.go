package onnx_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/godnn/godnn/internal/onnxtest"
	"github.com/godnn/godnn/internal/testenv"
	"github.com/godnn/godnn/onnx"
	"github.com/godnn/godnn/tensor"
)

func within(tolerance float64) func(got, want *tensor.Tensor) error {
	return func(got, want *tensor.Tensor) error {
		if e := onnxtest.RelativeError(got, want); !(e <= tolerance) || got.DType() != want.DType() {
			return fmt.Errorf("got %v, want %v, with a relative error of %.2g", got, want, e)
		}
		return nil
	}
}

func TestMNIST(t *testing.T) {
	if err := checkFolder(t, testenv.Data(t, "models", "mnist"), within(1e-5)); err != nil {
		t.Error(err)
	}
}

func TestExportedModels(t *testing.T) { testExportedModels(t) }

func TestExportedModelsWithoutFusion(t *testing.T) { testExportedModels(t, onnx.WithoutFusion()) }

func TestExportedModelsOnOpenCL(t *testing.T) { testExportedModels(t, onnx.WithEngine(openCL(t))) }

// testExportedModels compares with the results of ONNX Runtime that were saved beside each model.
func testExportedModels(t *testing.T, options ...onnx.Option) {
	testenv.Long(t)
	root := testenv.Path(t, "GODNN_TEST_MODELS", "run bench/export_models.py")
	models, err := os.ReadDir(root)
	if err != nil {
		t.Fatal(err)
	}
	for _, model := range models {
		t.Run(model.Name(), func(t *testing.T) {
			tolerance := 1e-4
			if strings.Contains(model.Name(), "int8") {
				tolerance = 5e-2 // a last-bit difference can move an activation by a whole step
			}
			if err := checkFolder(t, filepath.Join(root, model.Name()), within(tolerance), options...); err != nil {
				t.Error(err)
			}
		})
	}
}
