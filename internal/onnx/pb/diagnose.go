package pb

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/godnn/godnn/internal/base/errs"
)

// head returns the start of a file as text, without a byte order mark or leading space.
func head(data []byte) string {
	const length = 256
	return strings.TrimSpace(strings.TrimPrefix(string(data[:min(len(data), length)]), "\ufeff"))
}

// CheckDownload reports what a failed download or checkout leaves in place of a binary file.
func CheckDownload(data []byte) error {
	switch start := strings.ToLower(head(data)); {
	case len(data) == 0:
		return errs.Invalid("the file is empty")
	case strings.HasPrefix(start, "version https://git-lfs"):
		return errs.Invalid(`the file is a Git LFS pointer: fetch its contents with "git lfs pull"`)
	case strings.HasPrefix(start, "<!doctype html"), strings.HasPrefix(start, "<html"):
		return errs.Invalid("the file is an HTML page: download the raw file, not the page that shows it")
	}
	return nil
}

// otherFormats are the files that get mistaken for ONNX ones.
var otherFormats = []struct {
	offset      int
	magic, name string
}{
	{2, "\x00\x00ORTM", "in ONNX Runtime's .ort format"},
	{2, "\x00\x00TFL3", "a TensorFlow Lite model"},
	{4, "\x00\x00\x00\x00{", "a safetensors file"},
	{0, "GGUF", "a GGUF model"},
	{0, "\x89HDF", "an HDF5 file, as Keras saves"},
	{0, "\x80\x02", "a Python pickle, as PyTorch saves"},
	{0, "PK\x03\x04", "a zip archive, as PyTorch and Keras save"},
	{0, "\x1f\x8b", "compressed with gzip"},
	{257, "ustar", "a tar archive"},
	{0, "\x93NUMPY", "a NumPy array"},
	{0, "\x89PNG", "a PNG image"},
	{0, "\xff\xd8\xff", "a JPEG image"},
}

// The messages that a file may hold, as an error names them.
const (
	aModel         = "an ONNX model"
	aTensor        = "an ONNX tensor"
	aSequence      = "an ONNX sequence or optional"
	anotherMessage = "a protobuf message of another kind, such as a TensorFlow graph"
)

// diagnose explains why data could not be decoded as the wanted message. The decoder's own error is the cause only if
// the file is of the right kind, and whole.
func diagnose(data []byte, want string, cause error) error {
	held, err := identify(data)
	if held != want {
		if err := checkFormat(data, want); err != nil {
			return err
		}
	}
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		cause = errTruncated
	case err != nil:
		cause = errMalformed
	case held != "" && held != want:
		cause = fmt.Errorf("the file holds %s, and not %s", held, want)
	case errors.Is(cause, errs.ErrUnsupported), errors.Is(cause, errs.ErrOutOfMemory):
		return cause
	}
	return errs.Invalid("%w", cause)
}

// checkFormat reports a file that is no protobuf message at all.
func checkFormat(data []byte, want string) error {
	if err := CheckDownload(data); err != nil {
		return err
	}
	for _, format := range otherFormats {
		if bytes.HasPrefix(data[min(format.offset, len(data)):], []byte(format.magic)) {
			return errs.Invalid("the file is %s, and not %s", format.name, want)
		}
	}
	isBinary := func(r rune) bool { return r < ' ' && !strings.ContainsRune("\t\r\n", r) }
	if start := head(data); !strings.ContainsFunc(start, isBinary) {
		return errs.Invalid("the file is text, and not %s: it starts with %.40q", want, start)
	}
	if !slices.ContainsFunc(data, func(b byte) bool { return b != 0 }) {
		return errs.Invalid("the file holds only zeros, as an unfinished download may")
	}
	return nil
}

// identify tells messages apart by the wire types of their own fields. It returns "" if it cannot.
func identify(data []byte) (message string, err error) {
	var integer, nested [8]bool
	for len(data) > 0 {
		f, n := consumeField(data)
		if n < 0 {
			return "", protowire.ParseError(n)
		}
		if data = data[n:]; int(f.number) < len(nested) {
			integer[f.number], nested[f.number] = f.wire == protowire.VarintType, f.wire == protowire.BytesType
		}
	}
	switch {
	case integer[2] && nested[3]: // elem_type and tensor_values
		return aSequence, nil
	case integer[2]: // data_type
		return aTensor, nil
	case nested[7]: // graph
		return aModel, nil
	case nested[1]:
		return anotherMessage, nil
	}
	return "", nil
}
