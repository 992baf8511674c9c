package onnx_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/internal/onnxtest"
	"github.com/godnn/godnn/internal/testenv"
	"github.com/godnn/godnn/onnx"
	_ "github.com/godnn/godnn/opencl"
	"github.com/godnn/godnn/tensor"
)

// leastPassing is the number of ONNX 1.20's node cases that pass. The rest must be refused as unsupported.
const leastPassing = 1567

// randomCases expect the draws of one particular generator.
var randomCases = regexp.MustCompile(`^test_bernoulli`)

// matcher returns how to compare the results of a case. A few have results that ONNX's specification does not give.
func matcher(name string) func(got, want *tensor.Tensor) error {
	switch {
	case strings.HasPrefix(name, "test_dft_inverse"):
		// Where the exact result is 0, these hold 2e-7 of rounding noise.
		return func(got, want *tensor.Tensor) error { return onnxtest.Match(got, want, 1e-3, 1e-6) }
	case strings.HasPrefix(name, "test_qlinearmatmul_") && strings.Contains(name, "_int8_"):
		// These hold results that wrapped around. QLinearMatMul saturates, as it does in ONNX Runtime.
		wrapped := map[int][]int{6: {5}, 12: {1, 2, 7, 8}}
		return func(got, want *tensor.Tensor) error {
			for _, i := range wrapped[want.Len()] {
				want.Set(i, -128)
			}
			return matchAsONNXDoes(got, want)
		}
	case name == "test_l2normalization_axis_0":
		// This holds 0/0 for a vector of zeros. Later specifications define that result as 0.
		return func(got, want *tensor.Tensor) error {
			want.Set(5, 0)
			want.Set(11, 0)
			return matchAsONNXDoes(got, want)
		}
	}
	return matchAsONNXDoes
}

func TestNodeCases(t *testing.T) { testNodeCases(t, 1) }

func TestNodeCasesOnOpenCL(t *testing.T) {
	testenv.Long(t)
	engine, every := openCL(t), 1
	if !strings.HasPrefix(engine.String(), "gpu") {
		every = 13 // CPU runtimes take too long to build the kernels of them all
	}
	testNodeCases(t, every, onnx.WithEngine(engine))
}

func openCL(t *testing.T) *godnn.Engine {
	t.Helper()
	engine, err := godnn.Open(testenv.OpenCLEngine())
	if err != nil {
		testenv.Missing(t, fmt.Sprintf("an OpenCL device (%v)", err), "install pocl-opencl-icd")
	}
	t.Cleanup(func() { _ = engine.Close() })
	return engine
}

func testNodeCases(t *testing.T, every int, options ...onnx.Option) {
	root := testenv.ONNXNodeCases(t)
	cases, err := os.ReadDir(root)
	if err != nil {
		t.Fatal(err)
	}
	var ran, passed atomic.Int64
	t.Cleanup(func() {
		t.Logf("%d of %d cases pass", passed.Load(), ran.Load())
		if int(ran.Load()) == len(cases) && passed.Load() < leastPassing {
			t.Errorf("at least %d must pass", leastPassing)
		}
	})
	for i := 0; i < len(cases); i += every {
		c := cases[i]
		t.Run(c.Name(), func(t *testing.T) {
			t.Parallel()
			if ran.Add(1); randomCases.MatchString(c.Name()) {
				t.Skip("its result is random")
			}
			switch err := checkFolder(t, filepath.Join(root, c.Name()), matcher(c.Name()), options...); {
			case errors.Is(err, godnn.ErrUnsupported):
				t.Skip(err)
			case err != nil:
				t.Error(err)
			default:
				passed.Add(1)
			}
		})
	}
}

// matchAsONNXDoes has the tolerances of ONNX's own test runner.
func matchAsONNXDoes(got, want *tensor.Tensor) error {
	if want.DType() == tensor.BF16 {
		return onnxtest.Match(got, want, 0x1p-6, 1e-7)
	}
	return onnxtest.Match(got, want, 1e-3, 1e-7)
}

// checkFolder runs the model of a folder in ONNX's test layout on each of its data sets.
func checkFolder(t *testing.T, dir string, match func(got, want *tensor.Tensor) error, options ...onnx.Option) error {
	model, err := onnx.Open(filepath.Join(dir, "model.onnx"), options...)
	if err != nil {
		return err
	}
	defer func() { _ = model.Close() }()
	sets, err := filepath.Glob(filepath.Join(dir, "test_data_set_*"))
	if len(sets) == 0 {
		return errors.Join(err, errors.New("there are no data sets"))
	}
	for _, set := range sets {
		got, err := model.Run(t.Context(), readSet(t, set, "input", model.Inputs()))
		if err != nil {
			return fmt.Errorf("%s: %w", filepath.Base(set), err)
		}
		for name, want := range readSet(t, set, "output", model.Outputs()) {
			if err := match(got[name], want); err != nil {
				return fmt.Errorf("%s: output %q: %w", filepath.Base(set), name, err)
			}
		}
	}
	return nil
}

func readSet(t testing.TB, dir, kind string, ports []onnx.Port) onnx.Tensors {
	t.Helper()
	list, err := onnxtest.ReadSet(dir, kind)
	if err != nil || len(list) != len(ports) {
		t.Fatalf("%s has %d of %d %ss: %v", dir, len(list), len(ports), kind, err)
	}
	set := onnx.Tensors{}
	for i, port := range ports {
		set[port.Name] = list[i]
	}
	return set
}
