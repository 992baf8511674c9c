// Package imagetensor decodes images upright, and turns them into the tensors that vision models take.
package imagetensor

import (
	"cmp"
	"image"
	"math"
	"slices"

	"golang.org/x/image/draw"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/base/hostmem"
	"github.com/godnn/godnn/tensor"
)

// maxSide bounds the memory that a mistaken size can ask for.
const maxSide = 1 << 15

// Options says what a model expects. The zero value gives f32 RGB from 0 to 255, channels first, at the image's size.
//
// Each element is (sample*Scale - Mean) / Std, where a sample runs from 0 to 255 whatever the image's depth.
type Options struct {
	// DType is the type of the elements. Zero means f32. Integer types round and saturate.
	DType tensor.DType
	// Width and Height are the size to stretch the image to, at most 32768 each. If one is zero it follows from
	// the image's aspect ratio. If both are zero, the image keeps its size.
	Width, Height int
	// Gray gives one channel, the luma of ITU-R BT.601, and not three.
	Gray bool
	// BGR puts blue first and red last.
	BGR bool
	// ChannelsLast gives the dims 1 x Height x Width x Channels, and not 1 x Channels x Height x Width.
	ChannelsLast bool
	// Scale multiplies each sample. Zero means 1.
	Scale float64
	// Mean and Std each hold nothing, one value for all channels, or one value for each channel in the tensor's order.
	Mean, Std []float64
}

// FromImage returns img as a batch of one. Transparent parts show a white background. An image of another size is
// resampled with an antialiasing bilinear filter; to crop instead, pass a SubImage.
func FromImage(img image.Image, opts Options) (*tensor.Tensor, error) {
	if img == nil || img.Bounds().Empty() {
		return nil, errs.Invalid("the image is empty")
	}
	size, err := opts.size(img.Bounds().Size())
	if err != nil {
		return nil, err
	}
	channels, err := opts.channels()
	if err != nil {
		return nil, err
	}
	dims := []int{1, len(channels), size.Y, size.X}
	channelStride, pixelStride := size.X*size.Y, 1
	if opts.ChannelsLast {
		dims = []int{1, size.Y, size.X, len(channels)}
		channelStride, pixelStride = 1, len(channels)
	}
	out, err := tensor.New(cmp.Or(opts.DType, tensor.F32), dims...)
	if err != nil {
		return nil, err
	}
	// The resized image has 16-bit samples, and the filter keeps the source's rows at the new width in float64.
	if err := hostmem.Check(size.X * (8*size.Y + 32*img.Bounds().Dy())); err != nil {
		return nil, err
	}
	pixels, scale := resize(img, size), cmp.Or(opts.Scale, 1)
	for i := range size.X * size.Y {
		r, g, b, a := pixels.RGBA64At(i%size.X, i/size.X).RGBA()
		white := math.MaxUint16 - a // Colours are premultiplied, so the background adds to them.
		for c, ch := range channels {
			sample := float64(ch.r*r+ch.g*g+ch.b*b+whole*white) / (whole * 0x101)
			out.Set(i*pixelStride+c*channelStride, (sample*scale-ch.mean)/ch.std)
		}
	}
	return out, nil
}

func (o Options) size(source image.Point) (image.Point, error) {
	size := image.Pt(o.Width, o.Height)
	aspect := float64(source.X) / float64(source.Y)
	switch {
	case o.Width == 0 && o.Height == 0:
		size = source
	case o.Width == 0:
		size.X = max(1, int(math.Round(float64(o.Height)*aspect)))
	case o.Height == 0:
		size.Y = max(1, int(math.Round(float64(o.Width)/aspect)))
	}
	if min(size.X, size.Y) < 1 || max(size.X, size.Y) > maxSide {
		return size, errs.Invalid("an image tensor's width and height must be 1 to %d, not %d and %d", maxSide, size.X, size.Y)
	}
	return size, nil
}

// whole is the sum of a channel's weights. They are integers so that grey pixels keep their exact values.
const whole = 1000

type channel struct {
	r, g, b   uint32
	mean, std float64
}

func (o Options) channels() ([]channel, error) {
	channels := []channel{{r: whole}, {g: whole}, {b: whole}}
	if o.Gray {
		channels = []channel{{r: 299, g: 587, b: 114}}
	} else if o.BGR {
		slices.Reverse(channels)
	}
	mean, err := perChannel("mean", o.Mean, 0, len(channels))
	if err != nil {
		return nil, err
	}
	std, err := perChannel("std", o.Std, 1, len(channels))
	if err != nil {
		return nil, err
	}
	if slices.Contains(std, 0) {
		return nil, errs.Invalid("the image std %v holds a zero", o.Std)
	}
	if slices.ContainsFunc(slices.Concat(mean, std, []float64{o.Scale}), notFinite) {
		return nil, errs.Invalid("the image scale %v, mean %v and std %v must be finite", o.Scale, mean, std)
	}
	for c := range channels {
		channels[c].mean, channels[c].std = mean[c], std[c]
	}
	return channels, nil
}

func notFinite(x float64) bool { return math.IsNaN(x) || math.IsInf(x, 0) }

func perChannel(name string, values []float64, neutral float64, channels int) ([]float64, error) {
	switch len(values) {
	case channels:
		return values, nil
	case 0:
		return slices.Repeat([]float64{neutral}, channels), nil
	case 1:
		return slices.Repeat(values, channels), nil
	}
	return nil, errs.Invalid("the image %s has %d values, but the number of channels is %d", name, len(values), channels)
}

func resize(img image.Image, size image.Point) *image.RGBA64 {
	out := image.NewRGBA64(image.Rectangle{Max: size})
	if bounds := img.Bounds(); bounds.Size() == size {
		draw.Draw(out, out.Rect, img, bounds.Min, draw.Src)
	} else {
		draw.BiLinear.Scale(out, out.Rect, img, bounds, draw.Src, nil)
	}
	return out
}
