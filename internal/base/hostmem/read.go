package hostmem

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/godnn/godnn/internal/base/errs"
)

// maxStream bounds what is read from a pipe or a device, which may never end. No protobuf message is larger.
const maxStream = 1<<31 - 1

// ReadAndClose reads a file to its end, if there is room for it. An error has the file's name.
func ReadAndClose(name string, file fs.File) ([]byte, error) {
	data, err := readAll(file)
	if err = errors.Join(err, file.Close()); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return data, nil
}

func readAll(file fs.File) ([]byte, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	size := int(min(max(info.Size(), 0), addressable))
	var data []byte
	for room := size + bytes.MinRead; len(data) <= max(size, maxStream); room = min(2*room, max(size, maxStream)+1) {
		if err := Check(room); err != nil {
			return nil, err
		}
		data = append(make([]byte, 0, room), data...)
		for len(data) < room {
			n, err := file.Read(data[len(data):room])
			data = data[:len(data)+n]
			if errors.Is(err, io.EOF) {
				return data, nil
			} else if err != nil {
				return nil, err
			}
		}
	}
	return nil, errs.Invalid("a pipe or a device may give at most 2 GiB")
}
