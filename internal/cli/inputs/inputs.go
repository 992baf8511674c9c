// Package inputs makes a model's input tensors from files or from a seed.
package inputs

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/base/hostmem"
	"github.com/godnn/godnn/internal/cli/npy"
	"github.com/godnn/godnn/internal/onnx/pb"
	"github.com/godnn/godnn/tensor"
	"github.com/godnn/godnn/tensor/imagetensor"
)

// Load reads a .npy, ONNX .pb or image file as a tensor with the type and dims of want, whose negative dims match
// any size. The zero Desc takes the file as it is. The notes tell the user what was changed to make the file fit.
//
// Of the image options, only Scale, Mean, Std and BGR are used: the rest follow from want.
func Load(path string, want tensor.Desc, opts imagetensor.Options) (t *tensor.Tensor, notes []string, err error) {
	if err := want.Err(); err != nil {
		return nil, nil, err
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, nil, err
	}
	data, err := hostmem.ReadAndClose(path, file)
	if err != nil {
		return nil, nil, err
	}
	l := loader{want: want, image: opts}
	if t, err = l.decode(data, strings.ToLower(filepath.Ext(path))); err == nil {
		t, err = l.fit(t)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", path, err)
	}
	return t, l.notes, nil
}

type loader struct {
	want  tensor.Desc
	image imagetensor.Options
	notes []string
}

func (l *loader) notef(format string, args ...any) {
	l.notes = append(l.notes, fmt.Sprintf(format, args...))
}

func (l *loader) decode(file []byte, extension string) (*tensor.Tensor, error) {
	if err := pb.CheckDownload(file); err != nil {
		return nil, err
	}
	switch {
	case extension == ".npy" || bytes.HasPrefix(file, []byte(npy.Magic)):
		return npy.Decode(file)
	case extension == ".pb":
		_, t, err := pb.DecodeTensor(file)
		return t, err
	}
	return l.decodeImage(file)
}

// fit checks the dims of t, and converts it to the wanted type.
func (l *loader) fit(t *tensor.Tensor) (*tensor.Tensor, error) {
	if l.want.IsZero() {
		return t, nil
	}
	if !slices.EqualFunc(t.Dims(), l.want.Dims(), func(got, want int) bool { return want < 0 || got == want }) {
		return nil, errs.Invalid("the file holds %v, but the input needs %v", t, l.want)
	}
	if t.DType() == l.want.DType() {
		return t, nil
	}
	l.notef("converted from %v to %v", t.DType(), l.want.DType())
	return convert(t, l.want.DType())
}

// convert changes the type of t. Floats may round, but they may not overflow; integers must be exact.
func convert(t *tensor.Tensor, to tensor.DType) (*tensor.Tensor, error) {
	out, err := t.Convert(to)
	if err != nil {
		return nil, err
	}
	lowest, highest := to.Range()
	for i := range t.Len() {
		x, y := t.At(i), out.At(i)
		fits := x == y
		if to.IsFloat() {
			fits = fits || lowest <= x && x <= highest || math.IsNaN(x) && math.IsNaN(y)
		} else if to.Bits() == 64 {
			fits = fits && x < highest // As a float64, highest has rounded up to a value that does not fit.
		}
		if !fits {
			return nil, errs.Invalid("element %d is %v, which does not fit the input's type, %v", i, x, to)
		}
	}
	return out, nil
}
