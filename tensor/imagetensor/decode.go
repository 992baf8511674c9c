package imagetensor

import (
	"bytes"
	"errors"
	"image"
	"image/jpeg"
	"image/png"
	"io"
	"math"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/base/hostmem"
)

// A small file can claim a huge image, so its size is checked before it is decoded.
const (
	maxFileSide   = 1 << 16
	maxFilePixels = 1 << 28
)

// Decode is like [image.Decode], but turns the image upright by its EXIF orientation, or else by its XMP one. It reads
// PNG, JPEG and any other format that the program has registered, such as by importing golang.org/x/image/webp. For an
// unknown format, the error matches [image.ErrFormat].
//
// An image of more than 65536 pixels a side, or 2^28 in all, is refused.
func Decode(file []byte) (image.Image, error) {
	config, format, err := image.DecodeConfig(bytes.NewReader(file))
	if err != nil {
		return nil, decodeError(file, format, err)
	}
	if max(config.Width, config.Height) > maxFileSide || config.Width*config.Height > maxFilePixels {
		return nil, errs.Invalid("the image is %dx%d, over the limit of %d pixels a side or %d in all",
			config.Width, config.Height, maxFileSide, maxFilePixels)
	}
	const pixelBytes = 16 // a progressive JPEG's coefficients, or a 16-bit image and its upright copy
	if err := hostmem.Check(config.Width * config.Height * pixelBytes); err != nil {
		return nil, err
	}
	img, _, err := image.Decode(bytes.NewReader(file))
	if err != nil {
		return nil, decodeError(file, format, err)
	}
	if format == "webp" {
		expandVideoRange(img)
	}
	return upright(img, format, orientation(file, format)), nil
}

// decodeError calls a file damaged only where the decoder's word can be trusted.
func decodeError(file []byte, format string, err error) error {
	if errors.Is(err, image.ErrFormat) {
		return errs.Invalid("%w", err)
	}
	if format == "jpeg" {
		if feature := unreadJPEGFeature(file); feature != "" {
			return errs.Unsupported("Go's JPEG decoder cannot read %s: 'jpegtran -copy all' rewrites the file without loss", feature)
		}
	}
	switch {
	case errors.As(err, new(jpeg.UnsupportedError)), errors.As(err, new(png.UnsupportedError)):
		return errs.Unsupported("%w", err)
	case errors.As(err, new(jpeg.FormatError)), errors.As(err, new(png.FormatError)), errors.Is(err, io.ErrUnexpectedEOF):
		return errs.Invalid("damaged %s image: %w", format, err)
	}
	return errs.Invalid("cannot read the %s image: %w", format, err)
}

// expandVideoRange corrects a lossy WebP. Its luma runs from 16 to 235 and its chroma from 16 to 240, but the decoder
// returns them in a type that means 0 to 255.
func expandVideoRange(img image.Image) {
	if withAlpha, ok := img.(*image.NYCbCrA); ok {
		img = &withAlpha.YCbCr
	}
	planes, ok := img.(*image.YCbCr)
	if !ok {
		return
	}
	expand := func(plane []byte, from, to, span float64) {
		for i, v := range plane {
			plane[i] = byte(min(max(math.Round((float64(v)-from)*255/span+to), 0), 255))
		}
	}
	expand(planes.Y, 16, 0, 219)
	expand(planes.Cb, 128, 128, 224)
	expand(planes.Cr, 128, 128, 224)
}
