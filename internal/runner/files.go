package runner

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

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
		if err := writeFile(path, func(w io.Writer) error { return npy.Write(w, t) }); err != nil {
			return err
		}
	}
	return nil
}

// writeFile makes a file appear whole or not at all. A link, a pipe or a device is written through and not replaced.
// The libraries for this either leave Windows out or ignore the umask.
func writeFile(path string, write func(io.Writer) error) error {
	old, err := os.Lstat(path)
	if err == nil && !old.Mode().IsRegular() {
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o666)
		if err != nil {
			return err
		}
		return errors.Join(write(file), file.Close())
	}
	mode := fs.FileMode(0o666)
	if err == nil {
		mode = old.Mode() // a private file stays private
	}
	temporary := filepath.Join(filepath.Dir(path), ".godnn-"+rand.Text())
	file, err := os.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return fmt.Errorf("writing %s: %w", path, errors.Unwrap(err)) // without the temporary name
	}
	if err = errors.Join(write(file), file.Sync(), file.Close()); err == nil {
		err = os.Rename(temporary, path)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("writing %s: %w", path, err), os.Remove(temporary))
	}
	return nil
}
