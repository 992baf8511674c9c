// Package testenv gives tests what they need from outside the repository: data, programs and an OpenCL engine.
// A test whose needs are not met is skipped with advice, except in CI, where it fails.
// It also has the helpers that tests of every layer share, such as fenced memory and pinned text.
package testenv

import (
	"cmp"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"pgregory.net/rapid"
)

// Missing ends the test because what is unavailable. It skips, or fails when the variable CI is set.
func Missing(t testing.TB, what, howToGet string) {
	t.Helper()
	stop := t.Skipf
	if os.Getenv("CI") != "" {
		stop = t.Fatalf
	}
	stop("%s is missing: %s", what, howToGet)
}

// Path returns the file or folder that the environment variable names, joined with elem.
// It calls [Missing] if the variable is unset or the result does not exist.
func Path(t testing.TB, variable, howToGet string, elem ...string) string {
	t.Helper()
	root := os.Getenv(variable)
	path := filepath.Join(root, filepath.Join(elem...))
	if root == "" {
		Missing(t, "$"+variable, howToGet)
	} else if _, err := os.Stat(path); err != nil {
		Missing(t, path+" (from $"+variable+")", howToGet)
	}
	return path
}

// Data returns a file or folder under GODNN_TESTDATA, such as Data(t, "models", "mnist", "model.onnx").
func Data(t testing.TB, elem ...string) string {
	t.Helper()
	return Path(t, "GODNN_TESTDATA", "set GODNN_TESTDATA to a folder that holds "+filepath.Join(elem...), elem...)
}

// OneDNN returns the path of oneDNN's shared library.
func OneDNN(t testing.TB) string {
	t.Helper()
	return Path(t, "GODNN_TEST_DNNL",
		"install conda-forge's 'onednn=3.13.*=omp*' and set GODNN_TEST_DNNL to its lib/libdnnl.so.3")
}

// ONNXNodeCases returns the folder of ONNX's conformance cases, which has one sub-folder for each case.
func ONNXNodeCases(t testing.TB) string {
	t.Helper()
	return Path(t, "GODNN_TEST_ONNX_NODES",
		"pip install onnx==1.24.0, run bench/node_cases.py DIR, and set GODNN_TEST_ONNX_NODES=DIR")
}

// Program returns the path of a program on PATH, or calls [Missing].
func Program(t testing.TB, name, howToGet string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(t, "the program "+name, howToGet)
	}
	return path
}

// Long skips the test unless GODNN_TEST_LONG is set.
func Long(t testing.TB) {
	t.Helper()
	if os.Getenv("GODNN_TEST_LONG") == "" {
		t.Skip("long test: set GODNN_TEST_LONG=1 to run it")
	}
}

// OpenCLEngine returns the name of the engine that OpenCL tests open: GODNN_TEST_ENGINE, or else "ocl:0".
func OpenCLEngine() string {
	return cmp.Or(os.Getenv("GODNN_TEST_ENGINE"), "ocl:0")
}

// Property checks a property on the same draws in every run, unless -rapid.seed asks for others.
func Property(t *testing.T, property func(*rapid.T)) {
	t.Helper()
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		Check(t, seed.Set("1"))
	}
	rapid.Check(t, property)
}
