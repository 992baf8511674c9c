package runner

import (
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/godnn/godnn/internal/atomicfile"
	"github.com/godnn/godnn/internal/npy"
	"github.com/godnn/godnn/tensor"
)

// WriteOutputs writes output_0.npy, output_1.npy, ... into a folder, which it creates.
func WriteOutputs(folder string, outputs []*tensor.Tensor) error {
	if err := os.MkdirAll(folder, 0o777); err != nil {
		return err
	}
	for i, t := range outputs {
		path := filepath.Join(folder, fmt.Sprintf("output_%d.npy", i))
		if err := atomicfile.Write(path, func(w io.Writer) error { return npy.Write(w, t) }); err != nil {
			return err
		}
	}
	return nil
}
