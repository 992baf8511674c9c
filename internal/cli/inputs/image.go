package inputs

import (
	"errors"
	"image"
	_ "image/gif" // registers the format
	"math"
	"slices"

	_ "golang.org/x/image/bmp"  // registers the format
	_ "golang.org/x/image/tiff" // registers the format
	_ "golang.org/x/image/webp" // registers the format

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/tensor"
	"github.com/godnn/godnn/tensor/imagetensor"
)

func (l *loader) decodeImage(file []byte) (*tensor.Tensor, error) {
	img, err := imagetensor.Decode(file)
	if errors.Is(err, image.ErrFormat) {
		return nil, errs.Invalid("not a .npy, ONNX .pb, PNG, JPEG, WebP, TIFF, GIF or BMP file")
	} else if err != nil {
		return nil, err
	}
	opts := imagetensor.Options{Scale: l.image.Scale, Mean: l.image.Mean, Std: l.image.Std, BGR: l.image.BGR}
	if l.want.IsZero() {
		return imagetensor.FromImage(img, opts)
	}
	dims := l.want.Dims()
	if !setImageLayout(&opts, dims) {
		return nil, errs.Invalid("an image cannot fill %v: it needs a height, a width and 1 or 3 channels", l.want)
	}
	t, err := imagetensor.FromImage(img, opts)
	if err != nil {
		return nil, err
	}
	height, width := t.Dims()[2], t.Dims()[3]
	if opts.ChannelsLast {
		height, width = t.Dims()[1], t.Dims()[2]
	}
	if size := img.Bounds().Size(); size != image.Pt(width, height) {
		l.notef("resized from %dx%d to %dx%d", size.X, size.Y, width, height)
	}
	if t, err = convertPixels(t, l.want.DType()); err != nil {
		return nil, err
	}
	if len(dims) == 4 && dims[0] > 1 {
		l.notef("repeated to fill a batch of %d", dims[0])
		return repeat(t, dims[0])
	}
	return t.Reshape(t.Dims()[4-len(dims):]...)
}

// setImageLayout reads dims as [N]CHW, [N]HWC or [N]HW, and reports whether they can be read so.
func setImageLayout(opts *imagetensor.Options, dims []int) bool {
	if len(dims) == 2 {
		if dims[0] <= 1 && dims[1] > 0 { // a batch of vectors
			return false
		}
		dims = []int{1, dims[0], dims[1]}
	}
	if len(dims) != 3 && len(dims) != 4 || slices.Contains(dims, 0) {
		return false
	}
	isChannels := func(dim int) bool { return dim == 1 || dim == 3 }
	last := dims[len(dims)-3:]
	channels, height, width := last[0], last[1], last[2]
	switch {
	case !isChannels(channels) && isChannels(width):
		opts.ChannelsLast = true
		height, width, channels = last[0], last[1], last[2]
	case len(dims) == 3 && channels < 0 && height > 0 && width > 0: // the one open dim is the batch
		channels = 1
	}
	opts.Gray, opts.Height, opts.Width = channels == 1, max(height, 0), max(width, 0)
	return isChannels(channels) || channels < 0
}

// convertPixels is like convert, but resampling leaves fractions, which an integer type may round away.
func convertPixels(t *tensor.Tensor, to tensor.DType) (*tensor.Tensor, error) {
	if to.IsInt() {
		for i := range t.Len() {
			t.Set(i, math.RoundToEven(t.At(i)))
		}
	}
	return convert(t, to)
}

// repeat fills a batch with copies of t, a batch of one.
func repeat(t *tensor.Tensor, batch int) (*tensor.Tensor, error) {
	out, err := tensor.New(t.DType(), append([]int{batch}, t.Dims()[1:]...)...)
	if err != nil {
		return nil, err
	}
	for i := range out.Len() {
		out.Set(i, t.At(i%t.Len()))
	}
	return out, nil
}
