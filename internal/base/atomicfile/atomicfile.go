// Package atomicfile writes the files that users ask for.
package atomicfile

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// Write makes a file appear whole or not at all. A link, a pipe or a device is written through and not replaced.
// The libraries for this either leave Windows out or ignore the umask.
func Write(path string, write func(io.Writer) error) error {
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
	folder, _ := filepath.Split(path) // Dir would cancel a link against a ".." after it
	temporary := folder + ".godnn-" + rand.Text()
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
