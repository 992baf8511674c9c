package main

import (
	"bytes"
	"fmt"
	"image"
	_ "image/gif" // registers the format
	"io"

	_ "golang.org/x/image/bmp"  // registers the format
	_ "golang.org/x/image/tiff" // registers the format
	_ "golang.org/x/image/webp" // registers the format

	"github.com/godnn/godnn/tensor/imagetensor"
)

const (
	maxUploadBytes = 32 << 20
	maxPixels      = 64 << 20
)

// decode reads an image the right way up. It looks at the size first, since a small file can hold a huge image.
func decode(r io.Reader) (image.Image, error) {
	data, err := io.ReadAll(r)
	if err != nil {
		return nil, err
	}
	if size, _, err := image.DecodeConfig(bytes.NewReader(data)); err == nil && size.Width*size.Height > maxPixels {
		return nil, fmt.Errorf("%dx%d is more than %d pixels", size.Width, size.Height, maxPixels)
	}
	return imagetensor.Decode(data)
}
