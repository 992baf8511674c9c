package imagetensor_test

import (
	"errors"
	"image"
	"image/color"
	"math"
	"slices"
	"testing"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/reference/compare"
	"github.com/godnn/godnn/tensor"
	"github.com/godnn/godnn/tensor/imagetensor"
)

type options = imagetensor.Options

func TestFromImage(t *testing.T) {
	pair := image.Rect(5, 7, 7, 8) // Two pixels, away from the origin.
	rgb := &image.NRGBA{Rect: pair, Stride: 8, Pix: []byte{10, 20, 30, 255, 40, 50, 60, 255}}
	alpha := &image.NRGBA{Rect: pair, Stride: 8, Pix: []byte{9, 9, 9, 0, 0, 255, 0, 51}}
	gray := &image.Gray{Rect: pair, Stride: 2, Pix: []byte{0, 200}}
	deep := &image.Gray16{Rect: pair, Stride: 4, Pix: []byte{0, 128, 255, 255}}
	cmyk := &image.CMYK{Rect: pair, Stride: 8, Pix: []byte{255, 0, 0, 0, 0, 0, 0, 255}}
	palette := &image.Paletted{Rect: pair, Stride: 2, Pix: []byte{1, 0}, Palette: color.Palette{color.Black, color.Transparent}}
	normalize := options{BGR: true, Scale: 0.1, Mean: []float64{3, 1, 0}, Std: []float64{2}}
	for name, c := range map[string]struct {
		img  image.Image
		opts options
		dims []int
		want []float64
	}{
		"default":       {rgb, options{}, []int{1, 3, 1, 2}, []float64{10, 40, 20, 50, 30, 60}},
		"channels last": {rgb, options{ChannelsLast: true}, []int{1, 1, 2, 3}, []float64{10, 20, 30, 40, 50, 60}},
		"normalized":    {rgb, normalize, []int{1, 3, 1, 2}, []float64{0, 1.5, 0.5, 2, 0.5, 2}},
		"luma":          {rgb, options{Gray: true}, []int{1, 1, 1, 2}, []float64{18.15, 48.15}},
		"rounded":       {rgb, options{Gray: true, DType: tensor.U8}, []int{1, 1, 1, 2}, []float64{18, 48}},
		"shrunk":        {rgb, options{Width: 1, Height: 1}, []int{1, 3, 1, 1}, []float64{25, 35, 45}},
		"alpha":         {alpha, options{}, []int{1, 3, 1, 2}, []float64{255, 204, 255, 255, 255, 204}},
		"grey":          {gray, options{}, []int{1, 3, 1, 2}, []float64{0, 200, 0, 200, 0, 200}},
		"aspect":        {gray, options{Gray: true, Height: 2}, []int{1, 1, 2, 4}, []float64{0, 50, 150, 200, 0, 50, 150, 200}},
		"16 bits":       {deep, options{Gray: true}, []int{1, 1, 1, 2}, []float64{128.0 / 257, 255}},
		"cmyk":          {cmyk, options{}, []int{1, 3, 1, 2}, []float64{0, 0, 255, 0, 255, 0}},
		"palette":       {palette, options{Gray: true}, []int{1, 1, 1, 2}, []float64{255, 0}},
	} {
		got, err := imagetensor.FromImage(c.img, c.opts)
		if err != nil || !slices.Equal(got.Dims(), c.dims) {
			t.Errorf("%s: got %v, %v; want dims %v", name, got, err, c.dims)
			continue
		}
		for i, want := range c.want {
			if !compare.Floats(got.At(i), want, compare.Tolerance{Abs: 1e-4}) {
				t.Errorf("%s: element %d is %v, want %v", name, i, got.At(i), want)
			}
		}
	}
}

func TestFromImageRefusesBadInput(t *testing.T) {
	img := image.NewGray(image.Rect(0, 0, 2, 2))
	for _, opts := range []options{
		{Width: -1}, {Height: 1 << 40}, {Mean: []float64{1, 2}}, {Std: []float64{1, 0, 1}}, {DType: 200},
		{Scale: math.Inf(1)}, {Mean: []float64{math.NaN()}}, {Std: []float64{1, math.NaN(), 1}},
	} {
		if _, err := imagetensor.FromImage(img, opts); !errors.Is(err, errs.ErrInvalid) {
			t.Errorf("%+v: got %v", opts, err)
		}
	}
	for _, empty := range []image.Image{nil, &image.Gray{}} {
		if _, err := imagetensor.FromImage(empty, options{}); !errors.Is(err, errs.ErrInvalid) {
			t.Errorf("%v: got %v", empty, err)
		}
	}
}
