package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/godnn/godnn/internal/cli/npy"
	"github.com/godnn/godnn/internal/reference/compare"
	"github.com/godnn/godnn/internal/testing/onnxtest"
)

func TestNPYFilesAsNumPySavesThem(t *testing.T) {
	model := writeFile(t, "a model=1.onnx", classifier("Relu"))
	file := func(order binary.ByteOrder, descr, fortran string, elements any) []byte {
		header := fmt.Sprintf("{'descr': '%s', 'fortran_order': %s, 'shape': (2, 2), }\n", descr, fortran)
		data, err := binary.Append(fmt.Appendf(nil, "%s\x01\x00%c\x00%s", npy.Magic, len(header), header), order, elements)
		if err != nil {
			t.Fatal(err)
		}
		return data
	}
	for name, data := range map[string][]byte{
		"plain":      file(binary.LittleEndian, "<f4", "False", []float32{5, 2, 7, 3}),
		"Fortran":    file(binary.LittleEndian, "<f4", "True", []float32{5, 7, 2, 3}),
		"big-endian": file(binary.BigEndian, ">f4", "False", []float32{5, 2, 7, 3}),
		"float64":    file(binary.BigEndian, ">f8", "True", []float64{5, 7, 2, 3}),
	} {
		dir := filepath.Join(t.TempDir(), "out put=1")
		runJSON(t, model, "--input", "x="+writeFile(t, "a b=c.npy", data), "--out", dir)
		written, _ := os.ReadFile(filepath.Join(dir, "output_0.npy"))
		got, err := npy.Decode(written)
		if err = errors.Join(err, compare.Tensors(got, onnxtest.Of([]float32{3, 2, 7, 4, 3, 10}, 2, 3), compare.Exact)); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestOutputFilesHaveOrdinaryPermissions(t *testing.T) {
	dir := t.TempDir()
	runJSON(t, writeFile(t, "m.onnx", classifier("Relu")), "--out", dir, "--trace", filepath.Join(dir, "trace.json"))
	ordinary, err := os.Create(filepath.Join(dir, "ordinary"))
	if err != nil {
		t.Fatal(err)
	}
	defer ordinary.Close()
	want, _ := ordinary.Stat()
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if got, err := entry.Info(); err != nil || got.Mode() != want.Mode() || len(entries) != 3 {
			t.Errorf("%v is one of %d files; want 3, with %v: %v", entry, len(entries), want.Mode(), err)
		}
	}
}
