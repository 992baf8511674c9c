package pb_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/onnx/pb"
)

const (
	lfsPointer = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"
	webPage    = "\ufeff\n<!DOCTYPE html><html><body>Sign in to see this file</body></html>"
)

func checkDiagnosis(t *testing.T, err, kind error, want string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "truncated") {
		t.Errorf("got %v, want %v with %q", err, kind, want)
	}
}

func TestAWholeFileIsNotCalledTruncated(t *testing.T) {
	for want, data := range map[string]message{
		"is empty":          nil,
		"Git LFS":           message(lfsPointer),
		"HTML page":         message(webPage),
		`"Entry not found"`: message("Entry not found\n"),
		"only zeros":        make(message, 100),
		"zip archive":       message("PK\x03\x04\x00\x00\x08\x08"),
		".ort format":       message("\x14\x00\x00\x00ORTM\x00\x00"),
		"safetensors":       message("\x08\x00\x00\x00\x00\x00\x00\x00{}      "),
		"an ONNX tensor":    floats(2).Text(8, "x").Float(4, 1, 2),
		"TensorFlow graph":  message{}.Bytes(1, message{}.Text(1, "x").Text(2, "Placeholder")),
		"is damaged":        message{}.Int(1, 8).Bytes(7, []byte{0x0a, 9, 0}),
		"file is damaged":   append(withInput().Output("x").Model(17), 0x0f),
	} {
		_, err := pb.Decode(data)
		checkDiagnosis(t, err, errs.ErrInvalid, want)
	}
}

func TestAFileThatIsNotATensorIsNamed(t *testing.T) {
	for want, data := range map[string]message{
		"holds an ONNX model":    withInput().Output("x").Model(17),
		"holds an ONNX sequence": message{}.Text(1, "list").Int(2, 1).Bytes(3, floats(1).Float(4, 1)),
		"NumPy array":            message("\x93NUMPY\x01\x00"),
	} {
		_, _, err := pb.DecodeTensor(data)
		checkDiagnosis(t, err, errs.ErrInvalid, want)
	}
}

func TestAFailedDownloadIsNotTakenForWeights(t *testing.T) {
	for want, data := range map[string]string{"Git LFS": lfsPointer, "HTML page": webPage} {
		files := fstest.MapFS{"m.onnx": {Data: external("w.bin", "0")}, "w.bin": {Data: []byte(data)}}
		_, err := pb.OpenFS(files, "m.onnx")
		checkDiagnosis(t, err, errs.ErrInvalid, want)
	}
}

func TestIRVersions(t *testing.T) {
	_, err := pb.Decode(message{}.Int(1, 1).Bytes(7, message{}.Text(2, "old")))
	checkDiagnosis(t, err, errs.ErrUnsupported, "IR version 1")
	// With an opset, it is the operators and types that decide.
	for _, version := range []int{1, 99} {
		if _, err := pb.Decode(slices.Concat(withInput().Output("x").Model(17), message{}.Int(1, version))); err != nil {
			t.Errorf("IR version %d: %v", version, err)
		}
	}
}
