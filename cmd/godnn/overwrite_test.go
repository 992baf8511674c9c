//go:build unix

package main

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/godnn/godnn/internal/testing/onnxtest"
	"github.com/godnn/godnn/internal/testing/testenv"
	"github.com/godnn/godnn/tensor"
)

// enterProject makes a working folder with m.onnx, which has two outputs, its external data w.bin, an input x.npy, and
// some more entries: "path>target" for a symbolic link, "path=target" for a hard one, or "path" for a file.
func enterProject(t *testing.T, entries string) {
	t.Helper()
	t.Chdir(filepath.Dir(writeNPY(t, onnxtest.Of([]float32{1, 2}))))
	location := onnxtest.Message{}.Text(1, "location").Text(2, "w.bin")
	model := new(onnxtest.Graph).Input("x", tensor.F32, 2).
		Initializer(onnxtest.Message{}.Int(1, 2).Int(2, 1).Text(8, "w").Bytes(13, location).Int(14, 1)).
		Node("a", "Add", "x w").Node("b", "Mul", "x w").Output("a b").Model(17)
	testenv.Check(t, os.Rename("a b=c.npy", "x.npy"), os.WriteFile("m.onnx", model, 0o600),
		os.WriteFile("w.bin", onnxtest.Of([]float32{3, 4}).Bytes(), 0o600), os.MkdirAll("out/sub", 0o700))
	for entry := range strings.FieldsSeq(entries) {
		if path, target, ok := strings.Cut(entry, ">"); ok {
			testenv.Check(t, os.Symlink(target, path))
		} else if path, target, ok := strings.Cut(entry, "="); ok {
			testenv.Check(t, os.Link(target, path))
		} else {
			testenv.Check(t, os.WriteFile(entry, []byte("old"), 0o600))
		}
	}
}

func folderContents(t *testing.T) map[string]string {
	t.Helper()
	contents := map[string]string{}
	testenv.Check(t, filepath.WalkDir(".", func(path string, _ fs.DirEntry, err error) error {
		data, _ := os.ReadFile(path) // a folder has none
		contents[path] = string(data)
		return err
	}))
	return contents
}

func TestRunRefusesToLoseOrConfuseFiles(t *testing.T) {
	for _, c := range []struct{ entries, args, want string }{
		{"", "--trace m.onnx", "the model, m.onnx"},
		{"", "--trace out/../w.bin", "external data"},
		{"", "--input x=x.npy --trace ./x.npy", `input "x", x.npy`},
		{"t>m.onnx", "--trace t", "the model, m.onnx"},
		{"t=w.bin", "--trace t", "w.bin"},
		{"deep>out/sub", "--trace deep/../../m.onnx", "the model, m.onnx"},
		{"", "--out new --trace new/../m.onnx", "the model, m.onnx"},
		{"out/output_1.npy=x.npy", "--input out/output_1.npy --out out", `input "x", out/output_1.npy`},
		{"out/output_0.npy>../m.onnx", "--out out", "the model, m.onnx"},
		{"out/output_1.npy>output_0.npy", "--out out", "output 0, out/output_0.npy"},
		{"", "--out new/ --trace new/./output_1.npy", "output 1, new/output_1.npy"},
		{"t>new/output_0.npy", "--out new --trace t", "output 0"},
		{"", "--out new --trace new", "the folder of the outputs"},
		{"", "--out new --trace new/output_2.npy", "taken for an output"},
		{"", "--out m.onnx", "m.onnx is not a folder"},
		{"", "--trace out", "out is a folder"},
		{"out/output_2.npy", "--out out", "out/output_2.npy is not an output"},
		{"out/output_10.npy", "--out new/../out", "output_10.npy is not an output"},
	} {
		t.Run(c.args, func(t *testing.T) {
			enterProject(t, c.entries)
			before := folderContents(t)
			stdout, stderr, status := runGodnn(t, strings.Fields("run m.onnx --engine=cpu "+c.args)...)
			if status != exitFailure || stdout != "" || !strings.Contains(stderr, c.want) {
				t.Errorf("status %d and %q, want a failure with %q", status, stdout+stderr, c.want)
			}
			if !maps.Equal(before, folderContents(t)) {
				t.Error("the files have changed")
			}
		})
	}
}

func TestRunRepeatsIntoTheSameFiles(t *testing.T) {
	for args, output := range map[string]string{
		"--out . --trace trace.json":        "output_1.npy",
		"--out out --trace output_0.npy":    "out/output_1.npy",
		"--out deep/../o --trace /dev/null": "out/o/output_1.npy",
	} {
		t.Run(args, func(t *testing.T) {
			enterProject(t, "deep>out/sub out/output_notes.npy")
			for range 2 {
				runJSON(t, strings.Fields("m.onnx --input x.npy "+args)...)
			}
			if !strings.HasSuffix(folderContents(t)[output], string(onnxtest.Of([]float32{3, 8}).Bytes())) {
				t.Errorf("%s does not hold the product", output)
			}
		})
	}
}
