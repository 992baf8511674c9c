package main

import (
	"os"
	"path/filepath"
	"testing"
)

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
